"""Final failures that no handler's process saw: timeouts, crashes and lost workers."""

from collections.abc import Iterator, Sequence

from outpost.model.entry import Entry
from outpost.store import keys
from outpost.store.records import read_entry
from outpost.store.store import Store


def take(store: Store, queues: Sequence[str]) -> Iterator[Entry]:
    """Each one goes to a single caller."""
    for queue in queues:
        while item := store.call("LPOP", keys.UNHEARD + queue):
            name, _, packed = item.partition(b" ")
            yield read_entry(name.decode(), packed)
