"""A workflow's run, task by task."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from outpost.model.entry import Entry
from outpost.model.errors import NotFound
from outpost.model.extent import TooDeep
from outpost.model.instants import from_ms
from outpost.model.names import check_text
from outpost.model.values import KIB, decode
from outpost.store import history, runs
from outpost.store.results import abridge
from outpost.store.runs import SavedTask
from outpost.store.store import Store

MAX_RESULT_SHOWN = 64 * KIB


@dataclass(frozen=True, slots=True)
class StepDetail:
    key: str
    result: Any
    result_omitted: bool


@dataclass(frozen=True, slots=True)
class TaskDetail:
    """`status` is pending, running, waiting (until `retry_at`), finished, skipped or failed.

    `level` is the length of the longest chain of tasks before it. Steps go when a task finishes.
    """

    key: str
    after: tuple[str, ...]
    level: int
    status: str
    attempts: int
    started_at: datetime | None
    finished_at: datetime | None
    duration: float | None
    retry_at: datetime | None
    reason: str | None
    error: str | None
    traceback: str | None
    result: Any
    result_omitted: bool
    steps: tuple[StepDetail, ...]


@dataclass(frozen=True, slots=True)
class RunDetail:
    """`status` is running, finished, failed, or unfinished if no job is running it now.

    `job_id` is the last job that worked on it. A task comes after those that it depends on.
    """

    run_id: str
    workflow: str
    version: str
    status: str
    input: Any
    created_at: datetime
    updated_at: datetime
    job_id: str
    job: Entry | None
    tasks: tuple[TaskDetail, ...]


def inspect(store: Store, run_id: str, *, max_result: int = MAX_RESULT_SHOWN) -> RunDetail:
    """A result of more than `max_result` characters is omitted."""
    fields = dict(runs.read_fields(store, check_text(run_id, "run id")))
    status = runs.status_of(store, run_id)
    if status is None or "workflow" not in fields:
        raise NotFound(
            f'there is no run "{run_id}". Only a workflow has one, from when its job first starts'
        )
    running = json.loads(fields.get("running", "{}")) if status == "running" else {}
    steps: defaultdict[str, list[StepDetail]] = defaultdict(list)
    for name, text in sorted(fields.items()):
        if name.startswith(runs.STEP):
            task, _, key = name.removeprefix(runs.STEP).partition("\n")
            # The first character tells whether the step was awaited.
            steps[task].append(StepDetail(key, *_result(text[1:], max_result)))
    tasks: dict[str, TaskDetail] = {}
    for key, after in json.loads(fields["graph"]).items():
        packed = fields.get(runs.TASK + key)
        saved = SavedTask.unpack(packed) if packed else SavedTask("pending")
        if key in running and saved.status != "finished":
            saved = SavedTask("running", saved.attempts + 1, running[key])
        failed = saved.status in ("failed", "waiting")
        result, omitted = _result(saved.result, max_result)
        tasks[key] = TaskDetail(
            key=key,
            after=tuple(after),
            level=max((tasks[each].level + 1 for each in after), default=0),
            status=saved.status,
            attempts=saved.attempts,
            started_at=_instant(saved.started),
            finished_at=_instant(saved.finished),
            duration=(saved.finished - saved.started) / 1000 if saved.finished else None,
            retry_at=_instant(saved.retry_at),
            reason=None if failed else saved.reason or None,
            error=saved.reason if failed else None,
            traceback=saved.traceback or None,
            result=result,
            result_omitted=omitted,
            steps=tuple(steps[key]),
        )
    return RunDetail(
        run_id=run_id,
        workflow=fields["workflow"],
        version=fields["version"],
        status=status,
        input=_input(fields["input"]),
        created_at=from_ms(int(fields["created"])),
        updated_at=from_ms(int(fields["updated"])),
        job_id=fields["job"],
        job=history.job(store, fields["job"]),
        tasks=tuple(tasks.values()),
    )


def _result(text: str, limit: int) -> tuple[Any, bool]:
    if len(text) <= limit:
        with suppress(TooDeep):
            return decode(text), False
    return None, True


def _input(text: str) -> Any:
    try:
        return decode(text)
    except TooDeep:
        return abridge(text)


def _instant(ms: int) -> datetime | None:
    return from_ms(ms) if ms else None
