"""The `$` variables of an action's `input`."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from outpost.domains.expression import RECORD
from outpost.domains.moments import as_day, parse_offset
from outpost.domains.problems import unknown
from outpost.model.errors import InvalidInput

_MOMENTS = ("$now", "$today", "$slot", "$nextOccurrence")
_VARIABLE = re.compile(r"(\$[A-Za-z]\w*)(.*)", re.DOTALL)


@dataclass(frozen=True)
class RecordField:
    name: str


@dataclass(frozen=True)
class Occasion:
    """What stays fixed for the whole of one run."""

    schedule: str
    zone: ZoneInfo
    now: datetime
    slot: datetime
    next_slot: datetime | None = None

    def resolve(self, value: Any) -> Any:
        """A literal, a `RecordField`, or the value of another variable."""
        if isinstance(value, dict | list):
            return self._resolve_inside(value)
        if not isinstance(value, str) or not (match := _VARIABLE.fullmatch(value.strip())):
            return value[1:] if isinstance(value, str) and value.startswith("$$") else value
        name, rest = match[1], match[2].strip()
        if re.fullmatch(r"\$record\.\w+", match[0]):
            return RecordField(match[0].removeprefix(RECORD))
        if match[0] == "$schedule":
            return self.schedule
        if name not in _MOMENTS or rest[:1] not in ("", "+", "-"):
            known = [*_MOMENTS, "$schedule", "$record.FIELD"]
            raise InvalidInput(f"{unknown('variable', match[0], known)} (for text, start with $$)")
        offset = parse_offset(rest or "0")
        instant = {"$slot": self.slot, "$nextOccurrence": self.next_slot}.get(name, self.now)
        instant = instant and offset.after(instant, self.zone)
        return as_day(instant, self.zone) if instant and name == "$today" else instant

    def _resolve_inside(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._resolve_inside(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolve_inside(item) for item in value]
        if isinstance(resolved := self.resolve(value), RecordField):
            raise InvalidInput(f"{value} cannot be part of a larger value. Give it its own field")
        return resolved
