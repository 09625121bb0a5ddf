"""Queues and workers, as RQ's keys and outpost's show them."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from outpost.model.instants import from_ms
from outpost.store import keys
from outpost.store.records import read_marker
from outpost.store.store import Command, Store

MAX_DELAYED_READ = 10_000
_PAGE = 1000
_WORKER = (
    "queues state birth last_heartbeat concurrency running successful_job_count failed_job_count "
    "current_job death"
).split()


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """`stock` marks a plain RQ worker."""

    name: str
    queues: tuple[str, ...]
    state: str
    stock: bool
    concurrency: int
    running: int
    succeeded: int
    failed: int
    current_job: str | None
    started_at: datetime | None
    seen_at: datetime | None


@dataclass(frozen=True, slots=True)
class QueueInfo:
    """`delayed` is a lower bound, and not `delayed_exact`, when very many jobs are delayed."""

    name: str
    depth: int
    oldest_seconds: float | None
    running: int
    delayed: int
    delayed_exact: bool
    workers: int


def workers(store: Store) -> list[WorkerInfo]:
    members = sorted(store.call("SMEMBERS", keys.RQ_WORKERS))
    found = []
    for key, values in zip(
        members, store.pipeline([("HMGET", key, *_WORKER) for key in members]), strict=True
    ):
        texts = [(value or b"").decode(errors="replace") for value in values]
        listened, state, birth, seen, seats, running, succeeded, failed, job, death = texts
        if listened and not death:
            worker = WorkerInfo(
                name=key.decode(errors="replace").split(":", 2)[-1],
                queues=tuple(listened.split(",")),
                state=state or "starting",
                stock=not seats,
                concurrency=int(seats or 1),
                running=int(running or state == "busy"),
                succeeded=int(succeeded or 0),
                failed=int(failed or 0),
                current_job=job or None,
                started_at=_instant(birth),
                seen_at=_instant(seen),
            )
            found.append(worker)
    return found


def queues(store: Store) -> list[QueueInfo]:
    """Those that outpost has published to, or that one of its workers listens to."""
    live = workers(store)
    listeners = Counter(queue for worker in live for queue in worker.queues)
    published = {name.decode() for name in store.call("SMEMBERS", keys.QUEUES)}
    names = sorted(published.union(*(worker.queues for worker in live if not worker.stock)))
    commands: list[Command] = []
    for name in names:
        key = keys.RQ_QUEUE + name
        commands += [("LLEN", key), ("LINDEX", key, 0), ("ZCARD", keys.RQ_WIP + name)]
    replies = store.pipeline(commands)
    heads = [keys.RQ_JOB.encode() + (head or b"") for head in replies[1::3]]
    enqueued = store.pipeline([("HGET", head, "enqueued_at") for head in heads])
    delayed, exact = _delayed(store, published)
    now, found = from_ms(store.time()), []
    for name, depth, running, at in zip(names, replies[::3], replies[2::3], enqueued, strict=True):
        since = _instant(at.decode()) if at else None
        age = max((now - since).total_seconds(), 0.0) if since else None
        found.append(QueueInfo(name, depth, age, running, delayed[name], exact, listeners[name]))
    return found


def is_for_stock_workers(store: Store, queue: str) -> bool:
    """Whether the first job that waits on a queue is an `RqCall`, or not outpost's at all."""
    first = store.call("LINDEX", keys.RQ_QUEUE + queue, 0)
    if first is None:
        return False
    marker = store.call("GET", keys.MARKER.encode() + first)
    return marker is None or read_marker(marker).mode == "plain"


def _delayed(store: Store, published: set[str]) -> tuple[Counter[str], bool]:
    total = store.call("ZCARD", keys.DELAYED)
    if len(published) == 1:
        return Counter(dict.fromkeys(published, total)), True
    counts: Counter[str] = Counter()
    for start in range(0, min(total, MAX_DELAYED_READ), _PAGE):
        counts.update(store.run("delayed_queues", start, start + _PAGE - 1).decode().split())
    return counts, total <= MAX_DELAYED_READ


def _instant(rq_time: str) -> datetime | None:
    return datetime.fromisoformat(rq_time) if rq_time else None
