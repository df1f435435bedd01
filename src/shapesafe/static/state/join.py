"""The join of abstract values: one value that covers those of two paths."""

import math
from collections.abc import Hashable, Iterable
from typing import Final

from shapesafe.spec.conditions import Comparison, Junction
from shapesafe.spec.sizes import Size, opaque
from shapesafe.static.objects.definitions import Instance, VariableScope, array_type
from shapesafe.static.objects.heap import (
    ARRAY_TYPE,
    ITEMS,
    MISSING,
    REST,
    Conditional,
    Items,
    Mutable,
    Ratio,
)
from shapesafe.static.objects.truths import (
    Flag,
    Test,
    WhyUndecided,
    both,
    either,
    lost,
    opposite,
    uncertainty_of,
)
from shapesafe.static.state.state import State
from shapesafe.static.state.summaries import BY_VALUE, hides_opaque, is_similar
from shapesafe.static.values import (
    ANY_DEVICE,
    SOME_FLOAT,
    UNKNOWN,
    Axes,
    DeviceValue,
    DType,
    Many,
    NamedResult,
    OpenShape,
    Scalar,
    Shape,
    TensorValue,
    TorchSize,
    Value,
    is_size,
)

_MAX_CHOICE_DEPTH: Final = 3
_TRUTHS: Final = (bool, Flag, Comparison, Junction)


class Join:
    """Merges the values of two paths: `yes` where the test held, `no` where it did not."""

    def __init__(self, m: State, test: Test | None = None) -> None:
        self.m = m
        self.test = test or lost()
        self._sizes: dict[tuple[Size, Size], Size] = {}

    def slot(self, target: Mutable, key: Hashable, yes: Value, no: Value) -> Value:
        """Join the values of a variable, an attribute or an entry, which one path may lack."""
        if yes is MISSING or no is MISSING:
            if target is self.m.replaced:
                yes, no = (key if side is MISSING else side for side in (yes, no))
            elif isinstance(target, VariableScope) or target is self.m.world or key is REST:
                return no if yes is MISSING else yes
        if key is ITEMS and isinstance(yes, tuple | Many) and isinstance(no, tuple | Many):
            return self.items(yes, no)
        joined = self.values(yes, no)
        if target is self.m.replaced and isinstance(joined, TensorValue) and joined is not key:
            joined.first_form = key if isinstance(key, TensorValue) else None
        return joined

    def values(self, yes: Value, no: Value) -> Value:
        if isinstance(yes, Conditional) and yes.test == self.test:
            yes = yes.yes
        if isinstance(no, Conditional) and no.test == self.test:
            no = no.no
        if yes is no or (type(yes) is type(no) and type(yes) in BY_VALUE and yes == no):
            return yes
        if (yes is UNKNOWN or no is UNKNOWN) and yes is not MISSING and no is not MISSING:
            return UNKNOWN
        if isinstance(yes, TensorValue) and isinstance(no, TensorValue):
            return self._tensors(yes, no)
        if is_size(yes) and is_size(no):
            return self._size(yes, no)
        if (one := array_type(yes)) and (other := array_type(no)) and isinstance(yes, Instance):
            array = Instance(self.m.store.clock, yes.cls)
            array.slots[ARRAY_TYPE] = self._tensors(one, other)
            return array
        if isinstance(yes, _TRUTHS) and isinstance(no, _TRUTHS):
            return either(both(self.test, yes), both(opposite(self.test), no))
        if _is_float(yes) and _is_float(no):
            return SOME_FLOAT
        if isinstance(yes, tuple) and isinstance(no, tuple) and len(yes) == len(no):
            kind = TorchSize if type(yes) is type(no) is TorchSize else tuple
            joined = tuple(map(self.values, yes, no))
            return (
                kind(joined) if type(yes) in (tuple, TorchSize) else _same_record(yes, no, joined)
            )
        if isinstance(yes, tuple | Many) and isinstance(no, tuple | Many):
            if isinstance(yes, Many) or isinstance(no, Many):
                return self.items(yes, no)
        elif _are_rival_devices(yes, no):
            return ANY_DEVICE
        return self._choice(yes, no)

    def items(self, yes: Items, no: Items) -> Items:
        if isinstance(yes, tuple) and isinstance(no, tuple) and len(yes) == len(no):
            return tuple(map(self.values, yes, no))
        self._note_split()
        return summarise(self.m, [*elements(yes), *elements(no)])

    def _choice(self, yes: Value, no: Value) -> Value:
        if uncertainty_of(self.test) is not WhyUndecided.CHOSEN:
            for wide, narrow in ((yes, no), (no, yes)):
                if (
                    isinstance(wide, Conditional)
                    and uncertainty_of(wide.test) is not WhyUndecided.CHOSEN
                ):
                    options = wide.options()
                    wanted = narrow.options() if isinstance(narrow, Conditional) else [narrow]
                    if all(any(is_similar(one, option) for option in options) for one in wanted):
                        return Conditional(lost(), wide.yes, wide.no, wide.depth)
        depth = 1 + max(
            (side.depth for side in (yes, no) if isinstance(side, Conditional)), default=0
        )
        self._note_split()
        return Conditional(self.test, yes, no, depth) if depth <= _MAX_CHOICE_DEPTH else UNKNOWN

    def _tensors(self, yes: TensorValue, no: TensorValue) -> TensorValue:
        shape = self._shape(yes.shape, no.shape)
        dtype = yes.dtype
        if dtype != no.dtype:
            self._note_split()
            dtype = dtype and no.dtype and DType(dtype.members | no.dtype.members)
        if not isinstance(self.test, Flag) and (dtype != yes.dtype or shape != yes.shape):
            self.m.log.turning_points.append(self.test)
        joined = TensorValue(
            shape,
            dtype,
            yes.device if yes.device == no.device else None,
            yes.requires_grad if yes.requires_grad == no.requires_grad else None,
            yes.layout if yes.layout == no.layout else None,
        )
        joined.is_parameter = yes.is_parameter and no.is_parameter
        if (yes.first_form or yes) is not (no.first_form or no):
            joined.may_be(yes)
            joined.may_be(no)
        joined.saved_by = yes.saved_by if no.saved_by else None
        return joined

    def _shape(self, yes: Shape, no: Shape) -> Shape:
        if yes == no:
            return yes
        if isinstance(yes, tuple) and isinstance(no, tuple) and len(yes) == len(no):
            return tuple(map(self._size, yes, no))
        self._note_split()
        ends = [shape if isinstance(shape, tuple) else shape.after for shape in (yes, no)]
        after = [self._size(a, b) for a, b in zip(ends[0][::-1], ends[1][::-1], strict=False)]
        return OpenShape((), Axes(), tuple(after[::-1]))

    def _size(self, yes: Size, no: Size) -> Size:
        if yes == no:
            return yes
        facts = self.m.path.facts
        if facts.assumed and facts.simplify(yes) == facts.simplify(no):
            return yes
        if (yes, no) not in self._sizes:
            self._note_split()
            self._sizes[yes, no] = self._same_under_test(yes, no) or self._some_size(yes, no)
        return self._sizes[yes, no]

    def _same_under_test(self, yes: Size, no: Size) -> Size | None:
        """`n if n != 4 else 4` is `n`."""
        if not isinstance(self.test, Flag):
            for general, test in ((no, self.test), (yes, opposite(self.test))):
                path = self.m.path.assume(test)
                if path and path.facts.simplify(yes) == path.facts.simplify(no):
                    return general
        return None

    def _some_size(self, yes: Size, no: Size) -> Size:
        bounds = self.m.path.facts.bounds
        low = min(size if isinstance(size, int) else bounds.interval(size)[0] for size in (yes, no))
        return opaque(None if low < 0 or low == math.inf else min(int(low), 1))

    def _note_split(self) -> None:
        if uncertainty_of(self.test) is WhyUndecided.CHOSEN:
            self.m.log.splits[self.test] = None


def elements(items: Items) -> tuple[Value, ...]:
    return (items.element,) if isinstance(items, Many) else items


def cover(m: State, values: Iterable[Value]) -> Value:
    """One value that may be any of these."""
    result: Value = MISSING
    for value in values:
        if result is MISSING:
            result = value
        elif not (isinstance(value, Mutable) and is_similar(result, value)):
            result = Join(m).values(result, value)
        if result is UNKNOWN:
            break
    return UNKNOWN if result is MISSING else result


def summarise(m: State, values: Iterable[Value]) -> Many:
    element = cover(m, values)
    # An opaque size is one number, so inside an object it cannot stand for that of every item.
    return Many(UNKNOWN if hides_opaque(element) else element)


def _same_record(yes: Value, no: Value, items: tuple[Value, ...]) -> Value:
    if isinstance(yes, NamedResult) and isinstance(no, NamedResult) and yes.fields == no.fields:
        return NamedResult.of(**dict(zip(yes.fields, items, strict=True)))
    return items


def _is_float(value: Value) -> bool:
    return isinstance(value, float | Ratio) or (isinstance(value, Scalar) and value.kind is float)


def _are_rival_devices(yes: Value, no: Value) -> bool:
    """Whether these name two kinds of device, as in `"cuda" if available else "cpu"`."""
    kinds = {
        side.kind if isinstance(side, DeviceValue) else side.partition(":")[0]
        for side in (yes, no)
        if isinstance(side, DeviceValue | str)
    }
    return len(kinds) == 2 and kinds <= {"cpu", "cuda", "mps", "xpu", None}
