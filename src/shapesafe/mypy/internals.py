"""What the plugin needs of mypy's build beyond the plugin interface."""

import gc
from typing import Any, get_args

from mypy.build import BuildManager, is_silent_import_module
from mypy.errorcodes import ErrorCode, error_codes
from mypy.options import Options

from shapesafe.mypy.messages import Message, stop
from shapesafe.spec.findings import Code

# Making a code registers it, for `# type: ignore[...]` and `disable_error_code`.
_CODES = {
    code: error_codes.get(code) or ErrorCode(code, f"shapesafe's {code} findings", "shapesafe")
    for code in get_args(Code)
}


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

    def current_module(self) -> tuple[str, str] | None:
        """The name and file of the module being analysed, or None within a function.

        dmypy forgets and finds messages again by function, and takes all else for the module's.
        """
        errors = self._manager.errors
        module = errors.current_module()
        return (module, errors.file) if module and module == errors.current_target() else None

    def report(self, messages: list[Message]) -> None:
        """Report in the current module, under its options and ignore comments, if not yet done."""
        errors = self._manager.errors
        present = {(info.line, info.message) for info in errors.error_info_map.get(errors.file, ())}
        for message in messages:
            if (message.line, message.text) not in present:
                self._report(message)

    def _report(self, message: Message) -> None:
        report = self._manager.errors.report
        start, code = (message.line, message.column), _CODES[message.code]
        common: dict[str, Any] = {"code": code, "end_column": message.end_column}
        headline = report(*start, message.text, severity=message.severity, **common)
        if headline is not None:  # An older mypy returns nothing, and ties notes by their code.
            common["parent_error"] = headline
        for detail in message.details:
            report(*start, detail, severity="note", offset=2, **common)
