"""Turns an exception from a run into a problem in the user's words."""

import dis
import os
import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from types import FrameType
from typing import Any, Final

from torch import Tensor, nn

from shapesafe.dryrun.diagnosis.devices import explain_device
from shapesafe.dryrun.diagnosis.findings import spell_module
from shapesafe.dryrun.diagnosis.wording import reworded
from shapesafe.dryrun.fake.devices import is_accelerator
from shapesafe.dryrun.fake.dtype_rules import is_about_dtypes
from shapesafe.dryrun.fake.errors import (
    MixedDevices,
    Refusal,
    SizeMismatch,
    StaleFake,
    TooSmall,
    Undecidable,
)
from shapesafe.dryrun.fake.functions import has_unknown_float
from shapesafe.dryrun.fake.machine import Fault
from shapesafe.dryrun.fake.tensor import FakeTensor, fakes_in
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import Owner, Site, assignment_of, blamed_site, is_ours, owner_of
from shapesafe.runtime.errors import TensorTypeError
from shapesafe.spec.errors import AnnotationError
from shapesafe.spec.findings import Code
from shapesafe.torch_compat import dryrun as internals
from shapesafe.torch_compat.containers import leaves


class Kind(Enum):
    FAULT = auto()
    GUARD = auto()
    """The model's own `assert`, `raise` or `exit`."""
    TOO_SMALL = auto()
    """Below what a layer can take at all."""
    UNDECIDED = auto()


@dataclass(frozen=True)
class Failure:
    problem: Problem
    kind: Kind = Kind.FAULT
    from_torch: bool = True
    """Whether an operator or an annotation failed, and not the Python around them."""
    mismatch: SizeMismatch | None = None
    numbers: tuple[int, ...] = ()
    """The sizes that were in sight, among which is any that the model demands."""
    raised_at: Site | None = None
    """The innermost line outside torch, which may be a library's."""
    cause: SizeMismatch | str = ""
    """What went wrong, without the sizes that had no part in it."""
    is_raised: bool = False
    """A `raise`, an `assert` or an exit outside torch: the model's own, or any library's."""
    is_cut_off: bool = False
    """Nothing raised, but the loss reaches no parameter."""
    sent_to_cpu: Site | None = None
    """Where a device variable left the tensor that is on the wrong device."""

    @property
    def place(self) -> object:
        """Equal for two failures of one call."""
        return self.problem.site, self.raised_at, self.problem.module, self.kind


# The second form is Python 3.14's.
_MATH_DOMAIN: Final = re.compile(r"math domain|expected (a|argument) ")
_TOO_SMALL: Final = re.compile(
    r"kernel size can't be greater|too small|more than 1 (value|spatial)"
    r"|smaller than kernel|non-empty"
    r"|padding size should be less|wrapping around|k (out of|not in) range|maximum size for tensor"
    r"|must be at least one|sizes should be greater than 0|non-zero size|exceeds dimension size"
    r"|index -?\d+ (is )?out of (bounds|range) for (dimension|tensor)|expected 0 < n_fft"
    r"|empty range|'from' to be less than 'to'|low >= high",
    re.IGNORECASE,
)
_OF_THIS_MACHINE: Final = re.compile(
    r"not compiled with CUDA|NVIDIA driver|No CUDA GPUs|type torch\.cuda|Cannot initialize CUDA"
    r"|not linked with support|FakeTensor|data is not allocated|data pointer|tensor subclass"
    r"|cpu:\d|libcuda|'CUDA' backend|dummy base class|(requires|without) CUDA"
    r"|CUDA driver|CUDA error|invalid type object"
)
# What a failure within one of these modules says that this machine lacks.
_NEEDS: Final = {
    ("torch.cuda", "torch.accelerator", "torch.nn.parallel.data_parallel"): "a real GPU",
    ("torch.distributed.distributed_c10d",): "the other processes of the job",
    ("kernels.",): "a compiled kernel from the Hugging Face hub",
}
_NOT_ON_THE_CPU: Final = re.compile(
    r"not (support|implement|available).* (on|for) (the )?CPU", re.I
)
_ABOUT_GRAD: Final = re.compile(r"requires?[ _]grad|backward|gradient|in-?place|differentia", re.I)
_ASSERTS: Final = ("_assert", "_check", "handle_torch_function")
_MOST_EXHIBITS: Final = 6


def frames_of(error: BaseException) -> list[tuple[FrameType, Site]]:
    """Innermost first."""
    frames, traceback = [], error.__traceback__
    while traceback is not None:
        code, offset = traceback.tb_frame.f_code, traceback.tb_lasti
        if offset < 0:  # made by `checked`
            code = code.replace(co_firstlineno=traceback.tb_lineno)
        frames.append((traceback.tb_frame, Site(code, offset)))
        traceback = traceback.tb_next
    return frames[::-1]


def headline(error: BaseException) -> str:
    return next((line for line in str(error).splitlines() if line.strip()), "").strip()


def _is_no_sequence(value: object) -> bool:
    """Whether to stop the walk here. A mapping is not entered, as it may be a large vocabulary."""
    return not isinstance(value, list | tuple)


def _foreign(error: BaseException) -> str:
    """What torch or another's code said. Our own errors carry their facts as attributes."""
    if isinstance(error, Refusal):
        return error.quoted
    return "" if isinstance(error, TensorTypeError | AnnotationError) else str(error)


def code_of(error: BaseException) -> Code:
    if isinstance(error, Refusal | TensorTypeError):
        return error.code
    if isinstance(error, AnnotationError):
        return "annotation"
    message = headline(error)
    if _ABOUT_GRAD.search(message):
        return "grad"
    if "sparse" in message.lower():
        return "layout"
    if "device" in message.lower():
        return "device"
    return "dtype" if is_about_dtypes(message) else "shape"


class Diagnosis:
    def __init__(self, error: BaseException, session: Session) -> None:
        fault = session.fault
        # TorchScript raises an error of its own, which quotes ours.
        if fault and fault.error is not error and "TorchScript" in str(error):
            error = fault.error.with_traceback(error.__traceback__)
        self._error, self._session = error, session
        self._fault = fault if fault and fault.error is error else Fault(error)
        self._frames = frames_of(error)
        self._site = self._fault.site or blamed_site(site for _, site in self._frames)
        owners = [self._fault.owner, *(f.f_locals.get("self") for f, _ in self._frames)]
        self._modules = list({id(o): o for o in owners if isinstance(o, nn.Module)}.values())

    def failure(self) -> Failure:
        error, tree = self._error, self._session.tree
        path = next((tree.name(module) for module in self._modules if module in tree), "")
        sites = (site for _, site in self._frames if owner_of(site.file) is not Owner.FRAMEWORK)
        raised_at = next(sites, None)
        if (reason := self._why_undecided()) is not None:
            text = f"cannot go on past {expression_at(self._site) or 'this line'}: {reason}"
            problem = Problem(self._site, "inconclusive", text, path)
            return Failure(problem, Kind.UNDECIDED, raised_at=raised_at)
        exhibits = self._exhibits()
        problem = Problem(self._site, code_of(error), self._text(), path, exhibits, self._notes())
        from_torch = self._fault.function is not None or isinstance(error, TensorTypeError)
        mismatch = error.mismatch if isinstance(error, Refusal) else None
        kind, cause = self._kind(exhibits), mismatch or headline(error)
        failure = Failure(problem, kind, from_torch, mismatch, self._numbers(), raised_at, cause)
        failure = replace(failure, is_raised=kind is Kind.GUARD or self._is_raised())
        if not isinstance(error, MixedDevices):
            return failure
        tensors = [*fakes_in(self._fault.arguments), *self._fault.operands]
        problem, sent_to_cpu = explain_device(problem, tensors, self._session)
        return replace(failure, problem=problem, sent_to_cpu=sent_to_cpu)

    def _why_undecided(self) -> str | None:
        error = self._error
        if (undecided := self._session.undecided or error) and isinstance(undecided, Undecidable):
            return str(undecided)
        is_our_bug = is_ours(self._frames[0][1].file) and isinstance(
            error, AttributeError | KeyError | NameError | AssertionError
        )
        if is_our_bug or isinstance(error, ImportError | MemoryError | OSError):
            return f"{type(error).__name__}: {headline(error)}"
        if isinstance(error, Refusal) or self._is_guard():
            return None
        frame = next((f for f, site in self._frames if not is_ours(site.file)), self._frames[0][0])
        for modules, need in _NEEDS.items():
            if frame.f_globals.get("__name__", "").startswith(modules):
                return f"it needs {need}"
        if isinstance(error, KeyError) and frame.f_locals.get("self") is os.environ:
            return f"the environment variable {error} is not set here"
        if "HigherOrderOperator" in str(error):
            return "it compiles the functions that it is given"
        if self._is_about_a_placeholder():
            return "it depends on a number read from a tensor, which is not known without data"
        # torch's own Python code takes a stand-in for the CPU.
        was_misled = is_accelerator(self._session.target) and _NOT_ON_THE_CPU.search(str(error))
        lacks_cuda = type(error) in (RuntimeError, AssertionError) and " CUDA " in str(error)
        if (
            was_misled
            or lacks_cuda
            or isinstance(error, StaleFake)
            or _OF_THIS_MACHINE.search(str(error))
        ):
            return f"it needs real data or a real GPU ({headline(error)})"
        return None

    def _is_about_a_placeholder(self) -> bool:
        """As `math.log(1 - p.item())` is, or a rate of dropout that is out of range."""
        error = self._error
        is_outside = isinstance(error, ValueError) and _MATH_DOMAIN.match(str(error))
        if isinstance(error, ArithmeticError) or is_outside:
            return self._session.guesses.has_placeholders
        return isinstance(error, ValueError) and has_unknown_float(self._fault.arguments)

    def _kind(self, exhibits: tuple[Exhibit, ...]) -> Kind:
        if self._is_guard():
            return Kind.GUARD
        is_empty = any(0 in exhibit.spec.shape for exhibit in exhibits)
        is_small = isinstance(self._error, TooSmall) or _TOO_SMALL.search(_foreign(self._error))
        return Kind.TOO_SMALL if is_empty or is_small else Kind.FAULT

    def _is_guard(self) -> bool:
        if isinstance(self._error, Refusal | TensorTypeError | AnnotationError):
            return False
        if isinstance(self._error, SystemExit):
            return True
        frames = [(f, s) for f, s in self._frames if not is_ours(s.file)]
        if not frames:
            return False
        frame, site = frames[0]
        if frame.f_globals.get("__name__", "").startswith(internals.EXPORT_MODULES):
            return True  # An exported model checks its inputs against those it was made for.
        if site.code.co_name.startswith(_ASSERTS):
            callers = (s for _, s in frames if not s.code.co_name.startswith(_ASSERTS))
            return owner_of(next(callers, site).file) is not Owner.FRAMEWORK
        owner = owner_of(site.file)
        if owner is Owner.FRAMEWORK or site.offset < 0:
            return False
        # einops and jaxtyping raise too, but do not speak for the model.
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        packages = {c.__module__.partition(".")[0] for m in self._modules for c in type(m).__mro__}
        is_raise = dis.opname[site.code.co_code[site.offset]] == "RAISE_VARARGS"
        return is_raise and (owner is Owner.USER or package in packages)

    def _is_raised(self) -> bool:
        site = self._frames[0][1]
        is_outside = site.offset >= 0 and owner_of(site.file) in (Owner.USER, Owner.LIBRARY)
        return is_outside and dis.opname[site.code.co_code[site.offset]] == "RAISE_VARARGS"

    def _text(self) -> str:
        error, message = self._error, headline(self._error)
        if isinstance(error, TensorTypeError | AnnotationError):
            return error.headline if isinstance(error, TensorTypeError) else message
        if isinstance(error, SystemExit):
            return f"{expression_at(self._site) or 'this line'} stops the program"
        is_refusal = isinstance(error, Refusal)
        if is_refusal or self._fault.function is not None or self._frames[0][1] != self._site:
            complaint = message if is_refusal else f"fails: {message or type(error).__name__}"
            shapes = [tensor.spec.shape for tensor in fakes_in(self._fault.arguments, 2)]
            return f"{self._actor()} {reworded(complaint, error, self._fault.function, shapes)}"
        if isinstance(error, AssertionError):
            return f"the assertion fails{': ' if message else ''}{message}"
        return f"{type(error).__name__}: {message}"

    def _layers_below_site(self) -> list[nn.Module]:
        layers = []
        for frame, site in self._frames:
            if site == self._site:
                break
            if isinstance(owner := frame.f_locals.get("self"), nn.Module) and owner not in layers:
                layers.append(owner)
        return layers

    def _actor(self) -> str:
        layers, written = self._layers_below_site(), expression_at(self._site)
        if layers and (len(layers) > 1 or not (written or "").startswith("self.")):
            name, kind = self._name_of(layers[0]), type(layers[0]).__name__
            return kind if not name else name if name.startswith("self") else f"{name} ({kind})"
        return written or getattr(self._fault.function, "__name__", "this line").strip("_")

    def _path_from_self(self, layer: nn.Module) -> tuple[object, str | None]:
        """The `self` of the blamed line, and the layer's path from there if it has one."""
        frames = (frame for frame, site in self._frames if site == self._site)
        owner = next((frame.f_locals.get("self") for frame in frames), None)
        paths = owner.named_modules() if isinstance(owner, nn.Module) else ()
        return owner, next((path for path, module in paths if module is layer), None)

    def _name_of(self, layer: nn.Module) -> str:
        if path := self._path_from_self(layer)[1]:
            return re.sub(r"\.(\d+)\b", r"[\1]", f"self.{path}")
        return spell_module(self._session.tree.name(layer))

    def _exhibits(self) -> tuple[Exhibit, ...]:
        # In a script, real data meets fakes, and its own fake is made below the call.
        fakes = {id(vars(fake).get("real")): fake for fake in self._fault.operands}
        arguments = (fakes.get(id(v), v) for v in leaves(self._fault.arguments) if v is not None)
        given = [value for value in arguments if isinstance(value, FakeTensor)]
        labels = {}
        for frame, site in reversed(self._frames):
            if site == self._site:
                labels = {id(v): name for name, v in frame.f_locals.items()}
                # Python raised, so the tensors to show are the ones that the line names.
                words = set(re.findall(r"\w+", site.source_line))
                named = [v for name, v in frame.f_locals.items() if name in words]
                if not (given or isinstance(self._error, TensorTypeError)):
                    given = [value for value in named if isinstance(value, FakeTensor)]
        # The layer's own line says more of its sizes than its weights do.
        layers = self._layers_below_site()
        hides_weights = code_of(self._error) == "shape" and layers and self._definition(layers[0])
        exhibits, contents = [], self._session.tree.contents()
        numbered = list(enumerate(given, 1))
        if len(given) > _MOST_EXHIBITS and code_of(self._error) == "device":
            numbered.sort(key=lambda pair: pair[0] > 1 and pair[1].spec.on_accelerator)
        for number, tensor in numbered[:_MOST_EXHIBITS]:
            original = self._session.original(tensor)
            holding = contents.holding(tensor if original is None else original)
            if holding and hides_weights and holding.owner is layers[0]:
                continue
            unnamed = "input" if number == 1 else f"tensor {number}"
            name = labels.get(id(vars(tensor).get("real", tensor)))
            label = name or (holding.path if holding else unnamed)
            origin = None if holding else tensor.block.origin
            exhibits.append(Exhibit(label, tensor.spec, origin, is_weight=holding is not None))
        return tuple(exhibits)

    def _notes(self) -> tuple[str, ...]:
        if isinstance(self._error, TensorTypeError):
            return self._error.details
        notes = []
        if layers := self._layers_below_site():
            notes += self._definition(layers[0])
        inner = next((s for _, s in self._frames if owner_of(s.file) is Owner.LIBRARY), None)
        depth = [site for _, site in self._frames]
        if inner and self._site in depth and depth.index(inner) < depth.index(self._site):
            notes.append(f"at {inner.file}:{inner.line}: {inner.source_line.strip()}")
        return tuple(notes)

    def _definition(self, layer: nn.Module) -> list[str]:
        name = self._name_of(layer)
        if not name or not layer.extra_repr():
            return []
        owner, path = self._path_from_self(layer)
        site = assignment_of(owner, path.partition(".")[0]) if path else None
        package = "nn." * type(layer).__module__.startswith("torch.nn.")
        where = f", {site.seen_from(self._site.file)}" if site and self._site else ""
        return [f"{name} = {package}{type(layer).__name__}({layer.extra_repr()}){where}"]

    def _numbers(self) -> tuple[int, ...]:
        error, said = self._error, _foreign(self._error).strip().partition("\n")[0]
        in_sight: list[Any] = [int(n) for n in re.findall(r"\b\d+\b", said)]
        if isinstance(error, Refusal):
            in_sight += error.mismatch or ()
            in_sight += (size for tensor in self._fault.operands for size in tensor.spec.shape)
        elif isinstance(error, TensorTypeError):
            in_sight += error.sizes
        for value in leaves(self._fault.arguments):
            in_sight += value.shape if isinstance(value, Tensor) else [value]
        if self._fault.function is None and not isinstance(self._error, TensorTypeError):
            for frame in (frame for frame, site in self._frames if site == self._site):
                owner = getattr(frame.f_locals.get("self"), "__dict__", {})
                in_sight += leaves([*frame.f_code.co_consts, *owner.values()], _is_no_sequence)
        return tuple(dict.fromkeys(n for n in in_sight if type(n) is int and n > 0))
