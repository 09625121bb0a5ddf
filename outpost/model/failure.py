"""What an `on_error` hook is told, beside the error."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class Failure:
    """A slot that could not be published, or a job that failed for good.

    `schedule` is None for a one-off job. A failed publication has no `job_id` or `run_id`.
    """

    schedule: str | None
    slot: datetime
    job_id: str | None = None
    run_id: str | None = None


ErrorHook = Callable[[BaseException, Failure], object]
