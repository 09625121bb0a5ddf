"""How much to run, and the order that keeps a change in the machine's speed from picking a side."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from benchmarks.figure import OUTPOST

_T = TypeVar("_T")
_SLOW_ROUNDS = 3

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Rounds:
    quick: bool = False
    count: int | None = None
    slow_peers: bool = True
    peers: Sequence[str] | None = None  # the starts of their names, in lower case

    def size(self, full: int) -> int:
        return max(full // 10, 1) if self.quick else full

    def repeats(self, usual: int = 5) -> int:
        return self.count or (1 if self.quick else usual)

    def interleave(
        self,
        contenders: Mapping[str, Callable[[], _T]],
        slow: Sequence[str] = (),
        usual: int = 5,
    ) -> dict[str, list[_T]]:
        """Each round runs every contender once, and starts with a different one."""
        names = [name for name in contenders if self._takes_part(name, name in slow)]
        samples: dict[str, list[_T]] = {name: [] for name in names}
        for turn in range(self.repeats(usual)):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                if name not in slow or turn < _SLOW_ROUNDS:
                    _show(f"round {turn + 1} of {self.repeats(usual)}: {name}")
                    samples[name].append(contenders[name]())
        _show("")
        return samples

    def _takes_part(self, name: str, slow: bool) -> bool:
        if name == OUTPOST:
            return True
        if self.peers is not None:
            return name.lower().startswith(tuple(self.peers))
        return self.slow_peers or not slow


def column(results: Mapping[str, Sequence[Mapping[str, float]]], key: str) -> Samples:
    """One quantity, from runs that each measured several. Not every contender need have it."""
    return {name: [run[key] for run in runs] for name, runs in results.items() if key in runs[0]}


def _show(progress: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{progress}", end="", file=sys.stderr, flush=True)
