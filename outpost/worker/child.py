"""The loop of a worker's child: report on one job and claim the next, in a single call."""

import os
import time
from dataclasses import dataclass
from functools import partial

import psutil
import structlog

from outpost.model import tracebacks
from outpost.model.errors import JobTimeout, RedisOutage, WorkerLost
from outpost.model.failure import ErrorHook, Failure
from outpost.model.instants import from_ms
from outpost.model.names import ONE_OFF
from outpost.model.values import MIB
from outpost.store import leases, unheard
from outpost.store.leases import Claim, Report, Standing
from outpost.store.outages import persist
from outpost.store.store import Store
from outpost.worker.board import Board
from outpost.worker.execution import execute, log_ending, post
from outpost.worker.registry import Registry
from outpost.worker.results import Ending
from outpost.workflows.delivery import Delivery, LeaseLost

# Exit codes
RECYCLED, DRAINED = 0, 75

_IDLE_WAIT = 1.0
_HOOK_TIMEOUT = 30.0
_CHECK_EVERY = 0.05

log = structlog.get_logger()


@dataclass(frozen=True)
class Assignment:
    store: Store
    registry: Registry
    worker: str
    on_error: ErrorHook | None
    burst: bool


class Child:
    def __init__(self, assignment: Assignment, board: Board) -> None:
        self._store = assignment.store
        self._store.disown()
        self._held = self._store.held()
        self._settings = self._store.settings
        self._assignment = assignment
        self._board = board
        self._queues = " ".join(self._settings.queues)
        self._pid = os.getpid()
        self._jobs_left = self._settings.max_jobs_per_child
        self._next_check = 0.0
        self._next_hearing = 0.0

    def serve(self) -> int:
        """Run jobs until it is time for a fresh process, or for none. Returns the exit code."""
        try:
            while True:
                self._hear_failures()
                if self._board.stopping or self._jobs_left <= 0:
                    return RECYCLED
                if not self._may_claim():
                    time.sleep(0.1)
                    continue
                taken = self._turn(leases.new_holder(self._settings.lease))[1]
                if isinstance(taken, Claim):
                    self._work_from(taken)
                elif taken and self._assignment.burst:
                    return DRAINED
                elif taken:
                    self._idle(_IDLE_WAIT if taken < 0 else min(taken / 1000, _IDLE_WAIT))
        except RedisOutage:
            return RECYCLED  # only given up on when stopping with nothing to report

    def _work_from(self, claim: Claim) -> None:
        """Run this job, and each next one that comes back with its report."""
        board, registry, hook = self._board, self._assignment.registry, self._assignment.on_error
        post(board, claim)
        while True:
            ending = execute(registry, Delivery(claim, board, self._store, self._held))
            if os.getpid() != self._pid:
                os._exit(0)  # the handler forked, and its copy came back here
            seconds = board.clear()
            self._jobs_left -= 1
            if isinstance(ending.error, LeaseLost):
                self._jobs_left = 0  # its threads and subprocesses must end too
            pause = hook and (ending.error or time.monotonic() > self._next_hearing)
            wanted = not pause and self._may_claim()
            holder = leases.new_holder(self._settings.lease) if wanted else ""
            status, taken = self._turn(holder, claim.lease, ending.report)
            if isinstance(taken, Claim):
                post(board, taken)
            board.count(log_ending(claim, ending, status, seconds), seconds)
            if not status:
                self._jobs_left = 0
            if not isinstance(taken, Claim):
                self._tell_hook(claim, ending, status)
                return
            claim = taken

    def _turn(
        self, holder: str, lease: str = "", report: Report | None = None
    ) -> tuple[str, Claim | int]:
        worker, began = self._assignment.worker, time.monotonic()
        try:
            status, taken = leases.turn(self._held, holder, worker, self._queues, lease, report)
        except RedisOutage:
            turn = partial(leases.turn, self._held, holder, worker, self._queues, lease, report)
            status, taken = persist(
                partial(turn, again=True), lambda: self._board.stopping and not lease
            )
        if time.monotonic() - began > leases.STALE_AFTER and isinstance(taken, Claim):
            renew = partial(leases.renew, self._held, [taken.lease])
            taken = 0 if persist(renew) == [Standing.LOST] else taken
        return status, taken

    def _may_claim(self) -> bool:
        now = time.monotonic()
        if now > self._next_check:
            self._next_check = now + _CHECK_EVERY
            fresh = self._jobs_left == self._settings.max_jobs_per_child
            memory = psutil.Process().memory_info().rss
            if not fresh and memory > self._settings.max_child_memory_mb * MIB:
                self._jobs_left = 0
        # Under a frozen parent, nobody would renew the lease or enforce the timeout.
        watched = now - self._board.pulse < max(self._settings.lease, 1.0)
        return watched and self._jobs_left > 0 and not self._board.stopping

    def _idle(self, seconds: float) -> None:
        try:
            self._board.idle = True
            if not self._board.stopping:
                leases.wait_for_work(self._held, self._settings.queues, seconds)
        except RedisOutage:
            time.sleep(0.05)
        finally:
            self._board.idle = False

    def _tell_hook(self, claim: Claim, ending: Ending, status: str) -> None:
        if ending.error and ending.report.verdict == "failed" and status in ("failed", "repeated"):
            failure = Failure(claim.schedule, from_ms(claim.slot), claim.job_id, claim.run_id)
            self._call_hook(ending.error, failure)

    def _hear_failures(self) -> None:
        if self._assignment.on_error and time.monotonic() > self._next_hearing:
            self._next_hearing = time.monotonic() + _IDLE_WAIT / 2
            try:
                for entry in unheard.take(self._held, self._settings.queues):
                    kind, _, message = (entry.error or "").partition(": ")
                    name = None if entry.schedule == ONE_OFF else entry.schedule
                    error = JobTimeout(message) if kind == "JobTimeout" else WorkerLost(message)
                    self._call_hook(error, Failure(name, entry.slot, entry.job_id, entry.run_id))
            except RedisOutage:
                return

    def _call_hook(self, error: BaseException, failure: Failure) -> None:
        if hook := self._assignment.on_error:
            self._board.post("", _HOOK_TIMEOUT)
            try:
                hook(error, failure)
            except Exception as broken:
                log.error(
                    "on_error_failed", error=tracebacks.summary(broken), job_id=failure.job_id
                )
            self._board.clear()
