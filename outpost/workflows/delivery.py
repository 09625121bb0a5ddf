"""One delivery of a job: its claim, and the link to whoever watches over it."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from outpost.store.leases import Claim
from outpost.store.store import Store

if TYPE_CHECKING:  # an application that only declares and publishes is spared its imports
    from outpost.workflows.attempts.subprocesses import Subprocesses


class Interrupted(BaseException):
    """The job must stop here: it was cancelled, or its worker is stopping.

    Not an `Exception`, so that a handler's `except Exception` does not swallow it.
    """


class LeaseLost(Interrupted):
    """The job was given to another worker, and Redis refuses this one's writes."""


class Postponed(BaseException):
    """The job has nothing to do for a while, and gives its worker back."""

    def __init__(self, delay_ms: int, reason: str) -> None:
        super().__init__(reason)
        self.delay_ms = delay_ms
        self.reason = reason


class Watch(Protocol):
    started: float
    stopping: bool
    # An attempt has left something behind that only the end of the process will stop for sure.
    must_replace: bool

    @property
    def cancelled(self) -> bool:
        ...

    def limit_task(self, key: str, deadline: float) -> None:
        """Have the process stopped if `time.monotonic()` passes the deadline. 0 lifts it."""


class Delivery(NamedTuple):
    claim: Claim
    watch: Watch
    store: Store  # for any thread
    held: Store  # quicker, but only for the thread that runs the job
    subprocesses: "Subprocesses"
