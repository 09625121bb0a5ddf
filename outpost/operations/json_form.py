"""The one JSON form of what operations return, for `--json` and the HTTP API alike."""

import dataclasses
import json
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from typing import Any

from outpost.model.entry import Entry

_PLAIN = frozenset({str, int, float, bool, type(None), dict})


def to_json(value: object) -> Any:
    """Fields become camelCase keys. A dict is the user's own data, and stays as it is."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, datetime):
        return _timestamp(value.astimezone(UTC))
    if isinstance(value, list | tuple):
        return [each if type(each) in _PLAIN else to_json(each) for each in value]
    if isinstance(value, date):
        return value.isoformat()
    return {
        key: field if type(field := getattr(value, name)) in _PLAIN else to_json(field)
        for name, key in json_keys(kind)
    }


def dumps(value: object) -> str:
    return json.dumps(to_json(value), separators=(",", ":"), check_circular=False)


@cache
def json_keys(kind: Any) -> tuple[tuple[str, str], ...]:
    """Each attribute of a dataclass, with its key."""
    names = [field.name for field in dataclasses.fields(kind)]
    names += ["duration", "lateness"] if kind is Entry else []
    return tuple((name, name[0] + name.title().replace("_", "")[1:]) for name in names)


@lru_cache(maxsize=4096)
def _timestamp(instant: datetime) -> str:
    return instant.isoformat(timespec="milliseconds")[:-6] + "Z"
