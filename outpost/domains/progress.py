"""A run's place and counts: one row, advanced by compare-and-set in each page's transaction."""

import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import select, update

from outpost.domains.database import Database
from outpost.domains.fields import Key
from outpost.domains.ledger import runs
from outpost.domains.values import to_json

MAX_LISTED = 20
_MAX_CAUSE = 300


class Overtaken(Exception):
    """Another worker has advanced the same run."""


@dataclass(frozen=True)
class Progress:
    now: str
    # The last history event from before the run.
    floor: int
    # Zero until the row exists.
    turn: int = 0
    tag: str | None = None
    after: Key | None = None
    finished: bool = False
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    errors: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def processed(self) -> int:
        return self.succeeded + self.failed + self.skipped

    def plus(
        self, succeeded: int, skipped: int, failed: dict[Key, str], warnings: list[str]
    ) -> "Progress":
        errors = [
            {"key": key, "cause": cause[:_MAX_CAUSE]}
            for key, cause in [*failed.items()][:MAX_LISTED]
        ]
        return replace(
            self,
            succeeded=self.succeeded + succeeded,
            skipped=self.skipped + skipped,
            failed=self.failed + len(failed),
            errors=(self.errors + errors)[:MAX_LISTED],
            warnings=[*dict.fromkeys(self.warnings + [it[:_MAX_CAUSE] for it in warnings])][
                :MAX_LISTED
            ],
        )


class ProgressRow:
    def __init__(self, database: Database, schedule: str, run_id: str) -> None:
        self._database = database
        self._key = {"schedule": schedule, "run_id": run_id}
        self._own = (runs.c.schedule == schedule, runs.c.run_id == run_id)

    def load(self) -> Progress | None:
        state = self._database.execute(select(runs.c.state).where(*self._own)).scalar()
        return Progress(**json.loads(state)) if state else None

    def expect(self, progress: Progress) -> None:
        """Raise early what `advance` would, before the work of a page."""
        if (
            self._database.execute(select(runs.c.turn).where(*self._own)).scalar() or 0
        ) != progress.turn:
            raise Overtaken

    def advance(self, progress: Progress) -> Progress:
        """Store it, provided that the row is still at the turn that it was read at."""
        new = replace(progress, turn=progress.turn + 1)
        values = {"turn": new.turn, "state": to_json(vars(new)), "updated_at": time.time()}
        if progress.turn:
            statement = update(runs).where(*self._own, runs.c.turn == progress.turn).values(values)
        else:
            insert = self._database.dialect.insert(runs)
            statement = insert.values(self._key | values).on_conflict_do_nothing()
        if self._database.execute(statement.returning(runs.c.turn)).first() is None:
            raise Overtaken
        return new
