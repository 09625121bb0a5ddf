"""Which tasks of a graph come before which, without a search for every question."""

import threading
from collections.abc import Iterable

_BLOCK = 2048
# So that tasks which start together do not all build the same index.
_building = threading.Lock()


class Ancestry:
    """Tasks are numbered as they are added, and split into blocks by number.

    The index of a block holds an integer for each task from that block on, with a bit set for each
    of its ancestors in the block. One pass over the graph builds it, when it is first needed. Past
    the block most tasks share their parent's integer, so it takes far less than a bit a pair.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parents: list[frozenset[int]] = []
        self._indexes: dict[int, list[int]] = {}

    def add(self, key: str, after: Iterable[str]) -> None:
        self._parents.append(frozenset(self._numbers[each] for each in after))
        self._numbers[key] = len(self._numbers)

    def includes(self, key: str, ancestor: str) -> bool:
        task, earlier = self._numbers[key], self._numbers[ancestor]
        if earlier >= task:
            return False
        if earlier in self._parents[task]:
            return True
        first = earlier - earlier % _BLOCK
        index = self._indexes.setdefault(first, [])
        if first + len(index) <= task:
            with _building:
                self._extend(index, first, task)
        return bool(index[task - first] >> (earlier - first) & 1)

    def _extend(self, index: list[int], first: int, last: int) -> None:
        for task in range(first + len(index), last + 1):
            bits = 0
            for parent in self._parents[task]:
                if (offset := parent - first) >= 0:
                    inherited = index[offset]
                    merged = bits | inherited | (1 << offset if offset < _BLOCK else 0)
                    # An equal integer would be another copy in memory.
                    if merged != bits:
                        bits = inherited if merged == inherited else merged
            index.append(bits)
