"""Waiting out a Redis outage."""

import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from outpost.model.errors import RedisOutage

_T = TypeVar("_T")
_REMIND_EVERY = 10.0

log = structlog.get_logger()


class OutageLog:
    """One warning every few seconds, and one line when it is over."""

    def __init__(self) -> None:
        self._warned: float | None = None

    def down(self, error: Exception) -> None:
        now = time.monotonic()
        if self._warned is None or now - self._warned >= _REMIND_EVERY:
            self._warned = now
            log.warning("redis_unavailable", error=str(error))

    def up(self) -> None:
        if self._warned is not None:
            self._warned = None
            log.info("redis_available")


def persist(action: Callable[[], _T], give_up: Callable[[], bool] = lambda: False) -> _T:
    """Repeat `action`, which must be safe to repeat, until Redis answers."""
    outage, pause = None, 0.02
    while True:
        try:
            result = action()
        except RedisOutage as error:
            if give_up():
                raise
            outage = outage or OutageLog()
            outage.down(error)
            time.sleep(pause)
            pause = min(2 * pause, 0.5)
        else:
            if outage:
                outage.up()
            return result
