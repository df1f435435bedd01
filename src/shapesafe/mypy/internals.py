"""All that the plugin needs of mypy beyond its plugin interface."""

import gc
from typing import NoReturn, get_args

from mypy.build import BuildManager, is_silent_import_module
from mypy.config_parser import parse_mypy_comments
from mypy.errorcodes import ErrorCode, error_codes
from mypy.errors import CompileError
from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.util import get_mypy_comments

from shapesafe.spec.findings import Code, Finding

# Making a code registers it, for `# type: ignore[...]` and `disable_error_code`.
_CODES = {
    code: error_codes.get(code) or ErrorCode(code, f"shapesafe's {code} findings", "shapesafe")
    for code in get_args(Code)
}


def stop(message: str) -> NoReturn:
    """End mypy's run with exit status 2."""
    raise CompileError([f"shapesafe: error: {message}"])


class Build:
    """The run of mypy that these options belong to.

    Make it early: a parallel worker soon freezes its objects, which hides them from `gc`.
    """

    def __init__(self, options: Options) -> None:
        # Plugins are given neither the list of files nor a way to report outside an expression.
        managers = [one for one in gc.get_referrers(options) if isinstance(one, BuildManager)]
        if not managers:
            stop("the plugin cannot attach to this build of mypy; run `shapesafe check` instead")
        self._manager = managers[-1]

    @property
    def sources(self) -> set[str]:
        """The files that mypy was asked to check."""
        return self._manager.source_set.source_paths

    def is_library(self, module: str, path: str) -> bool:
        is_named = module in self._manager.source_set.source_modules  # `-m` gives no path
        return not is_named and is_silent_import_module(self._manager, path)

    def enter(self, file: MypyFile, text: str) -> None:
        """Direct reports to this module, under its own options and `# mypy:` comments.

        mypy may still be pointing at another module, if this one has no function to check.
        """
        options = self._manager.options.clone_for_module(file.fullname)
        if comments := get_mypy_comments(text):
            options = options.apply_changes(parse_mypy_comments(comments, options)[0])
        self._manager.errors.set_file(file.path, file.fullname, options)

    def report(self, finding: Finding, line_text: str, is_error: bool) -> None:
        """Report in the module last entered, subject to its ignore comments."""
        message = finding.message
        if finding.severity == "warning" and not is_error:
            message = f"warning: {message}  [{finding.code}]"  # mypy shows no code on a note
        # mypy counts UTF-8 bytes from 0.
        start = len(line_text[: finding.column - 1].encode())
        end = len(line_text[: (finding.end_column or finding.column + 1) - 1].encode())
        errors = self._manager.errors
        line, code = finding.line, _CODES[finding.code]
        severity = "error" if is_error else "note"
        headline = errors.report(line, start, message, code, severity=severity, end_column=end)
        for detail in finding.details:
            errors.report(
                line,
                start,
                detail,
                severity="note",
                offset=2,
                end_column=end,
                parent_error=headline,
            )
