"""The handlers that a worker may run, and what wraps each job."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from outpost.model.errors import InvalidInput
from outpost.model.failure import ErrorHook
from outpost.model.names import MAX_NAME, check_text
from outpost.model.schedule import Schedule
from outpost.workflows.workflow import Function, Workflow, check_function

if TYPE_CHECKING:
    from outpost.workflows.context import Context


@dataclass(frozen=True, eq=False)
class Handler:
    """A function of `ctx`, under the name that jobs know it by. Calling it calls the function."""

    name: str
    function: Function

    def __post_init__(self) -> None:
        check_text(self.name, "handler name", 2 * MAX_NAME)
        check_function(self.function, f'handler "{self.name}"')

    def __call__(self, ctx: Context) -> Any:
        return self.function(ctx)


@dataclass(frozen=True, eq=False)
class AroundJob:
    enter: Callable[[Context], AbstractContextManager[object]]


@dataclass(frozen=True)
class Declarations:
    """What one module or file declares."""

    schedules: Sequence[Schedule] = ()
    handlers: Sequence[Handler | Workflow] = ()
    wrappers: Sequence[AroundJob] = ()


@overload
def handler(name: str | None = None) -> Callable[[Function], Handler]:
    ...


@overload
def handler(name: Function) -> Handler:
    ...


def handler(name: str | Function | None = None) -> Handler | Callable[[Function], Handler]:
    """Register a module-level function as a handler, by default under its own name."""
    if callable(name):
        return Handler(name.__name__, name)
    return lambda function: Handler(function.__name__ if name is None else name, function)


def around_job(function: Callable[[Context], Any]) -> AroundJob:
    """Register a context manager, or a generator that yields once, to wrap every job."""
    if inspect.isasyncgenfunction(inspect.unwrap(function)) or not callable(function):
        raise InvalidInput("around_job takes a function of ctx that is not async")
    return AroundJob(
        contextmanager(function) if inspect.isgeneratorfunction(function) else function
    )


class Code(NamedTuple):
    """All that a process has from the users' modules."""

    registry: Registry
    on_error: ErrorHook | None
    schedules: Sequence[Schedule]


class Registry:
    def __init__(
        self, handlers: Iterable[Handler | Workflow], wrappers: Iterable[AroundJob] = ()
    ) -> None:
        self.handlers: dict[str, Handler | Workflow] = {}
        self.wrappers = tuple(wrappers)
        for each in handlers:
            if not isinstance(each, Handler | Workflow):
                raise InvalidInput(f"{each!r} is not a Workflow or a function under @handler")
            if self.handlers.setdefault(each.name, each) is not each:
                raise InvalidInput(f'two handlers are named "{each.name}"')
            if isinstance(each, Workflow) and not each.tasks:
                raise InvalidInput(f'workflow "{each.name}" has no tasks')
