"""Keeping hold of every process that this one has started, so that none outlives its job.

The supervisor of a local job imports this at each run, so it imports nothing from outpost.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

_SET_DEATH_SIGNAL, _ADOPT_ORPHANS = 1, 36  # Linux prctl options


def adopt_orphans() -> None:
    """On Linux, a process that forks twice and starts a session then still descends from us."""
    _prctl(_ADOPT_ORPHANS, 1)


def die_with_parent() -> None:
    _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def signal_each(processes: Iterable[psutil.Process], *numbers: int) -> None:
    for process in processes:
        for number in numbers:
            with suppress(psutil.Error):
                process.send_signal(number)


class Reaper:
    """Collects every dead child. `exit_code` is that of `child`, once it has ended."""

    def __init__(self, child: int) -> None:
        self._child = child
        self.exit_code: int | None = None

    def reap(self) -> bool:
        """Returns whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child and self.exit_code is None:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _prctl(option: int, value: int) -> None:
    # Elsewhere, a descendant that has left both its parent and its process group can escape.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
