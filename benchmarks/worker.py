"""One worker process that runs one job at a time, started by its own command."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.apps.stamps import open_stamps
from benchmarks.apps.workload import CHAIN_LENGTH
from benchmarks.figure import OUTPOST, Figure
from benchmarks.rig import APP, Process, Rig, new_rig, program, verify
from benchmarks.rounds import Rounds
from outpost import connect
from outpost.store import keys

_TUNED_DRAMATIQ = "dramatiq, prefetch 1,000"


class _Worker(NamedTuple):
    app: str
    command: str
    jobs: int  # a second or two of work. outpost's is enough to include a change of child
    environment: dict[str, str] = {}


_DRAMATIQ = "dramatiq benchmarks.apps.dramatiq_app --processes 1 --threads 1"
_WORKERS = {
    OUTPOST: _Worker("outpost", f"outpost worker {APP}", 12_000),
    "huey": _Worker("huey", "huey_consumer benchmarks.apps.huey_app.huey --no-periodic", 12_000),
    _TUNED_DRAMATIQ: _Worker("dramatiq", _DRAMATIQ, 12_000, {"dramatiq_queue_prefetch": "1000"}),
    "Celery": _Worker(
        "celery",
        "celery --app benchmarks.apps.celery_app worker --pool prefork --concurrency 1 "
        "--loglevel INFO --without-gossip --without-mingle --without-heartbeat",
        2_500,
    ),
    "dramatiq, default prefetch": _Worker("dramatiq", _DRAMATIQ, 1_000),
    "RQ SimpleWorker": _Worker("rq", "rq worker --url {url} --worker-class rq.SimpleWorker", 1_000),
    "RQ Worker": _Worker("rq", "rq worker --url {url}", 200),
}


def worker(rounds: Rounds) -> Iterator[Figure]:
    """No-op jobs a second, from a queue that was filled beforehand."""
    runs = {name: partial(_rate, name, rounds.size(each.jobs)) for name, each in _WORKERS.items()}
    samples = rounds.interleave(runs, slow=[*runs][4:])
    targets = {"Celery": 5.0, "huey": 1.0, _TUNED_DRAMATIQ: 1.0}
    yield Figure("No-op jobs, one worker", "jobs/s", samples, targets, higher_is_better=True)


def chain(rounds: Rounds) -> Iterator[Figure]:
    """100 tasks, each given the result of the one before: from submission to the last task."""
    chains = 2 if rounds.quick else 5
    samples = rounds.interleave(
        {name: partial(_chain, name, chains) for name in (OUTPOST, "Celery")}
    )
    yield Figure(f"A chain of {CHAIN_LENGTH} tasks", "ms", samples, {"Celery": 15})


def start_worker(rig: Rig, name: str = OUTPOST) -> Process:
    command, *arguments = _WORKERS[name].command.format(url=rig.url).split()
    return rig.start(program(command), *arguments, **_WORKERS[name].environment)


def _rate(name: str, count: int) -> float:
    with new_rig() as rig:
        stamps = open_stamps(rig.folder)[:count]
        rig.call(_WORKERS[name].app, "fill", count)
        process = start_worker(rig, name)
        rig.wait(lambda: stamps[-1] and all(stamps), f"{name} to run every job", every=0.05)
        if name == OUTPOST:
            rig.wait(lambda: process.log().count("job_finished") == count, "a log line a job")
            finished = rig.redis.zcard(keys.RQ_FINISHED + "outpost")
            verify(finished == count, f"outpost recorded {finished:,} of {count:,} jobs")
        # The first twentieth pays for imports and connections.
        times = sorted(stamps)[count // 20 :]
        return (len(times) - 1) / (times[-1] - times[0])


def _chain(name: str, chains: int) -> float:
    with new_rig() as rig:
        stamps = open_stamps(rig.folder)[: (chains + 1) * CHAIN_LENGTH].tolist
        start_worker(rig, name)
        # The first chain waits for the worker to start.
        taken: list[float] = rig.call(_WORKERS[name].app, "run_chains", chains + 1)[1:]
        verify(all(stamps()) and stamps() == sorted(stamps()), f"{name} left out a task")
        if name == OUTPOST:
            with connect(rig.url) as queue:
                last = f"chain-{chains * CHAIN_LENGTH}"
                rig.wait(lambda: (job := queue.job(last)) and job.status == "success", "success")
        return statistics.median(taken) * 1000
