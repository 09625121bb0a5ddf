"""A trigger narrowed by a schedule's `start`, `end` and `exclude`."""

from collections.abc import Hashable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.instants import aware
from outpost.triggers import Trigger, trigger_from_json

MAX_EXCLUDED = 5000
_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1)


class Bounded(Trigger):
    """The slots of `when` from `start` to `end`, both included, except on excluded local dates."""

    __slots__ = ("when", "start", "end", "exclude")
    when: Trigger
    start: datetime | None
    end: datetime | None
    exclude: frozenset[date]

    def __init__(
        self, when: Trigger, start: datetime | None, end: datetime | None, exclude: frozenset[date]
    ) -> None:
        for name, value in zip(self.__slots__, (when, start, end, exclude), strict=True):
            object.__setattr__(self, name, value)
        object.__setattr__(self, "zone", when.zone)

    def next(self, after: datetime) -> datetime | None:
        slot = self.when.next(after)
        if slot and self.start and slot < self.start:
            slot = self.when.next(self.start - _TICK)
        while slot and (day := self._day(slot)) in self.exclude:
            slot = self.when.next(max(slot, _midnight(day + _DAY, self) - _TICK))
        return None if slot and self.end and slot > self.end else slot

    def previous(self, at: datetime) -> datetime | None:
        slot = self.when.previous(at)
        if slot and self.end and slot > self.end:
            slot = self.when.previous(self.end)
        while slot and (day := self._day(slot)) in self.exclude:
            slot = self.when.previous(min(slot, _midnight(day, self)) - _TICK)
        return None if slot and self.start and slot < self.start else slot

    def count(self, after: datetime, until: datetime) -> int:
        after, until = self._clamped(after, until)
        if after >= until:
            return 0
        total = self.when.count(after, until)
        first, last = self._day(after), self._day(until)
        for day in self.exclude:
            if first <= day <= last:
                low = max(after, _midnight(day, self) - _TICK)
                high = min(until, _midnight(day + _DAY, self) - _TICK)
                total -= self.when.count(low, high) if low < high else 0
        return total

    def skipped_times(self, after: datetime, until: datetime) -> list[datetime]:
        after, until = self._clamped(after, until)
        skipped = self.when.skipped_times(after, until) if after < until else []
        return [wall for wall in skipped if wall.date() not in self.exclude]

    def local_time(self, slot: datetime) -> datetime | None:
        return self.when.local_time(slot)

    def describe(self) -> str:
        parts = [self.when.describe()]
        for word, bound in (("from", self.start), ("until", self.end)):
            if bound:
                parts.append(f"{word} {bound.astimezone(self.zone):%Y-%m-%d %H:%M}")
        if len(self.exclude) > 3:
            parts.append(f"except on {len(self.exclude)} dates")
        elif self.exclude:
            parts.append("except on " + ", ".join(map(str, sorted(self.exclude))))
        return ", ".join(parts)

    def to_json(self) -> dict[str, Any]:
        return {
            "within": self.when.to_json(),
            "start": self.start and self.start.isoformat(),
            "end": self.end and self.end.isoformat(),
            "exclude": sorted(map(str, self.exclude)),
        }

    def _arguments(self) -> tuple[Hashable, ...]:
        return self.when, self.start, self.end, self.exclude

    def _day(self, instant: datetime) -> date:
        return instant.astimezone(self.zone).date()

    def _clamped(self, after: datetime, until: datetime) -> tuple[datetime, datetime]:
        return (
            max(after, self.start - _TICK) if self.start else after,
            min(until, self.end) if self.end else until,
        )


def bounded(when: Trigger, start: object, end: object, exclude: object) -> Trigger:
    """`when` itself if nothing narrows it. A date as a bound covers that whole local day."""
    if start is None and end is None and not exclude:
        return when
    if type(start) is date:
        start = _midnight(start, when)
    if type(end) is date:
        end = datetime.combine(end, time.max, when.zone)
    first = None if start is None else aware(start, "start")
    last = None if end is None else aware(end, "end")
    if first and last and last < first:
        raise InvalidInput(f"end {last.isoformat()} is before start {first.isoformat()}")
    return Bounded(when, first, last, _dates(exclude))


def slots_from_json(stored: dict[str, Any]) -> Trigger:
    if "within" not in stored:
        return trigger_from_json(stored)
    start, end = (
        stored[each] and datetime.fromisoformat(stored[each]) for each in ("start", "end")
    )
    return bounded(trigger_from_json(stored["within"]), start, end, stored["exclude"])


def _midnight(day: date, trigger: Trigger) -> datetime:
    return datetime.combine(day, time.min, trigger.zone).astimezone(UTC)


def _dates(exclude: object) -> frozenset[date]:
    if isinstance(exclude, str | date):
        exclude = [exclude]
    if exclude and not isinstance(exclude, Iterable):
        raise InvalidInput(f"exclude must be a list of dates, not {exclude!r}")
    days: set[date] = set()
    given: Iterable[Any] = exclude if isinstance(exclude, Iterable) else ()
    for count, day in enumerate(given):
        if count == MAX_EXCLUDED:
            raise InvalidInput(f"exclude has more than {MAX_EXCLUDED:,} dates")
        try:
            value = day if type(day) is date else date.fromisoformat(day.strip())
        except (AttributeError, ValueError):
            raise InvalidInput(
                f"exclude holds {day!r}: give dates, such as date(2026, 12, 25) or '2026-12-25'"
            ) from None
        days.add(value)
    return frozenset(day for day in days if 1970 <= day.year < date.max.year)
