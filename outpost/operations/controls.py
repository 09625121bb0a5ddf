"""Disable, enable, trigger, retry and cancel."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from outpost.model.entry import Entry
from outpost.model.errors import RedisOutage, Refused
from outpost.model.instants import from_ms, to_ms
from outpost.model.names import ONE_OFF, check_text, manual_job_id, schedule_of
from outpost.model.schedule import Schedule
from outpost.model.values import MAX_INPUT, canonical, encode
from outpost.operations.lookup import find_job, find_schedule
from outpost.operations.startable import Startable, refuse_local, startable
from outpost.store import controls, definitions, runs
from outpost.store.publishing import Verdict, batch_of, publish
from outpost.store.store import Store

_IN_PLACE = "ran in the process that started it, not on a queue. Start it that way again"
_NOT_RETRIED = {
    "in flight": "has not ended",
    "success": "succeeded, and only a failed, partial or cancelled job can be retried",
    "skipped": "was skipped, and only a failed, partial or cancelled job can be retried",
    "in_place": _IN_PLACE,
    "pinned": _IN_PLACE,
    "run is owned": "shares its run with a job that is running it now, so it was not discarded",
}


class AlreadyEnded(Refused):
    """The job ended before it could be cancelled."""


@dataclass(frozen=True, slots=True)
class Switched:
    name: str
    enabled: bool
    changed: bool


@dataclass(frozen=True, slots=True)
class Triggered:
    """`resumed`: it continues an unfinished run. `fresh_run`: the usual run id would not do.

    The entry is `skipped` if the overlap policy turned the job away.
    """

    job_id: str
    run_id: str
    resumed: bool
    fresh_run: bool
    entry: Entry


def disable(store: Store, name: str, *, domain: str | None = None) -> Switched:
    """Holds at once on every replica. Jobs that are already published still run."""
    return _switch(store, name, domain, False)


def enable(store: Store, name: str, *, domain: str | None = None) -> Switched:
    return _switch(store, name, domain, True)


def trigger(
    store: Store,
    name: str,
    declared: Iterable[Schedule] = (),
    *,
    domain: str | None = None,
    wait: float = 0,
) -> Triggered:
    """Run a schedule now, disabled or not, and wait up to `wait` seconds for the job to end."""
    source = startable(store, name, declared, domain)
    now = store.time()
    job_id = manual_job_id(name, now)
    offer = source.offer(now, origin="manual", job_id=job_id)
    status = runs.status_of(store, offer.run_id)
    if status is None:
        fresh = _belongs_to_next_slot(source, offer.run_id, now)
    else:
        fresh = status == "finished" or not _has_same_input(source, offer.run_id, now)
    if fresh:
        offer = source.offer(now, origin="manual", job_id=job_id, fresh_run_id=job_id)
    source.introduce()
    verdict = publish(store, batch_of([offer]), "manual").verdicts
    if verdict == Verdict.OUTDATED:
        raise source.outdated()
    resumed = bool(status) and not fresh and verdict == Verdict.PUBLISHED
    return Triggered(job_id, offer.run_id, resumed, fresh, wait_for(store, job_id, wait))


def retry(store: Store, job_id: str, *, fresh: bool = False) -> Entry:
    """Queue a failed, partial or cancelled job again: from its checkpoint, unless `fresh`."""
    refuse_local(schedule_of(check_text(job_id, "job id")))
    answer = controls.retry(store, job_id, fresh)
    entry = find_job(store, job_id)
    if answer == "retried":
        return entry
    if answer == "unknown" and entry.status in _NOT_RETRIED:
        answer = entry.status
    remedy = "Publish it again" if entry.schedule == ONE_OFF else "Use backfill or trigger"
    raise Refused(f'job "{job_id}" {_NOT_RETRIED.get(answer, f"has expired. {remedy}")}')


def cancel(store: Store, job_id: str, *, reason: str = "cancelled by an operator") -> Entry:
    """The entry is still `running` if a worker has the job: it ends when the worker stops it."""
    answer = controls.cancel(store, check_text(job_id, "job id"), check_text(reason, "reason"))
    entry = find_job(store, job_id)
    if answer == "out of reach":
        raise Refused(
            f'job "{job_id}" was taken by a stock RQ worker, which outpost cannot stop. '
            "Use RQ's send_stop_job_command"
        )
    if answer in ("ended", "unknown") and entry.status != "cancelled":
        raise AlreadyEnded(f'job "{job_id}" has already ended, as {entry.status}')
    return entry


def wait_for(store: Store, job_id: str, timeout: float) -> Entry:
    """The job's entry once it has ended, or as it stands after `timeout` seconds."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while True:
        last_look = time.monotonic() >= deadline
        try:
            if (entry := find_job(store, job_id)).ended or last_look:
                return entry
        except RedisOutage:  # the job outlives a failover, and so does the wait
            if last_look:
                raise
        time.sleep(max(min(pause, deadline - time.monotonic()), 0))
        pause = min(pause * 1.5, 0.2)


def _switch(store: Store, name: str, domain: str | None, enabled: bool) -> Switched:
    changed = None
    while changed is None:  # it was removed between the two calls
        find_schedule(store, name, domain)
        changed = definitions.set_enabled(store, name, enabled)
    return Switched(name, enabled, changed)


def _belongs_to_next_slot(source: Startable, run_id: str, now: int) -> bool:
    """Finishing today's run ahead of today's slot would make that slot's job do nothing."""
    schedule = source.schedule
    slot = schedule.slots.next(from_ms(now)) if schedule.run_id else None
    return slot is not None and source.offer(to_ms(slot)).run_id == run_id


def _has_same_input(source: Startable, run_id: str, now: int) -> bool:
    """A run that was started with another input cannot be continued."""
    schedule = source.schedule
    value = schedule.input
    if callable(value):
        value = value(from_ms(now).astimezone(schedule.when.zone))
    held = next(
        (text for name, text in runs.read_fields(source.store, run_id) if name == "input"), ""
    )
    return not held or canonical(held) == canonical(encode(value, "input", MAX_INPUT))
