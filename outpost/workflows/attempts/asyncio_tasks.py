"""Knowing which asyncio tasks an attempt has started, and cancelling them."""

import asyncio
import dis
import inspect
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from types import CodeType, FrameType
from typing import Any

from outpost.workflows.attempts.attempt import Attempt, Origin, context_origin, current_origin
from outpost.workflows.attempts.exits import exit_if_forked, this_process

Task = asyncio.Task[Any]

_HANDOVERS = ("Queue.get", "Queue.put", "Queue.join", "Event.wait", "Condition.wait")


@dataclass(slots=True)
class TaskRecord:
    parent: Task | None
    by_library: bool = False  # a library started it, to run code of its own
    private: bool = True  # it is surely no part of something that later jobs share
    children: int = 0  # the tasks that it has started, less a library's that have ended
    cancelled: bool = False  # by outpost
    cancelled_by_failure: bool = False  # by code that was handling an exception, as a TaskGroup
    older_error: BaseException | None = None  # one that was being handled when it was started


@cache
def _owned_task_class(base: Any) -> Any:
    """`base` is `asyncio.Task`, which an application may have replaced, as nest_asyncio does."""

    class OwnedTask(base):  # type: ignore[misc]
        record: TaskRecord

        def cancel(self, msg: Any = None) -> Any:
            error = sys.exception()
            is_new = error is not self.record.older_error
            if is_new and not isinstance(error, asyncio.CancelledError | None):
                self.record.cancelled_by_failure = True
            return super().cancel(msg)

    return OwnedTask


def install() -> None:
    """Track tasks on the loops that handlers make for themselves too, as `asyncio.run` does."""
    create_task, run = asyncio.BaseEventLoop.create_task, asyncio.Runner.run

    def track(loop: asyncio.AbstractEventLoop) -> None:
        if loop.get_task_factory() is None and current_origin():
            track_tasks(loop, shared=False)

    @wraps(create_task)
    def creating(loop: asyncio.BaseEventLoop, *args: Any, **kwargs: Any) -> Any:
        track(loop)
        return create_task(loop, *args, **kwargs)

    @wraps(run)
    def running(runner: asyncio.Runner, *args: Any, **kwargs: Any) -> Any:
        if not asyncio._get_running_loop():
            track(runner.get_loop())  # which may be no `BaseEventLoop`, as with uvloop
        return run(runner, *args, **kwargs)

    asyncio.BaseEventLoop.create_task = creating  # type: ignore[method-assign,assignment]
    asyncio.Runner.run = running  # type: ignore[method-assign,assignment]


def track_tasks(loop: asyncio.AbstractEventLoop, *, shared: bool) -> None:
    """On a `shared` loop, `sys.exit` in a task fails that task's attempt and spares the loop."""
    loop.set_task_factory(partial(_create_task, shared))


def adopt(attempt: Attempt, task: Task, record: TaskRecord) -> None:
    attempt.tasks[task] = record
    task.add_done_callback(attempt.tasks.pop)


def in_background_task(attempt: Attempt) -> bool:
    return _is_background(attempt, _current_task())


def may_affect_others(attempt: Attempt) -> bool:
    """Whether an exception in the current task could close something that other tasks use.

    It could if the task has started others. A library's task may hand it to any code at all.
    """
    record = attempt.tasks.get(_current_task())  # type: ignore[arg-type]
    return bool(record and record.children) or in_background_task(attempt)


def current_and_ancestors(attempt: Attempt) -> list[Task]:
    return [task for task, _ in _lineage(attempt, _current_task())]


def is_cancelled_by_failure(attempt: Attempt) -> bool:
    return any(record.cancelled_by_failure for _, record in _lineage(attempt, _current_task()))


def waits_for_another_task(attempt: Attempt, task: Task) -> bool:
    """Whether the user's code has stopped on an asyncio queue or event."""
    names = {frame.f_code.co_qualname for frame in _frames(task)}
    return not names.isdisjoint(_HANDOVERS) and not _is_in_library(attempt, task)


def cancel_stranded(attempt: Attempt) -> bool:
    """Those on a loop that its owner has stopped would go on when a later job runs that loop."""
    stranded = [
        task
        for task in [*attempt.tasks]
        if not (task.done() or task.get_loop().is_running() or task.get_loop().is_closed())
        and not _is_background(attempt, task)
    ]
    for task in stranded:
        task.cancel()
    return bool(stranded)


def still_running(attempt: Attempt) -> list[Task]:
    return [
        task
        for task in [*attempt.tasks]
        if not task.done() and task.get_loop().is_running() and not _is_background(attempt, task)
    ]


def cancel_outermost(attempt: Attempt) -> None:
    """Call this, from any thread, until none is `still_running`."""
    for loop in {task.get_loop() for task in still_running(attempt)}:
        if loop is asyncio._get_running_loop():
            _cancel_on_this_loop(attempt)
        else:
            with suppress(RuntimeError):  # it has just been closed
                loop.call_soon_threadsafe(_cancel_on_this_loop, attempt)


def _cancel_on_this_loop(attempt: Attempt) -> None:
    """A task whose parent is alive is left to that parent for now.

    A second cancellation would interrupt its clean-up, such as giving a connection back to a pool.
    """
    loop = asyncio.get_running_loop()
    running = {t: attempt.tasks[t] for t in still_running(attempt) if t.get_loop() is loop}
    chosen = {t: r for t, r in running.items() if not r.cancelled and r.parent not in running}
    in_library = {task for task in running if chosen and _is_in_library(attempt, task)}
    for task in in_library:
        # Pools, httpx's among them, can lose a connection for good if its user is cancelled just
        # as it changes hands. A task that is waiting, and is cancelled in the order below, is safe.
        is_waiting = task._fut_waiter and not task._fut_waiter.done()  # type: ignore[attr-defined]
        is_safe = is_waiting and (task in chosen or running[task].by_library)
        attempt.harmed_shared |= not (is_safe or running[task].cancelled)
    attempt.harmed_shared |= not all(record.private or _waiters(t) for t, record in chosen.items())
    # In a library the latest go first, so that the line for a connection is empty when one comes
    # free. asyncio's own locks take quadratic time in that order.
    latest_first = [task for task in reversed(chosen) if task in in_library]
    for task in [*latest_first, *(task for task in chosen if task not in in_library)]:
        chosen[task].cancelled = True
        task.cancel()


def _is_in_library(attempt: Attempt, task: Task) -> bool:
    """Whether the task has stopped inside a call to another package than asyncio."""
    modules = (frame.f_globals for frame in _frames(task))
    return any(
        not (
            each.get("__name__", "").startswith(("asyncio.", "outpost.")) or attempt.is_users(each)
        )
        for each in modules
    )


def _frames(task: Task) -> Iterator[FrameType]:
    code: Any = task.get_coro()
    while frame := getattr(code, "cr_frame", None):
        yield frame
        code = code.cr_await


def _is_background(attempt: Attempt, task: Task | None) -> bool:
    """Whether it is a library's own upkeep, such as a pool's, or works for such a task."""
    return any(record.by_library and not _waiters(each) for each, record in _lineage(attempt, task))


def _lineage(attempt: Attempt, task: Task | None) -> Iterator[tuple[Task, TaskRecord]]:
    """The task and its ancestors, as far as they are alive."""
    while task and (record := attempt.tasks.get(task)):
        yield task, record
        task = record.parent


def _waiters(task: Task) -> list[Callable[..., object]]:
    """The callbacks through which `await`, `gather`, `wait` and the like wait for the task."""
    callbacks = (getattr(each, "func", each) for each, _ in task._callbacks or ())
    return [
        each
        for each in callbacks
        if isinstance(getattr(each, "__self__", None), asyncio.Task)
        or str(getattr(each, "__module__", "")).startswith("asyncio.")
    ]


def _current_task() -> Task | None:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def _create_task(
    shared: bool, loop: asyncio.AbstractEventLoop, code: Coroutine[Any, Any, Any], **options: Any
) -> Task:
    origin = current_origin()
    if origin is None or not asyncio.iscoroutine(code):
        return asyncio.Task(code, loop=loop, **options)
    guarded: Any = _guarded(origin, code, shared)
    guarded.__qualname__ = getattr(code, "__qualname__", "task")  # for asyncio's messages
    task: Task = _owned_task_class(asyncio.Task)(guarded, loop=loop, **options)
    record = task.record = _describe(origin[0], code)  # type: ignore[attr-defined]
    adopt(origin[0], task, record)
    if record.parent and (parent := origin[0].tasks.get(record.parent)):
        parent.children += 1
        if record.by_library:  # as for one HTTP request
            task.add_done_callback(partial(_forget_child, parent))
    # Or a task that is cancelled before it begins would be reported as never awaited.
    task.add_done_callback(lambda _: code.close())
    return task


def _forget_child(parent: TaskRecord, child: Task) -> None:
    parent.children -= 1


def _describe(attempt: Attempt, code: Coroutine[Any, Any, Any]) -> TaskRecord:
    starter: FrameType = sys._getframe(2)
    while starter.f_back and starter.f_globals.get("__name__", "").startswith(
        ("asyncio.", __name__)
    ):
        starter = starter.f_back
    frame: FrameType | None = getattr(code, "cr_frame", None)
    runs_users_code = bool(frame and attempt.is_users(frame.f_globals))
    is_step = bool(frame and frame.f_globals.get("__name__", "").startswith(__package__))
    by_library = not (runs_users_code or is_step or attempt.is_users(starter.f_globals))
    # An application's own pool keeps its task in an object, or in a global variable.
    is_method = bool(runs_users_code and frame and frame.f_code.co_varnames[:1] == ("self",))
    in_handler = starter.f_code is getattr(attempt.function, "__code__", None)
    private = in_handler and not is_method and not _sets_globals(starter.f_code)
    return TaskRecord(_current_task(), by_library, private, older_error=sys.exception())


@cache
def _sets_globals(code: CodeType) -> bool:
    return any(each.opname == "STORE_GLOBAL" for each in dis.get_instructions(code))


async def _guarded(origin: Origin, code: Coroutine[Any, Any, Any], shared: bool) -> Any:
    (attempt, step), pid = origin, this_process.pid
    try:
        try:
            value = await code
        except (SystemExit, KeyboardInterrupt) as stop:
            exit_if_forked(pid, stop)
            if not shared:
                raise
            attempt.fatal_error = RuntimeError(f"an asyncio task of this job raised {stop!r}")
            raise attempt.fatal_error from stop
    except GeneratorExit:
        raise
    except BaseException as error:
        exit_if_forked(pid, error)
        # Of asyncio's tools, only `gather` ends as soon as one of its tasks is cancelled.
        ends_parent = not isinstance(error, asyncio.CancelledError) or _has_waiter("gather.")
        if attempt.steps and ends_parent and _reaches_parent(origin):
            await attempt.steps.finish_those_beside(step, partial(_reaches_parent, origin))
        raise
    exit_if_forked(pid, None)
    # `asyncio.run` and `async_to_sync` go on to cancel every task that is left on their loop.
    if attempt.steps and not shared and _has_waiter("_run_until_complete_cb"):
        await attempt.steps.finish_those_on_this_loop(step)
    return value


def _has_waiter(name: str) -> bool:
    waiters = _waiters(task) if (task := _current_task()) else ()
    return any(getattr(each, "__qualname__", "").startswith(name) for each in waiters)


def _reaches_parent(origin: Origin) -> bool:
    """Whether this task's exception may end the code that runs other tasks beside it."""
    task = _current_task()
    if task is None or _is_background(origin[0], task):
        return False
    if any(context.get(context_origin, origin) != origin for _, context in task._callbacks or ()):
        return False  # a step is waiting for it
    for waiter in filter(inspect.isfunction, _waiters(task)):
        alone = waiter.__name__ == "_release_waiter"  # `wait_for`, which runs a single task
        if alone or inspect.getclosurevars(waiter).nonlocals.get("return_exceptions"):
            return False
    return True
