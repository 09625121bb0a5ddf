import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost.triggers import Every, Once, TriggerError, trigger_from_json

START = datetime(2026, 3, 29, 0, 20, tzinfo=UTC)
TICK = timedelta(microseconds=1)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(1000, 10**9), st.floats(-2, 18), st.floats(-2, 18))
def test_interval_agrees_with_repeated_addition(milliseconds, low, high):
    interval = timedelta(milliseconds=milliseconds)
    slots = [START + n * interval for n in range(20)]
    after, until = START + low * interval, START + high * interval
    trigger = Every(interval, START, "Europe/Paris")
    assert trigger.next(after) == min(slot for slot in slots if slot > after)
    assert trigger.previous(after) == max((slot for slot in slots if slot <= after), default=None)
    assert trigger.count(after, until) == sum(after < slot <= until for slot in slots)
    assert trigger_from_json(trigger.to_json()) == trigger


def test_interval_without_a_start_counts_from_the_epoch():
    assert Every(7 * 60).next(START).timestamp() % (7 * 60) == 0
    assert Every(60) == Every(timedelta(minutes=1), datetime(1970, 1, 1, tzinfo=UTC))


def test_interval_keeps_firing_through_a_repeated_hour():
    paris = ZoneInfo("Europe/Paris")
    first = datetime(2026, 10, 25, 2, tzinfo=paris)
    trigger = Every(3600, first, "Europe/Paris")
    assert trigger.next(first) == first.replace(fold=1).astimezone(UTC)
    assert trigger.count(first, first.replace(fold=1)) == 1


def test_seconds_are_counted_over_centuries():
    assert Every(1).count(START, START + timedelta(days=100_000)) == 8_640_000_000


def test_slots_are_whole_milliseconds():
    ragged = START + timedelta(microseconds=1999)
    assert Once(ragged).at == Every(1, ragged).next(START) == START + timedelta(milliseconds=1)
    assert Every(1.0004).interval == timedelta(seconds=1)


@pytest.mark.parametrize(
    "interval", [0, 0.999, -5, math.nan, math.inf, 10**400, True, "5m", None]
)
def test_interval_that_is_not_a_second_or_more_is_refused(interval):
    with pytest.raises(TriggerError, match="interval"):
        Every(interval)


def test_once_has_exactly_one_slot():
    trigger = Once(START)
    assert (trigger.next(START - TICK), trigger.next(START)) == (START, None)
    assert (trigger.previous(START - TICK), trigger.previous(START)) == (None, START)
    assert (trigger.count(START - TICK, START), trigger.count(START, START + TICK)) == (1, 0)


def test_naive_anchor_is_refused():
    for build in (Once, lambda start: Every(60, start)):
        with pytest.raises(TriggerError, match="naive"):
            build(START.replace(tzinfo=None))


def test_description_names_the_start_in_the_triggers_zone():
    english = Every(1800, START, "Europe/Paris").describe()
    assert english == "Every 30 minutes, starting at 01:20 on 2026-03-29 (Europe/Paris)"
