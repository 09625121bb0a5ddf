"""Final failures that no handler's process saw: timeouts, crashes and lost workers."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

from outpost.model.entry import Entry
from outpost.store.leases import new_token
from outpost.store.outages import persist
from outpost.store.records import read_entry
from outpost.store.store import Store

# Seconds for which to ask again for a failure whose reply may have been lost.
_PATIENCE = 2.0


def take(store: Store, queues: Sequence[str]) -> Iterator[Entry]:
    """Each one goes to a single caller."""
    for queue in queues:
        while item := _take_one(store, queue):
            name, _, packed = item.partition(b" ")
            yield read_entry(name.decode(), packed)


def _take_one(store: Store, queue: str) -> bytes | None:
    deadline = time.monotonic() + _PATIENCE
    request = partial(store.run, "take_unheard", queue, new_token())
    item: bytes | None = persist(request, lambda: time.monotonic() > deadline)
    return item
