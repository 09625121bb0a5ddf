"""Whether Redis answers, so that no request waits out a socket's timeout to learn it."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from outpost.model.errors import RedisOutage, RedisUnavailable
from outpost.model.health import Health
from outpost.store.outages import OutageLog
from outpost.store.store import Store

_T = TypeVar("_T")
_EVERY = 0.25
_PATIENCE = 1.5


class Pulse:
    def __init__(self, store: Store) -> None:
        self.loop = Health()
        self._store = store
        self._asked: float | None = None
        self._failure = "Redis has not been reached yet"
        self._outage = OutageLog()
        self._stop = threading.Event()

    def start(self) -> None:
        first = threading.Event()
        threading.Thread(target=self._beat, args=(first,), daemon=True).start()
        first.wait(_PATIENCE)

    def stop(self) -> None:
        self._stop.set()

    @property
    def alive(self) -> bool:
        return self.loop.alive

    @property
    def ready(self) -> bool:
        return not self.trouble

    @property
    def trouble(self) -> str:
        """Empty while Redis answers."""
        asked = self._asked
        if asked is not None and time.monotonic() - asked > _PATIENCE:
            return self._failure or f"Redis ({self._store.location}) does not answer"
        return self._failure

    async def run(self, work: Callable[[], _T]) -> _T:
        """In a thread, which is left behind if Redis falls silent."""
        if cause := self.trouble:
            raise RedisOutage(cause)
        task = asyncio.ensure_future(run_in_threadpool(work))
        while not (await asyncio.wait([task], timeout=_EVERY))[0]:
            if cause := self.trouble:
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
                raise RedisOutage(f"{cause}. The request may or may not have taken effect")
        return task.result()

    def _beat(self, first: threading.Event) -> None:
        while not self._stop.is_set():
            self._asked = time.monotonic()
            try:
                self._store.time()
                self._failure = ""
                self._outage.up()
            except RedisUnavailable as error:
                self._failure = str(error)
                self._outage.down(error)
            self._asked = None
            first.set()
            self._stop.wait(_EVERY)
