"""How every schedule stands."""

import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Literal, get_args

from outpost.model.definition import Source
from outpost.model.entry import Entry, Status
from outpost.model.errors import InvalidInput
from outpost.model.instants import from_ms
from outpost.model.names import DEFAULT_DOMAIN, LOCAL_PREFIX
from outpost.model.schedule import Schedule
from outpost.operations.queries import Page, check_choice, check_paging, page_of
from outpost.scheduler.plan import NEVER, next_slot
from outpost.store import definitions, survey
from outpost.store.definitions import Held
from outpost.store.store import Store
from outpost.triggers import Trigger

State = Literal["active", "disabled", "retired", "ended", "unreadable"]
Health = Literal["ok", "failing", "missed", "overdue"]

STATES: tuple[State, ...] = get_args(State)
HEALTHS: tuple[Health, ...] = get_args(Health)
RECENT = 20
# How long a slot may lack an outcome. Local jobs wait for a tick, which comes once a minute.
OVERDUE_AFTER_MS = 10_000
LOCAL_OVERDUE_AFTER_MS = 150_000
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


class _Known:
    """A parsed definition. `open_slot` is the first slot with no outcome when Redis was asked."""

    __slots__ = ("name", "source", "domain", "schedule", "problem", "since", "open_slot", "late_at")

    def __init__(self, held: Held) -> None:
        self.name, self.problem = held.name, ""
        self.source: Source = "stored" if held.revision else "code"
        self.schedule: Schedule | None = None
        self.since = int(held.position.since.partition(b"\n")[0] or 0)
        try:
            self.schedule = held.load().schedule
        except InvalidInput as error:
            self.problem = str(error)
        self.domain = self.schedule.domain if self.schedule else DEFAULT_DOMAIN
        # Asked for later, together with the failed publications that the cursor does not show.
        self.open_slot, self.late_at = NEVER, 0 if self.schedule and self.since else NEVER

    def settle(self, slot: int) -> None:
        assert self.schedule
        self.open_slot = next_slot(self.schedule.slots, max(slot, self.since - 1))
        local = self.name.startswith(LOCAL_PREFIX)
        self.late_at = self.open_slot + (LOCAL_OVERDUE_AFTER_MS if local else OVERDUE_AFTER_MS)

    def mentions(self, words: list[str]) -> bool:
        text = self.name
        if found := self.schedule:
            text += f" {found.description} {found.handler} {found.domain} {_english(found.slots)}"
        text = text.casefold()
        return all(word in text for word in words)


class _Reading:
    """Some schedules at one instant."""

    def __init__(self, store: Store, known: Iterable[_Known], only: str | None = None) -> None:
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

    def state(self, known: _Known) -> State:
        if known.problem:
            return "unreadable"
        if known.name in self.flags.retired:
            return "retired"
        if known.name in self.flags.disabled:
            return "disabled"
        return "ended" if known.open_slot == NEVER else "active"

    def summaries(self, chosen: Sequence[_Known], recent: int) -> list[ScheduleSummary]:
        glances = survey.glances(self._store, [each.name for each in chosen], recent)
        return [*map(self._summary, chosen, glances)]

    def _summary(self, known: _Known, glance: survey.Glance) -> ScheduleSummary:
        schedule, state = known.schedule, self.state(known)
        health, upcoming = self.health.get(known.name, "ok"), NEVER
        if schedule and state == "active":
            upcoming = known.open_slot
            if upcoming <= self.now:
                upcoming = next_slot(schedule.slots, self.now)
        return ScheduleSummary(
            known.name,
            known.domain,
            known.source,
            schedule.description if schedule else "",
            _english(schedule.slots) if schedule else known.problem,
            schedule.when.time_zone if schedule else "UTC",
            str(schedule.handler) if schedule else "",
            schedule.queue if schedule else "",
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
        self._known: dict[str, _Known] = {}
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
        return [k.schedule for k in chosen if k.schedule and reading.state(k) == "active"]

    def _read(self, domain: str | None) -> tuple[list[_Known], _Reading]:
        with self._lock:
            self._follow()
            known = self._known.values()
            chosen = [*known] if domain is None else [k for k in known if k.domain == domain]
            return chosen, _Reading(self._store, chosen)

    def _follow(self) -> None:
        store, first = self._store, self._change < 0
        epoch, count = survey.identity(store)
        while True:
            change, names = definitions.changes(store, self._change if epoch == self._epoch else -1)
            if names is None:
                self._known = self._load(definitions.names(store, self._prefix))
            elif names:
                self._apply([name for name in names if name.startswith(self._prefix)])
            self._change, self._epoch = change, epoch
            if not names:
                break
        if not (first or self._prefix) and count != len(self._known) != survey.identity(store)[1]:
            # Emptied and filled again, by chance to the same change number.
            self._change = -1

    def _apply(self, names: list[str]) -> None:
        changed = self._load(names)
        for name in names:
            if name not in changed:
                self._known.pop(name, None)
        before = len(self._known)
        self._known.update(changed)
        if len(self._known) > before:
            self._known = {name: self._known[name] for name in sorted(self._known)}

    def _load(self, names: list[str]) -> dict[str, _Known]:
        return {held.name: _Known(held) for held in definitions.read(self._store, names)}


def summarize(store: Store, held: Held) -> ScheduleSummary:
    known = [_Known(held)]
    return _Reading(store, known, held.name).summaries(known, RECENT)[0]


@lru_cache(maxsize=16_384)
def _english(slots: Trigger) -> str:
    return slots.describe()
