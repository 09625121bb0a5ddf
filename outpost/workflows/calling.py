"""Calling a user's function, which may be async."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from outpost.workflows.context import Context
from outpost.workflows.delivery import Interrupted, LeaseLost

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def call(function: Callable[[Context], Any], ctx: Context) -> Any:
    try:
        value = function(ctx)
        return value if value is None or not inspect.isawaitable(value) else _await(value)
    except BaseExceptionGroup as group:
        # A TaskGroup wraps what its subtasks raise, and an interruption is no failure.
        if group.split(Interrupted)[1] is not None:
            raise
        raise (LeaseLost if group.subgroup(LeaseLost) else Interrupted) from None


def _await(value: Awaitable[Any]) -> Any:
    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await value, None
        except BaseException as error:  # SystemExit would stop the loop itself
            return None, error

    future = asyncio.run_coroutine_threadsafe(outcome(), _loop())
    try:
        result, error = future.result()
    finally:
        future.cancel()  # if a signal cut the wait short
    if error is not None:
        raise error
    return result


def _loop() -> asyncio.AbstractEventLoop:
    """One for the life of the process, so that all jobs and tasks can share an async client."""
    if (pid := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="async handlers", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]
