"""Finding the processes of a run whose supervisor was killed, by a mark that they all inherit.

The mark is a huge value of the limit on file locks, which Linux does not enforce. Unlike a
variable, a descriptor or a session, a daemon does not drop it as it detaches.
"""

import hashlib
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_RLIMIT_LOCKS = 10
_PATIENCE = 5.0


def mark_of(run: Path) -> tuple[int, int]:
    """The limit, and its value, for the run that has this folder."""
    digest = hashlib.sha256(os.fsencode(run)).digest()
    return _RLIMIT_LOCKS, 2**62 + int.from_bytes(digest[:7])


def kill_leftovers(run: Path) -> None:
    if sys.platform != "linux":
        return
    import psutil

    from outpost.worker.descendants import signal_each

    limit, value = mark_of(run)

    def marked() -> Iterator[psutil.Process]:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = resource.prlimit(process.pid, limit)[0] == value
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    yield psutil.Process(process.pid)

    # One of them may fork between the look and the signal.
    deadline = time.monotonic() + _PATIENCE
    while (found := list(marked())) and time.monotonic() < deadline:
        signal_each(found, signal.SIGKILL)
        time.sleep(0.01)
