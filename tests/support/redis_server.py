"""A real Redis on a free loopback port, for tests and benchmarks."""

from __future__ import annotations

import socket
import subprocess
import time
from pathlib import Path
from typing import Self

from redis import Redis

from outpost.store.server_binary import find_redis_server

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


class RedisServer:
    """Keeps nothing on disk, unless `extra_args` such as "--appendonly", "yes" ask for it."""

    def __init__(self, directory: Path | str, *extra_args: str, binary: str | None = None) -> None:
        self.directory = Path(directory).absolute()
        self.extra_args = extra_args
        self.binary = binary or find_redis_server()
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self._clients: list[Redis[bytes]] = []

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    def arguments(self) -> list[str]:
        return ["--port", str(self.port), "--bind", HOST, "--save", "", *self.extra_args]

    def start(self) -> Self:
        """Return once the server answers. After `stop` or `kill`, the port and data are reused."""
        if self.process is not None and self.process.poll() is None:
            return self
        self.directory.mkdir(parents=True, exist_ok=True)
        log = self.directory / f"redis-{self.port}.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [self.binary, *self.arguments()],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 30
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"redis-server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.005)
        return self

    def stop(self) -> None:
        for client in self._clients:
            client.connection_pool.disconnect()
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def client(self) -> Redis[bytes]:
        client = Redis(HOST, self.port, socket_timeout=30)
        self._clients.append(client)
        return client

    def _answers(self) -> bool:
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as probe:
                probe.sendall(b"PING\r\n")
                reply = probe.recv(256)
        except OSError:
            return False
        return reply.startswith((b"+", b"-")) and not reply.startswith(b"-LOADING")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
