"""However a job gets back on its way, it waits for its time and its turn."""

from datetime import UTC, datetime, timedelta

import pytest
from rq import Queue as RqQueue
from rq.job import Job
from rq.serializers import JSONSerializer

from outpost import Every, RqCall, Schedule
from outpost.model.instants import to_ms
from outpost.store import controls, history, leases
from outpost.store.housekeeping import Housekeeper
from tests.support.engine import Replica, claim, finish, queued


@pytest.fixture
def tomorrow():
    return datetime.now(UTC) + timedelta(days=1)


def requeue_through_rq(redis, job_id, between=lambda: None):
    job = Job.fetch(job_id, connection=redis, serializer=JSONSerializer)
    job.cancel()
    between()
    RqQueue("outpost", connection=redis, serializer=JSONSerializer).canceled_job_registry.requeue(
        job_id
    )


def claim_as_stock_worker(store):
    job_id = store.call("LPOP", "rq:queue:outpost").decode()
    store.call("HSET", f"rq:job:{job_id}", "status", "started")
    return leases.claim_taken(store, job_id, leases.new_holder(15), "stock")


@pytest.mark.parametrize("handler", ["h", RqCall("os.getpid")])
def test_a_cancelled_job_that_is_retried_waits_for_its_time(queue, store, redis, tomorrow, handler):
    queue.publish(id="j", handler=handler, at=tomorrow, queue="q")
    queue.cancel("j")
    assert queue.retry("j").reason == "delayed"
    assert (queued(store, "q"), redis.zscore("outpost:delayed", "j")) == ([], to_ms(tomorrow))


def test_a_retried_slot_waits_for_its_jitter(store, redis):
    Replica(store, [Schedule("s", Every(3600), "h", jitter=3000, overlap="queue")], "10:00")
    ((job_id, due),) = redis.zrange("outpost:delayed", 0, -1, withscores=True)
    controls.cancel(store, job_id.decode(), "not now")
    controls.retry(store, job_id.decode(), fresh=True)
    assert (claim(store), redis.zscore("outpost:delayed", job_id)) == (None, due)


@pytest.mark.parametrize("take", [claim, claim_as_stock_worker])
@pytest.mark.parametrize("noticed", [True, False], ids=["after its entry", "before its entry"])
def test_a_job_that_rq_requeues_waits_for_its_time(queue, store, redis, tomorrow, take, noticed):
    queue.publish(id="j", handler="h", at=tomorrow)
    requeue_through_rq(redis, "j", lambda: noticed and Housekeeper(store).run())
    assert take(store) is None
    assert (queue.job("j").status, queue.job("j").reason) == ("queued", "delayed")
    store.run("housekeep", to_ms(tomorrow), 0)
    assert queued(store) == ["j"]


@pytest.mark.parametrize("take", [claim, claim_as_stock_worker])
def test_a_job_that_rq_requeues_waits_for_the_one_before_it(store, redis, take):
    Replica(store, [Schedule("s", Every(60), "h", overlap="queue")], "10:00").to("10:01")
    first, second = claim(store), history.entries(store, "s")[0].job_id
    requeue_through_rq(redis, second)
    assert take(store) is None
    finish(store, first)
    assert take(store).job_id == second
