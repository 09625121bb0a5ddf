"""Keeping the time for which outpost holds async code up from counting against its timeouts.

asyncio has no way to delay a timer, so this moves those that its loop has scheduled.
"""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from outpost.store.outages import persist

_T = TypeVar("_T")
_NOTICEABLE = 0.1
_DELAY_EVERY = 0.05


class _Pause:
    """Keeps delaying the timers of one loop that are aimed at any of `targets`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.targets = Counter[int]()  # by `id`, since a timer's arguments may be unhashable
        self.users = 0
        self._schedule()

    def _schedule(self) -> None:
        self.next_tick = self._loop.call_later(_DELAY_EVERY, self._tick, self._loop.time())

    def _tick(self, since: float) -> None:
        _delay(self._loop, self._loop.time() - since, self._is_aimed_at_target)
        self._schedule()

    def _is_aimed_at_target(self, timer: Any) -> bool:
        owner = getattr(timer._callback, "__self__", None)  # asyncio's timeout, or anyio's
        tasks = (getattr(owner, name, None) for name in ("_task", "_host_task"))
        return any(self.targets[id(each)] for each in (*tasks, *(timer._args or ())))


_pauses: dict[asyncio.AbstractEventLoop, _Pause] = {}


def persist_with_timers_paused(action: Callable[[], _T]) -> _T:
    """As `persist`, but the timers of a loop that it holds up are delayed by as long as it took.

    Otherwise requests that were answered long ago would time out, and their steps would repeat.
    """
    began = time.monotonic()
    try:
        return persist(action)
    finally:
        if (blocked := time.monotonic() - began) > _NOTICEABLE:
            _delay(asyncio._get_running_loop(), blocked, lambda timer: True)


@contextmanager
def timeouts_paused(tasks: Iterable[asyncio.Task[Any]]) -> Iterator[None]:
    """For tasks of the running loop."""
    loop, targets = asyncio.get_running_loop(), Counter[int]()
    for task in tasks:
        # The timer of `wait_for` knows only a future, which the task's callback is given too.
        given = (each for call, _ in task._callbacks or () for each in getattr(call, "args", ()))
        targets.update(map(id, (task, *filter(asyncio.isfuture, given))))
    pause = _pauses[loop] = _pauses.get(loop) or _Pause(loop)
    pause.targets.update(targets)
    pause.users += 1
    try:
        yield
    finally:
        pause.targets.subtract(targets)
        pause.users -= 1
        if not pause.users:
            _pauses.pop(loop).next_tick.cancel()


def _delay(loop: object, seconds: float, is_chosen: Callable[[Any], bool]) -> None:
    timers: list[Any] = getattr(loop, "_scheduled", [])  # uvloop keeps its own out of reach
    for timer in filter(is_chosen, timers):
        timer._when += seconds
    heapq.heapify(timers)
