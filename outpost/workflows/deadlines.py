"""The timeouts of a workflow's running tasks, of which the watcher is told the first."""

import threading
import time
from collections.abc import Container

from outpost.workflows.attempts.attempt import Attempt
from outpost.workflows.delivery import Delivery

LOOK_EVERY = 0.05


class Deadlines:
    """A timeout kills the process. Other tasks' steps are finished first, or they would repeat."""

    def __init__(self, delivery: Delivery, concurrent: bool) -> None:
        self._delivery = delivery
        self._attempts: dict[str, Attempt] = {}
        self._deadlines: dict[str, float] = {}
        self._lock = threading.Lock()
        # The watcher kills a little late, so that `spare_steps` can get in first.
        self._margin = 5 * LOOK_EVERY if concurrent else 0.0
        self._not_before = 0.0
        self._closed = False

    def start(self, key: str, attempt: Attempt, timeout: float | None) -> None:
        self._attempts[key] = attempt
        if timeout:
            with self._lock:
                self._deadlines[key] = time.monotonic() + timeout
                self._post()

    def end(self, key: str) -> None:
        self._attempts.pop(key, None)
        if key in self._deadlines:
            with self._lock:
                del self._deadlines[key]
                self._post()

    def spare_steps(self) -> bool:
        """Call this often while tasks run in threads. Returns whether one is overdue."""
        now = time.monotonic()
        with self._lock:
            overdue = {key: due for key, due in self._deadlines.items() if due < now}
            if not overdue:
                return False
            in_time = now < min(overdue.values()) + self._delivery.store.settings.grace
            if self.stop_at_next_step(but=overdue) and in_time:
                self._not_before = now
                self._post()
        return True

    def stop_at_next_step(self, but: Container[str] = ()) -> bool:
        """Returns whether any of those tasks still has a step in flight."""
        attempts = [each for key, each in [*self._attempts.items()] if key not in but]
        for attempt in attempts:
            attempt.must_stop = True
        return any(each.steps and each.steps.in_flight for each in attempts)

    def close(self) -> None:
        """A thread that outlives the delivery must not touch the next job's deadline."""
        with self._lock:
            self._closed = True

    def _post(self) -> None:
        if not self._closed:
            key, due = min(self._deadlines.items(), key=lambda each: each[1], default=("", 0.0))
            self._delivery.watch.limit_task(key, due and max(due, self._not_before) + self._margin)
