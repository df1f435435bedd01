"""Everything that changes while one file is analysed."""

import ast
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Final

from shapesafe.spec.conditions import Comparison, Junction
from shapesafe.spec.sizes import Size, Symbol
from shapesafe.static.objects.callables import Lazy
from shapesafe.static.objects.definitions import (
    ClassValue,
    Context,
    DictValue,
    FunctionValue,
    Instance,
    Module,
)
from shapesafe.static.objects.heap import (
    MAX_ITEMS,
    MISSING,
    Conditional,
    Items,
    ListKind,
    ListValue,
    Location,
    Mutable,
)
from shapesafe.static.objects.truths import Test, Truth
from shapesafe.static.state.frames import Frame
from shapesafe.static.state.paths import PathCondition
from shapesafe.static.state.store import Store
from shapesafe.static.values import (
    CPU,
    FLOAT32,
    FLOATING,
    UNKNOWN,
    DeviceValue,
    DType,
    Many,
    TensorValue,
    Unknown,
    Value,
)

FULL_FUEL: Final = 250_000
"""The statements that a run may take where shapes are known."""


@dataclass(frozen=True)
class TorchModes:
    """torch's global switches, and ours."""

    grad_enabled: bool | None = True
    autocast: DType | Unknown | None = None
    default_device: DeviceValue | None = CPU
    default_dtype: DType = FLOAT32
    training: Truth = True
    """That of a module on which neither `train()` nor `eval()` was called."""
    has_global_hook: bool = False
    """Whether a hook on every module may replace its input or its output."""
    handled: bool = False
    """Whether a `try` or `pytest.raises` would catch a failure."""
    skips_trusted: bool = False
    """Whether a constructor of the `trusted` classes only binds its `Dim`s."""
    muted: bool = False
    """Whether this is another module's top level, which its own check covers."""

    @property
    def is_quiet(self) -> bool:
        return self.handled or self.muted

    def join(self, other: "TorchModes") -> "TorchModes":
        """The modes after two paths meet."""
        if other is self or other == self:
            return self
        return replace(
            self,
            grad_enabled=self.grad_enabled if self.grad_enabled == other.grad_enabled else None,
            autocast=self.autocast if self.autocast == other.autocast else UNKNOWN,
            default_device=self.default_device
            if self.default_device == other.default_device
            else None,
            default_dtype=DType(self.default_dtype.members | other.default_dtype.members),
            has_global_hook=self.has_global_hook or other.has_global_hook,
        )

    def without_defaults(self, setters: Collection[str]) -> "TorchModes":
        """The modes if these `set_default_*` functions may have been called."""
        if not setters:
            return self
        called = replace(
            self,
            default_device=self.default_device if set(setters) <= {"set_default_dtype"} else None,
            default_dtype=self.default_dtype
            if set(setters) <= {"set_default_device"}
            else FLOATING,
        )
        return self.join(called)

    def under(self, context: Context) -> "TorchModes":
        return replace(self, **dict(context.changes))  # type: ignore[arg-type]


ANY_MODES: Final = Context((("grad_enabled", None), ("autocast", UNKNOWN)))
"""For code that may run under `no_grad` or autocast, or not."""


@dataclass
class RunLog:
    """What one run from an entry point leaves to be looked at afterwards."""

    is_script: bool = False
    """Whether the run takes no input, as a file's top level does, so that all of it is seen."""
    definitions: list[FunctionValue | ClassValue] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    splits: dict[Test, None] = field(default_factory=dict)
    """Tests whose outcomes gave different shapes, so that each is worth a run of its own."""
    guesses: list[Test] = field(default_factory=list)
    """What a rule took to hold, to be tried the other way too."""
    assumptions: list[Comparison | Junction] = field(default_factory=list)
    """All that the inferred types rest on, beyond what the code needs."""
    called: dict[Instance, bool | None] = field(default_factory=dict)
    """The modules that were called, the latest last, and whether gradients were on."""
    repeats: Counter[FunctionValue | Instance] = field(default_factory=Counter)
    """How often each function was called far down the stack, or each module on unknown inputs."""
    has_full_budget: bool = False
    """Whether the run has been given more fuel, for reaching an annotated file."""
    backward_passes: int = 0
    checkpoints: dict[tuple[str, Location], tuple[Any, ...]] = field(default_factory=dict)
    """What each line saves or loads, to be compared when the script has ended."""
    turning_points: list[Comparison | Junction] = field(default_factory=list)
    """Tests of unknown numbers, such as a loop's counter, whose outcomes gave different types."""
    in_shapes: set[Symbol] = field(default_factory=set)
    """The unknown numbers that have been part of a tensor's shape, in a script."""
    moments: tuple[str, ...] = ()
    """Which particular turns of loops are running, in words."""
    has_loss: bool = False
    """Whether one of torch's loss functions ran with gradients on."""
    saved: dict[TensorValue, tuple[str, PathCondition]] = field(default_factory=dict)
    """The operands that are kept for the backward pass: by which operator, and on which path."""
    misplaced: set[TensorValue] = field(default_factory=set)
    """The tensors that a warning has said to be on the wrong device."""
    has_unread_guard: bool = False
    """Whether the code has ruled out some sizes, and we cannot tell which."""


class State:
    """The heap, the path condition, the current frame and torch's modes."""

    def __init__(self, main: Module) -> None:
        self.main = main
        """The module being checked."""
        self.store = Store()
        self.path = self.empty_path = PathCondition()
        self.frame = Frame(None, main.scope, None, self.path)
        self.modes = TorchModes()
        self.log = RunLog()
        self.fuel = 0
        """Statements left in the budget. At 0, calls are not followed and loops not repeated."""
        self.possible_raises = 0
        """Counts the steps that may have raised, so that a `try` knows if its handlers can run."""
        self.operations = 0
        """Counts the operators, each of which may fail in ways that no rule knows."""
        self.instances_made = 0
        self.modules_made = 0
        self.variable_reads = 0
        """Counts the reads of globals that may hold something else next time."""
        self.memo: dict[Hashable, tuple[TensorValue, TorchModes, list[tuple[int, str]]]] = {}
        """A result, the modes that it was computed in, and which arguments were `saved`."""
        self.finished: set[ast.AST] = set()
        """The functions of no parameters that have been run from start to end."""
        self.axes: dict[str, Size] = {}
        """One symbol for each axis name, so that one entry point's work serves the next."""
        self.trusted: set[ClassValue] = set()
        """Modules whose annotated `forward` has been checked on one of the program's instances."""
        self.dims: set[Symbol] = set()
        """The symbols of `Dim` arguments, which unlike other ints are part of an annotation."""
        self.escaped: dict[Instance | TensorValue, None] = {}
        """The objects that an unknown value may be, or lead to."""
        self.callers_modes: dict[ast.AST, TorchModes] = {}
        """For a function that was called under `no_grad` or autocast, the join of those modes."""
        self.replaced = Mutable(-(2**62), {})
        """Maps a tensor that was changed in place to what it is now."""
        self.world = Mutable(-(2**62), {})
        """What the program has done outside its own objects, such as the files that it wrote."""

    @property
    def is_in_script(self) -> bool:
        """Whether the running code is a script's own, and neither a model's nor a library's."""
        return self.log.is_script and self.frame.module.is_checked and not self.frame.in_model

    def settle(self, value: Value) -> Value:
        """Return the current value: after in-place changes, decided tests and lazy imports."""
        while True:
            if type(value) is TensorValue:
                changed = self.replaced.slots
                return changed.get(value.first_form or value, value) if changed else value
            if type(value) is Conditional:
                verdict = self.path.decide(value.test)
                if verdict is None:
                    return value
                value = value.yes if verdict else value.no
            elif type(value) is Lazy:
                if value.value is MISSING:
                    value.value = UNKNOWN  # for a cycle of imports
                    value.value = value.load()
                value = value.value
            else:
                return value

    def replace_tensor(self, old: TensorValue, new: TensorValue) -> TensorValue:
        """Change a tensor in place, under every name that it has."""
        if new is not old:
            new.is_parameter, new.base = old.is_parameter, old.base
            new.first_form = old.first_form or old
            self.store.write(self.replaced, new.first_form, new)
        return new

    def new_list(self, items: Items, kind: ListKind = "list") -> ListValue:
        if isinstance(items, tuple) and len(items) > MAX_ITEMS:
            items = Many()
        return ListValue(self.store.clock, items, kind)

    def new_dict(self, entries: Mapping[Any, Value]) -> DictValue:
        return DictValue(self.store.clock, dict(entries))

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        outer = self.modes
        self.modes = outer.under(context)
        try:
            yield
        finally:
            restored = {name: getattr(outer, name) for name, _ in context.changes}
            self.modes = replace(self.modes, **restored)
