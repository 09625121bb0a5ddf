"""Opening Redis, telling an outage from other errors, and refusing a server that loses jobs."""

from __future__ import annotations

import os
import re
import socket
import time
from typing import Any

from redis import Redis, exceptions
from redis.connection import Connection, ConnectionPool, SSLConnection, UnixDomainSocketConnection
from redis.sentinel import Sentinel, SentinelConnectionPool, SentinelManagedConnection

from outpost.model.errors import RedisUnavailable
from outpost.model.passwords import redact
from outpost.store.redis_url import RedisUrl, parse_redis_url
from outpost.store.server_binary import OLDEST_VERSION

__all__ = ["check_server", "is_full", "is_outage", "open_redis", "redact"]

TIMEOUT = 5.0
_ASK_SENTINEL_EVERY = 0.25

# The system's default first probes after two hours, long after a load balancer has dropped us.
_KEEPALIVE = {
    getattr(socket, name): value
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))
    if hasattr(socket, name)
}

# Redis 6.2 wraps the error of a script's command, and redis-py prefixes that of a pipeline's. The
# code must come right after those, since the rest of a message may quote a user's text.
_ERROR_CODE = re.compile(
    r"(?:Command # \d+ \(.*\) of pipeline caused error: )?"
    r"(?:Transaction discarded because of: )?"
    r"(?:Error running script \(call to \w+\): )?(?:@?user_script: ?\d+: )*"
    r"-?([A-Z]+)\b",
    re.DOTALL,
)
_NOT_THE_MASTER = {"READONLY", "MASTERDOWN", "UNBLOCKED"}
_OUTAGES = {"LOADING", "BUSY", "NOREPLICAS", "MISCONF", *_NOT_THE_MASTER}


def open_redis(url: str) -> Redis[bytes]:
    """A client that connects on first use, and is safe across threads and a fork.

    It never sends a command a second time: only the caller knows whether that is safe.
    """
    target = parse_redis_url(url)
    options: dict[str, Any] = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
    options |= target.options
    if target.path is not None:
        options.pop("socket_keepalive", None)
        pool = ConnectionPool(UnixDomainSocketConnection, path=target.path, **options)
        return Redis(connection_pool=pool)

    options = {"socket_keepalive": True, "socket_keepalive_options": _KEEPALIVE, **options}
    if target.tls:
        verified = options.setdefault("ssl_cert_reqs", "required") != "none"
        options["ssl_check_hostname"] = verified and options.get("ssl_check_hostname", True)
    if target.service is not None:
        return Redis(connection_pool=_sentinel_pool(target, target.service, options))
    host, port = target.addresses[0]
    kind = _TlsConnection if target.tls else _TcpConnection
    return Redis(connection_pool=ConnectionPool(kind, host=host, port=port, **options))


def _sentinel_pool(target: RedisUrl, service: str, options: dict[str, Any]) -> ConnectionPool:
    tls = options.pop("sentinel_ssl", target.tls)
    shared = ("socket_", "ssl_") if tls else ("socket_",)
    sentinel_options = {
        "ssl": tls,
        "username": options.pop("sentinel_username", None),
        "password": options.pop("sentinel_password", None),
        **{name: value for name, value in options.items() if name.startswith(shared)},
    }
    sentinels = Sentinel(target.addresses, sentinel_kwargs=sentinel_options)
    kind = _SentinelTlsConnection if target.tls else _SentinelConnection
    hasty = sentinel_options | {"socket_timeout": 0.25, "socket_connect_timeout": 0.25}
    watch = _MasterWatch(Sentinel(target.addresses, sentinel_kwargs=hasty), service)
    return SentinelConnectionPool(service, sentinels, connection_class=kind, watch=watch, **options)


class _MasterWatch:
    """Asks Sentinel who the master is, at most a few times a second.

    A deposed master takes writes for about ten more seconds, and then discards them.
    """

    def __init__(self, sentinels: Sentinel, service: str) -> None:
        self._sentinels = sentinels
        self._service = service
        self._master: tuple[str, int] | None = None
        self._ask_at = 0.0

    def deposed(self, address: tuple[str, int]) -> bool:
        if (now := time.monotonic()) >= self._ask_at:
            self._ask_at = now + _ASK_SENTINEL_EVERY
            try:
                self._master = self._sentinels.discover_master(self._service)
            except exceptions.RedisError:
                # Silent Sentinels must not slow the work on a healthy master.
                self._master = None
                self._ask_at += 40 * (time.monotonic() - now)
        return self._master not in (None, address)


class _TcpConnection(Connection):
    _sock: socket.socket | None

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        # With a timeout set, Python asks the system for room before each send. There nearly
        # always is, and whatever goes wrong here is met again, and handled, by the usual way.
        if not check_health and len(command) == 1 and type(self._sock) is socket.socket:
            try:
                sent = os.write(self._sock.fileno(), command[0])
            except OSError:
                sent = 0
            if sent == len(command[0]):
                return
            command = (command[0][sent:],)
        super().send_packed_command(command, check_health)

    def read_response(
        self, disable_decoding: bool = False, *, disconnect_on_error: bool = True
    ) -> Any:
        try:
            return Connection.read_response(
                self, disable_decoding, disconnect_on_error=disconnect_on_error
            )
        except exceptions.ResponseError as error:
            # After a failover, only a new connection reaches the new master.
            if _error_code(error) in _NOT_THE_MASTER:
                self.disconnect()
            raise


class _TlsConnection(_TcpConnection, SSLConnection):
    pass


# Our read_response must win. That of redis-py's Sentinel connection stays connected after a
# timeout, so that the late reply is taken for the answer to the next command.
class _SentinelConnection(_TcpConnection, SentinelManagedConnection):
    def __init__(self, watch: _MasterWatch, **options: Any) -> None:
        super().__init__(**options)
        self._watch = watch
        self._connecting = False

    def connect(self) -> None:
        self._connecting = True
        try:
            super().connect()
        finally:
            self._connecting = False

    def send_packed_command(self, command: Any, check_health: bool = True) -> None:
        # Nothing has been sent yet, so moving to the new master repeats nothing.
        if not self._connecting and self._watch.deposed((self.host, self.port)):
            self.disconnect()
        super().send_packed_command(command, check_health)


class _SentinelTlsConnection(_SentinelConnection, SSLConnection):
    pass


def is_outage(error: BaseException) -> bool:
    """Whether waiting may cure the error. The command may or may not have run."""
    if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
        return True
    return _error_code(error) in _OUTAGES


def is_full(error: BaseException) -> bool:
    """Whether Redis refused a write because it has reached `maxmemory`."""
    return _error_code(error) == "OOM"


def _error_code(error: BaseException) -> str | None:
    if not isinstance(error, exceptions.ResponseError):
        return None
    # redis-py strips the codes for which it has a class.
    if isinstance(error, exceptions.ReadOnlyError):
        return "READONLY"
    if isinstance(error, exceptions.OutOfMemoryError):  # type: ignore[attr-defined]
        return "OOM"
    match = _ERROR_CODE.match(str(error))
    return match[1] if match else None


def check_server(redis: Redis[bytes]) -> None:
    """Raise RedisUnavailable, with the fix, for a server that outpost must not or cannot use.

    An outage is raised as it is, so that the caller can wait it out. Only INFO is used, since
    hosted services disable CONFIG.
    """
    try:
        info = redis.info()
    except exceptions.RedisError as error:
        if remedy := _remedy(error):
            raise RedisUnavailable(
                f"cannot use Redis: {str(error).rstrip('.')}. {remedy}"
            ) from None
        raise

    version = str(info.get("redis_version", "unknown"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
        raise RedisUnavailable(f"Redis is version {version}. Upgrade it to 6.2 or later")
    if info.get("redis_mode") == "sentinel":
        raise RedisUnavailable(
            "the Redis URL points at a Sentinel. Write redis+sentinel://host:port/service"
        )
    if info.get("cluster_enabled") or info.get("redis_mode") == "cluster":
        raise RedisUnavailable(f"Redis runs in Cluster mode. {_NO_CLUSTER}")
    policy = info.get("maxmemory_policy", "noeviction")
    # A service that hides its limit still has one.
    if policy != "noeviction" and info.get("maxmemory") != 0:
        raise RedisUnavailable(
            f'Redis has maxmemory-policy "{policy}", so it would drop jobs and checkpoints when '
            "full. Set `maxmemory-policy noeviction` in redis.conf or your provider's settings, "
            "or give outpost a Redis apart from your cache"
        )


_NO_CLUSTER = "RQ cannot work with that: use a single Redis, with Sentinel for failover"


def _remedy(error: exceptions.RedisError) -> str | None:
    """The fix for an error at first contact that waiting will not cure."""
    text = str(error)
    if isinstance(error, exceptions.AuthenticationError) or "without any password" in text:
        return "Check the user and password in the Redis URL"
    if "AuthenticationError" in text:
        return "Check sentinel_username and sentinel_password in the Redis URL"
    if isinstance(error, exceptions.NoPermissionError):
        return "Grant that command to the Redis user; outpost needs +info to check the server"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return (
            "Use a host name that is in the server's certificate, and add "
            "?ssl_ca_certs=/path/ca.pem to the Redis URL if a private authority signed it"
        )
    if "CERTIFICATE_REQUIRED" in text:
        return "Add ssl_certfile and ssl_keyfile to the Redis URL: the server wants a certificate"
    if "PEM lib" in text or "[X509" in text:
        return "Check that the ssl_ files in the Redis URL are PEM, and that the key fits"
    if isinstance(error, exceptions.InvalidResponse):
        return "Check the host and port in the Redis URL: what answers there is not Redis"
    if "not allowed in cluster mode" in text:
        return _NO_CLUSTER
    if "DB index is out of range" in text:
        return "Choose a lower database number in the Redis URL"
    return None
