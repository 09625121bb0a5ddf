"""Celery and RedBeat: no results, no rate limits, and the prefetch advised for short tasks.

Acknowledgements are late, so that a job survives its worker as outpost's does.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from celery import Celery, beat, chain, signals  # type: ignore[import]
from celery.schedules import crontab  # type: ignore[import]

from benchmarks.apps import redis_url
from benchmarks.apps.stamps import stamp
from benchmarks.apps.timing import at_the_slot, seconds, time_chains
from benchmarks.apps.workload import CHAIN_LENGTH, daily, name_of

app = Celery("bench", broker=redis_url())
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    worker_disable_rate_limits=True,
    worker_prefetch_multiplier=128,
    broker_connection_retry_on_startup=True,
    redbeat_redis_url=redis_url(),
)


def _link(number: int) -> int:
    stamp(number)
    return number + 1


noop = app.task(name="noop")(stamp)
link = app.task(name="link")(_link)


def fill(count: int) -> None:
    with app.producer_or_acquire() as producer:
        for number in range(count):
            noop.apply_async((number,), producer=producer)


def run_chains(chains: int) -> list[float]:
    def prepare(first: int) -> Callable[[], object]:
        tasks = chain(link.s(first), *(link.s() for _ in range(CHAIN_LENGTH - 1)))
        return lambda: tasks.apply_async()

    return time_chains(prepare, chains, CHAIN_LENGTH)


def store(count: int, last_run_at: datetime | None = None) -> float:
    from redbeat import RedBeatSchedulerEntry  # type: ignore[import]

    def save(number: int) -> None:
        when = crontab(*daily(number), app=app)
        RedBeatSchedulerEntry(
            name_of(number), "noop", when, args=[number], app=app, last_run_at=last_run_at
        ).save()

    return seconds(lambda: [*map(save, range(count))])


def publish(count: int) -> None:
    store(count, datetime.now(UTC) - timedelta(days=2))
    app.log.setup(loglevel="INFO")
    service = beat.Service(app, scheduler_cls="redbeat.RedBeatScheduler")
    signals.beat_init.send(sender=service)
    assert service.scheduler.producer
    at_the_slot(service.scheduler.tick)
