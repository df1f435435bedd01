"""Decides whether an exception that ended a script would end the real run too."""

import dis
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from types import FrameType
from typing import Any, Final

import numpy as np
from torch import Tensor

from shapesafe.dryrun.diagnosis import Kind, diagnose, frames_of
from shapesafe.dryrun.diagnosis.exceptions import headline
from shapesafe.dryrun.fake.errors import OutOfRange, Refusal
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.loops.progress import Progress
from shapesafe.dryrun.script.sandbox.network import Network
from shapesafe.dryrun.script.tensors.reading import is_unknown
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.uncertainty import Uncertainty
from shapesafe.dryrun.sites import Owner, Site, blamed_site, is_ours, owner_of
from shapesafe.torch_compat.containers import leaves

# The words of NumPy, scikit-learn, pandas and torch, which have no exception class for it.
_ABOUT_SIZES: Final = re.compile(
    r"shape|dimension|inconsistent numbers|broadcast|same (size|length)|lengths? (must|of)|unpack"
    r"|size mismatch|too many indices|1d array|2D array|mix of",
    re.IGNORECASE,
)
_ABOUT_INDICES: Final = re.compile(
    r"Target -?\d+ is out of|index out of range in self|Class values"
)
_ABOUT_SHARDS: Final = re.compile(
    r"mixed torch.Tensor and DTensor|same reduction dim|broadcast a dimension|invalid for input"
    r"|Mesh should not be bigger"
)
_BOOKKEEPING: Final = tuple(
    os.path.join("script", "loops", f"{name}.py")
    for name in ("bookkeeping", "counters", "growth", "state")
)
# These call `bool`, `iter`, `next` and operators on the script's values.
_PASSING_THROUGH: Final = ("hooks.py", "items.py", "made_up.py", "importer.py", "reading.py", ">")
_HUB_CLIENTS: Final = ("huggingface_hub", "transformers", "timm", "peft", "diffusers", "datasets")
_MADE_UP: Final = "it depends on a made-up value"
_LONGEST_MESSAGE: Final = 400
_MOST_NOTES: Final = 8


@dataclass(frozen=True)
class Limits:
    """What the dry run has kept the script from doing."""

    refuses_writes: bool
    network: Network | None
    has_lost_files: bool
    """Whether a child process or a notebook's magic may have meant to make a file."""
    lacks_ranks: bool = False


class Verdict:
    def __init__(
        self, error: BaseException, session: ScriptSession, progress: Progress, limits: Limits
    ) -> None:
        self._error, self._session, self._progress, self._limits = error, session, progress, limits
        self._frames = frames_of(error)
        self._site = blamed_site(site for _, site in self._frames)
        self._fault = session.fault if session.fault and session.fault.error is error else None
        self._own = [(f, s) for f, s in self._frames if progress.program.is_users(s.file)]

    def problem(self) -> Problem:
        """Its code is `inconclusive` unless the real run fails here too."""
        problem = self._described()
        if problem.code == "inconclusive":
            return problem
        if (reason := self._limit() or self.dependence(problem)) is None:
            return problem
        text = f"cannot tell if this fails for real, as {reason}. In the dry run: {problem.text}"
        return replace(problem, code="inconclusive", text=text)

    def overrun(self) -> Problem | None:
        """The warning for a made-up index that a list or a dict is too short for."""
        if not isinstance(self._error, IndexError | KeyError) or self._fault or not self._own:
            return None
        frame, site = self._own[0]
        values = (_look_up(frame, name) for name in self._names(self._own[:1]))
        choices = next((v.choices for v in values if getattr(v, "choices", None)), None)
        if not isinstance(choices, range):
            return None
        text = (
            f"{expression_at(site) or 'this line'} fails for some of the indices that it can get, "
            f"which go from {choices[0]} to {choices[-1]}"
        )
        return Problem(site, "index", text)

    def _described(self) -> Problem:
        error = self._error
        notes = tuple(getattr(error, "__notes__", ()))
        if self._is_our_fault():
            text = f"a fault in shapesafe stopped the run; please report it: {self._python_text()}"
            return Problem(self._site, "inconclusive", text)
        if isinstance(error, SystemExit):
            said = f"status {error.code}" if isinstance(error.code, int) else repr(error.code)
            return Problem(self._site, "crash", f"the script exits with {said}")
        if isinstance(error, OSError | ImportError | EOFError):
            return Problem(self._site, "crash", self._python_text(), notes=_hint(error))
        failure = diagnose(error, self._session)
        problem = replace(failure.problem, notes=(*failure.problem.notes, *notes))
        if failure.kind is Kind.UNDECIDED:
            return problem
        if any(site.code.co_name == "load_state_dict" for _, site in self._frames[:2]):
            return _misfit(problem, error)
        if isinstance(error, OutOfRange) or _ABOUT_INDICES.search(str(error)):
            return replace(problem, code="index")
        if self._fault is not None or isinstance(error, Refusal) or failure.from_torch:
            return problem
        is_torchs = self._raiser().startswith("torch.nn") and isinstance(
            error, ValueError | RuntimeError
        )
        return problem if is_torchs else replace(problem, code="crash", text=self._python_text())

    def _is_our_fault(self) -> bool:
        if any(site.file.endswith(_BOOKKEEPING) for _, site in self._frames):
            return True
        site = self._frames[0][1]
        is_deliberate = isinstance(self._error, OSError | SystemExit | StopIteration | SyntaxError)
        if is_deliberate or not is_ours(site.file) or site.file.endswith(_PASSING_THROUGH):
            return False
        # Otherwise it raised on purpose, or in the call that it makes for the script.
        instruction = dis.opname[site.code.co_code[max(site.offset, 0)]]
        return instruction not in ("RAISE_VARARGS", "RERAISE", "CALL_FUNCTION_EX")

    def _raiser(self) -> str:
        frames = (frame for frame, site in self._frames if not is_ours(site.file))
        return next((str(frame.f_globals.get("__name__")) for frame in frames), "")

    def _python_text(self) -> str:
        message = headline(self._error)[:_LONGEST_MESSAGE]
        if refused := re.search(r"Unsupported global: GLOBAL (\S+)", str(self._error)):
            message = f"torch.load refuses the {refused[1]} in this file, unless weights_only=False"
        return type(self._error).__name__ + (f": {message}" if message else "")

    def _limit(self) -> str | None:
        """Which of the dry run's own limits it may have met."""
        causes = list(_causes(self._error))
        text, limits = " ".join(map(str, causes)), self._limits
        is_missing = any(isinstance(c, FileNotFoundError) for c in causes)
        is_external = any(isinstance(cause, OSError) for cause in causes)
        refused, missing = (
            (network.refused, network.missing) if (network := limits.network) else ([], [])
        )
        is_hubs = self._raiser().partition(".")[0] in _HUB_CLIENTS
        if is_hubs and missing and (is_external or "offline" in text.lower()):
            needed = [name for name in missing if "adapter_" not in name]
            files = ", ".join(list(dict.fromkeys(needed or missing))[-2:])
            return f"the local cache lacks {files} (see --allow-network)"
        if is_hubs and "offline" in text.lower():
            return "the dry run does not connect to the hub (see --allow-network)"
        if refused and (is_external or "download" in text.lower()):
            return f"the dry run did not connect to {refused[-1]} (see --allow-network)"
        if limits.refuses_writes and "permission denied" in text.lower():
            return "the dry run lets no native code or child process write a file"
        if isinstance(self._error, EOFError) and "reading a line" in text:
            return "the dry run's standard input is empty"
        if limits.has_lost_files and (is_missing or is_external):
            return "a child process or a magic could not write its files"
        if (
            is_missing
            and limits.lacks_ranks
            and re.search(r"\d", str(self._error).partition(": ")[2])
        ):
            return "a rank that did not run may have been the one to write the file"
        if is_missing and self._progress.uncertainty.may_lack_a_file():
            return "a branch on a made-up value may have been the one to write the file"
        if self._is_within_distributed() and not _ABOUT_SHARDS.search(text):
            return "the dry run may not follow this part of torch.distributed"
        if "MadeUp_" in text or "FakeTensor" in text:
            return _MADE_UP
        return None

    def _is_within_distributed(self) -> bool:
        """Whether torch's own code raised it, on a call that came through `torch.distributed`."""
        if isinstance(self._error, Refusal | OSError) or not self._raiser().startswith("torch"):
            return False
        inner = takewhile(lambda pair: owner_of(pair[1].file) is Owner.FRAMEWORK, self._frames)
        return any(
            str(f.f_globals.get("__name__")).startswith("torch.distributed") for f, _ in inner
        )

    def dependence(self, problem: Problem) -> str | None:
        """Why what failed may differ in the real run."""
        error, uncertainty = self._error, self._progress.uncertainty
        names = self._names(self._own)
        if isinstance(error, NameError | AttributeError | TypeError):
            missing = (
                set(re.findall(r"'(\w+)'", str(error))) if "NoneType" not in str(error) else None
            )
            unset = uncertainty.never_assigned() & (
                self._sources(names) if missing is None else missing
            )
            if unset:
                return f"a branch on a made-up value did not assign {min(unset)}"
            if missing is not None and self._fault is None:
                return None
        if problem.code in ("dtype", "device", "grad", "layout", "parameters", "collective"):
            return None
        if isinstance(error, OSError | ImportError):  # Only what a path can be made of counts.
            paths = {name for name in names if any(map(_is_path_part, self._values({name})))}
            stale = self._sources(paths) & uncertainty.sizes.keys()
            return _behind(stale, uncertainty) if stale else None
        if self._progress.has_skipped_in_framework and self._is_frameworks():
            return "the framework raised it, after iterations of its loops were skipped"
        sources = self._sources(names)
        if stale := sources & uncertainty.sizes.keys():
            return _behind(stale, uncertainty)
        is_about_sizes = problem.code in ("shape", "annotation") or _ABOUT_SIZES.search(str(error))
        if self._has_made_up_size(sources, bool(is_about_sizes)):
            return "it depends on a size that follows from made-up values"
        if isinstance(error, OutOfRange) and self._fault is not None:
            indices = [t for t in fakes_in(self._fault.arguments) if not t.is_floating_point()]
            return _MADE_UP if any(map(is_unknown, indices)) else None
        if is_about_sizes:
            return None
        if repeated := sources & uncertainty.contents:
            return f"it depends on the values in {min(repeated)}, which a skip only estimates"
        return _MADE_UP if self._uses_made_up(sources) else None

    def _is_frameworks(self) -> bool:
        """Whether it came from a framework's own bookkeeping, and not from the model or a hook."""
        program = self._progress.program
        files = (s.file for _, s in self._frames if s.file in program.trees)
        return self._fault is None and next(files, "") in program.frameworks

    def _names(self, frames: list[tuple[FrameType, Site]]) -> set[str]:
        program = self._progress.program
        return {name for _, site in frames for name in program.names_at(site.file, site.line)}

    def _sources(self, names: set[str]) -> set[str]:
        return self._progress.program.dataflow.sources_of(names)

    def _values(self, names: set[str]) -> list[Any]:
        return [_look_up(frame, name) for frame, _ in self._own for name in names]

    def _reads(self, only_integers: bool) -> tuple[set[str], bool]:
        """The names given a made-up value, and whether the failing statement read one."""
        program = self._progress.program
        reads = self._session.read_at.items()
        lines = {
            (site.file, site.line) for site, is_integer in reads if is_integer >= only_integers
        }
        names = {name for line in lines for name in program.assigned_at(*line)}
        statements = {(file, program.first_line(file, line)) for file, line in lines}
        failing = [(site.file, program.first_line(site.file, site.line)) for _, site in self._own]
        return names, not statements.isdisjoint(failing[:1])

    def _has_made_up_size(self, sources: set[str], is_about_sizes: bool) -> bool:
        arguments = [*self._fault.arguments, *self._fault.operands] if self._fault else []
        near = arguments or self._values(self._names(self._own[:1]))
        if any(tensor.block.has_made_up_size for tensor in fakes_in(near, 2)):
            return True
        if not is_about_sizes:
            return False
        program = self._progress.program
        here = {name for _, site in self._own for name in program.sizes_at(site.file, site.line)}
        sized = {source: program.dataflow.sizes.get(source, set()) for source in sources}
        deciding = self._sources(here.union(*sized.values()))
        read, has_read_here = self._reads(only_integers=True)
        if deciding & read or (has_read_here and here) or any(sized.get(name) for name in read):
            return True
        if any(made_up.holds_made_up(value, _never) for value in self._values(deciding)):
            return True
        shapes = [v.shape if isinstance(v, Tensor | np.ndarray) else [v] for v in leaves(arguments)]
        sizes = {size for shape in shapes for size in shape if type(size) is int}
        has_selected = any(t.block.has_made_up_size for t in fakes_in(self._values(sources), 2))
        return has_selected or bool(sizes & self._session.made_up_sizes)

    def _uses_made_up(self, sources: set[str]) -> bool:
        read, has_read_here = self._reads(only_integers=False)
        near = self._values(self._names(self._own[:1]))
        if has_read_here or any(made_up.holds_made_up(value, is_unknown) for value in near):
            return True
        return bool(read & sources) or any(
            made_up.holds_made_up(v, _never) for v in self._values(sources)
        )


def _is_path_part(value: object) -> bool:
    return isinstance(value, str | int | float | os.PathLike | list | dict)


def _behind(names: set[str], uncertainty: Uncertainty) -> str:
    return f"it depends on {min(names)}, and {uncertainty.sizes[min(names)]}"


def _never(value: object) -> bool:
    return False


def _look_up(frame: FrameType, name: str) -> Any:
    variables = frame.f_locals
    attributes = getattr(variables.get("self"), "__dict__", {})
    return next(
        (names[name] for names in (variables, attributes, frame.f_globals) if name in names), None
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _hint(error: BaseException) -> tuple[str, ...]:
    if isinstance(error, ModuleNotFoundError):
        return ("Install it, or run shapesafe with the Python environment that the script uses.",)
    if not isinstance(error, FileNotFoundError):
        return ()
    advice = "A dry run reads the real data, so start it where the script is usually started."
    folder = os.path.dirname(error.filename) if isinstance(error.filename, str) else ""
    is_absent = folder and not os.path.isdir(folder)
    return (f"There is no folder {folder}. {advice}" if is_absent else advice,)


def _misfit(problem: Problem, error: BaseException) -> Problem:
    """`load_state_dict` lists its complaints below a first line that says little."""
    first, *lines = [line.strip()[:300] for line in str(error).splitlines() if line.strip()] or [""]
    text = f"the state dict does not fit: {lines[0] if lines else first}"
    return replace(
        problem, code="parameters", text=text, exhibits=(), notes=tuple(lines[1:_MOST_NOTES])
    )
