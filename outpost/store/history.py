"""Reading entries. Ended ones are in a list a schedule; those in flight come from their jobs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import attrgetter

from outpost.model.entry import IN_FLIGHT, Entry
from outpost.model.names import ONE_OFF, schedule_of
from outpost.store import keys, results
from outpost.store.records import PackedEntry, read_marker, to_entry, unpack_entries
from outpost.store.scripts import ONE_OFF_FAILED
from outpost.store.store import Command, Store

_PAGE = 500
_STATE = ("entry", "status", "started", "worker_name", "failures", "losses", "last_error")
_WAITING = {b"scheduled": "delayed", b"deferred": "waiting for the job before it"}


def entries(store: Store, name: str) -> list[Entry]:
    """A whole history, latest slot first."""
    return [to_entry(name, each) for each in packed_entries(store, name)]


def packed_entries(store: Store, name: str, in_flight_limit: float = math.inf) -> list[PackedEntry]:
    """The same, for callers that pick a few: most of the cost of an entry is in `to_entry`."""
    # In this order, a job that ends meanwhile is read twice rather than not at all.
    flying = _in_flight(store, name, in_flight_limit)
    over = [*packed_ended(store, name)]
    if name == ONE_OFF:
        over += packed_ended(store, ONE_OFF_FAILED)
    # Pages of a list shift when an entry is added between them.
    unique = {(e.slot, e.job_id, e.origin, e.published, e.status): e for e in over}
    times = {each.published for each in flying}
    done = {(to_entry(name, e).job_id, e.published) for e in over if e.published in times}
    flying = [e for e in flying if e.status in IN_FLIGHT and (e.job_id, e.published) not in done]
    return sorted([*flying, *unique.values()], key=attrgetter("slot"), reverse=True)


def ended(store: Store, name: str) -> Iterator[Entry]:
    """Ended entries, the last to end first."""
    return (to_entry(name, each) for each in packed_ended(store, name))


def packed_ended(store: Store, list_name: str) -> Iterator[PackedEntry]:
    for start in count(step=_PAGE):
        page = store.call("LRANGE", keys.HISTORY + list_name, start, start + _PAGE - 1)
        yield from unpack_entries(page)
        if len(page) < _PAGE:
            return


def in_flight(store: Store, name: str, limit: float = math.inf) -> list[Entry]:
    """Up to `limit` queued and running entries, from the highest job id down."""
    return [to_entry(name, each) for each in _in_flight(store, name, limit)]


def count_in_flight(store: Store, name: str) -> int:
    return int(store.call("ZLEXCOUNT", keys.FLIGHT, f"[{name} ", f"({name}!"))


def _in_flight(store: Store, name: str, limit: float) -> list[PackedEntry]:
    job_ids: list[str] = []
    below = f"({name}!".encode()
    while wanted := int(min(limit - len(job_ids), 10 * _PAGE)):
        members = store.call("ZREVRANGEBYLEX", keys.FLIGHT, below, f"[{name} ", "LIMIT", 0, wanted)
        job_ids += [member.decode().split(" ", 1)[1] for member in members]
        if len(members) < wanted:
            break
        below = b"(" + members[-1]
    return [entry for entry in _packed_jobs(store, job_ids) if entry]


def job(store: Store, job_id: str) -> Entry | None:
    """A job's entry, for as long as the job or its line in the history is kept.

    Its result is never abridged: it is whole, or else omitted with a reason.
    """
    entry = jobs(store, [job_id])[0]
    while entry and _is_abridged(entry):
        stream = store.call("XRANGE", keys.RQ_RESULTS + job_id, "-", "+", "COUNT", 1)
        # A retry or the job's expiry may have come between the two readings.
        before, entry = entry, jobs(store, [job_id])[0]
        if entry == before:
            try:
                return replace(before, result=results.read_stream(stream), result_omitted=False)
            except LookupError:
                return _without_result(before, "only the history has a part of it")
    if entry or (name := schedule_of(job_id)) == ONE_OFF:
        return entry
    entry = next((each for each in ended(store, name) if each.job_id == job_id), None)
    if entry and _is_abridged(entry):
        return _without_result(entry, "the job has expired, and the history has only a part of it")
    return entry


def _is_abridged(entry: Entry) -> bool:
    return entry.result_omitted and entry.result is not None


def _without_result(entry: Entry, cause: str) -> Entry:
    return replace(entry, result=None, reason=results.not_kept(entry.reason, cause))


def jobs(store: Store, job_ids: Sequence[str]) -> list[Entry | None]:
    """The entries of jobs that have not expired, with long results abridged as in a list."""
    found = zip(job_ids, _packed_jobs(store, job_ids), strict=True)
    return [to_entry(schedule_of(job_id), each) if each else None for job_id, each in found]


def _packed_jobs(store: Store, job_ids: Sequence[str]) -> list[PackedEntry | None]:
    found: list[PackedEntry | None] = []
    for start in range(0, len(job_ids), _PAGE):
        page = job_ids[start : start + _PAGE]
        commands: list[Command] = []
        for job_id in page:
            commands += [("GET", keys.MARKER + job_id), ("HMGET", keys.RQ_JOB + job_id, *_STATE)]
        replies = iter(store.pipeline(commands))
        found += map(_job_entry, page, replies, replies)
    return found


def _job_entry(job_id: str, packed: bytes | None, state: list[bytes | None]) -> PackedEntry | None:
    if packed is None:
        return None
    entry, status, started, worker, failures, losses, error = state
    if entry:
        return unpack_entries([entry])[0]
    marker = read_marker(packed)
    running = status == b"started"
    return PackedEntry(
        holds=0,
        status="running" if running else "queued",
        origin=marker.origin,
        slot=marker.slot,
        last_slot=0,
        slots=1,
        job_id=job_id,
        run_id=marker.run_id,
        handler=marker.handler,
        published=marker.published,
        started=int(started or 0),
        finished=0,
        attempts=int(failures or 0) + int(losses or 0) + running,
        worker=worker.decode() if worker and running else "",
        reason=_WAITING.get(status or b"", ""),
        result="",
        error=(error or b"").decode(),
        traceback="",
    )


def lifetime(store: Store, job_id: str) -> int:
    """Seconds until an ended job expires."""
    return max(int(store.call("TTL", keys.MARKER + job_id)), 1)
