"""The two JSON arrays that Python and Lua both read: a job's marker and a history entry.

Absent text is "" and an absent time is 0. Times are epoch milliseconds. The order of the fields
is a stored format: add only at the end.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from outpost.model.entry import Entry, Origin, Status
from outpost.model.instants import from_ms
from outpost.model.names import default_run_id, slot_job_id
from outpost.store import results

FORMAT_VERSION = 1
# What a stock RQ worker calls. Jobs in Redis name it, so it cannot move.
STOCK_FUNCTION = "outpost.stock.perform"


class Marker(NamedTuple):
    digest: str
    name: str
    slot: int
    previous: int  # the slot before, so that only unbroken stretches are collapsed
    due: int
    origin: Origin
    run_id: str  # "" for the default of a slot
    owns_run: int  # 1 if the run goes when this job's entry does
    handler: str  # only for one-off jobs
    queue: str
    overlap: str  # "" for allow
    mode: str  # "", "plain" (RqCall), "in_place", or "pinned" (in place, and never reaped)
    keep: int
    keep_ended: int
    keep_failed: int
    keep_run: int
    published: int


class PackedEntry(NamedTuple):
    holds: int  # what goes with the entry: 1 for its failed job, plus 2 for its run
    status: Status
    origin: Origin
    slot: int
    last_slot: int  # 0 unless it is a stretch
    slots: int
    job_id: str  # "" for the id of a slot
    run_id: str
    handler: str
    published: int
    started: int
    finished: int
    attempts: int
    worker: str
    reason: str
    result: str
    error: str
    traceback: str


def read_marker(packed: bytes) -> Marker:
    return Marker(*json.loads(packed))


def unpack_entries(packed: Iterable[bytes]) -> list[PackedEntry]:
    text = b"[%b]" % b",".join(packed)
    return [*map(PackedEntry._make, json.loads(text.decode(errors="replace")))]


def read_entry(name: str, packed: bytes) -> Entry:
    return to_entry(name, *unpack_entries([packed]))


def to_entry(name: str, entry: PackedEntry) -> Entry:
    was_job = entry.published and entry.slots == 1
    slot = from_ms(entry.slot)
    result, omitted = results.read_line(entry.result) if entry.result else (None, False)
    return Entry(
        name,
        entry.status,
        entry.origin,
        slot,
        from_ms(entry.last_slot) if entry.last_slot else slot,
        entry.slots,
        entry.job_id or (slot_job_id(name, entry.slot) if was_job else None),
        (entry.run_id or default_run_id(name, entry.slot)) if was_job else None,
        entry.handler or None,
        entry.reason or None,
        from_ms(entry.published) if entry.published else None,
        from_ms(entry.started) if entry.started else None,
        from_ms(entry.finished) if entry.finished else None,
        entry.attempts,
        entry.worker or None,
        result,
        entry.error or None,
        entry.traceback or None,
        omitted,
    )
