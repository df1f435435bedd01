"""Describes the exception that ended a script, as an error or as inconclusive."""

import dis
import os
import re
from dataclasses import replace
from typing import Final

from shapesafe.dryrun.diagnosis import Kind, diagnose, frames_of
from shapesafe.dryrun.diagnosis.exceptions import headline
from shapesafe.dryrun.fake.errors import OutOfRange, Refusal
from shapesafe.dryrun.problems import Problem, undecided
from shapesafe.dryrun.script.frameworks import is_unknown_metric
from shapesafe.dryrun.script.loops.progress import LoopProgress
from shapesafe.dryrun.script.tensors.session import ScriptSession
from shapesafe.dryrun.script.verdict.dependence import Dependence
from shapesafe.dryrun.script.verdict.limits import Limits, raiser_of
from shapesafe.dryrun.script.verdict.misuse import is_misuse, with_real_types
from shapesafe.dryrun.sites import blamed_site, is_ours

# torch has no exception class for it.
_ABOUT_INDICES: Final = re.compile(
    r"Target -?\d+ is out of|index out of range in self|Class values"
)
_BOOKKEEPING: Final = tuple(
    os.path.join("script", "loops", f"{name}.py")
    for name in ("bookkeeping", "counters", "growth", "state")
)
# These call `bool`, `iter`, `next` and operators on the script's values.
_PASSING_THROUGH: Final = ("hooks.py", "items.py", "made_up.py", "importer.py", "reading.py", ">")
_LONGEST_MESSAGE: Final = 400
_MOST_NOTES: Final = 8


class Verdict:
    def __init__(
        self, error: BaseException, session: ScriptSession, progress: LoopProgress, limits: Limits
    ) -> None:
        self._error, self._session, self._limits = error, session, limits
        self._frames = frames_of(error)
        self._site = blamed_site(site for _, site in self._frames)
        self._fault = session.fault if session.fault and session.fault.error is error else None
        self.dependence = Dependence(error, self._fault, session, progress)

    def problem(self) -> Problem:
        """Its code is `inconclusive` unless the real run fails here too."""
        if (is_misuse(self._error) or is_unknown_metric(self._error)) and not self._is_our_fault():
            return Problem(self._site, "crash", with_real_types(self._python_text()))
        problem = self._described()
        if problem.code == "inconclusive":
            return problem
        if (reason := self._limits.met_by(self._error) or self.dependence.reason(problem)) is None:
            return problem
        return undecided(problem, reason)

    def _described(self) -> Problem:
        error = self._error
        notes = tuple(getattr(error, "__notes__", ()))
        if self._is_our_fault():
            text = f"a fault in shapesafe stopped the run; please report it: {self._python_text()}"
            return Problem(self._site, "inconclusive", text)
        if isinstance(error, SystemExit):
            said = f"status {error.code}" if isinstance(error.code, int) else repr(error.code)
            return Problem(self._site, "crash", f"the script exits with {said}")
        if isinstance(error, OSError | ImportError | EOFError) or "No such file" in str(error):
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
        is_torchs = raiser_of(error).startswith("torch.nn") and isinstance(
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

    def _python_text(self) -> str:
        message = headline(self._error)[:_LONGEST_MESSAGE]
        if refused := re.search(r"Unsupported global: GLOBAL (\S+)", str(self._error)):
            message = f"torch.load refuses the {refused[1]} in this file, unless weights_only=False"
        return type(self._error).__name__ + (f": {message}" if message else "")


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
