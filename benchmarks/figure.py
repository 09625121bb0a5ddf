"""One measured quantity: each contender's samples, and what outpost is held to."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

OUTPOST = "outpost"


class Row(NamedTuple):
    contender: str
    median: str
    spread: str
    ratio: float | None  # how many times better outpost is than this peer
    target: str
    met: bool | None

    @property
    def verdict(self) -> str:
        words = [] if self.met is None else ["met" if self.met else "NOT MET"]
        if self.ratio is not None and self.ratio < 1:
            words.append("outpost loses")
        return ", ".join(words)


@dataclass
class Figure:
    """`targets` holds the least ratio to a peer. `limit` is the most that outpost may measure."""

    title: str
    unit: str
    samples: dict[str, list[float]]
    targets: dict[str, float] = field(default_factory=dict)
    limit: float | None = None
    higher_is_better: bool = False

    def median(self, contender: str = OUTPOST) -> float:
        return statistics.median(self.samples[contender])

    def ratio(self, peer: str) -> float:
        ours, theirs = self.median(), self.median(peer)
        return ours / theirs if self.higher_is_better else theirs / ours

    def rows(self) -> Iterator[Row]:
        for name, values in self.samples.items():
            ratio, target, met = None, "", None
            if name != OUTPOST:
                ratio = self.ratio(name)
                if name in self.targets:
                    target, met = f"{self.targets[name]:g}×", ratio >= self.targets[name]
            elif self.limit is not None:
                target, met = f"under {self.limit:,g} {self.unit}", self.median() < self.limit
            spread = f"{number(min(values))} to {number(max(values))} ({len(values)})"
            median = f"{number(self.median(name))} {self.unit}"
            yield Row(name, median, spread if len(values) > 1 else "one run", ratio, target, met)


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{number(ratio)}×"
