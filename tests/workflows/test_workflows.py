import asyncio
import threading
import time
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from outpost import IncompatibleCheckpoint, InvalidInput, Retry, Workflow, handler
from outpost.store import controls, runs
from outpost.workflows import checkpoint
from tests.support.engine import claim, finish, work
from tests.support.waiting import eventually


@pytest.fixture
def run(queue, store):
    """Publish one more job for the run "r", work it to its end, and return its entry."""
    numbers = iter(range(1000))

    def go(workflow, input=None, **fields):
        job_id = f"job-{next(numbers)}"
        queue.publish(id=job_id, handler=workflow.name, run_id="r", input=input, **fields)
        eventually(lambda: work(store, workflow) is not None and queue.job(job_id).ended)
        return queue.job(job_id)

    return go


def chain(calls, *keys, failing=(), **options):
    workflow = Workflow("w", **options)

    def body(key):
        def function(ctx):
            calls.append(key)
            if key in failing:
                raise OSError(f"{key} broke")
            return key

        return function

    for before, key in zip(((), *keys), keys, strict=False):
        workflow.task(key=key, after=before)(body(key))
    return workflow


def test_tasks_get_the_results_of_those_before_and_the_last_is_the_jobs(run):
    workflow = Workflow("w")

    @workflow.task
    def first(ctx):
        ctx.input["n"] += 100
        return {1: (ctx.input["n"], ctx.run_id, ctx.job_id, ctx.attempt)}

    @workflow.task(after=first)
    def second(ctx):
        ctx.result(first).clear()
        return [ctx.input, ctx.result("first")]

    assert run(workflow, {"n": 1}).result == {"second": [{"n": 1}, {"1": [101, "r", "job-0", 1]}]}


def test_a_failed_run_continues_from_its_unfinished_tasks(run):
    calls = []
    failed = run(chain(calls, "a", "b", "c", failing="b"))
    assert failed.error == 'RunFailed: task "b" failed: OSError: b broke'
    assert "raise OSError" in failed.traceback
    assert run(chain(calls, "a", "b", "c")).status == "success"
    assert calls == ["a", "b", "b", "c"]


def test_a_finished_run_does_nothing(run):
    calls = []
    run(chain(calls, "a"))
    again = run(chain(calls, "a", "added"))
    assert (again.status, again.reason, calls) == ("skipped", "the run had already finished", ["a"])


def test_a_job_whose_worker_died_after_the_last_checkpoint_is_a_success(queue, store):
    workflow = chain(calls := [], "a")
    queue.publish(id="j", handler="w")
    claimed = claim(store)
    identity = runs.Identity("w", "1", checkpoint.digest("null"))
    runs.open_run(store, claimed, identity, workflow.graph)
    saved = runs.SavedTask("finished", result='"kept"').pack()
    runs.save(store, claimed, ["task:a", saved, "status", "finished"])
    finish(store, claimed, "lost")
    work(store, workflow)
    assert (queue.job("j").status, queue.job("j").result, calls) == ("success", {"a": "kept"}, [])


@pytest.mark.parametrize(
    ("keys", "options", "input", "cause"),
    [
        ("ab", {"version": "2"}, None, 'its version is "1", not "2"'),
        ("ab", {}, {"day": 2}, "a different input"),
        ("xb", {}, None, 'its finished tasks "a" are no longer in the workflow'),
    ],
)
def test_an_incompatible_job_fails_at_once_and_changes_nothing(
    run, redis, keys, options, input, cause
):
    run(chain([], "a", "b", failing="b"))
    before, calls = redis.hgetall("outpost:run:r"), []
    entry = run(chain(calls, *keys, **options), input, retry=Retry(3))
    assert entry.error.startswith(IncompatibleCheckpoint.__name__)
    assert cause in entry.error
    assert (redis.hgetall("outpost:run:r"), calls, entry.attempts) == (before, [], 1)
    assert redis.ttl("outpost:run:r") > 0


def test_a_changed_graph_resumes_if_its_finished_tasks_remain(run):
    run(chain(calls := [], "a", "b", failing="b"))
    assert run(chain(calls, "a", "c")).status == "success"
    assert calls == ["a", "b", "c"]


def test_a_false_condition_skips_the_task_and_its_dependents(run, store):
    workflow, calls = Workflow("w"), []
    workflow.task(key="no", condition=lambda ctx: False)(calls.append)
    workflow.task(key="yes", condition=lambda ctx: True)(lambda ctx: 1)
    workflow.task(key="both", after=["no", "yes"])(calls.append)
    workflow.task(key="last", after=["both"])(calls.append)
    assert (run(workflow).status, calls) == ("success", [])
    assert dict(runs.read_fields(store, "r"))["task:last"].startswith('["skipped"')


@pytest.mark.parametrize(("stop_on_error", "expected"), [(True, ["a"]), (False, ["a", "free"])])
def test_stop_on_error_decides_about_independent_tasks(run, stop_on_error, expected):
    workflow = chain(calls := [], "a", "b", failing="a", stop_on_error=stop_on_error)
    workflow.task(key="free")(lambda ctx: calls.append("free"))
    assert (run(workflow).status, calls) == ("failed", expected)


def test_a_retry_keeps_steps_and_the_idempotency_key(run, redis):
    workflow, sent, seen = Workflow("w"), [], []

    @workflow.task(retry=Retry(attempts=3))
    def send(ctx):
        seen.append((ctx.attempt, ctx.idempotency_key))
        for number in range(3):
            assert ctx.step(f"send-{number}", lambda n=number: sent.append(n) or (n,)) == [number]
            if ctx.attempt == number + 1 < 3:
                raise OSError

    workflow.task(key="other")(lambda ctx: seen.append((0, ctx.idempotency_key)))
    assert (run(workflow).status, sent) == ("success", [0, 1, 2])
    assert [attempt for attempt, _ in seen] == [1, 2, 3, 0]
    assert sorted(Counter(key for _, key in seen).values()) == [1, 3]
    assert not [field for field in redis.hkeys("outpost:run:r") if field.startswith(b"step:")]


@pytest.mark.parametrize(("on", "attempts"), [(OSError, 2), ((KeyError, ValueError), 1)])
def test_attempts_is_the_total_and_on_limits_it(run, on, attempts):
    workflow, calls = Workflow("w"), []

    @workflow.task(retry=Retry(attempts=2, on=on))
    def broken(ctx):
        calls.append(ctx.attempt)
        raise ConnectionError

    assert run(workflow).status == run(workflow).status == "failed"
    assert calls == [*range(1, attempts + 1)] * 2


def test_a_delayed_retry_holds_no_worker(queue, store):
    workflow = Workflow("w")
    workflow.task(key="a", retry=Retry(2, delay=3600))(lambda ctx: 1 / 0)
    workflow.task(key="b")(lambda ctx: 1)
    queue.publish(id="j", handler="w")
    (delivery,) = work(store, workflow)
    assert (delivery.status, delivery.report.delay_ms) == (
        "queued",
        pytest.approx(3_600_000, abs=30_000),
    )
    assert dict(runs.read_fields(store, "j"))["task:b"].startswith('["finished"')
    assert store.call("ZCARD", "outpost:leases") == 0


def test_a_jobs_retry_resumes_the_run(run):
    calls = []
    entry = run(chain(calls, "a", "b", failing="b"), retry=Retry(3, delay=0.05, on=OSError))
    assert (entry.status, entry.attempts, calls) == ("failed", 3, ["a", "b", "b", "b"])


def test_backoff_grows_to_its_ceiling_and_jitter_only_adds():
    retry = Retry(attempts=5000, delay=2, backoff=3, max_delay=60)
    assert [retry.wait(n, OSError()) for n in (1, 2, 3, 5, 4999, 5000)] == [2, 6, 18, 60, 60, None]
    assert all(2 <= Retry(2, delay=2, jitter=1).wait(1, OSError()) <= 3 for _ in range(50))


def test_a_second_job_waits_its_turn_without_holding_a_worker(queue, store):
    workflow = chain(calls := [], "a")
    queue.publish_many({"id": name, "handler": "w", "run_id": "r"} for name in ("first", "second"))
    first = claim(store)
    runs.open_run(store, first, runs.Identity("w", "1", checkpoint.digest("null")), workflow.graph)
    assert ([each.status for each in work(store, workflow)], calls) == (["queued"], [])
    finish(store, first, "failed")
    eventually(lambda: work(store, workflow))
    assert (queue.job("second").status, queue.job("second").attempts, calls) == (
        "success",
        1,
        ["a"],
    )


@pytest.mark.parametrize(
    ("result", "cause"),
    [(object(), 'the result of task "a" is not JSON'), ("x" * 2**20, "the limit is 1 MiB")],
    ids=["object", "large"],
)
def test_a_result_that_cannot_be_saved_fails_the_task_without_a_retry(run, result, cause):
    workflow, calls = Workflow("w"), []
    workflow.task(key="a", retry=Retry(3))(lambda ctx: calls.append(1) or result)
    assert cause in run(workflow).error
    assert calls == [1]


def test_a_run_cannot_outgrow_its_limit_even_across_a_resume(run):
    workflow = Workflow("w")
    for number in range(70):
        workflow.task(key=f"t{number}")(lambda ctx: "x" * 1_000_000)
    for _ in range(2):
        assert 'task "t67" would take the run past its limit of 64 MiB' in run(workflow).error


def test_concurrency_runs_that_many_tasks_at_once(run):
    workflow, barrier, active, peak = Workflow("w", concurrency=3), threading.Barrier(3), set(), []

    def task(ctx):
        active.add(ctx)
        barrier.wait(20)
        peak.append(len(active))
        time.sleep(0.01)
        active.remove(ctx)

    for number in range(9):
        workflow.task(key=f"t{number}")(task)
    assert (run(workflow).status, max(peak)) == ("success", 3)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_tasks_conditions_and_steps_may_be_async(run, concurrency):
    workflow, calls = Workflow("w", concurrency=concurrency), []

    async def fetch():
        await asyncio.sleep(0)
        calls.append("fetch")
        return 5

    async def wanted(ctx):
        return True

    @workflow.task(condition=wanted, retry=Retry(2))
    async def total(ctx):
        value = await ctx.step("async", lambda: fetch()) + ctx.step("plain", lambda: 1)
        assert ctx.attempt == 2
        return value

    assert (run(workflow).result, calls) == ({"total": 6}, ["fetch"])


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_task_that_forgets_to_await_a_step_does_not_count_as_finished(run):
    workflow = Workflow("w")

    @workflow.task
    async def send(ctx):
        ctx.step("mail", lambda: asyncio.sleep(0))

    assert 'step "mail" is async, and was never awaited' in (run(workflow).error or "")


def test_a_cancelled_workflow_stops_at_its_next_checkpoint(run, store):
    workflow, calls = Workflow("w"), []
    workflow.task(key="a")(lambda ctx: controls.cancel(store, ctx.job_id, "stop"))
    workflow.task(key="b", after="a")(calls.append)
    assert (run(workflow).status, calls) == ("cancelled", [])
    assert (run(workflow).status, len(calls)) == ("success", 1)


def test_reading_a_result_that_is_not_upstream_is_an_error(run):
    workflow = chain([], "a")
    workflow.task(key="b")(lambda ctx: ctx.result("a"))
    assert "add it to after=" in run(workflow).error


def test_mistakes_are_refused_at_definition():
    workflow, other = chain([], "collect"), chain([], "collect")
    with pytest.raises(InvalidInput, match='Did you mean "collect"'):
        workflow.task(key="b", after=["colect"])(print)
    with pytest.raises(InvalidInput, match="not an earlier task"):
        workflow.task(key="b", after=[other.tasks["collect"]])(print)
    with pytest.raises(InvalidInput, match='already has a task "collect"'):
        workflow.task(key="collect")(print)
    assert [*workflow.tasks] == ["collect"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data(), concurrency=st.sampled_from([1, 3]), stop_on_error=st.booleans())
def test_in_any_graph_each_task_succeeds_once_after_its_dependencies(
    run, redis, data, concurrency, stop_on_error
):
    redis.flushall()
    workflow, done, skipped = Workflow("w", "1", concurrency, stop_on_error), [], set()
    failures = Counter()

    def body(key, after):
        def function(ctx):
            assert [ctx.result(each) for each in after] == after
            failures[key] -= 1
            if failures[key] >= 0:
                raise OSError
            done.append(key)
            return key

        return function

    for key in "abcdefg":
        earlier = [*workflow.tasks]
        after = data.draw(st.lists(st.sampled_from(earlier), unique=True)) if earlier else []
        wanted = data.draw(st.integers(0, 7)) < 7
        failures[key] = data.draw(st.integers(0, 3))
        if not wanted or skipped.intersection(after):
            skipped.add(key)
        options = {"after": after, "retry": Retry(2), "condition": lambda ctx, w=wanted: w}
        workflow.task(key=key, **options)(body(key, after))

    assert any(run(workflow).status == "success" for _ in range(9))
    assert sorted(done) == sorted(set(workflow.tasks) - skipped)


def test_two_jobs_of_one_run_do_not_reset_each_others_attempts(queue, store):
    workflow, calls = Workflow("w"), []

    @workflow.task(retry=Retry(3, delay=0.05))
    def broken(ctx):
        calls.append((ctx.job_id, ctx.attempt))
        raise OSError

    queue.publish_many({"id": name, "handler": "w", "run_id": "r"} for name in "ab")
    eventually(lambda: work(store, workflow) is not None and queue.job("b").ended)
    assert calls == [(name, attempt) for name in "ab" for attempt in (1, 2, 3)]


def test_async_tasks_share_one_loop_and_may_exit(run):
    workflow, loops = Workflow("w", concurrency=2, stop_on_error=False), set()

    async def note(ctx):
        loops.add(asyncio.get_running_loop())
        raise SystemExit(3)

    for key in "abc":
        workflow.task(key=key)(note)
    assert "(and 2 more: " in run(workflow).error
    assert len(loops) == 1


def test_a_function_that_yields_is_refused():
    def lazy(ctx):
        yield

    for register in (handler, Workflow("w").task):
        with pytest.raises(InvalidInput, match="must not yield"):
            register(lazy)
