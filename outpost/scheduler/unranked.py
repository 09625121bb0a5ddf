"""Keeps replicas of outpost 0.1 from publishing the slots of a trigger that has been replaced.

They know nothing of versions, but they do pass over any slot that the cursor has reached. So the
winner keeps the cursor a few seconds ahead of the clock, and short of its own next slot.
"""

from collections.abc import Sequence

from outpost.scheduler.clock import Clock
from outpost.scheduler.plan import Plan
from outpost.store.publishing import Stretch, record_missed
from outpost.store.scripts import CURSOR_HOLD_MS
from outpost.store.store import Store


def hold_cursors(store: Store, plans: Sequence[Plan], clock: Clock) -> None:
    questions = [Stretch(plan.schedule.name, plan.revision) for plan in plans]
    answers = record_missed(store, questions, clock.override())
    horizon, holds = int(clock.now()) + CURSOR_HOLD_MS, []
    for plan, question, answer in zip(plans, questions, answers, strict=True):
        until = min(plan.slot - 1, horizon)
        # Never past a slot that still lacks an outcome.
        if max(plan.latest(until), 0) <= answer.settled < until:
            holds.append(question._replace(settled=answer.settled, last=until))
    record_missed(store, holds, clock.override())
