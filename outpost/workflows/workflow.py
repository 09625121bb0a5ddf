"""Declaring a workflow and its tasks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from outpost.model.errors import InvalidInput
from outpost.model.instants import Duration, seconds
from outpost.model.names import MAX_NAME, check_text, suggestion
from outpost.model.retry import Retry, check_retry
from outpost.model.values import dumps
from outpost.workflows.ancestry import Ancestry

if TYPE_CHECKING:
    from outpost.workflows.context import Context

Function = Callable[["Context"], Any]

MAX_CONCURRENCY = 256


def check_function(function: object, what: str) -> None:
    if not callable(function):
        raise InvalidInput(f"{what} must be a function of ctx, not {function!r}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"{what} must not yield: calling it would not run its body")


@dataclass(frozen=True, eq=False)
class Task:
    """One node of a workflow. Calling it calls the plain function."""

    key: str
    function: Function
    after: tuple[str, ...]
    condition: Function | None
    retry: Retry | None
    timeout: float | None

    def __call__(self, ctx: Context) -> Any:
        return self.function(ctx)


class Workflow:
    """A graph of tasks, registered as the handler `name`.

    Change `version` when a run that is under way must not continue with the new code. Up to
    `concurrency` tasks run at once, in threads. Without `stop_on_error`, the tasks that do not
    depend on a failed one still run.
    """

    def __init__(
        self, name: str, version: str | int = "1", concurrency: int = 1, stop_on_error: bool = True
    ) -> None:
        self.name = check_text(name, "workflow name", MAX_NAME)
        self.version = check_text(str(version) if type(version) is int else version, "version")
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise InvalidInput(
                f"concurrency {concurrency!r} must be a whole number from 1 to {MAX_CONCURRENCY}"
            )
        self.concurrency = concurrency
        self.stop_on_error = stop_on_error
        self.tasks: dict[str, Task] = {}
        self.dependents: dict[str, list[str]] = {}
        self._ancestry = Ancestry()
        self._graph = ""

    @overload
    def task(self, function: Function, /) -> Task:
        ...

    @overload
    def task(
        self,
        /,
        *,
        after: Task | str | Iterable[Task | str] = (),
        condition: Function | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        key: str | None = None,
    ) -> Callable[[Function], Task]:
        ...

    def task(
        self,
        function: Function | None = None,
        /,
        *,
        after: Task | str | Iterable[Task | str] = (),
        condition: Function | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        key: str | None = None,
    ) -> Task | Callable[[Function], Task]:
        """Add a task. It may only come `after` earlier ones, so the graph has no cycle."""

        def add(function: Function) -> Task:
            check_function(function, "a task")
            if condition is not None:
                check_function(condition, "a condition")
            name = check_text(key or getattr(function, "__name__", None), "task key", MAX_NAME)
            if name in self.tasks:
                raise InvalidInput(
                    f'workflow "{self.name}" already has a task "{name}": give this one a key='
                )
            listed = [after] if isinstance(after, str) or callable(after) else after
            before = tuple(dict.fromkeys(map(self.key_of, listed)))
            limit = None if timeout is None else seconds(timeout, "timeout")
            self.tasks[name] = Task(name, function, before, condition, check_retry(retry), limit)
            self.dependents[name] = []
            self._ancestry.add(name, before)
            for each in before:
                self.dependents[each].append(name)
            self._graph = ""
            return self.tasks[name]

        return add if function is None else add(function)

    @property
    def graph(self) -> str:
        """JSON: each task's key, and the keys that it comes after."""
        if not self._graph:
            self._graph = dumps({key: task.after for key, task in self.tasks.items()})
        return self._graph

    def key_of(self, task: object) -> str:
        key = task.key if isinstance(task, Task) else str(getattr(task, "__name__", task))
        found = self.tasks.get(key)
        if found is None or (isinstance(task, Task) and found is not task):
            hint = "" if found else suggestion(key, self.tasks)
            raise InvalidInput(f'"{key}" is not an earlier task of workflow "{self.name}"{hint}')
        return key

    def comes_after(self, key: str, earlier: str) -> bool:
        """Whether `key` depends on `earlier`, directly or through other tasks."""
        return self._ancestry.includes(key, earlier)

    def __repr__(self) -> str:
        return f"Workflow({self.name!r}, version={self.version!r})"
