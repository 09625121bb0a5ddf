"""redis-1.json is what 0.1.0 left in Redis. It never changes: every release must open it."""

import json
from pathlib import Path

import pytest

from outpost import Cron, Retry, Schedule, Workflow
from outpost.store import controls, history
from tests.formats.snapshot import restore
from tests.support.engine import Replica, at, outcomes, queued, reap, work

HOURLY = Schedule("hourly", Cron("@hourly"), "pair", input={"é": 1}, overlap="queue")
TENANT = Schedule(
    "tenant.1",
    Cron("30 6 * * 1-5", "Europe/Paris"),
    "pair",
    input=[1],
    retry=Retry(2, on=OSError),
    exclude=["2041-12-25"],
    alerts=["json://localhost/alert"],
)


def pair(calls, broken=False):
    workflow = Workflow("pair")
    workflow.task(key="first")(lambda ctx: calls.append("first") or ctx.input)

    @workflow.task(after="first")
    def second(ctx):
        ctx.step("once", lambda: calls.append("step"))
        if broken:
            raise OSError("broken")
        return ctx.result("first")

    return workflow


@pytest.fixture(autouse=True)
def _restored(redis):
    restore(redis, Path(__file__).with_name("redis-1.json").read_text())


def test_the_history_reads_as_it_was_written(store):
    assert outcomes(store, "hourly") == [
        ("05:00:00", "success"),
        ("06:00:00", "missed", 2),
        ("08:00:00", "failed"),
        ("09:00:00", "running"),
        ("10:00:00", "queued"),
    ]
    first, _, failed, *_ = history.entries(store, "hourly")[::-1]
    assert (first.result, failed.error[-15:]) == ({"second": {"é": 1}}, "OSError: broken")


def test_a_stored_schedule_and_a_delayed_job_come_back(queue):
    assert queue.schedules.list() == [TENANT]
    assert queue.schedules.put(TENANT) is False
    assert queue.job("later").slot == at("2051-01-01T00:00")
    assert queue.publish(id="later", handler="pair") is False


def test_schedulers_go_on_from_the_cursor(store):
    replica = Replica(store, [HOURLY], "10:00:30").to("11:00")
    assert (replica.failures, outcomes(store, "hourly")[5:]) == ([], [("11:00:00", "queued")])
    assert outcomes(store, "tenant.1") == [("05:30:00", "skipped")]


def test_jobs_in_flight_finish_and_a_failed_run_resumes(store, redis):
    (lease,) = redis.zrange("outpost:leases", 0, -1)
    redis.zadd("outpost:leases", {lease: 0})
    reap(store)
    assert len(queued(store)) == 1
    assert [each.status for each in work(store, pair([]))] == ["success", "success"]

    controls.retry(store, "schedule:hourly:2041-03-05T08:00:00.000Z", fresh=False)
    (resumed,) = work(store, pair(calls := []))
    assert (json.loads(resumed.report.result), calls) == ({"second": {"é": 1}}, [])
