"""Several releases of the same schedules, alive at once."""

import json
import random
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest

from outpost import Cron, Every, RqCall, Schedule
from outpost.model.definition import dump_definition, dump_slots
from outpost.model.instants import to_ms
from outpost.scheduler.catalog import Catalog
from outpost.store import definitions, history, publishing, survey
from outpost.store.offers import slot_offer
from outpost.store.replicas import heartbeat
from tests.support.engine import Replica, at, claim, outcomes, queued, queued_times
from tests.support.waiting import eventually


def daily(hour, **fields):
    return Schedule("s", Cron(f"0 {hour} * * *"), "h", **fields)


def minutely(**fields):
    return Schedule("s", Cron("* * * * *"), "h", **fields)


def advance(replicas, *times):
    for time in times:
        for replica in replicas:
            replica.to(time)


def give_up_on(store, replica):
    """Do to a silent replica what the others do once its lifetime has passed."""
    store.call("HDEL", "outpost:replicas", replica.publisher.name)


def is_disabled(store):
    return "s" in survey.flags(store).disabled


def inputs(store):
    return [json.loads(job.input) for job in iter(lambda: claim(store), None)]


def test_an_old_pod_that_restarts_does_not_enable_what_the_new_release_disabled(store):
    Replica(store, [daily(2)], "01:00").publisher.close()
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    old = Replica(store, [daily(2)], "01:20")
    assert is_disabled(store)
    advance([old, new], "02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_a_time_that_moves_in_a_rollout_runs_only_at_the_new_one(store, before, after):
    replicas = [Replica(store, [daily(before)], "01:00"), Replica(store, [daily(after)], "01:10")]
    advance(replicas, "02:00", "03:00", "2041-03-06T02:00", "2041-03-06T03:00")
    assert outcomes(store, "s") == [(f"0{after}:00:00", "queued")] * 2


def test_a_rollback_takes_effect_when_the_last_replica_of_the_later_release_stops(store):
    Replica(store, [daily(4)], "01:00").publisher.close()
    later = [Replica(store, [daily(3, enabled=False)], "01:10") for _ in range(2)]
    earlier = Replica(store, [daily(4)], "01:20")
    later[0].publisher.close()
    earlier.to("01:30")
    assert is_disabled(store)
    later[1].publisher.close()
    earlier.to("01:40", "03:00", "04:00")
    assert outcomes(store, "s") == [("04:00:00", "queued")]


def test_of_three_versions_the_middle_one_takes_over_from_the_latest(store):
    first, second, third = (
        Replica(store, [minutely(input=n, enabled=n > 1)], f"10:00:{n}0", max_late_ms=5000)
        for n in (1, 2, 3)
    )
    advance([first, second, third], "10:01")
    third.publisher.close()
    first.to("10:01:10")
    assert not is_disabled(store)
    advance([first, second], "10:01:20", "10:02")
    assert inputs(store) == [3, 2]
    assert first.failures == second.failures == third.failures == []


def test_a_slot_that_falls_due_while_a_killed_winner_seems_alive_is_published_late(store):
    old, new = Replica(store, [daily(2)], "01:00"), Replica(store, [daily(3)], "01:10")
    advance([old, new], "01:59:55")
    old.to("02:00:00")
    assert queued(store) == []
    give_up_on(store, new)
    old.to("02:00:10")
    assert outcomes(store, "s") == [("02:00:00", "queued")]


def test_but_not_one_from_before_the_winner_stopped(store):
    old, new = Replica(store, [daily(2)], "01:00"), Replica(store, [daily(3)], "01:10")
    advance([old, new], "02:00:05")
    new.publisher.close()
    old.to("02:00:06", "02:00:30")
    assert outcomes(store, "s") == []


def test_a_frozen_winner_wins_again_when_it_thaws(store):
    old, new = Replica(store, [daily(2)], "01:00"), Replica(store, [daily(3)], "01:10")
    give_up_on(store, new)
    old.to("01:20")
    advance([new, old], "01:30", "02:00", "03:00")
    assert outcomes(store, "s") == [("03:00:00", "queued")]


def test_a_release_that_comes_and_goes_between_two_heartbeats_does_not_keep_the_schedule(store):
    old, new = Replica(store, [daily(2)], "01:00"), Replica(store, [daily(3)], "01:10")
    catalog = old.publisher._catalog
    catalog.follow_changes()
    catalog.read_some()
    assert catalog.declared.outranked == {"s"}
    new.publisher.close()
    old.to("01:11", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "queued")]


def test_nor_does_one_that_comes_and_goes_while_a_replica_is_starting(store, monkeypatch):
    register = Catalog.register

    def register_beside_a_brief_release(catalog):
        monkeypatch.setattr(Catalog, "register", register)
        register(catalog)
        Replica(store, [daily(3)], "01:00").publisher.close()

    monkeypatch.setattr(Catalog, "register", register_beside_a_brief_release)
    Replica(store, [daily(2)], "01:00").to("01:10", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "queued")]


def scaled(factor, slot):
    return int(slot.minute * factor)


def closure_over(settings):
    return lambda slot: [settings[key] for key in settings][0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda slot: 1, lambda slot: 2),
        (partial(scaled, 1), partial(scaled, 2)),
        (closure_over({"n": 1}), closure_over({"n": 2})),
        (partial(scaled, Decimal(1)), partial(scaled, Decimal(2))),
        (1, lambda slot: 2),
    ],
)
def test_a_changed_function_is_a_new_version(store, before, after):
    old, new = (
        Replica(store, [minutely(input=each)], "10:00:30", max_late_ms=5000)
        for each in (before, after)
    )
    advance([old, new], "10:01")
    assert (inputs(store), old.failures, new.failures) == ([2], [], [])


def test_so_are_the_changed_arguments_of_an_rq_call(store):
    old, new = (
        Replica(store, [Schedule("s", Cron("0 2 * * *"), RqCall("app.f", args=[n]))], "01:00")
        for n in (1, 2)
    )
    advance([old, new], "02:00")
    assert (len(queued(store, "default")), old.failures, new.failures) == (1, [], [])


def test_the_same_functions_are_one_version_in_every_process(project):
    project.write(
        "jobs.py",
        """
        import json, os, re
        from outpost import Every, Schedule
        from outpost.model.version import Versions

        re.compile(str(os.getpid()))
        REGIONS = {name: {"a", "b", name} for name in {"north", "south", "east", "west"}}
        REGIONS["all"] = REGIONS

        def build(slot, helpers=(json.dumps, re.sub, object())):
            return [REGIONS[name] for name in REGIONS if name in {"north", "east"}] or build(slot)

        print(Versions().id_of(Schedule("s", Every(1), "h", input=build), "", ""))
        """,
    )
    command = [sys.executable, project.folder / "jobs.py"]
    assert len({subprocess.check_output(command) for _ in range(3)}) == 1


def test_an_operators_switch_survives_a_rollout_and_its_rollback(store):
    old = Replica(store, [daily(2)], "01:00")
    definitions.set_enabled(store, "s", False, to_ms(at("01:05")))
    new = Replica(store, [daily(3)], "01:10")
    new.publisher.close()
    old.to("01:20", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


@pytest.mark.parametrize("new_is_enabled", [True, False])
@pytest.mark.parametrize("disabled_while", ["up", "down"])
def test_a_crash_looping_release_does_not_undo_an_operators_disable(
    store, new_is_enabled, disabled_while
):
    old = Replica(store, [daily(2, enabled=not new_is_enabled)], "01:00")
    for minute in range(10, 40, 10):
        new = Replica(store, [daily(2, enabled=new_is_enabled)], f"01:{minute}")
        old.to(f"01:{minute + 1}")
        if (minute, disabled_while) == (10, "up"):
            definitions.set_enabled(store, "s", False, to_ms(old.now))
        assert minute == 10 or is_disabled(store)
        give_up_on(store, new)
        old.to(f"01:{minute + 2}")
        if (minute, disabled_while) == (10, "down"):
            definitions.set_enabled(store, "s", False, to_ms(old.now))
        assert is_disabled(store)
    old.to("02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_a_release_that_agrees_with_an_operators_disable_does_not_take_it_along(store, ending):
    old = Replica(store, [daily(2)], "01:00")
    definitions.set_enabled(store, "s", False, to_ms(at("01:05")))
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    old.to("01:11")
    new.publisher.close() if ending == "stopped" else give_up_on(store, new)
    old.to("01:20", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


@pytest.mark.parametrize("side_by_side", [True, False])
def test_a_release_that_changes_enabled_still_ends_an_operators_disable(store, side_by_side):
    Replica(store, [daily(2)], "01:00").publisher.close()
    off = Replica(store, [daily(2, enabled=False)], "01:10")
    definitions.set_enabled(store, "s", False, to_ms(at("01:15")))
    if not side_by_side:
        off.publisher.close()
    Replica(store, [daily(3 if side_by_side else 2)], "01:20")
    assert not is_disabled(store)


def test_a_full_redis_does_not_stop_a_rollback(store, redis):
    old, new = Replica(store, [daily(2)], "01:00"), Replica(store, [daily(3)], "01:10")
    old.to("01:20")
    redis.config_set("maxmemory", 1)
    new.publisher.close()
    old.to("01:30")
    assert old.publisher.health.ready
    old.to("02:00")
    assert outcomes(store, "s") == [("02:00:00", "failed")]


def test_an_emptied_redis_learns_the_order_of_the_versions_again(store, redis):
    old = Replica(store, [daily(2)], "01:00")
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    for order in ([old, new], [new, old]):
        advance([old, new], "01:59")
        redis.flushall()
        advance(order, "02:00:01", "02:00:02")
        assert (is_disabled(store), queued(store)) == (True, [])


def test_and_also_if_both_replicas_send_a_heartbeat_before_either_declares(store, redis):
    old = Replica(store, [daily(2)], "01:00")
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    advance([old, new], "01:20")
    redis.flushall()
    heartbeat(store, old.publisher.name, old.publisher._catalog.declared.roster, 0, 1, 0)
    advance([new, old], "01:30", "01:31")
    for each in (old, new):
        each.publisher._catalog.declared._recovering_until = 0
    advance([old, new], "01:40", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


def test_and_also_if_the_winner_has_declared_before_it_noticed_the_loss(store, redis):
    old = Replica(store, [daily(2)], "01:00")
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    advance([old, new], "01:20")
    redis.flushall()
    new.publisher._catalog.register()
    heartbeat(store, old.publisher.name, old.publisher._catalog.declared.roster, 0, 1, 0)
    advance([new, old], "01:30", "01:31")
    for each in (old, new):
        each.publisher._catalog.declared._recovering_until = 0
    advance([old, new], "01:40", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "skipped")]


def test_versions_that_nobody_declares_do_not_pile_up(store, redis):
    oldest = Replica(store, [daily(2, input=0)], "01:00")
    for number in range(1, 40):
        Replica(store, [daily(2, input=number)], "01:00").publisher.close()
    assert len(redis.hget("outpost:versions", "s").splitlines()) == 20
    oldest.to("01:10", "02:00")
    assert inputs(store) == [0]


@pytest.mark.parametrize("seed", range(12))
def test_in_any_order_of_starts_and_stops_each_slot_is_the_winners_and_has_one_outcome(store, seed):
    chance = random.Random(seed)
    releases = [
        Schedule("s", Every(60 * chance.randint(1, 3)), "h", input=n, enabled=chance.random() < 0.8)
        for n in range(4)
    ]
    seen, live, now, due = [], [], at("10:00"), {}
    for _ in range(25):
        time = f"{now + timedelta(seconds=30):%H:%M:%S}"
        advance([replica for _, replica in live], time)
        if len(live) > 1 and chance.random() < 0.5:
            _, replica = live.pop(chance.randrange(len(live)))
            chance.choice([replica.publisher.close, partial(give_up_on, store, replica)])()
        else:
            release = chance.choice(releases)
            seen += [release] * (release not in seen)
            live.append((release, Replica(store, [release], time, max_late_ms=5000)))
        chance.shuffle(live)
        now += timedelta(minutes=1)
        advance([replica for _, replica in live], time, f"{now:%H:%M:%S}")
        winner = max((release for release, _ in live), key=seen.index)
        if winner.when.previous(now) == now:
            due[now] = winner

    assert inputs(store) == [each.input for each in due.values() if each.enabled]
    entries = history.entries(store, "s")
    assert sum(each.count for each in entries) == len(due)
    assert {each.slot for each in entries if each.job_id} == {s for s in due if due[s].enabled}


def test_real_schedulers_hand_over_when_the_later_release_stops(project, store):
    for module in ("one", "two"):
        schedule = f"Schedule('s', Every(1), 'h', input='{module}')"
        project.write(f"{module}.py", f"from outpost import *\nschedules = [{schedule}]")
    project.start("scheduler", "one").await_event("scheduler_started")
    later = project.start("scheduler", "two")
    later.await_event("scheduler_started")
    restarted = project.start("scheduler", "one")
    restarted.await_event("scheduler_started")
    inputs(store)
    eventually(lambda: len(queued(store)) >= 3)
    assert set(inputs(store)) == {"two"}
    later.stop()
    eventually(lambda: "one" in inputs(store))


class Unranked:
    """What a replica of outpost 0.1 does to Redis."""

    def __init__(self, store, schedule, time):
        self.store, self.schedule, now = store, schedule, to_ms(at(time))
        beat = {"started": now, "schedules": 1, "roster": "0.1", "seen": store.time()}
        store.call("HSET", "outpost:replicas", "old", json.dumps(beat))
        store.call("SADD", "outpost:roster:0.1", "s")
        old = store.call("HGET", "outpost:definitions", "s") or b""
        store.call("HSET", "outpost:definitions", "s", dump_definition(schedule, "code"))
        store.call("HSETNX", "outpost:cursors", "s", now - 1)
        held = (store.call("HGET", "outpost:since", "s") or b"").decode().splitlines()[:2]
        if held[1:] != [slots := dump_slots(schedule.slots)]:
            store.call("HSET", "outpost:since", "s", "\n".join([str(now), slots, *held]))
        if b'"enabled":false' in old:
            start = store.call("HGET", "outpost:disabled", "s").split()[0]
            store.call("HSET", "outpost:disabled", "s", b"%b %d" % (start, now))
        store.call("RPUSH", "outpost:changes", "s")
        store.call("INCR", "outpost:change-count")

    def to(self, time):
        offer = slot_offer(self.store.settings, self.schedule, to_ms(at(time)))
        publishing.publish(self.store, publishing.batch_of([offer]), "schedule", offer.slot)


def test_a_replica_that_knows_no_versions_does_not_run_the_old_time(store):
    old = Unranked(store, daily(2), "01:00")
    new = Replica(store, [daily(3)], "01:10").to("01:59:59")
    old.to("02:00")
    new.to("02:00:01", "02:59:59", "03:00")
    assert queued_times(store) == ["03:00:00"]


def test_nor_if_it_comes_back_just_before_that_time(store):
    Unranked(store, daily(2), "01:00")
    new = Replica(store, [daily(3)], "01:10")
    store.call("HDEL", "outpost:replicas", "old")
    new.to("01:59:50", "01:59:59")
    Unranked(store, daily(2), "01:59:59.999").to("02:00")
    new.to("02:00:01", "03:00")
    assert outcomes(store, "s") == [("03:00:00", "queued")]


def test_what_it_overwrites_when_it_restarts_is_put_back(store):
    new = Replica(store, [daily(3, enabled=False)], "01:10")
    old = Unranked(store, daily(2), "01:20")
    advance([new], "01:20:01", "01:59:59")
    advance([old, new], "02:00")
    new.to("03:00")
    (held,) = definitions.read(store, ["s"])
    assert held.load().schedule == daily(3, enabled=False)
    assert outcomes(store, "s") == [("03:00:00", "skipped")]


def test_and_an_operators_switch_with_it(store):
    new = Replica(store, [daily(2, enabled=False)], "01:10")
    definitions.set_enabled(store, "s", True, to_ms(at("01:15")))
    Unranked(store, daily(2), "01:20")
    new.to("01:20:01", "02:00")
    assert outcomes(store, "s") == [("02:00:00", "queued")]


@pytest.mark.parametrize("fields", [{}, {"input": lambda slot: 1}])
def test_the_definition_that_it_left_in_redis_counts_as_the_earliest(store, fields):
    Unranked(store, daily(2, **fields), "01:00")
    store.call("HDEL", "outpost:replicas", "old")
    Replica(store, [daily(2, enabled=False, **fields)], "01:10")
    Replica(store, [daily(2, **fields)], "01:20")
    assert is_disabled(store)
