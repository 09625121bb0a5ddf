"""From a claimed job to the report on it. Every kind of worker runs handlers through this."""

import contextvars
import random
from contextlib import ExitStack
from functools import cache
from typing import Any

import structlog
from structlog.contextvars import bind_contextvars

from outpost.model import tracebacks
from outpost.model.errors import (
    IncompatibleCheckpoint,
    InvalidInput,
    JobTimeout,
    RunFailed,
    UnknownHandler,
)
from outpost.model.retry import Retry
from outpost.store.leases import Claim, Report
from outpost.store.outages import persist
from outpost.store.runs import refuse_if_begun_as_workflow
from outpost.worker.board import Board
from outpost.worker.registry import Handler, Registry
from outpost.worker.results import Ending, returned, traceback_for_rq
from outpost.workflows.attempts.django_transactions import open_transactions
from outpost.workflows.calling import run_attempt
from outpost.workflows.context import Context
from outpost.workflows.delivery import Delivery, Interrupted, LeaseLost, Postponed
from outpost.workflows.runner import run_workflow
from outpost.workflows.workflow import Workflow

_UNKNOWN_SINCE = "unknown since: "

log = structlog.get_logger()


def post(board: Board, claim: Claim) -> None:
    """Put the job under watch: from here its lease is renewed and its timeout enforced."""
    wait = _retry_wait(claim, JobTimeout()) if claim.retry else None
    board.post(claim.lease, claim.timeout, -1 if wait is None else wait)


def execute(registry: Registry, delivery: Delivery) -> Ending:
    """Whatever the handler raises becomes a report, except KeyboardInterrupt."""
    claim = delivery.claim
    found = registry.handlers.get(claim.handler)
    if found is None:
        return _unknown(registry, delivery)
    try:
        # A context of its own, so that what one job binds to its logs never reaches the next.
        value = contextvars.copy_context().run(_call, found, registry, delivery)
    except Postponed as wait:
        return Ending(Report("release", wait.reason, delay_ms=wait.delay_ms))
    except Interrupted as stop:
        return Ending(Report("release", "interrupted"), stop)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return _failed(claim, error)
    finally:
        if delivery.watch.must_replace:
            # Only now, since a task beside the one that failed may have needed its own.
            delivery.subprocesses.kill_since(delivery.watch.started)
    return returned(claim, value)


def log_ending(claim: Claim, ending: Ending, status: str, seconds: float) -> str:
    """`status` is Redis's answer to the report. Returns the outcome to count."""
    report, fields = ending.report, claim.labels()
    fields["ms"] = round(seconds * 1000)
    if status == "repeated":
        status = "queued" if report.verdict in ("retry", "release") else report.verdict
    if status == "success":
        log.bind().info("job_finished", status=status, **fields)  # `bind` skips a slow look-up
    elif not status or isinstance(ending.error, LeaseLost):
        log.warning("lease_lost", discarded=report.verdict, **fields)
        return "lost"
    elif status == "failed":
        trace = {"exception": report.traceback} if report.traceback else {}
        log.error("job_failed", error=report.error or report.reason, **fields, **trace)
    elif status != "queued":
        log.info("job_finished", status=status, reason=report.reason or None, **fields)
    elif report.verdict == "retry":
        log.warning("job_retrying", error=report.error, retry_in=report.delay_ms / 1000, **fields)
        return "retried"
    else:
        log.info("job_requeued", reason=report.reason, retry_in=report.delay_ms / 1000, **fields)
        return "released"
    return "failed" if status == "killed" else status


def _call(found: Handler | Workflow, registry: Registry, delivery: Delivery) -> Any:
    claim = delivery.claim
    for name, value in claim.labels().items():
        _log_variable(name).set(value)
    ctx = Context(delivery, claim.failures + claim.losses + 1)
    if not registry.wrappers:
        return _run(found, ctx, delivery)
    raised: BaseException
    is_workflow = isinstance(found, Workflow)
    open_before = open_transactions() if is_workflow else []
    with ExitStack() as stack:
        for wrapper in registry.wrappers:
            stack.enter_context(wrapper.enter(ctx))
        try:
            if is_workflow and open_transactions() != open_before:
                raise InvalidInput(
                    "an around_job has opened a transaction around a workflow, and a rollback "
                    "would undo tasks that are saved as done. Open it inside the tasks instead"
                )
            return _run(found, ctx, delivery)
        except BaseException as error:
            raised = error
            raise
    # A wrapper that swallows the exception must not turn a failure into a success.
    raise raised


@cache
def _log_variable(name: str) -> contextvars.ContextVar[Any]:
    """The one that structlog's `bind_contextvars` would look up for each job."""
    return bind_contextvars(**{name: None})[name].var


def _run(found: Handler | Workflow, ctx: Context, delivery: Delivery) -> Any:
    if isinstance(found, Workflow):
        return run_workflow(found, delivery)
    if delivery.claim.may_have_run:
        persist(lambda: refuse_if_begun_as_workflow(delivery.held, delivery.claim))
    return run_attempt(found.function, ctx)


def _failed(claim: Claim, error: BaseException) -> Ending:
    cause, trace = tracebacks.summary(error), tracebacks.details(error)
    wait = _retry_wait(claim, error)
    if wait is None:
        return Ending(
            Report("failed", "", "", cause, trace, traceback_for_rq(trace or cause)), error
        )
    return Ending(Report("retry", error=cause, traceback=trace, delay_ms=wait), error)


def _retry_wait(claim: Claim, error: BaseException) -> int | None:
    if not claim.retry or isinstance(error, IncompatibleCheckpoint | UnknownHandler):
        return None
    retry, failures = Retry(**claim.retry), claim.failures + 1
    wait = retry.wait(failures, error)
    if wait is None and isinstance(error, RunFailed) and error.__cause__:
        wait = retry.wait(failures, error.__cause__)
    return None if wait is None else round(wait * 1000)


def _unknown(registry: Registry, delivery: Delivery) -> Ending:
    """In a rolling deploy, a newer worker may know the handler."""
    claim = delivery.claim
    waiting = claim.note.startswith(_UNKNOWN_SINCE)
    since = int(claim.note.removeprefix(_UNKNOWN_SINCE)) if waiting else claim.now
    left = since + round(delivery.store.settings.unknown_handler_wait * 1000) - claim.now
    if left > 0:
        # It grows with the wait, so that a backlog of such jobs does not keep a worker spinning.
        delay = min(
            left, round(random.uniform(0.5, 1) * min(500 + (claim.now - since) / 4, 15_000))
        )
        reason = f'this worker has no handler "{claim.handler}"'
        return Ending(Report("release", reason, delay_ms=delay, note=f"{_UNKNOWN_SINCE}{since}"))
    known = ", ".join(sorted(registry.handlers)) or "none"
    return _failed(
        claim, UnknownHandler(f'no handler "{claim.handler}"; this worker knows: {known}')
    )
