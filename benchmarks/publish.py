"""From a slot to the last of its jobs in the queue, as another client of Redis sees it."""

import math
import statistics
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.apps.timing import READY
from benchmarks.apps.workload import name_of
from benchmarks.figure import OUTPOST, Figure
from benchmarks.histories import fill_histories, history_key
from benchmarks.rig import APP, PATIENCE, Process, Rig, new_rig, verify
from benchmarks.rounds import Rounds
from outpost.model.names import DEFAULT_QUEUE, slot_job_id
from outpost.model.schedule import DEFAULT_KEEP
from outpost.store import keys

QUEUE = keys.RQ_QUEUE + DEFAULT_QUEUE
_PERIOD = 2
_APPEND_ONLY = ("--appendonly", "yes", "--appendfsync", "everysec")
# Each peer's module in benchmarks/apps, and the list that its jobs land in.
_PEERS = {
    "huey": ("huey", "huey.redis.bench"),
    "RedBeat": ("celery", "celery"),
    "APScheduler": ("apscheduler", "apscheduler-queue"),
    "rq-scheduler": ("rq", "rq:queue:default"),
}


def publish(rounds: Rounds) -> Iterator[Figure]:
    """10,000 schedules due at once, with full histories."""
    count = rounds.size(10_000)
    peers = {name: partial(_peer, name, count) for name in _PEERS}
    samples = rounds.interleave({OUTPOST: partial(_outpost, count), **peers}, slow=[*peers][1:])
    yield Figure(f"Publish {count:,} slots due at once", "ms", samples, {"huey": 3})


def replicas(rounds: Rounds) -> Iterator[Figure]:
    """The same with three replicas. huey has one, since three would triple its jobs."""
    count = rounds.size(10_000)
    samples = rounds.interleave(
        {OUTPOST: partial(_outpost, count, 3), "huey": partial(_peer, "huey", count)}
    )
    yield Figure(f"Publish {count:,} slots, three replicas", "ms", samples, {"huey": 2})


def append_only(rounds: Rounds) -> Iterator[Figure]:
    """The same with the append-only file on, for both."""
    count = rounds.size(10_000)
    samples = rounds.interleave(
        {
            OUTPOST: partial(_outpost, count, 1, *_APPEND_ONLY),
            "huey": partial(_peer, "huey", count, *_APPEND_ONLY),
        }
    )
    yield Figure(f"Publish {count:,} slots, append-only file", "ms", samples, {"huey": 2})


def lateness(rounds: Rounds) -> Iterator[Figure]:
    """How long after its slot a lone job reaches a client that is blocked on the queue."""
    runs = rounds.interleave({OUTPOST: partial(_lateness, rounds.size(200))}, usual=3)[OUTPOST]
    worst = [statistics.quantiles(run, n=100, method="inclusive")[98] for run in runs]
    yield Figure("Lateness of one slot, 99th percentile", "ms", {OUTPOST: worst}, limit=10)
    typical = [statistics.median(run) for run in runs]
    yield Figure("Lateness of one slot, median", "ms", {OUTPOST: typical})


def start_schedulers(
    rig: Rig, count: int, replicas: int = 1, period: int = _PERIOD, apart_ms: int = 0
) -> list[Process]:
    declared = {"BENCH_SCHEDULES": count, "BENCH_PERIOD": period, "BENCH_APART_MS": apart_ms}
    started = [rig.outpost("scheduler", APP, **declared) for _ in range(replicas)]
    for process in started:
        rig.wait_for_log(process, "scheduler_started")
    rig.wait(lambda: rig.redis.llen(QUEUE) >= count, "the first slot")
    return started


def _outpost(count: int, replicas: int = 1, *redis_arguments: str) -> float:
    with new_rig(*redis_arguments) as rig:
        fill_histories(rig, count)
        schedulers = start_schedulers(rig, count, replicas)
        slot, before = quiet_slot(rig)
        taken = until_queued(rig, QUEUE, slot, before, count)
        ids = [slot_job_id(name_of(number), slot * 1000).encode() for number in range(count)]
        queued = rig.redis.lrange(QUEUE, before, before + count - 1)
        verify(sorted(queued) == sorted(ids), "the queue does not hold one job for each schedule")
        verify(rig.redis.llen(history_key(count - 1)) == DEFAULT_KEEP, "a history is not full")
        rig.wait(
            lambda: sum(each.log().count("slot_published") for each in schedulers)
            >= before + count,
            "a log line for each job",
            every=0.1,
        )
        everything = rig.redis.lrange(QUEUE, 0, -1)
        verify(len(set(everything)) == len(everything), "a slot was published twice")
        return taken


def quiet_slot(rig: Rig) -> tuple[int, int]:
    """The next slot that has a second of quiet before it, and the queue's length until then."""
    deadline = time.monotonic() + PATIENCE
    while True:
        slot = math.ceil((time.time() + 1) / _PERIOD) * _PERIOD
        _sleep_until(slot - 1)
        before = rig.redis.llen(QUEUE)
        _sleep_until(slot - 0.1)
        if rig.redis.llen(QUEUE) == before:
            return slot, before
        rig.check(deadline, "the schedulers to catch up")


def _peer(name: str, count: int, *redis_arguments: str) -> float:
    app, queue = _PEERS[name]
    with new_rig(*redis_arguments) as rig:
        process = rig.begin(app, "publish", count)
        rig.wait_for_log(process, READY)
        before, slot = rig.redis.llen(queue), time.time() + 0.3
        process.tell(slot)
        taken = until_queued(rig, queue, slot, before, count)
        jobs = rig.redis.lrange(queue, before, -1)
        verify(len(jobs) == len(set(jobs)) == count, f"{name} queued {len(jobs):,} of {count:,}")
        return taken


def until_queued(rig: Rig, queue: str, slot: float, before: int, count: int) -> float:
    """Milliseconds. Looks seldom while much is left, so as not to slow what it is timing."""
    deadline = time.monotonic() + PATIENCE
    _sleep_until(slot)
    while True:
        done, elapsed = rig.redis.llen(queue) - before, time.time() - slot
        if done >= count:
            return elapsed * 1000
        rig.check(deadline, f"{count:,} jobs in {queue}")
        left = elapsed * (count - done) / done if done else 0
        time.sleep(min(max(left / 4, 0.0005), elapsed / 2 + 0.0005, 0.05))


def _lateness(slots: int, apart_ms: int = 40) -> list[float]:
    """An interval is a second at least, so several schedules take turns."""
    count = 1000 // apart_ms
    with new_rig() as rig:
        start_schedulers(rig, count, period=1, apart_ms=apart_ms)
        first = math.ceil(time.time() + 0.2) * 1000
        due = {
            slot_job_id(name_of(n % count), first + n * apart_ms).encode(): first + n * apart_ms
            for n in range(slots)
        }
        late = []
        while due:
            popped, now = rig.redis.blpop([QUEUE], 10), time.time() * 1000
            verify(now < first + slots * apart_ms + 10_000, f"{len(due)} slots were not published")
            if popped and popped[1] in due:
                late.append(now - due.pop(popped[1]))
        return late


def _sleep_until(instant: float) -> None:
    time.sleep(max(instant - time.time(), 0))
