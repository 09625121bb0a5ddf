"""Deleting ended jobs before they expire."""

from collections.abc import Sequence

from outpost.store import keys
from outpost.store.store import Store


def discard(store: Store, job_ids: Sequence[str]) -> None:
    """Free these ids for other requests. Only for jobs that have ended."""
    prefixes = (keys.MARKER, keys.RQ_JOB, keys.RQ_RESULTS)
    if job_ids:
        store.call("DEL", *(prefix + job_id for job_id in job_ids for prefix in prefixes))
