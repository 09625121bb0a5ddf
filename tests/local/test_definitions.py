from datetime import UTC, datetime, timedelta

import pytest

from outpost.local.job import LocalJob, define_job
from outpost.local.timing import parse_now, parse_timeout
from outpost.model.errors import InvalidInput

NOW = datetime(2026, 3, 27, 10, 7, 30, tzinfo=UTC)  # A Friday, two days before Paris springs on.


@pytest.fixture
def define(directory):
    return lambda **fields: define_job(
        directory.scripts, NOW, **{"time_zone": "Europe/Paris", **fields}
    )


def slots(job, count=3):
    found, after = [], NOW
    while len(found) < count and (after := job.trigger.next(after)):
        found.append(f"{after:%m-%d %H:%M:%S}")
    return found


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("30m", ["03-27 10:37:30"]),
        ("2h", ["03-27 12:07:30"]),
        ("1d", ["03-28 10:07:30"]),
        (" In 2  Days ", ["03-29 10:07:30"]),
        ("1h 30m", ["03-27 11:37:30"]),
        ("every 30m", ["03-27 10:37:30", "03-27 11:07:30", "03-27 11:37:30"]),
        ("Every 1d", ["03-28 10:07:30", "03-29 10:07:30", "03-30 10:07:30"]),
        ("2026-07-06T14:00:00", ["07-06 12:00:00"]),
        ("2026-07-06 14:00", ["07-06 12:00:00"]),
        ("20260706T140000", ["07-06 12:00:00"]),
        ("2026-07-06T14:00:00+09:00", ["07-06 05:00:00"]),
        ("0 9 * * 1-5", ["03-30 07:00:00", "03-31 07:00:00", "04-01 07:00:00"]),
        ("0 9 * * MON", ["03-30 07:00:00", "04-06 07:00:00", "04-13 07:00:00"]),
        ("@daily", ["03-27 23:00:00", "03-28 23:00:00", "03-29 22:00:00"]),
        ("30 2 * * *", ["03-28 01:30:00", "03-29 01:00:00", "03-30 00:30:00"]),
        ("daily at 6pm", ["03-27 17:00:00", "03-28 17:00:00", "03-29 16:00:00"]),
    ],
)
def test_each_schedule_form_gives_its_slots(define, schedule, expected):
    assert slots(define(schedule=schedule, prompt="Say hello")) == expected


@pytest.mark.parametrize(
    "schedule",
    [
        *(
            "",
            " ",
            "0m",
            "-5m",
            "30",
            "3x",
            "every",
            "every 0m",
            "soon",
            "9" * 30 + "d",
            "x" * 9999,
        ),
        *("0 0 L * *", "0 0 1W * *", "0 0 * * 1#2", "0 0 ? * *", "0 0 0 * * *", "0 0 30 2 *"),
        *("2026-13-01T00:00", "3000000d"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_schedule_is_refused(define, schedule):
    with pytest.raises(InvalidInput, match="schedule"):
        define(schedule=schedule, prompt="Say hello")


def test_the_zone_is_the_hosts_at_creation(define, monkeypatch):
    for zone, hour in (("Asia/Tokyo", "05"), ("America/New_York", "18")):
        monkeypatch.setenv("TZ", zone)
        job = define(schedule="2026-07-06T14:00", prompt="Say hello", time_zone=None)
        assert (job.trigger.time_zone, slots(job)) == (zone, [f"07-06 {hour}:00:00"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": None}, "something to run"),
        ({"prompt": "  "}, "prompt is empty"),
        ({"prompt": 5}, "prompt must be text"),
        ({"prompt": "é" * 20_000}, "limit is 32,768"),
        ({"name": "two words"}, "name 'two words' is invalid"),
        ({"name": "../up"}, "is invalid"),
        ({"name": "n" * 123}, "is invalid"),
        ({"repeat": 0}, "repeat 0"),
        ({"repeat": 2, "schedule": "30m"}, "fires once"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": "nan"}, "timeout"),
        ({"timeout": "8d"}, "timeout"),
        ({"time_zone": "Mars/Olympus"}, "time zone"),
        ({"slots": {"time": "09:00"}}, "add --blueprint"),
        ({"prompt": None, "script": "job.sh", "model": "o3"}, "apply to Codex"),
    ],
)
def test_an_invalid_field_is_refused_with_its_cause(define, fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        define(**{"schedule": "every 1h", "prompt": "Say hello", **fields})


def test_timeouts_have_defaults_and_units(define, script):
    job = define(schedule="1h", script=script("true"), prompt="Say hello")
    assert (job.script_timeout, job.codex_timeout, job.longest_run) == (60, 600, 660)
    assert list(map(parse_timeout, (90, "90", "1.5m", timedelta(seconds=90)))) == [90] * 4


def test_now_is_an_iso_timestamp():
    assert parse_now("2026-07-06T14:00:00+09:00") == datetime(2026, 7, 6, 5, tzinfo=UTC)
    for text in ("tomorrow", "", "0001-01-01T00:00", "9999-12-31T23:59"):
        with pytest.raises(InvalidInput, match="not a timestamp"):
            parse_now(text)


def test_a_definition_survives_being_stored(define, home):
    job = define(schedule="every 2h", prompt="Résumé ✓", cwd=home, model="o3", repeat=3)
    assert LocalJob.from_input(job.name, job.trigger, job.to_input()) == job


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ["03-28 08:00:00", "03-29 07:00:00"]),
        ({"time": "8:30", "recurrence": "weekdays"}, ["03-30 06:30:00", "03-31 06:30:00"]),
        ({"time": "6PM", "recurrence": "Weekly"}, ["03-30 16:00:00", "04-06 16:00:00"]),
        ({"time": "12:00", "recurrence": "once"}, ["03-27 11:00:00"]),
        ({"time": "12am", "recurrence": "once"}, ["03-27 23:00:00"]),
    ],
)
def test_a_reminder_follows_its_slots(define, given, expected):
    job = define(blueprint="custom-reminder", slots={"message": "Water {time} plants", **given})
    assert slots(job, 2) == expected
    assert job.prompt.endswith("Water {time} plants")


def test_a_health_check_runs_in_its_repository_on_weekdays(define, home):
    job = define(blueprint="repo-health-check", slots={"repo": str(home), "focus": "flaky tests"})
    assert (job.cwd, job.kind, job.schedule) == (str(home), "codex", "0 9 * * 1-5")
    assert "flaky tests" in job.prompt


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"slots": {}}, '"message" is missing.*message, time, recurrence'),
        ({"slots": {"message": "m", "when": "9"}}, '"when" is unknown.*message, time, recurrence'),
        ({"slots": {"message": "m", "time": "24:00"}}, '"time" is "24:00"'),
        ({"slots": {"message": "m", "time": "9"}}, '"time" is "9"'),
        ({"slots": {"message": "m", "recurrence": "hourly"}}, "once, daily, weekdays, weekly"),
        ({"slots": {"message": "m"}, "schedule": "1h"}, "leave --schedule out"),
        ({"slots": {"message": "m"}, "prompt": "Hi"}, "leave --prompt out"),
        ({"blueprint": "reminder"}, "custom-reminder or repo-health-check"),
        ({"blueprint": "repo-health-check", "slots": {"repo": "/etc"}}, 'slot "repo"'),
    ],
)
def test_a_wrong_slot_is_refused_with_the_valid_ones(define, fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        define(**{"blueprint": "custom-reminder", **fields})
