"""Offering jobs to Redis, and recording the slots that got none."""

import json
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from outpost.model.entry import Origin
from outpost.model.errors import PublishConflict
from outpost.store.leases import Claim, new_holder, read_claim
from outpost.store.offers import Offer
from outpost.store.store import Store

# Either keeps a call to a few milliseconds of Redis's time.
BATCH_OFFERS = 225
BATCH_BYTES = 512 * 1024


class Verdict(StrEnum):
    PUBLISHED = "P"
    DUPLICATE = "D"  # the slot already has its outcome
    LOCAL_DUPLICATE = "L"  # its local time has one, at the instant that other tz data gave it
    CONFLICT = "C"
    DISABLED = "X"  # recorded as skipped
    OVERLAP = "O"  # recorded as skipped
    BUSY = "B"  # a backfill of an id in flight, or in place beside another job; nothing is written
    GAP = "G"  # earlier slots lack an outcome: record them as missed, then offer it again
    OUTDATED = "R"  # the stored schedule has changed or gone, or another version from code wins


class Batch(NamedTuple):
    offers: Sequence[Offer]
    packed: bytes
    queues: str
    names: Sequence[str]
    local_times: str


class Receipt(NamedTuple):
    verdicts: str  # one `Verdict` letter for each offer
    discarded_cursors: list[str]
    claim: Claim | None
    at: int


class Stretch(NamedTuple):
    """Slots to record as missed, if the schedule's outcomes still end at `settled`."""

    name: str
    revision: str
    keep: int = 0
    settled: int = -2
    first: int = 0
    last: int = 0
    slots: int = 0


class Settlement(NamedTuple):
    settled: int  # the last slot with an outcome, or -1 if the schedule is outdated
    missed: bool  # this call recorded the stretch, and not as disabled
    switches: list[int]  # the instants just before it was disabled, and when it was enabled
    local_cursor: str


def batches(offers: Iterable[Offer]) -> Iterator[Batch]:
    group: list[Offer] = []
    size = 0
    for offer in offers:
        group.append(offer)
        size += len(offer.packed)
        if len(group) == BATCH_OFFERS or size >= BATCH_BYTES:
            yield batch_of(group)
            group, size = [], 0
    if group:
        yield batch_of(group)


def batch_of(offers: Sequence[Offer], local_times: Sequence[str] = ()) -> Batch:
    """`local_times` has an item for each offer, which is empty unless tz data decides its slot."""
    _, names, _, _, queues, packed = zip(*offers, strict=True)
    times = json.dumps([each or False for each in local_times]) if any(local_times) else ""
    return Batch(offers, b"".join(packed), " ".join(set(queues)), names, times)


def publish(store: Store, batch: Batch, origin: Origin, now: int | None = None) -> Receipt:
    """Sending a batch again, after its reply was lost, is safe."""
    return _send(store, batch, origin, now, "", "")


def publish_one_offs(store: Store, packed: bytes, queues: str) -> str:
    """The verdicts of `publish` alone. Applications wait for this call, so it sends the least."""
    reply: bytes = store.run("publish_one_off", packed, queues)
    return reply.partition(b" ")[0].decode()


def publish_in_place(
    store: Store, offer: Offer, origin: Origin, worker: str, lease: float, now: int | None = None
) -> Receipt:
    """Publish and claim in one step. The offer's mode must be `in_place` or `pinned`."""
    return _send(store, batch_of([offer]), origin, now, new_holder(lease), worker)


def conflict(job_id: str) -> PublishConflict:
    return PublishConflict(
        f'job "{job_id}" was already published with another handler, run id or input. '
        "The first job stays"
    )


def record_missed(
    store: Store, stretches: Sequence[Stretch], now: int | None = None
) -> list[Settlement]:
    """A `Stretch` with only a name and a revision just asks."""
    answers = []
    for start in range(0, len(stretches), BATCH_OFFERS):
        fields = [each for stretch in stretches[start : start + BATCH_OFFERS] for each in stretch]
        reply = store.run("miss", now or "", *fields)  # type: ignore[arg-type]
        for settled, missed, disabled, local_cursor in reply:
            switches = [*map(int, disabled.split())]
            switches[::2] = [start - 1 for start in switches[::2]]
            answers.append(Settlement(settled, bool(missed), switches, local_cursor.decode()))
    return answers


def record_unpublished(
    store: Store,
    stretch: Stretch,
    error: str,
    traceback: str,
    now: int | None = None,
) -> None:
    """Record that the slot `stretch.first`, which follows `stretch.settled`, was not published."""
    name, revision, keep, previous, slot, *_ = stretch
    store.run("unpublished", now or "", name, revision, keep, slot, previous, error, traceback)


def _send(
    store: Store, batch: Batch, origin: Origin, now: int | None, holder: str, worker: str
) -> Receipt:
    shared = (batch.packed, batch.queues, origin, now or "", holder, worker)
    if origin == "one-off":
        reply = store.run("publish_one_off", *shared)
    else:
        reply = store.run("publish", *shared, batch.local_times, *batch.names)
    words, claimed = reply if holder else (reply, None)
    verdicts, at, *discarded = words.decode().split()
    return Receipt(verdicts, discarded, claimed and read_claim(holder, claimed), int(at))
