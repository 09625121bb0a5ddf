"""Changing the course of one job."""

from outpost.store.store import Store


def cancel(store: Store, job_id: str, reason: str) -> str:
    """Returns "cancelled", "running" (its worker will end it), "ended", "unknown", or
    "out of reach" for an `RqCall` that a stock worker has taken."""
    return str(store.run("cancel", job_id, reason).decode())


def retry(store: Store, job_id: str, fresh: bool) -> str:
    """Returns "retried", or why not: "unknown", "in flight", "success", "skipped", "in_place",
    "pinned", or "run is owned"."""
    return str(store.run("retry", job_id, int(fresh)).decode())
