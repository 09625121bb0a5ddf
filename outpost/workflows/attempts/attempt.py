"""One try of a handler or a task, and the record of what it has started."""

from __future__ import annotations

import os
import sysconfig
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

if TYPE_CHECKING:
    from asyncio import Task
    from concurrent.futures import Future

    from outpost.workflows.attempts.asyncio_tasks import TaskRecord
    from outpost.workflows.attempts.steps import Steps
    from outpost.workflows.delivery import Interrupted

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_OUTPOST = __name__.partition(".")[0]


class Attempt:
    """Every job makes one, so what is rarely set has its default on the class."""

    function: Callable[..., Any]
    over = False  # it has failed or was cancelled, so no new step may begin
    must_stop = False  # at its next step, as when a task beside it has timed out
    closed = False  # what starts from here on is not this attempt's
    reads_cancelled = False  # its code looks at `ctx.cancelled`, and so will stop by itself
    harmed_shared = False  # a task was cancelled that later jobs may depend on
    # These two are remembered, since `gather(return_exceptions=True)` or a thread can swallow them.
    interruption: Interrupted | None = None
    fatal_error: Exception | None = None
    steps: Steps | None = None
    pools: frozenset[ref[Any]] = frozenset()  # of `multiprocessing`, to which it has given work

    def __init__(self) -> None:
        self.tasks: dict[Task[Any], TaskRecord] = {}
        self.threads: dict[ref[threading.Thread], bool] = {}  # whether the user's code started it
        self.pool_work: dict[Future[Any], str] = {}  # with the step that asked for it
        self.greenlets: set[Any] = set()

    def still_needs(self, step: str) -> bool:
        """Whether work for this step, or for none if it is "", may go on."""
        return not self.over or bool(self.steps and self.steps.is_in_flight(step))

    def is_users(self, module: Mapping[str, Any]) -> bool:
        """Whether code with these globals is the application's, and not a library's."""
        package = str(module.get("__name__")).partition(".")[0]
        if package == str(getattr(self.function, "__module__", "")).partition(".")[0]:
            return package != _OUTPOST
        path = str(module.get("__file__"))
        installed = "/site-packages/" in path or "/dist-packages/" in path
        return not (installed or package == _OUTPOST or path.startswith(_STANDARD_LIBRARY))


# The attempt that some code runs for, and the key of the step that it is in, or "".
Origin = tuple[Attempt, str]

context_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)
# A new thread gets no context variables. None stands for a pool's thread between two work items.
thread_origins: WeakKeyDictionary[threading.Thread, Origin | None] = WeakKeyDictionary()


def real_time() -> float:
    """For waits that must end also in a test that has frozen `time.monotonic`."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def latest_origin() -> Origin | None:
    return context_origin.get() or thread_origins.get(threading.current_thread())


def current_origin() -> Origin | None:
    """None outside an attempt, and in code that has outlived the attempt that started it."""
    origin = latest_origin()
    return origin if origin and not origin[0].closed else None


def _disown_in_fork() -> None:
    """A forked process has a copy of the record, in which nothing would ever end."""
    if origin := latest_origin():
        origin[0].closed = True


os.register_at_fork(after_in_child=_disown_in_fork)
