"""Gives an outcome to the slots that no replica published."""

from collections.abc import Sequence

import structlog

from outpost.model.instants import iso
from outpost.scheduler.plan import Plan
from outpost.store.publishing import Stretch, record_missed
from outpost.store.store import Store

log = structlog.get_logger()


def settle_missed(store: Store, gaps: Sequence[tuple[Plan, int]], now: int | None = None) -> int:
    """For each plan, record as missed what lacks an outcome up to and including the given slot.

    Only the trigger can count the slots, so Redis is asked where the outcomes end, and takes the
    answer only if they still end there. Returns how many slots this call recorded.
    """
    missed = 0
    stretches = [Stretch(plan.schedule.name, plan.revision) for plan, _ in gaps]
    while gaps:
        answers = record_missed(store, stretches, now)
        still_open = []
        for gap, stretch, (settled, recorded) in zip(gaps, stretches, answers, strict=True):
            if recorded:
                missed += stretch.slots
                first, last = iso(stretch.first), iso(stretch.last)
                fields = {"slot": first, "last_slot": last, "count": stretch.slots}
                log.warning("slots_missed", schedule=stretch.name, **fields)
            elif 0 <= settled < gap[1]:
                still_open.append((gap, settled))
        gaps = [gap for gap, _ in still_open]
        stretches = [plan.stretch(settled, through) for (plan, through), settled in still_open]
    return missed
