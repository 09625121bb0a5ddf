"""`outpost worker`: an RQ worker whose children run the jobs, while it keeps their leases."""

import gc
import select
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import rq
import structlog
from rq import worker_registration
from rq.serializers import JSONSerializer

from outpost.model.errors import OutpostError, RedisFull, RedisUnavailable
from outpost.model.failure import ErrorHook
from outpost.model.health import Health
from outpost.store import leases
from outpost.store.housekeeping import Housekeeper
from outpost.store.outages import OutageLog
from outpost.store.store import Store, process_name
from outpost.worker.board import DURATION_BUCKETS, OUTCOMES
from outpost.worker.child import Assignment
from outpost.worker.overseer import renewal_interval
from outpost.worker.registry import Registry
from outpost.worker.seat import Seat, Unreported

_TICK = 0.05
_HEARTBEAT_EVERY = 1.0
_LISTED_FOR = 20  # seconds for which `rq info` still shows a worker that was killed

log = structlog.get_logger()


class Worker(rq.Worker):
    """Takes its queues, concurrency, lease and grace from the store's settings.

    RQ's registration and queues are kept. Its dequeueing, work horse, timeouts and clean-up are
    replaced, since each can lose or repeat a job.
    """

    def __init__(self, store: Store, registry: Registry, on_error: ErrorHook | None = None) -> None:
        super().__init__(
            store.settings.queues,
            name=process_name(),
            connection=store.redis,
            serializer=JSONSerializer,
            prepare_for_work=False,
        )
        self.hostname, self.pid = socket.gethostname(), int(self.name.rsplit(".", 2)[1])
        self.health = Health()
        self._store = store
        self._registry = registry
        self._on_error = on_error
        self._seats = [Seat() for _ in range(store.settings.concurrency)]
        self._housekeeper = Housekeeper(store)
        self._outage = OutageLog()
        self._unreported: list[Unreported] = []
        self._counted_here: Counter[str] = Counter()
        self._kill_at: float | None = None
        self._due = dict.fromkeys(("renew", "housekeep", "heartbeat", "clean", "redis"), 0.0)

    def work(self, burst: bool = False, *_: Any, **__: Any) -> bool:
        """Until stopped, or with `burst` until the queues are empty. True if it ran a job."""
        assignment = Assignment(self._store, self._registry, self.name, self._on_error, burst)
        settings = self._store.settings
        log.info(
            "worker_started",
            worker=self.name,
            redis=self._store.location,
            queues=settings.queues,
            concurrency=settings.concurrency,
            handlers=sorted(self._registry.handlers)[:20],
        )
        gc.freeze()  # or each child's collector would copy every page that it inherits
        with self._stopping_on_signals():
            try:
                while self._tend_seats(assignment):
                    self.health.progress()
                    self._talk_to_redis()
                    self._await_exits()
            finally:
                self._leave()
        log.info("worker_stopped", worker=self.name)
        return any(self.outcomes().values())

    def request_stop(self, signum: int = 0, frame: object = None) -> None:
        """Take no more jobs, and give the current ones the grace period. Twice ends it at once."""
        grace = self._store.settings.grace if self._kill_at is None else 0
        self._kill_at = time.monotonic() + grace
        for seat in self._seats:
            seat.board.stopping = True
        log.info("worker_stopping", worker=self.name, grace=grace)

    def outcomes(self) -> dict[str, int]:
        """How many deliveries ended each way since the start."""
        return {
            outcome: self._counted_here[outcome] + sum(s.board.outcomes[place] for s in self._seats)
            for place, outcome in enumerate(OUTCOMES)
        }

    def durations(self) -> tuple[dict[float, int], float]:
        """Deliveries by the upper bound of their duration (not cumulative), and the total time."""
        bounds = (*DURATION_BUCKETS, float("inf"))
        counts = zip(*(seat.board.durations for seat in self._seats), strict=True)
        total = sum(seat.board.busy_seconds for seat in self._seats)
        return dict(zip(bounds, map(sum, counts), strict=True)), total

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """What `rq info` shows. Registers again if Redis has forgotten this worker."""
        if not self.connection.hexists(self.key, "birth"):
            self.connection.delete(self.key)
            self.register_birth()  # type: ignore[no-untyped-call]
        jobs = [job for seat in self._seats if (job := seat.board.read()) and job.lease]
        counts = self.outcomes()
        with self.connection.pipeline(transaction=False) as batch:
            self.set_state("busy" if jobs else "idle", batch)
            self.set_current_job_id(leases.job_id_of(jobs[0].lease) if jobs else None, batch)
            totals: dict[Any, float] = {
                "successful_job_count": counts["success"],
                "failed_job_count": counts["failed"],
                "total_working_time": self.durations()[1],
                "concurrency": len(self._seats),
                "running": len(jobs),
            }
            batch.hset(self.key, mapping=totals)
            worker_registration.register(self, batch)
            super().heartbeat(_LISTED_FOR, batch)
            batch.execute()

    def clean_registries(self) -> None:
        """Only the list of workers: jobs are the housekeeper's, which works atomically."""
        for queue in self.queues:
            worker_registration.clean_worker_registry(queue)

    def _tend_seats(self, assignment: Assignment) -> bool:
        """Kill what is overdue and fill what is empty. Returns whether there is work left."""
        now = time.monotonic()
        for seat in self._seats:
            seat.board.pulse = now
            if seat.lifeline:
                if self._kill_at is not None:
                    seat.board.stopping = True
                    if now >= self._kill_at or seat.board.idle:
                        seat.overseer.end_grace()
                if seat.overseer.look():
                    seat.kill()
            elif assignment.burst and seat.broken:
                raise OutpostError("the worker's child process keeps failing; see the log above")
            elif self._wants_child(seat) and now >= seat.not_before and not self._unreported:
                seat.fill(assignment, self._lifelines())
        reporting = self._unreported and (self._kill_at is None or now < self._kill_at + 2)
        return bool(reporting or self._lifelines() or any(map(self._wants_child, self._seats)))

    def _wants_child(self, seat: Seat) -> bool:
        return self._kill_at is None and not seat.drained

    def _lifelines(self) -> list[socket.socket]:
        return [seat.lifeline for seat in self._seats if seat.lifeline]

    def _await_exits(self) -> None:
        lifelines = self._lifelines()
        refill = any(not s.lifeline and self._wants_child(s) and not s.broken for s in self._seats)
        wait = 0 if refill and not self._unreported else _TICK
        ended = select.select(lifelines, [], [], wait)[0]
        for seat in self._seats:
            if seat.lifeline in ended and (job := seat.vacate()):
                self._unreported.append(job)

    def _talk_to_redis(self) -> None:
        if time.monotonic() < self._due["redis"]:
            return
        try:
            if self._is_due("renew", renewal_interval(self._store.settings.lease)):
                self._renew()
            while self._unreported:
                self._report(self._unreported[0])
                del self._unreported[0]
            if self._is_due("housekeep", 0):
                self._due["housekeep"] += self._housekeeper.run()
                self._outage.up()
                self.health.ready = True
            # A full Redis refuses the listing, but the worker must go on draining it.
            with suppress(RedisFull), self._store.translating():
                if self._is_due("heartbeat", _HEARTBEAT_EVERY):
                    self.heartbeat()
                if self._is_due("clean", 60):
                    self.clean_registries()
        except RedisUnavailable as error:
            self.health.ready = False
            self._outage.down(error)
            self._housekeeper.interrupt()
            self._due |= {"renew": 0.0, "housekeep": 0.0, "redis": time.monotonic() + 0.2}

    def _is_due(self, chore: str, every: float) -> bool:
        now = time.monotonic()
        if now < self._due[chore]:
            return False
        self._due[chore] = now + every
        return True

    def _renew(self) -> None:
        held = [(s.overseer, job) for s in self._seats if (job := s.overseer.steady) and job.lease]
        if held:
            standings = leases.renew(self._store, [job.lease for _, job in held])
            for (overseer, job), standing in zip(held, standings, strict=True):
                overseer.hear(job, standing)

    def _report(self, job: Unreported) -> None:
        status = leases.finish(self._store, job.lease, job.report)
        cause = job.report.error or job.report.note or "the worker stopped it"
        fields = {"job_id": leases.job_id_of(job.lease), "ms": round(job.seconds * 1000)}
        if status == "failed":
            log.error("job_failed", error=cause, **fields)
        else:
            log.warning("job_stopped", cause=cause, status=status or None, **fields)
        outcome = {"retry": "retried", "lost": "lost"}.get(job.report.verdict, "released")
        self._counted_here[status if status in OUTCOMES else outcome] += 1

    def _leave(self) -> None:
        for seat in self._seats:
            if seat.lifeline:
                seat.overseer.end_grace()
                seat.kill()
                if job := seat.vacate():
                    self._unreported.append(job)
        if self.health.ready:
            with suppress(RedisUnavailable), self._store.translating():
                for job in self._unreported:
                    self._report(job)
                self.register_death()  # type: ignore[no-untyped-call]

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)
        in_main = threading.current_thread() is threading.main_thread()
        before = {each: signal.signal(each, self.request_stop) for each in numbers if in_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
