"""A schedule: a name, a trigger, a handler and policies."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from outpost.model.bounds import bounded
from outpost.model.errors import InvalidInput
from outpost.model.instants import Duration, seconds
from outpost.model.names import (
    DEFAULT_DOMAIN,
    DEFAULT_QUEUE,
    MAX_NAME,
    check_name,
    check_not_local,
    check_text,
)
from outpost.model.retry import Retry, check_retry
from outpost.model.rq_call import STOCK_QUEUE, RqCall
from outpost.model.values import MAX_INPUT, encode
from outpost.triggers import Trigger

Overlap = Literal["allow", "skip", "queue", "replace"]

DEFAULT_TIMEOUT = 3600.0
DEFAULT_KEEP = 100
MAX_KEEP = 100_000
MAX_DESCRIPTION = 2000
_OVERLAPS = get_args(Overlap)


@dataclass(frozen=True, slots=True)
class Schedule:
    """`run_id` and `input` are values, or functions of the slot in the trigger's zone.

    The functions must depend on the slot alone: every replica calls them, a little ahead of it.
    `slots` is `when` narrowed by `start`, `end` and `exclude`.
    """

    name: str
    when: Trigger
    handler: str | RqCall
    run_id: str | Callable[[datetime], str] | None = None
    input: Any = None
    queue: str = DEFAULT_QUEUE
    max_late_ms: float | None = None
    timeout: Duration = DEFAULT_TIMEOUT
    retry: Retry | None = None
    _: KW_ONLY
    overlap: Overlap = "allow"
    jitter: Duration = 0.0
    start: datetime | date | None = field(default=None, compare=False)
    end: datetime | date | None = field(default=None, compare=False)
    exclude: Iterable[date | str] = field(default=(), compare=False)
    keep: int = DEFAULT_KEEP
    alerts: Sequence[str] = field(default=(), repr=False)
    ping_url: str | None = field(default=None, repr=False)
    description: str = ""
    enabled: bool = True
    domain: str = DEFAULT_DOMAIN
    slots: Trigger = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name, "schedule name")
        try:
            self._check_work()
            self._check_policies()
            self._check_alerts()
        except InvalidInput as error:
            raise InvalidInput(f'schedule "{self.name}": {error}') from None

    def jitter_ms(self, slot: int) -> int:
        """The delay of one slot's job, the same on every replica."""
        span = round(seconds(self.jitter, "jitter", zero=True) * 1000)
        return zlib.crc32(f"{self.name} {slot}".encode()) * span >> 32

    def _check_work(self) -> None:
        if not isinstance(self.when, Trigger):
            raise InvalidInput(
                f'when must be a trigger, such as Cron("0 2 * * *") or parse_trigger("every 5m"), '
                f"not {self.when!r}"
            )
        self._set("queue", check_work(self.handler, self.input, self.retry, self.queue))
        if self.run_id is not None and not callable(self.run_id):
            check_text(self.run_id, "run_id")
        if not callable(self.input):
            encode(self.input, "input", MAX_INPUT)
        self._set("timeout", seconds(self.timeout, "timeout"))

    def _check_policies(self) -> None:
        if self.max_late_ms is not None:
            check_window(self.max_late_ms)
        if self.overlap not in _OVERLAPS:
            raise InvalidInput(f"overlap {self.overlap!r} must be one of {', '.join(_OVERLAPS)}")
        if self.jitter != 0:
            self._set("jitter", seconds(self.jitter, "jitter", zero=True))
        self._set("slots", bounded(self.when, self.start, self.end, self.exclude))
        if self.slots is not self.when:
            self._set("exclude", getattr(self.slots, "exclude"))  # noqa: B009
        if type(self.keep) is not int or not 1 <= self.keep <= MAX_KEEP:
            raise InvalidInput(f"keep {self.keep!r} must be a whole number from 1 to {MAX_KEEP:,}")
        if not isinstance(self.description, str) or len(self.description) > MAX_DESCRIPTION:
            raise InvalidInput(
                f"description must be text of at most {MAX_DESCRIPTION:,} characters"
            )
        if not isinstance(self.enabled, bool):
            raise InvalidInput(f"enabled must be True or False, not {self.enabled!r}")
        if self.domain != DEFAULT_DOMAIN:
            check_name(self.domain, "domain")

    def _check_alerts(self) -> None:
        # These URLs hold secrets, so no message repeats one.
        if self.alerts != ():
            urls = (self.alerts,) if isinstance(self.alerts, str) else self.alerts
            if not isinstance(urls, Sequence) or not all(map(_scheme, urls)):
                raise InvalidInput(
                    "alerts must be Apprise URLs, such as mailtos://... or slack://..."
                )
            self._set("alerts", tuple(url.strip() for url in urls))
        if self.ping_url is not None and _scheme(self.ping_url) not in ("http", "https"):
            raise InvalidInput("ping_url must start with http:// or https://")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def by_name(schedules: Iterable[Schedule]) -> dict[str, Schedule]:
    found: dict[str, Schedule] = {}
    for schedule in schedules:
        if not isinstance(schedule, Schedule):
            raise InvalidInput(f"schedules must hold Schedule objects, not {schedule!r}")
        if schedule.name in found:
            raise InvalidInput(f'two schedules are named "{schedule.name}"')
        found[check_not_local(schedule.name)] = schedule
    return found


def check_work(handler: object, input: object, retry: Retry | None, queue: str) -> str:
    """What a schedule and a one-off job have in common. Returns the queue that the job goes to."""
    if isinstance(handler, str):
        check_text(handler, "handler", 2 * MAX_NAME)
    elif not isinstance(handler, RqCall):
        name = getattr(handler, "name", None) or getattr(handler, "__name__", None)
        remedy = f': write handler="{name}"' if isinstance(name, str) else f", not {handler!r}"
        raise InvalidInput(f"handler must be a handler's name{remedy}")
    elif input is not None or retry is not None:
        raise InvalidInput("an RqCall takes args and kwargs, and neither input nor retry")
    elif queue == DEFAULT_QUEUE:
        return STOCK_QUEUE
    if retry is not None:
        check_retry(retry)
    return queue if queue == DEFAULT_QUEUE else check_name(queue, "queue")


def check_window(max_late_ms: float) -> float:
    if type(max_late_ms) not in (int, float) or not 0 <= max_late_ms <= math.inf:
        raise InvalidInput(
            f"max_late_ms {max_late_ms!r} must be milliseconds, 0 or more, or math.inf for no limit"
        )
    return float(max_late_ms)


def _scheme(url: object) -> str:
    if not isinstance(url, str) or "://" not in url:
        return ""
    return urlsplit(url.strip().partition("://")[0] + "://").scheme
