"""A run's saved state, as the job that owns it sees it."""

import threading
import time
from collections.abc import Mapping
from functools import partial

import structlog

from outpost.model.errors import InvalidInput
from outpost.model.values import MAX_RUN, canonical, describe_size, digest, dumps
from outpost.store import runs
from outpost.store.leases import STALE_AFTER, Standing, new_token
from outpost.store.outages import persist
from outpost.store.runs import SavedTask
from outpost.store.store import Argument, Store
from outpost.workflows.attempts.timers import persist_with_timers_paused
from outpost.workflows.delivery import Delivery, LeaseLost, Postponed
from outpost.workflows.workflow import Workflow

_BUSY_WAIT_MS = 1000
_FIELDS_A_CALL = 500
_DONE = ("finished", "skipped")

log = structlog.get_logger()


class Checkpoint:
    """Creating one takes the run. `finished` tells that nothing is left to do."""

    def __init__(self, workflow: Workflow, delivery: Delivery) -> None:
        self._delivery = delivery
        claim = delivery.claim
        identity = runs.Identity(workflow.name, workflow.version, digest(canonical(claim.input)))
        opened = persist(
            partial(runs.open_run, delivery.held, claim, identity, workflow.graph, new_token())
        )
        if opened.status == "lost":
            raise LeaseLost
        if opened.status == "busy":
            raise Postponed(_BUSY_WAIT_MS, f'job "{opened.other_job}" is running this run')
        self.finished = opened.status == "finished"
        self.by_same_job = opened.by_same_job
        # A new job, or a new attempt of a failed one, gives each task all its attempts again.
        self.continued = opened.by_same_job and opened.status == "running" and not opened.reset
        # In a run that 0.1.0 began, a provider may already have seen the task's key for a step.
        self.keys_per_step = opened.keys_per_step
        self.cancelled = False
        self.closed = False
        self.tasks: dict[str, SavedTask] = {}
        self._steps: dict[str, dict[str, str]] = {}
        # The keys of the steps that earlier attempts saved, for each task that has reused none.
        self._unused: dict[str, set[str]] = {}
        self._writes: list[Argument] = []
        self._deletes: list[str] = []
        self._progress = False  # whether `_writes` holds a task that is done
        self._size = 0
        self._lock = threading.Lock()
        self._offset = opened.now - time.monotonic() * 1000
        if opened.status != "new" and (self.by_same_job or not self.finished):
            stale = self._load()
            if opened.reset:
                self._delete([*stale, runs.RESET])

    def now(self) -> int:
        """Redis's clock, so that a wait means the same to the next worker."""
        return int(time.monotonic() * 1000 + self._offset)

    def reserve(self, text: str, what: str) -> None:
        size = _bytes(text)
        with self._lock:
            if self._size + size > MAX_RUN:
                raise InvalidInput(
                    f"{what} would take the run past its limit of {describe_size(MAX_RUN)}. "
                    "Store the data elsewhere and return a reference to it"
                )
            self._size += size

    def note(self, key: str, task: SavedTask) -> None:
        """Remember a task's state, to be written by the next `save`."""
        self.tasks[key] = task
        if task.status == "waiting" and key in self._steps:
            self._unused[key] = set(self._steps[key])
        self._writes += (runs.TASK + key, task.pack())
        self._progress |= task.status in _DONE
        if task.status == "finished" and (steps := self._steps.pop(key, None)):
            unused = self._unused.pop(key, set())
            if 0 < len(unused) < len(steps):
                # Either it chose other work this time, or it repeated the same under new keys.
                log.warning("saved_steps_unused", task=key, count=len(unused), example=min(unused))
            self._deletes += (runs.step_field(key, step) for step in steps)
            with self._lock:
                self._size -= sum(map(_bytes, steps.values()))

    def save(self, running: Mapping[str, int], status: str = "") -> None:
        """One call saves what has ended and names what runs next."""
        held, writes, deletes = self._delivery.held, self._writes, self._deletes
        progress = self._progress
        self._writes, self._deletes, self._progress = [], [], False
        while len(writes) > 2 * _FIELDS_A_CALL:
            self._write(held, writes[: 2 * _FIELDS_A_CALL], [])
            del writes[: 2 * _FIELDS_A_CALL]
        writes += ("running", dumps(running))
        if status:
            writes += ("status", status, "updated", self.now())
        # Steps go only after their task's result is safe.
        self._write(held, writes, deletes[:_FIELDS_A_CALL], progress)
        if len(deletes) > _FIELDS_A_CALL:
            self._delete(deletes[_FIELDS_A_CALL:])

    @property
    def has_unsaved(self) -> bool:
        return bool(self._writes)

    def has_steps(self, task: str) -> bool:
        return task in self._steps

    def step(self, task: str, key: str) -> str | None:
        if key in self._unused.get(task, ()):
            self._unused.pop(task, None)
        return self._steps.get(task, {}).get(key)

    def save_step(self, task: str, key: str, text: str) -> None:
        self.reserve(text, f'step "{key}"')
        self.replace_step(task, key, text)

    def replace_step(self, task: str, key: str, text: str) -> None:
        """With a text of the size that was reserved for it."""
        self._write(self._delivery.store, [runs.step_field(task, key), text], [], progress=True)
        self._steps.setdefault(task, {})[key] = text

    def _delete(self, names: list[str]) -> None:
        for start in range(0, len(names), _FIELDS_A_CALL):
            self._write(self._delivery.held, [], names[start : start + _FIELDS_A_CALL])

    def _write(
        self, store: Store, fields: list[Argument], delete: list[str], progress: bool = False
    ) -> None:
        if self.closed:  # a thread that outlived its delivery
            raise LeaseLost
        claim, began = self._delivery.claim, time.monotonic()
        standing = persist_with_timers_paused(
            lambda: runs.save(store, claim, fields, delete, progress)
        )
        if time.monotonic() - began > STALE_AFTER:
            standing = persist_with_timers_paused(lambda: runs.save(store, claim, ()))
        if standing is Standing.LOST:
            raise LeaseLost
        self.cancelled = standing is Standing.CANCELLED

    def _load(self) -> list[str]:
        """Returns the fields of the tasks that an earlier attempt left failed or waiting."""
        held, run_id = self._delivery.held, self._delivery.claim.run_id
        stale = []
        for name, value in persist(lambda: dict(runs.read_fields(held, run_id))).items():
            if name.startswith(runs.STEP):
                task, key = runs.split_step_field(name)
                self._steps.setdefault(task, {})[key] = value
                self._unused.setdefault(task, set()).add(key)
                self._size += _bytes(value)
            elif name.startswith(runs.TASK):
                saved = SavedTask.unpack(value)
                if self.continued or saved.status in _DONE:
                    self.tasks[name.removeprefix(runs.TASK)] = saved
                    self._size += _bytes(saved.result)
                else:
                    stale.append(name)
        return stale


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
