"""The schedule forms of a local job, and the other times that people type."""

import math
import re
from datetime import datetime, timedelta

from outpost.model.errors import InvalidInput
from outpost.triggers import Cron, Every, Once, Trigger, TriggerError, load_zone, parse_trigger

LONGEST_TIMEOUT = 7 * 86_400

_DELAY = re.compile(r"(?:in )?([-+]?[0-9.]+ ?[a-z][a-z0-9., ]*)")
_LONG_UNITS = re.compile(r"(?<=[0-9 ])(?:(d)ay|(w)eek)s?\b")


def zone_name(time_zone: str | None) -> str:
    """The tz database name of that zone, or of the host's."""
    if time_zone is None:
        import tzlocal

        try:
            tzlocal.reload_localzone()
            time_zone = tzlocal.get_localzone_name() or "UTC"
        except (LookupError, ValueError, OSError) as error:
            raise InvalidInput(
                f"the host's time zone has no name ({error}): give one with --time-zone"
            ) from None
    try:
        return load_zone(time_zone).key
    except TriggerError as error:
        raise InvalidInput(str(error)) from None


def parse_schedule(text: str, time_zone: str, created_at: datetime) -> Trigger:
    """The trigger for a delay, an interval, a timestamp, cron text or a calendar phrase."""
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(
            'a job needs a schedule, such as "30m", "every 2h", "2026-07-06T14:00" or "0 9 * * 1-5"'
        )
    try:
        if (delay := _duration(text)) is not None:
            return Once(created_at + delay, time_zone)
        trigger = parse_trigger(text, time_zone, created_at)
        if isinstance(trigger, Every):
            return Every(trigger.interval, created_at + trigger.interval, time_zone)
        if isinstance(trigger, Cron):
            return Cron(text, time_zone, skipped_time="shift")
        return trigger
    except TriggerError as error:
        raise InvalidInput(f"schedule is invalid: {error}") from None
    except OverflowError:
        raise InvalidInput(f'schedule "{text}" is after the year 9999') from None


def parse_now(value: datetime | str) -> datetime:
    """An instant in UTC. Without an offset it is read in the host's zone."""
    text = value.isoformat() if isinstance(value, datetime) else value
    try:
        given = datetime.fromisoformat(text.strip().upper())
        if 1970 <= given.year < 4999:
            return datetime.fromtimestamp(given.timestamp(), load_zone("UTC"))
    except ValueError:
        pass
    raise InvalidInput(
        f'now "{text:.60}" is not a timestamp in the years 1970-4998: '
        'write "2026-07-06T09:00:00" or "2026-07-06T09:00:00+09:00"'
    )


def parse_timeout(value: float | timedelta | str) -> float:
    """Seconds, from a number, a timedelta or text such as "90" and "5m"."""
    try:
        given = (_duration(value) or value) if isinstance(value, str) else value
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    except (ValueError, TypeError, OverflowError):
        seconds = math.nan
    if isinstance(value, bool) or not 0 < seconds <= LONGEST_TIMEOUT:
        raise InvalidInput(
            f'timeout "{value!s:.60}" is not a duration above zero and up to 7 days: '
            'write seconds, such as "90", or add a unit, such as "5m"'
        )
    return seconds


def _duration(text: str) -> timedelta | None:
    """The length of "30m" or "in 2 days", or None for text of another form."""
    match = _DELAY.fullmatch(" ".join(text.lower().split()))
    if match is None or re.match(r"[0-9]{8}t", match[1]) or len(text) > 100:
        return None
    try:
        rule = parse_trigger("every " + _LONG_UNITS.sub(r"\1\2", match[1]))
    except TriggerError:
        rule = None
    if not isinstance(rule, Every):
        raise TriggerError(
            f'delay "{match[1]}" is not understood: write a positive number with s, m, h or d, '
            'such as "30m", or a rule that repeats, such as "every 30m" or "daily at 9am"'
        )
    return rule.interval
