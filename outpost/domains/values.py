"""Values between a domain file, a column and a message."""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from outpost.domains.fields import MOMENTS, NUMBERS, Field
from outpost.domains.moments import as_day, as_instant, parse_moment
from outpost.model.errors import InvalidInput

TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
FALSE_WORDS = ("false", "f", "no", "n", "off", "0")
NOUNS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "date": "a date",
    "datetime": "a timestamp",
    "uuid": "a UUID",
    "json": "JSON",
    "binary": "binary data",
    "null": "null",
    "any": "of no declared type",
    "other": "of a type that outpost does not know",
}


def _plain(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else float(value)


to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def read_moment(text: str) -> date:
    """A date or an instant from the file. As in a column, a time without an offset is UTC."""
    moment = parse_moment(text)
    return as_instant(moment, UTC) if isinstance(moment, datetime) else moment


def coerce(value: Any, field: Field, zone: ZoneInfo) -> Any:
    """A value from the file, as the field's kind."""
    kind = field.kind
    if value is None or kind == "json" or (kind == "any" and isinstance(value, int | float)):
        return value
    if kind in MOMENTS and isinstance(value, str | date):
        moment = read_moment(value) if isinstance(value, str) else value
        return as_day(moment, zone) if kind == "date" else as_instant(moment, zone)
    text = value.isoformat() if isinstance(value, date) else str(value)
    text = text.lower() if isinstance(value, bool) else text
    if kind in ("string", "other", "any") and not isinstance(value, dict | list):
        return text
    if kind == "boolean" and text.lower() in TRUE_WORDS + FALSE_WORDS:
        return text.lower() in TRUE_WORDS
    if kind in NUMBERS and isinstance(value, bool):
        return int(value)
    with suppress(ValueError, ArithmeticError):
        if kind == "uuid":
            return str(UUID(text))
        if kind in NUMBERS and math.isfinite(number := Decimal(text)):
            if number == int(number) and abs(number) < 2**63:
                return int(number)
            if kind == "number":
                return number
    raise InvalidInput(f"{field.column} holds {NOUNS[kind]}, and {text!r:.60} does not fit. Fix it")


def stored_moment(text: Any) -> date | None:
    """What a column's ISO text means, or None if it is something else."""
    try:
        if text[4] != "-" or text[7] != "-":
            return None
        if len(text) == 10:
            return date.fromisoformat(text)
        instant = datetime.fromisoformat(text.rstrip().removesuffix(" UTC").upper())
    except (TypeError, ValueError, IndexError):
        return None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def present(value: Any, field: Field, zone: ZoneInfo) -> Any:
    """A column's value as JSON data that is the same from either database."""
    if isinstance(value, bytes):
        return value.hex()
    if value is None:
        return None
    if field.kind in MOMENTS and (moment := stored_moment(value)):
        if field.kind == "date":
            return value[:10]
        with suppress(InvalidInput, OverflowError):
            return as_instant(moment, UTC).astimezone(zone).isoformat()
    if field.kind == "boolean":
        return value.lower() in TRUE_WORDS if isinstance(value, str) else bool(value)
    if field.kind == "json" and isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return str(float(value))
        return int(value) if value == int(value) else value
    return value


def display(value: Any, field: Field, zone: ZoneInfo) -> str:
    """A column's value as it reads in a message."""
    if type(value) is str and (field.kind == "string" or (field.kind, len(value)) == ("date", 10)):
        return value
    if type(value) is int and field.kind == "integer":
        return str(value)
    value = present(value, field, zone)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool | dict | list):
        return to_json(value)
    if field.kind == "number" and (scale := re.search(r", ?(\d+)\)", field.declared_type)):
        return f"{Decimal(str(value)):.{scale[1]}f}"
    return str(value) if isinstance(value, int) else f"{Decimal(str(value)).normalize():f}"
