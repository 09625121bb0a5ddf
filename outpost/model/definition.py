"""A schedule as Redis holds it: JSON that every process can read, with no functions or secrets."""

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from outpost.model.bounds import Bounded, slots_from_json
from outpost.model.errors import InvalidInput
from outpost.model.extent import exempt_from_depth
from outpost.model.names import DEFAULT_DOMAIN, DEFAULT_QUEUE
from outpost.model.retry import Retry
from outpost.model.rq_call import RqCall
from outpost.model.schedule import DEFAULT_KEEP, DEFAULT_TIMEOUT, Schedule
from outpost.model.values import dumps
from outpost.triggers import Trigger

Source = Literal["code", "stored"]

# Only what differs from these is written.
_DEFAULTS: dict[str, Any] = {
    "queue": DEFAULT_QUEUE,
    "timeout": DEFAULT_TIMEOUT,
    "overlap": "allow",
    "jitter": 0,
    "keep": DEFAULT_KEEP,
    "description": "",
    "enabled": True,
    "domain": DEFAULT_DOMAIN,
}


@dataclass(frozen=True, slots=True)
class Definition:
    """`schedule` lacks what `code_only` names: the fields that only its module can supply."""

    schedule: Schedule
    source: Source
    code_only: tuple[str, ...] = ()


def code_only_fields(schedule: Schedule) -> list[str]:
    fields = [name for name in ("run_id", "input") if callable(getattr(schedule, name))]
    return [*fields, "handler"] if isinstance(schedule.handler, RqCall) else fields


def dump_definition(schedule: Schedule, source: Source) -> str:
    """Two lines: the slots, which many schedules share, and the rest."""
    code_only = code_only_fields(schedule)
    if code_only and source == "stored":
        raise InvalidInput(
            f'schedule "{schedule.name}" cannot be stored: its {code_only[0]} must be data, '
            "not a function or an RqCall. Declare it in a module instead"
        )
    handler = schedule.handler
    fields = {
        "source": source,
        "handler": handler.function if isinstance(handler, RqCall) else handler,
    }
    rest: dict[str, Any] = {
        name: value
        for name, default in _DEFAULTS.items()
        if (value := getattr(schedule, name)) != default
    }
    for name in ("run_id", "input"):
        if (value := getattr(schedule, name)) is not None and name not in code_only:
            rest[name] = value
    if schedule.max_late_ms is not None:
        rest["max_late_ms"] = "inf" if math.isinf(schedule.max_late_ms) else schedule.max_late_ms
    if schedule.retry:
        rest["retry"] = schedule.retry.to_json()
    if code_only:
        rest["code_only"] = code_only
    try:
        return f"{dump_slots(schedule.slots)}\n{dumps(fields | rest)}".encode().decode()
    except UnicodeError as error:
        raise InvalidInput(f'schedule "{schedule.name}" holds invalid text: {error}') from None


def load_definition(name: str, text: bytes | str, notify: bytes | None = None) -> Definition:
    try:
        slots_text, _, rest = (text if isinstance(text, str) else text.decode()).partition("\n")
        fields = json.loads(rest)
        if notify:
            fields |= json.loads(notify)
        when = load_slots(slots_text)
        if isinstance(when, Bounded):
            fields |= {"start": when.start, "end": when.end, "exclude": when.exclude}
            when = when.when
        if "retry" in fields:
            fields["retry"] = Retry(**fields["retry"])
        if fields.get("max_late_ms") == "inf":
            fields["max_late_ms"] = math.inf
        source, code_only = fields.pop("source"), tuple(fields.pop("code_only", ()))
        try:
            schedule = Schedule(name, when, **fields)
        except InvalidInput:
            fields["input"] = exempt_from_depth(fields.get("input"))
            schedule = Schedule(name, when, **fields)
        return Definition(schedule, source, code_only)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InvalidInput(f'the definition of "{name}" cannot be read: {error}') from None


def dump_notify(schedule: Schedule) -> str:
    """The alert and ping URLs, kept apart from the definition. Empty if there are none."""
    if not (schedule.alerts or schedule.ping_url):
        return ""
    return json.dumps({"alerts": schedule.alerts, "ping_url": schedule.ping_url})


@lru_cache(maxsize=4096)
def dump_slots(slots: Trigger) -> str:
    return json.dumps(slots.to_json(), separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=4096)
def load_slots(text: str) -> Trigger:
    return slots_from_json(json.loads(text))
