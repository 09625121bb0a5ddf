"""Knowing which threads, and which work in a pool, an attempt has started.

Python has no hook for either, so `install` wraps the methods that start them. Outside an attempt
the wrappers only pass the call on.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from concurrent import futures
from functools import partial, wraps
from types import FrameType
from typing import Any

from outpost.workflows.attempts.asyncio_tasks import in_background_task
from outpost.workflows.attempts.attempt import (
    Attempt,
    Origin,
    current_origin,
    thread_origins,
)

_WAITING_MODULES = ("threading", "selectors", "multiprocessing.connection", "multiprocessing.pool")
_PRUNE_EVERY = 1024


def install() -> None:
    threading.Thread.start = _owning_thread(threading.Thread.start)  # type: ignore[method-assign]
    for executor in (futures.ThreadPoolExecutor, futures.ProcessPoolExecutor):
        executor.submit = _owning_work(executor.submit)  # type: ignore[attr-defined]


def start_unowned(target: Callable[[], object], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread_origins[thread] = None
    thread.start()
    return thread


def withdraw_pool_work(attempt: Attempt) -> None:
    """Work that has begun is not affected."""
    for future in [*attempt.pool_work]:
        future.cancel()


def still_running(attempt: Attempt) -> str:
    """Names one thing that the attempt has left at work in another thread, if there is any."""
    if attempt.pool_work:
        return "work in a pool"
    frames = sys._current_frames() if attempt.threads else {}
    for thread, by_user in [*attempt.threads.items()]:
        if thread.is_alive() and not _is_idle(attempt, frames.get(thread.ident or 0), by_user):
            return f'the thread "{thread.name}"'
    return ""


def is_between_work(thread: threading.Thread) -> bool:
    """Whether it belongs to a `ThreadPoolExecutor` that attempts use, and has nothing to do."""
    return thread_origins.get(thread, True) is None


def _is_idle(attempt: Attempt, top: FrameType | None, by_user: bool) -> bool:
    """A pool's thread waits for a queue, or waits inside the library that started it."""
    stack = [frame for frame, _ in traceback.walk_stack(top)] if top else []
    if any(frame.f_code.co_qualname == "Queue.get" for frame in stack):
        return True
    if by_user or not stack or any(attempt.is_users(frame.f_globals) for frame in stack):
        return False
    return stack[0].f_globals.get("__name__") in _WAITING_MODULES


def _owning_thread(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    @wraps(start)
    def wrapper(thread: threading.Thread) -> None:
        if (origin := current_origin()) and thread not in thread_origins:
            attempt, starter = origin[0], sys._getframe(1).f_globals
            if starter.get("__name__", "").startswith("concurrent.futures"):
                thread_origins[thread] = None  # its work items have owners of their own
            else:
                thread_origins[thread] = origin
                _forget_ended(attempt)
                attempt.threads[thread] = attempt.is_users(starter)
        start(thread)

    return wrapper


def _forget_ended(attempt: Attempt) -> None:
    if len(attempt.threads) % _PRUNE_EVERY == _PRUNE_EVERY - 1:
        for thread in [*attempt.threads]:
            if thread.ident and not thread.is_alive():
                attempt.threads.pop(thread, None)


def _owning_work(submit: Callable[..., futures.Future[Any]]) -> Callable[..., futures.Future[Any]]:
    @wraps(submit)
    def wrapper(
        executor: futures.Executor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> futures.Future[Any]:
        origin = current_origin()
        if origin is None or in_background_task(origin[0]):
            return submit(executor, function, *args, **kwargs)
        if isinstance(executor, futures.ThreadPoolExecutor):
            function = partial(_run_for, origin, function)
        future = submit(executor, function, *args, **kwargs)
        origin[0].pool_work.add(future)
        future.add_done_callback(origin[0].pool_work.discard)
        return future

    return wrapper


def _run_for(origin: Origin, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    thread = threading.current_thread()
    thread_origins[thread] = origin
    try:
        return function(*args, **kwargs)
    finally:
        thread_origins[thread] = None
