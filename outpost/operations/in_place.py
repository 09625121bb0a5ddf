"""Running a job in this process, with no queue: `outpost run` and `outpost domain run`."""

import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

from outpost.model.entry import Entry, Origin
from outpost.model.errors import NotFound, Refused, WorkerLost
from outpost.model.instants import Duration
from outpost.model.names import manual_job_id, suggestion
from outpost.model.schedule import DEFAULT_TIMEOUT, Schedule
from outpost.model.settings import Settings
from outpost.store import definitions, history, runs
from outpost.store.housekeeping import Housekeeper
from outpost.store.offers import Offer, one_off_offer, slot_offer
from outpost.store.publishing import publish_in_place
from outpost.store.store import Store, process_name
from outpost.worker.inline import run_claimed
from outpost.worker.registry import Registry

_T = TypeVar("_T")


def check_run(
    settings: Settings,
    registry: Registry,
    handler: str,
    *,
    run_id: str | None = None,
    input: Any = None,
    timeout: Duration = DEFAULT_TIMEOUT,
) -> Offer:
    """The one-off job for `run_handler`. Needs no Redis."""
    if handler not in registry.handlers:
        known = (
            suggestion(handler, registry.handlers)
            or f". Known: {', '.join(sorted(registry.handlers)[:20]) or 'none'}"
        )
        raise NotFound(f'no handler is named "{handler}"{known}')
    return one_off_offer(
        settings,
        id=f"run-{secrets.token_hex(8)}",
        handler=handler,
        run_id=run_id,
        input=input,
        timeout=timeout,
        mode="in_place",
    )


def run_handler(store: Store, registry: Registry, offer: Offer, *, fresh: bool = False) -> Entry:
    """With the run id of an unfinished run, that run resumes."""
    if fresh and not _once_free(store, lambda: runs.discard(store, offer.run_id)):
        raise Refused(f'run "{offer.run_id}" is being run by another job, so it was not discarded')
    return _run(store, registry, offer, "one-off")


def run_schedule(store: Store, registry: Registry, schedule: Schedule, slot: int) -> Entry:
    """A manual run of a schedule from code, with a run of its own, in that schedule's history."""
    job_id = manual_job_id(schedule.name, slot)
    offer = slot_offer(
        store.settings,
        schedule,
        slot,
        origin="manual",
        job_id=job_id,
        fresh_run_id=job_id,
        mode="in_place",
    )
    definitions.introduce(store, schedule)
    return _run(store, registry, offer, "manual")


def _run(store: Store, registry: Registry, offer: Offer, origin: Origin) -> Entry:
    worker, lease = process_name(), store.settings.lease
    claim = _once_free(store, lambda: publish_in_place(store, offer, origin, worker, lease).claim)
    if claim is None:
        raise Refused(f'schedule "{offer.name}" has a job in flight, and does not allow overlap')
    run_claimed(store, registry, claim, in_place=True)
    entry = history.job(store, offer.job_id)
    if entry is None or not entry.ended:
        raise WorkerLost(f'Redis no longer knows how job "{offer.job_id}" ended')
    return entry


def _once_free(store: Store, attempt: Callable[[], _T]) -> _T:
    """What stands in the way may be a killed process, whose lease must first run out."""
    housekeeper, deadline = Housekeeper(store), time.monotonic() + store.settings.lease + 2
    while not (result := attempt()) and time.monotonic() < deadline:
        time.sleep(min(housekeeper.run(), 0.25))
    return result
