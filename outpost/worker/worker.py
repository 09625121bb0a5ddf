"""`outpost worker`: an RQ worker whose children run the jobs, while it keeps their leases."""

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

from outpost.model import log_output
from outpost.model.errors import RedisFull, RedisUnavailable
from outpost.model.health import Health
from outpost.store import leases
from outpost.store.housekeeping import Housekeeper
from outpost.store.outages import OutageLog
from outpost.store.store import Store, process_name
from outpost.worker.board import DURATION_BUCKETS, OUTCOMES
from outpost.worker.execution import log_ending
from outpost.worker.overseer import renewal_interval
from outpost.worker.processes.pool import Pool
from outpost.worker.processes.process import JobProcess, Unreported
from outpost.worker.results import Ending

_TICK = 0.05
_HEARTBEAT_EVERY = 1.0
_UNABLE_AFTER = 10.0  # seconds with no process that can run a job, beyond the time to load one
_LISTED_FOR = 20  # seconds for which `rq info` still shows a worker that was killed

log = structlog.get_logger()


class Worker(rq.Worker):
    """Takes its queues, lease and grace from the store's settings.

    RQ's registration and queues are kept. Its dequeueing, work horse, timeouts and clean-up are
    replaced, since each can lose or repeat a job.
    """

    def __init__(self, store: Store, pool: Pool) -> None:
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
        self._pool = pool
        self._housekeeper = Housekeeper(store)
        self._outage = OutageLog()
        self._counted_here: Counter[str] = Counter()
        self._could_work = time.monotonic()
        self._due = dict.fromkeys(("renew", "housekeep", "heartbeat", "clean", "redis"), 0.0)

    def work(self, burst: bool = False, *_: Any, **__: Any) -> bool:
        """Until stopped, or with `burst` until the queues are empty. True if it ran a job."""
        settings, pool = self._store.settings, self._pool

        def activate(process: JobProcess) -> None:
            process.activate(self._store.url, self.name, settings.queues, burst)

        with self._stopping_on_signals():
            log.info(
                "worker_started",
                worker=self.name,
                redis=self._store.location,
                queues=settings.queues,
                concurrency=settings.concurrency,
                handlers=pool.declared.handlers[:20],
            )
            # A job can fill stderr, and renewals and deadlines must not wait for it.
            log_output.wait_at_most(0)
            try:
                while not pool.finished:
                    pool.tend(activate, burst)
                    self._note_health()
                    had_reports = bool(pool.unreported)
                    self._talk_to_redis()
                    # A spare waits for those reports, and can now go at once.
                    pool.wait(0 if had_reports and not pool.unreported else _TICK)
                    if pool.error and not pool.stopping:
                        log.error("worker_failed", error=str(pool.error))
                        self.request_stop()
            finally:
                self._leave()
                log.info("worker_stopped", worker=self.name)
                log_output.flush()
        if pool.error:
            raise pool.error
        return any(self.outcomes().values())

    def request_stop(self, signum: int = 0, frame: object = None) -> None:
        """Take no more jobs, and give the current ones the grace period. Twice ends it at once."""
        grace = 0 if self._pool.stopping else self._store.settings.grace
        self._pool.stop(grace)
        log.info("worker_stopping", worker=self.name, grace=grace)

    def outcomes(self) -> dict[str, int]:
        """How many deliveries ended each way since the start."""
        boards = self._pool.boards
        return {
            outcome: self._counted_here[outcome] + sum(b.outcomes[place] for b in boards)
            for place, outcome in enumerate(OUTCOMES)
        }

    def durations(self) -> tuple[dict[float, int], float]:
        """Deliveries by the upper bound of their duration (not cumulative), and the total time."""
        bounds = (*DURATION_BUCKETS, float("inf"))
        counts = zip(*(board.durations for board in self._pool.boards), strict=True)
        total = sum(board.busy_seconds for board in self._pool.boards)
        return dict(zip(bounds, map(sum, counts), strict=True)), total

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """What `rq info` shows. Registers again if Redis has forgotten this worker."""
        if not self.connection.hexists(self.key, "birth"):
            self.connection.delete(self.key)
            self.register_birth()  # type: ignore[no-untyped-call]
        jobs = [job for board in self._pool.boards if (job := board.read()) and job.lease]
        counts = self.outcomes()
        with self.connection.pipeline(transaction=False) as batch:
            self.set_state("busy" if jobs else "idle", batch)
            self.set_current_job_id(leases.job_id_of(jobs[0].lease) if jobs else None, batch)
            totals: dict[Any, float] = {
                "successful_job_count": counts["success"],
                "failed_job_count": counts["failed"],
                "total_working_time": self.durations()[1],
                "concurrency": self._store.settings.concurrency,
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

    def _note_health(self) -> None:
        now = time.monotonic()
        if self._pool.can_work:
            self._could_work = now
        self.health.progress()
        self.health.can_work = now < self._could_work + _UNABLE_AFTER + 3 * self._pool.load_seconds

    def _talk_to_redis(self) -> None:
        if time.monotonic() < self._due["redis"]:
            return
        try:
            if self._is_due("renew", renewal_interval(self._store.settings.lease)):
                self._renew()
            while unreported := self._pool.unreported:
                self._report(unreported[0])
                del unreported[0]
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
        overseers = (process.overseer for process in self._pool.processes)
        held = [(each, job) for each in overseers if (job := each.steady) and job.lease]
        if held:
            standings = leases.renew(self._store, [job.lease for _, job in held])
            for (overseer, job), standing in zip(held, standings, strict=True):
                overseer.hear(job, standing)

    def _report(self, job: Unreported) -> None:
        status = leases.finish(self._store, job.lease, job.report)
        if job.claim:
            outcome = log_ending(job.claim, Ending(job.report), status, job.seconds)
            self._counted_here[outcome] += 1
            return
        cause = job.report.error or job.report.note or "the worker stopped it"
        fields = {"job_id": leases.job_id_of(job.lease), "ms": round(job.seconds * 1000)}
        if status == "failed":
            log.error("job_failed", error=cause, **fields)
        else:
            log.warning("job_stopped", cause=cause, status=status or None, **fields)
        outcome = {"retry": "retried", "lost": "lost"}.get(job.report.verdict, "released")
        self._counted_here[status if status in OUTCOMES else outcome] += 1

    def _leave(self) -> None:
        self._pool.close()
        if self.health.ready:
            with suppress(RedisUnavailable), self._store.translating():
                for job in self._pool.unreported:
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
