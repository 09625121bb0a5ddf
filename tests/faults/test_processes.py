"""Schedulers and workers as real processes, while they, Redis or the network fail."""

from collections import Counter
from itertools import count, pairwise

import pytest

import outpost
from outpost import RedisUnavailable
from outpost.store import history
from outpost.store.scripts import script
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.sentinel import SERVICE, SentinelGroup
from tests.support.waiting import ended, eventually

APP = """
import os
from evidence import mark, wait_for
from outpost import Every, Schedule, handler

schedules = [
    Schedule("tick", Every(int(os.environ.get("EVERY", 1))), "tick")
]

@handler
def tick(ctx):
    mark(f"ran {ctx.slot.timestamp():.0f}")

@handler
def gated(ctx):
    mark("started")
    wait_for("gate")
"""
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def start(project, command, *flags, **environment):
    project.write("app.py", APP)
    process = project.start(command, "app", *flags, **environment)
    process.await_event(f"{command}_started")
    return process


def ran(project):
    return [int(each.split()[1]) for each in project.marks() if each.startswith("ran")]


def await_more_runs(project, count):
    wanted = len(ran(project)) + count
    eventually(lambda: len(ran(project)) >= wanted, 60)


def assert_every_slot_has_one_outcome(store):
    entries = history.entries(store, "tick")[::-1]
    assert all(
        (later.slot - entry.last_slot).total_seconds() == 1 for entry, later in pairwise(entries)
    )
    return entries


def patiently(read):
    def attempt():
        try:
            return read()
        except RedisUnavailable:
            return None

    return eventually(attempt, 60)


def test_three_replicas_one_killed_and_one_frozen_neither_double_nor_lose_a_slot(project, store):
    zones = ("UTC", "Asia/Kathmandu", "America/Los_Angeles")
    killed, frozen, steady = (start(project, "scheduler", TZ=zone, EVERY="2") for zone in zones)
    start(project, "worker")
    await_more_runs(project, 2)
    killed.kill()
    frozen.freeze()
    await_more_runs(project, 2)
    frozen.thaw()
    await_more_runs(project, 1)
    assert steady.stop() == 0
    await_more_runs(project, 1)
    assert frozen.stop() == 0

    eventually(lambda: all(entry.ended for entry in history.entries(store, "tick")))
    slots = ran(project)
    assert slots == [*range(slots[0], slots[-1] + 1, 2)]
    assert [entry.status for entry in history.entries(store, "tick")] == ["success"] * len(slots)
    published = [
        e["job_id"] for each in (killed, frozen, steady) for e in each.events("slot_published")
    ]
    assert len(published) == len(set(published))


@pytest.mark.parametrize("options", [DURABLE, ()], ids=["with its data", "empty"])
def test_schedulers_and_workers_carry_on_when_redis_is_killed_and_restarted(
    tmp_path, start_redis, options
):
    server = start_redis(*options)
    with Project(tmp_path, server.url) as project, outpost.connect(server.url) as queue:
        processes = [start(project, command) for command in ("scheduler", "scheduler", "worker")]
        await_more_runs(project, 2)
        server.kill()
        processes[0].await_event("publication_failed")
        server.start()
        await_more_runs(project, 3)

        assert all(each.popen.poll() is None for each in processes)
        eventually(lambda: server.client().scard("rq:workers") == 1)
        assert server.client().hlen("outpost:replicas") == 2
        entries = patiently(lambda: assert_every_slot_has_one_outcome(queue.store))
        if options:
            assert max(Counter(ran(project)).values()) == 1
            assert entries[0].slot.timestamp() == ran(project)[0]


def test_a_worker_waits_out_an_outage_longer_than_its_lease_and_reports_its_job(
    tmp_path, start_redis
):
    server = start_redis(*DURABLE)
    with Project(tmp_path, server.url) as project, outpost.connect(server.url) as queue:
        queue.publish(id="j", handler="gated")
        start(project, "worker", "--lease", "3")
        project.await_mark("started")
        scheduler = start(project, "scheduler")
        server.kill()
        project.write("gate")
        eventually(lambda: len(scheduler.events("publication_failed")) >= 4)
        server.start()
        assert patiently(lambda: ended(queue, "j")).attempts == 1
        assert project.marks().count("started") == 1


def test_a_publication_whose_reply_is_lost_is_one_job(project, redis_server, store):
    with Proxy(redis_server.port) as proxy:
        scheduler = start(project, "scheduler", OUTPOST_REDIS_URL=proxy.url, EVERY="3")
        scheduler.await_event("slot_published")
        proxy.drop_next_reply(containing=b"outpost.stock.perform")
        scheduler.await_event("redis_available")
        assert scheduler.stop() == 0
    jobs = store.call("LRANGE", "rq:queue:outpost", 0, -1)
    assert len(jobs) == len(set(jobs)) == len(history.entries(store, "tick")) >= 2
    assert scheduler.events("publication_failed") == []


def test_a_scheduler_cut_off_in_its_first_heartbeat_still_says_that_it_started(
    project, redis_server
):
    project.write("app.py", APP)
    with Proxy(redis_server.port) as proxy:
        proxy.drop_next_reply(containing=script("retire").sha)
        scheduler = project.start("scheduler", "app", OUTPOST_REDIS_URL=proxy.url)
        scheduler.await_event("slot_published")
        assert scheduler.stop() == 0
    assert scheduler.events("redis_unavailable")
    assert len(scheduler.events("scheduler_started")) == 1


def test_a_claim_whose_reply_is_lost_runs_without_losing_a_worker(project, redis_server, queue):
    project.write("gate")
    queue.publish_many({"id": name, "handler": "gated"} for name in "ab")
    with Proxy(redis_server.port) as proxy:
        proxy.drop_next_reply(containing=b"success")
        worker = start(project, "worker", "--burst", OUTPOST_REDIS_URL=proxy.url)
        assert worker.wait() == 0
    assert [(queue.job(name).status, queue.job(name).attempts) for name in "ab"] == [
        ("success", 1)
    ] * 2
    assert (len(project.marks()), worker.events("lease_lost")) == (2, [])


def test_a_silent_hang_times_out_and_is_recovered_from(project, redis_server, store):
    with Proxy(redis_server.port) as proxy:
        url = f"{proxy.url}?socket_timeout=1.5"
        processes = [
            start(project, command, OUTPOST_REDIS_URL=url) for command in ("scheduler", "worker")
        ]
        await_more_runs(project, 1)
        proxy.swallow_replies()
        for process in processes:
            assert "Timeout" in process.await_event("redis_unavailable")["error"]
        proxy.restore()
        await_more_runs(project, 3)
        assert_every_slot_has_one_outcome(store)
        assert max(Counter(ran(project)).values()) == 1


def test_a_real_failover_is_followed(tmp_path):
    with SentinelGroup(tmp_path / "redis") as group, Project(tmp_path, group.url) as project:
        processes = [start(project, command) for command in ("scheduler", "worker")]
        await_more_runs(project, 2)
        group.sync()
        group.fail_over()
        processes[0].await_event("redis_changed")
        await_more_runs(project, 3)
        with outpost.connect(group.url) as queue:
            assert_every_slot_has_one_outcome(queue.store)


OVERLAPPING = """
import fcntl, os, time
from evidence import mark
from outpost import Every, Schedule, handler

schedules = [Schedule("tick", Every(1), "slow", overlap=os.environ["OVERLAP"])]

@handler
def slow(ctx):
    with open("lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            mark("overlap")
        mark(f"ran {ctx.slot.timestamp():.0f} {os.environ['WORKER']} {ctx.attempt}")
        # The first job runs until its worker is killed.
        time.sleep(1.3 if os.path.exists("killed") else 300)
"""


@pytest.mark.parametrize("policy", ["allow", "skip", "queue", "replace"])
def test_each_overlap_policy_holds_with_two_replicas_and_a_killed_worker(project, store, policy):
    project.write("overlapping.py", OVERLAPPING)
    workers = [
        project.start(
            "worker", "overlapping", "--lease", 3, "--concurrency", 2, OVERLAP=policy, WORKER=str(n)
        )
        for n in range(2)
    ]
    schedulers = [
        project.start("scheduler", "overlapping", OVERLAP=policy, WORKER="") for _ in range(2)
    ]
    _, first, worker, _ = project.await_mark("ran").split()
    project.write("killed")
    workers[int(worker)].kill()

    def settled():
        entries = assert_every_slot_has_one_outcome(store)
        victim = next(each for each in entries if each.slot.timestamp() == int(first))
        return victim.ended and len(set(ran(project))) >= 4 and (victim, entries)

    victim, entries = eventually(settled, 60)
    assert [each.stop() for each in schedulers] == [0, 0]
    statuses = {each.status for each in entries}
    assert ("overlap" in project.marks()) == (policy == "allow")
    assert ("skipped" in statuses) == (policy == "skip")
    assert ("cancelled" in statuses) == (policy == "replace")
    if policy != "allow":
        assert ran(project) == sorted(ran(project))
    expected = ("cancelled", 1) if policy == "replace" else ("success", 2)
    assert (victim.status, victim.attempts) == expected


def test_a_deposed_master_that_still_takes_writes_is_left_at_once(tmp_path):
    with SentinelGroup(tmp_path) as group, outpost.connect(group.url) as queue:
        old, new, numbers = group.master.client(), group.replica.client(), count()
        queue.publish(id="before", handler="h")
        group.sync()
        group.sentinel.client().execute_command("SENTINEL", "FAILOVER", SERVICE)

        def moved():
            job_id = str(next(numbers))
            queue.publish(id=job_id, handler="h")
            return new.exists(f"rq:job:{job_id}") and not old.exists(f"rq:job:{job_id}")

        eventually(moved)
        assert old.info()["role"] == "master"


def test_a_claim_that_waited_in_a_frozen_worker_is_not_run(project, redis, queue):
    project.write("gate")
    queue.publish(id="j", handler="gated")
    redis.script_load(script("turn").source)
    redis.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
    zombie = start(
        project, "worker", "--lease", "1", OUTPOST_REDIS_URL=f"{queue.store.url}?socket_timeout=60"
    )
    # Its parent and its child, which is asking for a job.
    eventually(lambda: redis.info("clients")["blocked_clients"] == 2)
    zombie.freeze()
    redis.execute_command("CLIENT", "UNPAUSE")
    eventually(lambda: queue.job("j").status == "running")
    start(project, "worker")
    assert ended(queue, "j").attempts == 2
    zombie.thaw()
    assert zombie.stop() == 0
    assert project.marks() == ["started"]
