"""What a handler returns when plain success is not the whole story."""

from dataclasses import dataclass
from typing import Any, Literal

from outpost.model.errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Outcome:
    """Ends the job with this status. A `failed` outcome is final: only exceptions are retried."""

    status: Literal["success", "partial", "skipped", "failed"] = "success"
    result: Any = None
    reason: str | None = None

    def __post_init__(self) -> None:
        if self.status not in ("success", "partial", "skipped", "failed"):
            raise InvalidInput(
                f"status {self.status!r} must be one of success, partial, skipped, failed"
            )
