"""The five fields of a cron expression: what each accepts, and its canonical spelling."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from outpost.triggers.english import MONTHS, WEEKDAYS, runs
from outpost.triggers.trigger import TriggerError

Values = tuple[int, ...]


class Field(NamedTuple):
    position: int
    label: str
    low: int
    high: int
    size: int  # Not high - low + 1 for weekdays, where 0 and 7 are the same day.
    unit: str
    names: tuple[str, ...] = ()


MINUTE = Field(0, "minute", 0, 59, 60, "minutes")
HOUR = Field(1, "hour", 0, 23, 24, "hours")
DAY = Field(2, "day of month", 1, 31, 31, "days")
MONTH = Field(3, "month", 1, 12, 12, "months", tuple(name[:3].upper() for name in MONTHS))
WEEKDAY = Field(4, "day of week", 0, 7, 7, "days", tuple(name[:3].upper() for name in WEEKDAYS))
FIELDS = (MINUTE, HOUR, DAY, MONTH, WEEKDAY)

_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)

# Syntax of other cron dialects, and what to write here.
_FOREIGN = (
    (r"\?", 'uses "?", which is not supported: write "*"'),
    (
        r"\w+#\d+",
        'uses "#", which is not supported: for the second Monday, write "8-14" as the day of '
        'month and "*" as the day of week, and check the weekday in the handler',
    ),
    (
        r"L(-\d+)?|(\d|SUN|MON|TUE|WED|THU|FRI|SAT)L|L\d|\d+-L",
        'uses "L", which is not supported: for the last day of the month, '
        'use parse_trigger("monthly on last")',
    ),
    (
        r"(\d+|L)?W",
        'uses "W", which is not supported: write the day itself, or "MON-FRI" as the day of week',
    ),
    (r"H(\(.*\))?(/\d+)?", 'uses "H", which is not supported: write a fixed value'),
    (
        r"R(\(.*\))?(/\d+)?|\d*~\d*",
        "is random, so replicas would disagree on the slot: write a fixed value",
    ),
)


@lru_cache(maxsize=4096)
def parse_field(position: int, text: str) -> Values:
    """The sorted values of one field. Sunday is 0."""
    field = FIELDS[position]
    terms = [_checked_term(field, term) for term in text.upper().split(",")]
    return _expand(field, ",".join(terms))


def _checked_term(field: Field, term: str) -> str:
    """One item of a list as `first-last/step`, a form that croniter has no surprises for."""
    match = _TERM.fullmatch(term)
    if match is None:
        raise _unreadable(field, term)
    first, last, step = field.low, field.high, int(match["step"] or 1)
    if match["first"]:
        first = _value(field, match["first"], term)
        if match["last"]:
            last = _value(field, match["last"], term)
        elif not match["step"]:
            last = first
    if match["last"] == "SUN" and first > 0:
        last = 7
    if first > last:
        end = field.low + field.size - 1
        parts = [(first, max(first, end)), (field.low, last)]
        both = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in parts)
        remedy = "list the values" if match["step"] else f'write "{both}"'
        raise TriggerError(f'{field.label} range "{term}" runs backwards: {remedy}')
    if step == 0:
        raise TriggerError(f'{field.label} "{term}" has a step of 0: use 1 or more')
    if step > field.size:
        remedy = f'use parse_trigger("every {step} {field.unit}")'
        if field is MONTH:
            remedy = "list the months"
        raise TriggerError(
            f'{field.label} "{term}" has a step larger than the field, '
            f"which starts again after {field.size} {field.unit}: {remedy}"
        )
    return f"{first}-{last}/{step}"


def _value(field: Field, word: str, term: str) -> int:
    if word in field.names:
        return field.low + field.names.index(word)
    if not word.isdigit():
        raise _unreadable(field, term)
    if not field.low <= int(word) <= field.high:
        raise TriggerError(f'{field.label} "{word}" is outside {field.low}-{field.high}')
    return int(word)


def _unreadable(field: Field, term: str) -> TriggerError:
    if not term:
        return TriggerError(f"{field.label} has an empty item: remove the extra comma")
    for pattern, complaint in _FOREIGN:
        if re.fullmatch(pattern, term):
            return TriggerError(f'{field.label} "{term}" {complaint}')
    names = f" or {field.names[0]}-{field.names[-1]}" if field.names else ""
    return TriggerError(
        f'{field.label} "{term}" is not understood: write "*", a value in '
        f'{field.low}-{field.high}{names}, a range "a-b" or a step "*/n"'
    )


def _expand(field: Field, text: str) -> Values:
    # Imported here because it loads dateutil, which most commands never need.
    from croniter import croniter

    expression = " ".join(text if other is field else "*" for other in FIELDS)
    values = croniter.expand(expression)[0][field.position]
    # croniter keeps every expression for ever, and applications can supply any number of them.
    sys.modules[croniter.__module__].EXPRESSIONS.pop((expression, None), None)
    if values == ["*"]:
        return tuple(range(field.low, field.low + field.size))
    return tuple(sorted(map(int, values)))


def step_of(values: Values) -> int | None:
    """The distance between the values, if there are several and they are evenly spaced."""
    if len(values) < 2:
        return None
    step = values[1] - values[0]
    return step if values == tuple(range(values[0], values[-1] + 1, step)) else None


@lru_cache(maxsize=4096)
def spell_field(position: int, values: Values, star: bool = True) -> str:
    """The canonical text for the values. Without `star` it never starts with one."""
    field = FIELDS[position]
    step = step_of(values)
    if star and len(values) == field.size:
        return "*"
    if step and step > 1 and len(values) > 2:
        if star and values[0] == field.low and values[-1] + step >= field.low + field.size:
            return f"*/{step}"
        if len(values) > 3:
            return f"{values[0]}-{values[-1]}/{step}"
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs(values))
