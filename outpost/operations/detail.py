"""Everything about one schedule, except its alert and ping URLs."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from outpost.model.bounds import Bounded
from outpost.model.definition import Definition
from outpost.model.entry import Status
from outpost.model.instants import from_ms, seconds
from outpost.model.retry import Retry
from outpost.model.schedule import Overlap
from outpost.operations.lookup import find_schedule
from outpost.operations.overview import ScheduleSummary, summarize
from outpost.store import history, survey
from outpost.store.store import Store
from outpost.triggers import Trigger


@dataclass(frozen=True, slots=True)
class Policies:
    """`max_late_ms` is None for the scheduler's own, or "inf". `alerts` counts the URLs."""

    run_id: str | None
    input: Any
    code_only: tuple[str, ...]
    overlap: Overlap
    timeout: float
    jitter: float
    max_late_ms: float | str | None
    retry: Retry | None
    start: datetime | None
    end: datetime | None
    exclude: tuple[date, ...]
    keep: int
    alerts: int
    ping: bool


@dataclass(frozen=True, slots=True)
class Spread:
    """Seconds."""

    mean: float
    median: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True)
class Statistics:
    """`totals` and `success_rate` cover the schedule's life, and the spreads its kept entries.

    `success_rate` is the share of successes among successes, failures, partial runs and misses.
    """

    totals: dict[Status, int]
    success_rate: float | None
    entries: int
    duration: Spread | None
    lateness: Spread | None


@dataclass(frozen=True, slots=True)
class ScheduleDetail(ScheduleSummary):
    """`policies` is None if the definition cannot be read."""

    policies: Policies | None
    next_slots: tuple[datetime, ...]
    statistics: Statistics


def show(store: Store, name: str, *, domain: str | None = None, slots: int = 5) -> ScheduleDetail:
    held = find_schedule(store, name, domain)
    summary = summarize(store, held)
    policies, upcoming = None, []
    if summary.state != "unreadable":
        definition = held.load()
        policies = _policies(definition, json.loads(survey.notify_record(store, name) or "{}"))
        if summary.state != "retired":
            upcoming = next_slots(definition.schedule.slots, from_ms(store.time()), slots)
    return ScheduleDetail(
        **{field: getattr(summary, field) for field in ScheduleSummary.__dataclass_fields__},
        policies=policies,
        next_slots=tuple(upcoming),
        statistics=statistics(store, name),
    )


def statistics(store: Store, name: str) -> Statistics:
    totals = survey.totals(store, name)
    entries = [*history.packed_ended(store, name)]
    tried = totals["success"] + totals["partial"] + totals["failed"] + totals["missed"]
    ran = [entry for entry in entries if entry.slots == 1 and entry.started]
    return Statistics(
        totals,
        totals["success"] / tried if tried else None,
        len(entries),
        _spread(entry.finished - entry.started for entry in ran if entry.finished),
        # A backfill is late by design.
        _spread(entry.started - entry.slot for entry in ran if entry.origin != "backfill"),
    )


def next_slots(trigger: Trigger, after: datetime, count: int) -> list[datetime]:
    slots: list[datetime] = []
    while len(slots) < count and (slot := trigger.next(slots[-1] if slots else after)):
        slots.append(slot)
    return slots


def _policies(definition: Definition, notify: dict[str, Any]) -> Policies:
    schedule = definition.schedule
    bounds = schedule.slots if isinstance(schedule.slots, Bounded) else None
    return Policies(
        run_id=schedule.run_id if isinstance(schedule.run_id, str) else None,
        input=schedule.input,
        code_only=definition.code_only,
        overlap=schedule.overlap,
        timeout=seconds(schedule.timeout, "timeout"),
        jitter=seconds(schedule.jitter, "jitter", zero=True),
        max_late_ms="inf" if schedule.max_late_ms == math.inf else schedule.max_late_ms,
        retry=schedule.retry,
        start=bounds.start if bounds else None,
        end=bounds.end if bounds else None,
        exclude=tuple(sorted(bounds.exclude)) if bounds else (),
        keep=schedule.keep,
        alerts=len(notify.get("alerts", ())),
        ping=bool(notify.get("ping_url")),
    )


def _spread(milliseconds: Iterable[int]) -> Spread | None:
    values = sorted(value / 1000 for value in milliseconds)
    if not values:
        return None
    median, p95 = (values[math.ceil(len(values) * share) - 1] for share in (0.5, 0.95))
    return Spread(round(sum(values) / len(values), 3), median, p95, values[-1])
