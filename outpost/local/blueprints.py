"""Ready-made Codex jobs, filled in from a few named slots."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from outpost.local.confinement import check_cwd
from outpost.local.credentials import guard
from outpost.model.errors import InvalidInput
from outpost.triggers import Cron

_DAYS = {"once": "*", "daily": "*", "weekdays": "1-5", "weekly": "1"}
_TIME = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::00)?)? ?(am|pm)?")


class Slot(NamedTuple):
    name: str
    description: str
    default: str | None = None  # None makes the slot required.


class Filled(NamedTuple):
    schedule: str
    prompt: str
    cwd: str | None


@dataclass(frozen=True)
class Blueprint:
    name: str
    description: str
    slots: tuple[Slot, ...]
    prompt: str

    def fill(self, given: Mapping[str, str], time_zone: str, now: datetime) -> Filled:
        values = self._values(given)
        cwd = check_cwd(values["repo"], 'slot "repo"') if "repo" in values else None
        schedule = _schedule(values["time"], values["recurrence"], time_zone, now)
        return Filled(schedule, self.prompt.format_map(values), cwd)

    def to_json(self) -> dict[str, object]:
        slots = [slot._asdict() | {"required": slot.default is None} for slot in self.slots]
        return {"name": self.name, "description": self.description, "slots": slots}

    def _values(self, given: Mapping[str, str]) -> dict[str, str]:
        names = [slot.name for slot in self.slots]
        valid = f"the slots of {self.name} are {', '.join(names)}"
        for name, text in given.items():
            guard("a slot's name", str(name))
            if name not in names:
                raise InvalidInput(f'slot "{name!s:.60}" is unknown: {valid}')
            if not isinstance(text, str) or len(text) > 8000:
                raise InvalidInput(f'slot "{name}" must be text of at most 8,000 characters')
            guard(f'slot "{name}"', text)
        values = {}
        for slot in self.slots:
            if not (value := given.get(slot.name, "").strip() or slot.default):
                raise InvalidInput(
                    f'slot "{slot.name}" is missing: add --slot {slot.name}=...; {valid}'
                )
            values[slot.name] = value
        return values


def _when(recurrence: str) -> tuple[Slot, Slot]:
    return (
        Slot("time", "The time of day", "09:00"),
        Slot("recurrence", "once, daily, weekdays or weekly (on Monday)", recurrence),
    )


BLUEPRINTS = (
    Blueprint(
        "custom-reminder",
        "Writes a short reminder",
        (Slot("message", "What to be reminded of"), *_when("daily")),
        "Write a short reminder of the following. Run no commands and change nothing.\n\n{message}",
    ),
    Blueprint(
        "repo-health-check",
        "Reads a repository and reports what needs attention",
        (
            Slot("repo", "The repository's absolute path"),
            *_when("weekdays"),
            Slot("focus", "What to look at", "uncommitted work, tests, dependencies and TODOs"),
        ),
        "Check the health of the repository in the working directory, without changing it. "
        "Report what needs attention, most urgent first, with the file and a next step for each."
        "\n\nFocus on: {focus}",
    ),
)


def find_blueprint(name: str) -> Blueprint:
    for blueprint in BLUEPRINTS:
        if blueprint.name == name:
            return blueprint
    names = " or ".join(blueprint.name for blueprint in BLUEPRINTS)
    raise InvalidInput(f'blueprint "{name!s:.60}" is unknown: use {names}')


def _schedule(time: str, recurrence: str, time_zone: str, now: datetime) -> str:
    if recurrence.lower() not in _DAYS:
        raise InvalidInput(f'slot "recurrence" is "{recurrence:.60}": use {", ".join(_DAYS)}')
    hour, minute = _time_of_day(time)
    expression = f"{minute} {hour} * * {_DAYS[recurrence.lower()]}"
    if recurrence.lower() != "once":
        return expression
    daily = Cron(expression, time_zone, skipped_time="shift")
    return (daily.next(now) or now).astimezone(daily.zone).isoformat()


def _time_of_day(text: str) -> tuple[int, int]:
    if (match := _TIME.fullmatch(text.lower())) and (match[2] or match[3]):
        hour, minute = int(match[1]), int(match[2] or 0)
        if minute < 60 and hour in (range(1, 13) if match[3] else range(24)):
            return (hour % 12 + 12 * (match[3] == "pm") if match[3] else hour), minute
    raise InvalidInput(f'slot "time" is "{text:.60}", not a time of day: write "08:30" or "6pm"')
