"""As much of a definition as an overview needs, read at a third of the cost of the whole."""

import json
from functools import lru_cache

from outpost.model.definition import Source, load_slots
from outpost.model.errors import InvalidInput
from outpost.model.names import DEFAULT_DOMAIN, LOCAL_PREFIX
from outpost.model.schedule import Schedule
from outpost.scheduler.plan import NEVER, next_slot
from outpost.store.definitions import Held
from outpost.triggers import Trigger

# How long a slot may lack an outcome. Local jobs wait for a tick, which may come only hourly.
OVERDUE_AFTER_MS = 10_000
LOCAL_OVERDUE_AFTER_MS = 65 * 60_000

_decode = json.JSONDecoder().raw_decode

# Schedules made from one pattern, such as one a tenant, differ in nothing else that is checked.
Patterns = dict[str, Schedule]


class Rule:
    """A trigger with its answers, for all the schedules that have it."""

    def __init__(self, slots: Trigger) -> None:
        self.slots = slots
        self._gap = (0, 0)  # no slot lies between the two, and the second is one
        self._english = ""

    def english(self) -> str:
        self._english = self._english or self.slots.describe()
        return self._english

    def after(self, instant: int) -> int:
        start, slot = self._gap
        if not start <= instant < slot:
            slot = next_slot(self.slots, instant)
            self._gap = (instant, slot)
        return slot


class Outline:
    """`open_slot` was the first slot with no outcome, and `late_at` is when it becomes overdue.

    `rule` is None, and `problem` says why, if the definition cannot be read.
    """

    def __init__(self, held: Held, patterns: Patterns) -> None:
        self.name, self._held = held.name, held
        self.source: Source = "stored" if held.revision else "code"
        self.domain = DEFAULT_DOMAIN
        self.problem = self.description = self.handler = self.queue = self._text = ""
        self.rule: Rule | None = None
        self._schedule: Schedule | None = None
        try:
            self._read(patterns)
        except InvalidInput as error:
            self.problem = str(error)
        self.since = int(held.position.since.partition(b"\n")[0] or 0)
        # Until `settle`, which also knows of failed publications past the cursor.
        self.open_slot = self.late_at = 0 if self.rule and self.since else NEVER
        self.settled: int | None = None

    def schedule(self) -> Schedule:
        self._schedule = self._schedule or self._held.load().schedule
        return self._schedule

    def settle(self, slot: int) -> None:
        """`slot` is the last that has an outcome."""
        assert self.rule
        self.settled, self.open_slot = slot, self.rule.after(max(slot, self.since - 1))
        local = self.name.startswith(LOCAL_PREFIX)
        self.late_at = self.open_slot + (LOCAL_OVERDUE_AFTER_MS if local else OVERDUE_AFTER_MS)

    def english(self) -> str:
        return self.rule.english() if self.rule else self.problem

    def text(self) -> str:
        """What a search looks through."""
        if not self._text:
            parts = (self.name, self.description, self.handler, self.domain, self.english())
            self._text = " ".join(parts).casefold()
        return self._text

    def _read(self, patterns: Patterns) -> None:
        try:
            slots_text, _, rest = self._held.text.decode().partition("\n")
            rule, fields = _rule(slots_text), _decode(rest)[0]
            description = str(fields.pop("description", ""))
            fields["input"] = fields["run_id"] = None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            pattern = self.schedule()  # for its account of what is wrong
            rule, description = Rule(pattern.slots), pattern.description
        else:
            key = repr(fields)
            pattern = patterns.get(key) or patterns.setdefault(key, self.schedule())
        self.rule, self.description = rule, description
        self.domain, self.handler, self.queue = pattern.domain, str(pattern.handler), pattern.queue


@lru_cache(maxsize=16_384)
def _rule(slots_text: str) -> Rule:
    return Rule(load_slots(slots_text))
