from datetime import UTC, date, datetime, timedelta

import pytest

import outpost
from outpost import Cron, InvalidInput, Retry, RqCall, Schedule, around_job, handler
from outpost.testing import ManualClock, Sandbox, publications
from outpost.testing.fixtures import sandbox  # noqa: F401

START = datetime(2026, 3, 27, 12, tzinfo=UTC)


@pytest.fixture(name="box", params=[2001, 2201])
def box_in_another_year(request):
    with Sandbox(START.replace(year=request.param)) as made:
        yield made


def test_the_listing_is_what_the_real_publisher_publishes():
    seen = []

    @handler
    def note(ctx):
        seen.append((ctx.job_id, ctx.run_id, ctx.input, box.clock()))

    paris = Cron("30 2 * * *", time_zone="Europe/Paris")
    schedules = [
        Schedule(
            "night", paris, "note", lambda slot: f"n-{slot.date()}", lambda slot: (slot.hour,)
        ),
        Schedule("noon", Cron("5 12 * * *"), "note", jitter=600, exclude=[date(2026, 3, 28)]),
        Schedule("off", paris, "note", enabled=False),
    ]
    end = START + timedelta(days=4)
    with Sandbox(START) as box:
        box.add(note, *schedules)
        box.advance_to(end)

    listed = publications(schedules, START, end)
    assert seen == [(each.job_id, each.run_id, each.input, each.due) for each in listed]
    assert [each.slot.day for each in listed if each.schedule == "night"] == [28, 30, 31]


def test_a_listing_includes_its_start_and_refuses_a_bad_range():
    hourly = [Schedule("a", Cron("0 * * * *"), "h")]
    assert [p.slot.hour for p in publications(hourly, START, START + timedelta(hours=2))] == [
        12,
        13,
    ]
    with pytest.raises(InvalidInput, match="before start"):
        publications(hourly, START, START - timedelta(days=1))
    with pytest.raises(InvalidInput, match="the limit is"):
        publications(hourly, START, START.replace(year=3000))


def test_retries_and_held_jobs_follow_the_manual_clock(box):
    start, attempts = box.clock(), []

    @handler
    def flaky(ctx):
        attempts.append(box.clock() - start)
        raise OSError

    box.add(flaky)
    at = start + timedelta(hours=1)
    box.queue.publish(id="j", handler="flaky", at=at, retry=Retry(3, delay=600, backoff=2))

    assert box.run() == []
    [entry] = box.advance(days=1)
    assert attempts == [timedelta(minutes=each) for each in (60, 70, 90)]
    assert (entry.status, entry.duration) == ("failed", 1800)


def test_stored_schedules_wrappers_and_rq_calls_work_in_a_sandbox(box):
    calls = []

    @around_job
    def wrap(ctx):
        calls.append(ctx.schedule)
        yield

    box.add(handler("h")(lambda ctx: None), wrap)
    box.add(Schedule("plain", Cron("30 * * * *"), RqCall("os.getcwd")))
    box.run()
    box.queue.schedules.put(Schedule("stored", Cron("30 * * * *"), "h", queue="mail"))
    box.advance(hours=2)

    assert calls == ["stored", "stored"]
    assert [entry.status for entry in box.queue.history("plain")] == ["queued", "queued"]


def test_a_sandbox_tells_rq_calls_from_handlers_whatever_their_queues_are_named(box):
    box.add(handler("h")(lambda ctx: None))
    box.queue.publish(id="ours", handler="h", queue="default")
    box.queue.publish(id="plain", handler=RqCall("os.getcwd"), queue="mail")
    box.advance(5)

    assert [box.queue.job(each).status for each in ("ours", "plain")] == ["success", "queued"]


def test_the_fixture_catches_what_the_application_publishes(sandbox):  # noqa: F811
    sandbox.add(handler("h")(lambda ctx: ctx.input))
    with outpost.connect() as queue:
        queue.publish(id="j", handler="h", input=7)

    assert [entry.result for entry in sandbox.run()] == [7]


def test_a_clock_takes_no_naive_time_and_no_step_back():
    clock = ManualClock(START)
    assert clock.advance(30, minutes=1) == clock() == START + timedelta(seconds=90)
    with pytest.raises(InvalidInput, match="naive"):
        clock.set(START.replace(tzinfo=None))
    with pytest.raises(InvalidInput, match="0 or more"):
        clock.advance(hours=-1)
