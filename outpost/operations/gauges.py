"""Metrics that are read from Redis, and so are the same whichever process is asked."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, zip_longest

from prometheus_client.core import GaugeMetricFamily, Metric

from outpost.operations import fleet
from outpost.operations.metrics import gauge
from outpost.operations.overview import Overview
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
    reading = overview.read()
    states, overdue = reading.states(), reading.overdue
    failing = {name: None for name in states if name in reading.failing}
    healthy = [name for name in states if name not in reading.health]
    by_state = Counter(states.values())
    counts = {
        "ok": sum(states[name] == "active" for name in healthy),
        "failing": len(failing),
        "overdue": len(overdue),
        "disabled": by_state["disabled"],
        "retired": by_state["retired"],
    }
    yield gauge("outpost_schedules", "Schedules by state.", "state", counts.items())
    yield GaugeMetricFamily(
        "outpost_max_overdue_seconds",
        "The age of the oldest slot that no scheduler has dealt with.",
        max(overdue.values(), default=0),
    )
    if not names:
        return
    # Failing and overdue ones take turns, so that under the cap neither kind hides the other.
    troubled = filter(None, chain.from_iterable(zip_longest(failing, overdue)))
    ranked = dict.fromkeys([*troubled, *sorted(healthy, key=lambda n: states[n] != "active")])
    shown = [name for name in ranked if states[name] != "retired"]
    listed = shown[:MAX_SCHEDULE_LABELS]
    yield GaugeMetricFamily(
        "outpost_schedules_unlisted",
        "Schedules that the cap on labels leaves without series of their own.",
        len(shown) - len(listed),
    )
    yield gauge(
        "outpost_schedule_overdue_seconds",
        "The age of the schedule's oldest slot that no scheduler has dealt with.",
        "schedule",
        ((name, overdue.get(name, 0)) for name in listed),
    )
    yield gauge(
        "outpost_schedule_failing",
        "Whether the schedule has failed or missed a slot since its last success.",
        "schedule",
        ((name, name in failing) for name in listed),
    )
    yield gauge(
        "outpost_schedule_last_success_timestamp_seconds",
        "When the schedule last succeeded.",
        "schedule",
        ((name, at.timestamp()) for name, at in reading.last_successes(listed).items()),
    )
