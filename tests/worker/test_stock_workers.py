"""RQ's own worker on what outpost publishes."""

import os
import sys
from pathlib import Path

import pytest
import rq
from rq.job import Job
from rq.serializers import JSONSerializer

from outpost import Every, Retry, RqCall, Schedule
from outpost.store import controls, history
from outpost.store.housekeeping import Housekeeper
from tests.support.engine import Replica, outcomes, queued
from tests.support.waiting import ended, eventually
from tests.worker.conftest import HANDLERS


@pytest.fixture
def stock_worker(project, redis_server):
    project.write("handlers.py", HANDLERS)

    def work(queue_name="outpost"):
        command = ["rq.cli", "worker", queue_name, "--burst", "--url", redis_server.url]
        serializer = ["--serializer", "rq.serializers.JSONSerializer"]
        variables = {"OUTPOST_MODULES": "handlers", "OUTPOST_REDIS_URL": ""}
        assert project.spawn([sys.executable, "-m", *command, *serializer], **variables).wait() == 0

    return work


@pytest.fixture
def fleet(project, redis_server):
    """A worker with RQ's default serializer, in an interpreter that cannot import outpost."""
    project.write(
        "legacy.py",
        """
        import importlib.util
        from evidence import mark

        def record(*args, **kwargs):
            mark(f"{args} {kwargs} {importlib.util.find_spec('outpost')}")
            return 1 / kwargs.get("by", 1)
        """,
    )
    # Without `site`, the editable install of outpost is not on the path.
    libraries = str(Path(rq.__file__).parents[1])
    command = [sys.executable, "-S", "-m", "rq.cli", "worker", "--burst", "--url", redis_server.url]
    return lambda: project.spawn(command, PYTHONPATH=libraries).wait()


def test_a_stock_worker_runs_workflows_with_checkpoints_and_history(
    queue, redis, project, stock_worker
):
    project.write("gate")
    Replica(queue.store, [Schedule("s", Every(60), "three")], "10:00")
    (job_id,) = queued(queue.store)
    stock_worker()
    for word in project.marks()[1].split()[2:]:
        os.kill(int(word), 9)
    assert outcomes(queue.store, "s") == [("10:00:00", "success")]
    job = Job.fetch(job_id, connection=redis, serializer=JSONSerializer)
    assert (job.get_status(), job.return_value()) == ("finished", queue.job(job_id).result)
    assert 0 < redis.ttl(job.key) <= 600
    assert redis.hget(f"outpost:run:{queue.job(job_id).run_id}", "status") == b"finished"
    assert redis.zcard("rq:wip:outpost") == redis.zcard("outpost:leases") == 0


def test_a_stock_worker_retries_and_fails_like_ours(queue, redis, project, stock_worker):
    queue.publish(id="j", handler="broken", retry=Retry(2))
    queue.publish(id="later", handler="broken", retry=Retry(2, delay=3600))
    stock_worker()
    assert (queue.job("j").status, queue.job("j").attempts) == ("failed", 2)
    assert 0 < redis.ttl("rq:job:j") <= 7 * 86_400
    assert 0 < redis.ttl("rq:results:j") <= 7 * 86_400
    assert (redis.hget("rq:job:later", "status"), redis.ttl("rq:job:later")) == (b"scheduled", -1)

    controls.retry(queue.store, "j", fresh=False)
    stock_worker()
    assert project.marks() == ["attempt 1", "attempt 2", "attempt 1", "attempt 1", "attempt 2"]


def test_the_entry_of_a_job_that_a_pickle_worker_fails_names_the_flag(queue, fleet):
    queue.publish(id="j", handler="pid", queue="default")
    fleet()
    Housekeeper(queue.store).run()
    assert queue.job("j").status == "failed"
    assert "DeserializationError" in queue.job("j").error
    assert "--serializer rq.serializers.JSONSerializer" in queue.job("j").error


def test_the_entry_of_an_rq_call_that_a_json_worker_fails_names_the_flag(queue, stock_worker):
    queue.publish(id="j", handler=RqCall("os.getpid"))
    stock_worker("default")
    Housekeeper(queue.store).run()
    assert "without --serializer" in queue.job("j").error


def test_the_job_of_a_stock_worker_that_is_killed_after_its_pop_runs_once(
    queue, project, redis_server
):
    project.write("handlers.py", HANDLERS)
    project.write("gate")
    project.write(
        "doomed.py",
        """
        import os, rq

        class Worker(rq.Worker):
            def execute_job(self, job, queue):
                os.kill(os.getpid(), 9)
        """,
    )
    queue.publish(id="j", handler="gated")
    command = ["rq.cli", "worker", "outpost", "-w", "doomed.Worker", "--url", redis_server.url]
    assert project.spawn([sys.executable, "-m", *command]).wait() == -9
    project.start("worker", "handlers", "--lease", 2)
    assert (ended(queue, "j").status, len(project.marks())) == ("success", 2)


def test_an_rq_call_runs_where_outpost_is_not_installed(store, redis, project, fleet):
    good = Schedule(
        "good", Every(60), RqCall("legacy.record", args=(b"\x00", {1}), kwargs={"by": 2})
    )
    bad = Schedule("bad", Every(60), RqCall("legacy.record", kwargs={"by": 0}))
    replica = Replica(store, [good, bad], "10:00")
    assert fleet() == 0
    replica.to("10:00:05")
    eventually(lambda: replica.to("10:00:05") and history.entries(store, "bad")[0].ended)

    assert sorted(project.marks()) == ["() {'by': 0} None", "(b'\\x00', {1}) {'by': 2} None"]
    assert outcomes(store, "good") == [("10:00:00", "success")]
    (failed,) = history.entries(store, "bad")
    assert (failed.status, failed.error) == ("failed", "ZeroDivisionError: division by zero")
    assert failed.started_at is not None
    assert all(redis.ttl(key) > 0 for key in redis.keys("rq:job:*") + redis.keys("rq:results:*"))


def test_an_rq_call_whose_job_has_gone_has_an_unknown_outcome(queue, redis):
    queue.publish(id="j", handler=RqCall("legacy.record"))
    redis.delete("rq:job:j")
    Housekeeper(queue.store).run()
    assert (queue.job("j").status, queue.job("j").reason) == ("failed", "outcome unknown")
