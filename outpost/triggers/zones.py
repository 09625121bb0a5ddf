"""Time zones by name, and the instants at which their clocks change."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from outpost.triggers.trigger import TriggerError, require_text
from outpost.triggers.zone_data import open_zone

# Each part of a tz database name starts with a capital. That rules out paths, and the files whose
# meaning depends on the host: localtime, posixrules, posix/... and right/...
_NAME = re.compile(r"[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}", re.ASCII)
_HOST_DEPENDENT = {"local", "localtime", "posixrules", "system", "factory"}

_SECOND = timedelta(seconds=1)
# No zone has changed its clocks twice within three days, or at all before 1844.
_PROBE_STEP = timedelta(days=3)
_FIRST_YEAR_WITH_CHANGES = 1844


def load_zone(name: str) -> ZoneInfo:
    """The tz database zone of that name, in any letter case."""
    require_text(name, "time zone")
    return _load_zone(name)


@lru_cache(maxsize=1024)
def _load_zone(name: str) -> ZoneInfo:
    folded = name.strip().lower()
    if folded in _HOST_DEPENDENT:
        raise TriggerError(
            f'time zone "{name}" depends on the host, so replicas could disagree: '
            'name the zone, such as "Europe/Paris"'
        )
    if _NAME.fullmatch(name):
        # A folder of the database, such as "Europe", raises OSError.
        with suppress(ZoneInfoNotFoundError, OSError):
            return open_zone(name)
    if folded in _zone_names():
        return open_zone(_zone_names()[folded])
    raise TriggerError(f'time zone "{name}" is unknown: {_suggest(folded)}')


@cache
def _zone_names() -> dict[str, str]:
    return {
        name.lower(): name
        for name in sorted(available_timezones())
        if name.lower() not in _HOST_DEPENDENT
    }


def _suggest(folded: str) -> str:
    from difflib import get_close_matches

    cities = {key.rpartition("/")[2]: name for key, name in _zone_names().items()}
    spellings = cities | _zone_names()
    # The sign of Etc/GMT+2 is the opposite of what "UTC+2" means, so an offset gets no near name.
    # Nor does an abbreviation: CEST is one letter, and seven hours, from EST.
    if not re.search(r"[+-]\d|^[a-z]{1,3}t$", folded):
        for near in get_close_matches(folded.replace(" ", "_"), spellings, n=1, cutoff=0.75):
            return f'did you mean "{spellings[near]}"?'
    return 'use a tz database name, such as "Europe/Paris" or "UTC"'


class Gap(NamedTuple):
    """Clocks go forward at `instant`, so no clock shows a time in [start, end)."""

    instant: datetime
    start: datetime
    end: datetime


def _offset(zone: ZoneInfo, instant: datetime) -> timedelta:
    return instant.astimezone(zone).utcoffset() or timedelta(0)


def clock_change(zone: ZoneInfo, low: datetime, high: datetime) -> datetime:
    """The instant of the one change of offset in (low, high], both of which are in UTC."""
    low = low.replace(microsecond=0)
    before = _offset(zone, low)
    seconds = (high - low) // _SECOND
    while seconds > 1:
        half = seconds // 2
        middle = low + _SECOND * half
        if _offset(zone, middle) == before:
            low, seconds = middle, seconds - half
        else:
            seconds = half
    return low + _SECOND


def first_instant(zone: ZoneInfo, wall: datetime) -> datetime:
    """When the zone's clocks first reach the date and time of `wall`, or jump over it."""
    wall = wall.replace(tzinfo=zone, fold=0)
    instant = wall.astimezone(UTC)
    other = wall.replace(fold=1).astimezone(UTC)
    return clock_change(zone, other, instant) if other < instant else instant


def gaps(zone: ZoneInfo, after: datetime, until: datetime) -> Iterator[Gap]:
    """The times that clocks go forward in (after, until], in order."""
    if zone.key == "UTC":
        return
    # The arguments' years are local ones, and can be one off the year in UTC.
    for year in range(max(after.year - 1, _FIRST_YEAR_WITH_CHANGES), min(until.year + 1, 9999) + 1):
        for gap in _gaps_of_year(zone, year):
            if after < gap.instant <= until:
                yield gap


@lru_cache(maxsize=16384)
def _gaps_of_year(zone: ZoneInfo, year: int) -> tuple[Gap, ...]:
    # zoneinfo does not list its transitions, so they are found by probing.
    low = datetime(year, 1, 1, tzinfo=UTC)
    end = low.replace(year=year + 1) if year < 9999 else low.replace(month=12, day=30)
    before = _offset(zone, low)
    found = []
    while low < end:
        high = low + min(_PROBE_STEP, end - low)
        offset = _offset(zone, high)
        if offset > before:
            instant = clock_change(zone, low, high)
            naive = instant.replace(tzinfo=None)
            found.append(Gap(instant, naive + before, naive + offset))
        low, before = high, offset
    return tuple(found)
