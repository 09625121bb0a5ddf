"""The five-field cron trigger."""

from typing import Any

from outpost.triggers.cron_english import describe_rule
from outpost.triggers.cron_rule import parse_rule
from outpost.triggers.trigger import TriggerError, initialize, require_text
from outpost.triggers.wall_clock import SkippedTime, WallClockTrigger


class Cron(WallClockTrigger):
    """Fires at the wall-clock times that a cron expression selects in `time_zone`.

    A time that occurs twice as clocks go back fires once, at its first occurrence. A time that
    clocks jump over does not fire, or with `skipped_time="shift"` fires when the gap ends.
    """

    __slots__ = ("expression", "_canonical")
    expression: str  # As it was written.
    _canonical: str

    def __init__(
        self, expression: str, time_zone: str = "UTC", skipped_time: SkippedTime = "skip"
    ) -> None:
        require_text(expression, "cron expression")
        if skipped_time not in ("skip", "shift"):
            raise TriggerError(f'skipped_time {skipped_time!r} is unknown: use "skip" or "shift"')
        rule = parse_rule(expression)
        # The literals, so that instances read from JSON do not each keep a copy of the word.
        mode: SkippedTime = "skip" if skipped_time == "skip" else "shift"
        super().__init__(rule.dates.pattern, rule.times, time_zone, mode)
        initialize(self, "expression", rule.text if expression == rule.text else expression)
        initialize(self, "_canonical", rule.text)

    def describe(self) -> str:
        return f"{describe_rule(parse_rule(self._canonical))} ({self.time_zone})"

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": "cron",
            "expression": self._canonical,
            "time_zone": self.time_zone,
            "skipped_time": self.skipped_time,
        }

    def __str__(self) -> str:
        return " ".join(self.expression.split())

    def _arguments(self) -> tuple[str, str, str]:
        return self._canonical, self.zone.key, self.skipped_time
