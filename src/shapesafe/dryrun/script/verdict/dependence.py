"""The failures that depend on a made-up value, or on state that a skip left behind."""

import ast
import os
import re
from types import FrameType
from typing import Any, Final

import numpy as np
from torch import Tensor

from shapesafe.dryrun.diagnosis import frames_of
from shapesafe.dryrun.fake.errors import OutOfRange
from shapesafe.dryrun.fake.machine import Fault
from shapesafe.dryrun.fake.tensor import fakes_in
from shapesafe.dryrun.objects import attributes_of
from shapesafe.dryrun.problems import Problem, expression_at
from shapesafe.dryrun.script import made_up
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.sandbox.overlay import is_missing_folder
from shapesafe.dryrun.script.source.names import name_of, read_names
from shapesafe.dryrun.script.tensors.reading import is_unknown
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.uncertainty import MADE_UP, Uncertainty
from shapesafe.dryrun.script.verdict.operands import deciding_operand
from shapesafe.dryrun.sites import Site, is_ours
from shapesafe.torch_compat.containers import leaves

# The words of NumPy, scikit-learn, pandas and torch, which have no exception class for it.
_ABOUT_SIZES: Final = re.compile(
    r"shape|dimension|inconsistent numbers|broadcast|same (size|length)|lengths? (must|of)|unpack"
    r"|size mismatch|too many indices|1d array|2D array|mix of|Target is multiclass",
    re.IGNORECASE,
)


class Dependence:
    def __init__(
        self,
        error: BaseException,
        fault: Fault | None,
        session: ScriptSession,
        progress: LoopProgress,
    ) -> None:
        self._error, self._fault, self._session, self._progress = error, fault, session, progress
        self._frames = frames_of(error)
        self._own = [(f, s) for f, s in self._frames if progress.program.is_users(s.file)]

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

    def reason(self, problem: Problem) -> str | None:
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
                return f"a branch that only the real run may take assigns {min(unset)}"
            if missing is not None and self._fault is None:
                return None
        if problem.code in ("dtype", "device", "grad", "layout", "parameters", "collective"):
            return None
        if isinstance(error, OSError | ImportError):  # Only what a path can be made of counts.
            paths = {name for name in names if any(map(_is_path_part, self._values({name})))}
            if stale := self._sources(paths) & uncertainty.sizes.keys():
                return _behind(stale, uncertainty)
            repeated = self._sources(paths) & uncertainty.contents
            return _estimated(repeated) if repeated and not is_missing_folder(error) else None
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
            return MADE_UP if any(map(is_unknown, indices)) else None
        if is_about_sizes:
            return None
        if (operand := self._deciding_operand()) is not None:
            return self._doubt_about(operand, sources)
        if repeated := sources & uncertainty.contents:
            return _estimated(repeated)
        return MADE_UP if self._uses_made_up(sources, self._names(self._own[:1])) else None

    def _deciding_operand(self) -> ast.expr | None:
        """Only if the user's own line raised it, and not a function that the line calls."""
        site = next((site for _, site in self._frames if not is_ours(site.file)), None)
        if self._fault is not None or site is None or not self._own or site != self._own[0][1]:
            return None
        return deciding_operand(self._error, site, self._progress.program)

    def _doubt_about(self, operand: ast.expr, sources: set[str]) -> str | None:
        """Return why this operand may differ in the real run, whatever else its statement holds."""
        if isinstance(self._error, KeyError):  # Made-up labels could have chosen the keys.
            read, has_read_here = self._reads(only_integers=True)
            return MADE_UP if has_read_here or read & sources else None
        names = read_names(operand)
        if self._has_made_up_size(sources, is_about_sizes=True):
            return "it depends on a size that follows from made-up values"
        if repeated := self._sources(names) & self._progress.uncertainty.contents:
            return _estimated(repeated)
        calls = {name_of(node.func) for node in ast.walk(operand) if isinstance(node, ast.Call)}
        is_made_up = self._uses_made_up(self._sources(names), names, bool(calls - {"len"}))
        return MADE_UP if is_made_up else None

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

    def _uses_made_up(self, sources: set[str], names: set[str], may_read: bool = True) -> bool:
        read, has_read_here = self._reads(only_integers=False)
        near = self._values(names)
        if (has_read_here and may_read) or any(
            made_up.holds_made_up(value, is_unknown) for value in near
        ):
            return True
        return bool(read & sources) or any(
            made_up.holds_made_up(v, _never) for v in self._values(sources)
        )


def _is_path_part(value: object) -> bool:
    return isinstance(value, str | int | float | os.PathLike | list | dict)


def _behind(names: set[str], uncertainty: Uncertainty) -> str:
    return f"it depends on {min(names)}, and {uncertainty.sizes[min(names)]}"


def _estimated(names: set[str]) -> str:
    return f"it depends on the values in {min(names)}, which a skip only estimates"


def _never(value: object) -> bool:
    return False


def _look_up(frame: FrameType, name: str) -> Any:
    variables = frame.f_locals
    attributes = getattr(variables.get("self"), "__dict__", {})
    others = (
        attributes_of(v) for v in list(variables.values()) if variables is not frame.f_globals
    )
    tables = variables, attributes, frame.f_globals, *others
    return next((names[name] for names in tables if name in names), None)
