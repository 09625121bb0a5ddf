"""Commands that do next to nothing, so that their time is Python's start and their imports."""

from collections.abc import Iterator
from functools import partial

from benchmarks.figure import OUTPOST, Figure
from benchmarks.rig import Rig, new_rig, program, verify
from benchmarks.rounds import Rounds


def startup(rounds: Rounds) -> Iterator[Figure]:
    """`outpost --help` and `outpost next` against `rq --help`."""
    with new_rig() as rig:
        peer = partial(_run, rig, "worker", "rq", "--help")
        for expected, *arguments in (
            ("scheduler", "--help"),
            (" 02:30:00 CE", "next", "30 2 * * 1-5", "--time-zone", "Europe/Paris"),
        ):
            contenders = {OUTPOST: partial(_run, rig, expected, "outpost", *arguments)}
            contenders["rq --help"] = peer
            for run in contenders.values():
                run()  # so that byte code is compiled and files are cached
            samples = rounds.interleave(contenders, usual=9)
            yield Figure(f"outpost {arguments[0]}", "ms", samples, {"rq --help": 1})


def _run(rig: Rig, expected: str, name: str, *arguments: str) -> float:
    seconds, output = rig.timed(program(name), *arguments)
    verify(expected in output, f"{name} printed:\n{output}")
    return seconds * 1000
