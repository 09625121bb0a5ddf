"""Redis runs a script, and the reply is lost. Sending it again must come to the same."""

import pytest

import outpost
from outpost import Retry, Workflow
from outpost.model.errors import RedisOutage
from outpost.store import leases, runs, scripts, unheard
from outpost.store.leases import Report
from outpost.store.outages import persist
from outpost.workflows import checkpoint
from tests.support.engine import claim, finish, queued, work
from tests.support.proxy import Proxy


@pytest.fixture
def proxy(redis_server, redis):
    for path in scripts._FOLDER.glob("*.lua"):
        redis.script_load(scripts.script(path.stem).source)
    with Proxy(redis_server.port) as made:
        yield made
        assert made.dropped.is_set()


@pytest.fixture
def unlucky(proxy):
    with outpost.connect(proxy.url) as connected:
        yield connected


def lose_reply(proxy, script):
    proxy.drop_next_reply(containing=scripts.script(script).sha)


def flaky(calls, failures=1, **options):
    workflow = Workflow("w")

    @workflow.task(**options)
    def task(ctx):
        ctx.step("once", lambda: calls.append("step"))
        calls.append(ctx.attempt)
        if len(calls) <= failures + 1:
            raise OSError("broken")

    return workflow


@pytest.mark.parametrize("script", ["open_run", "checkpoint", "turn"])
def test_a_failed_workflow_that_is_retried_runs_its_task(queue, store, proxy, unlucky, script):
    workflow = flaky(calls := [])
    queue.publish(id="j", handler="w")
    work(store, workflow)
    queue.retry("j")
    if script == "turn":
        proxy.drop_next_reply(containing=b"success")
    else:
        lose_reply(proxy, script)
    work(unlucky.store, workflow)
    assert (queue.job("j").status, calls) == ("success", ["step", 1, 1])


def test_a_task_keeps_its_attempts_when_the_run_is_opened_twice(queue, redis, proxy, unlucky):
    workflow = flaky(calls := [], retry=Retry(delay=0.05))
    queue.publish(id="j", handler="w")
    work(queue.store, workflow)
    lose_reply(proxy, "open_run")
    while not queue.job("j").ended:
        work(unlucky.store, workflow)
    assert calls == ["step", 1, 2]


def test_a_new_job_for_a_finished_run_of_its_own_id_is_still_skipped(queue, redis, proxy, unlucky):
    workflow = flaky([], failures=0)
    queue.publish(id="j", handler="w", run_id="r")
    work(queue.store, workflow)
    redis.delete("rq:job:j", "outpost:job:j")
    queue.publish(id="j", handler="w", run_id="r")
    lose_reply(proxy, "open_run")
    work(unlucky.store, workflow)
    assert queue.job("j").status == "skipped"


def test_an_attempt_that_dies_just_after_opening_its_run_still_runs_the_task(queue, store):
    workflow = flaky(calls := [])
    queue.publish(id="j", handler="w", retry=Retry(2, delay=3600))
    work(store, workflow)
    store.call("ZADD", "outpost:delayed", 0, "j")
    claimed = claim(store)
    runs.open_run(
        store, claimed, runs.Identity("w", "1", checkpoint.digest("null")), workflow.graph
    )
    finish(store, claimed, "lost")
    work(store, workflow)
    assert (queue.job("j").status, calls) == ("success", ["step", 1, 1])


@pytest.mark.parametrize(
    ("verdict", "cancelled", "status"),
    [
        ("retry", False, "queued"),
        ("release", False, "queued"),
        ("lost", False, "queued"),
        ("killed", False, "failed"),
        ("failed", True, "cancelled"),
    ],
)
def test_a_repeated_report_gets_the_same_answer(queue, proxy, unlucky, verdict, cancelled, status):
    queue.publish(id="j", handler="h")
    lease = claim(queue.store).lease
    if cancelled:
        queue.cancel("j")
    turn = (unlucky.store, leases.new_holder(15), "w", "outpost", lease, Report(verdict))
    lose_reply(proxy, "turn")
    with pytest.raises(RedisOutage):
        leases.turn(*turn)
    answer, taken = leases.turn(*turn, again=True)
    assert (answer, isinstance(taken, leases.Claim)) == (status, status == "queued")


def test_a_stock_worker_gets_its_claim(queue, redis, proxy, unlucky):
    queue.publish(id="j", handler="h")
    redis.hset("rq:job:j", "status", "started")
    holder = leases.new_holder(15)
    lose_reply(proxy, "claim")
    assert persist(lambda: leases.claim_taken(unlucky.store, "j", holder, "stock")).job_id == "j"


def test_a_retry_is_reported_and_made_once(queue, store, proxy, unlucky):
    queue.publish(id="j", handler="h")
    finish(store, claim(store), "failed")
    lose_reply(proxy, "retry")
    assert (unlucky.retry("j").status, queued(store)) == ("queued", ["j"])


def test_a_cancel_is_reported(queue, proxy, unlucky):
    queue.publish(id="j", handler="h")
    lose_reply(proxy, "cancel")
    assert unlucky.cancel("j") is True


def test_the_error_hook_still_gets_a_failure_that_no_handler_saw(queue, store, proxy, unlucky):
    for job_id in "jk":
        queue.publish(id=job_id, handler="h")
        finish(store, claim(store), "killed", error="JobTimeout: too slow")
    proxy.drop_next_reply(containing=b"outpost\r\n")
    assert [entry.job_id for entry in unheard.take(unlucky.store, ["outpost"])] == ["j", "k"]
