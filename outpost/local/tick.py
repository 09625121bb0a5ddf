"""Starting jobs: each one that is due, or one on demand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from outpost.local.capture import clip
from outpost.local.catalog import despite_a_restart, find_job, read_jobs
from outpost.local.claims import HeldClaim, abandon, claim_manual, claim_slot, held_claims
from outpost.local.directory import StoreDirectory
from outpost.local.execution import end_abandoned, execute
from outpost.local.job import LocalJob
from outpost.local.redaction import reason_for
from outpost.local.results import RunResult
from outpost.local.stored import HANDLER, StoredJob
from outpost.model.errors import InvalidInput, RedisUnavailable, Refused
from outpost.model.instants import iso, to_ms
from outpost.model.outcome import Outcome
from outpost.store import census, leases
from outpost.store.leases import Claim, Report
from outpost.store.publishing import Verdict
from outpost.store.store import Store

if TYPE_CHECKING:
    from outpost.workflows.context import Context

_NEEDS_CODEX = "it starts Codex, which needs --allow-codex"
_RAN_EARLY = "`tick --now` ran this slot ahead of its time"
_SUMMARY = 200  # bytes of output in the history, which Redis loads at every tick


@dataclass(frozen=True)
class Runner:
    store: Store
    directory: StoreDirectory
    execute: bool
    allow_codex: bool
    grace: float
    on_start: Callable[[LocalJob], object] | None = None

    def tick(self, now: datetime | None, limit: int | None) -> Iterator[RunResult]:
        """Go through the due jobs one after another, the longest overdue first."""
        jobs, unreadable = despite_a_restart(lambda: read_jobs(self.store))
        for error in unreadable:
            yield RunResult(None, error.name, "failed", reason=str(error))
        clock = datetime.now(UTC)
        claims = despite_a_restart(lambda: held_claims(self.store))
        for stored in jobs:
            if lost := self._recover(stored.job, claims.get(stored.job.name), now):
                yield lost
        due = [stored for stored in jobs if stored.open_slot(now or clock, clock)]
        started = 0
        for stored in sorted(due, key=lambda each: each.next_run(clock) or clock):
            if started == limit:
                return
            if result := self._attempt(stored.job, now):
                started += result.status != "blocked"
                yield result

    def run(self, reference: str) -> RunResult:
        """Run a job now, leaving its schedule as it is."""
        while True:
            with self.directory.locked(shared=True):
                stored, now = find_job(self.store, reference), datetime.now(UTC)
                job = stored.job
                held = held_claims(self.store).get(job.name)
                self._recover(job, held, now)
                if obstacle := self._obstacle(job, held, now):
                    if self.execute:
                        raise Refused(f'job "{job.name}" was not started: {obstacle}')
                    return RunResult(job.id, job.name, "blocked", now, obstacle)
                if not self.execute:
                    return self._preview(job, now)
                verdict, claim = claim_manual(self.store, stored, now, self.grace)
            if claim:
                return self._perform(job, claim, now, "manual")
            if verdict is not Verdict.OUTDATED:
                raise Refused(f'job "{job.name}" was not started: another process is running it')

    def _recover(
        self, job: LocalJob, claim: HeldClaim | None, now: datetime | None = None
    ) -> RunResult | None:
        """If the owner is proven gone, end its processes, and its claim once that has expired."""
        if not (self.execute and claim and claim.owner_state == "gone"):
            return None
        if not claim.is_stale(_latest(now)):
            with suppress(OSError):
                end_abandoned(self.directory, job.id, leases.job_id_of(claim.lease))
            return None
        reason = abandon(self.store, self.directory, job.id, claim, "its process died")
        return RunResult(job.id, job.name, "failed", claim.slot, reason) if reason else None

    def _attempt(self, job: LocalJob, now: datetime | None) -> RunResult | None:
        try:
            # Safe to repeat: a slot that was claimed the first time is no longer open.
            return despite_a_restart(lambda: self._start_if_due(job.name, now))
        except Exception as error:
            return RunResult(job.id, job.name, "failed", reason=reason_for(error))

    def _start_if_due(self, name: str, now: datetime | None) -> RunResult | None:
        with self.directory.locked(shared=True):
            # Read again, since the jobs before this one may have taken hours.
            found, _ = read_jobs(self.store, [name])
            clock = datetime.now(UTC)
            if not found or not (slot := found[0].open_slot(now or clock, clock)):
                return None
            stored, job = found[0], found[0].job
            if stored.ran_early(slot) or job.schedule_name in census.disabled(self.store):
                self._pass_over(stored, slot, clock)
                return None
            if obstacle := self._obstacle(job, held_claims(self.store).get(name), now):
                return RunResult(job.id, name, "blocked", slot, obstacle)
            if not self.execute:
                return self._preview(job, slot)
            verdict, claim = claim_slot(self.store, stored, slot, clock, self.grace)
        if claim:
            return self._perform(job, claim, slot, "schedule")
        if verdict is Verdict.BUSY:
            return RunResult(job.id, name, "blocked", slot, "another process is running it")
        return None  # Another tick took the slot.

    def _pass_over(self, stored: StoredJob, slot: datetime, clock: datetime) -> None:
        """Give its outcome to a slot that must not run. Redis itself skips a disabled one."""
        if self.execute and slot <= clock:
            _, claim = claim_slot(self.store, stored, slot, clock, self.grace)
            if claim:
                reason = _RAN_EARLY if stored.ran_early(slot) else "disabled"
                leases.finish(self.store, claim.lease, Report("skipped", reason))

    def _obstacle(self, job: LocalJob, claim: HeldClaim | None, now: datetime | None) -> str | None:
        if job.prompt and not self.allow_codex:
            return _NEEDS_CODEX
        return obstacle_of(job.name, claim, _latest(now))

    def _preview(self, job: LocalJob, slot: datetime) -> RunResult:
        try:
            job.check(self.directory.scripts)
        except InvalidInput as error:
            return RunResult(job.id, job.name, "due", slot, f"it would fail: {error}")
        return RunResult(job.id, job.name, "due", slot)

    def _perform(self, job: LocalJob, claim: Claim, slot: datetime, origin: str) -> RunResult:
        # Most ticks start nothing, and are spared these imports.
        from outpost.store.housekeeping import Housekeeper
        from outpost.worker.inline import run_claimed
        from outpost.worker.registry import Handler, Registry

        output: Path | None = None

        def handle(_: "Context") -> Outcome:
            nonlocal output
            if self.on_start:
                self.on_start(job)
            about = {"jobId": claim.job_id, "slot": iso(to_ms(slot)), "origin": origin}
            ending, folder = execute(job, self.directory, about)
            output = folder / "output.md"
            result = {"run": folder.name, "summary": clip(ending.output.strip(), _SUMMARY)}
            return Outcome(ending.status, result, ending.reason)

        registry = Registry([Handler(HANDLER, handle)])
        status, report, _ = run_claimed(self.store, registry, claim, in_place=True)
        with suppress(RedisUnavailable):
            Housekeeper(self.store).run()  # No scheduler or worker is here to do it.
        reason = report.reason or report.error or None
        if status == "lost":
            status, reason = "failed", "its claim was released while it ran"
        return RunResult(job.id, job.name, status, slot, reason, output)  # type: ignore[arg-type]


def obstacle_of(name: str, claim: HeldClaim | None, now: datetime) -> str | None:
    """Why that claim stands in the way, and what to do about it."""
    if claim is None or claim.is_stale(now):
        return None
    if claim.owner_state == "alive":
        return claim.describe()
    return f"{claim.describe()}; `outpost local release {name}` clears it"


def _latest(now: datetime | None) -> datetime:
    """`--now` may bring an expiry forward: that is safe, as the owner must be gone as well."""
    clock = datetime.now(UTC)
    return max(now or clock, clock)
