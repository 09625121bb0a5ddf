"""`--preload`: importing the users' modules once, before the fork, so that they share memory."""

import sys
import threading
from collections.abc import Callable

import psutil
import structlog

from outpost.model.errors import InvalidInput
from outpost.worker.registry import Code

_REMEDY = "open it inside a handler, or leave out --preload"

log = structlog.get_logger()


def preloaded(load: Callable[[], Code]) -> Callable[[], Code]:
    """Loads now, and warns of what the fork will break."""
    sockets, threads = _sockets(), {*threading.enumerate()}
    code = load()
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_anything_patched():
        raise InvalidInput(
            "the modules have let gevent patch the worker's own process, which could then no "
            "longer watch its jobs. Leave out --preload"
        )
    for descriptor, address in _sockets().items() - sockets.items():
        reason = f"every process shares this socket, and may read another's replies: {_REMEDY}"
        log.warning("socket_open_at_fork", descriptor=descriptor, address=address, reason=reason)
    for thread in {*threading.enumerate()} - threads:
        reason = f"this thread does not exist in the processes that run jobs: {_REMEDY}"
        log.warning("thread_running_at_fork", thread=thread.name, reason=reason)
    return lambda: code


def _sockets() -> dict[int, str]:
    found = {each.fd: each.raddr or each.laddr for each in psutil.Process().connections("all")}
    return {
        descriptor: address if isinstance(address, str) else ":".join(map(str, address))
        for descriptor, address in found.items()
    }
