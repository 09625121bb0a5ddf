"""The way to Redis that the rest of this package uses."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import hiredis
from redis import Redis, exceptions
from redis.connection import Connection

from outpost.model.errors import InvalidInput, RedisFull, RedisOutage, RedisUnavailable
from outpost.model.passwords import hide_passwords
from outpost.model.settings import Settings
from outpost.store import keys
from outpost.store.connection import check_server, is_full, is_outage, open_redis, redact
from outpost.store.embedded import EmbeddedServer
from outpost.store.records import FORMAT_VERSION
from outpost.store.scripts import script

Argument = bytes | str | int | float
Command = Sequence[Argument]

_WARM_FOR = 0.002
_pack: Callable[[Any], bytes] = hiredis.pack_command


class Store:
    """Safe across threads and a fork. It connects, and checks the server, on first use.

    Replies are raw: bytes, integers and lists. Every failure is a `RedisUnavailable`.
    """

    def __init__(self, settings: Settings, client: Redis[bytes] | None = None) -> None:
        self.settings = settings
        self._embedded: EmbeddedServer | None = None
        if client is not None:
            self.url, self.location = "", "the RQ worker's"
        elif settings.redis_url:
            self.url = settings.redis_url.get_secret_value()
            self.location = redact(self.url)
        else:
            self._embedded = EmbeddedServer(settings.home)
            self.url, self.location = self._embedded.join(), f"embedded in {settings.home}"
        self.redis = open_redis(self.url) if client is None else client
        self._checked = False
        self._held: Connection | None = None
        self._warm: list[tuple[Connection, float, int]] = []

    @property
    def embedded(self) -> bool:
        return self._embedded is not None

    def close(self) -> None:
        self.redis.connection_pool.disconnect()
        if self._embedded:
            self._embedded.leave()

    def held(self) -> Store:
        """A view with a connection of its own, which saves the pool's checks. For one thread."""
        view = copy.copy(self)
        pool = self.redis.connection_pool
        view._held = pool.connection_class(**pool.connection_kwargs)
        return view

    def disown(self) -> None:
        """In a child whose descendants will be killed: leave reviving Redis to the parent."""
        self._embedded = None

    def check(self) -> None:
        """Refuse a server that could lose jobs, or data from a newer outpost."""
        with self.translating():
            check_server(self.redis)
            found = self.redis.get(keys.FORMAT)
        if found is not None and not (found.isdigit() and int(found) <= FORMAT_VERSION):
            raise RedisUnavailable(
                f"Redis ({self.location}) holds outpost data in format "
                f"{found.decode(errors='replace')}, and this release reads up to format "
                f"{FORMAT_VERSION}. Upgrade outpost"
            )
        self._checked = True

    def call(self, *command: Argument) -> Any:
        return self._exchange(command)

    def run(self, name: str, *arguments: Argument) -> Any:
        """Run lua/<name>.lua. The script cache is empty after a restart or a failover."""
        code = script(name)
        try:
            return self._exchange((b"EVALSHA", code.sha, b"0", *arguments))
        except exceptions.NoScriptError:
            return self._exchange((b"EVAL", code.source, b"0", *arguments))

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Several commands in one round trip. Other clients may run between them."""
        if not self._checked:
            self.check()
        pool = self.redis.connection_pool
        with self.translating():
            connection: Any = pool.get_connection("")
            try:
                connection.send_packed_command(
                    [b"".join(_pack(tuple(each)) for each in commands)], False
                )
                return [connection.read_response() for _ in commands]
            except BaseException:
                connection.disconnect()  # unread replies would answer the next command
                raise
            finally:
                pool.release(connection)

    def time(self) -> int:
        """Redis's clock, in epoch milliseconds."""
        seconds, microseconds = self.call("TIME")
        return int(seconds) * 1000 + int(microseconds) // 1000

    @contextmanager
    def translating(self) -> Iterator[None]:
        """For code that uses `redis`, the plain client."""
        try:
            yield
        except exceptions.RedisError as error:
            self._translate(error)

    def _exchange(self, command: tuple[Argument, ...]) -> Any:
        if not self._checked:
            self.check()
        try:
            connection: Any = self._held or self._borrow()
            try:
                connection.send_packed_command((_pack(command),), False)
                return connection.read_response()
            except BaseException as error:
                if not isinstance(error, exceptions.ResponseError):
                    connection.disconnect()  # a signal may have come between request and reply
                raise
            finally:
                if connection is not self._held:
                    self._warm.append((connection, time.monotonic(), os.getpid()))
        except exceptions.RedisError as error:
            self._translate(error)

    def _borrow(self) -> Connection:
        """The pool's test of a connection costs a fifth of a call. One just used needs none."""
        pool = self.redis.connection_pool
        while self._warm:
            try:
                connection, used, pid = self._warm.pop()
            except IndexError:
                break  # another thread was quicker
            if pid == os.getpid():
                if time.monotonic() - used < _WARM_FOR:
                    return connection
                pool.release(connection)
        borrowed: Connection = pool.get_connection("")
        return borrowed

    def _translate(self, error: exceptions.RedisError) -> NoReturn:
        if isinstance(error, exceptions.NoScriptError):
            raise error
        cause = hide_passwords(str(error)).rstrip(".")
        if is_full(error):
            raise RedisFull(
                f"Redis ({self.location}) is full. Raise its maxmemory, or let workers catch up"
            ) from None
        if not is_outage(error):
            raise RedisUnavailable(f"Redis ({self.location}) refused a command: {cause}") from error
        if self._held:
            self._held.disconnect()
        if self._embedded:
            self._embedded.revive()
        raise RedisOutage(f"Redis ({self.location}) is unavailable: {cause}") from None


def process_name() -> str:
    """A name for this scheduler or worker that is never reused, and that tells where it runs."""
    return f"{os.uname().nodename[:63]}.{os.getpid()}.{os.urandom(2).hex()}"


def refuse_embedded_in_kubernetes(settings: Settings) -> None:
    if not settings.redis_url and os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise InvalidInput(
            "no Redis URL is set, and inside Kubernetes each pod would get an embedded Redis of "
            "its own. Set OUTPOST_REDIS_URL"
        )
