"""One-off jobs from an application's own process."""

from collections.abc import Iterator
from functools import partial

from benchmarks.figure import OUTPOST, Figure
from benchmarks.publish import QUEUE
from benchmarks.rig import new_rig, verify
from benchmarks.rounds import Rounds

_SIDES = {OUTPOST: ("outpost", QUEUE), "RQ": ("rq", "rq:queue:default")}


def enqueue(rounds: Rounds) -> Iterator[Figure]:
    """`publish` against RQ's `enqueue`, and `publish_many` against `enqueue_many`."""
    for title, function, count in (
        ("publish against enqueue, one at a time", "enqueue", rounds.size(3_000)),
        ("publish_many against enqueue_many", "enqueue_many", rounds.size(10_000)),
    ):
        runs = {name: partial(_run, name, function, count) for name in _SIDES}
        samples = rounds.interleave(runs, usual=9)
        yield Figure(title, "µs a job", samples, {"RQ": 2})


def _run(name: str, function: str, count: int) -> float:
    app, queue = _SIDES[name]
    with new_rig() as rig:
        seconds: float = rig.call(app, function, count)
        verify(len(set(rig.redis.lrange(queue, 0, -1))) == count, f"{name} left out a job")
        return seconds / count * 1e6
