"""The schedules that one replica declares in code, and what Redis has told it about them."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import structlog

from outpost.model.definition import dump_definition, dump_notify
from outpost.model.schedule import Schedule, by_name
from outpost.model.values import digest
from outpost.model.version import ONLY_VERSION, Versions
from outpost.scheduler.clock import Clock
from outpost.scheduler.plan import first_since, latest_slot
from outpost.store.declarations import Declaration, declare
from outpost.store.definitions import Position
from outpost.store.scripts import REPLICA_LIFETIME_MS
from outpost.store.store import Store

# Kubernetes waits at most five minutes to restart a container.
_RESTART_WITHIN = 600

log = structlog.get_logger()


class Declared:
    """`outranked` names those for which another replica declares a later version.

    `rivals_met` collects the rosters that were live when a contest between versions was decided.
    """

    def __init__(
        self, store: Store, schedules: Sequence[Schedule], window: float, clock: Clock
    ) -> None:
        self._store = store
        self._window = window
        self._clock = clock
        self.schedules = by_name(schedules)
        id_of = Versions().id_of
        # Kept only until they are first registered, since they double a schedule's memory.
        self._texts = {name: _texts_of(each) for name, each in self.schedules.items()}
        self._versions = {
            name: id_of(each, *self._texts[name]) for name, each in self.schedules.items()
        }
        self.roster = digest("\n".join(sorted(map("".join, self._versions.items()))))
        self.outranked: set[str] = set()
        self.rivals_met: set[str] = set()
        self._unranked_until: dict[str, float] = {}
        # Remembered here too, so that an emptied Redis learns the order of the versions again.
        self._ranks: dict[str, bytes] = {}
        self._started = 0
        self._recovering_until = 0.0

    @property
    def recovering(self) -> bool:
        return time.monotonic() < self._recovering_until

    def recover(self) -> None:
        """Redis may have lost data, and other replicas may take this long to tell it again."""
        self._recovering_until = time.monotonic() + REPLICA_LIFETIME_MS / 1000

    def beside_unranked(self) -> Iterator[str]:
        """Those that a replica of outpost 0.1 declares too, or did so lately and may again."""
        now = time.monotonic()
        return (name for name, until in self._unranked_until.items() if now < until)

    def register(
        self, names: Sequence[str], now: int
    ) -> Iterator[tuple[str, str, Position | None]]:
        """Each name, the version to offer it under, and its position, unless it is outranked."""
        self._started = self._started or now
        standings = declare(
            self._store,
            self._declarations(names, now),
            self.roster,
            self._started,
            self.recovering,
            self._clock.override(),
        )
        for name, standing in zip(names, standings, strict=True):
            if standing is None:
                log.error("schedule_name_taken", schedule=name)
                continue
            self.rivals_met |= standing.live_rivals
            if standing.has_rivals or name not in self._ranks:
                self._ranks[name] = standing.rank
            if standing.position is None and name not in self.outranked:
                log.info("schedule_outranked", schedule=name)
                self.outranked.add(name)
            elif standing.position and name in self.outranked:
                log.info("schedule_taken_over", schedule=name)
                self.outranked.remove(name)
            if standing.beside_unranked:
                self._unranked_until[name] = math.inf
            elif self._unranked_until.get(name) == math.inf:
                self._unranked_until[name] = time.monotonic() + _RESTART_WITHIN
            version = self._versions[name] if standing.has_rivals else ONLY_VERSION
            yield name, version, standing.position

    def _declarations(self, names: Iterable[str], now: int) -> Iterator[Declaration]:
        for name in names:
            schedule = self.schedules[name]
            window = self._window if schedule.max_late_ms is None else schedule.max_late_ms
            kept = self._texts.pop(name, None)
            definition, notify = kept or _texts_of(schedule)
            yield Declaration(
                name,
                definition,
                self._versions[name],
                notify,
                int(schedule.enabled),
                first_since(window, now),
                latest_slot(schedule.slots, now),
                self._ranks.get(name, b""),
                b"1" if name in self.outranked else b"",
            )


def _texts_of(schedule: Schedule) -> tuple[str, str]:
    return dump_definition(schedule, "code"), dump_notify(schedule)
