"""Keeps a replica's plans in step with the definitions in Redis."""

import copy
from collections.abc import Iterable, Sequence

import structlog

from outpost.model.names import LOCAL_PREFIX
from outpost.model.schedule import Schedule
from outpost.scheduler.agenda import Agenda
from outpost.scheduler.clock import Clock
from outpost.scheduler.declared import Declared
from outpost.scheduler.plan import Plan, shared
from outpost.store import definitions
from outpost.store.definitions import Held
from outpost.store.store import Store

_READ_AT_ONCE = 500
# How long a replica with the earlier trigger has to publish a slot that was due at the change.
_HANDOVER_MS = 5000

log = structlog.get_logger()


class Catalog:
    """`declared` are the schedules from code. Stored ones are read a page at a time."""

    def __init__(
        self,
        store: Store,
        declared: Sequence[Schedule],
        window: float,
        agenda: Agenda,
        clock: Clock,
    ) -> None:
        self._store = store
        self.declared = Declared(store, declared, window, clock)
        self._window = window
        self._agenda = agenda
        self._clock = clock
        self.plans: dict[str, Plan] = {}
        self._change = -1
        self._rivals: frozenset[str] = frozenset()
        self._was_recovering = False
        self._unread: dict[str, None] = {}
        self._left_open: set[str] = set()

    def __len__(self) -> int:
        return len(self.plans) + len(self.declared.outranked)

    @property
    def loading(self) -> bool:
        return bool(self._unread)

    def refuse_stored_names(self) -> None:
        definitions.refuse_stored_names(self._store, [*self.declared.schedules])

    def register(self, names: Sequence[str] | None = None) -> None:
        """Declare these schedules from code, or all, and plan those whose version wins."""
        declared, now = self.declared, int(self._clock.now())
        for name, version, position in declared.register(names or [*declared.schedules], now):
            if position:
                plan = Plan(declared.schedules[name], version, self._window, position.since)
                plan.trigger = shared(plan.trigger)  # stored ones are shared as they are read
                self._place(plan, position.cursor, now)
            else:
                self._drop(name)

    def note_rivals(self, rosters: frozenset[str]) -> None:
        """Which version of a schedule wins depends on which other rosters are live."""
        if rosters != self._rivals:
            self._read_soon(self.declared.schedules)
        recovering = self.declared.recovering
        # A rival can win a schedule and be gone again between two heartbeats.
        one_has_left = not self.declared.rivals_met <= rosters
        if rosters != self._rivals or one_has_left or recovering != self._was_recovering:
            self._read_soon(self.declared.outranked)
        self.declared.rivals_met.clear()
        self._rivals, self._was_recovering = rosters, recovering

    def read_all_again(self) -> None:
        self._change = -1

    def follow_changes(self) -> None:
        self._change, changed = definitions.changes(self._store, known := self._change)
        if changed is None:
            try:
                changed = [*self.plans, *definitions.names(self._store)]
            except BaseException:
                self._change = known
                raise
            # Those from code are about to be registered.
            if known < 0 and self.declared.schedules:
                changed = [name for name in changed if name not in self.declared.schedules]
        self._read_soon([name for name in changed if not name.startswith(LOCAL_PREFIX)])

    def read_some(self) -> None:
        names = [self._unread.popitem()[0] for _ in range(min(_READ_AT_ONCE, len(self._unread)))]
        declared = self.declared.schedules
        others = [name for name in names if name not in declared] if declared else names
        try:
            if len(others) < len(names):
                self.register([name for name in names if name in declared])
            found = {held.name: held for held in definitions.read(self._store, others)}
        except BaseException:
            self._unread |= dict.fromkeys(names)
            raise
        # To the second, so that schedules with one trigger share its answers.
        now = int(self._clock.now()) // 1000 * 1000
        for name in others:
            held = found.get(name)
            if plan := self._read(held) if held and held.revision else None:
                assert held
                self._place(plan, held.position.cursor, now)
            else:
                self._drop(name)

    def left_open(self) -> list[tuple[Plan, int]]:
        """Plans whose earlier triggers left slots without an outcome, each with the last of them.

        The next slot would bring these to light too, but it may be a year away, or never come.
        """
        now = self._clock.now()
        plans = (self.plans[name] for name in self._left_open)
        return [(p, p.latest(p.since - 1)) for p in plans if now >= p.since + _HANDOVER_MS]

    def mark_settled(self, gaps: Iterable[tuple[Plan, int]]) -> None:
        self._left_open -= {plan.schedule.name for plan, _ in gaps}

    def beside_unranked(self) -> list[Plan]:
        """Plans that have replaced a trigger which a replica of outpost 0.1 may still follow."""
        plans = map(self.plans.get, self.declared.beside_unranked())
        return [plan for plan in plans if plan and plan.former]

    def _read_soon(self, names: Iterable[str]) -> None:
        for name in names:
            # The last in is read first, so an edit does not wait behind a long load.
            self._unread.pop(name, None)
            self._unread[name] = None

    def _read(self, held: Held) -> Plan | None:
        try:
            return Plan(held.load().schedule, held.revision, self._window, held.position.since)
        except (ValueError, LookupError) as error:
            log.error("schedule_unreadable", schedule=held.name, error=str(error))
            return None

    def _place(self, plan: Plan, cursor: int, now: int) -> None:
        name = plan.schedule.name
        known = self.plans.get(name)
        if known and (known.revision, known.since) == (plan.revision, plan.since):
            known.former = plan.former or known.former
            plan = known
        elif known and known.schedule is plan.schedule:
            plan.failed = known.failed
        if plan.former and plan.latest(plan.since - 1) > cursor:
            self._left_open.add(name)
        slot = plan.first_open(cursor, now)
        if known:
            if known is plan and slot >= plan.slot:
                return
            if known is plan:
                plan = copy.copy(known)  # the original may be inside a prepared batch
            self._agenda.drop(known)
        self.plans[name] = plan
        self._agenda.add(plan, slot)

    def _drop(self, name: str) -> None:
        self._left_open.discard(name)
        if gone := self.plans.pop(name, None):
            self._agenda.drop(gone)
