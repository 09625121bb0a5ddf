"""When a failed job or task is tried again."""

import random
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.instants import Duration, seconds

_Kind = type[BaseException] | str


@dataclass(frozen=True, init=False)
class Retry:
    """`attempts` is the total, the first included.

    The nth wait is `delay * backoff ** (n - 1)`, at most `max_delay`, plus up to `jitter` seconds.
    `on` limits retries to these exception classes and their subclasses, also inside an exception
    group. They are kept by name, since a job's policy travels through Redis.
    """

    attempts: int
    delay: float
    backoff: float
    max_delay: float | None
    jitter: float
    on: tuple[str, ...]

    def __init__(
        self,
        attempts: int = 3,
        delay: Duration = 0,
        backoff: float = 1,
        max_delay: Duration | None = None,
        jitter: Duration = 0,
        on: _Kind | Iterable[_Kind] = (),
    ) -> None:
        if type(attempts) is not int or attempts < 1:
            raise InvalidInput(f"attempts {attempts!r} must be a whole number, 1 or more")
        if type(backoff) not in (int, float) or not 1 <= backoff <= 1000:
            raise InvalidInput(f"backoff {backoff!r} must be a factor from 1 to 1000")
        kinds = on if isinstance(on, Iterable) and not isinstance(on, str) else (on,)
        vars(self).update(
            attempts=attempts,
            delay=seconds(delay, "delay", zero=True),
            backoff=float(backoff),
            max_delay=None if max_delay is None else seconds(max_delay, "max_delay", zero=True),
            jitter=seconds(jitter, "jitter", zero=True),
            on=tuple(map(_qualified, kinds)),
        )

    def wait(self, failures: int, error: BaseException) -> float | None:
        """Seconds until the next attempt, after so many `failures`; None to give up."""
        if failures >= self.attempts or not self._covers(error):
            return None
        ceiling = _YEAR if self.max_delay is None else self.max_delay
        try:
            wait = min(self.delay * self.backoff ** (failures - 1), ceiling)
        except OverflowError:
            wait = ceiling if self.delay else 0
        return wait + random.uniform(0, self.jitter)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def _covers(self, error: BaseException) -> bool:
        kinds = (kind for kind in type(error).__mro__ if issubclass(kind, BaseException))
        if not self.on or any(_qualified(k) in self.on or k.__name__ in self.on for k in kinds):
            return True
        return isinstance(error, BaseExceptionGroup) and any(map(self._covers, error.exceptions))


_YEAR = 365 * 86_400.0


def check_retry(retry: object) -> Retry | None:
    if retry is None or isinstance(retry, Retry):
        return retry
    raise InvalidInput(f"retry must be an outpost.Retry, such as Retry(attempts=3), not {retry!r}")


def _qualified(kind: object) -> str:
    if isinstance(kind, str):
        return kind
    if isinstance(kind, type) and issubclass(kind, BaseException):
        return f"{kind.__module__}.{kind.__qualname__}"
    raise InvalidInput(f"on must hold exception classes, not {kind!r}")
