"""How every schedule stands."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from outpost.model.definition import Source
from outpost.model.entry import Entry, Status
from outpost.model.instants import from_ms
from outpost.model.schedule import Schedule
from outpost.operations.outline import Outline, Patterns
from outpost.operations.queries import Page, check_choice, check_paging, page_of
from outpost.scheduler.plan import NEVER
from outpost.store import definitions, survey
from outpost.store.definitions import Held
from outpost.store.store import Store
from outpost.triggers import Trigger

State = Literal["active", "disabled", "retired", "ended", "unreadable"]
Health = Literal["ok", "failing", "missed", "overdue"]

STATES: tuple[State, ...] = get_args(State)
HEALTHS: tuple[Health, ...] = get_args(Health)
RECENT = 20
_OVERDUE: Health = "overdue"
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


class Reading:
    """Some schedules at one instant. Take one for a whole page or scrape.

    `failing` and `overdue` may share names. `overdue` holds seconds. `edition` changes whenever a
    definition does.
    """

    def __init__(
        self, store: Store, known: list[Outline], edition: object = None, only: str | None = None
    ) -> None:
        self._store, self._known, self.edition = store, known, edition
        self.now = now = store.time()
        self.flags = flags = survey.flags(store, only)
        self.failing: dict[str, Health] = {
            name: "missed" if kind == "missed" else "failing"
            for name, kind in flags.trouble.items()
            if name not in flags.retired
        }
        self.failing.update((each.name, "failing") for each in known if each.problem)
        # Outcomes only move forward, so a schedule with no slot due needs no second look.
        due = [each for each in known if each.open_slot <= now]
        for each, slot in zip(due, survey.settled(store, [e.name for e in due]), strict=True):
            if slot != each.settled:
                each.settle(slot)
        idle = flags.retired | flags.disabled
        self.overdue = {
            each.name: (now - each.open_slot) / 1000
            for each in due
            if each.late_at < now and each.name not in idle
        }
        self.health = self.failing | dict.fromkeys(self.overdue, _OVERDUE)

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
        chosen, found = self._in(domain), self.health
        if prefix:
            chosen = [each for each in chosen if each.name.startswith(prefix)]
        for word in {*search.casefold().split()}:
            chosen = [each for each in chosen if word in each.text()]
        if state:
            chosen = [each for each in chosen if self.state(each) == state]
        if health:
            wanted = _URGENCY if health == "troubled" else (health,)
            chosen = [each for each in chosen if found.get(each.name, "ok") in wanted]
        if troubled_first and found:
            last = len(_URGENCY)
            chosen = sorted(chosen, key=lambda each: _URGENCY.get(found.get(each.name, ""), last))
        return page_of(self.summaries(chosen[window], recent), len(chosen), offset)

    def tally(self, domain: str | None = None) -> Tally:
        chosen, found = self._in(domain), self.health
        states = Counter(map(self.state, chosen))
        health = Counter([found.get(each.name, "ok") for each in chosen])
        return Tally(
            len(chosen),
            {each: states[each] for each in STATES},
            {each: health[each] for each in HEALTHS},
            dict(sorted(Counter([each.domain for each in chosen]).items())),
        )

    def states(self) -> dict[str, State]:
        return {each.name: self.state(each) for each in self._known}

    def active(self, domain: str | None = None) -> Iterator[Outline]:
        return (each for each in self._in(domain) if self.state(each) == "active")

    def triggers(self) -> Counter[Trigger]:
        """Those of the active schedules, with how many have each."""
        return Counter(each.rule.slots for each in self.active() if each.rule)

    def last_successes(self, names: Sequence[str]) -> dict[str, datetime]:
        return {name: from_ms(ms) for name, ms in survey.successes(self._store, names) if ms}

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

    def _in(self, domain: str | None) -> list[Outline]:
        return self._known if domain is None else [k for k in self._known if k.domain == domain]

    def _summary(self, known: Outline, glance: survey.Glance) -> ScheduleSummary:
        rule, state = known.rule, self.state(known)
        health, upcoming = self.health.get(known.name, "ok"), NEVER
        if rule and state == "active":
            upcoming = known.open_slot
            if upcoming <= self.now:
                upcoming = rule.after(self.now)
        return ScheduleSummary(
            known.name,
            known.domain,
            known.source,
            known.description,
            known.english(),
            rule.slots.time_zone if rule else "UTC",
            known.handler,
            known.queue,
            state,
            health,
            None if upcoming == NEVER else from_ms(upcoming),
            glance.last,
            glance.recent,
            glance.in_flight,
            from_ms(glance.succeeded) if glance.succeeded else None,
            self.overdue.get(known.name, 0.0),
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

    def read(self, domain: str | None = None) -> Reading:
        with self._lock:
            self._follow()
            known = self._known.values()
            chosen = [*known] if domain is None else [k for k in known if k.domain == domain]
            return Reading(self._store, chosen, (self._epoch, self._change))

    def page(self, *, domain: str | None = None, **choice: Any) -> Page[ScheduleSummary]:
        """See `Reading.page`."""
        return self.read(domain).page(**choice)

    def tally(self, domain: str | None = None) -> Tally:
        return self.read(domain).tally()

    def active(self, domain: str | None = None) -> list[Schedule]:
        """The schedules that have slots to come, less the fields that only code can supply."""
        return [each.schedule() for each in self.read(domain).active()]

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
    return Reading(store, known, only=held.name).summaries(known, RECENT)[0]
