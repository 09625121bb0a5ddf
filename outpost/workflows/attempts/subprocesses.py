"""Finding and killing the processes that an attempt has started."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from inspect import isbuiltin
from multiprocessing import active_children
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import psutil

from outpost.workflows.attempts import pools
from outpost.workflows.attempts.attempt import Attempt, current_origin, real_time
from outpost.workflows.attempts.exits import this_process

_TICK = 1 / os.sysconf("SC_CLK_TCK")  # a process's start is rounded down to this
_TIME_TO_DIE = 2.0

_POPEN = subprocess.Popen  # before gevent, or a test's mock, replaces it

# Who started what, or None for the application outside any job. Not all go through `Popen`.
_starters: WeakKeyDictionary[Any, Attempt | None] = WeakKeyDictionary()


def install() -> None:
    for kind in {_POPEN, subprocess.Popen}:
        if isinstance(kind, type):
            kind.__init__ = _noting_starter(kind.__init__)  # type: ignore[method-assign]


def _noting_starter(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def wrapper(popen: Any, *args: Any, **kwargs: Any) -> None:
        start(popen, *args, **kwargs)
        _starters[popen] = origin[0] if (origin := current_origin()) else None

    return wrapper


class Subprocesses(NamedTuple):
    """The descendants of `root`, which is this process or one that adopts its orphans."""

    root: int
    spared: frozenset[int | None] = frozenset()

    @classmethod
    def from_now_on(cls) -> "Subprocesses":
        """For a process that is not outpost's own, and may have started others a moment ago."""
        return cls(this_process.pid, frozenset(each.pid for each in active_children()))

    def started_since(self, moment: float) -> list[psutil.Process]:
        """`moment` is a reading of `time.monotonic`. Those of attempts under way are left out."""
        # psutil reads files, which fails in an application's test that has replaced `open`.
        return [] if _never_had_a_child() or not isbuiltin(open) else self._find(moment)

    def _find(self, moment: float) -> list[psutil.Process]:
        earliest, found = _process_clock() - (time.monotonic() - moment) - _TICK, []
        spared = {this_process.pid, *self.spared, *pools.worker_pids()}
        for popen in (each() for each in _starters.keyrefs()):
            if popen and not ((starter := _starters[popen]) and starter.closed):
                spared.add(popen.pid)
        # What an older process starts, as a database server does for each client, is its own.
        parents = {self.root, this_process.pid}
        for process in psutil.Process(self.root).children(recursive=True):  # parents come first
            with suppress(psutil.Error):
                new = process.create_time() >= earliest and process.pid not in spared
                if new and process.ppid() in parents:
                    parents.add(process.pid)
                    if process.status() != psutil.STATUS_ZOMBIE:
                        found.append(process)
        return found

    def kill_since(self, moment: float) -> None:
        deadline = real_time() + _TIME_TO_DIE
        while (found := self.started_since(moment)) and real_time() < deadline:
            for process in found:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.002)


def _process_clock() -> float:
    """Now, by the clock of psutil's start times, which on Linux is off by up to a second."""
    if sys.platform == "linux":
        return psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def _never_had_a_child() -> bool:
    """Spares most failures the reading of every process on the machine."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt == 0
    return False
