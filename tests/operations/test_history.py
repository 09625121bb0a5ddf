from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outpost import Cron, InvalidInput, NotFound, Schedule
from outpost.operations import history, runs
from outpost.operations.queries import read_moment
from tests.operations.conftest import START
from tests.operations.work import breaks, hourly, pipeline, works


def test_a_date_is_a_day_in_the_schedules_zone(box, db):
    box.add(works, Schedule("a", Cron("0 1 * * *", time_zone="Asia/Tokyo"), "works"))
    box.advance(days=4)

    page = history.log(db, "a", since="2026-03-04", until=date(2026, 3, 5))

    assert [entry.slot.day for entry in page.items] == [4, 3]  # 16:00 UTC on the day before


def test_a_stretch_matches_if_any_of_its_slots_does(box, db):
    box.add(works, hourly("a"))
    box.run()
    box.clock.advance(hours=5)
    box.advance(hours=1)

    [stretch] = history.log(db, "a", since="2026-03-02T12:00Z", status=" Missed,failed").items

    assert (stretch.count, stretch.slot.hour, stretch.last_slot.hour) == (5, 10, 14)


def test_pages_cover_a_history_once(box, db):
    box.add(works, hourly("a"))
    box.advance(hours=5)

    pages = [history.log(db, "a", offset=offset, limit=2) for offset in (0, 2, 4)]

    assert [e.slot.hour for page in pages for e in page.items] == [14, 13, 12, 11, 10]
    assert [page.next_offset for page in pages] == [2, 4, None]


def test_one_off_jobs_share_a_history(box):
    box.add(works, breaks)
    box.queue.publish_many([{"id": "a", "handler": "works"}, {"id": "b", "handler": "breaks"}])
    box.run()

    assert [entry.job_id for entry in box.queue.history(status="failed")] == ["b"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"status": "sucess"}, 'Did you mean "success"'),
        ({"since": "last week"}, "not a date or a timestamp"),
        ({"since": "2026-02-30"}, "not a date or a timestamp"),
        ({"since": "0001-01-01"}, "outside the years"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "is before since"),
        ({"since": datetime(2026, 1, 1)}, "naive"),  # noqa: DTZ001
        ({"limit": 0}, "limit 0"),
    ],
)
def test_a_bad_query_names_its_cause(box, db, query, message):
    box.queue.schedules.put(hourly("a"))
    with pytest.raises(InvalidInput, match=message):
        history.log(db, "a", **query)


@given(st.text("0123456789-:TZ+. dw", max_size=26))
def test_any_text_is_an_instant_or_is_refused(text):
    try:
        assert read_moment(text, "since", UTC, START).tzinfo is UTC
    except InvalidInput as error:
        assert "since" in str(error)


def test_a_run_shows_its_graph_failure_and_steps(box, db):
    box.add(pipeline([], ["broken"]))
    box.queue.publish(id="job", handler="pipeline", run_id="run", input={"day": 1})
    box.run()

    run = runs.inspect(db, "run")

    assert (run.status, run.version, run.input, run.job.status) == (
        "failed",
        "2",
        {"day": 1},
        "failed",
    )
    assert [(t.key, t.level, t.status, t.result) for t in run.tasks] == [
        ("fetch", 0, "finished", [1, 2]),
        ("load", 1, "failed", None),
        ("report", 2, "pending", None),
    ]
    load = run.tasks[1]
    assert load.error == "OSError: disk is full" and "work.py" in load.traceback
    assert [(step.key, step.result) for step in load.steps] == [("first", "saved")]


def test_a_long_result_is_marked_as_omitted(box, db):
    box.add(pipeline([], []))
    box.queue.publish(id="run", handler="pipeline")
    box.run()

    omitted = [task.result_omitted for task in runs.inspect(db, "run", max_result=50).tasks]

    assert omitted == [False, False, True]
    with pytest.raises(NotFound):
        runs.inspect(db, "other")
