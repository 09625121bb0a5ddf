"""What outpost costs in CPU and memory, in its own processes and in Redis."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.figure import OUTPOST, Figure
from benchmarks.histories import fill_histories, history_key
from benchmarks.publish import QUEUE, quiet_slot, start_schedulers, until_queued
from benchmarks.rig import APP, Rig, new_rig, verify
from benchmarks.rounds import Rounds, column
from outpost.model.schedule import DEFAULT_KEEP
from outpost.store import keys


def idle(rounds: Rounds) -> Iterator[Figure]:
    """A scheduler with 10,000 schedules, none of them due."""
    count = rounds.size(10_000)
    with new_rig() as rig:
        process = rig.outpost("scheduler", APP, BENCH_SCHEDULES=count)
        rig.wait_for_log(process, "scheduler_started")
        verify(rig.redis.zcard(keys.NAMES) == count, "the scheduler left out a schedule")
        time.sleep(2)

        def watch() -> dict[str, float]:
            # CPU time is counted in hundredths of a second, so a short look says little.
            used, seconds = process.cpu_seconds(), 2 if rounds.quick else 8
            time.sleep(seconds)
            share = (process.cpu_seconds() - used) / seconds
            return {"cpu": 100 * share, "memory": process.megabytes()}

        results = rounds.interleave({OUTPOST: watch}, usual=3)
    about = f"An idle scheduler with {count:,} schedules"
    yield Figure(f"{about}: CPU", "% of a core", column(results, "cpu"), limit=1)
    yield Figure(f"{about}: memory", "MB", column(results, "memory"), limit=150)


def footprint(rounds: Rounds) -> Iterator[Figure]:
    """Redis's memory and CPU for a job from slot to finish, and its longest single call."""
    results = rounds.interleave({OUTPOST: partial(_life_of_jobs, rounds.size(10_000))}, usual=3)
    for key, title, unit, limit in (
        ("entry", "memory for a history entry", "bytes", 250),
        ("queued", "memory for a queued job", "bytes", None),
        ("ended", "memory for an ended job, until it expires", "bytes", None),
        ("publishing", "CPU to publish a job", "µs", None),
        ("cpu", "CPU for a job from slot to finish", "µs", None),
        ("longest", "longest call", "ms", None),
    ):
        yield Figure(f"Redis: {title}", unit, column(results, key), limit=limit)
    carried = [60e6 / run["cpu"] for run in results[OUTPOST]]
    title = "Redis: slots that would fill one core"
    yield Figure(title, "a minute", {OUTPOST: carried}, higher_is_better=True)


def _life_of_jobs(count: int) -> dict[str, float]:
    """Histories are full, so they do not grow, and every finish also pays for dropping an entry."""
    with new_rig("--slowlog-log-slower-than", "500", "--slowlog-max-len", "10000") as rig:
        fill_histories(rig, count)
        entry = rig.redis.memory_usage(history_key(0), samples=0) / DEFAULT_KEEP
        rig.redis.slowlog_reset()
        (scheduler,) = start_schedulers(rig, count)
        slot, earlier = quiet_slot(rig)
        memory, cpu = _usage(rig)
        until_queued(rig, QUEUE, slot, earlier, count)
        memory_queued, cpu_queued = _usage(rig)
        rig.stop(scheduler)
        jobs = rig.redis.llen(QUEUE)
        output = rig.finish(rig.outpost("worker", APP, "--burst"))
        memory_ended, cpu_ended = _usage(rig)
        verify(output.count('"success"') == jobs, "the worker left out a job")
        slowest = max((call["duration"] for call in rig.redis.slowlog_get(10_000)), default=500)
    queued, publishing = (memory_queued - memory) / count, (cpu_queued - cpu) / count
    return {
        "entry": entry,
        "queued": queued,
        "ended": queued + (memory_ended - memory_queued) / jobs,
        "publishing": publishing * 1e6,
        "cpu": (publishing + (cpu_ended - cpu_queued) / jobs) * 1e6,
        "longest": slowest / 1000,
    }


def _usage(rig: Rig) -> tuple[float, float]:
    info = rig.redis.info()
    return info["used_memory"], info["used_cpu_user"] + info["used_cpu_sys"]
