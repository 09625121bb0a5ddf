import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rq import Queue as RqQueue

import outpost
from outpost import InvalidInput, PublishConflict, RedisUnavailable
from outpost.store.one_off import publish_fenced
from tests.support.engine import claim, finish_all, queued, reap, work
from tests.support.redis_server import free_port
from tests.support.waiting import eventually

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
LINE = st.text(min_size=1, max_size=40).filter(lambda text: text.isprintable() and text.strip())


def test_the_same_request_again_is_a_no_op_even_after_it_ended(queue, store):
    assert queue.publish(id="j", handler="h", input={"a": 1}) is True
    assert queue.publish(id="j", handler="h", run_id="j", input={"a": 1}) is False
    finish_all(store)
    assert queue.publish(id="j", handler="h", input={"a": 1}) is False
    assert queued(store) == []


@pytest.mark.parametrize("change", [{"handler": "g"}, {"run_id": "other"}, {"input": 1}])
def test_a_different_request_is_a_conflict_and_the_first_stays(queue, store, change):
    queue.publish(id="j", handler="h")
    with pytest.raises(PublishConflict, match='"j"'):
        queue.publish(**{"id": "j", "handler": "h"} | change)
    assert claim(store)[1:5] == ("j", "h", "j", "null")


def test_a_plain_rq_job_with_the_same_id_is_not_overwritten(queue, redis):
    job = RqQueue(connection=redis).enqueue("os.getpid", job_id="j")
    with pytest.raises(PublishConflict):
        queue.publish(id="j", handler="h")
    job.refresh()
    assert job.func_name == "os.getpid"


def test_a_job_is_held_until_its_time(queue, store):
    due = datetime.now(UTC) + timedelta(seconds=0.5)
    queue.publish(id="later", handler="h", at=due + timedelta(days=1))
    queue.publish(id="soon", handler="h", at=due)
    queue.publish(id="past", handler="h", at=due - timedelta(days=400))
    assert claim(store).job_id == "past"
    assert eventually(lambda: claim(store)).now >= due.timestamp() * 1000 - 1
    assert (queue.job("later").status, queue.job("later").reason) == ("queued", "delayed")


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"id": "", "handler": "h"}, "id must not be empty"),
        ({"id": 7, "handler": "h"}, "id must be text"),
        ({"id": "schedule:a:b", "handler": "h"}, "prefix that schedules use"),
        ({"id": "a\0b", "handler": "h"}, "unprintable"),
        ({"id": "x"}, 'needs both "id" and "handler"'),
        ({"id": "x", "handler": "h", "inputs": 1}, 'Did you mean "input"'),
        ({"id": "x", "handler": "h", "mode": "pinned"}, 'no field "mode"'),
        ({"id": "x", "handler": "h", "input": b"x"}, "input is not JSON"),
        ({"id": "x", "handler": "h", "at": datetime.fromisoformat("2041-01-01")}, "is naive"),
        ({"id": "x", "handler": "h", "queue": "a b"}, "queue"),
        ("x", "must be a dict"),
    ],
)
def test_one_invalid_job_stops_a_whole_batch(queue, redis, job, cause):
    with pytest.raises(InvalidInput, match=cause):
        queue.publish_many([*({"id": str(n), "handler": "h"} for n in range(300)), job])
    assert redis.keys() == []


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(job_id=LINE, handler=LINE, run_id=LINE, value=JSON)
def test_any_text_and_json_arrive_unchanged(queue, redis, job_id, handler, run_id, value):
    redis.flushall()
    queue.publish(id=job_id, handler=handler, run_id=run_id, input=value)
    seen = []
    work(queue.store, outpost.handler(handler)(lambda ctx: seen.append(ctx.input) or [ctx.input]))
    entry = queue.job(job_id)
    assert (seen, entry.result, entry.run_id, entry.handler) == ([value], [value], run_id, handler)


def test_one_connection_serves_threads_and_a_fork(queue, store):
    def publish_all(_=None):
        return sum(queue.publish(id=str(n), handler="h") for n in range(200))

    queue.publish(id="0", handler="h")
    if (pid := os.fork()) == 0:
        try:
            os._exit(publish_all())
        finally:
            os._exit(255)
    with ThreadPoolExecutor(4) as pool:
        new = sum(pool.map(publish_all, range(4)))
    assert new + os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 199
    assert sorted(queued(store), key=int) == [str(n) for n in range(200)]


def test_an_unreachable_redis_is_an_error_without_its_password():
    queue = outpost.connect(f"redis://:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(RedisUnavailable) as refusal:
        queue.publish(id="j", handler="h")
    assert "hunter2" not in f"{refusal.value} {queue!r}"


def test_inside_kubernetes_connect_refuses_a_redis_of_its_own(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")
    with pytest.raises(InvalidInput, match="OUTPOST_REDIS_URL"):
        outpost.connect()


def test_a_fenced_publication_needs_its_lease(queue, store):
    queue.publish(id="parent", handler="h")
    parent = claim(store)
    assert publish_fenced(store, parent.lease, {"id": "a", "handler": "h"}) is True
    assert publish_fenced(store, parent.lease, {"id": "a", "handler": "h"}) is False
    with pytest.raises(PublishConflict):
        publish_fenced(store, parent.lease, {"id": "a", "handler": "other"})
    reap(store, parent)
    assert publish_fenced(store, parent.lease, {"id": "b", "handler": "h"}) is None
    assert queue.job("b") is None
