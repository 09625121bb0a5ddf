"""What the commands return, in Python and as JSON."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from outpost.local.claims import HeldClaim
from outpost.local.job import LocalJob
from outpost.model.entry import Entry
from outpost.model.instants import iso, to_ms

JobState = Literal["scheduled", "due", "running", "claimed", "disabled", "completed"]


@dataclass(frozen=True)
class JobStatus:
    """A job and where it stands. `history` is latest first; in a list it holds one entry."""

    job: LocalJob
    state: JobState
    next_run: datetime | None
    runs_left: int | None
    claim: HeldClaim | None
    history: list[Entry]
    pending_output_deletes: list[Path]

    def to_json(self) -> dict[str, Any]:
        return self.job.to_json() | {
            "state": self.state,
            "nextRunAt": _instant(self.next_run),
            "runsLeft": self.runs_left,
            "claim": self.claim and self.claim.to_json(),
            "history": list(map(_entry, self.history)),
            "pendingOutputDeletes": list(map(str, self.pending_output_deletes)),
        }


@dataclass(frozen=True)
class RunResult:
    """`due` is what a dry run would start. A `blocked` job was not started, and stays due."""

    id: str | None
    name: str
    status: Literal["success", "skipped", "failed", "cancelled", "due", "blocked"]
    slot: datetime | None = None
    reason: str | None = None
    output: Path | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "cancelled")

    def to_json(self) -> dict[str, Any]:
        output = self.output and str(self.output)
        return vars(self) | {"slot": _instant(self.slot), "output": output}


@dataclass(frozen=True)
class TickResult:
    now: datetime
    executed: bool
    results: list[RunResult]
    pending_output_deletes: list[Path]

    @property
    def failed(self) -> bool:
        return any(result.failed for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            "now": _instant(self.now),
            "dryRun": not self.executed,
            "results": [result.to_json() for result in self.results],
            "pendingOutputDeletes": list(map(str, self.pending_output_deletes)),
        }


def _instant(instant: datetime | None) -> str | None:
    return None if instant is None else iso(to_ms(instant))


def _entry(entry: Entry) -> dict[str, Any]:
    return {
        "status": entry.status,
        "origin": entry.origin,
        "slot": _instant(entry.slot),
        "lastSlot": _instant(entry.last_slot),
        "count": entry.count,
        "startedAt": _instant(entry.started_at),
        "finishedAt": _instant(entry.finished_at),
        "reason": entry.reason or entry.error,
        "result": entry.result,
    }
