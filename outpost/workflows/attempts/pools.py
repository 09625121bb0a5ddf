"""Knowing which work an attempt has given to a pool of threads or processes.

A pool may serve many jobs, so the attempt owns its work items and not its workers. Python has no
hook for this, so `install` wraps the methods that take work.
"""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, wraps
from multiprocessing.pool import Pool, ThreadPool
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet, ref

from outpost.workflows.attempts.asyncio_tasks import in_background_task
from outpost.workflows.attempts.attempt import Attempt, Origin, current_origin, thread_origins
from outpost.workflows.attempts.exits import this_process

_T = TypeVar("_T")
_Submit = Callable[..., Future[Any]]

_submit_unowned: _Submit = ThreadPoolExecutor.submit
_process_executors: WeakSet[Any] = WeakSet()
_work_locks: WeakKeyDictionary[threading.Thread, Any] = WeakKeyDictionary()
# For work that a step has given to a pool of threads, that pool's threads.
_pool_threads: WeakKeyDictionary[Future[Any], Any] = WeakKeyDictionary()


def install() -> None:
    for executor in (ThreadPoolExecutor, ProcessPoolExecutor):
        executor.submit = _owning_future(executor.submit)  # type: ignore[attr-defined]
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        setattr(Pool, name, _owning_pool(getattr(Pool, name)))


def run_unowned(function: Callable[[], _T]) -> Future[_T]:
    """In a thread of outpost's own, which no failure withdraws work from."""
    return _submit_unowned(_own_executor(this_process.pid), function)


def withdraw(attempt: Attempt) -> None:
    """Work that has begun is not affected, nor is that of a step in flight."""
    for future, step in [*attempt.pool_work.items()]:
        if not attempt.still_needs(step):
            future.cancel()


def still_running(attempt: Attempt) -> bool:
    def is_busy(pool: Any) -> bool:
        return pool is not None and bool(pool._cache) and pool._state != "TERMINATE"

    return bool(attempt.pool_work) or any(is_busy(each()) for each in attempt.pools)


def holds_up_a_step(attempt: Attempt, but: str) -> bool:
    """Whether work for a step, other than `but`, waits in line for this thread's pool."""
    thread = threading.current_thread()
    return any(
        thread in _pool_threads.get(future, ()) and not (future.running() or future.done())
        for future, step in [*attempt.pool_work.items()]
        if step != but
    )


def work_lock(thread: threading.Thread) -> Any:
    """The thread holds it while it runs a pool's work item, or one of a workflow's tasks."""
    return _work_locks.setdefault(thread, threading.RLock())


@contextmanager
def kept_idle(thread: threading.Thread) -> Iterator[bool]:
    """Whether it belongs to a pool that attempts use, and is idle. If so, new work has to wait."""
    lock = work_lock(thread)
    is_idle = thread_origins.get(thread, True) is None and lock.acquire(blocking=False)
    try:
        yield is_idle
    finally:
        if is_idle:
            lock.release()


def worker_pids() -> set[int]:
    """Killing one of these would break its pool for every later job."""
    children = multiprocessing.active_children()
    pids = {each.pid or 0 for each in children if "PoolWorker" in each.name}
    return pids.union(*(each._processes or () for each in [*_process_executors]))


@cache
def _own_executor(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "saving steps")


def _owning_future(submit: _Submit) -> _Submit:
    @wraps(submit)
    def wrapper(
        executor: Executor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        origin = current_origin()
        if origin and in_background_task(origin[0]):
            origin = None
        if isinstance(executor, ThreadPoolExecutor):
            function = partial(_run_for, origin, function)
        elif origin:
            _process_executors.add(executor)
        future = submit(executor, function, *args, **kwargs)
        if origin:
            origin[0].pool_work[future] = origin[1]
            future.add_done_callback(origin[0].pool_work.pop)
            if origin[1] and isinstance(executor, ThreadPoolExecutor):
                _pool_threads[future] = executor._threads
        return future

    return wrapper


def _owning_pool(method: Callable[..., _T]) -> Callable[..., _T]:
    @wraps(method)
    def wrapper(pool: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> _T:
        if origin := current_origin():
            # Weakly, since a pool's pipes stay open until it is collected.
            origin[0].pools = frozenset(each for each in (*origin[0].pools, ref(pool)) if each())
            if isinstance(pool, ThreadPool):
                func = partial(_run_in_thread_pool, origin, func)
        elif isinstance(pool, ThreadPool):
            func = partial(_run_for, None, func)
        return method(pool, func, *args, **kwargs)

    return wrapper


def _run_in_thread_pool(origin: Origin, /, *call: Any, **kwargs: Any) -> Any:
    """This kind of pool cannot withdraw work, and hangs on what is not an `Exception`."""
    if not origin[0].still_needs(origin[1]):
        raise RuntimeError("the attempt that asked for this has failed")
    try:
        return _run_for(origin, *call, **kwargs)
    except Exception:
        raise
    except BaseException as stop:
        raise RuntimeError(f"stopped by {stop!r}") from stop


def _run_for(origin: Origin | None, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    thread = threading.current_thread()
    with work_lock(thread):
        if origin is None:
            return work(*args, **kwargs)
        thread_origins[thread] = origin
        try:
            return work(*args, **kwargs)
        finally:
            thread_origins[thread] = None
