"""The search shared by every trigger that fires at local times of day on local dates.

It finds a wall-clock time first and only then asks the zone for its instant. A time that occurs
twice fires at its first occurrence; one that does not occur is dropped, or moved to the gap's end.
"""

from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from outpost.triggers.days import LAST_DAY, Days
from outpost.triggers.trigger import Trigger, initialize, require_aware
from outpost.triggers.zones import Gap, clock_change, first_instant, gaps, load_zone

SkippedTime = Literal["skip", "shift"]

# Year, day (an ordinal) and minute of the day. Minute -1 is before the day's first.
Position = tuple[int, int, int]

_TICK = timedelta(microseconds=1)
_MINUTE = timedelta(minutes=1)
_ORIGIN = datetime.min.replace(tzinfo=UTC)
# Labelled UTC so that subtracting the zone's offset gives the instant with no conversion.
_TIMES_OF_DAY = [time(minute // 60, minute % 60, 0, 0, UTC) for minute in range(1440)]
_SECOND_OCCURRENCES = [time_of_day.replace(fold=1) for time_of_day in _TIMES_OF_DAY]
_combine = datetime.combine
_date_of = date.fromordinal


def _position(wall: datetime) -> Position:
    return wall.year, wall.toordinal(), wall.hour * 60 + wall.minute


def _reached(zone: ZoneInfo, instant: datetime, field: str) -> Position:
    """The latest minute that the zone's clocks have shown by `instant`."""
    try:
        if type(instant) is not datetime or instant.tzinfo is not UTC:
            require_aware(instant, field)
            # Through UTC, since astimezone leaves a time in its own zone as it is, even in a gap.
            instant = instant.astimezone(UTC)
        local = instant.astimezone(zone)
    except OverflowError:
        return _reached_at_calendar_edge(zone, instant)
    if local.fold:
        # Clocks went back, so they have already shown the rest of the repeated stretch.
        change = clock_change(zone, local.replace(fold=0).astimezone(UTC), instant)
        local = (change - _TICK).astimezone(zone)
    return local.year, local.toordinal(), local.hour * 60 + local.minute


def _reached_at_calendar_edge(zone: ZoneInfo, instant: datetime) -> Position:
    # Slots are in UTC, so there are none outside its range, whatever the local date.
    elapsed = min(max(instant - _ORIGIN, -_TICK), datetime.max - datetime.min)
    elapsed += zone.utcoffset(instant) or timedelta(0)
    if elapsed.days < 0:
        return MINYEAR, 1, -1
    if elapsed.days >= LAST_DAY:
        return MAXYEAR, LAST_DAY, 1439
    return _position(_ORIGIN + elapsed)


class WallClockTrigger(Trigger):
    __slots__ = ("_days", "_times", "skipped_time")
    _days: Days
    _times: int  # One bit for each minute of the day.
    skipped_time: SkippedTime

    def __init__(self, days: Days, times: int, time_zone: str, skipped_time: SkippedTime) -> None:
        initialize(self, "zone", load_zone(time_zone))
        initialize(self, "_days", days)
        initialize(self, "_times", times)
        initialize(self, "skipped_time", skipped_time)

    def next(self, after: datetime) -> datetime | None:
        zone, times = self.zone, self._times
        year, day, minute = _reached(zone, after, "after")
        while True:
            later = times >> minute + 1
            found = self._days.first_from(day if later else day + 1, year)
            if found is None:
                return None
            if found != day:
                later, minute = times, -1
            minute += 1 if later & 1 else (later & -later).bit_length()
            slot, skipped = _instant_of(zone, found, minute)
            if not skipped or slot is None or self.skipped_time == "shift":
                return slot
            year, day, minute = _position(slot.astimezone(zone) - _TICK)

    def previous(self, at: datetime) -> datetime | None:
        zone, times = self.zone, self._times
        year, day, minute = _reached(zone, at, "at")
        while True:
            earlier = times & (1 << minute + 1) - 1
            found = self._days.last_until(day if earlier else day - 1, year)
            if found is None:
                return None
            if found != day:
                earlier = times
            slot, skipped = _instant_of(zone, found, earlier.bit_length() - 1)
            if not skipped or slot is None or self.skipped_time == "shift":
                return slot
            year, day, minute = _reached(zone, slot - _TICK, "at")

    def count(self, after: datetime, until: datetime) -> int:
        low, high = _reached(self.zone, after, "after"), _reached(self.zone, until, "until")
        total = self._count_wall_times(low, high)
        for gap in gaps(self.zone, after, until):
            lost = self._count_in(gap)
            total -= lost
            if lost and self.skipped_time == "shift":
                # The times in the gap share one slot with the time at its end, if that is one.
                total += not self._matches(gap.end)
        return total

    def skipped_times(self, after: datetime, until: datetime) -> list[datetime]:
        skipped = super().skipped_times(after, until)
        if self.skipped_time == "skip":
            for gap in gaps(self.zone, after, until):
                if self._count_in(gap):
                    wall = (gap.start - _TICK).replace(second=0, microsecond=0)
                    while (wall := wall + _MINUTE) < gap.end:
                        if self._matches(wall):
                            skipped.append(wall)
        return skipped

    def local_time(self, slot: datetime) -> datetime:
        wall = slot.astimezone(self.zone).replace(tzinfo=None)
        # If clocks have just gone forward, the slot may stand for a time that they jumped over.
        shown_before = (slot.astimezone(UTC) - _TICK).astimezone(self.zone).replace(tzinfo=None)
        while wall - _MINUTE > shown_before and not self._matches(wall):
            wall -= _MINUTE
        return wall

    def _count_in(self, gap: Gap) -> int:
        return self._count_wall_times(_position(gap.start - _TICK), _position(gap.end - _TICK))

    def _matches(self, wall: datetime) -> bool:
        return self._count_wall_times(_position(wall - _TICK), _position(wall)) > 0

    def _count_wall_times(self, low: Position, high: Position) -> int:
        """How many of the rule's times lie in (low, high], as if clocks never changed."""
        if high <= low:
            return 0
        (_, first, first_minute), (_, last, last_minute) = low, high
        days, times = self._days, self._times
        total = days.count(first, last) * times.bit_count()
        total -= days.count(first, first) * (times & (1 << first_minute + 1) - 1).bit_count()
        return total - days.count(last, last) * (times >> last_minute + 1).bit_count()


def _instant_of(zone: ZoneInfo, day: int, minute: int) -> tuple[datetime | None, bool]:
    """When clocks first reach that time (None past year 9999), and whether they jump over it."""
    local_date = _date_of(day)
    wall = _combine(local_date, _TIMES_OF_DAY[minute])
    offset = zone.utcoffset(wall)
    other = zone.utcoffset(_combine(local_date, _SECOND_OCCURRENCES[minute]))
    assert offset is not None and other is not None
    # In a gap, fold=0 gives the offset from before the jump and fold=1 the larger one after it.
    if other > offset:
        return first_instant(zone, wall), True
    try:
        return wall - offset, False
    except OverflowError:
        return None, False
