"""`python -m tests.chaos.recovery`: what a kill costs, with the default settings."""

import json
import random
import statistics
import time
from contextlib import contextmanager

import click

import outpost
from outpost.store import history
from tests.chaos.evidence import read_lines
from tests.chaos.fleet import Fleet
from tests.chaos.timetable import Row
from tests.chaos.workspace import workspace
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

MOST_LATE_MS = 100
MOST_RESUME_SECONDS = 20


def slot_delays(folder, kills, schedules=100):
    """Milliseconds from slot to publication, for the slots that a kill fell on.

    One replica of three is killed within 5 ms of a slot, so often in the middle of publishing it.
    """
    rows = [Row(f"quick-{number}", "quick", 1) for number in range(schedules)]
    dice, struck = random.Random(1), []
    with _running(folder, rows) as (fleet, queue):
        fleet.fill("worker", 1)
        for _ in range(kills):
            fleet.fill("scheduler", 3)
            victim, slot = dice.choice(fleet.members["scheduler"]), int(time.time()) + 2
            time.sleep(max(slot + dice.uniform(-0.005, 0.005) - time.time(), 0))
            victim.popen.kill()
            fleet.kill(victim)
            struck += (slot, slot + 1)
            time.sleep(1.2)
        delays = []
        for row in rows:
            eventually(lambda: (e := queue.job(row.job_id(struck[-1]))) and e.ended)  # noqa: B023
            published = {
                e.slot.timestamp(): e.published_at for e in history.ended(queue.store, row.name)
            }
            # A slot that was missed has no time of publication.
            delays += [
                (at.timestamp() - s) * 1000 if (at := published.get(s)) else float("inf")
                for s in struck
            ]
        return delays


def resume_times(folder, kills, **settings):
    """Seconds from SIGKILL during task 2 of 3 until another worker starts that task."""
    with _running(folder, [], **settings) as (fleet, queue):

        def starts(job, task):
            notes = ((m, n) for m in fleet.project.processes for n in read_lines(m.evidence))
            return [(m, n["at"]) for m, n in notes if (n["job"], n.get("task")) == (job, task)]

        def measure(job):
            fleet.fill("worker", 2)
            queue.publish(id=job, handler="slow_chain")
            victim, _ = eventually(lambda: starts(job, "long"))[0]
            killed = time.time()
            fleet.kill(victim)
            eventually(lambda: starts(job, "last"), 90)
            assert len(starts(job, "first")) == 1, "a finished task ran again"
            return max(at for _, at in starts(job, "long")) - killed

        return [measure(f"job-{number}") for number in range(kills)]


@contextmanager
def _running(folder, rows, **settings):
    with (
        RedisServer(folder / "redis", "--appendonly", "yes") as server,
        Fleet(folder / "project", server.url, "application.py", **settings) as fleet,
        outpost.connect(server.url) as queue,
    ):
        fleet.project.write("timetable.json", json.dumps(rows))
        yield fleet, queue
        assert not fleet.problems, fleet.problems


@click.command(context_settings={"show_default": True})
@click.option("--scheduler-kills", type=click.IntRange(1), default=30)
@click.option("--worker-kills", type=click.IntRange(1), default=5)
def main(scheduler_kills, worker_kills):
    """Measure how late a killed scheduler makes a slot, and how soon a killed job resumes."""
    with workspace() as folder:
        delays = slot_delays(folder / "schedulers", scheduler_kills)
        click.echo(
            f"{scheduler_kills} schedulers killed: {len(delays):,} slots published a median of "
            f"{statistics.median(delays):.0f} ms late, and at most {max(delays):.0f} ms "
            f"(limit {MOST_LATE_MS})"
        )
        times = resume_times(folder / "workers", worker_kills)
        click.echo(
            f"{worker_kills} workers killed: jobs resumed after {min(times):.1f} to "
            f"{max(times):.1f} s (limit {MOST_RESUME_SECONDS})"
        )
        if max(delays) > MOST_LATE_MS or max(times) > MOST_RESUME_SECONDS:
            raise click.ClickException("recovery took longer than its limit")


if __name__ == "__main__":
    main()
