"""Claiming jobs, keeping their leases and reporting how they ended."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import count
from typing import Any, Literal, NamedTuple

from outpost.model.instants import iso
from outpost.model.names import default_run_id
from outpost.store import keys
from outpost.store.store import Store

# Seconds. An answer this old may have waited in a frozen process, so ask again before acting on it.
STALE_AFTER = 0.5

_decode = json.JSONDecoder().raw_decode
_BRACKET = ord("[")
_INPUT = ',"input":'
# No handler has this name, so a damaged job fails instead of the worker.
_UNREADABLE = b'[0,0,0,{"handler":"(unreadable)","run_id":"-","slot":0,"input":null}]'


class Claim(NamedTuple):
    """A leased job. `now` is Redis's clock when it was claimed."""

    lease: str
    job_id: str
    handler: str
    run_id: str
    input: str  # JSON, so that every task can have a copy of its own
    schedule: str | None
    slot: int
    time_zone: str
    timeout: float
    retry: dict[str, Any] | None
    failures: int
    losses: int
    note: str  # left by the delivery before
    now: int
    opened_run: bool  # in an earlier delivery

    @property
    def may_have_run(self) -> bool:
        """False if no workflow can have saved anything under the job's run id yet."""
        default = default_run_id(self.schedule, self.slot) if self.schedule else self.job_id
        return self.opened_run or self.run_id != default

    def labels(self) -> dict[str, Any]:
        """What every log line about this job carries."""
        return {
            "schedule": self.schedule,
            "slot": iso(self.slot),
            "job_id": self.job_id,
            "run_id": self.run_id,
        }


class Report(NamedTuple):
    """How a delivery ended.

    Beside the final statuses: `retry` charges a failure and `release` does not, and both deliver
    the job again after `delay_ms`; `lost` is a dead process; `killed` is a failure that the
    handler's process did not see.
    """

    verdict: Literal[
        "success", "partial", "skipped", "failed", "retry", "release", "lost", "killed"
    ]
    reason: str = ""
    result: str = ""
    error: str = ""
    traceback: str = ""
    for_rq: bytes = b""  # the result or the traceback, as RQ's result stream holds it
    delay_ms: int = 0
    note: str = ""


SUCCESS = Report("success")


class Standing(IntEnum):
    LOST = 0
    HELD = 1
    CANCELLED = 2


def new_token() -> str:
    """Names one lease or request, so that a script can tell it again when it is sent twice."""
    return os.urandom(8).hex()


def new_holder(lease: float) -> str:
    """The start of a lease. The token is random, since a failover would roll a counter back."""
    return f"{round(lease * 1000)} {new_token()}"


def holders(lease: float) -> Iterator[str]:
    """`new_holder` again and again, for one process: only the first token is drawn at random."""
    duration, token = new_holder(lease).split()
    return map(f"{duration} {token[:8]}%08x".__mod__, count(int(token[8:15], 16)))


def job_id_of(lease: str) -> str:
    return lease.split(" ", 2)[2]


def read_claim(holder: str, reply: list[Any]) -> Claim:
    raw_id, data, timeout, failures, losses, note, now, opened_run = reply
    job_id = raw_id.decode()
    try:
        if data[0] != _BRACKET:
            data = zlib.decompress(data)  # a stock tool has saved the job
        # The input comes last, and stays text. No string before it can hold a bare quote.
        head, _, rest = data.decode().partition(_INPUT)
        call = _decode(head + "}]")[0][3]
        return Claim(
            f"{holder} {job_id}",
            job_id,
            call["handler"],
            call["run_id"],
            rest[:-2],
            call.get("schedule"),
            call["slot"],
            call.get("time_zone", "UTC"),
            call.get("timeout") or float(timeout),
            call.get("retry"),
            failures,
            losses,
            note.decode(),
            now,
            bool(opened_run),
        )
    except (ValueError, LookupError, TypeError, zlib.error):
        return read_claim(holder, [raw_id, _UNREADABLE, 60, *reply[3:]])


def turn(
    store: Store,
    holder: str,
    worker: str,
    queues: str,
    lease: str = "",
    report: Report | None = None,
    *,
    again: bool = False,
) -> tuple[str, Claim | int]:
    """Report on `lease`, if given, and claim from `queues` (separated by spaces), if `holder` is.

    Returns the job's new status: "" if the lease was lost, "repeated" if the report got through
    before. With it comes a claim, or else the milliseconds until a job may be due (-1: none).
    After an outage, repeat the call with the same arguments and `again`.
    """
    fields: Sequence[Any] = () if report is None else report[:1] if report is SUCCESS else report
    status, taken = store.run("turn", holder, worker, queues, "1" if again else "", lease, *fields)
    return status.decode(), taken if type(taken) is int else read_claim(holder, taken)


def redelivery_is_near(store: Store, worker: str, queues: str) -> bool:
    """Whether a worker in burst mode should stay, though its turn got no job.

    A crashed job that is held back, or backs off for a few seconds, is part of the burst.
    """
    return bool(store.run("redelivery_is_near", worker, queues))


def finish(store: Store, lease: str, report: Report) -> str:
    return turn(store, "", "", "", lease, report)[0]


def claim_taken(store: Store, job_id: str, holder: str, worker: str) -> Claim | None:
    """Lease a job that a stock RQ worker has popped. None if it must not run."""
    reply = store.run("claim", job_id, holder, worker)
    return read_claim(holder, reply) if reply else None


def renew(store: Store, leases: Sequence[str]) -> list[Standing]:
    return [Standing(each) for each in store.run("renew", *leases)]


def lease_of(store: Store, job_id: str) -> tuple[str, int] | None:
    """A running job's lease, and when it expires."""
    lease = store.call("HGET", keys.RQ_JOB + job_id, "fence")
    expiry = lease and store.call("ZSCORE", keys.LEASES, lease)
    return (lease.decode(), int(float(expiry))) if expiry else None


def wait_for_work(store: Store, queues: Sequence[str], seconds: float) -> None:
    """Block until a job may be there. Popping the queue itself would lose a job in a crash."""
    store.call("BLPOP", *(keys.WAKE + queue for queue in queues), f"{max(seconds, 0.002):.3f}")
