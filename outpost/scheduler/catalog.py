"""Keeps a replica's plans in step with the definitions in Redis."""

import copy
from collections.abc import Sequence

import structlog

from outpost.model.names import LOCAL_PREFIX
from outpost.model.schedule import Schedule, by_name
from outpost.model.values import digest
from outpost.scheduler.agenda import Agenda
from outpost.scheduler.clock import Clock
from outpost.scheduler.plan import Plan, first_since, latest_slot
from outpost.store import definitions
from outpost.store.definitions import Held, Registration
from outpost.store.store import Store

_READ_AT_ONCE = 500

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
        self._declared = by_name(declared)
        self._window = window
        self._agenda = agenda
        self._clock = clock
        self.plans: dict[str, Plan] = {}
        self._change = -1
        self._unread: dict[str, None] = {}
        texts = sorted(each.name + each.definition for each in self._registrations(0))
        self.roster = digest("\n".join(texts))

    @property
    def loading(self) -> bool:
        return bool(self._unread)

    def refuse_stored_names(self) -> None:
        definitions.refuse_stored_names(self._store, [*self._declared])

    def register(self, overwrite: bool) -> None:
        """Write the declared schedules, and plan each from where Redis says that it stands.

        A plan keeps its first `since` for life, or a rolling deploy would drop a due slot.
        """
        now = int(self._clock.now())
        positions = definitions.register(
            self._store,
            self._registrations(now),
            "code" if overwrite else "again",
            self.roster,
            self._clock.override(),
        )
        for schedule, position in zip(self._declared.values(), positions, strict=True):
            known = self.plans.get(schedule.name)
            if position is None:
                log.error("schedule_name_taken", schedule=schedule.name)
            else:
                plan = known or Plan(schedule, "", self._window, position.since)
                self._place(plan, position.cursor, now)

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
        for name in changed:
            if name not in self._declared and not name.startswith(LOCAL_PREFIX):
                # The last in is read first, so an edit does not wait behind a long load.
                self._unread.pop(name, None)
                self._unread[name] = None

    def read_some(self) -> None:
        names = [self._unread.popitem()[0] for _ in range(min(_READ_AT_ONCE, len(self._unread)))]
        try:
            found = {held.name: held for held in definitions.read(self._store, names)}
        except BaseException:
            self._unread |= dict.fromkeys(names)
            raise
        # To the second, so that schedules with one trigger share its answers.
        now = int(self._clock.now()) // 1000 * 1000
        for name in names:
            held = found.get(name)
            if plan := self._read(held) if held and held.revision else None:
                assert held
                self._place(plan, held.position.cursor, now)
            elif gone := self.plans.pop(name, None):
                self._agenda.drop(gone)

    def _read(self, held: Held) -> Plan | None:
        try:
            plan = Plan(held.load().schedule, held.revision, self._window, held.position.since)
        except (ValueError, LookupError) as error:
            log.error("schedule_unreadable", schedule=held.name, error=str(error))
            return None
        known = self.plans.get(held.name)
        return (
            known
            if known and (known.revision, known.since) == (plan.revision, plan.since)
            else plan
        )

    def _place(self, plan: Plan, cursor: int, now: int) -> None:
        slot = plan.first_open(cursor, now)
        if known := self.plans.get(plan.schedule.name):
            if known is plan and slot >= plan.slot:
                return
            if known is plan:
                plan = copy.copy(known)  # the original may be inside a prepared batch
            self._agenda.drop(known)
        self.plans[plan.schedule.name] = plan
        self._agenda.add(plan, slot)

    def _registrations(self, now: int) -> list[Registration]:
        return [
            definitions.code_registration(
                schedule,
                first_since(
                    self._window if schedule.max_late_ms is None else schedule.max_late_ms, now
                ),
                latest_slot(schedule.slots, now) if now else 0,
            )
            for schedule in self._declared.values()
        ]
