"""A local job as a stored schedule, and which of its slots is due."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from outpost.local.job import LocalJob
from outpost.local.outputs import RUNS_KEPT
from outpost.model.errors import InvalidInput
from outpost.model.instants import from_ms, to_ms
from outpost.model.names import LOCAL_PREFIX
from outpost.model.schedule import Schedule
from outpost.store.definitions import Held
from outpost.triggers import Once

HANDLER = "local"
_MILLISECOND = timedelta(milliseconds=1)
_CLOCK_SLACK = timedelta(days=1)


@dataclass(frozen=True)
class StoredJob:
    """`runs` and `early` are kept in the definition, so that Redis refuses a claim made on an
    outdated count as it refuses one made on an outdated definition."""

    job: LocalJob
    runs: int = 0  # Scheduled runs so far. Counted only against `job.repeat`.
    early: tuple[int, ...] = ()  # Slots that `tick --now` ran before their time.
    end: datetime | None = None  # When the last of `job.repeat` runs started.
    revision: str = ""
    cursor: int = 0

    @classmethod
    def load(cls, held: Held) -> "StoredJob":
        schedule = held.load().schedule
        try:
            values = dict(schedule.input)
            runs, early = int(values.pop("runs")), tuple(map(int, values.pop("early")))
            job = LocalJob.from_input(held.name.removeprefix(LOCAL_PREFIX), schedule.when, values)
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidInput(f'"{held.name}" is not a local job ({error!r:.200})') from None
        end = schedule.end if isinstance(schedule.end, datetime) else None
        return cls(job, runs, early, end, held.revision, held.position.cursor)

    def to_schedule(self) -> Schedule:
        job = self.job
        return Schedule(
            job.schedule_name,
            job.trigger,
            HANDLER,
            input=job.to_input() | {"runs": self.runs, "early": list(self.early)},
            max_late_ms=math.inf,
            timeout=job.longest_run,
            overlap="skip",
            end=self.end,
            keep=2 * RUNS_KEPT,  # Each run may follow an entry for the slots that it stands for.
            domain="local",
        )

    def open_slot(self, now: datetime, clock: datetime) -> datetime | None:
        """The latest slot at `now` if it has no outcome. `clock` is the real time."""
        slot = None if self.end else self.job.trigger.previous(now)
        if slot is None or slot <= self._settled(clock):
            return None
        return None if slot > clock and self.ran_early(slot) else slot

    def ran_early(self, slot: datetime) -> bool:
        return to_ms(slot) in self.early

    def next_run(self, clock: datetime) -> datetime | None:
        """The slot that is due, or else the next one. None once the job has completed."""
        slot = self.open_slot(clock, clock)
        if slot is None and not self.end:
            slot = self.job.trigger.next(max(clock, self._settled(clock)))
        while slot and self.ran_early(slot):
            slot = self.job.trigger.next(slot)
        return slot

    def _settled(self, clock: datetime) -> datetime:
        cursor = from_ms(self.cursor)
        # As in the engine, a cursor this far ahead was left by a clock that was wrong.
        if cursor > clock + _CLOCK_SLACK and not isinstance(self.job.trigger, Once):
            return self.job.created_at - _MILLISECOND
        return cursor
