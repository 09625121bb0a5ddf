"""What is wrong, and why: the first thing on the dashboard."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from outpost.model.entry import Entry
from outpost.model.names import LOCAL_PREFIX
from outpost.operations.fleet import QueueInfo
from outpost.operations.overview import ScheduleSummary, Tally
from outpost.operations.wording import age, counted
from outpost.store import history
from outpost.store.store import Store
from outpost.web.wording import outcome

_TROUBLE = ("failed", "partial", "missed")
# A worker that is being replaced leaves its queue alone for a moment.
_UNATTENDED_SECONDS = 5
_BACKLOG_SECONDS = 300


class Concern(NamedTuple):
    label: str
    tone: str
    subject: str
    cause: str
    since: datetime | None = None
    schedule: str | None = None
    job_id: str | None = None


def fleet_concerns(tally: Tally, schedulers: int, queues: Sequence[QueueInfo]) -> Iterator[Concern]:
    if not schedulers and tally.total > tally.domains.get("local", 0) + tally.states["retired"]:
        cause = "No slot is published until one starts: run outpost scheduler."
        yield Concern("down", "failed", "No scheduler is running", cause)
    for queue in queues:
        waited = queue.oldest_seconds or 0
        waiting = f"{counted(queue.depth, 'job')} waiting, the oldest for {age(waited)}"
        if not queue.workers and waited > _UNATTENDED_SECONDS:
            cause = f"{waiting}. No worker listens to it."
            yield Concern("stuck", "failed", f"Queue {queue.name}", cause)
        elif waited > _BACKLOG_SECONDS:
            cause = f"{waiting}, with {counted(queue.workers, 'worker')}."
            yield Concern("behind", "overdue", f"Queue {queue.name}", cause)


def schedule_concern(store: Store, schedule: ScheduleSummary, schedulers: int) -> Concern:
    name, health = schedule.name, schedule.health
    if schedule.state == "unreadable":
        return Concern("unreadable", "failed", name, schedule.when, schedule=name)
    if health == "overdue":
        if name.startswith(LOCAL_PREFIX):
            why = "outpost local tick has not run it"
        else:
            why = "no live scheduler has published it" if schedulers else "no scheduler is running"
        cause = f"A slot was due {age(schedule.overdue_seconds)} ago, and {why}."
        return Concern(health, health, name, cause, schedule=name)
    entry = _latest_trouble(store, schedule)
    if entry is None:
        return Concern(health, health, name, "The entry has left the history.", schedule=name)
    cause = outcome(entry) or f"The job ended as {entry.status}."
    if entry.status == "missed":
        cause = f"No scheduler published {counted(entry.count, 'slot')} in time."
    return Concern(health, health, name, cause, entry.finished_at, name, entry.job_id)


def _latest_trouble(store: Store, schedule: ScheduleSummary) -> Entry | None:
    if schedule.last and schedule.last.status in _TROUBLE:
        return schedule.last
    # A job that is being retried has left the ended entries.
    flying = (each for each in history.in_flight(store, schedule.name, 20) if each.error)
    ended = (each for each in history.ended(store, schedule.name) if each.status in _TROUBLE)
    return next(flying, None) or next(ended, None)
