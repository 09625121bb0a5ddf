"""Plans by the slot that they wait for, and the batches that are made ready ahead of it."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from outpost.model.settings import Settings
from outpost.model.values import MIB
from outpost.scheduler.local_time import local_time
from outpost.scheduler.plan import NEVER, Plan
from outpost.store.offers import Offer, slot_offer
from outpost.store.publishing import BATCH_BYTES, BATCH_OFFERS, Batch, batch_of

# Preparing takes a few microseconds a slot, so this is enough for several hundred thousand.
LEAD_MS = 5000
_MOST_PREPARED = 64 * MIB
# What a slot costs Redis. Replacing a queued job means finding it in its queue.
_EFFORT = {"allow": 1, "skip": 2, "queue": 2, "replace": 10}


class Group(NamedTuple):
    """A batch with the plans behind it, good until `expiry`. `broken` ones have no offer."""

    plans: list[Plan]
    batch: Batch | None
    broken: list[tuple[Plan, Exception]]
    expiry: float

    def members(self) -> list[Plan]:
        return [*self.plans, *(plan for plan, _ in self.broken)]


@dataclass(slots=True)
class Bucket:
    waiting: dict[Plan, None] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)


def prepare(settings: Settings, plans: Iterable[Plan]) -> Group:
    """Take plans from the iterable until a batch is full."""
    ready: list[Plan] = []
    offers: list[Offer] = []
    broken: list[tuple[Plan, Exception]] = []
    size, effort, expiry = 0, 0, float(NEVER)
    for plan in plans:
        if (own := plan.expiry()) < expiry:
            expiry = own
        try:
            offer = slot_offer(
                settings, plan.schedule, plan.slot, previous=plan.previous(), revision=plan.revision
            )
        except Exception as error:
            broken.append((plan, error))
        else:
            ready.append(plan)
            offers.append(offer)
            size += len(offer.packed)
        effort += _EFFORT[plan.schedule.overlap]
        if effort >= BATCH_OFFERS or size >= BATCH_BYTES:
            break
    times = [local_time(plan.trigger, plan.slot) for plan in ready]
    return Group(ready, batch_of(offers, times) if offers else None, broken, expiry)


class Agenda:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._buckets: dict[int, Bucket] = {}
        self._slots: list[int] = []
        self._unprepared: list[int] = []
        self._prepared_bytes = 0

    def add(self, plan: Plan, slot: int) -> None:
        plan.slot = slot
        if slot == NEVER or plan.dropped:
            return
        if (bucket := self._buckets.get(slot)) is None:
            bucket = self._buckets[slot] = Bucket()
            heapq.heappush(self._slots, slot)
        if not bucket.waiting:
            heapq.heappush(self._unprepared, slot)
        bucket.waiting[plan] = None

    def drop(self, plan: Plan) -> None:
        """An offer that is already prepared is still sent: Redis refuses it if it is outdated."""
        plan.dropped = True
        if bucket := self._buckets.get(plan.slot):
            bucket.waiting.pop(plan, None)
            if not (bucket.waiting or bucket.groups):
                del self._buckets[plan.slot]
        if max(len(self._slots), len(self._unprepared)) > 2 * len(self._buckets) + 1000:
            self._slots = sorted(self._buckets)
            self._unprepared = self._slots.copy()

    def earliest(self) -> int:
        while self._slots and self._slots[0] not in self._buckets:
            heapq.heappop(self._slots)
        return self._slots[0] if self._slots else NEVER

    def take_due(self, now: float) -> Bucket:
        due = Bucket()
        while self.earliest() <= now:
            bucket = self._buckets.pop(heapq.heappop(self._slots))
            due.waiting |= bucket.waiting
            due.groups += bucket.groups
        self._prepared_bytes -= sum(len(g.batch.packed) for g in due.groups if g.batch)
        return due

    def prepare_ahead(self, now: float) -> bool:
        """Prepare one batch for a slot that is near. Returns whether there was one to prepare."""
        while self._unprepared and self._unprepared[0] <= now + LEAD_MS:
            bucket = self._buckets.get(self._unprepared[0])
            if not (bucket and bucket.waiting):
                heapq.heappop(self._unprepared)
            elif self._prepared_bytes >= _MOST_PREPARED:
                break
            else:
                waiting = bucket.waiting
                group = prepare(self._settings, (waiting.popitem()[0] for _ in range(len(waiting))))
                bucket.groups.append(group)
                self._prepared_bytes += len(group.batch.packed) if group.batch else 0
                return True
        return False
