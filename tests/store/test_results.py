"""A job's result, from the handler's `return` to whoever asks for it."""

import base64
import json
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field
from rq.job import Job
from rq.serializers import JSONSerializer
from structlog.testing import capture_logs

from outpost import Every, Outcome, Schedule, Workflow, handler
from outpost.testing import Sandbox
from tests.support.engine import Replica, claim, finish, queued, work
from tests.support.values import nested
from tests.web.conftest import ADMIN, client, serve

LONG = list(range(1200))
APP = """
from decimal import Decimal
from outpost import Cron, Outcome, Schedule, handler

@handler
def long(ctx):
    return Outcome(ctx.input or "success", [Decimal("0.10"), *range(1200)], "as asked")

@handler
def doubled(ctx):
    value = 0
    for _ in range(40):
        value = [value, value]
    return value

schedules = [Schedule("long", Cron("0 0 1 7 *"), "long")]
"""
FROM_APP = ["0.10", *LONG]


class Invoice(BaseModel):
    total_due: Decimal = Field(alias="totalDue")


@pytest.fixture
def returning(queue, store):
    def run(value):
        queue.publish(id="j", handler="h")
        work(store, h=lambda ctx: value)
        return queue.wait("j", 5)

    return run


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (Decimal("1.10"), "1.10"),
        (Invoice(totalDue=3), {"totalDue": "3"}),
        (LONG, LONG),
        ("é" * (2**19 - 1), "é" * (2**19 - 1)),
        (nested(100), nested(100)),
    ],
    ids=["decimal", "model", "long", "1 MiB", "deep"],
)
def test_a_result_comes_back_whole(queue, returning, value, kept):
    entry = returning(value)
    assert (entry.status, entry.result, entry.reason) == ("success", kept, None)
    assert queue.job("j") == entry


@pytest.mark.parametrize("status", ["success", "partial", "skipped", "failed"])
def test_only_the_history_abridges_a_long_result(queue, returning, status):
    entry = returning(Outcome(status, LONG, "why"))
    assert (entry.status, entry.result, entry.reason) == (status, LONG, "why")
    (line,) = queue.history()
    assert [*line.result] == ["abridged"]
    assert (line.result_omitted, entry.result_omitted) == (True, False)


def test_rqs_tools_still_read_a_failure_that_has_a_long_result(redis, returning):
    assert returning(Outcome("failed", LONG, "why")).error == "why"
    failure = Job.fetch("j", connection=redis, serializer=JSONSerializer).latest_result()
    assert failure.exc_string.startswith("why")


@pytest.mark.parametrize("value", [{"abridged": "x"}, {"abridged": None}, {"abridged": "x" * 5000}])
def test_a_users_own_abridged_key_is_a_result_like_any_other(queue, returning, value):
    entry = returning(Outcome("failed", value))
    assert (entry.result, entry.result_omitted, entry.reason) == (value, False, None)
    assert queue.history()[0].result_omitted == (len(str(value)) > 4096)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object(), "type object"),
        ([float("nan")], "float"),
        ({1: "a", "1": "b"}, "both become"),
        ("\udc80", "surrogate"),
        (10**5000, "digits"),
        ("x" * 2**20, "the limit is 1 MiB"),
        (nested(101), "100 levels"),
    ],
    ids=["object", "nan", "keys", "surrogate", "huge", "long", "deep"],
)
def test_a_result_that_cannot_be_kept_is_logged_and_explained(queue, returning, value, cause):
    with capture_logs() as logged:
        entry = returning(value)
    assert (entry.status, entry.result) == ("success", None)
    assert entry.reason.startswith("the result was not kept: ")
    assert cause in entry.reason
    assert entry.result_omitted
    assert queue.history() == [entry]
    (line,) = (each for each in logged if each["event"] == "result_not_kept")
    assert (line["job_id"], line["error"]) == ("j", entry.reason)


def test_a_handlers_own_reason_and_error_survive_the_loss_of_its_result(returning):
    entry = returning(Outcome("failed", object(), "no stock"))
    assert entry.error == "no stock"
    assert entry.reason.startswith("no stock; the result was not kept: ")


def test_a_retry_replaces_the_result(queue, store, returning):
    returning(Outcome("partial", LONG))
    assert queue.retry("j").result is None
    work(store, h=lambda ctx: Outcome("failed", LONG[1:]))
    assert queue.job("j").result == LONG[1:]
    queue.retry("j")
    work(store, h=lambda ctx: object())
    assert queue.job("j").result is None


def test_a_retry_between_two_readings_does_not_mix_two_endings(
    queue, store, returning, monkeypatch
):
    returning(Outcome("partial", LONG))
    call = store.call

    def retry_first(*command):
        if command[0] == "XRANGE":
            monkeypatch.undo()
            queue.retry("j")
            work(store, h=lambda ctx: LONG[1:])
        return call(*command)

    monkeypatch.setattr(store, "call", retry_first)
    entry = queue.job("j")
    assert (entry.status, entry.result) == ("success", LONG[1:])


@pytest.mark.parametrize(("value", "left"), [(LONG, None), ({"abridged": "x"}, {"abridged": "x"})])
def test_an_expired_jobs_abridged_line_is_not_given_as_its_result(queue, store, redis, value, left):
    Replica(store, [Schedule("s", Every(60), "h")], "10:00")
    (job_id,) = queued(store)
    work(store, h=lambda ctx: value)
    redis.delete(*redis.keys(f"*:{job_id}"))
    entry = queue.job(job_id)
    assert (entry.status, entry.result, entry.result_omitted) == ("success", left, not left)
    assert left or "the job has expired" in entry.reason


@pytest.mark.parametrize("size", [300_000, 600_000])
def test_a_workflows_last_results_are_limited_together_and_kept_apart(queue, store, project, size):
    workflow = Workflow("w")
    for key in "ab":
        workflow.task(key=key)(lambda ctx: "x" * size)
    queue.publish(id="j", handler="w")
    work(store, workflow)
    run = queue.inspect("j")
    assert (run.job.status, [len(task.result) for task in run.tasks]) == ("success", [size, size])
    if 2 * size < 2**20:
        assert run.job.result == dict.fromkeys("ab", "x" * size)
    else:
        assert run.job.result is None
        assert "the limit is 1 MiB" in run.job.reason
        assert "the result was not kept" in project.run("inspect", "j").stdout


@pytest.mark.parametrize("in_stream", [True, False])
def test_what_the_first_release_abridged_is_recovered_if_it_was_written(queue, store, in_stream):
    queue.publish(id="j", handler="h")
    whole = base64.b64encode(json.dumps(LONG).encode()) * in_stream
    finish(store, claim(store), result='{"abridged":"[0,1, [...] 1199]"}', for_rq=whole)
    entry = queue.job("j")
    assert (entry.result, entry.result_omitted) == ((LONG, False) if in_stream else (None, True))


def test_a_result_of_the_first_release_too_deep_to_print_does_not_hide_the_history(queue, store):
    for depth in (500, 985):
        queue.publish(id=str(depth), handler="h")
        finish(store, claim(store), result="[" * depth + "0" + "]" * depth)
    assert {e.job_id: e.result_omitted for e in queue.history()} == {"500": False, "985": True}
    assert (queue.job("500").result, queue.job("985").result) == (nested(500), None)


def test_the_sandbox_gives_whole_results():
    with Sandbox() as sandbox:
        sandbox.add(handler("h")(lambda ctx: LONG))
        sandbox.queue.publish(id="j", handler="h")
        assert [entry.result for entry in sandbox.run()] == [LONG]


def test_a_stock_worker_keeps_whole_results(queue, project, redis_server):
    project.write("app.py", APP)
    statuses = ("success", "partial", "failed")
    queue.publish_many({"id": each, "handler": "long", "input": each} for each in statuses)
    command = [sys.executable, "-m", "rq.cli", "worker", "outpost", "--burst"]
    options = ["--url", redis_server.url, "--serializer", "rq.serializers.JSONSerializer"]
    assert project.spawn([*command, *options], OUTPOST_MODULES="app").wait() == 0
    for each in statuses:
        assert (queue.job(each).status, queue.job(each).result) == (each, FROM_APP)


def test_commands_and_routes_give_whole_results(queue, project):
    def printed(*arguments):
        return json.loads(project.run(*arguments).stdout)

    project.write("app.py", APP)
    project.start("worker", "app")
    _, port = serve(project, "app")
    assert printed("run", "long", "app") == FROM_APP
    entry = printed("trigger", "long", "app", "--wait", "--json")["entry"]
    assert entry["result"] == FROM_APP
    assert printed("inspect", entry["jobId"], "--json") == entry
    assert printed("inspect", "long", "--json") == entry
    assert json.dumps(FROM_APP) in project.run("inspect", entry["jobId"]).stdout
    assert queue.trigger("long", wait=30).entry.result == FROM_APP
    with client(port, ADMIN) as http:
        assert http.get(f"/api/v1/jobs/{entry['jobId']}").json() == entry
        started = http.post("/api/v1/default/schedules/long/run?wait=30").json()
        assert started["entry"]["result"] == FROM_APP
        assert "  600,\n" in http.get(f"/jobs/{entry['jobId']}").text
        lines = http.get("/api/v1/default/schedules/long/log").json()["items"]
        assert [line["resultOmitted"] for line in lines] == [True] * 3


def test_a_result_of_shared_references_does_not_hold_up_its_job(project):
    project.write("app.py", APP)
    done = project.run("run", "doubled", "app", "--json", timeout=20)
    entry = json.loads(done.stdout)
    assert (entry["status"], entry["result"]) == ("success", None)
    assert "the limit is 1 MiB" in entry["reason"]
    assert "result_not_kept" in done.stderr
