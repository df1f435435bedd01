"""A small editor: it speaks the Language Server Protocol to a server's process."""

import itertools
import json
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

SERVER = [sys.executable, "-P", "-m", "shapesafe", "lsp"]
CAPABILITIES = {
    "textDocument": {
        "publishDiagnostics": {"relatedInformation": True, "versionSupport": True},
        "hover": {"contentFormat": ["markdown"]},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}},
    },
    "workspace": {"inlayHint": {"refreshSupport": True}},
}
EVERYWHERE = {"start": {"line": 0, "character": 0}, "end": {"line": 10**6, "character": 0}}
_PATIENCE = 60


def position(line, character):
    return {"line": line, "character": character}


class Client:
    def __init__(self, root, command=SERVER, capabilities=CAPABILITIES):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=root
        )
        self.diagnostics, self.versions, self.refreshes = {}, {}, 0
        self.received_at = 0.0
        self._messages, self._responses, self._ids = queue.Queue(), {}, itertools.count(1)
        self._published = {}
        threading.Thread(target=self._read, daemon=True).start()
        if capabilities is not None:
            self.initialize(root, capabilities)

    def initialize(self, root, capabilities):
        uri = Path(root).as_uri()
        folders = [{"uri": uri, "name": "root"}]
        self.capabilities = self.request(
            "initialize", rootUri=uri, workspaceFolders=folders, capabilities=capabilities
        )["capabilities"]
        self.notify("initialized")

    def close(self):
        self.response(self.ask("shutdown"))
        return self.exit()

    def exit(self):
        self._send({"method": "exit"})
        self.process.stdin.close()
        return self.process.wait(_PATIENCE)

    def _read(self):
        with self.process.stdout as stream:
            while line := stream.readline():
                if line.lower().startswith(b"content-length:"):
                    while stream.readline().strip():
                        pass
                    body = stream.read(int(line.partition(b":")[2]))
                    self._messages.put((time.perf_counter(), json.loads(body)))

    def _send(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def notify(self, method, **params):
        self._send({"method": method, "params": params})

    def ask(self, method, **params):
        self._send({"id": (number := next(self._ids)), "method": method, "params": params or None})
        return number

    def has_answered(self, number):
        return number in self._responses

    def response(self, number):
        self.until(lambda: self.has_answered(number))
        return self._responses.pop(number)

    def request(self, method, **params):
        response = self.response(self.ask(method, **params))
        assert "error" not in response, response
        return response["result"]

    def until(self, condition):
        """Take messages until the condition holds."""
        while not condition():
            try:
                self.received_at, message = self._messages.get(timeout=_PATIENCE)
            except queue.Empty:
                raise TimeoutError("the server went quiet") from None
            method, params = message.get("method"), message.get("params")
            if method is None:
                self._responses[message["id"]] = message
            elif "id" in message:
                self.refreshes += method == "workspace/inlayHint/refresh"
                self._send({"id": message["id"], "result": None})
            elif method == "textDocument/publishDiagnostics":
                self.diagnostics[params["uri"]] = params["diagnostics"]
                self._published[params["uri"]] = params.get("version")

    def is_fresh(self, uri):
        """Whether diagnostics have come for the latest version."""
        return self._published.get(uri) == self.versions[uri]

    def open(self, path, text):
        uri = path if isinstance(path, str) else path.as_uri()
        self.notify("textDocument/didOpen", textDocument=self.item(uri, text))
        return uri

    def item(self, uri, text, language="python"):
        self.versions[uri] = self.versions.get(uri, 0) + 1
        return {"uri": uri, "languageId": language, "version": self.versions[uri], "text": text}

    def next_version(self, uri):
        self.versions[uri] += 1
        return {"uri": uri, "version": self.versions[uri]}

    def change(self, uri, text, start=None, end=None):
        """Replace what lies between two (line, character) pairs, or else the whole text."""
        change = {"text": text}
        if start:
            change["range"] = {"start": position(*start), "end": position(*(end or start))}
        document = self.next_version(uri)
        self.notify("textDocument/didChange", textDocument=document, contentChanges=[change])

    def hints(self, uri):
        """Each label by its (line, character). The answer waits for the check."""
        hints = self.request("textDocument/inlayHint", textDocument={"uri": uri}, range=EVERYWHERE)
        return {(h["position"]["line"], h["position"]["character"]): h["label"] for h in hints}

    def problems(self, uri):
        self.hints(uri)
        return self.diagnostics[uri]

    def hover(self, uri, line, character):
        place = position(line, character)
        hover = self.request("textDocument/hover", textDocument={"uri": uri}, position=place)
        return hover and hover["contents"]["value"]

    def actions(self, uri, line):
        here = {"start": position(line, 0), "end": position(line, 0)}
        return self.request(
            "textDocument/codeAction",
            textDocument={"uri": uri},
            range=here,
            context={"diagnostics": []},
        )
