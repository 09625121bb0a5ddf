"""Where one schedule stands in one replica."""

from __future__ import annotations

import math
from functools import lru_cache

from outpost.model.definition import load_slots
from outpost.model.instants import from_ms, to_ms
from outpost.model.schedule import Schedule
from outpost.store.publishing import Stretch
from outpost.triggers import Trigger

NEVER = 2**62


class Plan:
    """`slot` is the one to offer next, or NEVER. Nothing before `since` is ever published.

    `revision` is that of a stored schedule, or the id of a version from code.
    """

    __slots__ = (
        "schedule",
        "trigger",
        "revision",
        "window",
        "since",
        "former",
        "slot",
        "failed",
        "dropped",
    )

    def __init__(self, schedule: Schedule, revision: str, window: float, record: bytes) -> None:
        self.schedule = schedule
        self.trigger = schedule.slots
        self.revision = revision
        self.window = window if schedule.max_late_ms is None else schedule.max_late_ms
        since, _, *former = record.split(b"\n")
        self.since = int(since)
        self.former = _spans(former, self.since) if former else ()
        self.slot = NEVER
        self.failed = -1
        self.dropped = False

    def first_open(self, cursor: int, now: int) -> int:
        """The latest slot, if it has no outcome yet; else the next."""
        latest = latest_slot(self.trigger, now)
        if latest >= self.since and latest > self.failed and not latest <= cursor <= now + _DAY:
            return latest
        return next_slot(self.trigger, max(now, self.since - 1, self.failed))

    def following(self) -> int:
        return next_slot(self.trigger, self.slot)

    def previous(self) -> int:
        """The slot before `slot` that must have an outcome, or -1."""
        return self.latest(self.slot - 1)

    def latest(self, at: int) -> int:
        """The last slot up to `at` that must have an outcome, or -1."""
        before = latest_slot(self.trigger, at)
        if before >= self.since:
            return before
        for trigger, start, end in self.former:
            if (last := latest_slot(trigger, min(at, end))) >= start:
                return last
        return -1

    def expiry(self) -> float:
        """The first instant at which `slot` may no longer be published."""
        return min(self.following(), self.slot + self.window + 1)

    def stretch(self, settled: int, through: int) -> Stretch:
        """The slots after `settled`, up to and including the slot `through`."""
        spans = [(self.trigger, max(settled, self.since - 1), through)]
        for trigger, start, end in self.former:
            spans.append((trigger, max(settled, start - 1), min(through, end)))
        first, count = through, 0
        for trigger, after, until in spans:
            if after < until and (slot := next_slot(trigger, after)) <= until:
                first = min(first, slot)
                count += _count(trigger, after, until)
        schedule = self.schedule
        return Stretch(schedule.name, self.revision, schedule.keep, settled, first, through, count)


_DAY = 86_400_000


def _spans(lines: list[bytes], since: int) -> tuple[tuple[Trigger, int, int], ...]:
    """Earlier triggers, the latest first, each with the first and last instant it answers for."""
    starts = [*map(int, lines[::2])]
    ends = [start - 1 for start in (since, *starts[:-1])]
    return tuple(
        zip((load_slots(text.decode()) for text in lines[1::2]), starts, ends, strict=True)
    )


def first_since(window: float, now: int) -> int:
    """Where a schedule that Redis has not seen begins."""
    return now if math.isinf(window) else max(int(now - window), 0)


@lru_cache(maxsize=4096)
def shared(trigger: Trigger) -> Trigger:
    """One object for equal triggers, so that a cache finds it without comparing their rules."""
    return trigger


# Many schedules share a trigger, and ask it the same thing in a row.
@lru_cache(maxsize=4096)
def next_slot(trigger: Trigger, after: int) -> int:
    slot = trigger.next(from_ms(after))
    return NEVER if slot is None else to_ms(slot)


@lru_cache(maxsize=4096)
def latest_slot(trigger: Trigger, at: int) -> int:
    slot = trigger.previous(from_ms(at))
    return -1 if slot is None else to_ms(slot)


@lru_cache(maxsize=1024)
def _count(trigger: Trigger, after: int, until: int) -> int:
    return trigger.count(from_ms(after), from_ms(until))
