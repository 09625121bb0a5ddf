"""The schedules of a chaos run, and their slots by plain arithmetic."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

GUARDED = ("skip", "queue", "replace")
TASKS = {
    "chain": {"first", "second", "last"},
    "slow_chain": {"first", "long", "last"},
    "diamond": {"top", "stepped", "step-1", "step-2", "step-3", "retried", "bottom"},
}
# Kind and period in seconds. These take time, so their number does not grow with the rate.
_FIXED = [
    *[("slow_chain", 2), ("slow_chain", 3), ("diamond", 1), ("spawning", 2), ("quick", 60)],
    *[("skip", 1), ("queue", 2), ("replace", 2), ("jitter", 1), ("flaky", 1), ("failing", 1)],
]


class Row(NamedTuple):
    name: str
    kind: str
    period: int

    def slots(self, first, last):
        """In epoch seconds, both ends included."""
        return range(math.ceil(first / self.period) * self.period, int(last) + 1, self.period)

    def job_id(self, slot):
        return f"schedule:{self.name}:{datetime.fromtimestamp(slot, UTC):%Y-%m-%dT%H:%M:%S}.000Z"


def timetable(rate):
    """About `rate` slots a second."""
    more = max(rate - round(sum(1 / period for _, period in _FIXED)), 0)
    rows = _FIXED + [("quick" if number % 5 else "chain", 1) for number in range(more)]
    return [Row(f"{kind}-{number}", kind, period) for number, (kind, period) in enumerate(rows)]
