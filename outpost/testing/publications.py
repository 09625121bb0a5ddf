"""What schedules would publish, worked out with no Redis."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.instants import aware, to_ms
from outpost.model.names import check_text, default_run_id, slot_job_id
from outpost.model.rq_call import RqCall
from outpost.model.schedule import Schedule, by_name
from outpost.model.values import MAX_INPUT, encode
from outpost.operations.detail import next_slots

MAX_PUBLICATIONS = 1_000_000
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Publication:
    """`slot` is in the schedule's zone, `due` adds its jitter, and `input` went through JSON."""

    schedule: str
    slot: datetime
    due: datetime
    job_id: str
    run_id: str
    handler: str | RqCall
    queue: str
    input: Any


def publications(
    schedules: Iterable[Schedule], start: datetime, end: datetime
) -> list[Publication]:
    """The jobs for the slots from `start` up to but not including `end`, in order of time."""
    after, until = aware(start, "start") - _TICK, aware(end, "end") - _TICK
    if until < after:
        raise InvalidInput(f"end {end.isoformat()} is before start {start.isoformat()}")
    enabled = [each for each in by_name(schedules).values() if each.enabled]
    counts = [each.slots.count(after, until) for each in enabled]
    if sum(counts) > MAX_PUBLICATIONS:
        raise InvalidInput(
            f"that range holds {sum(counts):,} slots; the limit is {MAX_PUBLICATIONS:,}"
        )
    found = [
        _publication(schedule, slot)
        for schedule, count in zip(enabled, counts, strict=True)
        for slot in next_slots(schedule.slots, after, count)
    ]
    # Not by the datetimes, which within one zone compare by the wall clock.
    return sorted(found, key=lambda each: (to_ms(each.slot), each.schedule))


def _publication(schedule: Schedule, slot: datetime) -> Publication:
    name, ms, zone = schedule.name, to_ms(slot), schedule.when.zone
    local, run_id, value = slot.astimezone(zone), schedule.run_id, schedule.input
    return Publication(
        name,
        local,
        (slot + timedelta(milliseconds=schedule.jitter_ms(ms))).astimezone(zone),
        slot_job_id(name, ms),
        check_text(run_id(local), "run_id")
        if callable(run_id)
        else run_id or default_run_id(name, ms),
        schedule.handler,
        schedule.queue,
        json.loads(encode(value(local) if callable(value) else value, "input", MAX_INPUT)),
    )
