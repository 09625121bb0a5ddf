"""What the operating system keeps for a process, so that no job leaves it changed for the next."""

import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from inspect import isbuiltin
from os import close, dup, dup2, fchdir, umask  # by name, so as to miss a test's mocks
from os import open as open_descriptor
from signal import getitimer, setitimer
from typing import Any, NamedTuple

import _signal  # type: ignore[import]

_SIGNALS = sorted({*range(1, 32)} - {signal.SIGKILL, signal.SIGSTOP})
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK")
_SETTERS = {
    os: "chdir fchdir umask putenv unsetenv dup2 nice setpriority sched_setaffinity "
    "setuid seteuid setreuid setresuid setgid setegid setregid setresgid",
    _signal: "signal pthread_sigmask",  # which the functions of `signal` call
    signal: "alarm setitimer",
    resource: "setrlimit prlimit",
}

_called: set[str] = set()
_set_by_imports: list[tuple[bytes, bytes]] = []


class _Part(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


class ProcessState:
    """Creating one takes the snapshot. Only for the main thread."""

    def __init__(self) -> None:
        watch_setters()
        _set_by_imports.clear()
        self._saved = [part.read() for part in _PARTS]
        self._streams = _get_streams()
        # These cost no more to set than to read.
        umask(mask := umask(0o077))
        self._resets: list[Callable[[], object]] = [partial(umask, mask)]
        self._descriptors = [dup(number) for number in range(3)]
        self._resets += (partial(dup2, copy, n) for n, copy in enumerate(self._descriptors))
        with suppress(PermissionError):  # as after `sudo -u` in another user's home
            self._descriptors.append(open_descriptor(".", getattr(os, "O_PATH", os.O_RDONLY)))
            self._resets.append(partial(fchdir, self._descriptors[-1]))
        # A timer that is set already is the host's, such as a stock RQ worker's deadline.
        self._resets += (
            partial(setitimer, each, 0) for each in _TIMERS if not any(getitimer(each))
        )
        _called.clear()

    @property
    def touched(self) -> bool:
        """Whether Python code may have changed something. An extension module's goes unseen."""
        return bool(_called) or _get_streams() != self._streams

    def restore(self) -> str:
        """Names what could not be put back, such as privileges that a job has given up."""
        self._saved[_PARTS.index(_ENVIRONMENT)].update(_set_by_imports)
        _set_by_imports.clear()
        lost = ""
        for part, saved in zip(_PARTS, self._saved, strict=True):
            if part.read() != saved:
                with suppress(Exception):
                    part.write(saved)
                lost = lost or part.name * (part.read() != saved)
        try:
            for reset in self._resets:
                reset()
        except OSError:
            lost = "open files"
        _called.clear()
        return lost

    def close(self) -> None:
        for descriptor in self._descriptors:
            with suppress(OSError):
                close(descriptor)


@cache
def watch_setters() -> None:
    """Call this before users' modules are imported, since they may import a setter by name."""
    for module, names in _SETTERS.items():
        for name in names.split():
            if isbuiltin(getattr(module, name, None)):
                wrapper = _noting(getattr(module, name))
                wrapper.__module__ = module.__name__  # where pickle will look for it
                setattr(module, name, wrapper)


def _noting(setter: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(setter)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _called.add(setter.__name__)
        result = setter(*args, **kwargs)
        # A module that a job imports stays, and so must the variables that it sets for itself.
        if setter.__name__ == "putenv" and _is_importing():
            _set_by_imports.append((os.fsencode(args[0]), os.fsencode(args[1])))
        return result

    return wrapper


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(None))


def _set_environment(saved: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - saved.keys():
        del os.environb[name]
    os.environb.update(saved)
    if hasattr(time, "tzset"):  # some builds of Python lack it
        time.tzset()


def _get_streams() -> tuple[Any, ...]:
    out, err = sys.stdout, sys.stderr
    return sys.stdin, out, err, getattr(out, "closed", False), getattr(err, "closed", False)


def _set_streams(saved: tuple[Any, ...]) -> None:
    sys.stdin, sys.stdout, sys.stderr = saved[:3]


def _part(name: str, read: Callable[..., Any], write: Callable[..., Any], *which: int) -> _Part:
    return _Part(name, partial(read, *which), partial(write, *which))


# `_signal` and `_data` skip conversions that would cost several times all the rest.
_ENVIRONMENT = _Part("environment", vars(os.environ)["_data"].copy, _set_environment)
_PARTS = [
    _Part("user", os.geteuid, os.seteuid),
    _Part("group", os.getegid, os.setegid),
    _ENVIRONMENT,
    _Part("standard streams", _get_streams, _set_streams),
    *(_part("signal handlers", _signal.getsignal, _signal.signal, each) for each in _SIGNALS),
    _Part(
        "signal mask",
        partial(_signal.pthread_sigmask, int(signal.SIG_BLOCK), ()),
        partial(signal.pthread_sigmask, signal.SIG_SETMASK),
    ),
    *(
        _part("limits", resource.getrlimit, resource.setrlimit, getattr(resource, f"RLIMIT_{each}"))
        for each in _LIMITS
    ),
    _part("priority", os.getpriority, os.setpriority, os.PRIO_PROCESS, 0),
]
if hasattr(os, "sched_getaffinity"):
    _PARTS.append(_part("CPUs", os.sched_getaffinity, os.sched_setaffinity, 0))
