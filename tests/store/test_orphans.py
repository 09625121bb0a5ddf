"""Jobs that a stock RQ worker took off their queue. RQ's own code takes them, in this process."""

from contextlib import closing

import pytest
import rq
from rq.maintenance import clean_intermediate_queue
from rq.serializers import JSONSerializer

from outpost import Every, RqCall, Schedule
from outpost.store import leases
from outpost.store.housekeeping import Housekeeper
from outpost.store.manual_time import ManualTimeStore
from tests.support.engine import Replica, claim, finish, outcomes, queued

CALL = RqCall("os.getpid")
ONE, SEVERAL = ["q"], ["q", "other"]


@pytest.fixture
def store(queue):
    """Its clock runs `ahead` of Redis's by so many seconds."""
    made = ManualTimeStore(queue.store.settings, lambda: queue.store.time() + made.ahead * 1000)
    made.ahead = 0
    with closing(made):
        yield made


@pytest.fixture
def keep_house(store, monkeypatch):
    """Do the housekeeping of a long-connected process, now and after so many seconds."""
    monkeypatch.setattr(Housekeeper, "connected_ms", 10**9)

    def run(seconds=16):
        Housekeeper(store).sweep()
        store.ahead += seconds
        Housekeeper(store).sweep()

    return run


def pop(redis, names=ONE):
    worker = rq.Worker(names, connection=redis)
    job, _ = rq.Queue.dequeue_any(worker.queues, None, redis)
    job.serializer = JSONSerializer if job.data.startswith(b"[") else job.serializer
    return worker, job


def start(store, worker, job):
    worker.prepare_job_execution(job, len(worker.queues) == 1)
    return leases.claim_taken(store, job.id, leases.new_holder(15), worker.name)


@pytest.mark.parametrize("handler", ["h", CALL])
@pytest.mark.parametrize("names", [ONE, SEVERAL])
def test_a_job_whose_stock_worker_died_after_the_pop_is_requeued(
    queue, store, redis, keep_house, names, handler
):
    queue.publish_many({"id": name, "handler": handler, "queue": "q"} for name in "jk")
    pop(redis, names)
    keep_house(1)
    assert queued(store, "q") == ["k"]
    keep_house()
    keep_house()
    assert queued(store, "q") == ["j", "k"]
    assert not redis.exists("rq:queue:q:intermediate", "outpost:orphans")


def test_an_orphan_does_not_make_its_schedule_skip_for_ever(store, redis, keep_house):
    schedule = Schedule("s", Every(60), "h", overlap="skip", queue="q")
    replica = Replica(store, [schedule], "10:00")
    pop(redis)
    keep_house()
    finish(store, claim(store, queues="q"))
    replica.to("10:01")
    assert outcomes(store, "s") == [("10:00:00", "success"), ("10:01:00", "queued")]


def test_a_job_that_was_marked_as_started_and_never_leased_is_requeued(
    queue, store, redis, keep_house
):
    queue.publish(id="j", handler="h", queue="q")
    queue.publish(id="call", handler=CALL, queue="q")
    for _ in range(2):
        worker, job = pop(redis)
        worker.prepare_job_execution(job, True)
    keep_house()
    assert queued(store, "q") == ["j"]


@pytest.mark.parametrize("handler", ["h", CALL])
def test_an_orphan_that_rq_fails_as_stuck_is_requeued(queue, store, redis, keep_house, handler):
    queue.publish(id="j", handler=handler, queue="q")
    worker, _ = pop(redis)
    clean_intermediate_queue(worker, worker.queues[0])
    keep_house()
    assert (queue.job("j").status, queued(store, "q")) == ("queued", ["j"])
    assert not redis.exists("rq:failed:q")


def test_an_orphan_that_rq_fails_as_abandoned_is_requeued(queue, store, redis, keep_house):
    queue.publish(id="j", handler="h", queue="q")
    worker, job = pop(redis)
    worker.prepare_job_execution(job, True)
    worker.queues[0].started_job_registry.cleanup(10**10)
    keep_house()
    assert (queue.job("j").status, queued(store, "q")) == ("queued", ["j"])


def test_a_work_horse_that_dies_before_its_lease_is_a_crash(queue, store, redis, keep_house):
    queue.publish(id="j", handler="h", queue="q")
    worker, job = pop(redis, SEVERAL)
    error = "Work-horse terminated unexpectedly; waitpid returned 9 (signal 9); "
    worker.handle_job_failure(job, worker.queues[0], exc_string=error)
    keep_house(0)
    assert claim(store, queues="q").losses == 1


@pytest.mark.parametrize("handler", ["h", CALL])
def test_a_job_that_its_stock_worker_starts_in_time_is_left_alone(
    queue, store, redis, keep_house, handler
):
    queue.publish(id="j", handler=handler, queue="q")
    worker, job = pop(redis)
    keep_house(5)
    if handler is CALL:
        worker.prepare_job_execution(job, True)
    else:
        start(store, worker, job)
    keep_house(60)
    assert (queue.job("j").status, queued(store, "q")) == ("running", [])


def test_an_rq_call_is_not_taken_from_a_stock_worker_that_is_only_slow(
    queue, store, redis, keep_house
):
    queue.publish(id="j", handler=CALL, queue="q")
    worker, _ = pop(redis)
    worker.register_birth()
    worker.set_state("busy")
    with closing(redis.pubsub()) as commands:
        commands.subscribe(worker.pubsub_channel_name)
        commands.get_message(timeout=30)
        keep_house(60)
        assert queued(store, "q") == []
        commands.unsubscribe()
        commands.get_message(timeout=30)
    keep_house()
    assert queued(store, "q") == ["j"]


def test_nor_by_a_user_who_may_not_ask_whether_that_worker_is_alive(
    queue, store, redis, keep_house
):
    queue.publish(id="j", handler=CALL, queue="q")
    worker, _ = pop(redis)
    worker.register_birth()
    worker.set_state("busy")
    redis.execute_command("ACL", "SETUSER", "default", "-pubsub")
    keep_house(60)
    assert queued(store, "q") == []
    redis.delete(worker.key)
    keep_house()
    assert queued(store, "q") == ["j"]


@pytest.mark.parametrize("wakes", ["first", "meanwhile", "last"])
def test_a_requeued_job_runs_once_though_its_stock_worker_wakes(
    queue, store, redis, keep_house, wakes
):
    queue.publish(id="j", handler="h", queue="q")
    worker, job = pop(redis)
    keep_house()
    if wakes == "first":
        finish(store, start(store, worker, job))
        assert start(store, *pop(redis)) is None
    else:
        claimed = claim(store, queues="q")
        assert wakes == "last" or start(store, worker, job) is None
        finish(store, claimed)
        assert start(store, worker, job) is None
    assert (queue.job("j").status, queue.job("j").attempts) == ("success", 1)
    assert (redis.hget("rq:job:j", "status"), redis.ttl("rq:job:j") > 0) == (b"finished", True)


def test_a_long_queue_is_not_searched_and_none_of_its_jobs_is_doubled(
    queue, store, redis, keep_house
):
    queue.publish_many({"id": str(n), "handler": "h", "queue": "q"} for n in range(4000))
    # More jobs come back to the front than a sweep reads of it, and then they run.
    for claimed in [claim(store, queues="q") for _ in range(1200)]:
        finish(store, claimed, "release")
    for _ in range(5):
        keep_house()
    for _ in range(1200):
        finish(store, claim(store, queues="q"))
    before = queued(store, "q")
    pop(redis, SEVERAL)
    redis.config_resetstat()
    for _ in range(5):
        keep_house()
    assert queued(store, "q") == before
    assert "cmdstat_lpos" not in redis.info("commandstats")
