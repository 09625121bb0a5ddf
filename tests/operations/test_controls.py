from datetime import timedelta

import pytest

from outpost import Cron, InvalidInput, NotFound, Outcome, Refused, Schedule, handler
from outpost.model.errors import Forbidden
from outpost.operations import controls
from outpost.operations.backfill import backfill
from outpost.operations.lookup import job_meant
from outpost.store import definitions
from tests.operations.conftest import START
from tests.operations.work import breaks, hourly, pipeline, works
from tests.support.engine import work


def daily(at, **fields):
    return Schedule("daily", Cron(at), "pipeline", lambda slot: f"day-{slot.date()}", **fields)


def test_a_trigger_works_from_redis_alone_and_leaves_the_next_slot(box):
    box.add(works, hourly("a"))
    box.run()
    box.queue.trigger("a")

    assert [(e.origin, e.slot.minute) for e in box.advance(hours=1)] == [
        ("manual", 30),
        ("schedule", 0),
    ]


def test_a_schedule_with_functions_needs_its_module(box):
    schedule = hourly("a", input=lambda slot: slot.hour)
    box.add(works, schedule)
    box.run()

    with pytest.raises(Refused, match="takes its input from code"):
        box.queue.trigger("a")
    with pytest.raises(Refused, match="takes its input from code"):
        box.queue.backfill("a", "1d", "now")
    assert box.queue.history("a") == []
    assert box.queue.trigger(schedule).entry.status == "queued"


def test_a_trigger_resumes_an_unfinished_run_and_renews_a_finished_one(box):
    calls, broken, schedule = [], ["yes"], daily("0 10 * * *")
    box.add(pipeline(calls, broken), schedule)
    box.advance(hours=1)
    broken.clear()

    resumed = box.queue.trigger(schedule)
    box.run()
    assert (resumed.resumed, resumed.run_id, calls) == (True, "day-2026-03-02", ["fetch"])

    again = box.queue.trigger(schedule)
    box.run()
    assert (again.resumed, again.fresh_run, calls) == (False, True, ["fetch"] * 2)


def test_a_trigger_does_not_finish_the_run_of_a_slot_to_come(box):
    schedule = daily("0 10 * * *")
    box.add(pipeline([], []), schedule)
    box.queue.trigger(schedule)

    assert [entry.status for entry in box.advance(hours=1)] == ["success", "success"]


def test_a_trigger_leaves_a_fixed_run_id_to_the_slot_to_come(box):
    box.add(pipeline([], []), hourly("a", "pipeline", run_id="migration"))
    box.run()
    box.queue.trigger("a")

    assert [entry.status for entry in box.advance(hours=1)] == ["success", "success"]


def test_a_job_is_found_by_the_longest_run_id(box, db):
    box.add(pipeline([], []))
    box.queue.publish(id="j", handler="pipeline", run_id="r" * 256)
    box.run()

    assert job_meant(db, "r" * 256).job_id == "j"


def test_a_trigger_does_not_resume_a_run_with_another_input(box):
    broken, schedule = ["yes"], daily("0 10 * * *", input=lambda slot: slot.isoformat())
    box.add(pipeline([], broken), schedule)
    box.advance(hours=1)
    broken.clear()

    assert box.queue.trigger(schedule).fresh_run
    assert [entry.status for entry in box.run()] == ["success"]


def test_a_trigger_obeys_overlap_but_not_disabling(box):
    box.queue.schedules.put(hourly("a", overlap="skip"))
    assert (box.queue.disable("a"), box.queue.disable("a")) == (True, False)

    first, second = (box.queue.trigger("a").entry for _ in range(2))

    assert (first.status, second.status, second.reason) == ("queued", "skipped", "overlap")


def test_a_backfill_takes_only_what_is_neither_done_nor_in_flight(box):
    @handler
    def moody(ctx):
        return {11: Outcome("failed"), 12: Outcome("skipped")}.get(ctx.slot.hour)

    box.add(moody, hourly("a", "moody"))
    box.advance(hours=3)  # 10 succeeds, 11 fails, 12 has nothing to do
    box.queue.disable("a")
    box.advance(hours=2)  # 13 and 14 are skipped
    box.queue.backfill("a", "2026-03-02T14:00", "2026-03-02T14:00")

    plan = box.queue.backfill("a", "2026-03-02T09:00", "2026-03-09", preview=True)

    assert [slot.hour for slot in plan.slots] == [9, 11, 13]
    assert (plan.done, plan.in_flight, plan.unrecorded) == (2, 1, 1)
    assert (plan.history_from.hour, plan.end) == (10, box.clock())
    assert len(box.queue.history("a", status="queued")) == 1

    assert box.queue.backfill("a", plan.start, plan.end).slots == plan.slots
    assert box.queue.backfill("a", plan.start, plan.end).slots == ()
    assert [e.job_id for e in box.run()][1] == "schedule:a:2026-03-02T09:00:00.000Z"


@pytest.mark.parametrize("job_has_expired", [False, True])
def test_a_backfill_by_a_function_that_replaced_a_workflow_repeats_no_saved_work(
    store, redis, job_has_expired
):
    calls, slot = [], "2023-03-05T10:00"
    schedule = hourly("a", "pipeline")
    backfill(store, "a", slot, slot, [schedule])
    work(store, pipeline(calls, ["broken"]))
    if job_has_expired:
        redis.delete(*redis.keys("*:job:*"))

    backfill(store, "a", slot, slot, [schedule])
    work(store, pipeline=lambda ctx: calls.append("fetch"))

    assert calls == ["fetch"]
    assert job_meant(store, "a").error.startswith("IncompatibleCheckpoint")


def test_a_backfill_knows_of_jobs_that_have_left_the_history(box):
    box.add(works, hourly("a", keep=1))
    box.advance(hours=3)

    assert box.queue.backfill("a", START, "now").done == 3


def test_a_backfill_does_not_repeat_slots_that_a_full_history_has_dropped(box, db):
    box.add(works, hourly("a", keep=2))
    box.advance(hours=4)  # 10 to 13 succeed
    for key in db.call("KEYS", "*schedule:a:*"):  # as when the jobs expire
        db.call("DEL", key)
    box.clock.set(box.clock() + timedelta(hours=1))  # no scheduler comes to 14

    plan = box.queue.backfill("a", START, "now", preview=True)
    told = box.queue.backfill("a", START, "now", include_forgotten=True)

    assert ([slot.hour for slot in plan.slots], plan.done, plan.forgotten) == ([14], 2, 2)
    assert ([slot.hour for slot in told.slots], told.unrecorded) == ([10, 11, 14], 3)


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2026-03-02", "2026-03-01", "is before from"),
        ("2027-01-01", "2027-01-02", "in the future"),
        ("1970-01-02", "now", "at most 1,000"),
        ("yesterday", "now", "not a date"),
    ],
)
def test_a_bad_range_is_refused_and_changes_nothing(box, db, start, end, message):
    with pytest.raises(InvalidInput, match=message):
        box.queue.backfill(hourly("a"), start, end)
    assert db.call("DBSIZE") == 0


def test_a_backfill_whose_input_fails_publishes_nothing(box, db):
    schedule = hourly("a", input=lambda slot: 1 / (slot.hour - 8))
    with pytest.raises(Refused, match="08:00:00.000Z: ZeroDivisionError"):
        box.queue.backfill(schedule, "2026-03-02", "now")
    assert db.call("DBSIZE") == 0


@pytest.mark.parametrize(("fresh", "fetches"), [(False, 1), (True, 2)])
def test_a_retry_continues_from_the_checkpoint_unless_fresh(box, fresh, fetches):
    calls, broken = [], ["yes"]
    box.add(pipeline(calls, broken), hourly("a", "pipeline"))
    [failed] = box.advance(hours=1)
    broken.clear()

    assert box.queue.retry(failed.job_id, fresh=fresh).status == "queued"
    with pytest.raises(Refused, match="has not ended"):
        box.queue.retry(failed.job_id)
    box.run()

    assert ([e.status for e in box.queue.history("a")], len(calls)) == (["success"], fetches)
    with pytest.raises(Refused, match="succeeded"):
        box.queue.retry(failed.job_id)


def test_cancel_withdraws_a_held_job_once(box, db):
    box.add(works, breaks)
    box.queue.publish(id="later", handler="works", at=START + timedelta(hours=1))
    box.queue.publish(id="over", handler="breaks")
    box.run()

    assert [box.queue.cancel(id) for id in ("later", "later", "over", "nope")] == [True] + [
        False
    ] * 3
    assert box.advance(hours=2) == []
    with pytest.raises(Refused, match="already ended, as failed"):
        controls.cancel(db, "over")
    with pytest.raises(NotFound):
        controls.retry(db, "nope")


def test_nothing_here_starts_a_local_job(db):
    local = hourly("local.abc", domain="local")
    definitions.put(db, [local])

    for attempt in (
        lambda: controls.trigger(db, "local.abc", [local]),
        lambda: backfill(db, "local.abc", "1d", "now"),
        lambda: controls.retry(db, "schedule:local.abc:2026-03-02T09:00:00.000Z"),
        lambda: controls.retry(db, "manual:local.abc:2026-03-02T09:00:00.000Z:ab12cd"),
    ):
        with pytest.raises(Forbidden):
            attempt()
    assert controls.disable(db, "local.abc", domain="local").changed
