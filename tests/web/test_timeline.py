from datetime import UTC, datetime, timedelta

from outpost import Cron, Once, Schedule
from outpost.operations.overview import Overview
from outpost.store import definitions, keys
from outpost.web.timeline import Timeline

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def test_the_timeline_follows_the_clock_and_the_switches(store, monkeypatch):
    rules = {"a": Cron("5,20 12 * * *"), "b": Cron("5,20 12 * * *"), "c": Cron("10 12,13 * * *")}
    rules["d"] = Once(NOON + timedelta(hours=2))
    noon = int(NOON.timestamp() * 1000)
    definitions.put(store, [Schedule(n, rule, "noop") for n, rule in rules.items()], since=noon)
    overview, timeline = Overview(store), Timeline()

    def due(minute):
        monkeypatch.setattr(store, "time", lambda: noon + minute * 60_000)
        reading = overview.read()
        return timeline.load(reading, reading.tally()).due[:5]

    assert due(1) == [3, 0, 1, 0, 1]
    assert due(10) == [2, 0, 1, 0, 1]
    definitions.set_enabled(store, "a", False)
    assert due(11) == [1, 0, 1, 0, 1]
    assert due(31) == [0, 1, 0, 1, 0]


def test_a_schedule_has_ended_as_soon_as_its_last_slot_is_settled(store, monkeypatch):
    noon = int(NOON.timestamp() * 1000)
    definitions.put(store, [Schedule("once", Once(NOON), "noop")], since=noon - 1000)
    overview = Overview(store)
    monkeypatch.setattr(store, "time", lambda: noon + 1)
    assert overview.tally().states["active"] == 1
    store.call("HSET", keys.CURSORS, "once", noon)
    assert overview.tally().states["ended"] == 1
