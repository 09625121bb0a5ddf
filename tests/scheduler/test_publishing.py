import json
import math
import threading
from datetime import timedelta

import pytest
from rq import Queue as RqQueue
from rq.job import Job
from rq.serializers import JSONSerializer

import outpost
from outpost import Cron, Every, InvalidInput, Once, PublishConflict, Schedule
from outpost.model.instants import to_ms
from outpost.store import definitions, history
from tests.support.engine import Replica, at, claim, finish_all, outcomes, queued, queued_times
from tests.support.waiting import eventually

MINUTELY = Schedule("tick", Cron("* * * * *"), "h")
HOUR = 3_600_000


def test_a_slot_becomes_an_rq_job_named_after_it(store, redis):
    schedule = Schedule(
        "invoices",
        Cron("0 0 * * *", time_zone="Europe/Paris"),
        "bill",
        run_id=lambda slot: f"invoices-{slot.date()}",
        input=lambda slot: {"hour": slot.hour, "text": 'é ","input":"'},
        timeout=timedelta(minutes=2),
    )
    Replica(store, [schedule], "22:00").to("23:00")

    job_id = "schedule:invoices:2041-03-05T23:00:00.000Z"
    assert RqQueue("outpost", connection=redis).job_ids == [job_id]
    job = Job.fetch(job_id, connection=redis, serializer=JSONSerializer)
    assert (job.get_status(), job.origin, job.timeout) == ("queued", "outpost", 120)
    assert job.enqueued_at == at("23:00").replace(tzinfo=None)
    claimed = claim(store)
    assert (claimed.handler, claimed.run_id) == ("bill", "invoices-2041-03-06")
    assert json.loads(claimed.input) == job.kwargs["input"] == {"hour": 0, "text": 'é ","input":"'}


def test_the_default_run_id_is_name_and_slot(store):
    Replica(store, [MINUTELY], "10:00:00")
    (entry,) = history.entries(store, "tick")
    assert (entry.status, entry.run_id) == ("queued", "tick:2041-03-05T10:00:00.000Z")


def test_replicas_publish_each_slot_once(store):
    replicas = [Replica(store, [MINUTELY], "10:00:00") for _ in range(3)]
    for minute in range(1, 4):
        for replica in replicas:
            replica.to(f"10:0{minute}:00")
    assert queued_times(store) == ["10:00:00", "10:01:00", "10:02:00", "10:03:00"]
    assert not any(replica.failures for replica in replicas)


def test_many_schedules_on_several_queues_are_all_published(store):
    schedules = [Schedule(f"s{n}", Every(60), "h", queue=f"q{n % 3}") for n in range(900)]
    Replica(store, schedules, "10:00:00").to("10:00:58", "10:01:00")
    assert [len(set(queued(store, f"q{n}"))) for n in range(3)] == [600, 600, 600]


def test_a_late_replica_publishes_nothing_after_the_marker_has_gone(store, redis):
    first, late = (Replica(store, [MINUTELY], "10:00:30") for _ in range(2))
    first.to("10:01:00")
    finish_all(store)
    redis.delete(*redis.keys("outpost:job:*"), *redis.keys("rq:job:*"))
    late.to("10:01:40")
    assert queued(store) == []
    assert outcomes(store, "tick") == [("10:00:00", "success"), ("10:01:00", "success")]


def test_a_restart_after_a_run_publishes_nothing_and_sees_no_conflict(store):
    Replica(store, [MINUTELY], "10:00:00")
    finish_all(store)
    restarted = Replica(store, [Schedule("tick", Cron("* * * * *"), "h", input=2)], "10:00:20")
    assert (queued(store), restarted.failures) == ([], [])


def test_a_long_outage_is_one_missed_entry_and_the_latest_slot(store):
    Replica(store, [MINUTELY], "20:00:30")
    finish_all(store)
    for _ in range(2):
        Replica(store, [MINUTELY], "2041-03-06T08:00:20")
    assert outcomes(store, "tick")[1:] == [("20:01:00", "missed", 719), ("08:00:00", "queued")]
    assert history.entries(store, "tick")[1].last_slot == at("2041-03-06T07:59")


@pytest.mark.parametrize(("start", "jobs"), [("02:01:00", ["02:00:00"]), ("02:01:00.001", [])])
def test_the_window_includes_its_edge(store, start, jobs):
    Replica(store, [Schedule("nightly", Cron("0 2 * * *"), "h")], start)
    assert queued_times(store) == jobs
    assert len(history.entries(store, "nightly")) == len(jobs)


def test_a_new_schedule_has_missed_nothing(store):
    Replica(store, [Schedule("quick", Every(1), "h")], "10:00:30.500")
    assert outcomes(store, "quick") == [("10:00:30", "queued")]


def test_a_wake_with_nothing_to_publish_still_records_what_was_missed(store):
    hourly = Schedule("hourly", Cron("@hourly"), "h")
    Replica(store, [hourly], "10:30").to("12:30", "13:30")
    assert outcomes(store, "hourly") == [("11:00:00", "missed", 3)]


def test_raising_the_window_does_not_bring_back_a_missed_slot(store):
    hourly = Schedule("hourly", Cron("@hourly"), "h")
    Replica(store, [hourly], "10:30").to("11:30")
    Replica(store, [hourly], "11:31", max_late_ms=6 * HOUR)
    assert outcomes(store, "hourly") == [("11:00:00", "missed")]


def test_no_limit_runs_once_for_all_missed_slots_but_none_from_before_it_was_seen(store):
    hourly = Schedule("hourly", Cron("@hourly"), "h", max_late_ms=math.inf)
    Replica(store, [hourly], "10:30")
    assert queued(store) == []
    Replica(store, [hourly], "15:59")
    assert outcomes(store, "hourly") == [("11:00:00", "missed", 4), ("15:00:00", "queued")]


def test_daily_restarts_do_not_reset_an_interval(store):
    weekly = Schedule("weekly", outpost.parse_trigger("every 7 days"), "h")
    for day in range(1, 22):
        Replica(store, [weekly], f"2041-03-{day:02}T12:00").to(f"2041-03-{day + 1:02}T00:00")
    assert [job_id[16:26] for job_id in queued(store)] == ["2041-03-07", "2041-03-14", "2041-03-21"]


def test_a_clock_that_steps_repeats_nothing_and_then_publishes_only_the_latest(store):
    replica = Replica(store, [MINUTELY], "10:05:10").to("10:02:10", "10:03:00", "10:05:00")
    Replica(store, [MINUTELY], "10:03:10").to("10:04:00")
    replica.to("10:30:10")
    assert queued_times(store) == ["10:05:00", "10:30:00"]


def test_a_cursor_more_than_a_day_ahead_is_discarded(store):
    Replica(store, [MINUTELY], "10:00:00")
    store.call("HSET", "outpost:cursors", "tick", int(at("2041-03-09T10:00").timestamp() * 1000))
    Replica(store, [MINUTELY], "10:01:00").to("10:02:00")
    assert queued_times(store) == ["10:00:00", "10:01:00", "10:02:00"]


def test_an_edited_trigger_does_not_fire_a_stale_slot(store):
    Replica(
        store, [Schedule("d", Cron("30 13 * * *"), "h")], "2041-03-04T13:30", max_late_ms=24 * HOUR
    )
    finish_all(store)
    edited = Replica(
        store, [Schedule("d", Cron("0 16 * * *"), "h")], "12:20", max_late_ms=24 * HOUR
    )
    assert queued(store) == []
    edited.to("15:59", "16:00")
    assert outcomes(store, "d") == [("13:30:00", "success"), ("16:00:00", "queued")]


def test_slots_of_the_trigger_before_an_edit_still_get_an_outcome(store):
    Replica(store, [MINUTELY], "10:00:00")
    Replica(store, [Schedule("tick", Cron("@hourly"), "h")], "10:03:30").to("11:00")
    assert outcomes(store, "tick")[1:] == [("10:01:00", "missed", 3), ("11:00:00", "queued")]


def test_so_do_those_of_every_trigger_that_it_had_during_one_outage(store):
    edits = {"10:00:30": "* * * * *", "10:03:30": "*/2 * * * *", "10:09:30": "*/5 * * * *"}
    for time, rule in (edits | {"10:21": "@hourly"}).items():
        definitions.put(store, [Schedule("s", Cron(rule), "h")], now=to_ms(at(time)))
    Replica(store, [], "11:00")
    assert outcomes(store, "s") == [("10:01:00", "missed", 3 + 3 + 3), ("11:00:00", "queued")]


def test_they_get_it_even_if_the_new_trigger_has_no_slot_to_come(store):
    Replica(store, [MINUTELY], "10:00:00").publisher.close()
    Replica(store, [Schedule("tick", Once(at("09:00")), "h")], "10:03:30").to("10:03:40")
    assert outcomes(store, "tick")[1:] == [("10:01:00", "missed", 3)]


def test_earlier_triggers_are_forgotten_once_their_slots_have_outcomes(store, redis):
    replica = Replica(store, [], "10:00")
    for step in range(2, 30):
        definitions.put(store, [Schedule("s", Every(step), "h")], now=to_ms(replica.now))
        replica.tick(60)
    assert redis.hget("outpost:since", "s").count(b"every") == 2


def test_a_rolling_deploy_that_changes_the_trigger_drops_no_due_slot(store):
    old = Replica(store, [MINUTELY], "10:00:00")
    new = Replica(store, [Schedule("tick", Cron("*/2 * * * *"), "h")], "10:01:00.200")
    old.to("10:01:00.400", "10:01:30")
    new.to("10:02:00")
    assert queued_times(store) == ["10:00:00", "10:01:00", "10:02:00"]


def test_a_conflict_leaves_the_first_job_and_both_replicas_running(store):
    answers = iter([{"v": 1}, {"v": 2}, {"v": 3}])
    fickle = Schedule("s", Every(60), "h", input=lambda slot: next(answers), start=at("10:00"))
    old = Replica(store, [fickle], "09:59:30")
    new = Replica(store, [fickle, MINUTELY], "09:59:30")
    finish_all(store)
    old.to("10:00")
    new.to("10:00")
    ((error, failure),) = new.failures
    assert isinstance(error, PublishConflict)
    assert (failure.schedule, failure.slot) == ("s", at("10:00"))
    assert outcomes(store, "s") == [("10:00:00", "queued")]
    assert claim(store).input == '{"v":1}'
    new.to("10:01")
    assert queued_times(store) == ["10:00:00", "10:01:00", "10:01:00"]


def test_the_order_of_keys_is_no_conflict(store):
    inputs = iter([{"a": 1, "b": 2}, {"b": 2, "a": 1}])
    schedule = Schedule("s", Every(60), "h", input=lambda slot: next(inputs), start=at("10:00"))
    first, second = (Replica(store, [schedule], "09:59:30") for _ in range(2))
    assert first.to("10:00").failures == second.to("10:00").failures == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": lambda slot: 1 / 0}, "ZeroDivisionError"),
        ({"input": lambda slot: {"when": slot}}, "input is not JSON"),
        ({"input": lambda slot: math.nan}, "input is not JSON"),
        ({"input": lambda slot: "x" * 300_000}, "the limit is 256 KiB"),
        ({"run_id": lambda slot: "r" * 257}, "the limit is 256"),
        ({"run_id": lambda slot: None}, "run_id must be text"),
    ],
)
def test_a_bad_publication_fails_alone_and_is_not_offered_again(store, fields, cause):
    replica = Replica(store, [Schedule("bad", Every(60), "h", **fields), MINUTELY], "10:00:00")
    replica.to("10:00:30", "10:01:00")
    assert [failure.slot for _, failure in replica.failures] == [at("10:00"), at("10:01")]
    assert outcomes(store, "bad") == [("10:00:00", "failed"), ("10:01:00", "failed")]
    assert cause in history.entries(store, "bad")[0].error
    assert len(queued(store)) == 2


def test_another_replica_replaces_the_entry_of_a_failed_publication(store, redis):
    broken = Schedule("s", Every(60), "h", input=lambda slot: 1 / 0)
    Replica(store, [broken], "10:00:00")
    Replica(store, [broken], "10:00:01")
    assert outcomes(store, "s") == [("10:00:00", "failed")]
    Replica(store, [Schedule("s", Every(60), "h")], "10:00:05")
    assert outcomes(store, "s") == [("10:00:00", "queued")]
    assert redis.hget("outpost:totals:failed", "s") == b"0"


def test_a_failed_slot_is_not_also_counted_as_missed(store):
    Replica(store, [Schedule("s", Every(60), "h", input=lambda slot: 1 / 0)], "10:00:00")
    Replica(store, [Schedule("s", Every(60), "h")], "10:03:00")
    assert outcomes(store, "s") == [
        ("10:00:00", "failed"),
        ("10:01:00", "missed", 2),
        ("10:03:00", "queued"),
    ]


def test_a_queue_key_of_the_wrong_type_leaves_no_half_written_job(store, redis):
    redis.set("rq:queue:outpost", "not a list")
    replica = Replica(store, [MINUTELY], "10:00:00")
    assert len(replica.failures) == 1
    assert redis.keys("rq:job:*") == redis.keys("outpost:job:*") == []


def test_without_a_hook_the_first_failure_stops_the_scheduler_after_its_batch(queue):
    schedules = [Schedule("bad", Every(60), "h", input=lambda slot: 1 / 0), MINUTELY]
    with pytest.raises(ZeroDivisionError):
        outpost.run_schedules(queue=queue, schedules=schedules, clock=lambda: at("10:00"))
    assert queued_times(queue.store) == ["10:00:00"]


def test_an_error_in_the_hook_is_ignored(store):
    bad = Schedule("bad", Every(60), "h", input=lambda slot: 1 / 0)
    Replica(store, [bad, MINUTELY], "10:00:00", on_error=lambda *_: 1 / 0).to("10:01")
    assert queued_times(store) == ["10:00:00", "10:01:00"]


def test_once_fires_once(store):
    once = Schedule("once", Once(at("10:00")), "h")
    Replica(store, [once], "09:00").to("10:00", "10:00:30", "11:00")
    Replica(store, [once], "10:00:40")
    assert outcomes(store, "once") == [("10:00:00", "queued")]


@pytest.mark.parametrize(
    "schedules", [[MINUTELY, MINUTELY], ["tick"], [Schedule("local.x", Every(1), "h")]]
)
def test_an_invalid_list_is_refused_before_anything_is_written(queue, redis, schedules):
    with pytest.raises(InvalidInput):
        outpost.run_schedules(queue=queue, schedules=schedules)
    assert redis.keys() == []


def test_the_loop_follows_redis_time_and_ends_on_stop(queue, monkeypatch):
    import time

    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    monkeypatch.setattr(time, "time_ns", lambda: int((real() + 86_400) * 1e9))
    stop = threading.Event()
    arguments = {"queue": queue, "schedules": [Schedule("s", Every(1), "h")], "stop": stop}
    thread = threading.Thread(target=outpost.run_schedules, kwargs=arguments)
    thread.start()
    eventually(lambda: len(queued(queue.store)) >= 3)
    stop.set()
    thread.join(10)
    assert not thread.is_alive()
    jobs = [entry for entry in history.entries(queue.store, "s") if entry.job_id]
    assert all(entry.slot <= entry.published_at for entry in jobs)
    assert jobs[0].slot.timestamp() <= real()


def test_an_async_error_hook_is_refused_since_nothing_would_await_it(store):
    async def hook(error, failure):
        pass

    with pytest.raises(InvalidInput, match="must not be async"):
        Replica(store, [], "10:00", on_error=hook)
