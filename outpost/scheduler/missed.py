"""Gives an outcome to the slots that no replica published."""

from collections.abc import Sequence

from outpost.scheduler.local_time import instant_of
from outpost.scheduler.plan import Plan
from outpost.store.publishing import Settlement, Stretch, record_missed
from outpost.store.store import Store


def settle_missed(
    store: Store, gaps: Sequence[tuple[Plan, int]], now: int | None = None
) -> list[Stretch]:
    """For each plan, record as missed what lacks an outcome up to and including the given slot.

    Only the trigger can count the slots, so Redis is asked where the outcomes end, and takes the
    answer only if they still end there. Returns what this call recorded as missed.
    """
    missed = []
    stretches = [Stretch(plan.schedule.name, plan.revision) for plan, _ in gaps]
    while gaps:
        answers = record_missed(store, stretches, now)
        still_open = []
        for gap, stretch, answer in zip(gaps, stretches, answers, strict=True):
            if answer.missed:
                missed.append(stretch)
            if 0 <= answer.settled < gap[1]:
                still_open.append((gap, answer))
        gaps = [gap for gap, _ in still_open]
        stretches = [_next_stretch(*gap, answer) for gap, answer in still_open]
    return missed


def _next_stretch(plan: Plan, through: int, answer: Settlement) -> Stretch:
    """It ends where the schedule was disabled or enabled, since the outcome changes there."""
    covered = instant_of(plan.trigger, answer.local_cursor, near=answer.settled)
    if covered > answer.settled:
        # A replica with other tz data has settled these slots, at earlier instants.
        name, last = plan.schedule.name, min(covered, through)
        return Stretch(name, plan.revision, settled=answer.settled, last=last, slots=0)
    ends = (slot for slot in map(plan.latest, answer.switches) if slot > answer.settled)
    return plan.stretch(answer.settled, min((through, *ends)))
