"""Finding and killing the processes that an attempt has started."""

import os
import resource
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_TICK = 1 / os.sysconf("SC_CLK_TCK")  # a process's start is rounded down to this
_TIME_TO_DIE = 2.0


class Subprocesses(NamedTuple):
    """The descendants of `root`, which is this process or one that adopts its orphans."""

    root: int
    spared: frozenset[psutil.Process] = frozenset()

    @classmethod
    def from_now_on(cls) -> "Subprocesses":
        """For a process that is not outpost's own, and may have just started others."""
        return cls(os.getpid(), frozenset(cls(os.getpid()).started_since(0)))

    def started_since(self, moment: float) -> list[psutil.Process]:
        """`moment` is a reading of `time.monotonic`."""
        if _never_had_a_child():
            return []
        earliest, found = _process_clock() - (time.monotonic() - moment) - _TICK, []
        # What an older process starts, as a database server does for each client, is its own.
        parents = {self.root, os.getpid()}
        for process in psutil.Process(self.root).children(recursive=True):  # parents come first
            with suppress(psutil.Error):
                new = process.create_time() >= earliest and process not in self.spared
                if new and process.ppid() in parents and process.pid != os.getpid():
                    parents.add(process.pid)
                    if process.status() != psutil.STATUS_ZOMBIE:
                        found.append(process)
        return found

    def kill_since(self, moment: float) -> None:
        deadline = time.monotonic() + _TIME_TO_DIE
        while (found := self.started_since(moment)) and time.monotonic() < deadline:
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
