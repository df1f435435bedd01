"""`shapesafe annotate SCRIPT [ARG]...`"""

import difflib
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path

from shapesafe.annotate.editing import UneditableError, UsersFile
from shapesafe.annotate.proposal import Proposal, Proposer
from shapesafe.commands.reporting import count, exit_status
from shapesafe.commands.run import options_of, print_report
from shapesafe.commands.terminal import COULD_NOT_RUN, FAILED, PASSED
from shapesafe.dryrun.script.launch import launch
from shapesafe.dryrun.script.options import RunError
from shapesafe.dryrun.script.recording.records import RESULT, RecordedCalls
from shapesafe.static.project.discovery import discover
from shapesafe.static.project.settings import UsageError, load_settings

_RUFF = """\
ruff and flake8 take a shape string for a forward reference (F722, F821). In pyproject.toml:
    [tool.ruff.lint]
    ignore = ["F722", "F821", "UP037"]"""


def run(arguments: Namespace) -> int:
    only = [Path(os.path.realpath(path)) for path in arguments.only]
    for given, path in zip(arguments.only, only, strict=True):
        if not path.exists():
            raise UsageError(f"--only names {given}, and there is no such file or folder")
    root, recorded = load_settings(Path.cwd()).root, list[RecordedCalls]()
    try:
        report = launch(options := options_of(arguments), recorded.append)
    except RunError as error:
        raise UsageError(str(error)) from None
    with redirect_stdout(sys.stderr):
        print_report(report, arguments.output)
    if exit_status(report.findings, arguments.strict) == FAILED:
        _tell("Nothing was annotated: mend the above first.")
        return FAILED
    if not recorded:  # A vague annotation would stay for ever, as none is ever changed.
        raise UsageError(
            "nothing was annotated: the run ended before each function had been tried with other "
            "sizes. Raise --time, or shorten the script with its own arguments"
        )

    proposer = Proposer(recorded[0])
    if not only and (place := proposer.scripting_place()):
        raise UsageError(
            f"{_short(place[0])}:{place[1]} uses TorchScript, which refuses jaxtyping annotations. "
            "Name the files that it does not compile with --only"
        )
    homes = [root, *[Path(os.path.realpath(options.target)).parent] * (not options.is_module)]
    proposal = proposer.propose(_within(only) if only else _in_project(homes), root)
    if arguments.write:
        _write(proposal)
    else:
        with suppress(BrokenPipeError):
            sys.stdout.buffer.writelines(line for pair in proposal.texts for line in _diff(*pair))
            sys.stdout.flush()
    for line in _summary(proposal, arguments.write):
        _tell(line)
    return COULD_NOT_RUN if proposal.skipped else PASSED


def _within(folders: list[Path]) -> Callable[[Path], bool]:
    return lambda file: any(map(file.is_relative_to, folders))


def _in_project(homes: list[Path]) -> Callable[[Path], bool]:
    return lambda file: (
        _within(homes)(file)
        and {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        and bool(discover([file], force_exclude=True))
    )


def _write(proposal: Proposal) -> None:
    for file, data in list(proposal.texts):
        try:
            if not os.access(file.path, os.W_OK):
                raise UneditableError("it is read-only")
            file.write(data)
        except (UneditableError, OSError) as error:
            proposal.skipped[str(file.path)] = getattr(error, "strerror", None) or str(error)
            proposal.texts.remove((file, data))


def _diff(file: UsersFile, data: bytes) -> Iterator[bytes]:
    """In the file's own encoding and line endings, so that `git apply` and `patch -p1` take it."""
    name = os.fsencode(Path(_short(file.path)).as_posix())
    before, after = file.data.splitlines(keepends=True), data.splitlines(keepends=True)
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name):
        yield line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n"


def _summary(proposal: Proposal, is_written: bool) -> Iterator[str]:
    for name, reason in proposal.skipped.items():
        yield f"{_short(name)} is left as it is: {reason}."
    for signature, finding in proposal.verdict.dropped:
        part = "the result of " * (list(signature.hints) == [RESULT])
        place = f"{_short(signature.file)}:{signature.node.lineno}"
        yield (
            f"{place}: {part}{signature.node.name} is not annotated, as `check` would say "
            f"of {_short(finding.file)}: {finding.message}"
        )
    if plain := proposal.plain_tensors:
        yield (
            f"{count(plain, 'annotation')} that only say{'s' * (plain == 1)} `Tensor` will stay. "
            "For a shape in its place, delete one and annotate again."
        )
    changed = {file.path for file, _ in proposal.texts}
    kept = (one for one in proposal.verdict.kept if Path(os.path.realpath(one.file)) in changed)
    if not (functions := len({signature.node for signature in kept})):
        yield "Nothing to annotate."
        return
    what = f"{count(functions, 'function')} in {count(len(changed), 'file')}"
    yield f"Annotated {what}." if is_written else f"--write would annotate {what}."
    if warnings := proposal.verdict.warnings:
        yield f"With these shapes, `shapesafe check` has {count(warnings, 'new warning')}."
    yield _RUFF


def _short(file: str | Path) -> str:
    return str(file).removeprefix(f"{Path.cwd()}{os.sep}")


def _tell(text: str) -> None:
    print(text, file=sys.stderr)
