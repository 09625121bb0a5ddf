"""What a scheduler or a worker knows about itself, as Prometheus metrics.

Every figure is read when it is scraped, from counters that the loops keep anyway. So a job pays
nothing for them, and no lock is held when the worker forks.
"""

import mmap
import struct
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector, CollectorRegistry
from prometheus_client.utils import floatToGoString

from outpost import __version__
from outpost.model.health import STALLED_AFTER
from outpost.scheduler.publisher import Publisher
from outpost.worker.board import DURATION_BUCKETS, OUTCOMES

if TYPE_CHECKING:  # a scheduler is spared all that running jobs imports
    from outpost.worker.worker import Worker

_COPY_EVERY = 0.2
_SILENT_AFTER = 5.0


class Reading(NamedTuple):
    alive: bool
    ready: bool
    counts: Sequence[float]  # by outcome
    buckets: Sequence[float]  # not cumulative; the last has no upper bound
    seconds: float


Meter = Callable[[], Reading]


class Loop(NamedTuple):
    """The counter and the histogram of one kind of loop, each as a name and its help."""

    counter: tuple[str, str]
    outcomes: Sequence[str]
    histogram: tuple[str, str]
    bounds: Sequence[float]

    def metrics(self, readings: Sequence[Reading]) -> Iterator[Metric]:
        counter = CounterMetricFamily(*self.counter, labels=["outcome"])
        for place, outcome in enumerate(self.outcomes):
            counter.add_metric([outcome], sum(each.counts[place] for each in readings))
        yield counter
        bounds = [*map(floatToGoString, self.bounds), "+Inf"]
        counts = accumulate(map(sum, zip(*(each.buckets for each in readings), strict=True)))
        yield HistogramMetricFamily(
            *self.histogram,
            buckets=[*zip(bounds, counts, strict=True)],
            sum_value=sum(each.seconds for each in readings),
        )


SCHEDULER = Loop(
    ("outpost_slots", "Slots that this process offered, by what became of them."),
    ("published", "duplicate", "skipped", "missed", "failed"),
    ("outpost_publish_lateness_seconds", "Time from a slot to its publication."),
    (0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0),
)
WORKER = Loop(
    ("outpost_jobs", "Deliveries of a job to this worker, by how they ended."),
    OUTCOMES,
    ("outpost_job_duration_seconds", "Time that one delivery of a job took."),
    DURATION_BUCKETS,
)


def scheduler_meter(publisher: Publisher) -> Meter:
    buckets, seconds = [0] * (len(SCHEDULER.bounds) + 1), 0.0

    def observe(lateness: float) -> None:
        nonlocal seconds
        buckets[bisect_left(SCHEDULER.bounds, lateness)] += 1
        seconds += max(lateness, 0)

    def read() -> Reading:
        counts = [publisher.dispatcher.counts[outcome] for outcome in SCHEDULER.outcomes]
        return Reading(publisher.health.alive, publisher.health.ready, counts, [*buckets], seconds)

    publisher.dispatcher.on_published = observe
    return read


def worker_meter(worker: "Worker") -> Meter:
    def read() -> Reading:
        buckets, seconds = worker.durations()
        counts, health = [*worker.outcomes().values()], worker.health
        return Reading(health.alive, health.ready, counts, [*buckets.values()], seconds)

    return read


class Mirror:
    """A meter for a loop in another process. Make it before the fork, and `follow` after."""

    def __init__(self, loop: Loop) -> None:
        self._outcomes = len(loop.outcomes)
        self._layout = struct.Struct(f"d??d{len(loop.outcomes) + len(loop.bounds) + 1}d")
        self._memory = mmap.mmap(-1, self._layout.size)
        self._write(Reading(True, False, [0] * self._outcomes, [0] * (len(loop.bounds) + 1), 0))

    def follow(self, meter: Meter) -> None:
        def copy() -> None:
            while True:
                self._write(meter())
                time.sleep(_COPY_EVERY)

        threading.Thread(target=copy, daemon=True).start()

    def __call__(self) -> Reading:
        written, alive, ready, seconds, *rest = self._layout.unpack(self._memory[:])
        silence = time.monotonic() - written
        alive, ready = alive and silence < STALLED_AFTER, ready and silence < _SILENT_AFTER
        return Reading(alive, ready, rest[: self._outcomes], rest[self._outcomes :], seconds)

    def _write(self, reading: Reading) -> None:
        alive, ready, counts, buckets, seconds = reading
        fields = (time.monotonic(), alive, ready, seconds, *counts, *buckets)
        self._memory[:] = self._layout.pack(*fields)


def gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values:
        family.add_metric([key], value)
    return family


def exposition(redis_up: bool, metrics: Iterable[Metric]) -> bytes:
    """The text that Prometheus reads. A registry of its own leaves the application's alone."""

    class Given(Collector):
        def collect(self) -> Iterator[Metric]:
            yield gauge("outpost_build_info", "The release.", "version", [(__version__, 1)])
            yield GaugeMetricFamily("outpost_redis_up", "Whether Redis answers.", int(redis_up))
            yield from metrics

    registry = CollectorRegistry()
    registry.register(Given())
    ProcessCollector(registry=registry)
    return generate_latest(registry)
