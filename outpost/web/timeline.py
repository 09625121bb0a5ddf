"""The coming 24 hours, in half hours."""

import time
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from outpost.model.instants import from_ms, to_ms
from outpost.operations.overview import Reading, Tally
from outpost.triggers import Trigger

BARS = 48
_BAR_MS = 1_800_000
_DAY_MS = BARS * _BAR_MS
_KEPT_SECONDS = 20
# With more slots a day than this, a lane is drawn as bands.
_DENSE = BARS


class Load(NamedTuple):
    """How many schedules are due in each half hour from `start`."""

    start: datetime
    due: list[int]

    @property
    def bars(self) -> Iterator[tuple[datetime, int]]:
        return ((self.start + timedelta(minutes=30 * n), due) for n, due in enumerate(self.due))


class _Day(NamedTuple):
    key: object
    edition: object
    counted_at: float
    due: list[int]
    endings: list[int]  # each schedule's last slot in the first half hour, in order


class Timeline:
    def __init__(self) -> None:
        self._day: _Day | None = None

    def load(self, reading: Reading, tally: Tally) -> Load:
        """Counting visits every schedule, so it is done only after a change, and seldom."""
        start = reading.now // _BAR_MS * _BAR_MS
        key, day = (start, tally.states, reading.flags.disabled), self._day
        if not (day and day.key == key) or (
            day.edition != reading.edition and time.monotonic() > day.counted_at + _KEPT_SECONDS
        ):
            day = self._day = _Day(key, reading.edition, time.monotonic(), *_count(reading, start))
        remaining = len(day.endings) - bisect_right(day.endings, reading.now)
        return Load(from_ms(start), [remaining, *day.due[1:]])


def _count(reading: Reading, start: int) -> tuple[list[int], list[int]]:
    due, endings = [0] * BARS, []
    for trigger, count in reading.triggers().items():
        for slot in _slots(trigger, start, _BAR_MS):
            due[(slot - start) // _BAR_MS] += count
            if slot < start + _BAR_MS and (last := trigger.previous(from_ms(start + _BAR_MS - 1))):
                endings += [to_ms(last)] * count
    return due, sorted(endings)


def lane(trigger: Trigger, now: datetime) -> str:
    """An SVG path across 480 units: a stroke at each slot, or bands where they are too close."""
    start = _start(now)
    if trigger.count(now, from_ms(start + _DAY_MS - 1)) > _DENSE:
        bars = {(slot - start) // _BAR_MS for slot in _coming(trigger, start, now)}
        firsts, lasts = (sorted(b for b in bars if b + step not in bars) for step in (-1, 1))
        return "".join(f"M{a * 10} 5H{b * 10 + 10}" for a, b in zip(firsts, lasts, strict=True))
    after = to_ms(now)
    slots = (slot for slot in _slots(trigger, start, _DAY_MS // 480) if slot > after)
    return "".join(f"M{(slot - start) * 480 // _DAY_MS} 1V9" for slot in slots)


def _start(now: datetime) -> int:
    return to_ms(now) // _BAR_MS * _BAR_MS


def _coming(trigger: Trigger, start: int, now: datetime) -> tuple[int, ...]:
    """One slot from each half hour that still has any."""
    slots = _slots(trigger, start, _BAR_MS)
    if slots and slots[0] < start + _BAR_MS:
        following = trigger.next(now)
        if following is None or to_ms(following) >= start + _BAR_MS:
            return slots[1:]
    return slots


@lru_cache(maxsize=32_768)
def _slots(trigger: Trigger, start: int, step: int) -> tuple[int, ...]:
    """The first slot in each `step` of the day from `start`."""
    found, edge = [], start
    while (slot := trigger.next(from_ms(edge - 1))) and (ms := to_ms(slot)) < start + _DAY_MS:
        found.append(ms)
        edge = (ms // step + 1) * step
    return tuple(found)
