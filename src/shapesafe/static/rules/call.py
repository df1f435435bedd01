"""All that a rule or a stub sees of the interpreter.

A rule is a function with the operator's own parameters, after the `OperatorCall`:

    @rule("torch.t", "torch.Tensor.t")
    def t(call: OperatorCall, input: Value) -> Value: ...

A method gets its tensor first. Lists and dicts arrive as Python lists and dicts, and may be
returned as such. If the arguments do not fit the parameters, or the rule raises `NotUnderstood`,
the result is unknown.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Final, NoReturn, TypeAlias, TypeVar

from shapesafe.spec.conditions import Condition
from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Code
from shapesafe.spec.sizes import Size
from shapesafe.static.values import UNKNOWN, DeviceValue, DType, Shape, TensorValue, Unknown, Value

Message: TypeAlias = str | Callable[[], str]
"""Give a function where spelling the message costs time: it is called only for a finding."""

Rule: TypeAlias = Callable[..., Value]
R = TypeVar("R", bound=Rule)

RULES: Final[dict[str, Rule]] = {}


class NotUnderstood(Exception):
    """Raised by a rule that cannot tell the result."""


class Failed(Exception):
    """Ends a rule whose error has been reported."""


def rule(*names: str) -> Callable[[R], R]:
    """Register a function as the rule for these dotted names."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def apply_rule(
    function: Rule, call: "OperatorCall", args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    try:
        return function(call, *args, **kwargs)
    except NotUnderstood:
        return UNKNOWN
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # from within the rule, so a fault of ours
        return UNKNOWN


class OperatorCall(ABC):
    """One use of an operator, at one place on one path through the program."""

    name: str
    """The dotted name that was called, such as "torch.Tensor.view"."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """What the user called, in their words: "self.head", "F.linear", "x.view", "`+`"."""

    @property
    @abstractmethod
    def facts(self) -> Facts:
        """What is known of the sizes here."""

    @property
    @abstractmethod
    def autocast(self) -> DType | Unknown | None:
        """The dtype of the `torch.autocast` around the call, if there is one."""

    @property
    @abstractmethod
    def grad_enabled(self) -> bool | None:
        """False under `no_grad`."""

    @property
    @abstractmethod
    def default_device(self) -> DeviceValue | None:
        """Where a factory with no `device=` puts its tensor."""

    @property
    @abstractmethod
    def default_dtype(self) -> DType:
        """`torch.get_default_dtype()`"""

    @abstractmethod
    def decide(self, condition: Condition | bool) -> bool | None:
        """True or false for every size that gets here, or else None."""

    @abstractmethod
    def require(
        self, condition: Condition | bool, code: Code, message: Message, *, domain: bool = False
    ) -> None:
        """State what the operator needs. It is a fact from here on.

        If it can never hold, that is an error, and `Failed` is raised. If it fails for some sizes
        that the annotations allow, that is a warning, to which those sizes are added; unless the
        model simply fixes an axis, or `domain` says that this is the least that the operator can
        take at all (an image no smaller than the kernel).
        """

    @abstractmethod
    def fail(self, code: Code, message: str) -> NoReturn:
        """Report an error, and raise `Failed`."""

    @abstractmethod
    def warn(self, code: Code, message: Message, when: Condition | bool = True) -> None:
        """Report a warning, if some allowed sizes that get here make `when` true."""

    @abstractmethod
    def unknown_size(self, minimum: int | None = 0) -> Size:
        """A new size of which nothing more is known. With None, any int."""

    @abstractmethod
    def guess(self, condition: Condition | bool) -> None:
        """Go on as if this held, as `squeeze()` takes it that `batch != 1`.

        The function is then checked once more for the sizes that make it false, in which run
        `decide` says so. What fails only there is a warning that gives those sizes.
        """

    def assume(self, condition: Condition) -> None:  # noqa: B027
        """Go on as if this held, with no finding and no second run. `reveal_type` says so."""

    def warn_misplaced(self, tensors: Sequence[TensorValue], message: str) -> None:
        """Warn that these are not where the inputs are, unless that has been said of them."""
        self.warn("device", message)

    def result(self, shape: Shape, dtype: DType | None, *operands: Value) -> TensorValue:
        """A tensor computed from the tensors among `operands`, which must share a device."""
        tensors = [operand for operand in operands if isinstance(operand, TensorValue)]
        complete = not any(operand is UNKNOWN for operand in operands)
        flag = self.gradient_flag(dtype, *tensors)
        layout = "strided" if all(tensor.layout == "strided" for tensor in tensors) else None
        flag = flag if complete or flag else None
        remark = tensors[0].remark if len(tensors) == 1 and tensors[0].shape == shape else None
        return TensorValue(shape, dtype, self.common_device(*tensors), flag, layout, remark)

    def gradient_flag(self, dtype: DType | None, *operands: TensorValue) -> bool | None:
        """`requires_grad` of a differentiable result of this dtype."""
        flags = [operand.requires_grad for operand in operands]
        if self.grad_enabled is False or all(flag is False for flag in flags):
            return False
        if dtype is None:
            return None
        differentiable = {"float" in name or "complex" in name for name in dtype.members}
        if differentiable == {False}:
            return False
        return True if differentiable == {True} and self.grad_enabled and True in flags else None

    def common_device(self, *tensors: TensorValue, scalars: bool = True) -> DeviceValue | None:
        """The one device of these tensors; reports a mix.

        With `scalars`, a CPU tensor of no axes goes with any device, as in arithmetic.
        """
        if not tensors:
            return None
        first = tensors[0].device
        if all(tensor.device is first for tensor in tensors):
            return first
        placed = [t for t in tensors if not (scalars and _may_be_cpu_scalar(t))]
        known = [tensor.device for tensor in placed if tensor.device]
        if not known:
            return None if placed or any(t.device is None for t in tensors) else first
        device = known[0]
        for other in known[1:]:
            device = self._meet(device, other, placed)
        unsure = any(t.device is None for t in tensors) and device.movable
        return None if unsure else device

    def _meet(
        self, one: DeviceValue, other: DeviceValue, tensors: list[TensorValue]
    ) -> DeviceValue:
        if one == other:
            return one
        if one.kind and other.kind:
            indices = {one.index, other.index} - {None}
            if one.kind != other.kind or (one.kind != "cpu" and len(indices) > 1):
                self.fail("device", f"{self.subject} mixes tensors on {one} and on {other}")
            return other if other.movable else one
        free, fixed = (one, other) if one.kind is None else (other, one)
        if fixed.kind is None:
            if free.variable and fixed.variable:
                mix = f"{self.subject} mixes tensors on {free} and on {fixed}"
                self.warn("device", f"{mix}, so it works only when they are the same")
        elif not fixed.movable:
            where = "the CPU" if fixed.kind == "cpu" else str(fixed)
            self.warn_misplaced(
                [tensor for tensor in tensors if tensor.device == fixed],
                f"{self.subject} mixes a tensor on {where} with one on {free}, so it works only "
                f"on {where}; make it with `device=x.device`, or register it as a buffer",
            )
        return free


def _may_be_cpu_scalar(tensor: TensorValue) -> bool:
    shape = tensor.shape
    no_axes = not shape if isinstance(shape, tuple) else not (shape.before or shape.after)
    return no_axes and tensor.device is not None and tensor.device.kind == "cpu"
