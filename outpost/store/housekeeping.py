"""The chores that every scheduler and worker shares. Any number may do them at once."""

import base64
import time
import zlib
from contextlib import suppress
from datetime import datetime

import structlog

from outpost.model.errors import RedisUnavailable
from outpost.model.instants import to_ms
from outpost.model.passwords import hide_passwords
from outpost.model.tracebacks import shorten
from outpost.store import keys
from outpost.store.store import Argument, Store

INTERVAL = 1.0
# A longer silence may have been an outage, in which no worker could renew its lease.
_BREAK = 3.0
# The least time, in seconds, that a stock worker gets between taking a job and starting it.
_TIME_TO_START = 5.0

log = structlog.get_logger()


class Housekeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._since = self._last = -_BREAK
        self._next_sweep = 0.0

    @property
    def connected_ms(self) -> int:
        """For how long Redis has answered this process without a break."""
        return int((self._last - self._since) * 1000) if self._unbroken() else 0

    def interrupt(self) -> None:
        """Redis was out of reach: reap nothing until a full lease period has passed."""
        self._last = -_BREAK

    def run(self, now: int | None = None) -> float:
        """One bounded pass. Returns the seconds until the next is needed."""
        try:
            # A command that waits in a frozen Redis must not be the one that reaps.
            self._store.call("PING")
            if not self._unbroken():
                self._since = time.monotonic()
            self._last = time.monotonic()
            reaped, wait_ms = self._store.run("housekeep", now or "", self.connected_ms)
            for job_id, status in reaped:
                log.warning("lease_expired", job_id=job_id.decode(), status=status.decode())
            if self._last >= self._next_sweep:
                more = self.sweep() | self._store.run("forget")
                self._next_sweep = 0.0 if more else self._last + INTERVAL * 0.9
        except RedisUnavailable:
            self.interrupt()
            raise
        if not self._next_sweep:
            return 0.01
        return INTERVAL if wait_ms < 0 else min(INTERVAL, float(wait_ms) / 1000)

    def sweep(self) -> bool:
        """Settle a page of entries from RQ's side, and requeue orphans. True if it settled any."""
        members = {*self._store.run("sweep", keys.FLIGHT_PLAIN)}
        members.update(self._store.run("sweep", keys.FLIGHT))
        pending, settled = sorted(members), []
        for start in range(0, len(pending), 100):
            settled += self._store.run("adopt", *self._evidence(pending[start : start + 100]))
        for job_id, status in settled:
            log.info("job_settled", job_id=job_id.decode(), status=status.decode())
        patience_ms = round(max(self._store.settings.lease, _TIME_TO_START) * 1000)
        for job_id in self._store.run("requeue_orphans", patience_ms, self.connected_ms):
            log.warning("orphan_requeued", job_id=job_id.decode())
        return bool(settled)

    def _evidence(self, members: list[bytes]) -> list[Argument]:
        """What RQ recorded about each job. Its result is a pickle, and is never read."""
        commands: list[tuple[Argument, ...]] = []
        for member in members:
            job_id = member.split(b" ", 1)[1].decode()
            commands.append(("HMGET", keys.RQ_JOB + job_id, "started_at", "exc_info"))
            commands.append(("XREVRANGE", keys.RQ_RESULTS + job_id, "+", "-", "COUNT", 1))
        replies = iter(self._store.pipeline(commands))
        arguments: list[Argument] = []
        for member, (started, raw), results in zip(members, replies, replies, strict=True):
            if results and b"exc_string" in (fields := results[0][1]):
                raw = base64.b64decode(fields[fields.index(b"exc_string") + 1])
            with suppress(zlib.error):
                raw = zlib.decompress(raw or b"")
            traceback = hide_passwords((raw or b"").decode(errors="replace").strip())
            error = traceback.splitlines()[-1] if traceback else "RQ marked the job as failed"
            arguments += [member, _milliseconds(started), shorten(error, 1000), shorten(traceback)]
        return arguments

    def _unbroken(self) -> bool:
        return time.monotonic() - self._last < _BREAK


def _milliseconds(rq_time: bytes | None) -> int:
    return to_ms(datetime.fromisoformat(rq_time.decode())) if rq_time else 0
