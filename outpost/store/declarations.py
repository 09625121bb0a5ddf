"""Schedules that replicas declare in code, and which version of each one wins."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from outpost.store.definitions import Position, in_batches
from outpost.store.store import Store


class Declaration(NamedTuple):
    name: str
    definition: str
    version: str
    notify: str
    enabled: int
    since: int  # if the schedule is new
    latest: int
    rank: bytes  # as Redis last told it, and empty the first time
    outranked: bytes  # b"1" if it then was


class Standing(NamedTuple):
    """Where one replica's version of a schedule stands among the others."""

    position: Position | None  # None while it is outranked
    rank: bytes
    has_rivals: bool = False  # Redis knows of other versions
    beside_unranked: bool = False  # a replica of outpost 0.1 declares the schedule too
    live_rivals: frozenset[str] = frozenset()  # the other rosters that were live at the contest


def declare(
    store: Store,
    declarations: Iterable[Declaration],
    roster: str,
    started: int,
    recovering: bool,
    now: int | None,
) -> Iterator[Standing | None]:
    """None stands for a name that a stored schedule has."""
    for fields in in_batches(declarations):
        new_rank, rosters, *answers = store.run(
            "declare", now or "", roster, started, int(recovering), *fields
        )
        live_rivals = frozenset(map(bytes.decode, rosters))
        for answer in answers:
            if answer is None:
                yield None
                continue
            since, cursor, *contest = answer
            position = Position(since, int(cursor or -1)) if since else None
            if contest:
                yield Standing(position, contest[0], True, bool(contest[1]), live_rivals)
            else:
                yield Standing(position, new_rank)
