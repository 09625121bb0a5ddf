"""Waiting out a Redis outage in a call that users may make on an event loop."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from outpost.store.outages import persist

_T = TypeVar("_T")
_NOTICEABLE = 0.1


def persist_with_timers_paused(action: Callable[[], _T]) -> _T:
    """As `persist`, but the timers of a loop that it holds up are delayed by as long as it took.

    Otherwise requests that were answered long ago would time out, and their steps would repeat.
    """
    began = time.monotonic()
    try:
        return persist(action)
    finally:
        if (blocked := time.monotonic() - began) > _NOTICEABLE:
            for timer in getattr(asyncio._get_running_loop(), "_scheduled", ()):
                timer._when += blocked
