from outpost import Cron, Schedule
from outpost.operations.gauges import MAX_SCHEDULE_LABELS, schedule_gauges
from outpost.operations.overview import Overview
from outpost.store import definitions, keys


def test_the_cap_on_labels_never_hides_an_overdue_schedule(store):
    leap_day = Cron("0 0 29 2 *")
    healthy = [Schedule(f"a-{n}", leap_day, "noop") for n in range(MAX_SCHEDULE_LABELS + 5)]
    definitions.put(store, healthy)
    late = Schedule("z-late", Cron("* * * * *"), "noop")
    definitions.put(store, [late], since=store.time() - 600_000)
    found = {each.name: each.samples for each in schedule_gauges(Overview(store), True)}
    overdue = {s.labels["schedule"]: s.value for s in found["outpost_schedule_overdue_seconds"]}
    assert len(overdue) == MAX_SCHEDULE_LABELS
    assert overdue["z-late"] > 500
    assert found["outpost_schedules_unlisted"][0].value == 6


def test_a_failing_schedule_stays_failing_among_many_that_are_overdue(store):
    names = [*(f"a-{n}" for n in range(MAX_SCHEDULE_LABELS + 5)), "z-broken"]
    late = [Schedule(name, Cron("* * * * *"), "noop") for name in names]
    definitions.put(store, late, since=store.time() - 600_000)
    store.call("HSET", keys.TROUBLE, "z-broken", f"failed {store.time()}")
    found = {each.name: each.samples for each in schedule_gauges(Overview(store), True)}
    failing = [s.labels["schedule"] for s in found["outpost_schedule_failing"] if s.value]
    assert failing == ["z-broken"]
    assert all(s.value > 500 for s in found["outpost_schedule_overdue_seconds"])
    counts = {s.labels["state"]: s.value for s in found["outpost_schedules"]}
    assert (counts["failing"], counts["overdue"], counts["ok"]) == (1, len(names), 0)
