"""What holds for every kind of trigger."""

import copy
import doctest
import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path

import pytest

from outpost.triggers import (
    Calendar,
    Cron,
    Every,
    EveryDays,
    Once,
    TriggerError,
    load_zone,
    parse_trigger,
    trigger_from_json,
)

NOW = datetime(2026, 5, 4, 3, 2, 1, 500_000, tzinfo=UTC)
ZONE = "America/Denver"
STORED = {
    Cron("0 2 * * MON-FRI", ZONE): {
        "kind": "cron",
        "expression": "0 2 * * 1-5",
        "skipped_time": "skip",
    },
    Every(90.5, NOW, ZONE): {
        "kind": "every",
        "interval_ms": 90_500,
        "start": "2026-05-04T03:02:01.500Z",
    },
    Once(NOW, ZONE): {"kind": "once", "at": "2026-05-04T03:02:01.500Z"},
    Calendar("Monthly on 31 at 11pm", ZONE): {
        "kind": "calendar",
        "phrase": "monthly on last at 23:00",
    },
    EveryDays(90, "6am", date(2026, 1, 2), ZONE): {
        "kind": "every_days",
        "days": 90,
        "at": "06:00",
        "start": "2026-01-02",
    },
}
each_kind = pytest.mark.parametrize("trigger", STORED, ids=lambda trigger: type(trigger).__name__)


@each_kind
def test_stored_format_does_not_change(trigger):
    stored = STORED[trigger] | {"time_zone": ZONE}
    assert json.loads(json.dumps(trigger.to_json())) == stored
    assert trigger_from_json(stored) == trigger
    assert trigger_from_json(stored).zone is load_zone(ZONE)


@each_kind
def test_damaged_json_is_a_trigger_error(trigger):
    stored = trigger.to_json()
    damaged = [None, [], "cron", {}, stored | {"jitter": 1}]
    for key in stored:
        damaged.append({other: value for other, value in stored.items() if other != key})
        damaged += [stored | {key: junk} for junk in ("junk", "", [], {}, -1, True, 10**400)]
    for data in damaged:
        with pytest.raises(TriggerError):
            trigger_from_json(data)


@each_kind
def test_trigger_is_an_immutable_value(trigger):
    assert {copy.deepcopy(trigger), pickle.loads(pickle.dumps(trigger))} == {trigger}
    assert not hasattr(trigger, "__dict__")
    with pytest.raises(AttributeError, match="immutable"):
        trigger.zone = UTC
    with pytest.raises(AttributeError, match="immutable"):
        del trigger.zone


@each_kind
def test_naive_datetime_is_refused_by_every_method(trigger):
    naive = NOW.replace(tzinfo=None)
    calls = [(trigger.next, naive), (trigger.previous, naive)]
    for method in (trigger.count, trigger.skipped_times):
        calls += [(method, naive, NOW), (method, NOW, naive)]
    for method, *arguments in calls:
        with pytest.raises(ValueError, match="naive"):
            method(*arguments)


@each_kind
def test_slots_are_in_utc_whatever_the_zone_of_the_argument(trigger):
    local = NOW.astimezone(trigger.zone)
    assert trigger.next(local - timedelta(1)).tzinfo is UTC
    assert trigger.previous(local).tzinfo is UTC


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Adak", "Etc/GMT+12"])
@pytest.mark.parametrize(
    "text", ["* * * * *", "@yearly", "daily at 23:59", "every 1 day", "every 1s"]
)
@pytest.mark.parametrize("offset", [0, -23, 23])
def test_ends_of_the_calendar_do_not_overflow(text, zone, offset):
    trigger = parse_trigger(text, zone)
    given_in = timezone(timedelta(hours=offset))
    first, last = (edge.replace(tzinfo=given_in) for edge in (datetime.min, datetime.max))
    if offset <= 0:
        assert trigger.next(last) is None
    if offset >= 0:
        assert (trigger.previous(first) or first) == first
    assert first < trigger.next(first) < trigger.previous(last) <= last
    assert trigger.count(last - timedelta(800), last) > 0
    assert trigger.count(first, first + timedelta(800)) >= 0


def test_import_loads_neither_croniter_nor_the_rest_of_outpost():
    code = "import sys, outpost.triggers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"croniter", "redis", "pydantic", "outpost.store"} & set(loaded)


def test_reference_page_example_gives_the_output_it_shows():
    page = Path(__file__).parents[2] / "docs" / "reference" / "triggers.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted and not failed
