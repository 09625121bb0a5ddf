"""What a long-running loop knows about itself, for probes."""

import time

# Longer than a few Redis timeouts in a row, which an outage must be allowed to cost.
STALLED_AFTER = 60.0


class Health:
    """Written by the loop, read from any thread."""

    def __init__(self) -> None:
        self.ready = False
        self.can_work = True
        self._progressed = time.monotonic()

    def progress(self) -> None:
        self._progressed = time.monotonic()

    @property
    def alive(self) -> bool:
        """Whether the loop still turns, and can do its work. It does during a Redis outage."""
        return self.can_work and time.monotonic() - self._progressed < STALLED_AFTER
