"""The time that slots are measured against."""

import time
from collections.abc import Callable
from datetime import datetime

from outpost.model.instants import aware, to_ms
from outpost.store.store import Store

Now = Callable[[], datetime]


class Clock:
    """Follows Redis, so that replicas agree whatever their hosts say, unless one is injected."""

    def __init__(self, store: Store, injected: Now | None = None) -> None:
        self._store = store
        self._injected = injected
        self._offset = float("-inf")

    def now(self) -> float:
        """Epoch milliseconds. Call `synchronize` first."""
        if self._injected:
            return to_ms(aware(self._injected(), "the clock's time"))
        return time.monotonic() * 1000 + self._offset

    def override(self) -> int | None:
        """What to tell a script about the time: nothing, if Redis's own clock is the one."""
        return int(self.now()) if self._injected else None

    def synchronize(self) -> None:
        for _ in range(0 if self._injected else 2):
            before = time.monotonic()
            seconds, microseconds = self._store.call("TIME")
            after = time.monotonic()
            redis = int(seconds) * 1000 + int(microseconds) / 1000
            # The true offset lies between these. The lower can make a slot late, never early.
            lowest, highest = redis - after * 1000, redis - before * 1000
            if not lowest <= self._offset <= highest:
                self._offset = lowest
