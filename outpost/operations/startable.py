"""A schedule from which an operator may start jobs: what trigger and backfill have in common."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from outpost.model.errors import Forbidden, NotFound, Refused
from outpost.model.instants import iso
from outpost.model.names import LOCAL_PREFIX
from outpost.model.schedule import Schedule
from outpost.model.tracebacks import summary
from outpost.operations.lookup import find_schedule
from outpost.store import definitions
from outpost.store.offers import Offer, slot_offer
from outpost.store.store import Store


@dataclass(frozen=True)
class Startable:
    store: Store
    schedule: Schedule
    revision: str = ""
    known: bool = True  # to Redis

    def offer(self, slot: int, **details: Any) -> Offer:
        try:
            settings = self.store.settings
            return slot_offer(settings, self.schedule, slot, revision=self.revision, **details)
        except Exception as error:
            raise Refused(
                f'the run_id or input of schedule "{self.schedule.name}" failed for the slot '
                f"{iso(slot)}: {summary(error)}"
            ) from error

    def introduce(self) -> None:
        if not self.known:
            definitions.introduce(self.store, self.schedule)

    def outdated(self) -> Refused:
        return Refused(f'schedule "{self.schedule.name}" was changed just now. Try again')


def startable(
    store: Store, name: str, declared: Iterable[Schedule], domain: str | None
) -> Startable:
    """From `declared` if it is there, and else from Redis."""
    refuse_local(name)
    own = next((s for s in declared if s.name == name and domain in (None, s.domain)), None)
    try:
        held = find_schedule(store, name, None if own else domain)
    except NotFound:
        if own is None:
            raise
        return Startable(store, own, known=False)
    if own and not held.revision:
        return Startable(store, own)
    definition = held.load()
    if definition.code_only:
        raise Refused(
            f'schedule "{name}" takes its {" and ".join(definition.code_only)} from code: '
            "name the module that declares it, or set OUTPOST_MODULES"
        )
    return Startable(store, definition.schedule, held.revision)


def refuse_local(name: str) -> None:
    if isinstance(name, str) and name.startswith(LOCAL_PREFIX):
        raise Forbidden(f'"{name}" is a local job, which only `outpost local` can start')
