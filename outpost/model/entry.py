"""One line of a history."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

Status = Literal[
    "queued", "running", "success", "partial", "failed", "cancelled", "skipped", "missed"
]
Origin = Literal["schedule", "manual", "backfill", "one-off"]

STATUSES: tuple[Status, ...] = get_args(Status)
IN_FLIGHT = STATUSES[:2]
ENDED = STATUSES[2:]


@dataclass(frozen=True, slots=True)
class Entry:
    """A job, or a stretch of `count` slots from `slot` to `last_slot` that share one outcome.

    A slot that never became a job has no `job_id`. `started_at` is the start of the first attempt.

    With `result_omitted`, `result` is not what the handler returned. In a history list it is then
    `{"abridged": text}` for a long result. Otherwise it is None, and `reason` says why.
    """

    schedule: str
    status: Status
    origin: Origin
    slot: datetime
    last_slot: datetime
    count: int = 1
    job_id: str | None = None
    run_id: str | None = None
    handler: str | None = None
    reason: str | None = None
    published_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    attempts: int = 0
    worker: str | None = None
    result: Any = None
    error: str | None = None
    traceback: str | None = None
    result_omitted: bool = False

    @property
    def ended(self) -> bool:
        return self.status not in IN_FLIGHT

    @property
    def duration(self) -> float | None:
        """Seconds from the first start to the end, waits between attempts included."""
        if self.started_at and self.finished_at:
            return (self.finished_at - self.started_at).total_seconds()
        return None

    @property
    def lateness(self) -> float | None:
        """Seconds from the slot to the first start."""
        return (self.started_at - self.slot).total_seconds() if self.started_at else None
