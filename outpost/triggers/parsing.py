"""Triggers from the text that people write, and from the JSON that is stored."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

from outpost.triggers.calendar import EPOCH_DATE, Calendar, EveryDays
from outpost.triggers.cron import Cron
from outpost.triggers.elapsed import Every, Once
from outpost.triggers.phrases import normalize, spell_times, split_times
from outpost.triggers.trigger import Trigger, TriggerError, located, require_aware, require_text
from outpost.triggers.zones import first_instant, load_zone

_UNIT_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    "d": 86_400,
    "w": 604_800,
}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?) ?([a-z]++)"
_DURATION = rf"{_AMOUNT}(?:,? ?(?:and )?{_AMOUNT})*"
_CRON_START = r"[@*?]|(cron_)?tz=|[\d,/*~-]+( |$)|\S+ (\S+ )*\S*\*|[hr][ (/]"


def parse_trigger(text: str, time_zone: str = "UTC", start: date | None = None) -> Trigger:
    """The trigger for cron text, an ISO timestamp, an interval or a calendar phrase.

    `start`, an aware datetime or a local date, anchors an interval or "every N days". Other rules
    have no use for an anchor, and ignore it.
    """
    require_text(text, "trigger")
    load_zone(time_zone)
    if start is not None and type(start) is not date:
        require_aware(start, "start")
    phrase = normalize(text)
    if re.match(r"\d{4}-\d\d?-|\d{4}-?w\d|\d{8}(t|$)", phrase):
        return _once(phrase.upper().replace(", ", ","), time_zone)
    if re.fullmatch(_DURATION, phrase):
        raise TriggerError(
            f'"{phrase}" is a duration, not a rule: write "every {phrase}" to repeat, '
            "or an ISO timestamp to fire once"
        )
    if re.match(_CRON_START, phrase):
        return _cron(text, time_zone)
    with located(text):
        try:
            trigger = _repeating(phrase, time_zone, start)
        except OverflowError:
            raise TriggerError("the first slot is outside the years 1-9999") from None
    return trigger or Calendar(text, time_zone)


def _cron(text: str, time_zone: str) -> Cron:
    try:
        return Cron(text, time_zone)
    except TriggerError as error:
        # `Cron` advises its caller in Python. This text may come from a shell, a form or YAML.
        advice = re.sub(r'use parse_trigger\((".*")\)$', r"write \1", str(error))
        advice = re.sub(r'set time_zone=(".*")$', r"give \1 as time_zone or --time-zone", advice)
        raise TriggerError(advice) from None


def _once(text: str, time_zone: str) -> Once:
    try:
        at = datetime.fromisoformat(text)
        if at.tzinfo is None:
            at = first_instant(load_zone(time_zone), at)
    except (ValueError, OverflowError) as error:
        reason = "" if "isoformat" in str(error) else f" ({error})"
        raise TriggerError(
            f'timestamp "{text}" is invalid{reason}: '
            'write "2026-07-06T14:00:00" or "2026-07-06T14:00:00+09:00"'
        ) from None
    return Once(at, time_zone)


def _repeating(phrase: str, time_zone: str, start: date | None) -> Trigger | None:
    """An interval or a cycle of days, or None if the phrase is neither."""
    if phrase in ("hourly", "every hour", "every minute", "every second"):
        phrase = f"every 1 {phrase.split()[-1].removesuffix('ly')}"
    rule, times = split_times(phrase)
    if match := re.fullmatch(r"every ?([0-9]+) ?(day|week)s?", rule):
        days = int(match[1]) * (7 if match[2] == "week" else 1)
        return _every_days(days, spell_times(times), time_zone, start)
    if not re.match(r"every ?[-+.0-9]", rule):
        return None
    duration = rule.removeprefix("every").strip()
    amounts = re.findall(_AMOUNT, duration)
    if not re.fullmatch(_DURATION, duration) or any(u not in _UNIT_SECONDS for _, u in amounts):
        raise TriggerError(
            f'interval "{duration}" is not understood: write a positive number with s, m, h or d, '
            'such as "every 30m", or whole days or weeks, such as "every 90 days"; '
            'for months write "monthly", "quarterly" or cron text such as "0 0 1 */2 *"'
        )
    if rule != phrase:
        raise TriggerError(
            'an interval has no time of day: remove "at", or write "every 2 days at 06:00"'
        )
    if start is not None and not isinstance(start, datetime):
        start = first_instant(load_zone(time_zone), datetime.combine(start, time()))
    return Every(sum(float(n) * _UNIT_SECONDS[unit] for n, unit in amounts), start, time_zone)


def _every_days(days: int, at: str, time_zone: str, start: date | None) -> EveryDays:
    if not isinstance(start, datetime):
        return EveryDays(days, at, start or EPOCH_DATE, time_zone)
    trigger = EveryDays(days, at, start.astimezone(load_zone(time_zone)).date(), time_zone)
    if trigger.previous(start - timedelta(microseconds=1)) is None:
        return trigger
    # The time of day had passed at `start`, and nothing fires before its start.
    return EveryDays(days, at, trigger.start + timedelta(days), time_zone)


def _read_every(interval_ms: int, start: str | None, time_zone: str) -> Every:
    first = None if start is None else datetime.fromisoformat(start)
    return Every(interval_ms / 1000, first, time_zone)


def _read_once(at: str, time_zone: str) -> Once:
    return Once(datetime.fromisoformat(at), time_zone)


def _read_every_days(days: int, at: str, start: str, time_zone: str) -> EveryDays:
    return EveryDays(days, at, date.fromisoformat(start), time_zone)


_STORED: dict[str, tuple[Callable[..., Trigger], tuple[str, ...]]] = {
    "cron": (Cron, ("expression", "time_zone", "skipped_time")),
    "every": (_read_every, ("interval_ms", "start", "time_zone")),
    "once": (_read_once, ("at", "time_zone")),
    "calendar": (Calendar, ("phrase", "time_zone")),
    "every_days": (_read_every_days, ("days", "at", "start", "time_zone")),
}


def trigger_from_json(data: Mapping[str, Any]) -> Trigger:
    """The trigger that `Trigger.to_json` described."""
    if not isinstance(data, dict | Mapping):
        raise TriggerError(f"a stored trigger must be an object, not {type(data).__name__}")
    kind = data.get("kind")
    if not isinstance(kind, str) or kind not in _STORED:
        raise TriggerError(f"trigger kind {kind!r:.60} is unknown: use {', '.join(_STORED)}")
    read, keys = _STORED[kind]
    # An unknown key may change the meaning in a later version, so ignoring it could misfire.
    if data.keys() != {"kind", *keys}:
        raise TriggerError(
            f'a stored "{kind}" trigger has the keys kind, {", ".join(keys)}; '
            f"this one has {', '.join(map(str, data)):.200}"
        )
    try:
        return read(*[data[key] for key in keys])
    except TriggerError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise TriggerError(f'stored "{kind}" trigger is malformed: {error!s:.200}') from None
