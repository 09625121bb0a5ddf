"""When a process that runs jobs is due for replacement, and when to start loading the next."""

import os
import resource
import threading
import time

import psutil

from outpost.model.settings import Settings
from outpost.model.values import MIB
from outpost.worker.board import Board

_CHECK_EVERY = 0.05
_MAX_NEW_THREADS = 64
_NEAR = 0.75  # of a limit
# A limit this low is set to keep jobs apart, so it is kept even at the price of waiting.
_EXACT_UP_TO = 10
_QUICK_LOAD = 0.1


class Wear:
    """`load_seconds` is how long this process took to import, and so its successor will."""

    def __init__(self, settings: Settings, board: Board, load_seconds: float) -> None:
        self.leak = ""  # what jobs have left too much of
        self._board = board
        self._max_jobs = settings.max_jobs_per_child
        self._max_memory = settings.max_child_memory_mb * MIB
        self._lead = 2 * load_seconds + 2 * _CHECK_EVERY
        self._may_overrun = self._max_jobs > _EXACT_UP_TO and load_seconds > _QUICK_LOAD
        self._jobs = self._jobs_at_check = 0
        self._checked = time.monotonic()
        self._over = False
        self._threads = threading.active_count()
        self._max_threads = self._threads + _MAX_NEW_THREADS
        self._descriptors = _next_descriptor()
        self._max_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    def count_job(self) -> None:
        self._jobs += 1

    def look_for_leaks(self) -> None:
        # What the first job opens may be a pool that all later ones share, so only growth counts.
        threads = threading.active_count()
        if threads > self._max_threads and threads > self._threads and self._jobs > 1:
            self.leak = "threads"
        descriptors = _next_descriptor()
        if descriptors > self._max_descriptors > 0 and descriptors > self._descriptors:
            self.leak = "open files"
        self._threads, self._descriptors = threads, descriptors

    def retire(self) -> None:
        self._over = True

    def is_due(self) -> bool:
        if (now := time.monotonic()) > self._checked + _CHECK_EVERY:
            self._check(now)
        if self._jobs >= self._max_jobs:
            self._board.wants_successor = True
            self._over |= self._board.has_successor or not self._may_overrun
        return self._over or bool(self.leak)

    def _check(self, now: float) -> None:
        rate = (self._jobs - self._jobs_at_check) / (now - self._checked)
        self._checked, self._jobs_at_check = now, self._jobs
        memory = psutil.Process().memory_info().rss if self._jobs else 0
        self._over |= memory > self._max_memory
        jobs_left = self._max_jobs - self._jobs
        if jobs_left <= max(rate * self._lead, 1) or memory > _NEAR * self._max_memory:
            self._board.wants_successor = True


def _next_descriptor() -> float:
    """The lowest free number, which every lower one being in use makes a count of open files."""
    try:
        number = os.dup(1)
    except OSError:
        return float("inf")
    os.close(number)
    return number
