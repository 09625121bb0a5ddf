"""Values as the dashboard spells them."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from outpost.model.entry import Entry
from outpost.model.names import LOCAL_PREFIX
from outpost.model.values import KIB
from outpost.operations import wording
from outpost.triggers import load_zone

_MAX_INDENTED = 64 * KIB


def span(seconds: float | None) -> str:
    return "–" if seconds is None else wording.span(seconds)


def local_time(instant: datetime, zone: str = "UTC", now: datetime | None = None) -> str:
    """With `now`, the year is left out if it is this one."""
    local = instant.astimezone(load_zone(zone))
    year = "" if now and now.year == local.year else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year}, {local:%H:%M:%S %Z}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def pretty(value: Any) -> str:
    """A long value stays on one line, since indenting can multiply its length a hundredfold."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) > _MAX_INDENTED else json.dumps(value, indent=2, ensure_ascii=False)


def local_output(entry: Entry) -> str | None:
    """What a local job's entry keeps of its output. None for any other entry."""
    if entry.schedule.startswith(LOCAL_PREFIX) and isinstance(entry.result, dict):
        return str(entry.result.get("summary") or "")
    return None


def outcome(entry: Entry) -> str:
    """One line on how an entry went."""
    if cause := entry.error or entry.reason:
        return cause[:300]
    if (output := local_output(entry)) is not None:
        return output[:300]
    if entry.result is None or wording.record_counts(entry):
        return ""
    return json.dumps(entry.result, ensure_ascii=False)[:300]


def segment(text: str) -> str:
    return quote(text, safe=":", errors="replace")


def link(path: str, parameters: dict[str, Any], **changes: Any) -> str:
    query = urlencode({name: value for name, value in (parameters | changes).items() if value})
    return f"{path}?{query}" if query else path
