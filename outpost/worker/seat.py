"""One unit of a worker's concurrency: a child process, replaced whenever it ends."""

import os
import signal
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from outpost.store.leases import Report, job_id_of
from outpost.worker import warden
from outpost.worker.board import Board
from outpost.worker.child import DRAINED, RECYCLED, Assignment, Child
from outpost.worker.overseer import Overseer

log = structlog.get_logger()


class Unreported(NamedTuple):
    """A job whose child is dead, and what Redis must be told."""

    lease: str
    report: Report
    seconds: float


class Seat:
    def __init__(self) -> None:
        self.board = Board.create()
        self.overseer = Overseer(self.board)
        self.lifeline: socket.socket | None = None
        self.drained = False
        self.broken = False  # its last child died with no job to blame
        self.not_before = 0.0
        self._warden = 0
        self._killed = False

    def fill(self, assignment: Assignment, inherited: Iterable[socket.socket]) -> None:
        def body() -> int:
            self.board.pid = os.getpid()
            _take_signals(self.board)
            return Child(assignment, self.board).serve()

        self.board.stopping = self.board.idle = self._killed = False
        self.board.pid = 0
        self.board.pulse = time.monotonic()
        self._warden, self.lifeline = warden.start(body, inherited)

    def kill(self) -> None:
        if self.lifeline and not self._killed:
            self._killed = True
            with suppress(OSError):
                self.lifeline.shutdown(socket.SHUT_WR)

    def vacate(self) -> Unreported | None:
        """Call when the lifeline is readable: the child and all it started are gone."""
        assert self.lifeline
        with self.lifeline:
            written = self.lifeline.recv(16)
        self.lifeline = None
        if not written and self.board.pid:
            with suppress(OSError):
                os.killpg(self.board.pid, signal.SIGKILL)  # the warden itself was killed
        with suppress(ChildProcessError):
            os.waitpid(self._warden, 0)
        code = int(written or -signal.SIGKILL)

        job, cause = self.board.read(), _describe(code)
        seconds = self.board.clear()
        report = self.overseer.last_word(job, cause)
        self.drained = job is None and code == DRAINED
        self.broken = not (job or self._killed or code in (RECYCLED, DRAINED))
        if self.broken:
            log.error("child_died", cause=cause)
            self.not_before = time.monotonic() + 1
        if job and job.lease and report is None:
            log.warning("lease_lost", job_id=job_id_of(job.lease))
            self.board.count("lost", seconds)
        return Unreported(job.lease, report, seconds) if job and report else None


def _take_signals(board: Board) -> None:
    """Some process managers signal every process of the service, and not only the first.

    A process that a handler forks, as multiprocessing does, must still die of these signals.
    """
    numbers = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

    def stop(number: int, frame: object) -> None:
        board.stopping = True

    def restore() -> None:
        for number in numbers:
            if signal.getsignal(number) is stop:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    for number in numbers:
        signal.signal(number, stop)
    # Blocked meanwhile, since Python drops a signal that reaches a process while it is forking.
    block, unblock = (
        partial(signal.pthread_sigmask, how, numbers)
        for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK)
    )
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)


def _describe(code: int) -> str:
    if code >= 0:
        return f"its process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"its process was killed by {name}"
