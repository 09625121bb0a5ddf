"""Django's database connections, tended around each job as Django does around a request.

Django keeps a connection for each thread, and `close_old_connections` sees only the caller's. The
async ORM, `asyncio.to_thread` and concurrent tasks all use other threads. Nothing here imports
Django unless the application has, and nothing here raises.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from importlib import import_module
from typing import Any

from outpost.workflows.attempts.pools import kept_idle

_owners: weakref.WeakKeyDictionary[Any, weakref.ref[threading.Thread]] = weakref.WeakKeyDictionary()
# In a forked process the other threads seem to have ended, but the parent uses their connections.
os.register_at_fork(after_in_child=_owners.clear)


def close_old(*, own: bool) -> None:
    """Call this while no job runs. `own` includes this thread's, which a test case may be using."""
    if "django.db" in sys.modules:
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
    for connection, thread in _listed():
        if thread is threading.current_thread():
            _share(connection, type(connection).close)


@cache
def _track() -> None:
    def opened(connection: Any, **_: object) -> None:
        _tend(None, own=False)
        _owners[connection] = weakref.ref(threading.current_thread())

    # A library such as Sentry's imports Django where nobody has configured it.
    with suppress(Exception):
        import_module("django.db.backends.signals").connection_created.connect(opened, weak=False)
        for connection in sys.modules["django.db"].connections.all(initialized_only=True):
            opened(connection)


def _listed() -> list[tuple[Any, threading.Thread | None]]:
    connections = [connection for each in _owners.keyrefs() if (connection := each())]
    return [(each, thread()) for each in connections if (thread := _owners.get(each))]


def _tend(action: Callable[[Any], object] | None, own: bool) -> None:
    """Closes those of ended threads. A thread that may be at work keeps its own to itself."""
    for connection, thread in _listed():
        if not (thread and thread.is_alive()):
            if _owners.pop(connection, None):
                _share(connection, type(connection).close)
        elif action and connection.connection is not None:
            is_this = thread is threading.current_thread()
            with nullcontext(own) if is_this else kept_idle(thread) as is_free:
                if is_free:
                    _share(connection, action)


def _share(connection: Any, action: Callable[[Any], object]) -> None:
    connection.inc_thread_sharing()
    # A connection that cannot even be closed is dropped by Django all the same.
    with suppress(Exception):
        action(connection)
    connection.dec_thread_sharing()
