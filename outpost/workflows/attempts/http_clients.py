"""Keeping an HTTP client open until the steps that may be using it have ended.

An exception that leaves `async with httpx.AsyncClient()` would cut off requests that the server
has already acted on, and the retry would send them again.
"""

import asyncio
import inspect
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from outpost.workflows.attempts import asyncio_tasks
from outpost.workflows.attempts.attempt import current_origin

_CLOSING_METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "httpx": {"AsyncClient": ("__aexit__", "aclose"), "Client": ("__exit__", "close")},
    "aiohttp": {"ClientSession": ("close",)},
}


def install() -> None:
    for package in _CLOSING_METHODS.keys() & sys.modules.keys():
        _wrap(package, sys.modules[package])
    sys.meta_path.insert(0, _LaterImports())


class _LaterImports:
    """Wraps a client that a task imports for itself, and leaves finding it to the other finders."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _CLOSING_METHODS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        others = (each for each in later if hasattr(each, "find_spec"))  # old copies of six lack it
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                _wrap(name, module)

            loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _wrap(package: str, module: ModuleType) -> None:
    for name, methods in _CLOSING_METHODS[package].items():
        # A test may have put a mock in its place.
        if isinstance(client := getattr(module, name, None), type):
            for method in filter(partial(hasattr, client), methods):
                setattr(client, method, _after_steps(getattr(client, method)))


def _after_steps(close: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(close)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        # Another thread's exception, as through anyio's portal, is only among the arguments.
        failing = sys.exception() or any(isinstance(each, BaseException) for each in args)
        if failing and (origin := current_origin()):
            attempt, step = origin
            if attempt.steps and asyncio_tasks.may_affect_others(attempt):
                await attempt.steps.finish_those_beside(step, lambda: True)
        return await close(*args, **kwargs)

    @wraps(close)
    def plain(*args: Any, **kwargs: Any) -> Any:
        if sys.exception() and (origin := current_origin()):
            attempt, step = origin
            if attempt.steps and not asyncio._get_running_loop():
                attempt.steps.wait_for_those_beside(step)
        return close(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(close) else plain
