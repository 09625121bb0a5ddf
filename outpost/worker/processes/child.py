"""The loop of a worker's child: report on one job and claim the next, in a single call."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from outpost.model import tracebacks
from outpost.model.errors import JobTimeout, RedisOutage, WorkerLost
from outpost.model.failure import ErrorHook, Failure
from outpost.model.instants import from_ms
from outpost.model.names import ONE_OFF
from outpost.store import leases, unheard
from outpost.store.leases import Claim, Report, Standing
from outpost.store.outages import persist
from outpost.store.store import Store
from outpost.worker.board import Board
from outpost.worker.execution import execute, log_ending, post
from outpost.worker.process_state import ProcessState
from outpost.worker.processes.channel import Channel
from outpost.worker.processes.wear import Wear
from outpost.worker.registry import Registry
from outpost.worker.results import Ending
from outpost.workflows.attempts import django_connections
from outpost.workflows.attempts.exits import exit_if_forked
from outpost.workflows.attempts.subprocesses import Subprocesses
from outpost.workflows.delivery import Delivery, LeaseLost

TIME_TO_EXIT = 15.0
_IDLE_WAIT = 1.0
_HOOK_TIMEOUT = 30.0
# Seconds of jobs. Tidying after each would cost the quickest jobs a tenth of their time.
_CHECK_AFTER = 0.001

log = structlog.get_logger()


class Woken(KeyboardInterrupt):
    """Cuts an idle wait short. gevent passes only a few kinds of exception to the main greenlet."""


@dataclass(frozen=True)
class Assignment:
    store: Store
    registry: Registry
    worker: str
    on_error: ErrorHook | None
    burst: bool
    load_seconds: float


class Child:
    def __init__(self, assignment: Assignment, board: Board, channel: Channel) -> None:
        self._store = assignment.store
        self._held = self._store.held()
        self._settings = self._store.settings
        self._assignment = assignment
        self._board = board
        self._channel = channel
        self._queues = " ".join(self._settings.queues)
        self._holders = leases.holders(self._settings.lease)
        self._pid = os.getpid()
        self._subprocesses = Subprocesses(os.getppid())
        self._state = ProcessState()
        self._wear = Wear(self._settings, board, assignment.load_seconds)
        self._changed = ""  # what a job has changed in this process for good
        self._unchecked = 0.0
        self._next_hearing = 0.0

    def serve(self) -> bool:
        """Run jobs until it is time for a fresh process, or for none.

        Returns whether the threads that jobs have left behind may be waited for.
        """
        drained = False
        with suppress(RedisOutage):  # only given up on when stopping with nothing to report
            drained = self._take_jobs()
        if self._board.must_replace:
            return False
        if cause := self._wear.leak or self._changed:
            log.warning("process_replaced", reason=f"jobs have used up or changed its {cause}")
        self._channel.send("leaving", drained, not cause)
        return not self._wear.leak

    def _take_jobs(self) -> bool:
        """Returns whether it ended because the queues were empty."""
        while not self._board.must_replace:
            self._board.progressed = time.monotonic()
            self._hear_failures()
            if self._board.stopping or self._wear.is_due():
                break
            if not self._may_claim():
                time.sleep(0.1)
                continue
            taken = self._turn(next(self._holders))[1]
            if isinstance(taken, Claim):
                self._work_from(taken)
            elif taken and self._assignment.burst and not self._redelivery_is_near():
                return True
            elif taken:
                self._idle(_IDLE_WAIT if taken < 0 else min(taken / 1000, _IDLE_WAIT))
        return False

    def _work_from(self, claim: Claim) -> None:
        """Run this job, and each next one that comes back with its report."""
        board, registry, hook = self._board, self._assignment.registry, self._assignment.on_error
        post(board, claim)
        while True:
            django_connections.close_old(own=True)
            delivery = Delivery(claim, board, self._store, self._held, self._subprocesses)
            ending = execute(registry, delivery)
            exit_if_forked(self._pid, ending.error)  # by an `around_job`
            django_connections.close_old(own=True)
            if board.must_replace:
                self._hand_over(claim, ending)
                return
            seconds = board.clear()
            self._wear.count_job()
            self._unchecked += seconds
            if self._unchecked > _CHECK_AFTER or self._state.touched:
                self._tidy()
            if isinstance(ending.error, LeaseLost):
                self._wear.retire()  # what its earlier tasks started must end too
            pause = hook and (ending.error or time.monotonic() > self._next_hearing)
            wanted = not pause and self._may_claim()
            holder = next(self._holders) if wanted else ""
            status, taken = self._turn(holder, claim.lease, ending.report)
            if isinstance(taken, Claim):
                post(board, taken)
            board.count(log_ending(claim, ending, status, seconds), seconds)
            if not status:
                self._wear.retire()
            if not isinstance(taken, Claim):
                if status in ("failed", "repeated"):
                    self._tell_hook(claim, ending)
                return
            claim = taken

    def _hand_over(self, claim: Claim, ending: Ending) -> None:
        """Leave the report to the worker, which sends it once nothing of this process is left."""
        seconds = time.monotonic() - self._board.started
        self._channel.send("ended", claim._replace(input=""), ending.report, seconds)
        self._tidy()
        if not self._board.cancelled:
            self._tell_hook(claim, ending, claim.lease)
        self._board.post(claim.lease, TIME_TO_EXIT)  # so that the lease is still renewed

    def _tidy(self) -> None:
        self._unchecked = 0.0
        self._wear.look_for_leaks()
        if changed := self._state.restore():
            self._changed = changed
            self._wear.retire()

    def _turn(
        self, holder: str, lease: str = "", report: Report | None = None
    ) -> tuple[str, Claim | int]:
        worker, began = self._assignment.worker, time.monotonic()
        try:
            status, taken = leases.turn(self._held, holder, worker, self._queues, lease, report)
        except RedisOutage:
            turn = partial(leases.turn, self._held, holder, worker, self._queues, lease, report)
            status, taken = persist(partial(turn, again=True), partial(self._gives_up, lease))
        if time.monotonic() - began > leases.STALE_AFTER and isinstance(taken, Claim):
            renew = partial(leases.renew, self._held, [taken.lease])
            if persist(renew, partial(self._gives_up, taken.lease)) == [Standing.LOST]:
                taken = 0
        return status, taken

    def _redelivery_is_near(self) -> bool:
        ask = partial(leases.redelivery_is_near, self._held, self._assignment.worker, self._queues)
        return persist(ask, partial(self._gives_up, ""))

    def _gives_up(self, lease: str) -> bool:
        """Asked after each try in an outage, which is no sign that this process is stuck."""
        self._board.progressed = time.monotonic()
        return self._board.stopping and not lease

    def _may_claim(self) -> bool:
        # Under a frozen parent, nobody would renew the lease or enforce the timeout.
        watched = time.monotonic() - self._board.pulse < max(self._settings.lease, 1.0)
        return watched and not self._wear.is_due() and not self._board.stopping

    def _idle(self, seconds: float) -> None:
        with suppress(Woken):
            try:
                self._board.idle = True
                if not self._board.stopping:
                    leases.wait_for_work(self._held, self._settings.queues, seconds)
            except RedisOutage:
                time.sleep(0.05)
            finally:
                self._board.idle = False

    def _tell_hook(self, claim: Claim, ending: Ending, lease: str = "") -> None:
        if ending.error and ending.report.verdict == "failed":
            failure = Failure(claim.schedule, from_ms(claim.slot), claim.job_id, claim.run_id)
            self._call_hook(ending.error, failure, lease)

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

    def _call_hook(self, error: BaseException, failure: Failure, lease: str = "") -> None:
        if hook := self._assignment.on_error:
            self._board.post(lease, _HOOK_TIMEOUT)
            django_connections.close_old(own=True)
            try:
                hook(error, failure)
            except Exception as broken:
                log.error(
                    "on_error_failed", error=tracebacks.summary(broken), job_id=failure.job_id
                )
            self._tidy()
            django_connections.close_old(own=True)
            self._board.clear()
