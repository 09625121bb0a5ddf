"""What a crash costs, and whom. Workers are names that claim and report, on a manual clock."""

import random
from collections import Counter
from contextlib import closing

import pytest
from rq.registry import FailedJobRegistry
from rq.serializers import JSONSerializer

from outpost import Retry, Workflow
from outpost.store import controls, leases, runs
from outpost.store.leases import Claim
from outpost.store.manual_time import ManualTimeStore
from outpost.store.runs import SavedTask
from outpost.worker.board import Board
from outpost.workflows.attempts.subprocesses import Subprocesses
from outpost.workflows.checkpoint import Checkpoint
from outpost.workflows.delivery import Delivery
from tests.support.engine import finish

LEASE = 15


class Fleet:
    def __init__(self, queue):
        self.queue, self.now = queue, queue.store.time()
        self.store = ManualTimeStore(queue.store.settings, lambda: self.now)
        self.running = {}  # the worker of each claim

    def publish(self, *job_ids, **options):
        for job_id in job_ids:
            self.queue.publish(id=job_id, handler="h", **options)

    def ask(self, worker):
        taken = 0
        while taken == 0:
            taken = leases.turn(self.store, leases.new_holder(LEASE), worker, "outpost")[1]
        if isinstance(taken, Claim):
            self.running[taken.lease] = worker, taken
        return taken

    def fill(self, worker, concurrency=4):
        """Claim for the worker's free processes. Returns the ids of all that it runs."""
        while len(self.held_by(worker)) < concurrency and isinstance(self.ask(worker), Claim):
            pass
        return {claimed.job_id for claimed in self.held_by(worker)}

    def held_by(self, worker):
        return [claimed for name, claimed in self.running.values() if name == worker]

    def report(self, job_id, verdict="success", **fields):
        (claimed,) = (each for _, each in self.running.values() if each.job_id == job_id)
        del self.running[claimed.lease]
        return finish(self.store, claimed, verdict, **fields)

    def wait(self, seconds):
        self.now += round(seconds * 1000)
        if self.running:
            leases.renew(self.store, [*self.running])
        self.store.run("housekeep", "", 10**9)

    def kill(self, worker):
        for claimed in self.held_by(worker):
            del self.running[claimed.lease]

    def lose(self, worker):
        self.kill(worker)
        self.wait(LEASE + 1)

    def crash(self, how, worker="w"):
        (job_id,) = self.fill(worker)
        if how == "process":
            self.report(job_id, "lost", error="its process was killed by SIGKILL")
        else:
            self.lose(worker)

    def backoff(self):
        """Seconds until a job is there, after waiting for it."""
        due = self.store.call("ZRANGE", "outpost:delayed", 0, 0, "WITHSCORES")
        seconds = (int(due[1]) - self.now) / 1000 if due else 0
        self.wait(seconds)
        return seconds

    def close(self):
        self.store.close()


@pytest.fixture
def fleet(queue):
    with closing(Fleet(queue)) as made:
        yield made


@pytest.mark.parametrize("how", ["process", "worker"])
@pytest.mark.parametrize(
    ("retry", "least", "most"),
    [
        (None, 3, 3),
        (Retry(delay=0.1), 3, 3),
        (Retry(delay=60, on="a{b"), 60, 60),
        (Retry(delay=60, max_delay=20, jitter=5), 20, 25),
    ],
)
def test_the_first_redelivery_comes_at_once_and_the_next_backs_off(
    fleet, queue, how, retry, least, most
):
    fleet.publish("j", retry=retry, input={"retry": {"delay": 999}})
    fleet.crash(how)
    assert fleet.backoff() == 0
    fleet.crash(how)
    assert least <= fleet.backoff() <= most
    fleet.crash(how)
    assert (queue.job("j").status, queue.job("j").attempts) == ("failed", 3)


def test_crashes_with_whole_attempts_between_them_are_not_in_a_row(fleet, queue):
    fleet.publish("j", retry=Retry(attempts=5))
    for _ in range(4):
        fleet.crash("process")
        assert fleet.backoff() == 0
        fleet.report(*fleet.fill("w"), "retry", error="not yet")
    assert queue.job("j").status == "queued"


def test_a_job_that_rq_requeued_starts_afresh_and_still_backs_off_by_its_retry(fleet, redis):
    fleet.publish("j", retry=Retry(delay=60))
    for _ in range(3):
        fleet.crash("process")
        fleet.backoff()
    FailedJobRegistry("outpost", connection=redis, serializer=JSONSerializer).requeue("j")
    fleet.crash("process")
    assert fleet.backoff() == 0
    fleet.crash("process")
    assert fleet.backoff() == 60


@pytest.mark.parametrize(("retry", "stays"), [(None, True), (Retry(delay=60), False)])
def test_a_burst_waits_only_for_a_short_backoff(fleet, retry, stays):
    fleet.publish("j", retry=retry)
    fleet.crash("process")
    fleet.crash("process")
    assert leases.redelivery_is_near(fleet.store, "w", "outpost") is stays
    assert not leases.redelivery_is_near(fleet.store, "w", "another")


def test_a_full_redis_still_reaps_holds_back_and_isolates(fleet, queue, redis):
    fleet.publish(*"ab")
    redis.config_set("maxmemory", 1)
    fleet.fill("w")
    fleet.lose("w")
    (poison,) = fleet.fill("w")
    fleet.lose("w")
    fleet.report(*fleet.fill("w"))
    fleet.backoff()
    fleet.crash("worker")
    assert {queue.job(each).status for each in "ab"} == {"success", "failed"}
    assert queue.job(poison).status == "failed"


def open_run(fleet, worker):
    workflow = Workflow("h")
    workflow.task(key="a")(lambda ctx: None)
    store, subprocesses = fleet.store, Subprocesses.from_now_on()
    delivery = Delivery(fleet.ask(worker), Board.create(), store, store, subprocesses)
    return Checkpoint(workflow, delivery)


@pytest.mark.parametrize("progress", ["step", "task"])
def test_a_newly_saved_result_forgives_the_crashes_and_attempts_go_on_counting(
    fleet, queue, progress
):
    fleet.publish("j")
    for number in range(5):
        saved = open_run(fleet, f"w{number}")
        if progress == "step":
            saved.save_step("a", str(number), "=1")
        else:
            saved.note(str(number), SavedTask("finished"))
            saved.save({})
        fleet.lose(f"w{number}")
        assert (queue.job("j").status, fleet.backoff()) == ("queued", 0)
    assert fleet.ask("last").losses == 5
    fleet.report("j")
    assert queue.job("j").attempts == 6


def test_a_checkpoint_with_no_new_result_forgives_nothing(fleet, queue):
    fleet.publish("j")
    for number in range(3):
        saved = open_run(fleet, "w")
        saved.note("a", SavedTask("waiting", number + 1))
        saved.save({"a": 0})
        fleet.lose("w")
        fleet.backoff()
    assert queue.job("j").status == "failed"


def test_jobs_that_were_lost_together_run_apart_and_hold_up_no_other(fleet):
    fleet.publish(*"abc")
    fleet.fill("dead")
    fleet.lose("dead")
    fleet.publish(*"xy")
    (first,) = fleet.fill("w") - {*"xy"}
    assert len(fleet.held_by("w")) == 3
    assert fleet.ask("w") >= 1000  # the worker sleeps

    fleet.wait(1)
    (second,) = fleet.fill("other")
    fleet.wait(1)
    assert fleet.fill("w") == {first, *"xy"}
    # With no time passing, or a worker in burst mode would leave the job behind.
    fleet.report(first)
    assert fleet.fill("w") == {*"abcxy"} - {first, second}


def test_jobs_were_lost_together_though_their_leases_expire_apart(fleet):
    fleet.publish("a")
    fleet.fill("dead")
    fleet.now += 2000
    fleet.publish("b")
    fleet.fill("dead")
    fleet.kill("dead")
    fleet.wait(LEASE - 1)
    fleet.wait(2)
    assert len(fleet.fill("w")) == 1


def test_jobs_from_two_lost_workers_may_run_side_by_side(fleet):
    fleet.publish(*"abcd")
    assert (fleet.fill("one", 2), fleet.fill("two", 2)) == ({*"ab"}, {*"cd"})
    fleet.kill("one")
    fleet.lose("two")
    running = fleet.fill("w")
    assert len(running & {*"ab"}) == len(running & {*"cd"}) == 1


def test_a_job_that_is_held_back_can_be_cancelled(fleet, queue):
    fleet.publish(*"ab")
    fleet.fill("dead")
    fleet.lose("dead")
    (first,) = fleet.fill("w")
    (held,) = {*"ab"} - {first}
    assert controls.cancel(fleet.store, held, "no") == "cancelled"
    fleet.report(first)
    assert fleet.fill("w") == set()


@pytest.fixture
def lost_twice(fleet):
    """The job "j" is about to be due, and must run alone."""
    fleet.publish("j")
    fleet.crash("worker")
    fleet.crash("worker")
    fleet.wait(2.9)


@pytest.mark.usefixtures("lost_twice")
def test_a_busy_worker_empties_for_a_job_that_was_lost_twice_and_runs_it_alone(fleet):
    fleet.publish(*"abcdef")
    fleet.fill("w")
    fleet.wait(0.1)
    for done, left in zip("abcd", ("bcd", "cd", "d", "j"), strict=True):
        fleet.report(done)
        assert fleet.fill("w") == {*left}
    assert fleet.ask("w") >= 100  # the other processes sleep, and stay for the rest of a burst
    assert leases.redelivery_is_near(fleet.store, "w", "outpost")
    fleet.report("j")
    assert fleet.fill("w") == {*"ef"}
    assert not leases.redelivery_is_near(fleet.store, "w", "outpost")


@pytest.mark.usefixtures("lost_twice")
def test_a_worker_does_not_stand_idle_beside_a_long_job(fleet):
    fleet.publish("long")
    fleet.fill("w")
    fleet.wait(0.1)
    fleet.fill("w")
    for number in range(30):
        fleet.wait(4)
        fleet.publish(str(number))
        assert fleet.fill("w") == {"long", str(number)}
        fleet.report(str(number))
    fleet.report("long")
    assert fleet.fill("w") == {"j"}


@pytest.mark.usefixtures("lost_twice")
def test_a_job_that_outlives_its_crashes_stops_keeping_a_worker_to_itself(fleet):
    fleet.wait(1)
    fleet.publish("other")
    assert fleet.fill("w") == {"j"}
    fleet.wait(6)
    assert fleet.fill("w") == {"j", "other"}


@pytest.mark.usefixtures("lost_twice")
def test_a_job_that_must_run_alone_gets_its_turn_in_a_stream_of_long_jobs(fleet):
    fleet.publish(*map(str, range(100)))
    fleet.fill("w", 1)
    for _ in range(150):
        fleet.wait(5)
        for claimed in fleet.held_by("w"):
            if fleet.now - claimed.now >= 60_000:
                fleet.report(claimed.job_id)
        if "j" in fleet.fill("w", len(fleet.held_by("w")) % 4 + 1):
            return
    pytest.fail("it never ran")


def test_the_lease_of_a_stock_workers_next_job_is_no_excuse(fleet, queue, redis):
    def take(job_id):
        redis.lrem("rq:queue:outpost", 1, job_id)
        redis.hset(f"rq:job:{job_id}", "status", "started")
        return leases.claim_taken(fleet.store, job_id, leases.new_holder(LEASE), "stock")

    fleet.publish("poison", "long")
    fleet.running[take("long").lease] = "stock", None
    for _ in range(3):
        assert take("poison")
        fleet.wait(LEASE + 1)
        fleet.backoff()
    assert queue.job("poison").status == "failed"


@pytest.mark.parametrize("seed", range(6))
def test_only_poison_jobs_fail_and_soon(fleet, queue, redis, seed):
    """A poison job takes its worker down after a while. Another worker then takes its place."""
    chance = random.Random(seed)
    poison = {f"poison-{n}" for n in range(chance.randint(1, 8))}
    seconds = {f"healthy-{n}": chance.choice([1, 1, 2, 8, 30]) for n in range(24)}
    seconds |= {job_id: chance.choice([1, 1, 3, 10]) for job_id in sorted(poison)}
    fleet.publish(*chance.sample([*seconds], len(seconds)))
    workers = [f"w{n}" for n in range(1 + seed % 3)]
    deliveries, lost_together = {}, set()

    for _ in range(2000):
        for place, worker in enumerate(workers):
            running = fleet.fill(worker)
            pairs = {(one, other) for one in running for other in running if one != other}
            assert not pairs & lost_together
            deliveries |= {each.lease: each.job_id for each in fleet.held_by(worker)}
            over = {
                each.job_id
                for each in fleet.held_by(worker)
                if fleet.now - each.now >= seconds[each.job_id] * 1000
            }
            if over & poison:
                lost_together |= pairs
                fleet.kill(worker)
                workers[place] += "+"
            else:
                for job_id in over:
                    fleet.report(job_id)
        fleet.wait(1)
        if not redis.exists("outpost:flight"):
            break

    assert {job_id: queue.job(job_id).status for job_id in seconds} == {
        job_id: "failed" if job_id in poison else "success" for job_id in seconds
    }
    counts = Counter(deliveries.values())
    assert all(queue.job(job_id).attempts == counts[job_id] for job_id in seconds)
    assert max(counts[job_id] for job_id in poison) <= 4
    left = redis.keys("outpost:held:*") + redis.keys("outpost:reserved:*")
    assert all(redis.pttl(key) != -1 for key in left)


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_the_run_of_a_job_that_ends_with_its_worker_expires(fleet, queue, redis, ending):
    fleet.publish("j")
    for _ in range(2):
        fleet.crash("worker")
        fleet.backoff()
    fleet.fill("w")
    runs.open_run(fleet.store, *fleet.held_by("w"), runs.Identity("h", "1", ""), "{}")
    if ending == "cancelled":
        queue.cancel("j")
    fleet.lose("w")
    assert (queue.job("j").status, redis.ttl("outpost:run:j") > 0) == (ending, True)
