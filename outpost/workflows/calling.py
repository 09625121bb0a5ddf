"""Calling a user's function as one attempt, which ends only when what it started has ended."""

import inspect
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import structlog

from outpost.model.outcome import Outcome
from outpost.workflows.attempts import (
    asyncio_tasks,
    django_connections,
    event_loop,
    greenlets,
    http_clients,
    pools,
    subprocesses,
    threads,
)
from outpost.workflows.attempts.attempt import Attempt, context_origin, real_time
from outpost.workflows.attempts.exits import exit_if_forked, is_clean_exit, this_process
from outpost.workflows.attempts.steps import Steps
from outpost.workflows.context import Context
from outpost.workflows.delivery import Interrupted, LeaseLost
from outpost.workflows.workflow import Function

SKIPPED = object()

_LOOK_EVERY = 0.002
_TIME_FOR_TASKS = 5.0  # to run their `finally` blocks
_TIME_FOR_THREADS = 0.25  # they cannot be told to stop, but may be about to

log = structlog.get_logger()


def run_attempt(function: Function, ctx: Context, condition: Function | None = None) -> Any:
    """Returns `SKIPPED` if the condition is false. It needs a `contextvars` context of its own."""
    install_tracking()
    attempt, began = ctx._attempt, time.monotonic()
    attempt.function = function
    context_origin.set((attempt, ""))
    try:
        value = SKIPPED if condition and not _call(condition, ctx) else _call(function, ctx)
        if attempt.steps:
            _finish_steps(attempt.steps)
        if stop := attempt.fatal_error or attempt.interruption:
            raise stop
    except BaseException as error:
        _stop_the_rest(ctx, began, error)
        # With work left undone, any other exception may be a mere consequence of that.
        cause = attempt.fatal_error or attempt.interruption
        if cause and cause is not error and not isinstance(error, KeyboardInterrupt):
            raise cause from cause.__cause__
        raise
    gave_up = attempt.reads_cancelled and ctx._is_cancelled()
    if gave_up or (type(value) is Outcome and value.status == "failed"):
        _stop_the_rest(ctx, began, None)
    attempt.closed = True
    return value


@cache
def install_tracking() -> None:
    """Call it after users' modules are imported, since gevent replaces some of what it wraps."""
    for kind in (asyncio_tasks, greenlets, http_clients, pools, subprocesses, threads):
        kind.install()


def _call(function: Function, ctx: Context) -> Any:
    pid = this_process.pid
    try:
        value = function(ctx)
        if value is not None and inspect.isawaitable(value):
            value = event_loop.wait_for(value, ctx)
    except BaseException as error:
        exit_if_forked(pid, error)
        if not is_clean_exit(error):
            raise
        return None
    exit_if_forked(pid, None)
    return value


def _finish_steps(steps: Steps) -> None:
    """Steps that wait in line for those in flight, as behind a semaphore, get their turn too."""
    while steps.in_flight:
        _wait_until(lambda: not steps.in_flight)
        time.sleep(10 * _LOOK_EVERY)


def _stop_the_rest(ctx: Context, began: float, error: BaseException | None) -> None:
    attempt, steps = ctx._attempt, ctx._attempt.steps
    # After Ctrl+C async code is still running, and stops at its next step as in a deploy.
    attempt.must_stop, attempt.over = True, not isinstance(error, KeyboardInterrupt)
    pools.withdraw(attempt)
    ended = partial(_have_ended, attempt)
    # Where no parent process watches, a timeout arrives as an exception.
    timed_out = isinstance(error, Interrupted) and not attempt.interruption
    try:
        # First, since a step may need any of the other things that the attempt started.
        while steps and not (timed_out or _wait_until(ended, ctx._delivery.store.settings.grace)):
            if isinstance(error, KeyboardInterrupt):
                break
            log.warning("waiting_for_steps")
            steps.cancel(starved_only=True)
            time.sleep(0.1)
    finally:
        attempt.over = True
        left = _cancel_and_await(ctx)
        attempt.closed = True
        django_connections.close_broken()
        if not left and ctx._delivery.subprocesses.started_since(began):
            left = "a subprocess"
        if left:
            log.warning("attempt_left_work", left=left)
            ctx._delivery.watch.must_replace = True


def _have_ended(attempt: Attempt) -> bool:
    """With the lease gone, nothing that they do could be saved."""
    lost = isinstance(attempt.interruption, LeaseLost)
    return lost or not (attempt.steps and attempt.steps.in_flight)


def _cancel_and_await(ctx: Context) -> str:
    """Returns what could not be stopped cleanly, if anything."""
    attempt, steps = ctx._attempt, ctx._attempt.steps
    if steps:
        steps.cancel()

    def tasks_ended() -> bool:
        asyncio_tasks.cancel_outermost(attempt)
        return not asyncio_tasks.still_running(attempt)

    def at_work() -> str:
        pools.withdraw(attempt)
        in_pool = "work in a pool" * pools.still_running(attempt)
        return (
            in_pool or threads.still_running(attempt) or "a step" * bool(steps and steps.in_flight)
        )

    had_greenlets = greenlets.kill(attempt)
    if not _wait_until(tasks_ended, _TIME_FOR_TASKS):
        return "an asyncio task that goes on when it is cancelled"
    if asyncio_tasks.cancel_stranded(attempt):
        return "an asyncio task on a loop that has stopped"
    _wait_until(lambda: not at_work(), _TIME_FOR_THREADS)
    if attempt.harmed_shared or had_greenlets:
        return at_work() or "a shared client or pool, which stopping its tasks may have harmed"
    return at_work()


def _wait_until(condition: Callable[[], bool], limit: float = float("inf")) -> bool:
    deadline = real_time() + limit
    while True:
        began = real_time()
        if condition():
            return True
        if began > deadline:
            return False
        # Looking at very many tasks takes long, and they need the interpreter in order to end.
        time.sleep(_LOOK_EVERY + min(5 * (real_time() - began), 0.2))
