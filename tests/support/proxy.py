"""A loopback TCP proxy that fails the way networks do."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress
from typing import Self

from tests.support.redis_server import HOST


class Proxy:
    """Forwards its own port to `target_port`, which may be changed for later connections."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.dropped = threading.Event()  # set when `drop_next_reply` has struck
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._refusing = False
        self._swallowing = False
        self._drop_marker: bytes | None = None
        self._stopped = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    def start(self) -> Self:
        self._acceptor.start()
        return self

    def stop(self) -> None:
        self._stopped = True
        if self._acceptor.is_alive():
            socket.create_connection((HOST, self.port)).close()  # wakes accept()
            self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self) -> None:
        """Close the open connections. New ones work."""
        with self._lock:
            _hang_up(*self._sockets)

    def refuse(self) -> None:
        """Close the open connections, and each new one, until `restore`."""
        self._refusing = True
        self.cut()

    def swallow_replies(self) -> None:
        """Forward requests but no replies, until `restore`."""
        self._swallowing = True

    def drop_next_reply(self, containing: bytes = b"") -> None:
        """Forward the next request with these bytes, and hang up in place of its reply."""
        self.dropped.clear()
        self._drop_marker = containing

    def restore(self) -> None:
        self._refusing = self._swallowing = False
        self._drop_marker = None

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._stopped:
                client.close()
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server, suppress(OSError):
            server.connect((HOST, self.target_port))
            with self._lock:
                if self._refusing or self._stopped:
                    return
                self._sockets |= {client, server}
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed = threading.Event()
            replies = threading.Thread(
                target=self._forward_replies, args=(server, client, doomed), daemon=True
            )
            replies.start()
            self._forward_requests(client, server, doomed)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}

    def _forward_requests(
        self, client: socket.socket, server: socket.socket, doomed: threading.Event
    ) -> None:
        with suppress(OSError):
            while data := client.recv(65536):
                with self._lock:
                    if self._drop_marker is not None and self._drop_marker in data:
                        self._drop_marker = None
                        doomed.set()
                server.sendall(data)
        _hang_up(client, server)

    def _forward_replies(
        self, server: socket.socket, client: socket.socket, doomed: threading.Event
    ) -> None:
        swallowed = False
        with suppress(OSError):
            while data := server.recv(65536):
                if doomed.is_set():
                    self.dropped.set()
                    break
                # TCP never skips bytes, so a connection that has lost a reply stays silent.
                swallowed = swallowed or self._swallowing
                if not swallowed:
                    client.sendall(data)
        _hang_up(client, server)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
