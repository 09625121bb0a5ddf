"""The faults. Schedulers, workers and Redis each have a lane, so their faults overlap."""

import json
import random
import signal
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.chaos.evidence import read_lines
from tests.support.waiting import eventually

REPLICAS = 3
LEASE = 3


class Struck(NamedTuple):
    name: str
    began: float
    ended: float

    @property
    def stops_publishing(self):
        return self.name.startswith(("redis", "scheduler kill all"))


def kill(run, role, dice):
    run.fleet.kill(dice.choice(run.fleet.members[role]))


def kill_node(run, role, dice):
    run.fleet.kill(dice.choice(run.fleet.members[role]), whole_family=True)


def kill_all(run, role, dice):
    for member in [*run.fleet.members[role]]:
        run.fleet.kill(member)
    time.sleep(dice.uniform(0, 2))


def kill_child(run, role, dice):
    """As the out-of-memory killer would: only the process that runs a handler."""

    def killed():
        member = dice.choice(run.fleet.members[role])
        latest = [line["pid"] for line in read_lines(member.evidence)[-1:]]
        for process in member.family():
            if process.pid in latest:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    return True
        return False

    eventually(killed, 60, "no worker has run a job")


def freeze(run, role, dice):
    seconds = dice.uniform(0.2, 2.5 * LEASE)
    run.fleet.freeze(dice.choice(run.fleet.members[role]), lambda: time.sleep(seconds))


def freeze_parent(run, role, dice):
    """Its children go on, with nobody to renew their leases."""
    member = dice.choice(run.fleet.members[role])
    member.signal(signal.SIGSTOP)
    time.sleep(dice.uniform(1, 2 * LEASE))
    member.signal(signal.SIGCONT)


def zombie(run, role, dice):
    """Freeze a worker in the middle of a task, until another has finished that task."""
    members = run.fleet.members[role]

    def overtaken(member):
        lines = read_lines(member.evidence)
        ended = {line["token"] for line in lines if line["kind"] == "end"}
        jobs = [e["job"] for e in lines if e.get("task") == "long" and e["token"] not in ended]
        if jobs:
            last = json.dumps({"job": jobs[-1], "task": "last"})[1:-1]
            eventually(
                lambda: time.sleep(0.3) or any(last in m.evidence.read_text() for m in members)
            )
        return jobs

    # A job may also end for good, by losing its third worker.
    with suppress(AssertionError):
        eventually(lambda: run.fleet.freeze(m := dice.choice(members), lambda: overtaken(m)))


def rolling_restart(run, role, dice):
    for member in [*run.fleet.members[role]]:
        run.fleet.fill(role, REPLICAS + 1)
        if member in run.fleet.members[role]:
            run.fleet.stop(member)


def restart(run, role, dice):
    run.redis.restart_master(dice.uniform(0, 2), kill=False)


def crash(run, role, dice):
    run.redis.restart_master(dice.uniform(0, 1.5 * LEASE), kill=True)


def crash_sentinel(run, role, dice):
    run.redis.restart_sentinel(dice.uniform(0, 3))


def failover(run, role, dice):
    run.redis.kill_master()


def lossy_failover(run, role, dice):
    run.redis.kill_master(lag=dice.uniform(1, 2.5))


def planned_failover(run, role, dice):
    run.redis.hand_over()


def two_masters(run, role, dice):
    run.redis.freeze_master()


# For each lane: the longest pause between two faults, in seconds, and its deck of faults.
LANES = {
    "scheduler": (10, [kill, kill, kill, freeze, freeze, freeze, rolling_restart, kill_all]),
    "worker": (
        9,
        [
            kill,
            kill,
            kill_node,
            kill_child,
            freeze,
            freeze_parent,
            zombie,
            rolling_restart,
            kill_all,
        ],
    ),
    "redis": (
        40,
        [restart, crash, crash_sentinel, failover, lossy_failover, planned_failover, two_masters],
    ),
}


def inflict(run, lanes, seconds, seed):
    """Returns the faults that struck. Each lane strikes at least once."""
    stop, struck = threading.Event(), []

    def lane(role, pause, deck):
        dice = random.Random(f"{seed} {role}")
        while True:
            for fault in dice.sample(deck, len(deck)):
                began = time.time()
                fault(run, role, dice)
                if role != "redis":
                    run.fleet.fill(role, REPLICAS)
                name = f"{role} {fault.__name__.replace('_', ' ')}"
                struck.append(Struck(name, began, time.time()))
                with (run.folder / "faults.jsonl").open("a") as journal:
                    print(json.dumps([name, began, time.time()]), file=journal)
                if stop.wait(dice.uniform(0, pause)):
                    return

    with ThreadPoolExecutor() as pool:
        try:
            running = [pool.submit(lane, role, *plan) for role, plan in lanes.items()]
            # The future that never ends makes a run without lanes last its time too.
            wait([*running, Future()], seconds, FIRST_EXCEPTION)
        finally:
            stop.set()
    for each in running:
        each.result()
    return struck
