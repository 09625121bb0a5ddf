"""Changing the course of one job."""

from outpost.model.errors import RedisOutage
from outpost.store.leases import new_token
from outpost.store.store import Argument, Store


def cancel(store: Store, job_id: str, reason: str) -> str:
    """Returns "cancelled", "running" (its worker will end it), "ended", "unknown", or
    "out of reach" for an `RqCall` that a stock worker has taken."""
    return _send(store, "cancel", job_id, reason)


def retry(store: Store, job_id: str, fresh: bool) -> str:
    """Returns "retried", or why not: "unknown", "in flight", "success", "skipped", "in_place",
    "pinned", or "run is owned"."""
    return _send(store, "retry", job_id, int(fresh), new_token())


def _send(store: Store, script: str, *arguments: Argument) -> str:
    """Once more if the connection breaks: the change may be made, and only its reply lost."""
    try:
        return str(store.run(script, *arguments).decode())
    except RedisOutage:
        return str(store.run(script, *arguments).decode())
