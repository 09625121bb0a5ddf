"""What a handler or a task is given."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import structlog
from structlog.typing import FilteringBoundLogger

from outpost.model.errors import InvalidInput
from outpost.model.instants import from_ms
from outpost.store.one_off import publish_fenced
from outpost.triggers import load_zone
from outpost.workflows.attempts.attempt import Attempt
from outpost.workflows.attempts.timers import persist_with_timers_paused
from outpost.workflows.delivery import Delivery, Interrupted, LeaseLost

if TYPE_CHECKING:
    from outpost.workflows.workflow import Task


class Context:
    """`attempt` counts from 1. `schedule` is the schedule's name, or None for a one-off job."""

    def __init__(self, delivery: Delivery, attempt: int) -> None:
        self._delivery = delivery
        self._attempt = Attempt()
        self.attempt = attempt

    @property
    def job_id(self) -> str:
        return self._delivery.claim.job_id

    @property
    def run_id(self) -> str:
        return self._delivery.claim.run_id

    @property
    def handler(self) -> str:
        return self._delivery.claim.handler

    @property
    def schedule(self) -> str | None:
        return self._delivery.claim.schedule

    @cached_property
    def input(self) -> Any:
        return json.loads(self._delivery.claim.input)

    @property
    def slot(self) -> datetime:
        """In the trigger's zone. A one-off job's is its `at`, or else when it was published."""
        claim = self._delivery.claim
        return from_ms(claim.slot).astimezone(load_zone(claim.time_zone))

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """Bound to the job, so that it also names it from threads that the handler starts."""
        logger: FilteringBoundLogger = structlog.get_logger(**self._delivery.claim.labels())
        return logger

    @property
    def cancelled(self) -> bool:
        """Whether the job was cancelled. Its process is killed a few seconds later."""
        self._attempt.reads_cancelled = True
        return self._is_cancelled()

    @property
    def idempotency_key(self) -> str:
        """The same in every retry and resume of this job, task or step, and unlike any other's."""
        return hashlib.blake2b(json.dumps(self._scope()).encode(), digest_size=16).hexdigest()

    def checkpoint(self) -> None:
        """Stop here if the job was cancelled or the worker is stopping.

        In the second case the job is delivered again, so call it only where that is safe.
        """
        if self._delivery.watch.stopping or self._attempt.must_stop or self._is_cancelled():
            self._interrupt(Interrupted())

    def publish(self, **job: Any) -> bool:
        """Publish a one-off job, with the arguments of `Queue.publish`."""
        store, lease = self._delivery.store, self._delivery.claim.lease
        is_new = persist_with_timers_paused(lambda: publish_fenced(store, lease, job))
        if is_new is None:
            self._interrupt(LeaseLost())
        return is_new

    def result(self, task: Task | str) -> Any:
        """The result of a task that this one comes after."""
        raise InvalidInput("ctx.result is only for the tasks of a Workflow")

    def step(self, key: str, function: Callable[[], Any]) -> Any:
        """Call `function` once in this run, and return its result from then on.

        If it is async, or returns an awaitable, await the step.
        """
        raise InvalidInput("ctx.step needs a checkpoint: make this handler a task of a Workflow")

    def _is_cancelled(self) -> bool:
        return self._delivery.watch.cancelled

    def _interrupt(self, stop: Interrupted) -> NoReturn:
        self._attempt.interruption = stop
        raise stop

    def _scope(self) -> tuple[str, ...]:
        return (self.job_id,)
