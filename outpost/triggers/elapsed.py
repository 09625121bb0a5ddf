"""Triggers in elapsed time, which changes of the clocks do not affect."""

from datetime import UTC, datetime, timedelta
from typing import Any

from outpost.triggers.english import quantity, series
from outpost.triggers.trigger import Trigger, TriggerError, initialize, require_aware
from outpost.triggers.zones import load_zone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND
_LONGEST_INTERVAL = timedelta(days=3_650_000)


def _milliseconds(instant: datetime, field: str) -> int:
    require_aware(instant, field)
    return (instant - _EPOCH) // _MILLISECOND


def _slot(instant: datetime, field: str, time_zone: str) -> datetime:
    """`instant` in UTC, cut to the millisecond that a job id can carry."""
    try:
        slot = _EPOCH + _MILLISECOND * _milliseconds(instant, field)
        slot.astimezone(load_zone(time_zone))
    except OverflowError:
        raise TriggerError(f"{field} {instant.isoformat()} is outside the years 1-9999") from None
    return slot


def _stored(instant: datetime) -> str:
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _shown(instant: datetime, trigger: Trigger) -> str:
    local = instant.astimezone(trigger.zone)
    precision = "milliseconds" if local.microsecond else "seconds" if local.second else "minutes"
    return f"{local.time().isoformat(precision)} on {local.date()} ({trigger.time_zone})"


class Every(Trigger):
    """Fires at `start` and then after each `interval`, given in seconds or as a timedelta.

    Without `start` it counts from the Unix epoch, so replicas and restarts agree on the slots.
    `time_zone` does not move them: it is the zone in which they are shown.
    """

    __slots__ = ("_step", "_first")
    _step: int
    _first: int

    def __init__(
        self, interval: float | timedelta, start: datetime | None = None, time_zone: str = "UTC"
    ) -> None:
        if isinstance(interval, bool) or not isinstance(interval, int | float | timedelta):
            raise TriggerError(
                f"interval {interval!r} is not a duration: give seconds or a timedelta, "
                'or use parse_trigger("every 30m") for text'
            )
        seconds = interval.total_seconds() if isinstance(interval, timedelta) else interval
        if not 1 <= seconds <= _LONGEST_INTERVAL.total_seconds():
            raise TriggerError(
                f"interval of {seconds} seconds is out of range: "
                f"use at least 1 second and at most {_LONGEST_INTERVAL.days:,} days"
            )
        first = 0 if start is None else _milliseconds(_slot(start, "start", time_zone), "start")
        initialize(self, "zone", load_zone(time_zone))
        initialize(self, "_step", round(seconds * 1000))
        initialize(self, "_first", first)

    @property
    def interval(self) -> timedelta:
        return _MILLISECOND * self._step

    @property
    def start(self) -> datetime | None:
        """The first slot, or None when it counts from the Unix epoch."""
        return _EPOCH + _MILLISECOND * self._first if self._first else None

    def _slots_until(self, instant: datetime, field: str) -> int:
        elapsed = min(_milliseconds(instant, field), _LAST) - self._first
        return elapsed // self._step + 1 if elapsed >= 0 else 0

    def next(self, after: datetime) -> datetime | None:
        slot = self._first + self._slots_until(after, "after") * self._step
        return _EPOCH + _MILLISECOND * slot if slot <= _LAST else None

    def previous(self, at: datetime) -> datetime | None:
        passed = self._slots_until(at, "at")
        return _EPOCH + _MILLISECOND * (self._first + (passed - 1) * self._step) if passed else None

    def count(self, after: datetime, until: datetime) -> int:
        return max(self._slots_until(until, "until") - self._slots_until(after, "after"), 0)

    def describe(self) -> str:
        start = self.start
        return str(self).capitalize() + (f", starting at {_shown(start, self)}" if start else "")

    def to_json(self) -> dict[str, Any]:
        start = self.start
        return {
            "kind": "every",
            "interval_ms": self._step,
            "start": _stored(start) if start else None,
            "time_zone": self.time_zone,
        }

    def __str__(self) -> str:
        # Never in days: "every 2 days" is the calendar rule, which differs when clocks change.
        hours, rest = divmod(self._step, 3_600_000)
        minutes, rest = divmod(rest, 60_000)
        seconds = rest / 1000 if rest % 1000 else rest // 1000
        amounts = {"hour": hours, "minute": minutes, "second": seconds}
        parts = [quantity(amount, unit) for unit, amount in amounts.items() if amount]
        return "every " + (parts[0].removeprefix("1 ") if len(parts) == 1 else series(parts))

    def _arguments(self) -> tuple[float, datetime | None, str]:
        return self._step / 1000, self.start, self.zone.key


class Once(Trigger):
    """Fires once, at `at`. `time_zone` is the zone in which that slot is shown."""

    __slots__ = ("at",)
    at: datetime

    def __init__(self, at: datetime, time_zone: str = "UTC") -> None:
        initialize(self, "zone", load_zone(time_zone))
        initialize(self, "at", _slot(at, "at", time_zone))

    def _has_passed(self, instant: datetime, field: str) -> bool:
        require_aware(instant, field)
        return self.at <= instant

    def next(self, after: datetime) -> datetime | None:
        return None if self._has_passed(after, "after") else self.at

    def previous(self, at: datetime) -> datetime | None:
        return self.at if self._has_passed(at, "at") else None

    def count(self, after: datetime, until: datetime) -> int:
        return max(self._has_passed(until, "until") - self._has_passed(after, "after"), 0)

    def describe(self) -> str:
        return f"Once, at {_shown(self.at, self)}"

    def to_json(self) -> dict[str, Any]:
        return {"kind": "once", "at": _stored(self.at), "time_zone": self.time_zone}

    def __str__(self) -> str:
        return _stored(self.at)

    def _arguments(self) -> tuple[datetime, str]:
        return self.at, self.zone.key
