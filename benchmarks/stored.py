"""Schedules that an application keeps in Redis: writing them, loading them, listing them."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.apps.workload import ZONES, name_of
from benchmarks.figure import OUTPOST, Figure
from benchmarks.publish import QUEUE
from benchmarks.rig import Rig, new_rig, program, verify
from benchmarks.rounds import Rounds, column
from outpost import Every, Once, Queue, Schedule, connect
from outpost.model.names import schedule_of
from outpost.store import keys

# Each contender's module in benchmarks/apps, and the sorted set that lists its schedules.
_STORES = {
    OUTPOST: ("outpost", keys.NAMES),
    "RedBeat": ("celery", "redbeat::schedule"),
    "rq-scheduler": ("rq", "rq:scheduler:scheduled_jobs"),
}
_PEERS = [*_STORES][1:]


def stored(rounds: Rounds) -> Iterator[Figure]:
    """Storing 10,000 schedules, one `put` at a time and in one `sync`."""
    count = rounds.size(10_000)

    def both_ways() -> dict[str, float]:
        return {way: _store(OUTPOST, way, count) for way in ("store", "store_many")}

    def only_way(peer: str) -> dict[str, float]:
        return dict.fromkeys(("store", "store_many"), _store(peer, "store", count))

    peers = {name: partial(only_way, name) for name in _PEERS}
    results = rounds.interleave({OUTPOST: partial(both_ways), **peers}, usual=3)
    for way, how in (("store_many", "with sync"), ("store", "with put, one at a time")):
        title = f"Store {count:,} schedules {how}"
        yield Figure(title, "ms", column(results, way), dict.fromkeys(_PEERS, 2))


def load(rounds: Rounds) -> Iterator[Figure]:
    """A replica with 100,000 stored schedules: its start, its memory, and following an edit."""
    count = rounds.size(100_000)
    with new_rig() as rig, connect(rig.url) as queue:
        rig.call("outpost", "store_many", count, ZONES)
        results = rounds.interleave({OUTPOST: partial(replica, rig, queue, count)}, usual=3)
    about = f"A replica with {count:,} stored schedules"
    yield Figure(f"{about}: start", "s", column(results, "start"), limit=10)
    yield Figure(f"{about}: memory", "MB", column(results, "memory"), limit=400)
    yield Figure(f"{about}: slowest of 5 edits", "ms", column(results, "edit"), limit=1000)


def listing(rounds: Rounds) -> Iterator[Figure]:
    """`outpost list` over 10,000 schedules, from the command's start to its exit."""
    count = rounds.size(10_000)

    def run(*flags: str) -> float:
        seconds, output = rig.timed(program("outpost"), "list", *flags)
        verify(output.count("tenant-") >= count, "outpost list left out a schedule")
        return seconds * 1000

    with new_rig() as rig:
        rig.call("outpost", "store_many", count, ZONES)
        for flags in ((), ("--json",)):
            samples = rounds.interleave({OUTPOST: partial(run, *flags)})
            title = f"{' '.join(['outpost list', *flags])}, {count:,} schedules"
            yield Figure(title, "ms", samples, limit=1000)


def _store(name: str, function: str, count: int) -> float:
    app, index = _STORES[name]
    with new_rig() as rig:
        seconds: float = rig.call(app, function, count)
        verify(rig.redis.zcard(index) == count, f"{name} left out a schedule")
        return seconds * 1000


def replica(rig: Rig, queue: Queue, count: int, edits: int = 5) -> dict[str, float]:
    """It has started once it has published for schedules from end to end of the list."""
    probes = {name_of(number) for number in (*range(0, count, max(count // 20, 1)), count - 1)}
    for name in probes:
        queue.schedules.put(Schedule(name, Every(1), "noop"))
    time.sleep(1)  # so that each is due as soon as it is read
    _empty_queue(rig)
    began = time.perf_counter()
    process = rig.outpost("scheduler")
    rig.wait(lambda: probes <= _published(rig), "the replica to load every schedule")
    start, memory = time.perf_counter() - began, process.megabytes()
    slowest = max(_follow_edit(rig, queue, name_of(1 + number)) for number in range(edits))
    rig.stop(process)
    return {"start": start, "memory": memory, "edit": slowest * 1000}


def _follow_edit(rig: Rig, queue: Queue, name: str) -> float:
    """From an edit that makes a schedule due 50 ms later, to its job.

    Each edit comes just after the replica took in the last, which is the worst moment.
    """
    began = time.perf_counter()
    soon = datetime.now(UTC) + timedelta(milliseconds=50)
    _empty_queue(rig)
    queue.schedules.put(
        Schedule(name, Once(soon.replace(microsecond=soon.microsecond // 1000 * 1000)), "noop")
    )
    rig.wait(lambda: name in _published(rig), "the replica to follow an edit", every=0.005)
    return time.perf_counter() - began


def _empty_queue(rig: Rig) -> None:
    """With the jobs, as `rq empty` does it. Housekeeping would otherwise queue them again."""
    job_ids = rig.redis.lrange(QUEUE, 0, -1)
    rig.redis.delete(QUEUE, *(keys.RQ_JOB + job_id.decode() for job_id in job_ids))


def _published(rig: Rig) -> set[str]:
    return {schedule_of(job_id.decode()) for job_id in rig.redis.lrange(QUEUE, 0, -1)}
