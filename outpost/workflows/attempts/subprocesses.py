"""Finding and killing the processes that an attempt has started."""

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import psutil

from outpost.workflows.attempts import pools
from outpost.workflows.attempts.attempt import Attempt, current_origin, real_time

_TICK = 1 / os.sysconf("SC_CLK_TCK")  # a process's start is rounded down to this
_TIME_TO_DIE = 2.0

# Only to tell those of concurrent tasks apart. Not every process is started through `Popen`.
_starters: WeakKeyDictionary[Any, Attempt] = WeakKeyDictionary()


def install() -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def wrapper(popen: Any, *args: Any, **kwargs: Any) -> None:
        start(popen, *args, **kwargs)
        if origin := current_origin():
            _starters[popen] = origin[0]

    subprocess.Popen.__init__ = wrapper  # type: ignore[method-assign,assignment]


class Subprocesses(NamedTuple):
    """The descendants of `root`, which is this process or one that adopts its orphans."""

    root: int
    spared: frozenset[psutil.Process] = frozenset()

    @classmethod
    def from_now_on(cls) -> "Subprocesses":
        """For a process that is not outpost's own, and may have just started others."""
        return cls(os.getpid(), frozenset(cls(os.getpid()).started_since(0)))

    def started_since(self, moment: float) -> list[psutil.Process]:
        """`moment` is a reading of `time.monotonic`. Those of attempts under way are left out."""
        if _never_had_a_child():
            return []
        earliest, found = _process_clock() - (time.monotonic() - moment) - _TICK, []
        popens = [popen for each in _starters.keyrefs() if (popen := each())]
        in_use = pools.worker_pids() | {each.pid for each in popens if not _starters[each].closed}
        # What an older process starts, as a database server does for each client, is its own.
        parents = {self.root, os.getpid()}
        for process in psutil.Process(self.root).children(recursive=True):  # parents come first
            with suppress(psutil.Error):
                new = process.create_time() >= earliest and process not in self.spared
                if new and process.ppid() in parents and process.pid not in {*in_use, os.getpid()}:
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
