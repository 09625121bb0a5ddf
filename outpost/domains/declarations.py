"""A domain as the engine sees it: a schedule and a handler for each of its schedules."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from outpost.domains.archive import ArchiveFailure
from outpost.domains.consistency import read_domain
from outpost.domains.database import DatabaseFailure, DatabaseUnavailable
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.run import Request, run_schedule
from outpost.model.errors import JobTimeout
from outpost.model.outcome import Outcome
from outpost.model.retry import Retry
from outpost.model.schedule import MAX_DESCRIPTION, Schedule
from outpost.model.values import dumps
from outpost.store.results import MAX_ENTRY_RESULT
from outpost.worker.registry import Declarations, Handler
from outpost.workflows.context import Context

KEEP = 10_000
# A monthly slot must outlast an outage of some hours. Each attempt goes on from the last page.
_RETRY = Retry(
    attempts=20,
    delay=5,
    backoff=2,
    max_delay=1800,
    on=(DatabaseUnavailable, DatabaseFailure, ArchiveFailure, JobTimeout),
)


def load_domain(path: str | Path, home: Path) -> Declarations:
    """Reads the file alone: a scheduler needs neither the database nor its password."""
    domain = read_domain(path, home)
    names = [*domain.spec.schedules, OUTBOX]
    return Declarations(
        [schedule_of(domain, name) for name in names],
        [Handler(domain.full_name(name), partial(_handle, domain, name)) for name in names],
    )


def schedule_of(domain: Domain, name: str) -> Schedule:
    declare: Callable[..., Schedule] = partial(
        Schedule,
        name=domain.full_name(name),
        handler=domain.full_name(name),
        domain=domain.spec.name,
        overlap="skip",
        max_late_ms=math.inf,
        keep=KEEP,
    )
    if name == OUTBOX:
        return declare(when=domain.heartbeat(), description="Deliver what is left in the outbox")
    spec = domain.spec.schedules[name]
    return declare(
        when=domain.trigger(spec),
        description=spec.description.strip()[:MAX_DESCRIPTION],
        enabled=spec.enabled,
        start=domain.start(spec),
        # The next heartbeat is a relative schedule's retry.
        retry=_RETRY if spec.recurrence else None,
    )


def run_job(domain: Domain, name: str, ctx: Context, now: datetime) -> dict[str, Any]:
    manual = ctx.job_id.startswith("manual:")
    request = Request(name, ctx.run_id, ctx.slot, now, manual, ctx.checkpoint, ctx.publish, ctx.log)
    return run_schedule(domain, request)


def _handle(domain: Domain, name: str, ctx: Context) -> Outcome:
    result = run_job(domain, name, ctx, datetime.now(UTC))
    heartbeat = name == OUTBOX or domain.spec.schedules[name].relative
    idle = not any(result[key] for key in ("processed", "delivered", "files", "warnings"))
    if heartbeat and idle and not ctx.job_id.startswith("manual:"):
        return Outcome("skipped", reason="nothing was due")
    return outcome_of(result)


def outcome_of(result: dict[str, Any]) -> Outcome:
    """With as many of the errors and warnings as an entry has room for."""
    kept = result | {"errors": [*result["errors"]], "warnings": [*result["warnings"]]}
    while len(dumps(kept)) > MAX_ENTRY_RESULT:
        max(kept["errors"], kept["warnings"], key=len).pop()
    reason = next(iter(result["warnings"]), None)
    if result["failed"]:
        first = result["errors"][0]
        reason = (
            f"{result['failed']:,} of {result['processed']:,} failed. "
            f"{first['key']!s:.80}: {first['cause']}"
        )
    return Outcome(result["status"], kept, reason)
