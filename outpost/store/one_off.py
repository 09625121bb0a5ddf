"""Publishing jobs that belong to no schedule."""

from collections.abc import Iterable, Mapping
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.names import suggestion
from outpost.store.offers import Offer, one_off_offer
from outpost.store.publishing import Verdict, batches, conflict, publish_one_offs
from outpost.store.store import Store

_FIELDS = ("id", "handler", "run_id", "input", "at", "queue", "timeout", "retry")
_PUBLISHED, _CONFLICT = Verdict.PUBLISHED.value, Verdict.CONFLICT.value


def publish_one(store: Store, offer: Offer) -> bool:
    """Whether the job is new."""
    return _is_new(offer, publish_one_offs(store, offer.packed, offer.queue))


def publish_fenced(store: Store, lease: str, job: Mapping[str, Any]) -> bool | None:
    """Whether the job is new. None, with nothing published, if `lease` no longer exists."""
    offer = _offer(store, job)
    reply = store.run("publish_one_off", offer.packed, offer.queue, "one-off", "", "", "", lease)
    return None if reply is None else _is_new(offer, reply[:1].decode())


def publish_many(store: Store, jobs: Iterable[Mapping[str, Any]]) -> list[bool]:
    """For each job, whether it is new. Every job is checked before the first is published.

    A conflict is raised after the others have been published.
    """
    offers = [_offer(store, job) for job in jobs]
    verdicts = "".join(publish_one_offs(store, b.packed, b.queues) for b in batches(offers))
    if (place := verdicts.find(_CONFLICT)) >= 0:
        raise conflict(offers[place].job_id)
    return [verdict == _PUBLISHED for verdict in verdicts]


def _is_new(offer: Offer, verdict: str) -> bool:
    if verdict == _CONFLICT:
        raise conflict(offer.job_id)
    return verdict == _PUBLISHED


def _offer(store: Store, job: Mapping[str, Any]) -> Offer:
    try:
        return one_off_offer(store.settings, mode="", **job)
    except TypeError:
        if not isinstance(job, Mapping):
            raise InvalidInput(f"a job must be a dict of publish arguments, not {job!r}") from None
        for name in job:
            if name not in _FIELDS:
                hint = suggestion(str(name), _FIELDS)
                raise InvalidInput(f'a job has no field "{name}"{hint}') from None
        raise InvalidInput('a job needs both "id" and "handler"') from None
