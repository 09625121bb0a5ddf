import shutil
from datetime import UTC, date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost import Cron, Every, InvalidInput, RqCall, Schedule, Workflow
from outpost.model.definition import dump_definition, load_definition
from outpost.model.instants import to_ms
from outpost.store import controls, definitions, history, leases, publishing
from outpost.store.leases import Standing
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
    reap,
)


def tenly(**policies):
    return Schedule("s", Cron("*/10 * * * *"), "h", **policies)


def backfill(store, schedule, time):
    offer = slot_offer(store.settings, schedule, to_ms(at(time)), origin="backfill")
    return publishing.publish(store, publishing.batch_of([offer]), "backfill").verdicts


def test_skip_passes_over_slots_while_a_job_is_in_flight(store):
    replica = Replica(store, [tenly(overlap="skip")], "10:00")
    running = claim(store)
    replica.to("10:10", "10:20")
    finish(store, running)
    replica.to("10:30")
    assert outcomes(store, "s") == [
        ("10:00:00", "success"),
        ("10:10:00", "skipped", 2),
        ("10:30:00", "queued"),
    ]
    assert history.entries(store, "s")[1].reason == "overlap"


def test_the_guard_is_held_across_retries_and_lost_leases(store):
    replica = Replica(store, [tenly(overlap="skip")], "10:00")
    finish(store, claim(store), "retry", error="boom")
    replica.to("10:10")
    reap(store, claim(store))
    replica.to("10:20")
    finish(store, claim(store), "failed", error="boom")
    replica.to("10:30")
    assert [each[1:] for each in outcomes(store, "s")] == [("failed",), ("skipped", 2), ("queued",)]
    assert history.entries(store, "s")[-1].attempts == 3


def test_queue_runs_one_at_a_time_in_order(store):
    Replica(store, [tenly(overlap="queue")], "10:00").to("10:10", "10:20", "10:30")
    assert controls.cancel(store, "schedule:s:2041-03-05T10:20:00.000Z", "no") == "cancelled"
    order = []
    while running := claim(store):
        assert claim(store) is None
        order.append(running.job_id[-13:-8])
        finish(store, running)
    assert order == ["10:00", "10:10", "10:30"]
    assert store.call("EXISTS", "outpost:line:s") == 0


def test_replace_cancels_a_queued_job_at_once(store):
    Replica(store, [tenly(overlap="replace")], "10:00").to("10:10")
    assert outcomes(store, "s") == [("10:00:00", "cancelled"), ("10:10:00", "queued")]
    assert queued_times(store) == ["10:10:00"]


def test_a_replacement_waits_for_the_earlier_lease_to_end(store):
    replica = Replica(store, [tenly(overlap="replace")], "10:00")
    running = claim(store)
    replica.to("10:10", "10:20")
    assert claim(store) is None
    assert leases.renew(store, [running.lease]) == [Standing.CANCELLED]
    reap(store, running)
    assert [each[1] for each in outcomes(store, "s")] == ["cancelled", "cancelled", "queued"]
    assert queued_times(store) == ["10:20:00"]


def test_backfills_and_retries_wait_their_turn_instead_of_being_skipped(store):
    schedule = tenly(overlap="skip")
    replica = Replica(store, [schedule], "10:00")
    failed = claim(store)
    finish(store, failed, "failed", error="boom")
    replica.to("10:10")
    assert backfill(store, schedule, "09:00") == "P"
    assert controls.retry(store, failed.job_id, fresh=False) == "retried"
    assert queued_times(store) == ["10:10:00"]
    finish_all(store)
    assert outcomes(store, "s") == [
        (f"{time}:00", "success") for time in ("09:00", "10:00", "10:10")
    ]


def test_a_backfill_refuses_an_id_in_flight_and_leaves_the_cursor(store):
    replica = Replica(store, [tenly()], "10:00")
    assert backfill(store, tenly(), "10:00") == "B"
    finish_all(store, "failed", error="boom")
    assert backfill(store, tenly(), "10:00") == backfill(store, tenly(), "09:00") == "P"
    replica.to("10:10")
    assert outcomes(store, "s") == [
        (f"{time}:00", "queued") for time in ("09:00", "10:00", "10:10")
    ]


def test_a_slot_that_was_backfilled_first_is_not_published_again(store, redis):
    replica = Replica(store, [tenly(max_late_ms=3_600_000)], "10:00")
    backfill(store, tenly(), "10:10")
    finish_all(store)
    redis.delete(*redis.keys("outpost:job:*"), *redis.keys("rq:job:*"))
    replica.to("10:19", "10:20")
    assert [each[1] for each in outcomes(store, "s")] == ["success", "success", "queued"]


def test_disabling_holds_at_once_and_its_slots_are_one_stretch(store):
    replica = Replica(store, [tenly()], "09:55").to("09:59:59")
    definitions.set_enabled(store, "s", False, to_ms(at("09:59:59")))
    replica.to("10:00", "10:10")
    Replica(store, [tenly()], "10:45")
    assert queued(store) == []
    assert outcomes(store, "s") == [("10:00:00", "skipped", 5)]


def test_downtime_tells_disabled_slots_from_missed_ones(store):
    Replica(store, [tenly()], "09:55")
    definitions.set_enabled(store, "s", False, to_ms(at("10:15")))
    definitions.set_enabled(store, "s", True, to_ms(at("10:45")))
    replica = Replica(store, [tenly()], "11:05")
    assert outcomes(store, "s") == [
        ("10:00:00", "missed", 2),
        ("10:20:00", "skipped", 3),
        ("10:50:00", "missed", 2),
    ]
    assert replica.publisher.dispatcher.counts["missed"] == 4


def test_it_does_so_however_often_the_switch_moved(store):
    Replica(store, [tenly()], "09:55")
    for place, time in enumerate(("10:05", "10:25", "10:35", "10:45", "10:55", "11:15")):
        definitions.set_enabled(store, "s", place % 2 == 1, to_ms(at(time)))
    Replica(store, [tenly()], "11:25")
    assert [each[1:] for each in outcomes(store, "s")] == [
        *[("missed",), ("skipped", 2), ("missed",), ("skipped",)],
        *[("missed",), ("skipped", 2), ("missed",)],
    ]


def test_enabling_never_reaches_back(store):
    hourly = Schedule("s", Cron("@hourly"), "h", max_late_ms=6 * 3_600_000)
    Replica(store, [hourly], "00:00")
    finish_all(store)
    definitions.set_enabled(store, "s", False, to_ms(at("00:55")))
    definitions.set_enabled(store, "s", True, to_ms(at("01:55")))
    Replica(store, [hourly], "01:56").to("02:00")
    assert outcomes(store, "s")[1:] == [("01:00:00", "skipped"), ("02:00:00", "queued")]


def test_an_operators_switch_stands_until_the_definition_changes_its_own(store):
    Replica(store, [tenly(enabled=False)], "09:55").to("10:00")
    definitions.set_enabled(store, "s", True, to_ms(at("10:01")))
    Replica(store, [tenly(enabled=False, description="edited")], "10:05").to("10:10")
    assert outcomes(store, "s") == [("10:00:00", "skipped"), ("10:10:00", "queued")]


def test_a_jittered_job_is_published_at_its_slot_and_queued_later(store):
    schedule = tenly(jitter=300)
    delay = schedule.jitter_ms(to_ms(at("10:00"))) / 1000
    assert 1 < delay < 300
    replica = Replica(store, [schedule], "10:00")
    assert outcomes(store, "s") == [("10:00:00", "queued")]
    replica.tick(delay - 0.5)
    assert queued(store) == []
    replica.tick(1)
    assert queued(store) == ["schedule:s:2041-03-05T10:00:00.000Z"]


def test_slots_outside_the_bounds_are_neither_published_nor_missed(store):
    daily = Schedule(
        "d",
        Cron("30 0 * * *", time_zone="Europe/Paris"),
        "h",
        start=date(2041, 3, 3),
        end=date(2041, 3, 8),
        exclude=["2041-03-05", date(2041, 3, 6)],
    )
    Replica(store, [daily], "2041-03-01T00:00").to("2041-03-07T23:30", "2041-03-20T00:00")
    assert outcomes(store, "d") == [("23:30:00", "missed", 3), ("23:30:00", "queued")]


@settings(max_examples=60)
@given(
    zone=st.sampled_from(["UTC", "America/Sao_Paulo", "Europe/Paris", "Australia/Lord_Howe"]),
    rule=st.sampled_from(["0 */5 * * *", "0,30 0,23 * * *", "15 2 * * 1-5"]),
    excluded=st.sets(st.dates(date(2018, 10, 20), date(2018, 11, 10)), max_size=12),
    cut=st.tuples(st.integers(1, 200), st.integers(200, 600)),
)
def test_bounds_agree_with_filtering_the_plain_trigger(zone, rule, excluded, cut):
    plain, first, last = Cron(rule, zone), at("2018-10-18T00:00"), at("2018-11-13T00:00")
    start, end = (first + timedelta(hours=hours) for hours in cut)
    schedule = Schedule("s", plain, "h", start=start, end=end, exclude=excluded)
    expected, slot = [], first
    while (slot := plain.next(slot)) < last:
        if start <= slot <= end and slot.astimezone(plain.zone).date() not in excluded:
            expected.append(slot)

    forward, slot = [], first
    while slot := schedule.slots.next(slot):
        forward.append(slot)
    backward, slot = [], last
    while slot := schedule.slots.previous(slot - timedelta(milliseconds=1)):
        backward.append(slot.astimezone(UTC))
    assert forward == expected == backward[::-1]
    assert schedule.slots.count(first, last) == len(expected)
    assert load_definition("s", dump_definition(schedule, "stored")).schedule == schedule


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "a b"}, "may only hold letters"),
        ({"name": "a\n"}, "line break"),
        ({"name": "n" * 129}, "the limit is 128"),
        ({"when": "* * * * *"}, "when must be a trigger"),
        ({"handler": 7}, "handler must be a handler's name, not 7"),
        ({"handler": print}, 'write handler="print"'),
        ({"handler": Workflow("invoices")}, 'write handler="invoices"'),
        ({"input": {1, 2}}, "input is not JSON"),
        ({"input": "\ud800"}, "input is not JSON"),
        ({"queue": "a b"}, "queue"),
        ({"timeout": 0}, "timeout 0 must be above 0"),
        ({"timeout": "1h"}, "seconds or a timedelta"),
        ({"retry": 3}, "retry must be an outpost.Retry"),
        ({"max_late_ms": -1}, "max_late_ms"),
        ({"overlap": "forbid"}, "allow, skip, queue, replace"),
        ({"start": at("10:00"), "end": at("09:00")}, "is before start"),
        ({"start": at("10:00").replace(tzinfo=None)}, "is naive"),
        ({"exclude": ["25/12/2026"]}, "give dates"),
        ({"keep": 0}, "keep 0"),
        ({"alerts": ["hunter2"]}, "Apprise URLs"),
        ({"ping_url": "ftp://hunter2"}, "http://"),
    ],
)
def test_an_invalid_schedule_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        Schedule(**{"name": "s", "when": Every(1), "handler": "h"} | fields)
    assert "hunter2" not in str(refusal.value)


def test_an_rq_call_given_a_function_is_told_its_dotted_path():
    with pytest.raises(InvalidInput, match='write "shutil.disk_usage"'):
        RqCall(shutil.disk_usage)


def test_a_replacement_goes_before_waiting_backfills_and_leaves_them(store):
    schedule = tenly(overlap="replace")
    replica = Replica(store, [schedule], "10:00")
    running = claim(store)
    backfill(store, schedule, "09:00")
    replica.to("10:10", "10:20")
    finish(store, running, "release")
    assert queued_times(store) == ["10:20:00"]
    finish_all(store)
    assert [each[1] for each in outcomes(store, "s")] == ["success", *["cancelled"] * 2, "success"]
