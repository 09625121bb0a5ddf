"""Lengths of time and counts in few words, for the terminal and the dashboard alike."""

from datetime import datetime

from outpost.model.entry import Entry

# What follows a number of days, hours, minutes, seconds and milliseconds.
Units = tuple[str, str, str, str, str]
SPACED: Units = (" d", " h", " min", " s", " ms")
TIGHT: Units = ("d", "h", "m", "s", "ms")

_SIZES = (86_400, 3600, 60, 1)
_RECORD_COUNTS = ("processed", "succeeded", "failed", "skipped")


def span(seconds: float, units: Units = SPACED) -> str:
    """How long something took: 340 ms, 4.2 s, 3 min 20 s."""
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}{units[-1]}"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + units[-2]
    whole = round(seconds)
    place, size = next((place, size) for place, size in enumerate(_SIZES) if whole >= size)
    text = f"{whole // size:,}{units[place]}"
    if size > 1 and (rest := whole % size // _SIZES[place + 1]):
        text += f" {rest}{units[place + 1]}"
    return text


def age(seconds: float, units: Units = SPACED) -> str:
    """Coarser than `span`, for what is still growing: 42 s, 3 min, 2 h 5 min."""
    return span(max(int(seconds), 1) if seconds < 60 else seconds // 60 * 60, units)


def relative(instant: datetime, now: datetime, units: Units = SPACED) -> str:
    seconds = (instant - now).total_seconds()
    if abs(seconds) < 1:
        return "now"
    return f"in {age(seconds, units)}" if seconds > 0 else f"{age(-seconds, units)} ago"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def record_counts(entry: Entry) -> dict[str, int]:
    """What a domain schedule did to its records. Empty for any other result."""
    result = entry.result if isinstance(entry.result, dict) else {}
    counts = {name: result.get(name) for name in _RECORD_COUNTS}
    whole = {name: count for name, count in counts.items() if isinstance(count, int)}
    return whole if whole == counts else {}
