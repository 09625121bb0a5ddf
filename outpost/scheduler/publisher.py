"""The loop of one scheduler replica."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import structlog

from outpost.model.errors import RedisFull, RedisOutage, RedisUnavailable
from outpost.model.failure import ErrorHook
from outpost.model.health import Health
from outpost.model.hooks import check_hook
from outpost.model.schedule import Schedule, check_window
from outpost.scheduler.agenda import Agenda
from outpost.scheduler.catalog import Catalog
from outpost.scheduler.clock import Clock, Now
from outpost.scheduler.dispatch import Dispatcher
from outpost.scheduler.unranked import hold_cursors
from outpost.store import replicas
from outpost.store.housekeeping import Housekeeper
from outpost.store.outages import OutageLog
from outpost.store.store import Store, process_name

_HEARTBEAT_EVERY = 2.0
_FOLLOW_EVERY = 0.3
_FOLLOW_CLOSELY = 0.02
_RETRY_AFTER = 0.2
# Other work gives way to a slot this near, unless it has already waited for _PATIENCE.
_CLEAR_BEFORE_MS = 10
_PATIENCE = 0.5

log = structlog.get_logger()


class Publisher:
    """Publishes `schedules`, and every stored schedule. Without `on_error`, a failure is raised."""

    def __init__(
        self,
        store: Store,
        schedules: Iterable[Schedule] = (),
        *,
        max_late_ms: float = 60_000,
        on_error: ErrorHook | None = None,
        clock: Now | None = None,
    ) -> None:
        if on_error is not None:
            check_hook(on_error, "on_error")
        self.name = process_name()
        self.health = Health()
        self._store = store
        self._clock = Clock(store, clock)
        self._agenda = Agenda(store.settings)
        self._catalog = Catalog(
            store, [*schedules], check_window(max_late_ms), self._agenda, self._clock
        )
        self.dispatcher = Dispatcher(store, self._agenda, self._clock, on_error)
        self._housekeeper = Housekeeper(store)
        self._outage = OutageLog()
        self._running = False
        self._server = ""  # empty until the schedules are registered
        self._unregistered = True
        self._started = 0
        self._due = dict.fromkeys((self._heartbeat, self._follow, self._housekeep), 0.0)

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set():
                if wait := self._turn():
                    stop.wait(wait)
        finally:
            self.close()

    def step(self) -> None:
        """Do everything that is due now, without waiting. For tests with an injected clock."""
        self._due = dict.fromkeys(self._due, 0.0)
        while not self._turn():
            pass

    def close(self) -> None:
        while self.dispatcher.log_some():
            pass
        if self._server:
            if self.health.ready:
                with suppress(RedisUnavailable):
                    roster = self._catalog.declared.roster
                    replicas.leave(self._store, self.name, roster, self._clock.override())
            log.info("scheduler_stopped", replica=self.name)

    def _turn(self) -> float:
        """One piece of work, the most urgent first. Returns how long there is nothing to do."""
        self.health.progress()
        try:
            if not self._running:
                self._start()
            if self.dispatcher.stalled or self._agenda.earliest() <= self._clock.now():
                self.dispatcher.publish_due()
            return self._use_spare_time()
        except (RedisOutage, RedisFull) as error:
            self.health.ready = False
            self._outage.down(error)
            self._housekeeper.interrupt()
            self._due[self._heartbeat] = 0.0
            return _RETRY_AFTER
        finally:
            if failure := self.dispatcher.unheard:
                self.dispatcher.unheard = None
                raise failure

    def _start(self) -> None:
        self._catalog.refuse_stored_names()
        self._due[self._heartbeat] = time.monotonic() + self._heartbeat()
        self._running = True
        log.info(
            "scheduler_started",
            replica=self.name,
            redis=self._store.location,
            schedules=len(self._catalog),
        )

    def _use_spare_time(self) -> float:
        now, instant = time.monotonic(), self._clock.now()
        spare_ms = self._agenda.earliest() - instant
        pressed = spare_ms < _CLEAR_BEFORE_MS and not self._clock.override()
        chores = [c for c, due in self._due.items() if now >= due + (_PATIENCE if pressed else 0)]
        for chore in chores:
            self._due[chore] = now + chore()
        if chores:
            # Even a replica that is never idle must log, and read stored schedules.
            while pressed and self.dispatcher.log_some():
                pass
            if self._catalog.loading:
                self._catalog.read_some()
            return 0
        if pressed:
            return max(spare_ms, 0) / 1000
        if self.dispatcher.log_some() or self._agenda.prepare_ahead(instant):
            return 0
        if self._catalog.loading:
            self._catalog.read_some()
            return 0
        return max(min(spare_ms / 1000, min(self._due.values()) - now), 0)

    def _heartbeat(self) -> float:
        self._clock.synchronize()
        self._started = self._started or int(self._clock.now())
        catalog, declared, now = self._catalog, self._catalog.declared, self._clock.override()
        beat = replicas.heartbeat(
            self._store, self.name, declared.roster, self._started, len(catalog), now
        )
        self._unregistered |= beat.forgotten or beat.server != self._server
        if self._server and beat.server != self._server:
            # A failover may have lost the latest publications. Planning anew offers them again.
            log.warning("redis_changed", replica=self.name)
            self._store.check()
            self._housekeeper.interrupt()
            catalog.read_all_again()
            declared.recover()
        if self._unregistered:
            # First, so that no change that follows the registration can go unnoticed.
            catalog.follow_changes()
            catalog.register()
            self._unregistered = False
        self._server = beat.server
        catalog.note_rivals(beat.rivals)
        self.dispatcher.record_failures()
        self.dispatcher.settle(gaps := catalog.left_open())
        catalog.mark_settled(gaps)
        hold_cursors(self._store, catalog.beside_unranked(), self._clock)
        self._outage.up()
        self.health.ready = True
        more = replicas.retire(self._store, self._housekeeper.connected_ms)
        if more:
            return 0.0
        # In a rollout it looks more often, to take over soon or to keep its hold on cursors.
        in_rollout = declared.outranked or any(declared.beside_unranked())
        return _FOLLOW_EVERY if in_rollout else _HEARTBEAT_EVERY

    def _follow(self) -> float:
        self._catalog.follow_changes()
        # A replica of outpost 0.1 overwrites definitions as it starts, which must soon be undone.
        return _FOLLOW_CLOSELY if any(self._catalog.declared.beside_unranked()) else _FOLLOW_EVERY

    def _housekeep(self) -> float:
        return self._housekeeper.run(self._clock.override())
