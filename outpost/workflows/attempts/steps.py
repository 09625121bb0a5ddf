"""The steps of one attempt. One that has begun is finished and saved, whatever fails beside it."""

import asyncio
import inspect
import json
import threading
import time
from asyncio import sleep  # by name, since applications' tests often replace it
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import structlog

from outpost.model.errors import InvalidInput
from outpost.model.values import encode_result
from outpost.workflows.attempts import asyncio_tasks, pools, timers
from outpost.workflows.attempts.attempt import Attempt, context_origin, latest_origin, real_time
from outpost.workflows.attempts.django_transactions import OuterWrites, awaits_commit
from outpost.workflows.attempts.exits import exit_if_forked, is_clean_exit, this_process
from outpost.workflows.checkpoint import Checkpoint
from outpost.workflows.delivery import Interrupted

if TYPE_CHECKING:
    from outpost.workflows.context import Context

# A saved step starts with one of these, so that a replay can be awaited as the first call was.
_PLAIN, _AWAITED = "=", "~"
_UNCOMMITTED = "?"  # plain, with writes in a transaction that the code around it has yet to commit
_LOOK_EVERY = 0.005
# For an exception to travel up through the tasks that await each other.
_UNWINDING = 0.02
# What a step gets before a cancellation that the task's own code asked for reaches it.
_TIME_TO_FINISH = 1.0

_StepTask = asyncio.Task[tuple[Any, BaseException | None]]

log = structlog.get_logger()


class Unsavable(InvalidInput):
    """Work was done, but its result cannot be kept. A retry would only repeat the work."""


class AttemptOver(asyncio.CancelledError):
    """Ends code that asks for a new step after the task that started it has failed."""


@dataclass(slots=True)
class _Flight:
    """A step in flight. `parent` is the key of the step that it is inside, or ""."""

    parent: str
    thread: int
    task: _StepTask | None = None


class _Inside:
    """The span of a step's function. `contextmanager` would fail on an exception that is frozen."""

    def __init__(self, attempt: Attempt, key: str) -> None:
        self._origin = (attempt, key)

    def __enter__(self) -> None:
        self._pid, self._before = this_process.pid, context_origin.set(self._origin)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        exit_if_forked(self._pid, error)
        context_origin.reset(self._before)
        return error is not None and is_clean_exit(error)


class Steps:
    def __init__(self, ctx: "Context", saved: Checkpoint, task: str) -> None:
        self._ctx = ctx
        self._attempt = ctx._attempt
        self._saved = saved
        self._task = task
        self._flights: dict[str, _Flight] = {}
        self._lock = threading.Lock()
        self._held_back: dict[object, str] = {}  # for each exception, the step that it is inside
        self._resume_at = 0.0
        self._failure_passed = False  # one could not be held back any longer
        self.unawaited: list[str] = []

    @property
    def in_flight(self) -> bool:
        # One on a loop that its owner has stopped will never end.
        flights = [*self._flights.values()]
        return any(not each.task or each.task.get_loop().is_running() for each in flights)

    def is_in_flight(self, key: str) -> bool:
        return key in self._flights

    @property
    def current(self) -> str:
        """The key of the step that the calling code is in, or ""."""
        origin = latest_origin()
        return origin[1] if origin and origin[0] is self._attempt else ""

    def call(self, key: str, function: Callable[[], Any]) -> Any:
        parent, on_loop = self.current, asyncio._get_running_loop() is not None
        try:
            while (text := self._saved.step(self._task, key)) is None:
                if (flight := self._flights.get(key)) and flight.task and key != parent:
                    self.unawaited.append(key)
                    return self._await_step(key, parent, function)
                may_begin = on_loop or not self._is_paused(parent)
                if may_begin and self._begin(key, parent, on_loop and self._stops_later(parent)):
                    return self._call_now(key, parent, function)
                time.sleep(_LOOK_EVERY)
        except (Exception, Interrupted) as error:
            ours = isinstance(error, Exception) or error is self._attempt.interruption
            if ours and not on_loop and self._flights:
                self.wait_for_those_beside(parent)
            raise
        if text[0] == _UNCOMMITTED and not awaits_commit(self._full_name(key)):
            # Passing over it would lose its writes, and running it again could repeat a charge.
            self._attempt.fatal_error = Unsavable(
                f'step "{key}" wrote in a transaction that began outside it, and was not seen to '
                "commit. Open the transaction inside the step. To do this run's work again, use "
                "`outpost retry --fresh`"
            )
            raise self._attempt.fatal_error
        value = json.loads(text[1:])
        return _ready(value) if text[0] == _AWAITED else value

    def wait_for_those_beside(self, parent: str) -> None:
        with closing(self._holding_back(parent)) as waits:
            for _ in waits:
                if pools.holds_up_a_step(self._attempt, parent):
                    break
                time.sleep(_LOOK_EVERY)

    async def finish_those_beside(self, parent: str, needed: Callable[[], bool]) -> None:
        with suppress(asyncio.CancelledError), closing(self._holding_back(parent)) as waits:
            for _ in waits:
                if not needed():
                    break
                await self._nap()

    async def finish_those_on_this_loop(self, parent: str) -> None:
        """One that waits for a queue or an event may be fed only when the loop is run again."""
        loop = asyncio.get_running_loop()

        def any_at_work() -> bool:
            return any(
                each.task
                and each.task.get_loop() is loop
                and not asyncio_tasks.waits_for_another_task(self._attempt, each.task)
                for each in [*self._flights.values()]
            )

        if any_at_work():
            await self.finish_those_beside(parent, any_at_work)

    async def _nap(self) -> None:
        """Longer when many tasks look. Where a test has frozen the clock, no timer would fire."""
        seconds = min(_LOOK_EVERY * (1 + len(self._held_back) // 20), 0.2)
        await sleep(seconds if inspect.isbuiltin(time.monotonic) else 0)

    def _holding_back(self, parent: str) -> Generator[None, None, None]:
        """Yields for as long as an exception must wait for the steps beside it. None begins.

        On its way up, the exception would cancel those steps or close the client that they use.
        The wait has a limit, since one of them may be waiting for the code that has raised.
        """
        deadline, mark = real_time() + self._ctx._delivery.store.settings.grace, object()
        self._held_back[mark] = parent
        try:
            while any(each.parent == parent for each in [*self._flights.values()]):
                if real_time() > deadline:
                    self._failure_passed = True
                    break
                yield
        finally:
            self._resume_at = real_time() + _UNWINDING
            del self._held_back[mark]

    def _cancel(self, task: _StepTask, starved_only: bool) -> None:
        if not starved_only or asyncio_tasks.waits_for_another_task(self._attempt, task):
            task.cancel()

    def cancel(self, *, starved_only: bool = False) -> None:
        """A starved step waits for a queue or an event, whose other side may have failed."""
        for flight in [*self._flights.values()]:
            if task := flight.task:
                with suppress(RuntimeError):  # its loop is closed
                    task.get_loop().call_soon_threadsafe(self._cancel, task, starved_only)

    def _stops_later(self, parent: str) -> bool:
        """A plain call on a loop cannot be held back, so a stop is left to the step's `await`."""
        return self.in_flight and (
            self._is_paused(parent) or asyncio_tasks.may_affect_others(self._attempt)
        )

    def _is_paused(self, parent: str) -> bool:
        return parent in [*self._held_back.values()] or real_time() < self._resume_at

    def _begin(self, key: str, parent: str, stop_later: bool = False) -> bool:
        """False if another call of the same step is in flight, or has just been saved."""
        # A step that has begun must be able to end, so those inside it are never refused.
        if parent not in self._flights:
            if self._saved.closed and not self._attempt.over:
                log.warning("step_refused", step=key, reason="its task had already returned")
            if self._attempt.over:
                raise AttemptOver
            if not stop_later:
                self._ctx.checkpoint()
        mine = _Flight(parent, threading.get_ident())
        with self._lock:
            other = self._flights.get(key)
            if other is None and self._saved.step(self._task, key) is None:
                self._flights[key] = mine
                return True
        if other and (key == parent or (other.thread == mine.thread and not other.task)):
            raise InvalidInput(f'step "{key}" is called from inside itself: give each its own key')
        return False

    def _call_now(self, key: str, parent: str, function: Callable[[], Any]) -> Any:
        task = None
        try:
            value: Any = None
            with OuterWrites() as writes, _Inside(self._attempt, key):
                value = function()
            if not inspect.isawaitable(value):
                value = self._keep(key, _UNCOMMITTED if writes.connections else _PLAIN, value)
                if writes.connections:
                    writes.on_commit(self._full_name(key), partial(self._mark_committed, key))
                return value
            if asyncio.isfuture(value):  # it is running already, awaited or not
                task = self._start(key, lambda: value)
        finally:
            if not task:
                del self._flights[key]
        self.unawaited.append(key)
        return self._await_step(key, parent, lambda: value, task, value)

    async def _await_step(
        self,
        key: str,
        parent: str,
        function: Callable[[], Any],
        task: _StepTask | None = None,
        made: object = None,
    ) -> Any:
        """`made` is the awaitable that `function` gives, if that exists already."""
        self.unawaited.remove(key)
        try:
            while not task:
                if (text := self._saved.step(self._task, key)) is not None:
                    return json.loads(text[1:])
                if self._is_paused(parent):
                    await self._sit_out_pause(parent)
                elif self._begin(key, parent):
                    task = self._start(key, function)
                else:
                    await self._nap()
            await self._outlast(task)
            value, error = task.result()
            if error is not None:
                raise error
            return value
        except (Exception, Interrupted):
            # Any other task may yet handle it, and is held back only if it does not.
            if self._flights and asyncio_tasks.may_affect_others(self._attempt):
                await self.finish_those_beside(parent, lambda: True)
            raise
        finally:
            if not task and inspect.iscoroutine(made):
                made.close()

    async def _sit_out_pause(self, parent: str) -> None:
        with timers.timeouts_paused(asyncio_tasks.current_and_ancestors(self._attempt)):
            while self._is_paused(parent):
                await self._nap()

    async def _outlast(self, task: _StepTask) -> None:
        """Wait for the step to end, even when cancelled. Then pass the cancellation on."""
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            # Anything else is a timeout or a `cancel()` that the task's code has aimed at the step.
            by_failure = bool(
                asyncio_tasks.is_cancelled_by_failure(self._attempt)
                or self._failure_passed
                or self._attempt.fatal_error
                or self._ctx._is_cancelled()
            )

            def look() -> None:
                self._cancel(task, starved_only=by_failure)
                if by_failure and not task.done():
                    task.get_loop().call_later(_TIME_TO_FINISH, look)

            task.get_loop().call_later(_TIME_TO_FINISH, look)
            await _in_any_case(task)
            raise

    def _start(self, key: str, function: Callable[[], Any]) -> _StepTask:
        """In a task of its own, which a cancellation of the caller does not reach."""

        async def run() -> tuple[Any, BaseException | None]:
            try:
                value = None
                with _Inside(self._attempt, key):
                    made = function()
                    value = await made if inspect.isawaitable(made) else made
                # Not on the loop: in a Redis outage, the steps beside this one would time out.
                keep = partial(copy_context().run, self._keep, key, _AWAITED, value)
                saving = asyncio.wrap_future(pools.run_unowned(keep))
                await _in_any_case(saving)
                return saving.result(), None
            except BaseException as error:  # SystemExit would stop the loop itself
                return None, error

        task = self._flights[key].task = asyncio.Task(run())
        task.add_done_callback(lambda _: self._flights.pop(key))
        return task

    def _full_name(self, key: str) -> tuple[str, str, str]:
        return self._ctx.run_id, self._task, key

    def _mark_committed(self, key: str) -> None:
        if not self._saved.closed and (text := self._saved.step(self._task, key)):
            self._saved.replace_step(self._task, key, _PLAIN + text[1:])

    def _keep(self, key: str, kind: str, value: object) -> Any:
        try:
            text = encode_result(value, f'the result of step "{key}"')
            self._saved.save_step(self._task, key, kind + text)
        except InvalidInput as error:
            raise Unsavable(error) from None
        except Interrupted as stop:
            self._attempt.interruption = stop
            raise
        # Through JSON the first time too, so that a resume sees the same value.
        return json.loads(text)


async def _in_any_case(future: asyncio.Future[Any]) -> None:
    while not future.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([future])


async def _ready(value: object) -> object:
    return value
