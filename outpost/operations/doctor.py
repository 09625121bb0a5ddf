"""Whether a deployment can keep outpost's promises."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from outpost.model.errors import RedisUnavailable
from outpost.model.names import DEFAULT_QUEUE
from outpost.operations import fleet
from outpost.operations.findings import Finding
from outpost.operations.fleet import QueueInfo, Replica, WorkerInfo
from outpost.operations.overview import Overview
from outpost.store import attempts
from outpost.store.store import Store
from outpost.triggers.zone_data import zone_data

_SKEW_LIMIT = 1.0
_FULL_AT = 0.8
_SLOW_QUEUE = 300
_RQ_SCHEDULER_JOBS = "rq:scheduler:scheduled_jobs"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    ok: bool
    findings: tuple[Finding, ...]
    schedulers: tuple[Replica, ...] = ()
    workers: tuple[WorkerInfo, ...] = ()
    queues: tuple[QueueInfo, ...] = ()


def diagnose(store: Store) -> Diagnosis:
    findings: list[Finding] = []
    try:
        store.check()
        with store.translating():
            findings += _server(store)
        findings.append(_clock(store))
        replicas, workers, queues = fleet.replicas(store), fleet.workers(store), fleet.queues(store)
        findings += _schedules(store, replicas)
        findings.append(_zone_data(replicas))
        findings += _predecessor(store)
        findings += _workers(workers, queues)
    except RedisUnavailable as error:
        return Diagnosis(False, (*findings, Finding("error", "Redis", str(error))))
    ok = all(each.level != "error" for each in findings)
    return Diagnosis(ok, tuple(findings), tuple(replicas), tuple(workers), tuple(queues))


def how_to_serve(queue: str) -> str:
    """An outpost worker would fail the jobs of an `RqCall`, so the advice names both kinds."""
    if queue == DEFAULT_QUEUE:
        return "Start `outpost worker`"
    return f"Start `outpost worker --queue {queue}`, or for an RqCall `rq worker {queue}`"


def _server(store: Store) -> Iterator[Finding]:
    info = store.redis.info()
    yield Finding("ok", "Redis", f"version {info.get('redis_version')}, {store.location}")
    yield _persistence(store, info)
    used, limit = info.get("used_memory", 0), info.get("maxmemory", 0)
    policy = info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        yield Finding("ok", "Eviction", "noeviction")
    else:
        text = f"{policy} can drop jobs once memory is short. Set maxmemory-policy noeviction"
        yield Finding("warning", "Eviction", text)
    memory = f"{used / 2**20:,.0f} MiB used" + (f" of {limit / 2**20:,.0f} MiB" if limit else "")
    if limit and used > _FULL_AT * limit:
        yield Finding("warning", "Memory", f"{memory}. A full Redis takes no jobs: raise maxmemory")
    else:
        yield Finding("ok", "Memory", memory)


def _persistence(store: Store, info: Any) -> Finding:
    if info.get("aof_enabled"):
        if info.get("aof_last_write_status", "ok") != "ok":
            return Finding("error", "Persistence", "the append-only file cannot be written")
        return Finding("ok", "Persistence", "append-only file")
    try:
        snapshots = store.redis.config_get("save").get("save")
    except ResponseError:  # managed servers hide CONFIG
        snapshots = "unknown"
    loss = "what came after the last snapshot" if snapshots else "every job, run and history"
    text = f"no append-only file, so a crash loses {loss}. Set appendonly yes"
    return Finding("warning", "Persistence", text)


def _clock(store: Store) -> Finding:
    before, theirs, after = time.time(), store.time() / 1000, time.time()
    skew = max(before - theirs, theirs - after, 0)
    if skew <= _SKEW_LIMIT:
        return Finding(
            "ok", "Clock", f"within {(skew + after - before) * 1000 + 1:.0f} ms of Redis's"
        )
    side = "ahead of" if before > theirs else "behind"
    text = f"this host is {skew:,.1f} s {side} Redis, whose clock slots follow. Run NTP on both"
    return Finding("warning", "Clock", text)


def _schedules(store: Store, replicas: list[Replica]) -> Iterator[Finding]:
    overview = Overview(store)
    tally = overview.tally()
    ticked = overview.tally("local").states["active"]
    if replicas:
        yield Finding("ok", "Schedulers", f"{len(replicas)} live")
    elif tally.states["active"] > ticked:
        text = "none is live, so slots are being missed. Start `outpost scheduler`"
        yield Finding("error", "Schedulers", text)
    else:
        yield Finding("warning", "Schedulers", "none is live")
    states = ", ".join(f"{count:,} {state}" for state, count in tally.states.items() if count)
    trouble = ", ".join(
        f"{n:,} {health}" for health, n in tally.health.items() if n and health != "ok"
    )
    if trouble:
        yield Finding("warning", "Schedules", f"{states}; {trouble}. See `outpost list --troubled`")
    else:
        yield Finding("ok", "Schedules", states or "none")
    if waiting := attempts.backlog(store):
        text = f"{waiting:,} not yet delivered. A scheduler's log says why, as alert_failed"
        yield Finding("warning", "Alerts", text)


def _zone_data(replicas: list[Replica]) -> Finding:
    here = zone_data()
    by_version: defaultdict[str, list[str]] = defaultdict(list)
    for replica in replicas:
        by_version[replica.zone_data or "an unknown version"].append(replica.name)
    if by_version.keys() <= {here.version}:
        source = "the tzdata package" if here.from_package else "the system"
        return Finding("ok", "Time zones", f"tz data {here.version}, from {source}")
    versions = [f"{version} on {', '.join(names)}" for version, names in sorted(by_version.items())]
    text = (
        f"tz data differs: {'; '.join(versions)}; {here.version} here. Where a zone's rules have "
        "changed, a slot may run at the wrong hour. Upgrade the tzdata package everywhere"
    )
    return Finding("warning", "Time zones", text)


def _predecessor(store: Store) -> Iterator[Finding]:
    if held := store.call("ZCARD", _RQ_SCHEDULER_JOBS):
        text = (
            f"it still holds {held:,} of its own jobs here. While it runs, those that were moved "
            "run twice; once it stops, the others never run. Move each, and cancel it there"
        )
        yield Finding("warning", "rq-scheduler", text)


def _workers(workers: list[WorkerInfo], queues: list[QueueInfo]) -> Iterator[Finding]:
    if workers:
        busy, seats = sum(w.running for w in workers), sum(w.concurrency for w in workers)
        yield Finding(
            "ok", "Workers", f"{len(workers)} live, running {busy} of {seats} jobs at once"
        )
    else:
        yield Finding("warning", "Workers", "none is live")
    for queue in queues:
        subject = f"Queue {queue.name}"
        text = f"{queue.depth:,} waiting, {queue.running:,} running, {queue.delayed:,} delayed"
        if not queue.workers and (queue.depth or queue.delayed):
            text += f", and no worker. {how_to_serve(queue.name)}"
            yield Finding("error" if queue.depth else "warning", subject, text)
        elif (age := queue.oldest_seconds or 0) > _SLOW_QUEUE:
            yield Finding("warning", subject, f"{text}; the oldest for {age:,.0f} s. Add workers")
        else:
            yield Finding("ok", subject, text)
