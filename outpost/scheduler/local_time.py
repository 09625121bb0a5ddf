"""A slot by its local time, on which replicas agree even if their tz data does not."""

from datetime import datetime, timedelta
from functools import lru_cache

from outpost.model.instants import from_ms, to_ms
from outpost.triggers import Trigger
from outpost.triggers.zones import first_instant

_SECOND = timedelta(seconds=1)
_LARGEST_SHIFT_MS = 26 * 3_600_000


def local_time(trigger: Trigger, slot: int) -> str:
    """As `keys.LOCAL_CURSORS` holds it. Empty if tz data has no say in the slot's instant."""
    return "" if trigger.zone.key == "UTC" else _spelled(trigger, slot)


def instant_of(trigger: Trigger, local_cursor: str, near: int) -> int:
    """When this process's tz data reaches a local cursor, or -1 if that has no bearing here."""
    seconds, _, zone = local_cursor.partition(" ")
    if zone != trigger.time_zone:
        return -1
    instant = to_ms(first_instant(trigger.zone, datetime.min + int(seconds) * _SECOND))
    # Further off, it was written while Redis's clock was wrong.
    return instant if instant - near <= _LARGEST_SHIFT_MS else -1


@lru_cache(maxsize=4096)
def _spelled(trigger: Trigger, slot: int) -> str:
    wall = trigger.local_time(from_ms(slot))
    return f"{(wall - datetime.min) // _SECOND:012d} {trigger.time_zone}" if wall else ""
