"""Schedules that an application stores at run time: `queue.schedules`."""

from __future__ import annotations

import builtins
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

import structlog

from outpost.model.definition import load_definition
from outpost.model.errors import InvalidInput
from outpost.model.names import LOCAL_PREFIX, check_name, check_not_local
from outpost.model.schedule import Schedule, by_name
from outpost.operations.skipped_times import skipped_times_warning
from outpost.store import definitions
from outpost.store.store import Store
from outpost.triggers import Trigger

log = structlog.get_logger()


class StoredSchedules:
    """Every scheduler publishes these, and follows a change within a second."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def put(self, schedule: Schedule) -> bool:
        """Store or replace a schedule. False if it was there already, exactly so."""
        return bool(self._put([*by_name([schedule]).values()]))

    def get(self, name: str) -> Schedule | None:
        for found in definitions.read_stored(self._store, [check_name(name, "schedule name")]):
            return load_definition(*found).schedule
        return None

    def remove(self, name: str) -> bool:
        """False if no stored schedule has that name. Jobs that are already published still run."""
        return bool(
            definitions.remove(self._store, [check_not_local(check_name(name, "schedule name"))])
        )

    def list(self, prefix: str = "") -> builtins.list[Schedule]:
        """In order of name. One that cannot be read is logged and left out."""
        schedules = []
        for found in definitions.read_stored(self._store, self._names(prefix)):
            try:
                schedules.append(load_definition(*found).schedule)
            except InvalidInput as error:
                log.error("schedule_unreadable", schedule=found[0], error=str(error))
        return schedules

    def sync(self, prefix: str, schedules: Iterable[Schedule]) -> tuple[int, int]:
        """Make the stored schedules under `prefix` equal these. Returns (changed, removed).

        All are checked before the first is written, and removals come last.
        """
        wanted = by_name(schedules)
        present = self._names(prefix)
        for name in wanted:
            if not name.startswith(prefix):
                raise InvalidInput(f'schedule "{name}" does not start with the prefix "{prefix}"')
        changed = self._put([*wanted.values()])
        removed = definitions.remove(self._store, [name for name in present if name not in wanted])
        return changed, len(removed)

    def _put(self, schedules: builtins.list[Schedule]) -> int:
        changed = definitions.put(self._store, schedules)
        if changed and (zoned := [each for each in schedules if each.when.time_zone != "UTC"]):
            _warn_of_skipped_times(zoned)
        return changed

    def _names(self, prefix: str) -> builtins.list[str]:
        if prefix != "":
            check_name(prefix, "prefix")
        names = definitions.names(self._store, prefix)
        return [name for name in names if not name.startswith(LOCAL_PREFIX)]


def _warn_of_skipped_times(schedules: list[Schedule]) -> None:
    """One line for each trigger, since thousands of schedules may share it."""
    names: defaultdict[Trigger, list[str]] = defaultdict(list)
    for schedule in schedules:
        names[schedule.slots].append(schedule.name)
    # To the hour, so that calls in a row share the answer for a trigger.
    now = datetime.fromtimestamp(time.time() // 3600 * 3600, UTC)
    for slots, sharing in names.items():
        if warning := skipped_times_warning(slots, now):
            log.warning("times_skipped", schedule=sharing[0], count=len(sharing), warning=warning)
