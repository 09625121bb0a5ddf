"""The Python face of `outpost local`: one method for each command."""

from __future__ import annotations

import builtins
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Self

from outpost.local.blueprints import BLUEPRINTS, Blueprint
from outpost.local.catalog import Unreadable, add_job, find_job, no_such_job, read_jobs, remove_job
from outpost.local.claims import GRACE, HeldClaim, abandon, held_claims
from outpost.local.directory import StoreDirectory, explaining
from outpost.local.installer import Installation, install_tick
from outpost.local.job import LocalJob, define_job
from outpost.local.outputs import Outputs
from outpost.local.results import JobState, JobStatus, RunResult, TickResult
from outpost.local.stored import StoredJob
from outpost.local.tick import Runner, obstacle_of
from outpost.local.timing import parse_now
from outpost.model.entry import Entry
from outpost.model.errors import InvalidInput, NotFound, Refused
from outpost.model.instants import from_ms, to_ms
from outpost.model.settings import Settings
from outpost.store import census, history
from outpost.store.store import Store


class LocalJobs:
    """The jobs in `store_dir`, else in OUTPOST_HOME, else in ~/.outpost.

    Each call starts and stops the store's Redis; a `with` block keeps it up across calls. Where a
    method takes `job`, that is a name or an id. `grace` is how long a claim outlasts the job's
    timeouts, in seconds.
    """

    def __init__(
        self, store_dir: str | os.PathLike[str] | None = None, *, grace: float = GRACE
    ) -> None:
        if not isinstance(grace, int | float) or not 0 <= grace < math.inf:
            raise InvalidInput(f"grace {grace!r} is not a number of seconds, 0 or more")
        self.directory = StoreDirectory(store_dir)
        self._grace = grace
        self._outputs = Outputs(self.directory)
        self._blocks = ExitStack()
        self._held: Store | None = None

    def __enter__(self) -> Self:
        if self._held is None:
            self._held = self._blocks.enter_context(self._open(prepare=True))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._held = None
        self._blocks.close()

    def create(
        self,
        *,
        schedule: str | None = None,
        name: str | None = None,
        prompt: str | None = None,
        script: str | os.PathLike[str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        model: str | None = None,
        effort: str | None = None,
        inherit_user_config: bool = False,
        timeout: float | timedelta | str | None = None,
        repeat: int | None = None,
        time_zone: str | None = None,
        blueprint: str | None = None,
        slots: Mapping[str, str] | None = None,
    ) -> LocalJob:
        """Check and store a job. If anything is refused, nothing is written."""
        job = define_job(
            self.directory.scripts,
            from_ms(to_ms(datetime.now(UTC))),
            schedule=schedule,
            name=name,
            prompt=prompt,
            script=script,
            cwd=cwd,
            model=model,
            effort=effort,
            inherit_user_config=inherit_user_config,
            timeout=timeout,
            repeat=repeat,
            time_zone=time_zone,
            blueprint=blueprint,
            slots=slots,
        )
        with self._open(prepare=True) as store, self.directory.locked():
            add_job(store, job)
        return job

    def list(
        self, on_unreadable: Callable[[Unreadable], object] | None = None
    ) -> builtins.list[JobStatus]:
        """Every job that can be read, by name. `on_unreadable` hears of the others."""
        if not self.directory.exists():
            return []
        with self._open() as store:
            jobs, unreadable = read_jobs(store)
            latest = census.latest_entries(store, [stored.job.schedule_name for stored in jobs])
            statuses = self._statuses(store, jobs, [[each] if each else [] for each in latest])
        if on_unreadable:
            for error in unreadable:
                on_unreadable(error)
        return statuses

    def show(self, job: str) -> JobStatus:
        with self._open_for(job) as store:
            stored = find_job(store, job)
            entries = history.entries(store, stored.job.schedule_name)
            return self._statuses(store, [stored], [entries])[0]

    def output(self, job: str) -> str:
        """The output.md of the latest run that has ended."""
        with self._open_for(job) as store:
            found = find_job(store, job).job
            if (path := self._outputs.latest(found.id)) is None:
                raise NotFound(
                    f'job "{found.name}" has no output yet: wait for a tick, '
                    f"or run `outpost local run {found.name} --execute`"
                )
            return path.read_bytes().decode(errors="replace")

    def tick(
        self,
        *,
        now: datetime | str | None = None,
        limit: int | None = None,
        execute: bool = False,
        allow_codex: bool = False,
        on_start: Callable[[LocalJob], object] | None = None,
        on_result: Callable[[RunResult], object] | None = None,
    ) -> TickResult:
        """Run what is due, or without `execute` only say what is. A job's failure is a result."""
        instant = None if now is None else parse_now(now)
        if limit is not None and (type(limit) is not int or limit < 1):
            raise InvalidInput(f"limit {limit!r} is not a whole number of 1 or more")
        started, results = instant or datetime.now(UTC), []
        if self.directory.exists():
            with self._open(prepare=execute) as store:
                if execute:
                    self.directory.rotate_logs()
                    self._outputs.retry_deletes()
                runner = Runner(store, self.directory, execute, allow_codex, self._grace, on_start)
                for result in runner.tick(instant, limit):
                    results.append(result)
                    if on_result:
                        on_result(result)
        return TickResult(started, execute, results, self._outputs.pending_deletes())

    def run(self, job: str, *, execute: bool = False, allow_codex: bool = False) -> RunResult:
        """Run a job now, without using up a slot. Raises `Refused` if it cannot be started."""
        with self._open_for(job, prepare=execute) as store:
            if execute:
                self._outputs.retry_deletes()
            return Runner(store, self.directory, execute, allow_codex, self._grace).run(job)

    def remove(self, job: str, *, delete_outputs: bool = False) -> str:
        """Remove a job and its history, unless it is claimed. Returns its name."""
        with self._open_for(job) as store, self.directory.locked():
            name, job_id = _identify(store, job)
            claim = held_claims(store).get(name)
            if obstacle := obstacle_of(name, claim, datetime.now(UTC)):
                raise Refused(f'job "{name}" was not removed: {obstacle}')
            if claim:
                abandon(store, self.directory, job_id, claim, "its process died")
            remove_job(store, name)
            if delete_outputs and job_id:
                self._outputs.delete_all(job_id)
        return name

    def release(self, job: str) -> HeldClaim | None:
        """Clear a claim whose owner is not known to be alive, and record that run as failed."""
        with self._open_for(job) as store:
            name, job_id = _identify(store, job)
            claim = held_claims(store).get(name)
            if claim and claim.owner_state == "alive":
                raise Refused(
                    f'job "{name}" was not released: {claim.describe()}. '
                    "Wait for that process, or end it"
                )
            if claim and abandon(store, self.directory, job_id, claim, "its claim was released"):
                return claim
        return None

    @staticmethod
    def blueprints() -> tuple[Blueprint, ...]:
        return BLUEPRINTS

    def install_tick(
        self,
        *,
        interval_min: int = 5,
        execute: bool = False,
        allow_codex: bool = False,
        write: bool = False,
        remove: bool = False,
    ) -> Installation:
        """Plan this store's tick in launchd (macOS) or cron. Only `write` changes anything."""
        return install_tick(
            self.directory,
            interval_min=interval_min,
            execute=execute,
            allow_codex=allow_codex,
            write=write,
            remove=remove,
        )

    @contextmanager
    def _open(self, prepare: bool = False) -> Iterator[Store]:
        with explaining(f"the store {self.directory.root} cannot be used"):
            if prepare:
                self.directory.prepare()
            if self._held:
                yield self._held
                return
            # Not `load_settings`: a Redis URL that was exported for work must not be used.
            store = Store(Settings(home=self.directory.root))
            try:
                yield store
            finally:
                store.close()

    @contextmanager
    def _open_for(self, job: str, prepare: bool = False) -> Iterator[Store]:
        if not self.directory.exists():
            raise no_such_job(job, [])
        with self._open(prepare) as store:
            yield store

    def _statuses(
        self,
        store: Store,
        jobs: builtins.list[StoredJob],
        histories: builtins.list[builtins.list[Entry]],
    ) -> builtins.list[JobStatus]:
        now, claims, disabled = datetime.now(UTC), held_claims(store), census.disabled(store)
        pending = self._outputs.pending_deletes()
        statuses = []
        for stored, entries in zip(jobs, histories, strict=True):
            job, next_run, claim = stored.job, stored.next_run(now), claims.get(stored.job.name)
            state = _state(next_run, claim, job.schedule_name in disabled, now)
            left = job.repeat and job.repeat - stored.runs
            deletes = [path for path in pending if path.parent.name == job.id]
            statuses.append(JobStatus(job, state, next_run, left, claim, entries, deletes))
        return statuses


def _identify(store: Store, reference: str) -> tuple[str, str | None]:
    """The name and id of a job, which may be one that cannot be read."""
    try:
        job = find_job(store, reference).job
    except Unreadable as error:
        return error.name, None
    return job.name, job.id


def _state(
    next_run: datetime | None, claim: HeldClaim | None, disabled: bool, now: datetime
) -> JobState:
    if claim:
        return "running" if claim.owner_state == "alive" else "claimed"
    if next_run is None:
        return "completed"
    return "disabled" if disabled else "due" if next_run <= now else "scheduled"
