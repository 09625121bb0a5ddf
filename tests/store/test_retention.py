import pytest

import outpost
from outpost import Every, RedisUnavailable, Schedule, Workflow
from outpost.model.errors import RedisFull
from outpost.store import controls, history, leases
from outpost.store.housekeeping import Housekeeper
from tests.support.engine import Replica, claim, finish, finish_all, outcomes, queued, work
from tests.support.waiting import eventually

DAY = 86_400
good, bad = Workflow("good"), Workflow("bad")
good.task(key="a")(lambda ctx: 1)
bad.task(key="a")(lambda ctx: 1 / 0)


def lifetimes(redis, job_id):
    return [redis.ttl(prefix + job_id) for prefix in ("outpost:job:", "rq:job:", "rq:results:")]


def about(seconds):
    return pytest.approx(seconds, abs=30)


@pytest.mark.parametrize(("handler", "seconds"), [("good", 600), ("bad", 7 * DAY)])
def test_marker_job_and_result_share_one_lifetime(store, redis, handler, seconds):
    Replica(store, [Schedule("s", Every(60), handler)], "10:00")
    (job_id,) = queued(store)
    assert lifetimes(redis, job_id)[:2] == [-1, -1]
    work(store, good, bad)
    assert lifetimes(redis, job_id) == [about(seconds)] * 3


def test_a_one_off_job_stays_a_day_and_a_chosen_run_ninety(queue, store, redis):
    queue.publish(id="default", handler="good")
    queue.publish(id="chosen", handler="good", run_id="mine")
    work(store, good)
    assert lifetimes(redis, "default") == [about(DAY)] * 3
    assert redis.ttl("outpost:run:default") == about(DAY)
    assert redis.ttl("outpost:run:mine") == about(90 * DAY)


def test_a_job_named_after_a_chosen_run_does_not_shorten_its_life(queue, store, redis):
    queue.publish(id="first", handler="good", run_id="mine")
    work(store, good)
    redis.hincrby("outpost:run:mine", "created", -1000)
    queue.publish(id="mine", handler="good")
    work(store, good)
    assert redis.ttl("outpost:run:mine") == about(90 * DAY)


def test_a_retry_clears_every_lifetime(queue, store, redis):
    queue.publish(id="j", handler="bad", run_id="r")
    work(store, bad)
    controls.retry(store, "j", fresh=False)
    assert [*lifetimes(redis, "j"), redis.ttl("outpost:run:r")] == [-1, -1, -2, -1]
    assert redis.zcard("rq:failed:outpost") == 0


def test_a_run_expires_though_a_function_ends_the_retry_of_its_workflow(queue, store, redis):
    queue.publish(id="j", handler="bad")
    work(store, bad)
    controls.retry(store, "j", fresh=False)
    work(store, bad=lambda ctx: None)
    assert (queue.job("j").status, redis.ttl("outpost:run:j")) == ("success", about(DAY))


def test_an_always_failing_schedule_levels_off(store, redis):
    replica = Replica(store, [Schedule("s", Every(60), "bad", keep=5)], "10:00")
    sizes = []
    for _ in range(30):
        work(store, bad)
        sizes.append((redis.dbsize(), redis.zcard("rq:failed:outpost")))
        replica.tick(60)
    assert set(sizes[5:]) == {sizes[5]}
    assert len(redis.keys("outpost:run:*")) == sizes[-1][1] == 5
    assert redis.hget("outpost:totals:failed", "s") == b"30"


def test_keep_never_drops_an_entry_in_flight(store):
    replica = Replica(store, [Schedule("s", Every(60), "h", keep=2)], "10:00")
    slow = claim(store)
    for _ in range(5):
        replica.tick(60)
        finish_all(store)
    assert outcomes(store, "s") == [
        ("10:00:00", "running"),
        ("10:04:00", "success"),
        ("10:05:00", "success"),
    ]
    assert finish(store, slow) == "success"


def test_jobs_wait_for_a_busy_worker_without_expiring(store, redis):
    Replica(store, [Schedule("s", Every(60), "h", keep=2)], "10:00").tick(60, times=4)
    assert [lifetimes(redis, job_id)[:2] for job_id in queued(store)] == [[-1, -1]] * 5


def test_everything_about_ended_jobs_expires(redis_server, redis):
    with outpost.connect(redis_server.url, keep_one_off=1, keep_failed=1) as queue:
        queue.publish_many({"id": name, "handler": name} for name in ("good", "bad"))
        work(queue.store, good, bad)
        housekeeper = Housekeeper(queue.store)
        patterns = (
            "rq:job:*",
            "rq:results:*",
            "rq:f*",
            "outpost:job:*",
            "outpost:run:*",
            "outpost:flight",
        )
        eventually(lambda: housekeeper.run() and not any(map(redis.keys, patterns)))
        assert queue.publish(id="good", handler="other") is True


def test_successes_do_not_push_a_one_off_failure_out_of_the_history(queue, store):
    queue.publish(id="broken", handler="h")
    finish_all(store, "failed", error="boom")
    queue.publish_many({"id": str(n), "handler": "h"} for n in range(1010))
    finish_all(store)
    entries = history.entries(store, "(one-off)")
    assert len(entries) == 1001
    assert [entry.job_id for entry in entries if entry.status == "failed"] == ["broken"]


def test_a_full_redis_refuses_a_publication_whole_and_lets_workers_drain(queue, store, redis):
    replica = Replica(store, [Schedule("s", Every(60), "good", overlap="replace")], "10:00")
    queue.publish_many({"id": name, "handler": name} for name in ("good", "bad"))
    redis.config_set("maxmemory", 1)
    with pytest.raises(RedisFull):
        queue.publish(id="more", handler="good")
    replica.to("10:01")
    assert [type(error) for error, _ in replica.failures] == [RedisFull]
    assert len(redis.keys("outpost:job:*")) == len(redis.keys("rq:job:*")) == 3

    assert [each.status for each in work(store, good, bad)] == ["success", "success", "failed"]
    redis.config_set("maxmemory", 0)
    replica.to("10:02")
    assert [each[1] for each in outcomes(store, "s")] == ["success", "failed", "queued"]


def test_data_of_a_newer_format_is_refused(queue, redis_server, redis):
    queue.publish(id="j", handler="h")
    assert redis.get("outpost:format") == b"1"
    redis.set("outpost:format", 2)
    with outpost.connect(redis_server.url) as older, pytest.raises(
        RedisUnavailable, match="Upgrade outpost"
    ):
        older.publish(id="k", handler="h")


def test_a_lease_is_renewed_and_reaped_in_a_full_redis(queue, store, redis):
    queue.publish(id="j", handler="h")
    running = claim(store)
    redis.config_set("maxmemory", 1)
    assert leases.renew(store, [running.lease]) == [leases.Standing.HELD]
    later = store.time() + 60_000
    assert store.run("housekeep", later, 60_000)[0] == [[b"j", b"queued"]]


def test_no_call_does_unbounded_work(queue, store, redis):
    """The number of commands in a script's call stands in for the time that it holds Redis."""
    schedules = [Schedule(f"s{n}", Every(60), "h") for n in range(3000)]
    replica = Replica(store, schedules, "10:00")
    redis.config_resetstat()
    replica.to("10:05")
    stats = redis.info("commandstats")
    calls = stats.pop("cmdstat_evalsha")["calls"]
    assert calls >= 3 * 3000 / 250
    assert sum(each["calls"] for each in stats.values()) / calls < 2500
