"""Publish, claim, finish, kill, disable, cancel, retry and backfill, in seeded random orders."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from outpost import Every, Schedule
from outpost.model.instants import to_ms
from outpost.store import controls, definitions, history, leases, publishing
from outpost.store.offers import slot_offer
from tests.support.engine import Replica, at, finish, finish_all, queued, reap

START = at("10:00")
MINUTE = timedelta(minutes=1)


class World:
    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.schedules = [
            Schedule(policy, Every(60), "h", overlap=policy, keep=10_000, input=self.input)
            for policy in ("allow", "skip", "queue", "replace")
        ]
        self.now, self.broken = START, False
        self.replicas = [self.new_replica() for _ in range(2)]
        self.running, self.zombies = [], []
        self.backfilled = 0
        self.successes = Counter()

    def input(self, slot):
        if self.broken:
            raise OSError

    def new_replica(self):
        return Replica(self.store, self.schedules, f"{self.now:%Y-%m-%dT%H:%M:%S}")

    def pick(self, items):
        return items.pop(self.random.randrange(len(items))) if items else None

    def some_job(self):
        entries = history.entries(self.store, self.random.choice(self.schedules).name)
        return self.pick([entry.job_id for entry in entries[:6] if entry.job_id]) or "none"

    def pass_time(self):
        self.now += MINUTE * self.random.choice([1, 1, 1, 1, 3])
        self.publish()

    def publish(self):
        replica = self.random.choice(self.replicas)
        replica.now, self.broken = self.now, self.random.random() < 0.1
        replica.publisher.step()
        self.broken = False

    def restart(self):
        self.replicas[self.random.randrange(2)] = self.new_replica()

    def claim(self):
        worker = self.random.choice("abc")
        claimed = leases.turn(self.store, leases.new_holder(3600), worker, "outpost")[1]
        if isinstance(claimed, leases.Claim):
            self.running.append(claimed)

    def delayed(self):
        return [each.decode() for each in self.store.call("ZRANGE", "outpost:delayed", 0, -1)]

    def end_delays(self):
        for job_id in self.delayed():
            self.store.call("ZADD", "outpost:delayed", 0, job_id)

    def finish(self):
        if claimed := self.pick(self.running):
            verdict = self.random.choice(
                ["success", "success", "failed", "retry", "release", "lost"]
            )
            self.successes[claimed.job_id] += finish(self.store, claimed, verdict) == "success"

    def kill(self):
        if claimed := self.pick(self.running):
            reap(self.store, claimed)
            self.zombies.append(claimed)

    def wake_zombie(self):
        if claimed := self.pick(self.zombies):
            assert finish(self.store, claimed) == ""

    def toggle(self):
        name, enabled = self.random.choice(self.schedules).name, self.random.random() < 0.7
        definitions.set_enabled(self.store, name, enabled, to_ms(self.now))

    def cancel(self):
        controls.cancel(self.store, self.some_job(), "by the test")

    def retry(self):
        controls.retry(self.store, self.some_job(), fresh=self.random.random() < 0.5)

    def backfill(self):
        self.backfilled += 1
        slot = to_ms(START - MINUTE * self.backfilled)
        offers = [
            slot_offer(self.store.settings, each, slot, origin="backfill")
            for each in self.schedules
        ]
        assert (
            publishing.publish(self.store, publishing.batch_of(offers), "backfill").verdicts
            == "PPPP"
        )

    def check(self):
        ready = queued(self.store) + self.delayed() + [claimed.job_id for claimed in self.running]
        assert len(ready) == len(set(ready))
        by_schedule = Counter(job_id.split(":")[1] for job_id in ready)
        for name in ("skip", "queue", "replace"):
            # Exactly one job holds the guard whenever any is in flight: no overlap, and none stuck.
            assert by_schedule[name] == min(len(history.in_flight(self.store, name)), 1)
        assert max(self.successes.values(), default=0) <= 1


@pytest.mark.parametrize("seed", range(8))
def test_no_order_doubles_a_slot_loses_an_outcome_or_sticks_a_guard(store, redis, seed):
    world = World(store, seed)
    actions = [world.claim, world.finish] * 5 + [world.pass_time, world.publish] * 2
    actions += [world.kill, world.wake_zombie, world.toggle, world.cancel, world.retry]
    actions += [world.backfill, world.restart, world.end_delays]
    for _ in range(300):
        world.random.choice(actions)()
        world.check()

    world.restart()
    for claimed in world.running:
        finish(store, claimed)
    world.end_delays()
    finish_all(store)
    first = START - MINUTE * world.backfilled
    due = [first + MINUTE * n for n in range((world.now - first) // MINUTE + 1)]
    for schedule in world.schedules:
        entries = history.entries(store, schedule.name)
        assert all(
            entry.ended and entry.last_slot == entry.slot + MINUTE * (entry.count - 1)
            for entry in entries
        )
        assert sorted(e.slot + MINUTE * n for e in entries for n in range(e.count)) == due
        totals = [redis.hget(key, schedule.name) or 0 for key in redis.keys("outpost:totals:*")]
        assert sum(map(int, totals)) == len(due)
    assert redis.keys("outpost:line:*") == []
    assert not redis.exists("outpost:flight", "outpost:leases", "outpost:delayed", "rq:wip:outpost")
