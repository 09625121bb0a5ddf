"""outpost from inside an application: `connect`, and `run_schedules`."""

import threading
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from outpost.model.entry import Entry
from outpost.model.failure import ErrorHook
from outpost.model.instants import Duration, seconds
from outpost.model.logs import ensure_logging
from outpost.model.names import DEFAULT_QUEUE, ONE_OFF, check_text
from outpost.model.retry import Retry
from outpost.model.rq_call import RqCall
from outpost.model.schedule import DEFAULT_TIMEOUT, Schedule
from outpost.model.settings import load_settings
from outpost.model.values import MAX_RESULT
from outpost.operations import controls
from outpost.operations.alerts import delivering_alerts
from outpost.operations.backfill import Backfill, backfill
from outpost.operations.controls import Triggered
from outpost.operations.history import log
from outpost.operations.queries import Moment
from outpost.operations.runs import RunDetail, inspect
from outpost.operations.stored import StoredSchedules
from outpost.scheduler.clock import Now
from outpost.scheduler.publisher import Publisher
from outpost.store import history
from outpost.store.offers import one_off_offer
from outpost.store.one_off import publish_many, publish_one
from outpost.store.store import Store, refuse_embedded_in_kubernetes


class Queue:
    """A connection to outpost's Redis. Safe across threads and a fork."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.schedules = StoredSchedules(store)

    def publish(
        self,
        *,
        id: str,
        handler: str | RqCall,
        run_id: str | None = None,
        input: Any = None,
        at: datetime | None = None,
        queue: str = DEFAULT_QUEUE,
        timeout: Duration = DEFAULT_TIMEOUT,
        retry: Retry | None = None,
    ) -> bool:
        """Publish a one-off job: True if it is new, False if it is already there.

        Raises `PublishConflict` if the id is taken with another handler, run id or input. After
        `RedisUnavailable` the job may or may not be there, and calling again is safe.
        """
        offer = one_off_offer(
            self.store.settings,
            id=id,
            handler=handler,
            run_id=run_id,
            input=input,
            at=at,
            queue=queue,
            timeout=timeout,
            retry=retry,
        )
        return publish_one(self.store, offer)

    def publish_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[bool]:
        """`publish` for each dict of its arguments. An invalid job stops all of them."""
        return publish_many(self.store, jobs)

    def job(self, id: str) -> Entry | None:
        """The job's entry, or None if there is no such job any longer."""
        return history.job(self.store, check_text(id, "id"))

    def wait(self, id: str, timeout: Duration) -> Entry:
        """The job's entry once it has ended, or as it stands after `timeout`."""
        return controls.wait_for(self.store, id, seconds(timeout, "timeout", zero=True))

    def cancel(self, id: str) -> bool:
        """Withdraw a waiting job, or stop a running one. False if it has ended, or is unknown."""
        entry = self.job(id)
        if entry is None or entry.ended:
            return False
        try:
            controls.cancel(self.store, id, reason="cancelled by the application")
        except controls.AlreadyEnded:
            return False
        return True

    def retry(self, id: str, *, fresh: bool = False) -> Entry:
        """Queue a failed, partial or cancelled job again: from its checkpoint, unless `fresh`."""
        return controls.retry(self.store, id, fresh=fresh)

    def disable(self, name: str) -> bool:
        """Skip a schedule's slots until it is enabled. False if it was disabled already."""
        return controls.disable(self.store, name).changed

    def enable(self, name: str) -> bool:
        return controls.enable(self.store, name).changed

    def trigger(self, schedule: Schedule | str, *, wait: Duration = 0) -> Triggered:
        """Run a schedule now. A name will do, unless it has functions or an `RqCall`."""
        name, declared = _named(schedule)
        return controls.trigger(self.store, name, declared, wait=seconds(wait, "wait", zero=True))

    def backfill(
        self,
        schedule: Schedule | str,
        start: Moment,
        end: Moment,
        *,
        preview: bool = False,
        include_forgotten: bool = False,
    ) -> Backfill:
        """Publish the past slots from `start` to `end` that are neither done nor in flight.

        Slots whose entries a full history may have dropped need `include_forgotten`.
        """
        name, declared = _named(schedule)
        return backfill(
            self.store,
            name,
            start,
            end,
            declared,
            preview=preview,
            include_forgotten=include_forgotten,
        )

    def history(
        self,
        name: str = ONE_OFF,
        *,
        since: Moment | None = None,
        status: str | Iterable[str] | None = None,
        limit: int | None = None,
    ) -> list[Entry]:
        """A schedule's entries, or with no name those of one-off jobs. Latest slot first."""
        return [*log(self.store, name, since=since, status=status, limit=limit).items]

    def inspect(self, run_id: str) -> RunDetail:
        """A workflow's run, task by task."""
        return inspect(self.store, run_id, max_result=MAX_RESULT)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<outpost.Queue {self.store.location}>"


def connect(url: str | None = None, **settings: Any) -> Queue:
    """Without a URL, the settings decide, and with none there the embedded Redis is used.

    Keyword arguments override settings. A server given by URL is first contacted on first use.
    """
    ensure_logging()
    loaded = load_settings(**{"redis_url": url} | settings)
    if "home" not in loaded.model_fields_set:
        refuse_embedded_in_kubernetes(loaded)
    return Queue(Store(loaded))


def run_schedules(
    *,
    queue: Queue,
    schedules: Iterable[Schedule] = (),
    stop: threading.Event | None = None,
    max_late_ms: float | None = None,
    on_error: ErrorHook | None = None,
    clock: Now | None = None,
) -> None:
    """Be one scheduler replica until `stop` is set, for `schedules` and all stored ones.

    A failed publication goes to `on_error(error, failure)`. Without one it is raised, and every
    schedule stops. `clock` returns an aware datetime, and replaces Redis's time.
    """
    window = queue.store.settings.max_late_ms if max_late_ms is None else max_late_ms
    publisher = Publisher(
        queue.store, schedules, max_late_ms=window, on_error=on_error, clock=clock
    )
    with delivering_alerts(queue.store):
        publisher.run(stop or threading.Event())


def _named(schedule: Schedule | str) -> tuple[str, list[Schedule]]:
    return (schedule.name, [schedule]) if isinstance(schedule, Schedule) else (schedule, [])
