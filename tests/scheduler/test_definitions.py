"""Stored schedules, and what becomes of schedules that code no longer declares."""

import math

import pytest

from outpost import Cron, Every, InvalidInput, Refused, Retry, RqCall, Schedule
from outpost.model.instants import to_ms
from outpost.store import definitions, history, publishing, replicas
from outpost.store.offers import slot_offer
from tests.support.engine import (
    Replica,
    at,
    claim,
    finish,
    finish_all,
    outcomes,
    queued,
    queued_times,
)


def minutely(name, **fields):
    return Schedule(name, Cron("* * * * *"), "h", **fields)


def put(store, time, *schedules):
    return definitions.put(store, schedules, now=to_ms(at(time)))


def retired(redis):
    return [name.decode() for name in redis.zrange("outpost:retired", 0, -1)]


def test_a_replica_with_no_module_follows_puts_edits_and_removals(queue, store):
    replica = Replica(store, [], "10:00:00")
    put(store, "10:00:10", minutely("t.a", input=1), minutely("t.b"))
    replica.to("10:00:11", "10:01")
    put(store, "10:01:10", minutely("t.a", input=2))
    queue.schedules.remove("t.b")
    replica.to("10:01:11", "10:02")
    assert sorted((job.schedule, job.input) for job in iter(lambda: claim(store), None)) == [
        ("t.a", "1"),
        ("t.a", "2"),
        ("t.b", "null"),
    ]


def test_a_stored_schedule_never_fires_a_slot_from_before_it_was_stored(store):
    put(store, "10:00:01", minutely("s", max_late_ms=math.inf))
    Replica(store, [], "10:00:02")
    assert history.entries(store, "s") == []


def test_nor_does_one_that_takes_the_name_of_a_retired_schedule(store):
    schedule = minutely("s", max_late_ms=math.inf)
    Replica(store, [schedule], "09:00:30").publisher.close()
    replica = Replica(store, [], "09:00:40")
    put(store, "10:00:30", schedule)
    replica.to("10:00:31", "10:01")
    assert queued_times(store) == ["10:01:00"]


def test_the_script_refuses_a_slot_of_an_outdated_or_removed_definition(queue, store):
    put(store, "10:00:10", minutely("s"))
    (held,) = definitions.read(store, ["s"])
    offer = slot_offer(store.settings, minutely("s"), to_ms(at("10:01")), revision=held.revision)
    batch = publishing.batch_of([offer])
    put(store, "10:00:20", minutely("s", input=2))
    assert publishing.publish(store, batch, "schedule").verdicts == "R"
    queue.schedules.remove("s")
    assert publishing.publish(store, batch, "schedule").verdicts == "R"
    assert queued(store) == []


def test_an_edit_just_before_the_slot_loses_nothing(store):
    put(store, "10:00:10", minutely("s", input=1))
    replica = Replica(store, [], "10:00:59")
    put(store, "10:00:59.900", minutely("s", input=2))
    replica.to("10:01:00")
    assert claim(store).input == "2"


def test_a_schedule_comes_back_as_it_was_put(queue):
    schedule = minutely(
        "t.1",
        input={"é": [1, None]},
        run_id="r",
        queue="q",
        max_late_ms=math.inf,
        timeout=1.5,
        retry=Retry(4, delay=2, on=OSError),
        overlap="queue",
        jitter=3,
        end=at("12:00"),
        exclude=["2041-01-01"],
        keep=7,
        alerts=["json://localhost/secret"],
        ping_url="http://localhost/secret",
        description="<b>",
        enabled=False,
    )
    assert queue.schedules.put(schedule) is True
    assert queue.schedules.get("t.1") == schedule
    assert "secret" not in repr(schedule)
    assert queue.schedules.get("t.2") is None


def test_an_identical_put_changes_nothing(queue, redis):
    queue.schedules.put(minutely("s"))
    before = {key: redis.dump(key) for key in redis.scan_iter()}
    assert queue.schedules.put(minutely("s")) is False
    assert {key: redis.dump(key) for key in redis.scan_iter()} == before


def test_sync_makes_a_prefix_equal_a_list_and_leaves_the_rest(queue):
    for name in ("r.1", "r.2", "rx"):
        queue.schedules.put(minutely(name))
    assert queue.schedules.sync("r.", [minutely("r.2"), minutely("r.3")]) == (1, 1)
    assert [each.name for each in queue.schedules.list()] == ["r.2", "r.3", "rx"]
    assert [each.name for each in queue.schedules.list("r.")] == ["r.2", "r.3"]


@pytest.mark.parametrize(
    "bad",
    [
        minutely("r.bad", input=lambda slot: 1),
        Schedule("r.bad", Every(1), RqCall("os.getpid")),
        minutely("other"),
        minutely("r.0"),
        minutely("r.code"),
    ],
)
def test_one_bad_schedule_stops_a_whole_sync(queue, store, bad):
    Replica(store, [minutely("r.code")], "10:00")
    queue.schedules.put(minutely("r.old"))
    with pytest.raises((InvalidInput, Refused), match=bad.name):
        queue.schedules.sync("r.", [*(minutely(f"r.{n}") for n in range(300)), bad])
    assert [each.name for each in queue.schedules.list()] == ["r.old"]


def test_code_and_stored_schedules_cannot_take_each_others_names(queue, store):
    Replica(store, [minutely("code")], "10:00")
    with pytest.raises(Refused, match="declared in code"):
        queue.schedules.put(minutely("code"))
    assert queue.schedules.remove("code") is False
    queue.schedules.put(minutely("stored"))
    with pytest.raises(Refused, match="a stored schedule has that name"):
        Replica(store, [minutely("stored", input=1)], "10:00")
    assert queue.schedules.get("stored") == minutely("stored")


def test_an_unreadable_schedule_does_not_stop_the_others(queue, store, redis):
    put(store, "10:00:10", minutely("a"), minutely("b"))
    redis.hset("outpost:definitions", "a", b"\xff{")
    Replica(store, [], "10:01")
    assert queued(store) == ["schedule:b:2041-03-05T10:01:00.000Z"]
    assert [each.name for each in queue.schedules.list()] == ["b"]


def test_a_replica_too_far_behind_the_feed_reads_everything_again(queue, store, redis):
    put(store, "10:00:10", minutely("a"))
    replica = Replica(store, [], "10:00:20")
    queue.schedules.remove("a")
    put(store, "10:00:30", minutely("b"))
    redis.delete("outpost:changes")
    replica.to("10:00:40", "10:01")
    assert queued(store) == ["schedule:b:2041-03-05T10:01:00.000Z"]


def test_a_removed_schedule_leaves_nothing_once_its_last_job_has_ended(queue, store, redis):
    put(store, "10:00:10", minutely("s"))
    replica = Replica(store, [], "10:01").to("10:02")
    finish(store, claim(store), "failed", error="boom")
    queue.schedules.remove("s")
    finish_all(store)
    redis.zadd("outpost:retired", {"s": 0}, xx=True)
    store.run("forget")
    replica.to("10:03")
    assert history.entries(store, "s") == []
    hashes = [key for key in redis.keys("outpost:*") if redis.type(key) == b"hash"]
    assert [key for key in hashes if redis.hexists(key, "s")] == []
    assert redis.zcard("rq:failed:outpost") == 0


def test_a_dropped_schedule_retires_with_the_last_old_replica(store, redis):
    old = Replica(store, [minutely("a"), minutely("b")], "10:00")
    new = Replica(store, [minutely("a"), minutely("c")], "10:00:10")
    old.to("10:00:20")
    assert retired(redis) == []
    old.publisher.close()
    new.to("10:00:30", "10:01")
    assert retired(redis) == ["b"]
    assert outcomes(store, "b") == [("10:00:00", "queued")]
    Replica(store, [minutely("b")], "10:01:10")
    assert retired(redis) == []


def test_schedules_do_not_retire_when_every_replica_is_gone(store, redis):
    Replica(store, [minutely("a")], "10:00").publisher.close()
    assert (replicas.live(store), retired(redis)) == ([], [])


def test_a_retired_schedule_is_forgotten_in_the_end(store, redis):
    Replica(store, [minutely("a")], "10:00").publisher.close()
    finish_all(store)
    Replica(store, [], "10:00:30")
    redis.zadd("outpost:retired", {"a": 0}, xx=True)
    store.run("forget")
    assert (definitions.names(store), history.entries(store, "a")) == ([], [])


def test_the_version_that_outlives_a_deploy_has_the_last_word(store):
    new = Replica(store, [minutely("a", description="new")], "10:00")
    Replica(store, [minutely("a", description="old")], "10:00:10").publisher.close()
    new.to("10:00:20", "10:00:30", "10:01")
    (held,) = definitions.read(store, ["a"])
    assert held.load().schedule.description == "new"
    assert queued_times(store) == ["10:00:00", "10:01:00"]
