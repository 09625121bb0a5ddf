"""How large and how deep a value will be as JSON, found before any of it is written.

A list that holds the same list twice, 40 levels down, takes a few kilobytes of memory and a
terabyte of JSON. An encoder cannot be stopped half way, so this walk goes first. It gives up at
the limit, which bounds its own time and the encoder's.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any

# Python's own JSON code recurses, and shares 1,000 frames with whatever calls it.
MAX_DEPTH = 100
# Python refuses to read a longer number, unless the reading process was set up for it.
MAX_DIGITS = 4300

# Takes what is not exactly one of JSON's types a step closer to them, or raises.
Simplify = Callable[[Any], object]

_TOO_MANY_DIGITS = 10**MAX_DIGITS


class TooLarge(Exception):
    pass


class TooDeep(Exception):
    pass


class _ExemptList(list[Any]):
    pass


class _ExemptDict(dict[str, Any]):
    pass


def measure(value: Any, room: int, simplify: Simplify, depth: int = MAX_DEPTH) -> int:
    """What is left of `room` bytes after `value`. It may count too few, but never too many.

    This runs for every input and result, so the commonest items are counted without a call.
    """
    kind = type(value)
    if kind is dict:
        keys = 0
        for key in value:
            if type(key) is not str:
                return measure(simplify(value), room, simplify, depth)
            keys += len(key) + 3
        room -= keys
        items = value.values()
    elif kind is list or kind is tuple:
        items = value
    elif kind is str or kind is int or kind is float or kind is bool or value is None:
        if (room := room - _length(value)) < 0:
            raise TooLarge
        return room
    else:
        return measure(simplify(value), room, simplify, depth)
    if not depth:
        raise TooDeep
    if (room := room - len(items) - 1) < 0:
        raise TooLarge
    for item in items:
        kind = type(item)
        if kind is str:
            room -= len(item)
        elif kind is int and item.bit_length() < 65:
            continue
        elif not (kind is float or kind is bool or item is None):
            room = measure(item, room, simplify, depth - 1)
    if room < 0:
        raise TooLarge
    return room


def as_builtin(value: object) -> object:
    """A `Simplify` for what `json` accepts: subclasses of its types, and keys that are not text."""
    if isinstance(value, _ExemptList | _ExemptDict):
        return None
    if isinstance(value, dict):
        return with_text_keys(value.items(), key_text)
    if isinstance(value, list | tuple):
        return list(value)
    # Through the base class, as `json` does: an enum's own `str` gives its name.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    raise TypeError(f"it holds an object of type {type(value).__name__}")


def key_text(key: object) -> str:
    if isinstance(key, str):
        return str.__str__(key)
    if type(key) is int:
        return str(key)
    if key is None or isinstance(key, int | float):
        return json.dumps(key, allow_nan=False)
    raise TypeError(f"it holds a key of type {type(key).__name__}")


def with_text_keys(
    pairs: Iterable[tuple[object, object]], spell: Callable[[Any], str]
) -> dict[str, object]:
    """Refuses keys such as 1 and "1", since a reader would keep only one of their values."""
    spelt: dict[str, object] = {}
    for key, item in pairs:
        if (text := spell(key)) in spelt:
            raise ValueError(f"two keys of one dict both become {text[:80]!r}")
        spelt[text] = item
    return spelt


def exempt_from_depth(value: Any) -> Any:
    """An equal value that passes `MAX_DEPTH`. Only for JSON that was read back from Redis.

    What was once accepted must stay usable, even if it was stored before there was a limit.
    """
    try:
        measure(value, 2**62, as_builtin)
    except TooDeep:
        return _ExemptDict(value) if isinstance(value, dict) else _ExemptList(value)
    return value


def _length(scalar: object) -> int:
    if isinstance(scalar, str):
        return len(scalar)
    if not isinstance(scalar, int):
        return 0
    if abs(scalar) >= _TOO_MANY_DIGITS:
        raise ValueError(f"it holds a number of more than {MAX_DIGITS:,} digits")
    return scalar.bit_length() // 4
