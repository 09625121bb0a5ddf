"""What the operating system keeps for a process, so that no job leaves it changed for the next."""

import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import _signal  # type: ignore[import]

_SIGNALS = sorted({*range(1, 32)} - {signal.SIGKILL, signal.SIGSTOP})
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)

_set_by_imports: list[tuple[bytes, bytes]] = []


class _Part(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


class ProcessState:
    """Creating one takes the snapshot. Only for the main thread."""

    def __init__(self) -> None:
        self._directories: list[int] = []
        with suppress(PermissionError):  # as after `sudo -u` in another user's home
            self._directories.append(os.open(".", getattr(os, "O_PATH", os.O_RDONLY)))
        self._streams = {number: os.dup(number) for number in (0, 1, 2)}
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        # A timer that runs already is the host's, such as a stock RQ worker's deadline.
        self._timers = [each for each in _TIMERS if not any(signal.getitimer(each))]
        self._parts = [(part, part.read()) for part in _PARTS]
        self._environment = next(saved for part, saved in self._parts if part.name == "environment")
        _watch_imports()
        _set_by_imports.clear()

    def restore(self) -> str:
        """Names what could not be put back, such as privileges that a job has given up."""
        for timer in self._timers:
            signal.setitimer(timer, 0)
        os.umask(self._umask)
        while _set_by_imports:
            self._environment.update([_set_by_imports.pop(0)])
        for part, saved in self._parts:
            if part.read() != saved:
                with suppress(Exception):
                    part.write(saved)
                if part.read() != saved:
                    return part.name
        try:
            for directory in self._directories:
                os.fchdir(directory)
            for number, copy in self._streams.items():
                os.dup2(copy, number)
        except OSError:
            return "open files"
        return ""

    def close(self) -> None:
        for descriptor in (*self._directories, *self._streams.values()):
            with suppress(OSError):
                os.close(descriptor)


@cache
def _watch_imports() -> None:
    """A module that a job imports stays, and so must the variables that it sets for itself."""
    put = os.putenv

    def putenv(name: Any, value: Any, /) -> None:
        put(name, value)
        if any(f.f_code.co_name == "_find_and_load" for f, _ in traceback.walk_stack(None)):
            _set_by_imports.append((os.fsencode(name), os.fsencode(value)))

    os.putenv = putenv


def _get_streams() -> list[tuple[Any, bool]]:
    return [(each, getattr(each, "closed", False)) for each in (sys.stdout, sys.stderr)]


def _set_streams(saved: list[tuple[Any, bool]]) -> None:
    sys.stdout, sys.stderr = (each for each, _ in saved)


def _set_environment(saved: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - saved.keys():
        del os.environb[name]
    os.environb.update(saved)
    if hasattr(time, "tzset"):  # some builds of Python lack it
        time.tzset()


def _set_handlers(saved: list[Any]) -> None:
    for number, handler in zip(_SIGNALS, saved, strict=True):
        if _signal.getsignal(number) != handler:
            _signal.signal(number, handler)


def _set_limits(saved: list[tuple[int, int]]) -> None:
    for kind, limits in zip(_LIMITS, saved, strict=True):
        resource.setrlimit(kind, limits)


def _set_identity(saved: tuple[int, int, int, int]) -> None:
    os.setreuid(*saved[:2])
    os.setregid(*saved[2:])


# These are read after every job. `_signal` and `_data` skip conversions that would cost most of it.
_PARTS = [
    _Part("user", lambda: (os.getuid(), os.geteuid(), os.getgid(), os.getegid()), _set_identity),
    _Part("environment", os.environ._data.copy, _set_environment),  # type: ignore[attr-defined]
    _Part("standard streams", _get_streams, _set_streams),
    _Part("signal handlers", lambda: [*map(_signal.getsignal, _SIGNALS)], _set_handlers),
    _Part(
        "signal mask",
        partial(_signal.pthread_sigmask, int(signal.SIG_BLOCK), ()),
        partial(signal.pthread_sigmask, signal.SIG_SETMASK),
    ),
    _Part("resource limits", lambda: [*map(resource.getrlimit, _LIMITS)], _set_limits),
    _Part(
        "priority",
        partial(os.getpriority, os.PRIO_PROCESS, 0),
        partial(os.setpriority, os.PRIO_PROCESS, 0),
    ),
]
if hasattr(os, "sched_getaffinity"):
    _PARTS.append(_Part("CPUs", partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0)))
