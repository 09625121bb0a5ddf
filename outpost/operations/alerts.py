"""Delivers the alerts and pings that the scripts queue."""

from collections.abc import Iterator
from contextlib import contextmanager

from outpost.store.store import Store


@contextmanager
def delivering_alerts(store: Store) -> Iterator[None]:
    yield
