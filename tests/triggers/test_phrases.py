from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost.triggers import (
    Calendar,
    Cron,
    Every,
    EveryDays,
    Once,
    TriggerError,
    parse_trigger,
    trigger_from_json,
)

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)
utc = datetime.fromisoformat


def local_slots(trigger, after, count):
    slots = []
    for _ in range(count):
        after = trigger.next(after)
        slots.append(f"{after.astimezone(trigger.zone):%Y-%m-%d %H:%M}")
    return slots


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("daily at 06:00", ["2026-01-01 06:00", "2026-01-02 06:00"]),
        ("daily at 6pm and 6:30 am", ["2026-01-01 06:30", "2026-01-01 18:00"]),
        ("weekly on Monday at 08:00", ["2026-01-05 08:00", "2026-01-12 08:00"]),
        ("weekdays at noon", ["2026-01-01 12:00", "2026-01-02 12:00", "2026-01-05 12:00"]),
        ("monthly on 1st at 02:00", ["2026-01-01 02:00", "2026-02-01 02:00"]),
        ("monthly on last at 23:00", ["2026-01-31 23:00", "2026-02-28 23:00"]),
        ("monthly on 31st", ["2026-01-31 00:00", "2026-02-28 00:00", "2026-03-31 00:00"]),
        ("monthly on 30th", ["2026-01-30 00:00", "2026-02-28 00:00", "2026-03-30 00:00"]),
        ("quarterly on 2nd", ["2026-01-02 00:00", "2026-04-02 00:00", "2026-07-02 00:00"]),
        ("quarterly on last", ["2026-01-31 00:00", "2026-04-30 00:00"]),
        (
            "twice yearly on Jan 15, Jul 1",
            ["2026-01-15 00:00", "2026-07-01 00:00", "2027-01-15 00:00"],
        ),
        ("yearly on Mar 31", ["2026-03-31 00:00", "2027-03-31 00:00"]),
        ("yearly on Feb 29", ["2026-02-28 00:00", "2027-02-28 00:00", "2028-02-29 00:00"]),
        ("every 90 days", ["2026-03-08 00:00", "2026-06-06 00:00"]),
        ("every 2 weeks at 9am", ["2026-01-01 09:00", "2026-01-15 09:00"]),
        ("every 4 hours", ["2026-01-01 05:00", "2026-01-01 09:00"]),
        ("every 15 minutes", ["2026-01-01 01:15", "2026-01-01 01:30"]),
    ],
)
def test_phrase_fires_at_these_local_times(text, slots):
    trigger = parse_trigger(text, "Europe/Paris")
    assert local_slots(trigger, NEW_YEAR, len(slots)) == slots
    last = utc(slots[-1]).replace(tzinfo=trigger.zone)
    assert trigger.previous(last + timedelta(seconds=1)) == last
    assert trigger.count(NEW_YEAR, last) == len(slots)
    assert trigger_from_json(trigger.to_json()) == trigger
    assert parse_trigger(str(trigger), "Europe/Paris") == trigger


@pytest.mark.parametrize(
    ("trigger", "spellings"),
    [
        (Calendar("daily at 06:00"), [" DAILY\tat  6:00\n", "daily at 6AM", "every day at 6 a.m."]),
        (Calendar("daily"), ["daily at 12am", "daily at midnight", "weekly on Mon-Sun"]),
        (Calendar("daily at 12:30"), ["daily at 12:30pm"]),
        (
            Calendar("weekly on Tue, Thu at 08:00"),
            ["every Thursday and Tuesday at 8am", "weekly at 8:00 on tues ,thurs"],
        ),
        (Calendar("weekly on Sun"), ["weekly", "on Sundays"]),
        (Calendar("weekly on Sat, Sun"), ["weekends", "every sat to sun"]),
        (Calendar("monthly on last"), ["monthly on 31st", "every month on the last day"]),
        (Calendar("quarterly on 1st"), ["quarterly", "Quarterly on the first"]),
        (
            Calendar("yearly on Jan 15, Sep 1"),
            ["twice yearly on September 1st,January 15", "annually on 15 jan and 1st of Sept"],
        ),
        (
            Every(5400),
            ["every 90m", "Every 90 Minutes", "every 1h30m", "every 1.5 h", "every90min"],
        ),
        (Every(3600), ["hourly", "every hour", "every 1 hour"]),
        (Every(86_400), ["every 1d", "every 24h"]),
        (EveryDays(14), ["every 14 days", "every 2 weeks at 00:00", "every 14days"]),
        (Cron("0 9 * * 1"), ["0 9 * * MON", " 00 09 * * 1 "]),
        (Cron("@daily"), ["@Daily", "0 0 1-31 1-12 0-6"]),
        (Cron("0,30 9 1 1 1"), ["0,30 9 1 jan mon", "0000-0030/30 9 1 1 1"]),
        (Once(NEW_YEAR), ["2026-01-01", "2026-01-01 00:00", "2026-01-01t00:00:00z"]),
        (Once(NEW_YEAR), ["2026-01-01T09:00:00+09:00", "20260101T000000Z"]),
    ],
    ids=str,
)
def test_spellings_give_the_same_trigger(trigger, spellings):
    assert [parse_trigger(text) for text in spellings] == [trigger] * len(spellings)


@pytest.mark.parametrize("text", ["daily at 02:30", "every 1 day at 02:30", "2026-03-29T02:30"])
def test_time_lost_to_spring_forward_fires_when_the_gap_ends(text):
    trigger = parse_trigger(text, "Europe/Paris")
    assert trigger.next(utc("2026-03-28T12:00Z")) == utc("2026-03-29T01:00Z")


def test_timestamp_without_an_offset_is_its_first_occurrence_in_the_zone():
    assert parse_trigger("2026-10-25T02:30", "Europe/Paris").at == utc("2026-10-25T00:30Z")


def test_days_follow_the_calendar_while_an_interval_follows_elapsed_time():
    start = utc("2026-03-28T00:00+01:00")
    days = parse_trigger("every 2 days", "Europe/Paris", start)
    interval = parse_trigger("every 2d", "Europe/Paris", start)
    assert local_slots(days, NEW_YEAR, 2) == ["2026-03-28 00:00", "2026-03-30 00:00"]
    assert local_slots(interval, NEW_YEAR, 2) == ["2026-03-28 00:00", "2026-03-30 01:00"]


@pytest.mark.parametrize(
    ("start", "first"),
    [
        (date(2026, 2, 2), "2026-02-02 09:00"),
        (utc("2026-02-01T23:00Z"), "2026-02-02 09:00"),
        (utc("2026-02-02T09:00+09:00"), "2026-02-02 09:00"),
        (utc("2026-02-02T09:01+09:00"), "2026-02-12 09:00"),
    ],
)
def test_days_count_from_the_local_date_of_the_start_and_never_fire_before_it(start, first):
    trigger = parse_trigger("every 10 days at 9am", "Asia/Tokyo", start)
    assert local_slots(trigger, NEW_YEAR, 1) == [first]
    assert trigger.previous(NEW_YEAR) is None


def test_interval_started_on_a_date_begins_at_local_midnight():
    trigger = parse_trigger("every 7h", "Asia/Tokyo", date(2026, 2, 2))
    assert local_slots(trigger, NEW_YEAR, 2) == ["2026-02-02 00:00", "2026-02-02 07:00"]


def test_naive_start_is_refused():
    with pytest.raises(TriggerError, match="start .* is naive"):
        parse_trigger("every 3 days", start=utc("2026-01-01T00:00"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not understood"),
        ("now and then", '"daily at 06:00"'),
        ("30m", 'write "every 30m"'),
        ("1500m", 'write "every 1500m"'),
        ("daily at 25:00", 'time "25:00" is not a time of day in "daily at 25:00"'),
        ("daily at 13pm", "not a time of day"),
        ("daily at 6", "6am"),
        ("daily at", "not a time of day"),
        ("weekly on Funday", 'day "funday" is unknown'),
        ("monthly on 32nd", "1st to 31st"),
        ("yearly on Apr 31", "April has at most 30 days"),
        ("yearly on Smarch 1", "a month and a day"),
        ("twice yearly on Jan 15", "two different dates"),
        ("every 0 days", "from 1"),
        ("every 0s", "at least 1 second"),
        ("every -5m", "positive number"),
        ("every 2 months", '"monthly"'),
        ("every 4 hours at 06:00", "no time of day"),
        ("every " + "9" * 400 + " hours", "out of range"),
        ("2026-02-30T00:00", "day is out of range"),
        ("0 25 * * *", 'hour "25"'),
        ("H 4 * * *", "fixed value"),
        ("CRON_TZ=UTC 0 9 * * *", "time_zone"),
        ("daily at " + "6am, " * 200_000, "the limit is 1,000"),
        ("daily at " + ",".join(f"{n // 60}:{n % 60:02}" for n in range(190)), "in full"),
        (30, "must be text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal_names_the_cause_or_the_remedy(text, message):
    with pytest.raises(TriggerError) as raised:
        parse_trigger(text)
    assert message in str(raised.value)


WORDS = (
    "every daily weekly monthly twice yearly on at and , last 0 2 31st 6am 2:30 days h mon feb *"
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=6).map(" ".join) | st.text(max_size=12))
def test_any_text_is_a_storable_trigger_or_a_trigger_error(text):
    try:
        trigger = parse_trigger(text, "America/New_York")
    except TriggerError:
        return
    assert trigger_from_json(trigger.to_json()) == trigger


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("daily at 6am", "At 06:00 every day (Asia/Tokyo)"),
        ("weekly on sun, wed", "At 00:00 on Wednesdays and Sundays (Asia/Tokyo)"),
        ("monthly on 15, last", "At 00:00 on the 15th and last day of every month (Asia/Tokyo)"),
        (
            "monthly on 30th",
            "At 00:00 on the 30th of every month, or on the last day of a shorter month "
            "(Asia/Tokyo)",
        ),
        ("quarterly", "At 00:00 on the 1st of January, April, July and October (Asia/Tokyo)"),
        (
            "twice yearly on jul 1, jan 9",
            "At 00:00 on 9 January and 1 July every year (Asia/Tokyo)",
        ),
        ("every 3 days", "At 00:00 every 3 days, counting from 1970-01-01 (Asia/Tokyo)"),
        ("every 60s", "Every minute"),
        ("every 61m", "Every 1 hour and 1 minute"),
        ("every 1.5s", "Every 1.5 seconds"),
        ("every 2d", "Every 48 hours"),
        ("2026-07-06T05:00Z", "Once, at 14:00 on 2026-07-06 (Asia/Tokyo)"),
    ],
)
def test_description_says_what_the_rule_does(text, english):
    assert parse_trigger(text, "Asia/Tokyo").describe() == english
