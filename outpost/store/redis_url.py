"""Reading a Redis URL. No message quotes a part of it that could belong to a password."""

import difflib
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from outpost.model.errors import InvalidInput
from outpost.model.passwords import redact

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.-]*))(?::(?P<port>[0-9]{1,5}))?")
_ESCAPE = "In a password, write / ? # @ & % as %2F %3F %23 %40 %26 %25"


@dataclass(frozen=True, repr=False)
class RedisUrl:
    tls: bool
    addresses: list[tuple[str, int]]  # the server or its Sentinels; none for a unix socket
    path: str | None
    service: str | None
    options: dict[str, Any]


def parse_redis_url(url: str) -> RedisUrl:
    try:
        return _parse(url.strip())
    except ValueError as error:
        problem = str(error)
    # Without a scheme there is no telling which part is the password.
    shown = f' "{redact(url.strip())}"' if "://" in url and "@" in url else ""
    raise InvalidInput(f"the Redis URL{shown} is not valid: {problem}")


def _parse(url: str) -> RedisUrl:
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _SCHEMES:
        raise ValueError("it must start with " + ", ".join(f"{name}://" for name in _SCHEMES))
    tls, sentinel = scheme.startswith("rediss"), scheme.endswith("+sentinel")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    credentials, _, hosts = authority.rpartition("@")
    if scheme != "unix" and ("@" in path or "@" in query.partition("=")[0]):
        raise ValueError(f'it has an "@" after the host. {_ESCAPE}')

    username, colon, password = credentials.partition(":")
    if username and not colon and "password=" not in query:
        raise ValueError('it has a name but no password. Write ":password@" or "user:password@"')
    options: dict[str, Any] = {
        name: unquote(value)
        for name, value in (("username", username), ("password", password))
        if value
    }
    options |= _parse_options(query, tls=tls, sentinel=sentinel)

    if scheme == "unix":
        if hosts or not path:
            raise ValueError("a socket needs an absolute path, as in unix:///run/redis/redis.sock")
        return RedisUrl(False, [], unquote(slash + path, errors="surrogateescape"), None, options)

    service = None
    if sentinel:
        service, _, path = path.partition("/")
        if not service:
            raise ValueError(f"it names no service. Write {scheme}://host:26379,host:26379/service")
    elif "," in hosts:
        raise ValueError("it has several hosts, which only redis+sentinel:// takes")
    addresses = [_parse_address(host, 26379 if sentinel else 6379) for host in hosts.split(",")]
    if database := path.rstrip("/"):
        if not database.isdecimal():
            raise ValueError("the database after the last / must be a number, such as 0")
        options.setdefault("db", int(database))
    return RedisUrl(tls, addresses, None, service and unquote(service), options)


def _parse_address(text: str, default_port: int) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    port = int(match["port"] or default_port) if match else 0
    if not match or not 0 < port < 65536:
        raise ValueError(f"write the address as host:port, with a port from 1 to 65535. {_ESCAPE}")
    host = match["ipv6"] or match["name"]
    if not host:
        raise ValueError("it names no host. Write one, as in redis://localhost:6379/0")
    try:
        host.encode("idna")
    except UnicodeError:
        raise ValueError("a part of its host name is empty or too long") from None
    return host, port


def _checked(convert: Callable[[str], Any], accept: Callable[[Any], bool]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if not accept(value := convert(text)):
            raise ValueError
        return value

    return read


def _one_of(choices: dict[str, Any]) -> Callable[[str], Any]:
    return lambda text: choices[text.lower()]


_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_REQUIREMENTS = {
    prefix + name: name for name in ("required", "optional", "none") for prefix in ("", "cert_")
}
_TEXT = (str, "text")
_SECONDS = (_checked(float, lambda value: 0 < value < math.inf), "a number of seconds above 0")
_COUNT = (_checked(int, lambda value: value >= 0), "a whole number")
_FLAG = (_one_of(_BOOLEANS), "true or false")
_FILE = (_checked(str, os.path.isfile), "the path of a file that exists")

_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "db": _COUNT,
    "username": _TEXT,
    "password": _TEXT,
    "client_name": _TEXT,
    "socket_timeout": _SECONDS,
    "socket_connect_timeout": _SECONDS,
    "socket_keepalive": _FLAG,
    "health_check_interval": _COUNT,
    "max_connections": _COUNT,
    "ssl_ca_certs": _FILE,
    "ssl_ca_path": (_checked(str, os.path.isdir), "the path of a directory that exists"),
    "ssl_certfile": _FILE,
    "ssl_keyfile": _FILE,
    "ssl_password": _TEXT,
    "ssl_cert_reqs": (_one_of(_REQUIREMENTS), "required, optional or none"),
    "ssl_check_hostname": _FLAG,
    "sentinel_username": _TEXT,
    "sentinel_password": _TEXT,
    "sentinel_ssl": _FLAG,
}


def _parse_options(query: str, *, tls: bool, sentinel: bool) -> dict[str, Any]:
    options = {}
    # Not parse_qs, which turns the "+" of a base64 password into a space.
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name in ("retry_on_timeout", "retry_on_error"):
            raise ValueError(f"{name} would let a command run twice. Remove it")
        if name not in _OPTIONS:
            close = difflib.get_close_matches(name, _OPTIONS, n=1)
            hint = f'Did you mean "{close[0]}"?' if close else f"Use {', '.join(_OPTIONS)}."
            raise ValueError(f"it has an unknown option. {hint} {_ESCAPE}")
        if (name.startswith("ssl_") or name == "sentinel_ssl") and not tls:
            raise ValueError(f"{name} needs TLS. Start it with rediss:// or rediss+sentinel://")
        if name.startswith("sentinel_") and not sentinel:
            raise ValueError(f"{name} needs Sentinel. Start it with redis+sentinel://")
        read, expected = _OPTIONS[name]
        try:
            options[name] = read(unquote(value))
        except (ValueError, KeyError):
            raise ValueError(f"{name} must be {expected}") from None
    return options
