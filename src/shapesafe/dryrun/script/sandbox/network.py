"""Refuses the network, apart from servers on loopback that the script starts itself."""

import errno
import socket
from contextlib import ExitStack
from typing import Any, Final

_OWN_PORTS: Final = 16
_LOOPBACK: Final = frozenset({None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})
_INTERNET: Final = (socket.AF_INET, socket.AF_INET6)


class Network:
    """The kernel is told the allowed ports at the start, so servers are moved onto those."""

    def __init__(self) -> None:
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.socket()) for _ in range(_OWN_PORTS)]
            for probe in probes:
                probe.bind(("127.0.0.1", 0))
            self.ports: list[int] = [probe.getsockname()[1] for probe in probes]
        self.refused: list[str] = []
        """The hosts that the script tried to reach."""
        self.missing: list[str] = []
        """The files that a model hub's client looked for in its cache, in vain."""
        self._servers: dict[int, int] = {}
        self._bound = 0

    def refuse(self) -> None:
        """Lasts as long as the process."""
        plain: Any = socket.socket.__base__
        resolve = socket.getaddrinfo

        def bind(sock: socket.socket, address: Any) -> None:
            if sock.family in _INTERNET and sock.type == socket.SOCK_STREAM:
                port = self.ports[self._bound % _OWN_PORTS]
                self._bound += 1
                self._servers[address[1] or port] = self._servers[port] = port
                address = ("127.0.0.1" if sock.family == socket.AF_INET else "::1", port)
            plain.bind(sock, address)

        def guarded(name: str) -> Any:
            def method(sock: socket.socket, *args: Any) -> Any:
                if sock.family in _INTERNET:
                    args = (*args[:-1], self._own_server(*args[-1][:2]))
                return getattr(plain, name)(sock, *args)

            return method

        def getaddrinfo(host: Any, *args: Any, **kwargs: Any) -> Any:
            if host not in _LOOPBACK and host != socket.gethostname():
                raise self._refusal(host)
            return resolve(host, *args, **kwargs)

        methods = {name: guarded(name) for name in ("connect", "connect_ex", "sendto")}
        for name, method in (methods | {"bind": bind}).items():
            setattr(socket.socket, name, method)
        socket.getaddrinfo = getaddrinfo

    def _own_server(self, host: str, port: int) -> tuple[str, int]:
        if host not in _LOOPBACK or port not in self._servers:
            raise self._refusal(f"{host}:{port}")
        return host, self._servers[port]

    def _refusal(self, host: str) -> OSError:
        self.refused.append(host)
        return OSError(errno.ENETUNREACH, f"a dry run does not connect to {host}")
