"""`python -m tests.chaos.soak`: do Redis and the processes level off over a million jobs?

Jobs go in rounds. What a round leaves behind is measured once its retention has passed, since the
level under load follows the rate of jobs, and so the speed of the machine.
"""

import time
from typing import NamedTuple

import click

import outpost
from outpost.model.names import ONE_OFF
from outpost.store import history, keys
from tests.chaos.fleet import Fleet
from tests.chaos.workspace import workspace
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

RETENTION = dict.fromkeys(("keep_successful", "keep_one_off", "keep_failed", "keep_runs"), 1)
_TOLERANCE = 1.1
_SLACK = 100  # keys or KiB: the schedules' latest jobs may or may not have expired
_BATCH = 500


class Sample(NamedTuple):
    jobs: int
    failed: int
    levels: dict


def soak(folder, jobs, rounds, schedules, retention=RETENTION, warm_up=0):
    """Yields a sample after each round of one-off jobs. The schedules run all along."""
    # Recycling a child would hide its leaks.
    settings = {"max_jobs_per_child": 10**9, "concurrency": 2, **retention}
    with (
        RedisServer(folder / "redis") as server,
        Fleet(folder / "project", server.url, "soak_application.py", **settings) as fleet,
        outpost.connect(server.url, **retention) as queue,
    ):
        fleet.project.environment["SOAK_SCHEDULES"] = str(schedules)
        fleet.fill("worker", 1)
        fleet.fill("scheduler", 2)
        _publish(queue, range(-warm_up, 0))
        size = jobs // rounds
        for first in range(0, size * rounds, size):
            _publish(queue, range(first, first + size))
            yield _sample(server.client(), fleet)
        assert not fleet.problems, fleet.problems


def still_growing(samples):
    """What stayed, all through the last third, well above the first third's highest."""
    third = len(samples) // 3
    early, late = samples[:third], samples[-third:]
    return [
        name
        for name in samples[0].levels
        if min(s.levels[name] for s in late)
        > _TOLERANCE * max(s.levels[name] for s in early) + _SLACK
    ]


def _publish(queue, numbers):
    def backlog():
        return queue.store.call("LLEN", keys.RQ_QUEUE + "outpost")

    for start in range(0, len(numbers), _BATCH):
        eventually(lambda: backlog() < _BATCH, 300)
        queue.publish_many(
            {"id": f"soak-{n}", "handler": "plain" if n % 7 else "workflow", "input": n % 10 == 0}
            | ({"run_id": f"chosen-{n}"} if n % 3 == 0 else {})
            for n in numbers[start : start + _BATCH]
        )
    eventually(lambda: not history.in_flight(queue.store, ONE_OFF, 1), 300)


def _sample(redis, fleet):
    time.sleep(2.5)  # the retention, and a pass of housekeeping
    # Unlike DBSIZE, a scan leaves out keys that have expired but are not yet collected.
    levels = {"Redis keys": len({*redis.scan_iter(count=1000)})}
    levels["Redis KiB"] = redis.info("memory")["used_memory"] // 1024
    for role, members in fleet.members.items():
        family = [process for member in members for process in member.family()]
        for number, process in enumerate(sorted(family, key=lambda each: each.pid), 1):
            levels[f"{role} {number} KiB"] = process.memory_info().rss // 1024
    succeeded, failed = (
        sum(map(int, redis.hvals(keys.TOTALS + status))) for status in ("success", "failed")
    )
    return Sample(succeeded + failed, failed, levels)


@click.command(context_settings={"show_default": True})
@click.option("--jobs", type=click.IntRange(12), default=1_000_008, help="One-off jobs.")
@click.option("--schedules", type=click.IntRange(1), default=100, help="Each is due every second.")
def main(jobs, schedules):
    """Run jobs, a tenth of them failing, and check that keys and memory level off."""
    with workspace() as folder:
        samples = []
        for sample in soak(folder, jobs, 12, schedules):
            row = {"jobs": sample.jobs, "failed": sample.failed} | sample.levels
            if not samples:
                click.echo("".join(f"{name:>16}" for name in row))
            click.echo("".join(f"{value:16,}" for value in row.values()))
            samples.append(sample)
        if growing := still_growing(samples):
            raise click.ClickException(f"still growing: {', '.join(growing)}")
        click.echo("All have levelled off")


if __name__ == "__main__":
    main()
