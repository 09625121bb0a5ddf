"""Metrics that are read from Redis, and so are the same whichever process is asked."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from outpost.operations import fleet
from outpost.operations.metrics import gauge
from outpost.operations.overview import STATES, Overview, ScheduleSummary, Tally
from outpost.store.store import Store

MAX_SCHEDULE_LABELS = 1000
MAX_QUEUE_LABELS = 200


def fleet_gauges(store: Store, names: bool) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "outpost_schedulers_live", "Live scheduler replicas.", len(fleet.replicas(store))
    )
    yield GaugeMetricFamily("outpost_workers_live", "Live workers.", len(fleet.workers(store)))
    if not names:
        return
    queues = sorted(fleet.queues(store), key=lambda each: -each.depth)[:MAX_QUEUE_LABELS]
    depths = ((each.name, each.depth) for each in queues)
    yield gauge("outpost_queue_depth", "Jobs that wait for a worker.", "queue", depths)
    ages = ((each.name, each.oldest_seconds or 0) for each in queues)
    yield gauge("outpost_queue_oldest_age_seconds", "The wait of the first job.", "queue", ages)
    listeners = ((each.name, each.workers) for each in queues)
    yield gauge("outpost_queue_workers", "Live workers that listen.", "queue", listeners)


def schedule_gauges(overview: Overview, names: bool) -> Iterator[Metric]:
    tally = overview.tally()
    counts = {
        "ok": overview.page(state="active", health="ok", limit=1, recent=0).total,
        "failing": tally.health["failing"] + tally.health["missed"],
        "overdue": tally.health["overdue"],
        "disabled": tally.states["disabled"],
        "retired": tally.states["retired"],
    }
    yield gauge("outpost_schedules", "Schedules by state.", "state", counts.items())
    overdue = (
        overview.page(health="overdue", limit=None, recent=0).items if counts["overdue"] else ()
    )
    yield GaugeMetricFamily(
        "outpost_max_overdue_seconds",
        "The age of the oldest slot that no scheduler has dealt with.",
        max((each.overdue_seconds for each in overdue), default=0),
    )
    if not names:
        return
    listed = _listed(overview, tally)
    yield GaugeMetricFamily(
        "outpost_schedules_unlisted",
        "Schedules that the cap on labels leaves without series of their own.",
        max(tally.total - tally.states["retired"] - len(listed), 0),
    )
    yield gauge(
        "outpost_schedule_overdue_seconds",
        "The age of the schedule's oldest slot that no scheduler has dealt with.",
        "schedule",
        ((each.name, each.overdue_seconds) for each in listed),
    )
    yield gauge(
        "outpost_schedule_failing",
        "Whether the schedule has failed or missed a slot since its last success.",
        "schedule",
        ((each.name, each.health in ("failing", "missed")) for each in listed),
    )
    yield gauge(
        "outpost_schedule_last_success_timestamp_seconds",
        "When the schedule last succeeded.",
        "schedule",
        ((each.name, each.last_success.timestamp()) for each in listed if each.last_success),
    )


def _listed(overview: Overview, tally: Tally) -> list[ScheduleSummary]:
    """Those in trouble first, so that the cap never hides them behind healthy ones."""
    found = overview.page(health="troubled", limit=MAX_SCHEDULE_LABELS, recent=0).items
    listed = {each.name: each for each in found}
    for state in STATES:
        room = MAX_SCHEDULE_LABELS - len(listed)
        if room and tally.states[state] and state != "retired":
            page = overview.page(state=state, health="ok", limit=room, recent=0)
            listed |= {each.name: each for each in page.items}
    return [*listed.values()]
