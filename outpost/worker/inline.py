"""Runs a claimed job in the calling process, with a thread in place of the worker's parent.

`outpost run`, stock RQ workers, local ticks and `outpost.testing` all come through here. Timeouts
and cancellation arrive as an exception, so they reach a job only in the main thread, and not
while it is inside a call that holds the GIL.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import structlog

from outpost.model.errors import JobTimeout, RedisUnavailable
from outpost.model.logs import ensure_logging
from outpost.store import leases
from outpost.store.housekeeping import Housekeeper
from outpost.store.leases import Claim, Report
from outpost.store.outages import persist
from outpost.store.store import Store
from outpost.worker.board import Board
from outpost.worker.execution import execute, log_ending, post
from outpost.worker.overseer import Overseer, renewal_interval
from outpost.worker.process_state import ProcessState
from outpost.worker.registry import Registry
from outpost.worker.results import Ending
from outpost.workflows.attempts import django_connections
from outpost.workflows.attempts.subprocesses import Subprocesses
from outpost.workflows.attempts.threads import start_unowned
from outpost.workflows.delivery import Delivery, Interrupted

_STOP_SIGNAL = signal.SIGUSR2
_CLEAN_UP_TIME = 10.0  # before a job that caught the exception gets another
_LONGEST_WAIT = 400 * 86_400.0

log = structlog.get_logger()


class Finished(NamedTuple):
    """`status` is the job's, "queued" if it will be delivered again, or "lost" with its lease."""

    status: str
    report: Report
    error: BaseException | None


def run_claimed(store: Store, registry: Registry, claim: Claim, *, in_place: bool) -> Finished:
    """Run the job and report on it. A job `in_place` has no queue, so it waits for its retries."""
    ensure_logging()
    board, began = Board.create(), time.monotonic()
    overseer = Overseer(board)
    ending = Ending(Report("release", "interrupted"))
    try:
        with _watching(store, overseer, claim):
            while True:
                last = _deliver(store, registry, claim, overseer)
                again = last.report.verdict == "retry" or (
                    last.report.verdict == "release"
                    and not (board.cancelled or isinstance(last.error, Interrupted))
                )
                if not (in_place and again and _wait(store, overseer, claim, last.report)):
                    break
                claim = claim._replace(
                    failures=claim.failures + (last.report.verdict == "retry"),
                    note=last.report.note,
                    now=persist(store.time),
                )
            ending = last
    except KeyboardInterrupt:
        with suppress(RedisUnavailable):
            leases.finish(store, claim.lease, ending.report)
        raise
    status = persist(lambda: leases.finish(store, claim.lease, ending.report))
    outcome = log_ending(claim, ending, status, time.monotonic() - began)
    status = "queued" if outcome in ("retried", "released") else outcome
    return Finished(status, ending.report, ending.error)


def _deliver(store: Store, registry: Registry, claim: Claim, overseer: Overseer) -> Ending:
    board = overseer.board
    ending = Ending(Report("release"))
    delivery = Delivery(claim, board, store, store, Subprocesses.from_now_on())
    board.must_replace = False  # this process is not ours to replace
    with _tidying(), suppress(Interrupted):
        post(board, claim)
        try:
            ending = execute(registry, delivery)
        finally:
            board.clear()
    board.clear()
    report = overseer.dismiss()
    if report is None or ending.report.verdict != "release":
        return ending
    return Ending(report, JobTimeout(report.error.partition(": ")[2]) if report.error else None)


@contextmanager
def _tidying() -> Iterator[None]:
    """As between two jobs in a worker. Beside a main thread that is not ours, less is safe."""
    state = ProcessState() if threading.current_thread() is threading.main_thread() else None
    django_connections.close_old(own=False)
    try:
        yield
    finally:
        django_connections.close_old(own=False)
        if state:
            state.restore()
            state.close()


def _wait(store: Store, overseer: Overseer, claim: Claim, report: Report) -> bool:
    """Keep the lease until the next delivery is due. False if the job was cancelled meanwhile."""
    if report.delay_ms:
        cause = report.reason or report.error
        log.info("job_waiting", reason=cause, seconds=report.delay_ms / 1000, **claim.labels())
    board, until = overseer.board, time.monotonic() + report.delay_ms / 1000
    with suppress(Interrupted):
        board.post(claim.lease, _LONGEST_WAIT)
        while not board.cancelled and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
        board.clear()
    board.clear()
    return not board.cancelled


@contextmanager
def _watching(store: Store, overseer: Overseer, claim: Claim) -> Iterator[None]:
    done, runner = threading.Event(), threading.current_thread()
    can_interrupt = runner is threading.main_thread()
    every = renewal_interval(int(claim.lease.partition(" ")[0]) / 1000)

    def watch() -> None:
        renew_at, signal_at = time.monotonic() + every, 0.0
        while not done.wait(0.05):
            now = time.monotonic()
            if not overseer.look():
                signal_at = 0.0
            elif can_interrupt and runner.ident and now >= signal_at:
                signal_at = now + _CLEAN_UP_TIME
                signal.pthread_kill(runner.ident, _STOP_SIGNAL)
            if now >= renew_at:
                renew_at = now + every
                with suppress(RedisUnavailable):
                    standing = leases.renew(store, [claim.lease])[0]
                    if job := overseer.steady:
                        overseer.hear(job, standing)

    def housekeep() -> None:
        """With no worker running, nobody else would free a run whose owner died.

        It logs, and a log can stall, so it has a thread apart from the one that renews.
        """
        housekeeper = Housekeeper(store)
        while not done.wait(every):
            with suppress(RedisUnavailable):
                housekeeper.run()

    def interrupt(number: int, frame: object) -> None:
        if overseer.board.serial and overseer.look():
            raise Interrupted

    before = signal.signal(_STOP_SIGNAL, interrupt) if can_interrupt else None
    helpers = [start_unowned(watch, "lease"), start_unowned(housekeep, "housekeeping")]
    try:
        yield
    finally:
        overseer.board.clear()
        done.set()
        for helper in helpers:
            helper.join()
        if can_interrupt:
            signal.signal(_STOP_SIGNAL, before)
