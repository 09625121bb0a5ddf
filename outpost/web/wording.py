"""Values as the dashboard spells them."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from outpost.model.entry import Entry

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_RECORD_COUNTS = ("processed", "succeeded", "failed", "skipped")


def span(seconds: float | None) -> str:
    """How long something took: 340 ms, 4.2 s, 3 min 20 s."""
    if seconds is None:
        return "–"
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    whole = round(seconds)
    place = next(place for place, (size, _) in enumerate(_UNITS) if whole >= size)
    size, unit = _UNITS[place]
    text = f"{whole // size:,} {unit}"
    if size > 1 and (rest := whole % size // _UNITS[place + 1][0]):
        text += f" {rest} {_UNITS[place + 1][1]}"
    return text


def age(seconds: float) -> str:
    """Coarser than `span`, for what is still growing: 42 s, 3 min, 2 h 5 min."""
    return span(max(int(seconds), 1) if seconds < 60 else seconds // 60 * 60)


def relative(instant: datetime, now: datetime) -> str:
    seconds = (instant - now).total_seconds()
    if abs(seconds) < 1:
        return "now"
    return f"in {age(seconds)}" if seconds > 0 else f"{age(-seconds)} ago"


def local_time(instant: datetime, zone: str = "UTC", now: datetime | None = None) -> str:
    """With `now`, the year is left out if it is this one."""
    local = instant.astimezone(ZoneInfo(zone))
    year = "" if now and now.year == local.year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M:%S %Z}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def pretty(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def record_counts(entry: Entry) -> dict[str, int]:
    """What a domain schedule did to its records. Empty for any other result."""
    result = entry.result if isinstance(entry.result, dict) else {}
    counts = {name: result.get(name) for name in _RECORD_COUNTS}
    whole = {name: count for name, count in counts.items() if isinstance(count, int)}
    return whole if whole == counts else {}


def outcome(entry: Entry) -> str:
    """One line on how an entry went."""
    if cause := entry.error or entry.reason:
        return cause[:300]
    if entry.result is None or record_counts(entry):
        return ""
    return json.dumps(entry.result, ensure_ascii=False)[:300]


def segment(text: str) -> str:
    return quote(text, safe=":", errors="replace")


def link(path: str, parameters: dict[str, Any], **changes: Any) -> str:
    query = urlencode({name: value for name, value in (parameters | changes).items() if value})
    return f"{path}?{query}" if query else path
