"""`Cron.next` and `Cron.previous` beside cronsim.

Both sides parse outside the timed loop, and answer from the same scattered instants. cronsim is an
iterator, so its position is set before each call; it is given local time and returns local time,
while outpost also converts from and to UTC. The pinned cronsim searches forwards only, so
`previous` is compared with its forward search. Times are process CPU time, in interleaved rounds.
"""

import random
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from benchmarks.figure import OUTPOST, Figure
from benchmarks.rounds import Rounds
from outpost.triggers import Cron

TIME_ZONE = "Europe/Paris"
RULES = {
    "common rules": (
        "* * * * *",
        "*/5 * * * *",
        "*/15 9-17 * * 1-5",
        "0 * * * *",
        "0 */6 * * *",
        "30 2 * * *",
        "0 2 * * 1-5",
        "0 9,18 * * *",
        "0 0 * * 0",
        "0 0 1 * *",
    ),
    "sparse rules": ("0 0 1 1 *", "0 9 1 1,7 *", "0 0 31 * *", "0 0 29 2 *", "0 0 13 * */7"),
    # cronsim's best case: the first minute that it tries is the answer.
    "every minute": ("* * * * *",),
}

Samples = dict[str, dict[str, list[float]]]


def _cronsim(expression: str, instants: list[datetime]) -> Callable[[], None]:
    zone = ZoneInfo(TIME_ZONE)
    iterator = CronSim(expression, instants[0].astimezone(zone))
    positions = [CronSim(expression, instant.astimezone(zone)).dt for instant in instants]

    def run() -> None:
        for position in positions:
            iterator.dt = position
            next(iterator)

    return run


def _outpost(search: Callable[[datetime], object], instants: list[datetime]) -> Callable[[], None]:
    def run() -> None:
        for instant in instants:
            search(instant)

    return run


def measure(rounds: int = 9, calls: int = 400) -> Samples:
    """Microseconds a call in each round, by group of rules and then by contender."""
    generator = random.Random(1)
    start = datetime(2026, 1, 1, tzinfo=UTC)
    instants = [start + timedelta(days=generator.uniform(0, 730)) for _ in range(calls)]
    samples: Samples = {}
    for group, expressions in RULES.items():
        triggers = [Cron(expression, TIME_ZONE) for expression in expressions]
        contenders = {
            "cronsim": [_cronsim(expression, instants) for expression in expressions],
            "next": [_outpost(trigger.next, instants) for trigger in triggers],
            "previous": [_outpost(trigger.previous, instants) for trigger in triggers],
        }
        samples[group] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, runs in contenders.items():
                began = time.process_time()
                for run in runs:
                    run()
                samples[group][name].append((time.process_time() - began) * 1e6 / calls / len(runs))
    return samples


def cron(rounds: Rounds) -> Iterator[Figure]:
    """`Cron.next` and `Cron.previous`, on common and sparse rules."""
    for group, found in measure(rounds.repeats(9), rounds.size(400)).items():
        for search in ("next", "previous"):
            samples = {OUTPOST: found[search], "cronsim": found["cronsim"]}
            # A target holds for a mix of rules, not for the one that suits a side best.
            targets = {"cronsim": 2.0} if len(RULES[group]) > 1 else {}
            yield Figure(f"Cron.{search}, {group}", "µs", samples, targets)
