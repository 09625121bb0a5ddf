"""outpost's Python API on inputs that it was not tuned to. Each function returns its costs."""

import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.apps import redis_url
from benchmarks.apps.timing import seconds
from benchmarks.apps.workload import ZONES, name_of
from outpost import Context, Cron, Every, Schedule, Workflow, connect, handler
from outpost.model.schedule import Overlap
from outpost.scheduler.publisher import Publisher

_OVERLAPS: tuple[Overlap, ...] = ("allow", "skip", "queue", "replace")
_SPARSE_DAYS = ("29 2 *", "31 * *", "13 * */7", "1 1,7 *", "1 1 *")
_LARGE = {f"field-{number}": "x" * 85 for number in range(1000)}  # 100 KB
_WIDTH = int(os.environ.get("BENCH_WIDTH", 1))

Costs = dict[str, float]


def _mixed(count: int) -> list[Schedule]:
    """Sparse rules in five zones, with each overlap policy. Few share a trigger."""
    return [
        Schedule(
            name_of(n),
            Cron(f"{n % 60} {n // 60 % 24} {_SPARSE_DAYS[n // 1440 % 5]}", ZONES[n % 7 % 5]),
            "noop",
            input=n,
            overlap=_OVERLAPS[n % 4],
        )
        for n in range(count)
    ]


schedules = _mixed(int(os.environ.get("BENCH_SCHEDULES", 0)))


@handler
def noop(ctx: Context) -> None:
    pass


def _wide(name: str, concurrency: int) -> Workflow:
    workflow = Workflow(name, concurrency=concurrency)
    tasks = [workflow.task(key=f"part-{n}")(lambda ctx: 1) for n in range(_WIDTH)]
    workflow.task(key="total", after=tasks)(lambda ctx: sum(map(ctx.result, tasks)))
    return workflow


wide, wide_threads, steps = _wide("wide", 1), _wide("wide-threads", 8), Workflow("steps")


@steps.task()
def total(ctx: Context) -> int:
    return sum(ctx.step(f"step-{n}", lambda: 1) for n in range(_WIDTH))


def _costs(calls: Mapping[str, Callable[[], object]]) -> Costs:
    costs = {f"Python {name}, ms": seconds(call) * 1000 for name, call in calls.items()}
    first = next(iter(calls))
    return costs | {
        f"Python process that ran {first}, MB": psutil.Process().memory_info().rss / 1e6
    }


def store_schedules(count: int) -> Costs:
    name, wanted = name_of(count - 1), _mixed(count)
    with connect(redis_url()) as queue:
        costs = _costs(
            {
                "sync": lambda: queue.schedules.sync("", wanted),
                "sync, nothing changed": lambda: queue.schedules.sync("", wanted),
                "list": queue.schedules.list,
                "get one": lambda: queue.schedules.get(name),
                "remove one": lambda: queue.schedules.remove(name),
                "put one": lambda: queue.schedules.put(wanted[-1]),
                "disable one": lambda: queue.disable(name),
                "enable one": lambda: queue.enable(name),
                "trigger one": lambda: queue.trigger(name),
                "history of one": lambda: queue.history(name),
            }
        )
        assert len(queue.history(name)) == 1
        return costs


def remove_schedules() -> Costs:
    with connect(redis_url()) as queue:
        costs = _costs({"sync to none": lambda: queue.schedules.sync("", [])})
        assert not queue.schedules.list()
        return costs


def queue_jobs(count: int) -> Costs:
    """Leaves `count` jobs in the queue, and as many delayed."""
    jobs = [{"id": f"job-{n}", "handler": "noop"} for n in range(count)]
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    delayed = [{"id": f"later-{n}", "handler": "noop", "at": tomorrow} for n in range(count)]
    last = f"job-{count - 1}"
    with connect(redis_url()) as queue:
        return _costs(
            {
                "publish_many": lambda: queue.publish_many(jobs),
                "publish_many, duplicates": lambda: queue.publish_many(jobs),
                "publish_many, delayed": lambda: queue.publish_many(delayed),
                "read one": lambda: queue.job(last),
                "cancel one, last in the queue": lambda: queue.cancel(last),
                "retry one": lambda: queue.retry(last),
                "cancel one, delayed": lambda: queue.cancel("later-0"),
                "history, 20 entries": lambda: queue.history(limit=20),
            }
        )


def large_inputs(count: int) -> Costs:
    jobs = [{"id": f"job-{n}", "handler": "noop", "input": _LARGE} for n in range(count)]
    with connect(redis_url()) as queue:

        def store() -> object:
            when = Cron("0 0 29 2 *")
            wanted = [Schedule(name_of(n), when, "noop", input=_LARGE) for n in range(count)]
            return queue.schedules.sync("", wanted)

        return _costs(
            {
                "publish_many": lambda: queue.publish_many(jobs),
                "sync": store,
                "list": queue.schedules.list,
            }
        )


def publish_slots(count: int, slots: int, overlap: Overlap, minutes_apart: int = 1) -> float:
    """Milliseconds to publish `slots` times for `count` schedules, with no worker running."""
    stride = timedelta(minutes=minutes_apart)
    now = datetime.now(UTC).replace(second=0, microsecond=0) - stride * slots
    when = Every(60) if minutes_apart == 1 else Cron("* * * * *", "Europe/Paris")
    declared = [Schedule(name_of(n), when, "noop", overlap=overlap) for n in range(count)]
    with connect(redis_url()) as queue:
        publisher = Publisher(queue.store, declared, max_late_ms=1000, clock=lambda: now)
        taken = 0.0
        for _ in range(slots):
            taken += seconds(publisher.step)
            now += stride
        publisher.close()
        counts = publisher.dispatcher.counts
        assert counts["published"] + counts["skipped"] == count * slots, counts
        return taken * 1000
