"""A domain file that has been read, and what follows from it without a database."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from outpost.domains.moments import Offset, as_instant, parse_moment, parse_offset
from outpost.domains.problems import Problems, Where, unknown
from outpost.domains.specs import ActionSpec, DomainSpec, ScheduleSpec
from outpost.model.errors import NotFound
from outpost.triggers import Trigger, load_zone, parse_trigger

# The built-in schedule that delivers what is left in the outbox.
OUTBOX = "_outbox"


@dataclass(frozen=True)
class Stage:
    """One action of a schedule: a tier, or the whole of a schedule that has none."""

    where: Where
    spec: ActionSpec
    tag: str = ""
    # How long before the record's date it fires. None in a recurring schedule.
    lead: Offset | None = None


@dataclass(frozen=True)
class Domain:
    file: str
    folder: Path
    home: Path
    spec: DomainSpec
    lines: dict[Where, int]

    def problems(self) -> Problems:
        return Problems(self.file, self.lines)

    def full_name(self, schedule: str) -> str:
        return f"{self.spec.name}.{schedule}"

    def schedule_name(self, given: str) -> str:
        """The name in the file, from that or from the engine's name."""
        for name in (given, given.removeprefix(self.full_name(""))):
            if name in self.spec.schedules or name == OUTBOX:
                return name
        raise NotFound(unknown("schedule", given, self.spec.schedules))

    def table_name(self, resource: str) -> str:
        return self.spec.resources[resource].table or snake_case(resource)

    def zone(self, schedule: ScheduleSpec | None = None) -> ZoneInfo:
        return load_zone((schedule and schedule.time_zone) or self.spec.time_zone)

    def start(self, schedule: ScheduleSpec) -> datetime | None:
        if schedule.start_at is None:
            return None
        return as_instant(parse_moment(schedule.start_at), self.zone(schedule))

    def heartbeat(self, schedule: ScheduleSpec | None = None) -> Trigger:
        interval = self.spec.heartbeat.strip().lower().removeprefix("every ")
        unit = "s" if interval.isdecimal() else ""
        return parse_trigger(f"every {interval}{unit}", self.zone(schedule).key)

    def trigger(self, schedule: ScheduleSpec) -> Trigger:
        if schedule.recurrence is None:
            return self.heartbeat(schedule)
        start: date | None = self.start(schedule)
        return parse_trigger(schedule.recurrence, self.zone(schedule).key, start)

    def stages(self, name: str) -> list[Stage]:
        """Earliest first."""
        schedule = self.spec.schedules[name]
        where = ("schedules", name)
        if not schedule.relative:
            return [Stage(where, schedule)]
        if not schedule.tiers:
            return [Stage(where, schedule, "offset", -parse_offset(schedule.offset or "0"))]
        tiers = sorted(enumerate(schedule.tiers), key=lambda each: -(each[1].days_until or 0))
        return [
            Stage(
                (*where, "tiers", position),
                tier,
                tier.tag or str(tier.days_until),
                Offset(days=tier.days_until or 0),
            )
            for position, tier in tiers
        ]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
