"""A tick with nothing due, from a cold start: a new Python, a new Redis, and no process left.

Run with `python -m benchmarks.local_tick`. It exits with 1 if the median is over the target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from outpost.local import LocalJobs

TARGET = 0.6
_ZONES = ("UTC", "Europe/Paris", "America/New_York", "Asia/Tokyo")


def fill(store_dir: Path, count: int) -> None:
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


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments])
    elapsed = time.perf_counter() - started
    if printed:
        raise SystemExit(f"a job was due:\n{printed.decode()}")
    return elapsed


def processes_left(store_dir: Path) -> list[int]:
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(store_dir):
                left.append(process.pid)
    return left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    ticks, floors = [], []
    with tempfile.TemporaryDirectory() as folder:
        store_dir = Path(folder).resolve()
        fill(store_dir, options.jobs)
        tick = ("-m", "outpost", "local", "tick", "--execute", "--allow-codex")
        for _ in range(options.rounds):
            floors.append(seconds("-c", "import click, redis"))
            ticks.append(seconds(*tick, "--store-dir", str(store_dir)))
            if left := processes_left(store_dir):
                raise SystemExit(f"the tick left processes behind: {left}")
    median, floor = statistics.median(ticks), statistics.median(floors)
    print(f"idle tick over {options.jobs:,} jobs, {options.rounds} cold starts, no process left")
    print(f"  median {median:.3f} s, from {min(ticks):.3f} to {max(ticks):.3f}; target {TARGET} s")
    print(f"  Python importing only click and redis: {floor:.3f} s; load {os.getloadavg()[0]:.1f}")
    return int(median >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
