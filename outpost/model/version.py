"""What tells one version of a schedule from another, when two releases of the code both run."""

import hashlib
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from outpost.model.rq_call import RqCall
from outpost.model.schedule import Schedule
from outpost.model.values import digest

# Stands in for the id while a schedule has no other version, which is quicker to publish.
ONLY_VERSION = "~"
DATA_ID_LENGTH = 17
_DEEPEST = 12
_PLAIN = (str, bytes, int, float, bool, type(None), Decimal, date, datetime, time, timedelta)


class Versions:
    """Gives ids to the schedules of one process. They share most of what their functions use."""

    def __init__(self) -> None:
        # Each value is kept beside its digest, so that no other can take its address.
        self._digests: dict[int, tuple[object, str]] = {}

    def id_of(self, schedule: Schedule, definition: str, notify: str) -> str:
        """A tilde, which no stored revision starts with; a digest of what Redis holds, which
        lib/versions.lua can work out too; and a digest of the functions, if there are any."""
        data = hashlib.sha1(f"{definition}\n{notify}".encode(), usedforsecurity=False)
        data_id = f"~{data.hexdigest()}"[:DATA_ID_LENGTH]
        code = [self._digest(each) for each in (schedule.run_id, schedule.input) if callable(each)]
        if isinstance(schedule.handler, RqCall):
            code.append(digest(schedule.handler.fingerprint))
        return data_id + "".join(code)

    def _digest(self, value: object, depth: int = 0, module: object = None) -> str:
        """The same in every process that runs the same code. Nothing of the user's is called."""
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else ascii(value)
        if type(value) is FunctionType:
            module = module or value.__globals__
            if value.__globals__ is not module:
                # A library's globals hold caches, and other state of this one process.
                value = value.__code__
        if known := self._digests.get(id(value)):
            return known[1]
        kind = type(value).__qualname__
        self._digests[id(value)] = value, kind  # for a value that holds itself
        parts = [
            self._digest(each, depth + 1, module) for each in _parts(value) if depth < _DEEPEST
        ]
        text = digest(" ".join([kind, *(sorted(parts) if kind in ("set", "frozenset") else parts)]))
        self._digests[id(value)] = value, text
        return text


def _parts(value: Any) -> list[object]:
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        return [*value]
    if kind is dict:
        # By key, since a dict that was filled from a set has another order in each process.
        return [each for item in sorted(value.items(), key=_by_key) for each in item]
    if kind is CodeType:
        return [value.co_code, value.co_consts, value.co_names]
    if kind is FunctionType:
        defaults = value.__defaults__ or ()
        return [value.__code__, *defaults, value.__kwdefaults__, *_outer_values(value)]
    if kind is MethodType:
        return [value.__func__]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    return []


def _by_key(item: tuple[object, object]) -> str:
    return ascii(item[0]) if type(item[0]) in _PLAIN else ""


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if type(each) is CodeType)
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _outer_values(function: FunctionType) -> list[object]:
    values = [function.__globals__.get(name) for name in _names(function.__code__)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values
