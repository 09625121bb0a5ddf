"""The timed parts that every contender shares."""

import sys
import time
from collections.abc import Callable

from benchmarks.apps.stamps import stamps

READY = "ready for the slot"


def at_the_slot(publish: Callable[[], object]) -> None:
    """Call a peer's publishing pass exactly at the slot given on stdin, sparing it its polling."""
    print(READY, flush=True)
    slot = float(sys.stdin.readline())
    time.sleep(max(slot - time.time() - 0.002, 0))
    while time.time() < slot:
        pass
    publish()
    sys.stdin.read()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def time_chains(
    prepare: Callable[[int], Callable[[], object]], chains: int, length: int
) -> list[float]:
    """Seconds from submitting each chain to its last task. `prepare` takes the first number."""
    taken = []
    for first in range(0, chains * length, length):
        submit = prepare(first)
        time.sleep(0.02)
        began = time.time()
        submit()
        while not (ended := stamps()[first + length - 1]):
            time.sleep(0.005)
        taken.append(ended - began)
    return taken
