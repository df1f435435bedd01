"""Asking whether a value would fit, without reporting anything or learning any fact."""

from typing import NoReturn

from shapesafe.spec.conditions import Condition
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Code
from shapesafe.spec.sizes import Size
from shapesafe.static.rules.call import Failed, Message, OperatorCall
from shapesafe.static.values import DeviceValue, DType, Unknown


class SilentCall(OperatorCall):
    """A call that reports nothing. A failure raises `Failed`; what is undecided clears `sure`."""

    def __init__(self, call: OperatorCall) -> None:
        self._call = call
        self.name = call.name
        self.sure = True

    @property
    def subject(self) -> str:
        return self._call.subject

    @property
    def facts(self) -> Facts:
        return self._call.facts

    @property
    def autocast(self) -> DType | Unknown | None:
        return self._call.autocast

    @property
    def grad_enabled(self) -> bool | None:
        return self._call.grad_enabled

    @property
    def default_device(self) -> DeviceValue | None:
        return self._call.default_device

    @property
    def default_dtype(self) -> DType:
        return self._call.default_dtype

    def decide(self, condition: Condition) -> bool | None:
        return self._call.decide(condition)

    def require(
        self, condition: Condition, code: Code, message: Message, *, domain: bool = False
    ) -> None:
        verdict = self.decide(condition)
        if verdict is False:
            raise Failed
        self.sure = self.sure and verdict is True

    def fail(self, code: Code, message: str) -> NoReturn:
        raise Failed

    def warn(self, code: Code, message: Message, when: Condition = True) -> None:
        self.sure = self.sure and self.decide(when) is False

    def unknown_size(self, minimum: int | None = 0) -> Size:
        return self._call.unknown_size(minimum)

    def guess(self, condition: Condition) -> None:
        self.sure = False


def mark_undecided(call: OperatorCall) -> None:
    """Note that too little is known of a value to say that it fits."""
    if isinstance(call, SilentCall):
        call.sure = False


def other_kind(call: OperatorCall) -> None:
    """Note a value of the wrong Python type. It rules out an option, but is mypy's to report."""
    if isinstance(call, SilentCall):
        raise Failed
