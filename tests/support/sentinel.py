"""A real master, replica and Sentinel on loopback, set up to fail over quickly."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from redis import Redis, RedisError

from tests.support.redis_server import HOST, RedisServer

SERVICE = "outpost"


class _Sentinel(RedisServer):
    def arguments(self) -> list[str]:
        return ["sentinel.conf", "--sentinel", "--port", str(self.port), "--bind", HOST]


class SentinelGroup:
    """`master` and `replica` are RedisServers, and swap places in a failover."""

    def __init__(
        self,
        directory: Path | str,
        *,
        password: str | None = None,
        sentinel_password: str | None = None,
    ) -> None:
        directory = Path(directory)
        self._password = password
        self._sentinel_password = sentinel_password
        shared = ["--repl-diskless-sync-delay", "0"]
        if password:
            shared += ["--requirepass", password, "--masterauth", password]
        self.master = RedisServer(directory / "first", *shared)
        self.replica = RedisServer(
            directory / "second", *shared, "--replicaof", HOST, str(self.master.port)
        )
        self.sentinel = _Sentinel(directory / "sentinel")

    @property
    def url(self) -> str:
        credentials = f":{self._password}@" if self._password else ""
        query = f"?sentinel_password={self._sentinel_password}" if self._sentinel_password else ""
        return f"redis+sentinel://{credentials}{HOST}:{self.sentinel.port}/{SERVICE}/0{query}"

    def start(self) -> Self:
        try:
            self.master.start()
            self.replica.start()
            # Sentinel looks for replicas when it starts, and then only every ten seconds.
            _wait(lambda: self._replication(self.replica)["master_link_status"] == "up")
            self._write_config()
            self.sentinel.start()
            _wait(self._sentinel_knows_replica)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        for server in (self.sentinel, self.replica, self.master):
            server.kill()

    def sync(self) -> None:
        """Wait until the replica has every write made so far."""
        offset = self._replication(self.master)["master_repl_offset"]
        _wait(lambda: self._replication(self.replica)["slave_repl_offset"] >= offset)

    def fail_over(self) -> None:
        """Kill the master, and return once Sentinel names the replica in its place."""
        self.master.kill()
        _wait(lambda: self._ask_sentinel("sentinel_master")["port"] == self.replica.port)
        self.master, self.replica = self.replica, self.master

    def _write_config(self) -> None:
        lines = [
            f"sentinel monitor {SERVICE} {HOST} {self.master.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} 500",
            f"sentinel failover-timeout {SERVICE} 2000",
        ]
        if self._password:
            lines.append(f"sentinel auth-pass {SERVICE} {self._password}")
        if self._sentinel_password:
            lines.append(f"requirepass {self._sentinel_password}")
        self.sentinel.directory.mkdir(parents=True, exist_ok=True)
        (self.sentinel.directory / "sentinel.conf").write_text("\n".join(lines) + "\n")

    def _sentinel_knows_replica(self) -> bool:
        replicas = self._ask_sentinel("sentinel_slaves")
        return any(replica["master-link-status"] == "ok" for replica in replicas)

    def _ask_sentinel(self, method: str) -> Any:
        with Redis(HOST, self.sentinel.port, password=self._sentinel_password) as client:
            return getattr(client, method)(SERVICE)

    def _replication(self, server: RedisServer) -> dict[str, Any]:
        with Redis(HOST, server.port, password=self._password) as client:
            return dict(client.info("replication"))

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(RedisError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError("the Sentinel group did not settle")
