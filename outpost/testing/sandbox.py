"""The real publisher and the real inline worker, on a throwaway Redis and a manual clock."""

import tempfile
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from typing import Any, Self

from outpost import app
from outpost.client import Queue
from outpost.model.entry import Entry
from outpost.model.errors import InvalidInput
from outpost.model.instants import Duration, aware, to_ms
from outpost.model.logs import ensure_logging
from outpost.model.schedule import Schedule
from outpost.model.settings import load_settings
from outpost.operations.overview import Overview
from outpost.scheduler.publisher import Publisher
from outpost.store import fleet, leases
from outpost.store.embedded import EmbeddedServer
from outpost.store.manual_time import ManualTimeStore
from outpost.testing.clock import ManualClock
from outpost.worker.inline import run_claimed
from outpost.worker.registry import AroundJob, Handler, Registry
from outpost.workflows.calling import install_tracking
from outpost.workflows.workflow import Workflow


class Sandbox:
    """Nothing happens between calls. Jobs run in the calling thread, and no alert is sent.

    Slots, retries, jitter and `at=` all follow `clock`. Keyword arguments override settings.
    """

    def __init__(self, start: datetime | None = None, **settings: Any) -> None:
        ensure_logging()
        install_tracking()  # before a test replaces any of what it wraps
        self.clock = ManualClock(start)
        with ExitStack() as stack:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="outpost-"))
            self.url = stack.enter_context(EmbeddedServer(home))
            loaded = load_settings(**settings | {"redis_url": self.url, "home": home})
            store = ManualTimeStore(loaded, lambda: to_ms(self.clock()))
            self._store = stack.enter_context(closing(store))
            self._resources = stack.pop_all()
        self.queue = Queue(store)
        self._overview = Overview(store)
        self._schedules: list[Schedule] = []
        self._registry = Registry([])
        self._publisher: Publisher | None = None
        self._delayed_until: datetime | None = None

    def load(self, *modules: str) -> None:
        """Add what these modules declare, or with none given those that the settings name."""
        settings = self._store.settings
        found = app.load(settings.model_copy(update={"modules": modules or settings.modules}))
        self.add(*found.schedules, *found.registry.handlers.values(), *found.registry.wrappers)

    def add(self, *declared: Schedule | Handler | Workflow | AroundJob) -> None:
        known = self._registry
        handlers = [each for each in declared if not isinstance(each, Schedule | AroundJob)]
        wrappers = [each for each in declared if isinstance(each, AroundJob)]
        self._registry = Registry(
            [*known.handlers.values(), *handlers], dict.fromkeys([*known.wrappers, *wrappers])
        )
        if schedules := [each for each in declared if isinstance(each, Schedule)]:
            self._schedules += schedules
            if self._publisher:
                self._publisher.close()
            self._publisher = None

    def run(self) -> list[Entry]:
        """Publish what is due now and run jobs until none is left. Returns those that ended."""
        store = self._store
        self._publisher = self._publisher or Publisher(
            store, self._schedules, max_late_ms=store.settings.max_late_ms, clock=self.clock
        )
        self._publisher.step()
        ended: list[Entry] = []
        while True:
            holder = leases.new_holder(store.settings.lease)
            _, taken = leases.turn(store, holder, "sandbox", self._queues())
            if isinstance(taken, int):
                wait = timedelta(milliseconds=max(taken, 1))
                self._delayed_until = self.clock() + wait if taken >= 0 else None
                return ended
            run_claimed(store, self._registry, taken, in_place=False)
            if (entry := self.queue.job(taken.job_id)) and entry.ended:
                ended.append(entry)

    def advance(self, by: Duration = 0, **units: float) -> list[Entry]:
        """`advance_to` so much later: seconds, a timedelta, or as in `advance(hours=2)`."""
        return self.advance_to(self.clock.after(by, **units))

    def advance_to(self, instant: datetime) -> list[Entry]:
        """Move the clock, stopping to `run` at every slot and delayed job on the way."""
        end = aware(instant, "instant")
        if end < self.clock():
            raise InvalidInput(
                f"{end.isoformat()} is before the clock's {self.clock().isoformat()}"
            )
        ended = self.run()
        while (now := self.clock()) < end:
            slots = (trigger.next(now) for trigger in {s.slots for s in self._overview.active()})
            self.clock.set(min(filter(None, (end, self._delayed_until, *slots))))
            ended += self.run()
        return ended

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _queues(self) -> str:
        """All but those of stock RQ workers, where an `RqCall` stays queued."""
        own = [*self._store.settings.queues]
        own += [each.queue for each in self._schedules if isinstance(each.handler, str)]
        others = (each.name for each in fleet.queues(self._store) if each.name not in own)
        own += [name for name in others if not fleet.is_for_stock_workers(self._store, name)]
        return " ".join(dict.fromkeys(own))
