"""The parts that queries share: pages, instants given as text, and choices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Generic, TypeVar

from outpost.model.errors import InvalidInput
from outpost.model.instants import aware
from outpost.model.names import suggestion

Moment = datetime | date | str

_T = TypeVar("_T")
_AGO = re.compile(r"([0-9]{1,5}) ?([SMHDW])(?: AGO)?")
_UNITS = {"S": 1, "M": 60, "H": 3600, "D": 86_400, "W": 604_800}


@dataclass(frozen=True)
class Page(Generic[_T]):
    """`total` counts all that match. `next_offset` is None on the last page."""

    items: tuple[_T, ...]
    total: int
    offset: int
    next_offset: int | None


def check_paging(offset: int, limit: int | None) -> slice:
    if type(offset) is not int or offset < 0:
        raise InvalidInput(f"offset {offset!r} must be a whole number, 0 or more")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidInput(f"limit {limit!r} must be a whole number, 1 or more")
    return slice(offset, None if limit is None else offset + limit)


def page_of(items: Sequence[_T], total: int, offset: int) -> Page[_T]:
    end = offset + len(items)
    return Page(tuple(items), total, offset, end if end < total else None)


def check_choice(value: str, field: str, choices: Sequence[str]) -> str:
    if (text := str(value).strip().lower()) not in choices:
        raise InvalidInput(
            f"{field} {str(value)[:40]!r} must be one of {', '.join(choices)}"
            f"{suggestion(text, choices)}"
        )
    return text


def read_moment(
    moment: Moment, field: str, zone: tzinfo, now: datetime, *, day_end: bool = False
) -> datetime:
    """A date, a timestamp, "now", or an age such as "7d". Text with no offset is read in `zone`."""
    try:
        if isinstance(moment, str):
            text = moment.strip().upper()
            if text == "NOW":
                return now
            if ago := _AGO.fullmatch(text):
                return aware(now - timedelta(seconds=int(ago[1]) * _UNITS[ago[2]]), field)
            if len(text) <= len("2026-01-01"):
                moment = date.fromisoformat(text)
            else:
                moment = datetime.fromisoformat(text)
                moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        if type(moment) is date:
            moment = datetime.combine(moment, time.max if day_end else time.min, zone)
        return aware(moment, field).astimezone(UTC)
    except InvalidInput:
        raise
    except (ValueError, OverflowError):
        raise InvalidInput(
            f"{field} {str(moment)[:40]!r} is not a date or a timestamp: write it as in "
            "2026-03-28, 2026-03-28T12:00:00Z, or 7d for seven days ago"
        ) from None
