import json
from datetime import timedelta

import pytest

from outpost import Cron, InvalidInput, NotFound, Once, Schedule
from outpost.operations import detail, fleet
from outpost.operations.json_form import dumps, to_json
from outpost.operations.overview import Overview
from outpost.store import definitions, keys
from tests.operations.conftest import START
from tests.operations.work import breaks, hourly, works


def standing(overview, **query):
    return {each.name: (each.state, each.health) for each in overview.page(**query).items}


def names(page):
    return [each.name for each in page.items]


def test_each_state_and_health_is_told_apart(box, db):
    once = Schedule("once", Once(START + timedelta(minutes=5)), "works")
    box.add(works, breaks, hourly("fine"), hourly("bad", "breaks"), hourly("off"), once)
    definitions.introduce(db, hourly("old"))
    box.run()
    box.queue.disable("off")
    box.advance(hours=2)

    assert standing(Overview(db)) == {
        "bad": ("active", "failing"),
        "fine": ("active", "ok"),
        "off": ("disabled", "ok"),
        "old": ("retired", "ok"),
        "once": ("ended", "ok"),
    }
    [fine] = Overview(db).page(prefix="fine").items
    assert fine.recent == ("success", "success")
    assert fine.last_success == fine.last.slot == START + timedelta(minutes=90)
    assert fine.next_slot == START + timedelta(minutes=150)


def test_a_dead_scheduler_shows_as_overdue_and_then_as_missed(box, db):
    box.add(works, hourly("a"), hourly("off", enabled=False))
    box.run()
    overview = Overview(db)
    assert standing(overview)["a"] == ("active", "ok")

    box.clock.advance(hours=2)
    [late] = overview.page(health="overdue").items
    assert (late.name, late.overdue_seconds) == ("a", 90 * 60)
    assert late.next_slot > box.clock()

    box.run()
    assert standing(overview)["a"] == ("active", "missed")
    box.advance(hours=1)
    assert standing(overview)["a"] == ("active", "ok")


def test_a_slot_that_failed_to_publish_is_failing_and_not_overdue(box, db):
    box.add(hourly("a", input=lambda slot: 1 / 0))
    box.run()
    box.clock.advance(minutes=30)
    with pytest.raises(ZeroDivisionError):
        box.run()
    box.clock.advance(minutes=5)

    assert standing(Overview(db)) == {"a": ("active", "failing")}


def test_the_cache_follows_edits_and_reads_only_what_changed(box, db, monkeypatch):
    stored, overview = box.queue.schedules, Overview(db)
    stored.sync("t.", [hourly(f"t.{n}") for n in (1, 3, 5)])
    overview.page()
    stored.put(hourly("t.2"))
    stored.put(Schedule("t.3", Cron("0 4 * * *"), "works"))
    stored.remove("t.5")
    asked, read = [], definitions.read
    monkeypatch.setattr(definitions, "read", lambda s, some: asked.extend(some) or read(s, some))

    page = overview.page()

    assert names(page) == ["t.1", "t.2", "t.3"]
    assert "04:00" in page.items[2].when
    assert sorted(asked) == ["t.2", "t.3", "t.5"]


def test_the_cache_notices_an_emptied_redis(box, db):
    box.queue.schedules.put(hourly("before"))
    box.run()
    overview = Overview(db)
    overview.page()
    db.call("FLUSHALL")
    box.queue.schedules.put(hourly("after"))

    assert names(overview.page()) == ["after"]


def test_filters_and_pages_put_trouble_first(box, db):
    box.add(works, breaks)
    schedules = [hourly(f"t.{n}", description=f"Tenant Größe {n}") for n in range(5)]
    box.add(*schedules, hourly("z", "breaks", domain="fleet"))
    box.advance(hours=1)
    overview = Overview(db)

    first = overview.page(troubled_first=True, limit=4)
    rest = overview.page(troubled_first=True, limit=4, offset=first.next_offset)
    assert names(first) + names(rest) == ["z", "t.0", "t.1", "t.2", "t.3", "t.4"]
    assert (first.total, rest.next_offset) == (6, None)
    assert names(overview.page(domain="fleet")) == names(overview.page(health="troubled")) == ["z"]
    assert names(overview.page(search="GRÖSSE 3")) == ["t.3"]
    assert overview.tally().domains == {"default": 5, "fleet": 1}
    with pytest.raises(InvalidInput, match='Did you mean "disabled"'):
        overview.page(state="disabeld")
    with pytest.raises(InvalidInput, match="offset -1"):
        overview.page(offset=-1)


@pytest.mark.parametrize("damage", [lambda text: b"\xff", lambda text: text[:-1] + b',"new":1}'])
def test_an_unreadable_definition_is_shown_and_hides_no_other(box, db, damage):
    box.queue.schedules.sync("", [hourly("a"), hourly("b")])
    db.call("HSET", keys.DEFINITIONS, "b", damage(db.call("HGET", keys.DEFINITIONS, "b")))

    assert standing(Overview(db)) == {"a": ("active", "ok"), "b": ("unreadable", "failing")}
    assert "cannot be read" in detail.show(db, "b", domain="default").when


def test_long_tracebacks_do_not_cut_an_overview_short(box, db):
    box.add(breaks, *(hourly(f"t.{n:02}", "breaks", input="x" * 9000) for n in range(30)))
    box.advance(hours=6)

    assert [each.recent for each in Overview(db).page().items] == [("failed",) * 6] * 30


def test_statistics_count_for_life_and_no_url_is_shown(box, db):
    urls = {"alerts": ["json://127.0.0.1/s3cret"], "ping_url": "http://127.0.0.1/s3cret"}
    box.add(works, hourly("a", keep=2, max_late_ms=float("inf"), **urls))
    box.advance(hours=3)

    found = detail.show(db, "a")

    assert (found.statistics.totals["success"], found.statistics.entries) == (3, 2)
    assert (found.policies.alerts, found.policies.ping) == (1, True)
    assert "s3cret" not in dumps(found) + repr(found) + dumps(Overview(db).page())
    assert json.loads(dumps(found), parse_constant=pytest.fail)["policies"]["maxLateMs"] == "inf"


def test_json_keys_are_camel_case_except_in_the_users_data(box):
    box.add(works, hourly("a"))
    [entry] = to_json(box.advance(hours=1))

    assert entry["lastSlot"] == "2026-03-02T10:00:00.000Z"
    assert (entry["result"], entry["duration"]) == ({"snake_case": 10}, 0)


def test_a_wrong_name_or_domain_says_what_is_right(box, db):
    box.queue.schedules.put(hourly("nightly"))
    with pytest.raises(NotFound, match='Did you mean "nightly"'):
        detail.show(db, "nihgtly")
    with pytest.raises(NotFound, match='in the domain "default"'):
        detail.show(db, "nightly", domain="fleet")


def test_queues_report_depth_age_and_delayed_jobs(box, db):
    box.queue.publish(id="now", handler="works", queue="mail")
    for n in range(2):
        box.queue.publish(id=f"later-{n}", handler="works", at=START + timedelta(days=1))
    box.clock.advance(42)

    found = [(q.name, q.depth, q.oldest_seconds, q.delayed) for q in fleet.queues(db)]

    assert found == [("mail", 1, 42, 0), ("outpost", 0, None, 2)]


def test_the_cache_sees_a_scheduler_take_up_a_schedule_that_only_ran_by_hand(box, db):
    overview = Overview(db)
    box.run()
    box.queue.trigger(hourly("a"))
    assert standing(overview) == {"a": ("retired", "ok")}

    box.add(works, hourly("a"))
    box.run()

    assert standing(overview) == {"a": ("active", "ok")}
