"""The engine driven one step at a time, in this process, against a real Redis."""

from datetime import datetime, timedelta

from outpost.scheduler.publisher import Publisher
from outpost.store import history, leases
from outpost.store.leases import Claim, Report
from outpost.worker.inline import run_claimed
from outpost.worker.registry import Handler, Registry

DAY = "2041-03-05"


def at(text):
    """An instant in UTC. A bare time of day is on DAY, which lies ahead of Redis's clock."""
    return datetime.fromisoformat(f"{text if '-' in text else f'{DAY}T{text}'}+00:00")


class Replica:
    """A scheduler whose clock moves only when told. Its failures are collected."""

    def __init__(self, store, schedules, start, **options):
        self.now = at(start)
        self.failures = []
        options.setdefault("on_error", lambda *failure: self.failures.append(failure))
        self.publisher = Publisher(store, schedules, clock=lambda: self.now, **options)
        self.publisher.step()

    def to(self, *times):
        for time in times:
            self.now = at(time)
            self.publisher.step()
        return self

    def tick(self, seconds, times=1):
        for _ in range(times):
            self.now += timedelta(seconds=seconds)
            self.publisher.step()
        return self


def queued(store, queue="outpost"):
    return [each.decode() for each in store.call("LRANGE", f"rq:queue:{queue}", 0, -1)]


def queued_times(store):
    return [job_id[-13:-5] for job_id in queued(store)]


def outcomes(store, name):
    """(time of day, status) of each entry, oldest first, with the count after a stretch."""
    return [
        (f"{e.slot:%H:%M:%S}", e.status, *([e.count] if e.count > 1 else []))
        for e in reversed(history.entries(store, name))
    ]


def claim(store, lease=15, queues="outpost"):
    taken = 0
    while taken == 0:
        taken = leases.turn(store, leases.new_holder(lease), "test-worker", queues)[1]
    return taken if isinstance(taken, Claim) else None


def finish(store, claimed, verdict="success", **fields):
    return leases.finish(store, claimed.lease, Report(verdict, **fields))


def finish_all(store, verdict="success", **fields):
    while claimed := claim(store):
        finish(store, claimed, verdict, **fields)


def reap(store, *claims):
    """Let these leases expire, and do the housekeeping of a long-connected process."""
    for claimed in claims:
        store.call("ZADD", "outpost:leases", "XX", 0, claimed.lease)
    return store.run("housekeep", "", 10**9)[0]


def work(store, *handlers, wrappers=(), **functions):
    """Run queued jobs inline until none is ready. Returns how each delivery ended."""
    registry = Registry([*handlers, *(Handler(*each) for each in functions.items())], wrappers)
    finished = []
    while claimed := claim(store):
        finished.append(run_claimed(store, registry, claimed, in_place=False))
    return finished
