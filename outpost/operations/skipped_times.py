"""The warning about local times that daylight saving skips, for `check` and for storing."""

from datetime import datetime, timedelta
from functools import lru_cache

from outpost.triggers import Trigger

_SHOWN = 3
_YEAR = timedelta(days=366)


@lru_cache(maxsize=4096)
def skipped_times_warning(slots: Trigger, now: datetime) -> str:
    """Empty if every time of the coming year exists."""
    skipped = slots.skipped_times(now, now + _YEAR)
    if not skipped:
        return ""
    times = ", ".join(f"{wall:%Y-%m-%d %H:%M}" for wall in skipped[:_SHOWN])
    more = f" and {len(skipped) - _SHOWN} more" if len(skipped) > _SHOWN else ""
    return (
        f"it will not run at {times}{more}, which daylight saving skips in "
        f'{slots.time_zone}. Choose another time, an interval, or skipped_time="shift"'
    )
