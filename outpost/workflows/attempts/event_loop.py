"""The process's one event loop, so that all jobs and tasks can share an async client."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from outpost.workflows.attempts import asyncio_tasks, threads
from outpost.workflows.attempts.exits import exit_if_forked, this_process
from outpost.workflows.context import Context
from outpost.workflows.delivery import Interrupted

_LOOK_EVERY = 0.05

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def wait_for(pending: Awaitable[Any], ctx: Context) -> Any:
    """Run `pending` on the loop while this thread waits. Cancelling the job cancels it."""
    attempt, pid, ended = ctx._attempt, this_process.pid, threading.Lock()
    value: Any = None
    error: BaseException | None = None

    async def run() -> None:
        nonlocal value, error
        try:
            value = await pending
            if attempt.steps and attempt.tasks:
                await asyncio.sleep(0)  # a step that was just handed to a task gets to begin
        except BaseException as raised:  # SystemExit would stop the loop itself
            error = raised
        exit_if_forked(pid, error)

    def start() -> None:
        task = asyncio.Task(run())
        asyncio_tasks.adopt(attempt, task, asyncio_tasks.TaskRecord(None))
        task.add_done_callback(finish)

    def finish(task: asyncio.Task[None]) -> None:
        nonlocal error
        if task.cancelled():  # before it could begin
            error = asyncio.CancelledError()
        if error and not isinstance(error, SystemExit):
            # At once, since the loop would go on with the attempt's tasks until the thread wakes.
            attempt.over = True
            if not (attempt.steps and attempt.steps.in_flight):
                asyncio_tasks.cancel_outermost(attempt)
        ended.release()

    loop, told = _loops.get(pid) or _new_loop(pid), False
    ended.acquire()
    loop.call_soon_threadsafe(start)
    while not ended.acquire(timeout=_LOOK_EVERY):
        cancelled = ctx._is_cancelled() and not attempt.reads_cancelled
        if cancelled:
            attempt.interruption = attempt.interruption or Interrupted()
        if not told and (cancelled or attempt.fatal_error):
            attempt.must_stop = True
            if not (attempt.steps and attempt.steps.in_flight):
                told = attempt.over = True
                loop.call_soon_threadsafe(asyncio_tasks.cancel_outermost, attempt)
    if error is None:
        return value
    raise error


def _new_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    if _loops.setdefault(pid, loop) is loop:
        asyncio_tasks.track_tasks(loop, shared=True)
        threads.start_unowned(lambda: _run_for_good(loop), "async handlers")
    else:
        loop.close()
    return _loops[pid]


def _run_for_good(loop: asyncio.AbstractEventLoop) -> None:
    """No job may take the loop from the next: not by `loop.stop`, nor by exiting in a callback."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
