"""Keeps dmypy's shape findings current.

dmypy looks again only at code that changed or whose imports changed their types. A finding also
depends on the bodies in other modules, on callers, stubs and settings. No plugin hook marks the
start of a request, so this wraps the daemon's three commands.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from mypy.dmypy_server import Server
from mypy.errors import CompileError
from mypy.fswatcher import FileData

_Response: TypeAlias = dict[str, Any]
_COMMANDS = {name: getattr(Server, name) for name in ("cmd_check", "cmd_recheck", "cmd_run")}


class Refreshable(Protocol):
    def refresh(self, files: list[str]) -> list[str]:
        """Check these files again, and return those whose messages changed."""


_plugins: list[Refreshable] = []  # A build that fails to start is replaced, with its plugin.


def attach(plugin: Refreshable) -> None:
    """From the next request on, have `plugin` refresh its findings round each check."""
    _plugins[:] = [plugin]
    for name, command in _COMMANDS.items():
        setattr(Server, name, _refreshing(command))


def _refreshing(command: Callable[..., _Response]) -> Callable[..., _Response]:
    def run(server: Server, **arguments: Any) -> _Response:
        if server.fine_grained_manager is None:
            return command(server, **arguments)
        refreshed = None
        # With --update or --remove, dmypy looks at no other file until it is asked again.
        if not {"update", "remove"} & arguments.keys():
            with suppress(CompileError):  # The fault may be in a file that this request drops.
                _refresh(server)
                refreshed = _reported_files(server)
        response = command(server, **arguments)
        if "out" not in response or response["status"] == 2:
            return response
        try:
            if _reported_files(server) != refreshed and _refresh(server):
                arguments.pop("update", None)
                arguments.pop("remove", None)
                return command(server, **arguments)
        except CompileError as error:
            return {"out": "", "err": "".join(f"{line}\n" for line in error.messages), "status": 2}
        return response

    return run


def _reported_files(server: Server) -> list[str]:
    assert server.fine_grained_manager is not None
    states = server.fine_grained_manager.graph.values()
    return sorted(state.path for state in states if state.path and not state.ignore_all)


def _refresh(server: Server) -> list[str]:
    """Make each file whose messages changed look edited, and return those files."""
    changed = _plugins[0].refresh(_reported_files(server))
    for file in changed:
        server.fswatcher.set_file_data(file, FileData(st_mtime=0.0, st_size=-1, hash=""))
    return changed
