"""The headline figures of benchmarks that also have a fuller command of their own."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.figure import OUTPOST, Figure
from benchmarks.rig import verify
from benchmarks.rounds import Rounds


def domain_update(rounds: Rounds) -> Iterator[Figure]:
    """A domain update of 100,000 rows in SQLite, against an ORM loop."""
    from benchmarks import domains

    rows = rounds.size(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        bench = domains.Bench(Path(folder), "sqlite:///bench.db")
        ways = {OUTPOST: domains.run, "ORM loop": domains.orm_loop}
        runs = {name: partial(bench.action, way, "update", rows, 1) for name, way in ways.items()}
        results = rounds.interleave(runs, usual=3)
    samples = {name: [seconds for seconds, _ in found] for name, found in results.items()}
    yield Figure(f"Domain update of {rows // 10:,} rows", "s", samples, {"ORM loop": 6})


def local_tick(rounds: Rounds) -> Iterator[Figure]:
    """A tick over 1,000 local jobs with nothing due, from a cold start."""
    from benchmarks import local_tick

    count = rounds.size(1_000)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder).resolve()
        local_tick.fill(store, count)
        tick = ("-m", "outpost", "local", "tick", "--execute", "--store-dir", str(store))
        samples = rounds.interleave({OUTPOST: partial(local_tick.seconds, *tick)}, usual=9)
        verify(not local_tick.processes_left(store), "the tick left a process behind")
    yield Figure(f"An idle tick over {count:,} local jobs", "s", samples, limit=local_tick.TARGET)
