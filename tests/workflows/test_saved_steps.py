"""Saved steps are used or reported, and never dropped in silence."""

import pytest
from structlog.testing import capture_logs

from outpost import Every, Retry, Schedule, Workflow
from outpost.store import controls, history
from tests.support.engine import Replica, claim, finish, work


def billing(charges, key, fail_at=None, **options):
    workflow = Workflow("billing")

    @workflow.task(key=key, **options)
    def charge(ctx):
        for number in range(20):
            if number == fail_at:
                raise ConnectionError
            ctx.step(str(number), lambda number=number: charges.append(number))

    return workflow


@pytest.mark.parametrize("release", ["this", "0.1.0"])
@pytest.mark.parametrize("state", ["failed", "waiting", "crashed"])
def test_a_task_that_is_renamed_after_saving_steps_is_incompatible(
    queue, store, redis, state, release
):
    charges = []
    queue.publish(id="j", handler="billing")
    retry = None if state == "failed" else Retry(delay=3600)
    work(store, billing(charges, "charge", 13, retry=retry))
    if state == "failed":
        queue.retry("j")
    else:
        redis.zadd("outpost:delayed", {"j": 0})
    if state == "crashed":
        redis.hdel("outpost:run:j", "task:charge")
    if release == "0.1.0":
        redis.hdel("outpost:run:j", "keys_per_step")
    before = redis.hgetall("outpost:run:j")

    work(store, billing(charges, "bill"))
    assert len(charges) == 13
    assert queue.job("j").error.startswith("IncompatibleCheckpoint")
    assert 'tasks with saved steps "charge"' in queue.job("j").error
    assert redis.hgetall("outpost:run:j") == before

    queue.retry("j")
    work(store, billing(charges, "charge"))
    assert (queue.job("j").status, charges) == ("success", [*range(20)])


def test_a_task_that_saved_nothing_may_be_renamed_beside_one_that_did(queue, store):
    charges = []
    old, new = billing(charges, "charge", 13), billing(charges, "charge")
    old.task(key="char", after="charge")(lambda ctx: None)
    queue.publish(id="j", handler="billing")
    work(store, old)
    queue.retry("j")
    work(store, new)
    assert (queue.job("j").status, charges) == ("success", [*range(20)])


def test_a_run_that_a_job_will_resume_does_not_expire_with_another_job(queue, store, redis):
    queue.publish(id="r", handler="billing", queue="elsewhere")
    queue.publish(id="j", handler="billing", run_id="r")
    work(store, billing([], "charge", 13, retry=Retry(delay=7 * 86_400)))
    queue.cancel("r")
    assert redis.ttl("outpost:run:r") == -1
    queue.cancel("j")
    assert redis.ttl("outpost:run:r") > 0


def test_a_run_that_a_job_will_resume_does_not_go_with_an_old_entry(queue, store, redis):
    charges = []
    replica = Replica(store, [Schedule("s", Every(60), "billing", keep=1)], "10:00")
    work(store, billing(charges, "charge", 5))
    run_id = history.entries(store, "s")[0].run_id
    replica.to("10:01")
    next_slot = claim(store)
    queue.publish(id="j", handler="billing", run_id=run_id)
    work(store, billing(charges, "charge", 13, retry=Retry(delay=3600)))
    finish(store, next_slot)

    controls.cancel(store, "j", "to end its wait")
    queue.retry("j")
    work(store, billing(charges, "charge"))
    assert charges == [*range(20)]


def plain_billing(charges):
    return lambda ctx: charges.extend(range(20))


@pytest.mark.parametrize("resumed_by", ["a redelivery", "a retry", "another job"])
def test_a_function_that_replaces_a_workflow_does_not_repeat_its_saved_steps(
    queue, store, redis, resumed_by
):
    charges, job_id = [], "j"
    queue.publish(id="j", handler="billing")
    retry = Retry(delay=3600) if resumed_by == "a redelivery" else None
    work(store, billing(charges, "charge", 13, retry=retry))
    if resumed_by == "a redelivery":
        redis.zadd("outpost:delayed", {"j": 0})
    elif resumed_by == "a retry":
        queue.retry("j")
    else:
        job_id = "k"
        queue.publish(id="k", handler="billing", run_id="j")

    for _ in range(2):
        work(store, billing=plain_billing(charges))
        assert charges == [*range(13)]
        assert queue.job(job_id).error.startswith("IncompatibleCheckpoint")
        assert 'tasks with saved steps "charge"' in queue.job(job_id).error
        queue.retry(job_id)

    work(store, billing(charges, "charge"))
    assert (queue.job(job_id).status, charges) == ("success", [*range(20)])


def test_a_function_may_replace_a_workflow_once_the_run_is_discarded(queue, store):
    charges = []
    queue.publish(id="j", handler="billing")
    work(store, billing([], "charge", 13))
    queue.retry("j", fresh=True)
    work(store, billing=plain_billing(charges))
    assert (queue.job("j").status, charges) == ("success", [*range(20)])


@pytest.mark.parametrize(
    ("fail_at", "handler"),
    [(0, "billing"), (None, "billing"), (13, "other")],
    ids=["nothing was saved", "another job finished it", "it is another handler's"],
)
def test_a_function_runs_if_the_run_under_its_id_holds_no_work_of_its_own(
    queue, store, fail_at, handler
):
    charges = []
    queue.publish(id="j", handler="billing")
    work(store, billing([], "charge", fail_at))
    queue.publish(id="k", handler=handler, run_id="j")
    work(store, **{handler: plain_billing(charges)})
    assert (queue.job("k").status, charges) == ("success", [*range(20)])


@pytest.mark.parametrize(
    ("keys_then", "warned"),
    [("ABC", [("charge", 2, "a")]), ("abc", []), ("cb", []), ("", [])],
    ids=["renamed", "the same", "some are reused", "nothing is left to do"],
)
def test_a_task_that_finishes_under_new_step_keys_says_so(queue, store, keys_then, warned):
    workflow = Workflow("billing")

    @workflow.task(retry=Retry(2))
    def charge(ctx):
        for key in "ab" if ctx.attempt == 1 else keys_then:
            ctx.step(key, lambda: None)
        if ctx.attempt == 1:
            raise ConnectionError

    queue.publish(id="j", handler="billing")
    with capture_logs() as logs:
        work(store, workflow)
    unused = [each for each in logs if each["event"] == "saved_steps_unused"]
    assert queue.job("j").status == "success"
    assert [(each["task"], each["count"], each["example"]) for each in unused] == warned
