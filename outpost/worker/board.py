"""Memory shared between the process that runs jobs and the one that watches over it.

Sharing it spares each job a round trip through the parent. Every field has one writer.
"""

import ctypes
import mmap
import time
from bisect import bisect_left
from typing import NamedTuple, Self

from outpost.model.entry import ENDED

OUTCOMES = (*ENDED[:-1], "retried", "released", "lost")
DURATION_BUCKETS = (0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0)
_PLACES = {outcome: place for place, outcome in enumerate(OUTCOMES)}


class Posting(NamedTuple):
    """The job on a board. A hook is posted too, with no lease, for the sake of its deadline."""

    serial: int
    lease: str
    started: float
    timeout: float
    retry_ms: int  # the wait before the next attempt, should this one time out; -1 for none
    task: str
    task_deadline: float


class Board(ctypes.Structure):
    _fields_ = (
        ("serial", ctypes.c_uint64),  # 0 between jobs
        ("posted", ctypes.c_uint64),
        ("started", ctypes.c_double),
        ("timeout", ctypes.c_double),
        ("retry_ms", ctypes.c_int64),
        ("task_deadline", ctypes.c_double),
        ("pid", ctypes.c_int64),
        ("idle", ctypes.c_bool),  # blocked, and sure to read `stopping` before it claims again
        ("progressed", ctypes.c_double),  # when it last showed life between jobs
        ("wants_successor", ctypes.c_bool),
        ("must_replace", ctypes.c_bool),
        ("outcomes", ctypes.c_uint64 * len(OUTCOMES)),
        ("durations", ctypes.c_uint64 * (len(DURATION_BUCKETS) + 1)),
        ("busy_seconds", ctypes.c_double),
        ("lease", ctypes.c_char * 1100),
        ("task", ctypes.c_char * 520),
        # The watcher writes these.
        ("cancelled_serial", ctypes.c_uint64),
        ("pulse", ctypes.c_double),
        ("stopping", ctypes.c_bool),
        ("has_successor", ctypes.c_bool),
    )
    posted: int
    started: float
    task_deadline: float
    stopping: bool
    must_replace: bool

    @classmethod
    def create(cls) -> Self:
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    def reset(self) -> None:
        """For a new process. The counters go on."""
        self.pid = 0
        self.stopping = self.idle = self.must_replace = False
        self.wants_successor = self.has_successor = False

    def post(self, lease: str, timeout: float, retry_ms: int = -1) -> None:
        self.lease = lease.encode()
        self.started = time.monotonic()
        self.timeout = timeout
        self.retry_ms = retry_ms
        self.task_deadline = 0
        self.posted = self.serial = self.posted + 1

    def clear(self) -> float:
        """Returns how long the job took."""
        now = self.progressed = time.monotonic()
        self.serial = 0
        return float(now - self.started)

    def limit_task(self, key: str, deadline: float) -> None:
        self.task_deadline = 0
        self.task = key.encode()
        self.task_deadline = deadline

    @property
    def cancelled(self) -> bool:
        return bool(self.cancelled_serial == self.posted)

    def count(self, outcome: str, seconds: float) -> None:
        self.outcomes[_PLACES[outcome]] += 1
        self.durations[bisect_left(DURATION_BUCKETS, seconds)] += 1
        self.busy_seconds += seconds

    def read(self) -> Posting | None:
        """None between jobs, and if the board changed while it was being read."""
        serial, deadline = self.serial, self.task_deadline
        lease, task = self.lease.decode(errors="replace"), self.task.decode(errors="replace")
        posting = Posting(serial, lease, self.started, self.timeout, self.retry_ms, task, deadline)
        return posting if 0 != serial == self.serial and deadline == self.task_deadline else None
