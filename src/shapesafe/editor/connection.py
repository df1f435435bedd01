"""pygls, held to the protocol's lifecycle. Its private parts are touched only here."""

import logging
from typing import Any, Final, Literal

from lsprotocol import types
from pygls.exceptions import (
    JsonRpcContentModified,
    JsonRpcException,
    JsonRpcInvalidRequest,
    JsonRpcServerNotInitialized,
)
from pygls.protocol import LanguageServerProtocol

_SYNCHRONIZATION: Final = ("textDocument/did", "notebookDocument/did")


class Connection(LanguageServerProtocol):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stage: Literal["new", "serving", "shut down"] = "new"
        # We keep the texts. pygls would keep a copy in which a form feed ends a line, and a
        # future for each edit, for ever.
        for method in [one for one in self.fm.builtin_features if one.startswith(_SYNCHRONIZATION)]:
            del self.fm.builtin_features[method]
        logging.getLogger("pygls.protocol.json_rpc").addFilter(_is_fault)

    def handle_message(self, message: Any) -> None:
        method = getattr(message, "method", None)
        if method not in (None, types.EXIT) and (error := self._refusal(method)):
            if hasattr(message, "id"):  # A notification is dropped.
                self._send_response(message.id, error=error.to_response_error())
            return
        if method in (types.INITIALIZE, types.SHUTDOWN):
            self.stage = "serving" if method == types.INITIALIZE else "shut down"
        super().handle_message(message)

    def _refusal(self, method: str | None) -> JsonRpcException | None:
        if self.stage == "shut down":
            return JsonRpcInvalidRequest("the server has been shut down")
        if self.stage == "new" and method != types.INITIALIZE:
            return JsonRpcServerNotInitialized("send `initialize` first")
        if self.stage == "serving" and method == types.INITIALIZE:
            return JsonRpcInvalidRequest("the server has been initialized already")
        return None


def _is_fault(record: logging.LogRecord) -> bool:
    """An outdated request is none, although pygls logs it as one."""
    is_outdated = record.exc_info and record.exc_info[0] is JsonRpcContentModified
    return record.levelno >= logging.ERROR and not is_outdated
