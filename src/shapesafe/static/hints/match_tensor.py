"""Checks one tensor against one annotation."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from shapesafe.spec import misfits
from shapesafe.spec.conditions import Condition, any_of, equal
from shapesafe.spec.findings import Code
from shapesafe.spec.shapes import Anonymous, Fixed, Named, Single, Symbolic, Variadic
from shapesafe.spec.sizes import Size
from shapesafe.spec.tensor_type import TensorType
from shapesafe.static.hints.bindings import AxisBindings
from shapesafe.static.hints.trial import mark_undecided
from shapesafe.static.rules.arguments import shape_text
from shapesafe.static.rules.axes import require_sizes
from shapesafe.static.rules.broadcasting import broadcast
from shapesafe.static.rules.call import OperatorCall
from shapesafe.static.rules.wording import size_text, tensor_text
from shapesafe.static.values import DType, OpenShape, Shape, TensorValue


@dataclass
class TensorMatch:
    call: OperatorCall
    bindings: AxisBindings
    what: str
    tensor: TensorValue
    expected: TensorType

    def check(self, is_result: bool) -> None:
        """Check all but the symbolic axes, which may name an axis that a later value binds."""
        self._shape()
        self._dtype()
        self._device()
        self._gradient(is_result)
        layout, wanted = self.tensor.layout, self.expected.layout
        if wanted and layout:
            self._need(
                layout == wanted.name, "layout", lambda: misfits.LAYOUT.format(layout, wanted.name)
            )
        elif wanted:
            mark_undecided(self.call)

    def check_symbolic_axes(self) -> None:
        for index, axis in self.expected.shape.positions:
            if isinstance(axis, Symbolic):
                size, wanted = self.tensor.size(index), self.bindings.size_of(axis.expression)
                if size is None or wanted is None:
                    mark_undecided(self.call)
                else:
                    self._same_size(index, size, wanted, axis.text, axis.broadcast)

    def _sentence(self, reason: str) -> str:
        actual = tensor_text(self.call, self.tensor)
        return f"{self.what} {reason}: it is {actual}, annotated {self.expected}"

    def _need(self, condition: Condition, code: Code, reason: Callable[[], str]) -> None:
        if code == "shape":
            require_sizes(self.call, condition, lambda: self._sentence(reason()))
        else:
            self.call.require(condition, code, lambda: self._sentence(reason()))

    def _from(self, key: str) -> str:
        origin = self.bindings.origins.get(key)
        return f" (from {origin})" if origin else ""

    def _like(self, key: str) -> str:
        return misfits.LIKE.format(self.bindings.origins.get(key, key))

    def _shape(self) -> None:
        shape, wanted = self.tensor.shape, self.expected.shape
        least = len(wanted.before) + len(wanted.after)
        if isinstance(shape, OpenShape):
            possible = bool(wanted.variadic) or _fixed_axes(shape) <= least
            if not wanted.variadic or _middle(shape, len(wanted.before), len(wanted.after)) is None:
                mark_undecided(self.call)
        else:
            possible = wanted.admits_rank(len(shape))
        has = "at least " * isinstance(shape, OpenShape) + str(_fixed_axes(shape))
        noun = "axis" if _fixed_axes(shape) == 1 else "axes"
        needed = "at least " * bool(wanted.variadic) + str(least)
        self._need(possible, "shape", lambda: misfits.RANK.format(has, noun, needed))
        for index, axis in wanted.positions:
            size = self.tensor.size(index)
            if size is None and not wanted.variadic:
                size = self.tensor.size(index - least)
            if size is not None:
                self._axis(index, axis, size)
        middle = _middle(shape, len(wanted.before), len(wanted.after))
        if wanted.variadic and middle is not None:
            self._run(wanted.variadic, middle)

    def _axis(self, index: int, axis: Single, size: Size) -> None:
        match axis:
            case Fixed():
                self._same_size(index, size, axis.size, "", axis.broadcast)
            case Named():
                self._named(index, axis, size)
            case Anonymous() | Symbolic():
                pass

    def _named(self, index: int, axis: Named, size: Size) -> None:
        bindings, name = self.bindings, axis.name
        bound = bindings.axes.get(name)
        stretchable = name in bindings.stretchable
        if bound is None or (stretchable and self.call.decide(equal(bound, 1))):
            bindings.bind(name, size, self.what)
            if axis.broadcast:
                bindings.stretchable.add(name)
        else:
            self._same_size(index, size, bound, name, axis.broadcast, stretchable)
            if stretchable and axis.broadcast:
                grown = broadcast(self.call, (bound,), (size,))
                assert isinstance(grown, tuple)
                bindings.axes[name] = grown[0]
            elif stretchable:
                bindings.axes[name] = size
        if not axis.broadcast:
            bindings.stretchable.discard(name)

    def _same_size(
        self,
        index: int,
        size: Size,
        wanted: Size,
        name: str,
        stretches: bool,
        wanted_stretches: bool = False,
    ) -> None:
        def reason() -> str:
            value = size_text(self.call, wanted)
            # The caller may have an axis of the same name, and "n = n-1" would be nonsense.
            is_clear = name not in ("", value, *re.findall(r"\w+", value))
            label = f"{name} = " if is_clear else ""
            axis = index % self.tensor.rank if self.tensor.rank else index
            misfit = misfits.SIZE.format(size_text(self.call, size), axis, label, value)
            return misfit + misfits.OR_ONE * stretches + self._from(name)

        self._need(_agree(size, wanted, stretches, wanted_stretches), "shape", reason)

    def _run(self, axis: Variadic, run: Shape) -> None:
        if axis.name is None:
            return
        bindings, key = self.bindings, f"*{axis.name}"
        bound = bindings.runs.get(axis.name)
        stretchable = key in bindings.stretchable
        if bound is None:
            bindings.runs[axis.name], bindings.origins[key] = run, self.what
            if axis.broadcast:
                bindings.stretchable.add(key)
            return
        if run != bound:
            self._same_run(key, run, bound, axis.broadcast, stretchable)
        if stretchable and axis.broadcast:
            bindings.runs[axis.name] = broadcast(self.call, bound, run)
        elif not axis.broadcast:
            bindings.stretchable.discard(key)
            if stretchable or (isinstance(bound, OpenShape) and isinstance(run, tuple)):
                bindings.runs[axis.name] = run

    def _same_run(
        self, key: str, run: Shape, bound: Shape, stretches: bool, bound_stretches: bool
    ) -> None:
        def reason() -> str:
            found, wanted = shape_text(self.call, run), shape_text(self.call, bound)
            verb = "broadcast with" if stretches or bound_stretches else "equal"
            return misfits.VARIADIC.format(found, key, verb, wanted) + self._from(key)

        if _has_more_axes(run, bound):
            self._need(bound_stretches, "shape", reason)
        elif _has_more_axes(bound, run):
            self._need(stretches, "shape", reason)
        if isinstance(run, OpenShape) or isinstance(bound, OpenShape):
            mark_undecided(self.call)
        pairs = list(zip(reversed(_after(run)), reversed(_after(bound)), strict=False))
        if not (stretches or bound_stretches):
            pairs += zip(_before(run), _before(bound), strict=False)
        for size, wanted in dict.fromkeys(pairs):
            self._need(_agree(size, wanted, stretches, bound_stretches), "shape", reason)

    def _dtype(self) -> None:
        dtype, wanted, variable = self.tensor.dtype, self.expected.dtype, self.expected.dtype_var
        if dtype is None:
            if wanted.members is not None or variable:
                mark_undecided(self.call)
            return
        if wanted.members is not None:
            if dtype.members.isdisjoint(wanted.members):
                self.call.fail("dtype", self._sentence(misfits.DTYPE.format(dtype, wanted)))
            dtype = self._narrow(dtype, wanted.members)
        if variable:
            bound = self.bindings.dtypes.get(variable.name)
            if bound and bound != dtype:
                key = repr(variable)
                shared = not dtype.members.isdisjoint(bound.members)
                reason = misfits.DTYPE.format(dtype, bound) + self._like(key)
                self._need(shared, "dtype", lambda: reason)
                members = self._narrow(dtype, bound.members).members
                dtype = DType(members, bound.variable or dtype.variable)
            self.bindings.origins.setdefault(repr(variable), self.what)
            self.bindings.dtypes[variable.name] = dtype

    def _narrow(self, dtype: DType, members: frozenset[str]) -> DType:
        if dtype.members <= members:
            return dtype
        mark_undecided(self.call)
        return DType(dtype.members & members, dtype.variable)

    def _device(self) -> None:
        device = self.tensor.device
        wanted, variable = self.expected.device, self.expected.device_var
        if device is None or device.movable:
            if wanted or variable:
                mark_undecided(self.call)
            return
        if wanted and device.kind is None:
            where = "the CPU" if wanted.kind == "cpu" else wanted
            self.call.warn("device", lambda: self._sentence(f"fits only on {where}"))
        elif wanted:
            same_index = None in (wanted.index, device.index) or wanted.index == device.index
            self._need(
                device.kind == wanted.kind and same_index,
                "device",
                lambda: misfits.DEVICE.format(device, wanted),
            )
        if variable:
            key, bound = repr(variable), self.bindings.devices.setdefault(variable.name, device)
            self.bindings.origins.setdefault(key, self.what)
            if bound.kind and device.kind:
                self._need(
                    bound.kind == device.kind,
                    "device",
                    lambda: misfits.DEVICE.format(device, bound) + self._like(key),
                )
            self.call.common_device(TensorValue((), None, bound), self.tensor, scalars=False)

    def _gradient(self, is_result: bool) -> None:
        flag, wanted = self.tensor.requires_grad, self.expected.grad
        if wanted is None or (is_result and wanted.required and not self.call.grad_enabled):
            return
        if flag is None:
            mark_undecided(self.call)
        else:
            reason = misfits.HAS_GRAD if flag else misfits.NEEDS_GRAD
            self._need(flag == wanted.required, "grad", lambda: reason)


def _agree(size: Size, wanted: Size, stretches: bool, wanted_stretches: bool) -> Condition:
    return any_of(
        equal(size, wanted), stretches and equal(size, 1), wanted_stretches and equal(wanted, 1)
    )


def _before(shape: Shape) -> tuple[Size, ...]:
    return shape.before if isinstance(shape, OpenShape) else shape


def _after(shape: Shape) -> tuple[Size, ...]:
    return shape.after if isinstance(shape, OpenShape) else shape


def _fixed_axes(shape: Shape) -> int:
    return len(shape.before) + len(shape.after) if isinstance(shape, OpenShape) else len(shape)


def _has_more_axes(one: Shape, other: Shape) -> bool:
    """Whether `one` is certain to be longer."""
    if isinstance(other, OpenShape) and not (isinstance(one, OpenShape) and one.axes is other.axes):
        return False
    return _fixed_axes(one) > _fixed_axes(other)


def _middle(shape: Shape, leading: int, trailing: int) -> Shape | None:
    """The shape without so many axes at each end; None if they reach into its open part."""
    if not isinstance(shape, OpenShape):
        return shape[leading : len(shape) - trailing]
    if leading > len(shape.before) or trailing > len(shape.after):
        return None
    return OpenShape(shape.before[leading:], shape.axes, shape.after[: len(shape.after) - trailing])
