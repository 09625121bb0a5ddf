"""How every schedule stands."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from outpost.model.definition import Source
from outpost.model.entry import Entry, Status
from outpost.model.instants import from_ms
from outpost.model.schedule import Schedule
from outpost.operations.outline import Outline, Patterns
from outpost.operations.queries import Page, check_choice, check_paging, page_of
from outpost.scheduler.plan import NEVER, next_slot
from outpost.store import definitions, survey
from outpost.store.definitions import Held
from outpost.store.store import Store

State = Literal["active", "disabled", "retired", "ended", "unreadable"]
Health = Literal["ok", "failing", "missed", "overdue"]

STATES: tuple[State, ...] = get_args(State)
HEALTHS: tuple[Health, ...] = get_args(Health)
RECENT = 20
_URGENCY = {"overdue": 0, "failing": 1, "missed": 2}


@dataclass(frozen=True, slots=True)
class ScheduleSummary:
    """`when` is the rule in English. `recent` starts with the last to end, which is `last`.

    `overdue_seconds` is the age of the oldest slot that no scheduler has dealt with, or 0.
    """

    name: str
    domain: str
    source: Source
    description: str
    when: str
    time_zone: str
    handler: str
    queue: str
    state: State
    health: Health
    next_slot: datetime | None
    last: Entry | None
    recent: tuple[Status, ...]
    in_flight: int
    last_success: datetime | None
    overdue_seconds: float


@dataclass(frozen=True, slots=True)
class Tally:
    total: int
    states: dict[State, int]
    health: dict[Health, int]
    domains: dict[str, int]


class _Reading:
    """Some schedules at one instant."""

    def __init__(self, store: Store, known: Iterable[Outline], only: str | None = None) -> None:
        self._store, self.now = store, store.time()
        self.flags = flags = survey.flags(store, only)
        # Outcomes only move forward, so a schedule that was not yet late needs no second look.
        suspects = [each for each in known if each.late_at < self.now]
        slots = survey.settled(store, [each.name for each in suspects])
        self.health: dict[str, Health] = {
            name: "missed" if kind == "missed" else "failing"
            for name, kind in flags.trouble.items()
            if name not in flags.retired
        }
        for each, slot in zip(suspects, slots, strict=True):
            each.settle(slot)
            if each.late_at < self.now and self.state(each) == "active":
                self.health[each.name] = "overdue"
        self.health.update((each.name, "failing") for each in known if each.problem)

    def state(self, known: Outline) -> State:
        if known.problem:
            return "unreadable"
        if known.name in self.flags.retired:
            return "retired"
        if known.name in self.flags.disabled:
            return "disabled"
        return "ended" if known.open_slot == NEVER else "active"

    def summaries(self, chosen: Sequence[Outline], recent: int) -> list[ScheduleSummary]:
        glances = survey.glances(self._store, [each.name for each in chosen], recent)
        return [*map(self._summary, chosen, glances)]

    def _summary(self, known: Outline, glance: survey.Glance) -> ScheduleSummary:
        slots, state = known.slots, self.state(known)
        health, upcoming = self.health.get(known.name, "ok"), NEVER
        if slots and state == "active":
            upcoming = known.open_slot
            if upcoming <= self.now:
                upcoming = next_slot(slots, self.now)
        return ScheduleSummary(
            known.name,
            known.domain,
            known.source,
            known.description,
            known.english(),
            slots.time_zone if slots else "UTC",
            known.handler,
            known.queue,
            state,
            health,
            None if upcoming == NEVER else from_ms(upcoming),
            glance.last,
            glance.recent,
            glance.in_flight,
            from_ms(glance.succeeded) if glance.succeeded else None,
            (self.now - known.open_slot) / 1000 if health == "overdue" else 0.0,
        )


class Overview:
    """Keep one for as long as the process lives: it reads again only the definitions that changed.

    Safe across threads. With a `prefix` it knows only the schedules whose names start so.
    """

    def __init__(self, store: Store, prefix: str = "") -> None:
        self._store, self._prefix = store, prefix
        self._known: dict[str, Outline] = {}
        self._change = -1
        self._epoch: bytes | None = None
        self._lock = threading.Lock()

    def page(
        self,
        *,
        domain: str | None = None,
        prefix: str = "",
        search: str = "",
        state: str | None = None,
        health: str | None = None,
        troubled_first: bool = False,
        offset: int = 0,
        limit: int | None = 100,
        recent: int = RECENT,
    ) -> Page[ScheduleSummary]:
        """In order of name. `health` may also be "troubled", for anything but "ok"."""
        window = check_paging(offset, limit)
        state = state and check_choice(state, "state", STATES)
        health = health and check_choice(health, "health", (*HEALTHS, "troubled"))
        chosen, reading = self._read(domain)
        found = reading.health
        if prefix:
            chosen = [each for each in chosen if each.name.startswith(prefix)]
        if words := search.casefold().split():
            chosen = [each for each in chosen if each.mentions(words)]
        if state:
            chosen = [each for each in chosen if reading.state(each) == state]
        if health:
            wanted = _URGENCY if health == "troubled" else (health,)
            chosen = [each for each in chosen if found.get(each.name, "ok") in wanted]
        if troubled_first and found:
            chosen.sort(key=lambda each: _URGENCY.get(found.get(each.name, ""), len(_URGENCY)))
        return page_of(reading.summaries(chosen[window], recent), len(chosen), offset)

    def tally(self, domain: str | None = None) -> Tally:
        chosen, reading = self._read(domain)
        states = Counter(map(reading.state, chosen))
        health = Counter([reading.health.get(each.name, "ok") for each in chosen])
        return Tally(
            len(chosen),
            {each: states[each] for each in STATES},
            {each: health[each] for each in HEALTHS},
            dict(sorted(Counter([each.domain for each in chosen]).items())),
        )

    def active(self, domain: str | None = None) -> list[Schedule]:
        """The schedules that have slots to come, less the fields that only code can supply."""
        chosen, reading = self._read(domain)
        return [each.schedule() for each in chosen if reading.state(each) == "active"]

    def _read(self, domain: str | None) -> tuple[list[Outline], _Reading]:
        with self._lock:
            self._follow()
            known = self._known.values()
            chosen = [*known] if domain is None else [k for k in known if k.domain == domain]
            return chosen, _Reading(self._store, chosen)

    def _follow(self) -> None:
        # Another epoch is an emptied Redis, whose changes are numbered from the start again.
        if (epoch := survey.epoch(self._store)) != self._epoch:
            self._change, self._epoch = -1, epoch
        while True:
            change, names = definitions.changes(self._store, self._change)
            if names is None:
                self._known = self._load(definitions.names(self._store, self._prefix))
            elif names:
                self._apply([name for name in names if name.startswith(self._prefix)])
            self._change = change
            if not names:
                break
        # One that only a manual run defined gets its `since`, unannounced, from a scheduler.
        self._known |= self._load([name for name, each in self._known.items() if not each.since])

    def _apply(self, names: list[str]) -> None:
        changed = self._load(names)
        for name in names:
            if name not in changed:
                self._known.pop(name, None)
        before = len(self._known)
        self._known.update(changed)
        if len(self._known) > before:
            self._known = {name: self._known[name] for name in sorted(self._known)}

    def _load(self, names: list[str]) -> dict[str, Outline]:
        patterns: Patterns = {}
        return {h.name: Outline(h, patterns) for h in definitions.read(self._store, names)}


def summarize(store: Store, held: Held) -> ScheduleSummary:
    known = [Outline(held, {})]
    return _Reading(store, known, held.name).summaries(known, RECENT)[0]
