"""A cron expression, parsed into the days and times it selects."""

from functools import lru_cache
from typing import NamedTuple

from outpost.triggers.cron_fields import DAY, FIELDS, WEEKDAY, Values, parse_field, spell_field
from outpost.triggers.days import YearPattern
from outpost.triggers.trigger import TriggerError, located

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class CronDays(NamedTuple):
    text: str
    days: Values
    months: Values
    weekdays: Values
    either: bool  # A day fires if it matches either day field, rather than both.
    pattern: YearPattern


class CronRule(NamedTuple):
    text: str  # Canonical: the same for every spelling of the same fields.
    minutes: Values
    hours: Values
    times: int
    dates: CronDays


@lru_cache(maxsize=4096)
def parse_rule(expression: str) -> CronRule:
    with located(expression):
        minute, hour, day, month, weekday = _split(expression)
        minutes, hours = parse_field(0, minute), parse_field(1, hour)
        dates = _parse_days(day, month, weekday)
    text = f"{spell_field(0, minutes)} {spell_field(1, hours)} {dates.text}"
    return CronRule(text, minutes, hours, _bits(minutes, 1) * _bits(hours, 60), dates)


@lru_cache(maxsize=4096)
def _bits(values: Values, spacing: int) -> int:
    return sum(1 << value * spacing for value in values)


def _split(expression: str) -> list[str]:
    fields = expression.split()
    head = fields[0].lower() if fields else ""
    if head.startswith(("cron_tz=", "tz=")):
        zone = fields[0].partition("=")[2]
        raise TriggerError(f'a zone prefix is not supported: remove it and set time_zone="{zone}"')
    if head == "@reboot":
        raise TriggerError(
            "there is no time to fire at: publish a one-off job at start-up instead of @reboot"
        )
    if head == "@every":
        phrase = " ".join(fields)[1:]
        raise TriggerError(f'@every is not supported: use parse_trigger("{phrase}")')
    if head.startswith("@"):
        if head not in _MACROS or len(fields) > 1:
            raise TriggerError(f"the macro is unknown: write just one of {', '.join(_MACROS)}")
        return _MACROS[head].split()
    if len(fields) != 5:
        remedy = f"write five ({', '.join(field.label for field in FIELDS)})"
        if len(fields) > 5:
            remedy += (
                ", with no seconds, year or command; for seconds, "
                'use parse_trigger("every 30 seconds")'
            )
        found = "is 1 field" if len(fields) == 1 else f"are {len(fields)} fields"
        raise TriggerError(f"there {found}: {remedy}")
    return fields


@lru_cache(maxsize=4096)
def _parse_days(day: str, month: str, weekday: str) -> CronDays:
    days, months, weekdays = parse_field(2, day), parse_field(3, month), parse_field(4, weekday)
    # As in Vixie cron, the text decides this and not the values: "1-31" is not a star.
    either = not day.startswith("*") and not weekday.startswith("*")
    if either and (len(days) == DAY.size or len(weekdays) == WEEKDAY.size):
        return _parse_days("*", month, "*")
    pattern = YearPattern(
        ((m, d) for m in months for d in days), weekdays, or_weekdays_in=months if either else None
    )
    if not pattern:
        raise TriggerError(
            f'day of month "{day}" never occurs in month "{month}": to keep a schedule from '
            "running, give it enabled=False; otherwise choose a day that the month has, "
            'or use parse_trigger("monthly on last")'
        )
    starred = day.startswith("*")
    day, weekday = spell_field(2, days, not either), spell_field(4, weekdays, not either)
    if not either and not day.startswith("*") and not weekday.startswith("*"):
        # One field has to keep its star. A step as wide as the field selects its first value.
        if starred:
            day = _starred(DAY.position, days)
        else:
            weekday = _starred(WEEKDAY.position, weekdays)
    text = f"{day} {spell_field(3, months)} {weekday}"
    return CronDays(text, days, months, weekdays, either, pattern)


def _starred(position: int, values: Values) -> str:
    return ",".join([f"*/{FIELDS[position].size}", *map(str, values[1:])])
