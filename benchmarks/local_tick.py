"""A tick with nothing due, from a cold start: a new Python, a new Redis, and no process left."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.figure import OUTPOST, Figure
from benchmarks.rig import verify
from benchmarks.rounds import Rounds
from outpost.local import LocalJobs

_ZONES = ("UTC", "Europe/Paris", "America/New_York", "Asia/Tokyo")


def local_tick(rounds: Rounds) -> Iterator[Figure]:
    """A tick over 1,000 local jobs with nothing due, from a cold start."""
    count = rounds.size(1_000)
    with tempfile.TemporaryDirectory() as folder:
        store_dir = Path(folder).resolve()
        _fill(store_dir, count)
        samples = rounds.interleave({OUTPOST: partial(_tick, store_dir)}, usual=9)
    yield Figure(f"An idle tick over {count:,} local jobs", "s", samples, limit=0.6)


def _fill(store_dir: Path, count: int) -> None:
    """Jobs of every form, with triggers that differ, none of them due for days."""
    month = (time.gmtime().tm_mon + 5) % 12 + 1
    with LocalJobs(store_dir) as jobs:
        (jobs.directory.scripts / "job.sh").write_text("true\n")
        for number in range(count):
            forms = (
                f"every {100 + number}h",
                f"{number % 60} {number % 24} {number % 28 + 1} {month} *",
                f"{10 + number}d",
            )
            jobs.create(
                schedule=forms[number % 3],
                script="job.sh",
                prompt="Summarise what changed since yesterday." if number % 2 else None,
                time_zone=_ZONES[number % 4],
            )


def _tick(store_dir: Path) -> float:
    tick = ("local", "tick", "--execute", "--allow-codex", "--store-dir", str(store_dir))
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", "outpost", *tick], text=True)
    elapsed = time.perf_counter() - started
    verify(not printed, f"a job was due:\n{printed}")
    verify(not _processes_left(store_dir), "the tick left a process behind")
    return elapsed


def _processes_left(store_dir: Path) -> list[int]:
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(store_dir):
                left.append(process.pid)
    return left
