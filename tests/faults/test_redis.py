"""One replica, on a clock of the test's own, while Redis refuses or forgets writes."""

import pytest

from outpost import Cron, Every, RedisUnavailable, Schedule
from outpost.model.instants import to_ms
from outpost.store import definitions
from tests.support.engine import Replica, at, outcomes, queued_times
from tests.support.redis_server import free_port

HOURLY = Schedule("s", Cron("@hourly"), "h")


def demote(redis):
    redis.execute_command("REPLICAOF", "127.0.0.1", free_port())


def promote(redis):
    redis.execute_command("REPLICAOF", "NO", "ONE")


def test_a_slot_is_published_once_after_a_read_only_spell(store, redis):
    replica = Replica(store, [HOURLY], "09:59:00")
    demote(redis)
    replica.to("09:59:55", "10:00:00", "10:00:19")
    assert not replica.publisher.health.ready
    promote(redis)
    replica.to("10:00:20", "10:00:30")
    assert (queued_times(store), replica.failures) == (["10:00:00"], [])
    assert replica.publisher.health.ready


def test_an_outage_past_the_window_fails_the_slot_and_is_recorded_afterwards(store, redis):
    replica = Replica(store, [HOURLY], "09:59:00")
    demote(redis)
    assert replica.to("10:00:00", "10:01:00").failures == []
    ((error, failure),) = replica.to("10:01:01", "10:01:02").failures
    assert isinstance(error, RedisUnavailable)
    assert failure.slot == at("10:00")
    promote(redis)
    replica.to("10:05")
    assert outcomes(store, "s") == [("10:00:00", "failed")]


def test_an_outage_fails_a_slot_when_the_next_is_due(store, redis):
    replica = Replica(store, [Schedule("s", Every(10), "h")], "10:00:00")
    demote(redis)
    replica.tick(10, times=4)
    promote(redis)
    replica.tick(1)
    assert [f"{failure.slot:%S}" for _, failure in replica.failures] == ["10", "20", "30"]
    assert outcomes(store, "s")[1:] == [
        ("10:00:10", "missed", 2),
        ("10:00:30", "failed"),
        ("10:00:40", "queued"),
    ]


def test_without_a_hook_an_outage_is_raised_only_once_the_slot_has_failed(store, redis):
    replica = Replica(store, [HOURLY], "09:59:00", on_error=None)
    demote(redis)
    replica.to("10:00:00", "10:00:59")
    with pytest.raises(RedisUnavailable):
        replica.to("10:01:01")


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("back", "status"), [("10:00:30", "queued"), ("10:30", "missed")])
def test_a_publication_that_redis_lost_is_made_again_within_its_window(
    redis_server, store, redis, stored, back, status
):
    if stored:
        definitions.put(store, [HOURLY], now=to_ms(at("09:30")))
    replica = Replica(store, [] if stored else [HOURLY], "09:59:00")
    redis.save()
    replica.to("10:00:00")
    assert queued_times(store) == ["10:00:00"]
    redis_server.kill()
    redis_server.start()
    assert queued_times(store) == []
    replica.to(back, back)
    assert outcomes(store, "s") == [("10:00:00", status)]
    assert replica.to("11:00").failures == []
    assert queued_times(store).count("11:00:00") == 1


def test_an_emptied_redis_gets_the_schedules_back_and_no_false_misses(store, redis):
    replica = Replica(store, [HOURLY], "06:00").to("07:00", "08:00", "09:00")
    redis.flushall()
    replica.to("09:30")
    assert definitions.names(store) == ["s"]
    replica.to("10:00")
    assert outcomes(store, "s") == [("10:00:00", "queued")]


def test_the_later_version_still_wins_when_redis_restarts(redis_server, store, redis):
    old = Replica(store, [HOURLY], "09:30", max_late_ms=86_400_000)
    new = Replica(store, [Schedule("s", Cron("45 * * * *"), "h")], "09:50", max_late_ms=86_400_000)
    redis.save()
    redis_server.kill()
    redis_server.start()
    for time in ("09:55", "09:56", "10:00", "10:45"):
        new.to(time)
        old.to(time)
    assert queued_times(store) == ["09:00:00", "10:45:00"]
