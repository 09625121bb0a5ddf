"""One run of a schedule: its steps, page by page, and then its messages."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import structlog
from sqlalchemy import func, select

from outpost.domains import ledger
from outpost.domains.actions import Keys
from outpost.domains.binding import Binding
from outpost.domains.database import Database, SpoiledTransaction, open_database
from outpost.domains.delivery import Courier, Deliveries
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.outbox import close_batches
from outpost.domains.progress import MAX_LISTED, Overtaken, Progress, ProgressRow
from outpost.domains.resources import Catalog
from outpost.domains.step import Page, Step
from outpost.domains.variables import Occasion
from outpost.model.errors import InvalidInput, Refused

_SCAN = 50_000
# A page's size follows its duration, so that locks are short whatever a record costs.
_FIRST_PAGE, _LARGEST_PAGE = 1000, 10_000
_PAGE_SECONDS, _LONGEST_PAGE_SECONDS = 0.25, 2.0
_MANY_MARKS = 500


def _carry_on() -> None:
    """Outside a job, nothing asks a run to stop."""


def _no_queue(**job: Any) -> None:
    raise Refused("there is no queue to start the workflow on")


@dataclass(frozen=True)
class Request:
    """What a run needs from the job that it is in."""

    schedule: str
    run_id: str
    slot: datetime
    now: datetime
    # Someone asked for it, so what failed before is tried again without waiting.
    manual: bool = False
    checkpoint: Callable[[], None] = _carry_on
    publish: Callable[..., object] = _no_queue
    log: Any = field(default_factory=structlog.get_logger)


def run_schedule(domain: Domain, request: Request) -> dict[str, Any]:
    """Act, or go on acting, and deliver. Returns the counts and the first errors."""
    with open_database(domain, create=domain.spec.database is None) as database:
        database.checkpoint = request.checkpoint
        courier = Courier(database, domain, request.schedule, request.publish)
        if request.schedule == OUTBOX:
            ledger.prepare_ledger(database, ledger.audit_table(domain.spec.audit_table))
            deliveries = _logged(courier.deliver(request.manual), request)
            failed = [{"key": key, "cause": cause} for key, cause in deliveries.causes.items()]
            progress = Progress(
                "", 0, succeeded=deliveries.delivered + deliveries.files, failed=deliveries.failed
            )
            return summary(
                domain, request, replace(progress, errors=failed), replace(deliveries, causes={})
            )
        progress = Run(database, domain, request).act()
        return summary(domain, request, progress, _logged(courier.deliver(request.manual), request))


def _logged(deliveries: Deliveries, request: Request) -> Deliveries:
    for cause in deliveries.causes.values():
        request.log.warning("delivery_failed", cause=cause)
    return deliveries


def summary(
    domain: Domain, request: Request, progress: Progress, deliveries: Deliveries
) -> dict[str, Any]:
    status = "success"
    if progress.failed:
        status = "failed" if progress.failed == progress.processed else "partial"
    return {
        "schedule": domain.full_name(request.schedule),
        "slot": request.slot.astimezone(UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z"),
        "status": status,
        "processed": progress.processed,
        "succeeded": progress.succeeded,
        "failed": progress.failed,
        "skipped": progress.skipped,
        "errors": progress.errors,
        "warnings": [*deliveries.causes.values()][: MAX_LISTED // 2] + progress.warnings,
        "delivered": deliveries.delivered,
        "files": deliveries.files,
    }


def occasion_of(domain: Domain, name: str, slot: datetime, now: datetime) -> Occasion:
    spec = domain.spec.schedules[name]
    following = domain.trigger(spec).next(slot)
    return Occasion(name, domain.zone(spec), now.astimezone(UTC), slot.astimezone(UTC), following)


def bind_steps(binding: Binding, floor: int = 0, retry_now: bool = False) -> list[Step]:
    """Mistakes go to `binding.problems`."""
    steps = []
    for stage in binding.domain.stages(binding.occasion.schedule):
        with binding.problems.at(*stage.where):
            steps.append(Step(binding, stage, floor, retry_now))
    return steps


class Run:
    def __init__(self, database: Database, domain: Domain, request: Request) -> None:
        self._database = database
        self._domain = domain
        self._request = request
        self._name = domain.full_name(request.schedule)
        self._audit = ledger.audit_table(domain.spec.audit_table)
        self._row = ProgressRow(database, self._name, request.run_id)
        self._warned: set[str] = set()

    def act(self) -> Progress:
        ledger.prepare_ledger(self._database, self._audit)
        while True:
            try:
                progress = self._go_on(*self._database.read(self._resume))
            except Overtaken:
                continue
            close_batches(self._database, self._domain, self._name, self._name)
            return progress

    def _resume(self) -> tuple[Progress, list[Step]]:
        request, domain = self._request, self._domain
        progress = self._row.load()
        if progress and progress.finished and (progress.succeeded or not progress.failed):
            return progress, []
        if progress is None or progress.finished:
            # A run that failed without changing anything starts afresh when it is retried.
            floor = self._database.execute(select(func.max(self._audit.c.id))).scalar() or 0
            progress = Progress(request.now.isoformat(), floor, progress.turn if progress else 0)
        now = datetime.fromisoformat(progress.now)
        catalog = Catalog(domain, self._database, domain.problems())
        occasion = occasion_of(domain, request.schedule, request.slot, now)
        binding = Binding(catalog, self._audit, occasion, request.run_id)
        steps = bind_steps(binding, progress.floor, request.manual)
        catalog.problems.raise_any()
        return progress, steps

    def _go_on(self, progress: Progress, steps: list[Step]) -> Progress:
        if not steps:
            return progress
        tags = [step.tag for step in steps]
        checked = False
        for step in steps[tags.index(progress.tag) if progress.tag in tags else 0 :]:
            if progress.tag != step.tag:
                progress = replace(progress, tag=step.tag, after=None)
            while keys := self._database.read(partial(step.scan, progress.after, _SCAN)):
                if not checked:
                    progress = progress.plus(
                        0, 0, {}, self._database.read(partial(self._check_keys, step))
                    )
                    checked = True
                progress = self._pages(step, keys, progress)
                if step.tag and len(keys) >= _MANY_MARKS:
                    self._database.note_growth(ledger.marks)
                if len(keys) < _SCAN:
                    break
        progress = replace(progress, finished=True)
        if not progress.turn and progress.tag:
            return progress  # An idle heartbeat writes nothing.
        return self._database.write(self._name, partial(self._row.advance, progress))

    def _check_keys(self, step: Step) -> list[str]:
        """Acting on a key that two rows share would change a row that was not selected."""
        row = step.row
        name, key = row.resource.name, row.resource.key
        twice = (
            select(row.key_value)
            .where(row.key.is_not(None))
            .group_by(row.key)
            .having(func.count() > 1)
        )
        if not key.unique and (found := self._database.execute(twice.limit(1)).first()):
            raise InvalidInput(
                f'several {name} records have {key.column} {found[0]!r}. Set a "key" that is unique'
            )
        if (
            key.nullable
            and self._database.execute(select(row.key).where(row.key.is_(None)).limit(1)).first()
        ):
            return [f"{name} records whose {key.column} is null are left out"]
        return []

    def _pages(self, step: Step, keys: Keys, progress: Progress) -> Progress:
        size = _FIRST_PAGE if step.batches else _FIRST_PAGE // 10
        start, quickest = 0, _LONGEST_PAGE_SECONDS
        while chunk := keys[start : start + size]:
            began = time.monotonic()
            chunk = self._database.read(partial(step.action.fit, chunk))
            try:
                progress = self._commit(progress, step, chunk, partial(step.act, chunk))
            except SpoiledTransaction as error:
                if self._database.rehearsing:
                    raise
                if len(chunk) > 1:
                    size = max(len(chunk) // 8, 1)
                    continue
                failure = partial(step.end, Page(failed={chunk[0]: str(error)}))
                progress = self._commit(progress, step, chunk, failure)
            start += len(chunk)
            took = time.monotonic() - began
            # Smaller pages do not help if each has a large fixed cost, such as a scan.
            quickest = min(quickest, took)
            aim = min(max(_PAGE_SECONDS, 3 * quickest), _LONGEST_PAGE_SECONDS)
            size = min(math.ceil(len(chunk) * aim / max(took, aim / 4)), _LARGEST_PAGE)
            self._database.dialect.pause()
        return progress

    def _commit(
        self, progress: Progress, step: Step, keys: Keys, act: Callable[[], Page]
    ) -> Progress:
        def transaction() -> tuple[Progress, Page]:
            self._row.expect(progress)
            page = act()
            skipped = len(page.skipped) + len(page.overtaken)
            warnings = [*islice(page.effects.warnings, MAX_LISTED)]
            counted = progress.plus(len(page.succeeded), skipped, page.failed, warnings)
            return self._row.advance(replace(counted, after=keys[-1])), page

        advanced, page = self._database.write(self._name, transaction)
        if not self._database.rehearsing:
            for key, cause in page.failed.items():
                self._request.log.warning(
                    "record_failed", key=key, cause=cause, **({"tag": step.tag} if step.tag else {})
                )
            for warning in page.effects.warnings:
                if warning not in self._warned and len(self._warned) < 1000:
                    self._warned.add(warning)
                    self._request.log.warning("recipient_unreachable", cause=warning)
        return advanced
