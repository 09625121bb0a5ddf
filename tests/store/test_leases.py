import random
import time
from datetime import UTC, datetime

import pytest
from rq import Queue as RqQueue
from rq.job import Job
from rq.registry import FailedJobRegistry, StartedJobRegistry
from rq.serializers import JSONSerializer

from outpost import Every, Schedule
from outpost.store import controls, housekeeping, leases, runs, scripts
from outpost.store.housekeeping import Housekeeper
from outpost.store.leases import SUCCESS, Standing
from tests.support.engine import Replica, claim, finish, outcomes, queued, reap
from tests.support.waiting import eventually

IDENTITY = runs.Identity("w", "1", "digest")


@pytest.fixture
def running(queue, store):
    queue.publish(id="j", handler="h")
    return claim(store)


def test_queues_are_served_in_the_order_given(queue, store):
    for name in ("low", "high", "low", "high"):
        queue.publish(id=f"{name}-{len(queued(store, name))}", handler="h", queue=name)
    taken = [claim(store, queues="high low").job_id for _ in range(4)]
    assert taken == ["high-0", "high-1", "low-0", "low-1"]


def test_a_reaped_lease_can_write_nothing(queue, store, redis, running):
    runs.open_run(store, running, IDENTITY, "{}")
    reap(store, running)
    successor = claim(store)
    before = {key: redis.dump(key) for key in redis.scan_iter()}

    assert leases.renew(store, [running.lease]) == [Standing.LOST]
    assert runs.save(store, running, ["task:a", "x"]) is Standing.LOST
    assert runs.open_run(store, running, IDENTITY, "{}").status == "lost"
    for verdict in ("success", "failed", "retry", "release", "lost"):
        assert finish(store, running, verdict) == ""
    assert {key: redis.dump(key) for key in redis.scan_iter()} == before
    assert finish(store, successor) == "success"


def test_an_expired_lease_is_good_until_it_is_reaped(store, running):
    store.call("ZADD", "outpost:leases", 0, running.lease)
    assert leases.renew(store, [running.lease]) == [Standing.HELD]
    assert reap(store) == []
    store.call("ZADD", "outpost:leases", 0, running.lease)
    assert finish(store, running) == "success"


def test_a_process_reaps_only_after_a_lease_period_of_unbroken_connection(queue, store):
    queue.publish(id="j", handler="h")
    store.call("ZADD", "outpost:leases", 0, claim(store, lease=0.5).lease)
    housekeeper = Housekeeper(store)
    housekeeper.run()
    time.sleep(0.6)
    housekeeper.interrupt()
    housekeeper.run()
    assert queued(store) == []
    eventually(lambda: housekeeper.run() and queued(store))


def test_a_long_silence_counts_as_a_break(queue, store, monkeypatch):
    monkeypatch.setattr(housekeeping, "_BREAK", 0.2)
    queue.publish(id="j", handler="h")
    claim(store, lease=0.1)
    housekeeper = Housekeeper(store)
    housekeeper.run()
    time.sleep(0.3)
    housekeeper.run()
    assert queued(store) == []


def test_the_third_lost_worker_fails_the_job(queue, store, running):
    reap(store, running)
    assert finish(store, claim(store), "release") == "queued"
    reap(store, claim(store))
    store.call("ZADD", "outpost:delayed", 0, "j")
    assert reap(store, claim(store)) == [[b"j", b"failed"]]
    entry = queue.job("j")
    assert (entry.status, entry.attempts) == ("failed", 3)
    assert entry.error == "WorkerLost: test-worker stopped renewing its lease (3 times in all)"


def test_repeating_a_turn_whose_reply_was_lost_neither_loses_nor_doubles(queue, store, running):
    queue.publish_many([{"id": "k", "handler": "h"}, {"id": "l", "handler": "h"}])
    arguments = (store, leases.new_holder(15), "w", "outpost", running.lease, SUCCESS)
    first, again = leases.turn(*arguments), leases.turn(*arguments, again=True)
    assert (first[0], again[0]) == ("success", "repeated")
    assert first[1].lease == again[1].lease
    assert queued(store) == ["l"]


def test_stock_tools_do_not_fail_a_running_job(queue, redis, store, running):
    registry = StartedJobRegistry("outpost", connection=redis, serializer=JSONSerializer)
    assert registry.get_job_ids() == ["j"]
    registry.cleanup(time.time() + 10**8)
    assert queue.job("j").status == "running"
    finish(store, running)
    assert registry.count == 0


def test_a_job_that_rq_empty_removed_is_cancelled_and_frees_its_guard(store, redis):
    replica = Replica(store, [Schedule("s", Every(60), "h", overlap="queue")], "10:00").to("10:01")
    RqQueue("outpost", connection=redis).empty()
    Housekeeper(store).run()
    replica.to("10:01:30")
    assert outcomes(store, "s") == [("10:00:00", "cancelled"), ("10:01:00", "queued")]
    assert len(queued(store)) == 1


def test_a_job_cancelled_through_rq_is_cancelled(queue, store, redis, running):
    queue.publish(id="k", handler="h")
    for job_id in "jk":
        Job.fetch(job_id, connection=redis, serializer=JSONSerializer).cancel()
    Housekeeper(store).run()
    assert queue.job("k").status == "cancelled"
    assert leases.renew(store, [running.lease]) == [Standing.CANCELLED]
    assert finish(store, running, "release") == "cancelled"


def test_a_job_that_rq_requeues_runs_again_with_one_entry(store, redis):
    Replica(store, [Schedule("s", Every(60), "h")], "10:00")
    failed = claim(store)
    finish(store, failed, "failed", error="boom")
    FailedJobRegistry("outpost", connection=redis, serializer=JSONSerializer).requeue(failed.job_id)
    again = claim(store)
    assert redis.ttl(f"outpost:job:{failed.job_id}") == redis.ttl(f"rq:job:{failed.job_id}") == -1
    assert again.handler == "h"
    finish(store, again)
    assert outcomes(store, "s") == [("10:00:00", "success")]


def test_a_plain_rq_job_on_our_queue_is_never_run(store, redis):
    job = RqQueue("outpost", connection=redis).enqueue("os.getpid")
    assert claim(store) is None
    assert job.get_status() == "failed"


def test_a_job_that_finishes_despite_a_cancel_is_a_success(queue, store, running):
    assert controls.cancel(store, "j", "no longer wanted") == "running"
    assert finish(store, running) == "success"
    assert controls.cancel(store, "j", "again") == "ended"


def test_a_cancelled_job_is_not_retried(queue, store, running):
    controls.cancel(store, "j", "no longer wanted")
    assert finish(store, running, "retry", error="boom") == "cancelled"
    assert queue.job("j").reason == "no longer wanted"


def test_a_run_is_owned_for_exactly_as_long_as_the_lease(queue, store, redis, running):
    queue.publish(id="k", handler="h", run_id="j")
    other = claim(store)
    assert runs.open_run(store, running, IDENTITY, "{}").status == "new"
    assert runs.open_run(store, other, IDENTITY, "{}") == runs.Opened("busy", other_job="j")
    assert runs.save(store, other, ["task:a", "x"]) is Standing.LOST
    assert not runs.discard(store, "j")
    finish(store, running, "failed")
    assert redis.ttl("outpost:run:j") > 0
    assert runs.open_run(store, other, IDENTITY, "{}").status == "running"
    assert redis.ttl("outpost:run:j") == -1


def test_the_wake_list_is_bounded(queue, redis):
    for start in range(0, 600, 200):
        queue.publish_many({"id": str(n), "handler": "h"} for n in range(start, start + 200))
    assert redis.llen("outpost:wake:outpost") == 64


def test_lua_spells_times_as_python_does(redis):
    clock = (scripts._FOLDER / "lib/clock.lua").read_text()
    source = f"""{clock} local texts = {{}}
        for i, ms in ipairs(ARGV) do texts[i] = timestamp(tonumber(ms), '') end return texts"""
    generator = random.Random(7)
    edges = [
        0,
        951_782_399_999,
        951_782_400_000,
        951_868_800_000,
        4_107_542_399_999,
        4_107_542_400_000,
    ]
    instants = edges + [generator.randrange(10**13) for _ in range(3000)]
    expected = [
        f"{datetime.fromtimestamp(ms // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{ms % 1000:03}"
        for ms in instants
    ]
    assert [each.decode() for each in redis.eval(source, 0, *instants)] == expected


def test_lua_reads_the_times_that_it_spells(redis):
    library = scripts._FIELD.sub(scripts._fill, scripts._expand("lib/neighbours", set()))
    source = f"""{library} local times = {{}}
        for i, ms in ipairs(ARGV) do times[i] = parse_rq_time(timestamp(tonumber(ms), '000Z')) end
        return times"""
    generator = random.Random(7)
    instants = [951_782_400_000, *(generator.randrange(10**13) for _ in range(3000))]
    assert redis.eval(source, 0, *instants) == instants
