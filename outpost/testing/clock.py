"""A clock that moves only when it is told to."""

from datetime import UTC, datetime, timedelta

from outpost.model.instants import Duration, aware, seconds


class ManualClock:
    """Call it for the time. It suits `run_schedules(clock=...)`, and starts by default at now."""

    def __init__(self, start: datetime | None = None) -> None:
        self.set(datetime.now(UTC) if start is None else start)

    def __call__(self) -> datetime:
        return self._now

    def set(self, instant: datetime) -> None:
        self._now = aware(instant, "the clock's time")

    def advance(self, by: Duration = 0, **units: float) -> datetime:
        """By seconds, a timedelta, or a timedelta's arguments, as in `advance(hours=2)`."""
        self.set(self.after(by, **units))
        return self._now

    def after(self, by: Duration = 0, **units: float) -> datetime:
        """The instant to which `advance` would move."""
        span = sum(seconds(each, "the step", zero=True) for each in (by, timedelta(**units)))
        return self._now + timedelta(seconds=span)

    def __repr__(self) -> str:
        return f"ManualClock({self._now.isoformat()})"
