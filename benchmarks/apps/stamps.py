"""The body of every job: note the time in shared memory, at the job's own number.

That takes a fraction of a microsecond, proves that each job ran, and lets a run be watched with
no load on Redis.
"""

import mmap
import time
from functools import cache
from pathlib import Path

_FILE = "stamps"
_MOST = 200_000


def open_stamps(folder: Path) -> memoryview:
    with (folder / _FILE).open("a+b") as file:
        file.truncate(8 * _MOST)
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


@cache
def stamps() -> memoryview:
    return open_stamps(Path.cwd())


def stamp(number: int) -> None:
    stamps()[number] = time.time()  # type: ignore[call-overload]
