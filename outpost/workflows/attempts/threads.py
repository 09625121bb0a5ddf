"""Knowing which threads an attempt has started.

Python has no hook for this, so `install` wraps `Thread.start`, to no effect outside an attempt.
"""

import sys
import traceback
from collections.abc import Callable
from functools import wraps
from threading import Thread
from types import FrameType
from weakref import ref

from outpost.workflows.attempts.attempt import Attempt, current_origin, thread_origins

_WAITING_MODULES = ("threading", "selectors", "multiprocessing.connection")
_POOL_MODULES = ("concurrent.futures", "multiprocessing.pool", "multiprocessing.dummy")


def install() -> None:
    Thread.start = _owning_thread(Thread.start)  # type: ignore[method-assign]


def start_unowned(target: Callable[[], object], name: str) -> Thread:
    thread = Thread(target=target, name=name, daemon=True)
    thread_origins[thread] = None
    thread.start()
    return thread


def still_running(attempt: Attempt) -> str:
    """Names one thread that the attempt has left at work, if there is any."""
    frames = sys._current_frames() if attempt.threads else {}
    for reference, by_user in attempt.threads.copy().items():
        if not ((thread := reference()) and thread.is_alive()):
            continue
        if not _is_idle(attempt, frames.get(thread.ident or 0), by_user):
            return f'the thread "{thread.name}"'
    return ""


def _is_idle(attempt: Attempt, top: FrameType | None, by_user: bool) -> bool:
    """A pool's thread waits for a queue, or waits inside the library that started it."""
    stack = [frame for frame, _ in traceback.walk_stack(top)] if top else []
    if any(frame.f_code.co_qualname == "Queue.get" for frame in stack):
        return True
    if by_user or not stack or any(attempt.is_users(frame.f_globals) for frame in stack):
        return False
    return stack[0].f_globals.get("__name__") in _WAITING_MODULES


def _owning_thread(start: Callable[[Thread], None]) -> Callable[..., None]:
    @wraps(start)
    def wrapper(thread: Thread) -> None:
        if (origin := current_origin()) and thread not in thread_origins:
            attempt, starter = origin[0], sys._getframe(1).f_globals
            if starter.get("__name__", "").startswith(_POOL_MODULES):
                thread_origins[thread] = None  # its work items have owners of their own
            else:
                thread_origins[thread] = origin
                attempt.threads[ref(thread, attempt.threads.pop)] = attempt.is_users(starter)
        start(thread)

    return wrapper
