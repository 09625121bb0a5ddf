"""Messages between the worker and one of its processes: a JSON array a line, its kind first."""

import json
import os
import socket
from contextlib import suppress
from typing import Any


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.closed = False  # by the other side
        self._unread = b""

    def send(self, *message: object) -> None:
        """Bytes, which must be ASCII, arrive as text. A dead receiver is noticed elsewhere."""
        with suppress(OSError):
            self.socket.sendall(json.dumps(message, default=bytes.decode).encode() + b"\n")

    def receive(self) -> list[list[Any]]:
        """Waits for some bytes, and returns the messages that they complete."""
        try:
            data = os.read(self.socket.fileno(), 1 << 20)
        except ConnectionError:
            data = b""
        self.closed = not data
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]
