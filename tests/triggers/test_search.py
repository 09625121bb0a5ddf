"""The search against two oracles that share no code with it."""

from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost.triggers import Cron, EveryDays, TriggerError, trigger_from_json

MINUTE = timedelta(minutes=1)
REACH = 3 * 1440

CLOCK_CHANGES = [
    ("Europe/Paris", "2026-03-29T01:00Z"),
    ("Europe/Paris", "2026-10-25T01:00Z"),
    ("Europe/Dublin", "2026-10-25T01:00Z"),  # Winter is its daylight saving time.
    ("America/New_York", "2124-03-12T07:00Z"),  # Beyond the table of transitions.
    ("Australia/Lord_Howe", "2019-10-05T15:30Z"),  # Half an hour.
    ("Australia/Lord_Howe", "2019-04-06T15:00Z"),
    ("Antarctica/Troll", "2026-03-29T01:00Z"),  # Two hours.
    ("Antarctica/Troll", "2026-10-25T01:00Z"),
    ("America/Sao_Paulo", "2018-11-04T03:00Z"),  # No midnight.
    ("America/Sao_Paulo", "2019-02-17T02:00Z"),  # Back from midnight.
    ("America/St_Johns", "2006-10-29T02:31Z"),  # Back from 00:01 into the day before.
    ("Asia/Kathmandu", "1985-12-31T18:30Z"),  # The first 15 minutes of a year.
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # A whole day.
    ("Pacific/Kiritimati", "1994-12-31T10:00Z"),  # The last day of a year.
    ("Pacific/Kwajalein", "1969-09-30T13:00Z"),  # Back by 23 hours.
]


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


@cache
def ticks(zone, change):
    """Each minute around a change: the instant, the wall time if new, and any times jumped over."""
    start = datetime.fromisoformat(change) - REACH * MINUTE
    shown = (start - MINUTE).astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    result = []
    for step in range(2 * REACH):
        instant = start + step * MINUTE
        wall = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        jumped = [shown + n * MINUTE for n in range(1, (wall - shown) // MINUTE)]
        result.append((instant, wall if wall > shown else None, jumped))
        shown = max(shown, wall)
    assert result[REACH][1] is None or result[REACH][2], "the clocks do not change here"
    return result


def check_against_walk(trigger, matches, zone, change, offsets):
    shift = trigger.skipped_time == "shift"
    walk = ticks(zone, change)
    slots = [
        instant
        for instant, wall, jumped in walk
        if (wall and matches(wall)) or (shift and any(map(matches, jumped)))
    ]
    first, middle, last = walk[0][0], walk[REACH][0], walk[-1][0]
    probes = [middle + timedelta(seconds=offset) for offset in (-0.001, 0, 0.001, *offsets)]
    near = bisect_right(slots, middle)
    probes += slots[max(near - 2, 0) : near + 2]
    for probe in probes:
        index = bisect_right(slots, probe)
        for given_as in (probe, probe.astimezone(trigger.zone)):
            following, preceding = trigger.next(given_as), trigger.previous(given_as)
            if index < len(slots):
                assert following == slots[index]
            else:
                assert following is None or following > last
            if index:
                assert preceding == slots[index - 1]
            else:
                assert preceding is None or preceding < first
        for other in probes:
            expected = max(bisect_right(slots, other) - index, 0)
            local = [instant.astimezone(trigger.zone) for instant in (probe, other)]
            assert trigger.count(probe, other) == trigger.count(*local) == expected
    lost = [] if shift else [wall for _, _, jumped in walk for wall in jumped if matches(wall)]
    assert trigger.skipped_times(first, last) == lost


def subsets(size, *favourites):
    values = st.sampled_from(favourites) | st.integers(0, size - 1)
    return st.just(set(range(size))) | st.sets(values, min_size=1, max_size=5)


OFFSETS = st.lists(
    st.integers(-7500, 7500) | st.integers(-100_000, 100_000), min_size=3, max_size=5
)


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@seeded(25)
@given(
    minutes=subsets(60, 0, 1, 15, 30, 59),
    hours=subsets(24, 0, 1, 2, 3, 23),
    weekdays=subsets(7, 0, 5, 6),
    mode=st.sampled_from(["skip", "shift"]),
    offsets=OFFSETS,
)
def test_cron_agrees_with_a_walk_across_a_clock_change(
    zone, change, minutes, hours, weekdays, mode, offsets
):
    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and wall.isoweekday() % 7 in weekdays

    fields = [",".join(map(str, values)) for values in (minutes, hours, weekdays)]
    trigger = Cron("{} {} * * {}".format(*fields), zone, mode)
    check_against_walk(trigger, matches, zone, change, offsets)


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@seeded(8)
@given(
    days=st.integers(1, 3),
    lead=st.integers(-1, 40),
    at=st.sampled_from([(0, 0), (0, 10), (2, 0), (2, 30), (3, 0), (23, 30)]),
    offsets=OFFSETS,
)
def test_cycle_of_days_agrees_with_a_walk_across_a_clock_change(
    zone, change, days, lead, at, offsets
):
    start = date.fromisoformat(change[:10]) - timedelta(lead)

    def matches(wall):
        elapsed = (wall.date() - start).days
        return (wall.hour, wall.minute) == at and elapsed >= 0 and elapsed % days == 0

    trigger = EveryDays(days, "{}:{:02}".format(*at), start, zone)
    check_against_walk(trigger, matches, zone, change, offsets)


def field(low, high, names=()):
    value = st.integers(low, high)
    step = st.integers(1, high - low)
    # cronsim reads "5-5/2" as "5/2", so ranges here have two different ends.
    span = st.lists(value, min_size=2, max_size=2, unique=True).map(sorted)
    term = st.one_of(
        value.map(str),
        st.sampled_from(["*", *names]),
        st.builds("*/{}".format, step),
        st.builds("{}/{}".format, value, step),
        st.builds("{0[0]}-{0[1]}".format, span),
        st.builds("{0[0]}-{0[1]}/{1}".format, span, step),
    )
    return st.just("*") | st.lists(term, min_size=1, max_size=3).map(",".join)


EXPRESSIONS = st.tuples(
    field(0, 59),
    field(0, 23),
    field(1, 31),
    field(1, 12, ["JAN", "feb", "Dec"]),
    field(0, 7, ["SUN", "wed", "Sat"]),
).map(" ".join)
INSTANTS = st.datetimes(
    datetime.min.replace(1990), datetime.min.replace(2410), timezones=st.just(UTC)
)


@seeded(400)
@given(EXPRESSIONS, INSTANTS)
def test_cron_agrees_with_cronsim_in_utc(expression, after):
    try:
        oracle = CronSim(expression, after)
    except CronSimError:
        return  # It refuses 30 February even when a weekday makes the rule fire.
    slots = [next(oracle) for _ in range(6)]
    written = Cron(expression)
    stored = trigger_from_json(written.to_json())
    assert stored == written and stored.to_json() == written.to_json()
    assert stored.describe() == written.describe()
    for trigger in (written, stored):
        assert [trigger.next(instant) for instant in [after, *slots[:-1]]] == slots
        assert [trigger.previous(slot) for slot in slots] == slots
        assert [trigger.previous(slot - MINUTE / 60) for slot in slots[1:]] == slots[:-1]
        assert [trigger.count(after, slot) for slot in slots] == [1, 2, 3, 4, 5, 6]


@seeded(300)
@given(st.lists(st.text("0123456789*/,-?#LWsun²", min_size=1, max_size=4), min_size=5, max_size=5))
def test_malformed_field_raises_only_trigger_error(fields):
    for position, text in enumerate(fields):
        expression = " ".join(text if index == position else "*" for index in range(5))
        try:
            trigger = Cron(expression)
        except TriggerError as error:
            assert expression in str(error)
        else:
            assert trigger.next(datetime(2026, 1, 1, tzinfo=UTC))


@pytest.mark.parametrize("mode", ["skip", "shift"])
@pytest.mark.parametrize("zone", ["Europe/Paris", "Africa/Casablanca", "Africa/Monrovia"])
def test_count_over_decades_equals_the_slots_visited(zone, mode):
    trigger = Cron("30 0,2 * * 0,5", zone, mode)
    after, until = datetime(1970, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, tzinfo=UTC)
    slot, visited = after, 0
    while (slot := trigger.next(slot)) <= until:
        visited += 1
    assert trigger.count(after, until) == visited


def test_every_minute_for_a_century_loses_one_repeated_hour_a_year():
    after, until = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
    minutes = (until - after) // MINUTE
    assert Cron("* * * * *").count(after, until) == minutes
    assert Cron("* * * * *", "Europe/Paris").count(after, until) == minutes - 100 * 60


def test_rule_that_always_falls_in_the_gap_has_no_next_slot():
    after = datetime(2026, 1, 1, tzinfo=UTC)
    assert Cron("* 2 25-31 3 */7", "Europe/Paris").next(after) is None
    shifted = Cron("* 2 25-31 3 */7", "Europe/Paris", "shift")
    assert shifted.next(after) == datetime(2026, 3, 29, 1, tzinfo=UTC)


def test_argument_inside_a_gap_means_the_instant_that_python_gives_it():
    trigger = Cron("*/15 * * * *", "Europe/Paris")
    imaginary = datetime(2026, 3, 29, 2, 30, tzinfo=trigger.zone)
    assert trigger.next(imaginary) == datetime(2026, 3, 29, 1, 45, tzinfo=UTC)
