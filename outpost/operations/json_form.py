"""The one JSON form of what operations return, for `--json` and the HTTP API alike."""

import dataclasses
import json
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from outpost.model.entry import Entry


def dumps(value: object) -> str:
    """Fields become camelCase keys. The keys of a dict may be the user's, and stay as they are."""
    return json.dumps(value, separators=(",", ":"), check_circular=False, default=_plain)


def to_json(value: object) -> Any:
    return json.loads(dumps(value))


def json_keys(kind: Any) -> tuple[tuple[str, str], ...]:
    """Each attribute of a dataclass, with its key."""
    names = [field.name for field in dataclasses.fields(kind)]
    names += ["duration", "lateness"] if kind is Entry else []
    return tuple((name, name[0] + name.title().replace("_", "")[1:]) for name in names)


def _plain(value: object) -> object:
    if type(value) is datetime and value.tzinfo is UTC:
        return _timestamp(value)
    kind: Any = type(value)
    return _converter(kind)(value)


@cache
def _converter(kind: Any) -> Callable[[Any], object]:
    if issubclass(kind, datetime):
        return lambda instant: _timestamp(instant.astimezone(UTC))
    if issubclass(kind, date):
        return date.isoformat
    names, keys = zip(*json_keys(kind), strict=True)
    # The extra name makes it return a tuple even for a class of one field.
    read = attrgetter(*names, "__class__")
    return lambda value: dict(zip(keys, read(value), strict=False))


@lru_cache(maxsize=4096)
def _timestamp(instant: datetime) -> str:
    return instant.isoformat(timespec="milliseconds")[:-6] + "Z"
