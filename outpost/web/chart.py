"""Duration and lateness, one bar a job."""

from collections.abc import Sequence
from typing import NamedTuple

from outpost.model.entry import Entry

BARS = 60
# Each one, and half of it, is a round duration.
_TOPS = (
    *(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 6, 10, 20, 30, 60),
    *(60 * minutes for minutes in (2, 4, 6, 10, 20, 30, 60)),
    *(3600 * hours for hours in (2, 4, 8, 12, 24)),
)


class Bar(NamedTuple):
    entry: Entry
    seconds: float
    x: float  # percent
    height: float


class Panel(NamedTuple):
    top: float
    width: float
    bars: list[Bar]


class Chart(NamedTuple):
    first: Entry
    last: Entry
    duration: Panel
    lateness: Panel


def chart(latest_first: Sequence[Entry]) -> Chart | None:
    ran = [each for each in latest_first if each.duration is not None][:BARS][::-1]
    if not ran:
        return None
    # A backfill is late by design, and would flatten the rest.
    lateness = [None if each.origin == "backfill" else each.lateness for each in ran]
    return Chart(ran[0], ran[-1], _panel(ran, [e.duration for e in ran]), _panel(ran, lateness))


def _panel(entries: Sequence[Entry], values: Sequence[float | None]) -> Panel:
    most = max(value or 0 for value in values)
    top = next((each for each in _TOPS if each >= most), (most // 172_800 + 1) * 172_800)
    places = max(len(entries), BARS // 3)
    step = 100 / places
    bars = [
        Bar(entry, value, round((place + 0.15) * step, 2), round(max(100 * value / top, 2), 1))
        for place, (entry, value) in enumerate(
            zip(entries, values, strict=True), places - len(entries)
        )
        if value is not None
    ]
    return Panel(top, round(0.7 * step, 2), bars)
