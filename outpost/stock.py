"""The function that a stock `rq worker` calls for each of outpost's jobs."""

from functools import cache, partial
from typing import Any

from rq import get_current_job

from outpost import app
from outpost.model.errors import InvalidInput, RunFailed
from outpost.model.logs import ensure_logging
from outpost.model.settings import Settings, load_settings
from outpost.store import history, leases
from outpost.store.outages import persist
from outpost.store.store import Store
from outpost.worker.inline import run_claimed
from outpost.worker.registry import Registry


def perform(**call: object) -> Any:
    """The claim reads the call from Redis, as every worker does, so the arguments go unused."""
    job = get_current_job()
    if job is None:
        raise InvalidInput("only an RQ worker may call this")
    settings, registry = _loaded()
    store = Store(settings, job.connection)
    holder, worker = leases.new_holder(settings.lease), job.worker_name or "rq"
    claim = persist(partial(leases.claim_taken, store, job.id, holder, worker))
    finished = claim and run_claimed(store, registry, claim, in_place=False)
    if finished and finished.status == "failed":
        # RQ files the failure once more, and must give it the same lifetime.
        job.failure_ttl = history.lifetime(store, job.id)
        raise finished.error or RunFailed(finished.report.error)
    # The job's state is already written, and may be "queued". This keeps RQ from overwriting it.
    job.result_ttl = 0
    job.cleanup = lambda *_, **__: None  # type: ignore[method-assign]
    return None


@cache
def _loaded() -> tuple[Settings, Registry]:
    ensure_logging()
    settings = load_settings()
    if not settings.modules:
        raise InvalidInput("set OUTPOST_MODULES to the modules that hold the handlers")
    return settings, app.load(settings).registry
