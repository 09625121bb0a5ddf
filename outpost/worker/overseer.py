"""Decides when the job on a board must be stopped, and what to report once it has been."""

import time

from outpost.store.leases import Report, Standing
from outpost.worker.board import Board, Posting
from outpost.workflows.runner import TIMED_OUT

# How long a cancelled job has to notice `ctx.cancelled` and clean up.
CANCEL_GRACE = 3.0
_RELEASE = Report("release")


def renewal_interval(lease: float) -> float:
    """Short even for a long lease, since a renewal is also how a cancellation arrives."""
    return min(1.0, lease / 5)


class Overseer:
    def __init__(self, board: Board) -> None:
        self.board = board
        self.steady: Posting | None = None
        self._serial = 0
        self._kill_at: tuple[int, float] | None = None
        self._verdict: tuple[int, Report | None] | None = None

    def look(self) -> bool:
        """Call this often. Returns whether the job must be stopped now.

        Only a job seen twice running is `steady`. That leaves out quick jobs, which need no
        renewal, and any posting that was half written.
        """
        posting = self.board.read()
        self.steady = posting if posting and posting.serial == self._serial else None
        self._serial = posting.serial if posting else 0
        if self._verdict is None and (job := self.steady):
            now = time.monotonic()
            if now > job.started + job.timeout:
                self._verdict = job.serial, _timed_out(job)
            elif 0 < job.task_deadline < now:
                self._verdict = job.serial, Report("release", note=TIMED_OUT + job.task)
            elif self._kill_at and self._kill_at[0] == job.serial and now > self._kill_at[1]:
                self._verdict = job.serial, _RELEASE
        return self._verdict is not None

    def hear(self, job: Posting, standing: Standing) -> None:
        """Take Redis's answer to a renewal."""
        if standing is Standing.HELD or self.board.serial != job.serial:
            return
        self.board.cancelled_serial = job.serial
        if standing is Standing.LOST:
            self._verdict = job.serial, None
        elif not self._kill_at or self._kill_at[0] != job.serial:
            self._kill_at = job.serial, time.monotonic() + CANCEL_GRACE

    def end_grace(self) -> None:
        self._verdict = self._verdict or (0, _RELEASE)

    def dismiss(self) -> Report | None:
        """The verdict on the job that has just stopped, if one was reached. It is given once."""
        verdict, self._verdict = self._verdict, None
        return verdict[1] if verdict else None

    def last_word(self, job: Posting | None, cause: str) -> Report | None:
        """The report on `job`, which has stopped unreported. None if its lease is gone."""
        verdict, self._verdict = self._verdict, None
        if not (job and job.lease):
            return None
        if verdict is None:
            return Report("lost", error=cause)
        # A job that began just as its predecessor was condemned is not to blame.
        return verdict[1] if verdict[0] == job.serial else _RELEASE


def _timed_out(job: Posting) -> Report:
    error = f"JobTimeout: the job ran past its timeout of {job.timeout:g} s"
    if job.retry_ms < 0:
        return Report("killed", error=error)
    return Report("retry", error=error, delay_ms=job.retry_ms)
