"""Django's database connections, tended around each job as Django does around a request.

Django keeps a connection for each thread, and `close_old_connections` sees only the caller's. The
async ORM, `asyncio.to_thread` and concurrent tasks all use other threads. Nothing here imports
Django unless the application has.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from outpost.workflows.attempts.threads import is_between_work

_BACKEND = "django.db.backends.base.base"

_owners: dict[Any, threading.Thread] = {}


def close_old(*, own: bool) -> None:
    """Call this while no job runs. `own` includes this thread's, which a test case may be using."""
    if _BACKEND in sys.modules:
        _track()
        _tend(lambda connection: connection.close_if_unusable_or_obsolete(), own)


def close_broken() -> None:
    """After a failed attempt, so that its retry reconnects."""

    def close(connection: Any) -> None:
        if connection.errors_occurred and not connection.in_atomic_block:
            if connection.is_usable():
                connection.errors_occurred = False
            else:
                connection.close()

    _tend(close, own=True)


def close_own() -> None:
    """In a thread that is about to end."""
    for connection, thread in [*_owners.items()]:
        if thread is threading.current_thread():
            del _owners[connection]
            with suppress(Exception):
                connection.close()


@cache
def _track() -> None:
    def opened(connection: Any, **_: object) -> None:
        _owners[connection] = threading.current_thread()

    sys.modules["django.db.backends.signals"].connection_created.connect(opened, weak=False)
    for connection in sys.modules["django.db"].connections.all():
        opened(connection)


def _tend(action: Callable[[Any], object], own: bool) -> None:
    """A thread that may be at work keeps its connection to itself."""
    here = threading.current_thread() if _owners else None
    for connection, thread in [*_owners.items()]:
        if not thread.is_alive():
            _owners.pop(connection, None)
            _share(connection, type(connection).close)
        elif connection.connection is not None and (
            own if thread is here else is_between_work(thread)
        ):
            _share(connection, action)


def _share(connection: Any, action: Callable[[Any], object]) -> None:
    connection.inc_thread_sharing()
    # A connection that cannot even be closed is dropped by Django all the same.
    with suppress(Exception):
        action(connection)
    connection.dec_thread_sharing()
