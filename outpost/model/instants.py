"""Instants and durations, as users give them and as Redis holds them (epoch milliseconds)."""

import math
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from outpost.model.errors import InvalidInput
from outpost.triggers.trigger import require_aware

Duration = float | timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST = 100 * 366 * 86_400
# Lua's JSON keeps 14 digits of a number, which milliseconds outgrow after the year 5000.
_LAST_YEAR = 4999


def to_ms(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def from_ms(ms: int) -> datetime:
    return _EPOCH + _MILLISECOND * ms


@lru_cache(maxsize=1024)
def iso(ms: int) -> str:
    """The spelling of a slot in job ids and logs: 2026-09-29T11:00:00.000Z."""
    return from_ms(ms).isoformat(timespec="milliseconds")[:-6] + "Z"


def aware(instant: object, field: str) -> datetime:
    instant = require_aware(instant, field, InvalidInput)
    if not 1970 <= instant.year <= _LAST_YEAR:
        raise InvalidInput(f"{field} {instant.isoformat()} is outside the years 1970-{_LAST_YEAR}")
    return instant.astimezone(UTC)


def seconds(duration: object, field: str, *, zero: bool = False) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value):
        raise InvalidInput(f"{field} must be seconds or a timedelta, not {duration!r}")
    if value < 0 or (value == 0 and not zero):
        raise InvalidInput(f"{field} {value:g} must be {'0 or more' if zero else 'above 0'}")
    if value > _LONGEST:
        raise InvalidInput(f"{field} {value:g} must be at most 100 years, in seconds")
    return float(value)
