"""The triggers behind calendar phrases. A time that clocks jump over fires when the gap ends."""

from datetime import date
from functools import lru_cache
from typing import Any

from outpost.triggers.days import LAST_DAY, DayCycle
from outpost.triggers.english import clock, series
from outpost.triggers.phrases import (
    PhraseDays,
    normalize,
    parse_days,
    parse_times,
    spell_times,
    split_times,
)
from outpost.triggers.trigger import TriggerError, initialize, located, require_text
from outpost.triggers.wall_clock import WallClockTrigger

EPOCH_DATE = date(1970, 1, 1)


def _bits(times: tuple[int, ...]) -> int:
    return sum(1 << minute for minute in times)


@lru_cache(maxsize=4096)
def _parse_phrase(phrase: str) -> tuple[str, PhraseDays, tuple[int, ...]]:
    with located(phrase):
        text, times = split_times(normalize(phrase))
        days = parse_days(text)
    canonical = f"{days.text} at {spell_times(times)}"
    # What is stored has to pass the same limit when it is read back.
    require_text(canonical, "phrase, written in full,")
    return canonical, days, times


class Calendar(WallClockTrigger):
    """Fires as a daily, weekly, monthly, quarterly or yearly phrase says."""

    __slots__ = ("phrase",)
    phrase: str  # In its canonical spelling.

    def __init__(self, phrase: str, time_zone: str = "UTC") -> None:
        require_text(phrase, "phrase")
        canonical, days, times = _parse_phrase(phrase)
        super().__init__(days.pattern, _bits(times), time_zone, "shift")
        initialize(self, "phrase", canonical)

    def describe(self) -> str:
        _, days, times = _parse_phrase(self.phrase)
        return f"At {series(map(clock, times))} {days.english} ({self.time_zone})"

    def to_json(self) -> dict[str, Any]:
        return {"kind": "calendar", "phrase": self.phrase, "time_zone": self.time_zone}

    def __str__(self) -> str:
        return self.phrase

    def _arguments(self) -> tuple[str, str]:
        return self.phrase, self.zone.key


class EveryDays(WallClockTrigger):
    """Fires at the local time `at` on the date `start`, and then every `days` calendar days."""

    __slots__ = ("days", "at", "start")
    days: int
    at: str
    start: date

    def __init__(
        self, days: int, at: str = "00:00", start: date = EPOCH_DATE, time_zone: str = "UTC"
    ) -> None:
        if type(days) is not int or not 1 <= days <= LAST_DAY:
            raise TriggerError(f"days {days!r} is not a whole number from 1 to {LAST_DAY:,}")
        if type(start) is not date:
            raise TriggerError(f"start {start!r} is not a date: give a local date, with no time")
        require_text(at, "at")
        times = parse_times(normalize(at))
        at = spell_times(times)
        require_text(at, "at, written in full,")
        super().__init__(DayCycle(start.toordinal(), days), _bits(times), time_zone, "shift")
        initialize(self, "days", days)
        initialize(self, "at", at)
        initialize(self, "start", start)

    def describe(self) -> str:
        every = "every day" if self.days == 1 else f"every {self.days} days"
        times = series(self.at.split(", "))
        return f"At {times} {every}, counting from {self.start} ({self.time_zone})"

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": "every_days",
            "days": self.days,
            "at": self.at,
            "start": self.start.isoformat(),
            "time_zone": self.time_zone,
        }

    def __str__(self) -> str:
        return f"every {'day' if self.days == 1 else f'{self.days} days'} at {self.at}"

    def _arguments(self) -> tuple[int, str, date, str]:
        return self.days, self.at, self.start, self.zone.key
