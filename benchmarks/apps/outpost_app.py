"""outpost, on default settings."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.apps import redis_url
from benchmarks.apps.stamps import stamp
from benchmarks.apps.timing import seconds, time_chains
from benchmarks.apps.workload import CHAIN_LENGTH, ZONES, daily, name_of
from outpost import Context, Cron, Every, Schedule, Workflow, connect, handler
from outpost.scheduler.publisher import Publisher


def _tenants(count: int, zones: tuple[str, ...] = ZONES) -> list[Schedule]:
    return [
        Schedule(name_of(n), Cron("{} {} * * *".format(*daily(n, zone)), zone), "noop", input=n)
        for n in range(count)
        for zone in [zones[n % len(zones)]]
    ]


def _declared() -> list[Schedule]:
    count = int(os.environ.get("BENCH_SCHEDULES", 0))
    if period := float(os.environ.get("BENCH_PERIOD", 0)):
        apart = timedelta(milliseconds=int(os.environ["BENCH_APART_MS"]))
        epoch = datetime.fromtimestamp(0, UTC)
        return [
            Schedule(name_of(n), Every(period, epoch + n * apart), "noop", input=n)
            for n in range(count)
        ]
    return _tenants(count)


schedules = _declared()


@handler
def noop(ctx: Context) -> None:
    stamp(ctx.input)


def _link(before: str | None, ctx: Context) -> int:
    number: int = ctx.result(before) if before else ctx.input
    stamp(number)
    return number + 1


chain = Workflow("chain")
for _place in range(CHAIN_LENGTH):
    _before = f"task-{_place - 1}" if _place else None
    chain.task(key=f"task-{_place}", after=_before or ())(partial(_link, _before))


def enqueue(count: int) -> float:
    with connect(redis_url()) as queue:
        queue.job("connect")
        return seconds(
            lambda: [queue.publish(id=f"job-{n}", handler="noop", input=n) for n in range(count)]
        )


def enqueue_many(count: int) -> float:
    with connect(redis_url()) as queue:
        queue.job("connect")
        return seconds(
            lambda: queue.publish_many(
                [{"id": f"job-{n}", "handler": "noop", "input": n} for n in range(count)]
            )
        )


fill = enqueue_many


def run_chains(chains: int) -> list[float]:
    with connect(redis_url()) as queue:

        def prepare(first: int) -> Callable[[], object]:
            return partial(queue.publish, id=f"chain-{first}", handler="chain", input=first)

        return time_chains(prepare, chains, CHAIN_LENGTH)


def publish_past_slots(count: int, slots: int) -> None:
    """Publish the last `slots` minutes of `count` schedules, as a scheduler did at the time."""
    now = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=slots + 1)
    declared = [Schedule(name_of(n), Every(60), "noop", input=n) for n in range(count)]
    with connect(redis_url()) as queue:
        publisher = Publisher(queue.store, declared, max_late_ms=1000, clock=lambda: now)
        for _ in range(slots):
            publisher.step()
            now += timedelta(minutes=1)
        publisher.close()


def store(count: int) -> float:
    with connect(redis_url()) as queue:
        queue.job("connect")
        return seconds(lambda: [queue.schedules.put(each) for each in _tenants(count, ("UTC",))])


def store_many(count: int, zones: tuple[str, ...] = ("UTC",)) -> float:
    with connect(redis_url()) as queue:
        queue.job("connect")
        return seconds(lambda: queue.schedules.sync("", _tenants(count, zones)))
