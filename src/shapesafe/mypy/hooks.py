"""The plugin's hooks, which hand each module its messages while mypy analyses it."""

import os
from functools import cached_property
from pathlib import Path

from mypy.nodes import MypyFile
from mypy.options import Options as MypyOptions
from mypy.plugin import Plugin, ReportConfigContext

from shapesafe.mypy.internals import Build
from shapesafe.mypy.messages import Message, check_together, stop
from shapesafe.static.driver.checker import CheckOptions
from shapesafe.static.project.settings import UsageError, load_settings

_INSTEAD = "Take shapesafe.mypy out of `plugins`, and run `shapesafe check`."


class ShapePlugin(Plugin):
    """Changes no types."""

    def __init__(self, options: MypyOptions) -> None:
        super().__init__(options)
        self._is_daemon = options.fine_grained_incremental
        self._messages: dict[str, list[Message]] = {}
        """By file, as mypy spells it."""
        self._has_entered_a_module = False

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        """Called before any module is analysed, and by dmypy again for each one that changes."""
        super().set_modules(modules)
        build = self._build  # attaches while that is still possible
        is_starting = self._is_daemon and not self._has_entered_a_module
        if not is_starting or os.getenv("SHAPESAFE_DISABLE") == "1":
            return
        if self.options.use_fine_grained_cache:
            stop(f"the plugin does not support --use-fine-grained-cache. {_INSTEAD}")
        from shapesafe.mypy import daemon

        daemon.attach(self)
        self.refresh(
            sorted(
                tree.path
                for name, tree in modules.items()
                if tree.path in build.sources or self._is_followed(name, tree.path)
            )
        )

    def get_type_analyze_hook(self, fullname: str) -> None:
        """Report here: in every version, mypy starts a module with the type of its `__name__`."""
        if fullname == "builtins.str" and (current := self._build.current_module()):
            self._has_entered_a_module = True
            if messages := self._messages_in(*current):
                self._build.report(messages)

    def report_config_data(self, ctx: ReportConfigContext) -> list[str] | None:
        """The messages, so that mypy looks at a module again whenever they change.

        It would not otherwise: a dependency's body is no part of what mypy tracks.
        """
        messages = self._messages_in(ctx.id, ctx.path)
        if messages and not ctx.is_check and not self._has_entered_a_module:
            stop(f"this mypy gave the plugin no chance to report its findings. {_INSTEAD}")
        return list(map(repr, messages)) or None

    def refresh(self, files: list[str]) -> list[str]:
        """Check the daemon's files together, and return those whose messages changed."""
        old, self._messages = self._messages, self._check(files)
        return [file for file in files if self._messages.get(file, []) != old.get(file, [])]

    @cached_property
    def _build(self) -> Build:
        return Build(self.options)

    def _is_followed(self, module: str, file: str) -> bool:
        """Whether mypy reports on this module, which it reached by an import."""
        follows = self.options.clone_for_module(module).follow_imports == "normal"
        return follows and not self._build.is_library(module, file)

    def _messages_in(self, module: str, file: str) -> list[Message]:
        if file not in self._messages and not self._is_daemon:
            if file in self._build.sources:
                self._messages |= self._check(sorted(self._build.sources))
            elif self._build.is_library(module, file):
                self._messages[file] = []
            else:
                self._messages |= self._check([file])
        return self._messages.get(file, [])

    def _check(self, files: list[str]) -> dict[str, list[Message]]:
        paths = {file: Path(file).resolve() for file in files if _is_module(file)}
        options = CheckOptions(self._cache_folder(), jobs=1, python=self.options.python_executable)
        found = check_together([*paths.values()], options) if paths else {}
        return {file: found[paths[file]] if file in paths else [] for file in files}

    def _cache_folder(self) -> Path | None:
        if self._is_daemon:  # It has no cache folder of its own.
            try:
                return load_settings(Path.cwd()).root / ".shapesafe_cache"
            except UsageError as error:
                stop(str(error))
        keeps_cache = self.options.incremental and self.options.cache_dir != os.devnull
        return Path(self.options.cache_dir, "shapesafe") if keeps_cache else None


def _is_module(file: str) -> bool:
    """Not a stub, a namespace package's folder or the text of `mypy -c`."""
    return not file.endswith(".pyi") and os.path.isfile(file)
