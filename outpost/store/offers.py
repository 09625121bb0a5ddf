"""Everything that Redis needs in order to publish one job, packed ahead of time."""

import math
import struct
import time
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from outpost.model.instants import Duration, aware, from_ms, seconds, to_ms
from outpost.model.names import (
    DEFAULT_QUEUE,
    ONE_OFF,
    check_one_off_id,
    check_text,
    default_run_id,
    slot_job_id,
)
from outpost.model.retry import Retry
from outpost.model.rq_call import RqCall
from outpost.model.schedule import DEFAULT_TIMEOUT, Schedule, check_work
from outpost.model.settings import Settings
from outpost.model.values import MAX_INPUT, canonical, digest, dumps, encode, quoted
from outpost.store.records import STOCK_FUNCTION

# In place: claimed by its publisher, and never queued. Pinned: also never reaped.
Mode = Literal["", "plain", "in_place", "pinned"]

ONE_OFF_KEEP = 1000
_HEAD = struct.Struct(">ddB").pack
_LENGTH = struct.Struct(">I").pack


class Offer(NamedTuple):
    job_id: str
    name: str
    slot: int
    run_id: str
    queue: str
    packed: bytes


def slot_offer(
    settings: Settings,
    schedule: Schedule,
    slot: int,
    *,
    previous: int = -1,
    revision: str = "",
    origin: str = "schedule",
    job_id: str | None = None,
    fresh_run_id: str | None = None,
    mode: Mode = "",
) -> Offer:
    """Calls the schedule's `run_id` and `input`, and lets their exceptions through."""
    run_id, value = schedule.run_id, schedule.input
    if callable(run_id) or callable(value):
        local = from_ms(slot).astimezone(schedule.when.zone)
        if callable(run_id):
            run_id = check_text(run_id(local), "run_id")
        if callable(value):
            value = value(local)
    name = schedule.name
    due = slot + schedule.jitter_ms(slot) if schedule.jitter and origin == "schedule" else 0
    return _pack(
        settings,
        job_id or slot_job_id(name, slot),
        name,
        slot,
        schedule.handler,
        fresh_run_id or run_id or "",
        value,
        schedule.queue,
        schedule.timeout,  # type: ignore[arg-type]
        schedule.retry,
        origin,
        due,
        bool(fresh_run_id) or not run_id,
        mode,
        schedule.keep,
        settings.keep_successful,
        schedule.when.time_zone,
        "" if schedule.overlap == "allow" else schedule.overlap,
        previous,
        revision,
    )


def one_off_offer(
    settings: Settings,
    *,
    id: str,
    handler: str | RqCall,
    run_id: str | None = None,
    input: Any = None,
    at: datetime | None = None,
    queue: str = DEFAULT_QUEUE,
    timeout: Duration = DEFAULT_TIMEOUT,
    retry: Retry | None = None,
    mode: Mode = "",
) -> Offer:
    check_one_off_id(id)
    queue = check_work(handler, input, retry, queue)
    due = 0 if at is None else to_ms(aware(at, "at"))
    return _pack(
        settings,
        id,
        ONE_OFF,
        due or time.time_ns() // 1_000_000,
        handler,
        id if run_id is None else check_text(run_id, "run_id"),
        input,
        queue,
        DEFAULT_TIMEOUT if timeout is DEFAULT_TIMEOUT else seconds(timeout, "timeout"),
        retry,
        "one-off",
        due,
        run_id is None,
        mode,
        ONE_OFF_KEEP,
        settings.keep_one_off,
    )


@lru_cache
def _lifetimes(*lifetimes: float) -> str:
    return ",".join(f"{each:.0f}" for each in lifetimes)


def _pack(
    settings: Settings,
    job_id: str,
    name: str,
    slot: int,
    handler: str | RqCall,
    run_id: str,
    value: object,
    queue: str,
    timeout: float,
    retry: Retry | None,
    origin: str,
    due: int,
    owns_run: bool,
    mode: Mode,
    keep: int,
    keep_ended: float,
    time_zone: str = "UTC",
    overlap: str = "",
    previous: int = -1,
    revision: str = "",
) -> Offer:
    """Written by hand since it runs once a job: `records.Marker` and `leases.Claim` read it."""
    full_run_id = run_id or default_run_id(name, slot)
    run_text = quoted(full_run_id)
    if isinstance(handler, RqCall):
        mode, data, handler_text = "plain", handler.data, quoted(handler.function)
        request = f"{handler_text}{run_text}{handler.fingerprint}"
    else:
        handler_text, input_text = quoted(handler), encode(value, "input", MAX_INPUT)
        request = f"{handler_text}{run_text}{canonical(input_text)}"
        rest = "" if name is ONE_OFF else f',"schedule":"{name}"'
        if time_zone != "UTC":
            rest += f',"time_zone":"{time_zone}"'
        if retry:
            rest += f',"retry":{dumps(retry.to_json())}'
        if timeout % 1:
            rest += f',"timeout":{timeout}'
        data = (
            f'["{STOCK_FUNCTION}",null,[],{{"handler":{handler_text},"run_id":{run_text},'
            f'"slot":{slot}{rest},"input":{input_text}}}]'
        ).encode()
    nothing = '""'
    # The script closes the marker, with the time of publication.
    texts = (
        f"{revision}\0{job_id}\0{queue}\0{math.ceil(timeout)}\0"
        f'["{digest(request)}","{name}",{slot},{previous},{due},"{origin}",'
        f"{run_text if run_id else nothing},{int(owns_run)},"
        f'{handler_text if name is ONE_OFF else nothing},"{queue}","{overlap}","{mode}",{keep},'
        f"{_lifetimes(keep_ended, settings.keep_failed, settings.keep_runs)}\0"
    )
    head = _HEAD(slot, previous, bool(due or overlap or mode))
    packed = head + texts.encode() + _LENGTH(len(data)) + data
    return Offer(job_id, name, slot, full_run_id, queue, packed)
