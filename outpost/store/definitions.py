"""Schedules in Redis: those that code declares, and those stored at run time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from outpost.model.definition import Definition, dump_definition, dump_notify, load_definition
from outpost.model.errors import Refused
from outpost.model.schedule import Schedule
from outpost.model.values import digest
from outpost.store import keys
from outpost.store.store import Argument, Store

PAGE = 1000
_BATCH = 200
_BATCH_BYTES = 512 * 1024


class Registration(NamedTuple):
    name: str
    definition: str
    revision: str
    notify: str
    enabled: int
    since: int | str = ""  # if the schedule is new; "" is now


class Position(NamedTuple):
    """Where a schedule stands: its `since` record, and the last slot settled."""

    since: bytes
    cursor: int


class Held(NamedTuple):
    """A definition as Redis holds it, not yet parsed. `revision` is empty unless it is stored."""

    name: str
    text: bytes
    revision: str
    position: Position

    def load(self) -> Definition:
        return load_definition(self.name, self.text)


def introduce(store: Store, schedule: Schedule) -> None:
    """Define a schedule that no scheduler has declared, as retired, so that its history shows."""
    definition, notify = dump_definition(schedule, "code"), dump_notify(schedule)
    registration = Registration(schedule.name, definition, "", notify, int(schedule.enabled))
    if not store.run("register", "introduce", "", *registration)[1]:
        raise Refused(f'a stored schedule is already named "{schedule.name}"')


def put(
    store: Store, schedules: Sequence[Schedule], now: int | None = None, since: int | None = None
) -> int:
    """Store schedules, all checked before the first is written. Returns how many changed."""
    registrations = []
    for schedule in schedules:
        definition, notify = dump_definition(schedule, "stored"), dump_notify(schedule)
        fields = (definition, digest(definition), notify, int(schedule.enabled), since or "")
        registrations.append(Registration(schedule.name, *fields))
    names = [schedule.name for schedule in schedules]
    if len(names) > 1:
        _refuse_declared(_declared_in_code(store, names))
    changed, answers = 0, []
    for batch in in_batches(registrations):
        reply = store.run("register", "stored", now or "", *batch)
        changed += reply[0]
        answers += reply[1:]
    _refuse_declared([name for name, found in zip(names, answers, strict=True) if not found])
    return changed


def remove(store: Store, names: Sequence[str]) -> list[str]:
    """Remove stored schedules. Returns the names of those that existed."""
    removed = [
        name.decode() for page in pages(names, _BATCH) for name in store.run("remove", *page)
    ]
    if removed:
        store.run("forget")
    return removed


def set_enabled(store: Store, name: str, enabled: bool, now: int | None = None) -> bool | None:
    """Whether the switch moved, or None if there is no such schedule."""
    moved = store.run("toggle", name, int(enabled), now or "")
    return None if moved < 0 else bool(moved)


def names(store: Store, prefix: str = "") -> list[str]:
    """The names of all schedules that start so, in order."""
    found: list[str] = []
    low, high = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"
    while page := store.call("ZRANGEBYLEX", keys.NAMES, low, high, "LIMIT", 0, 5 * PAGE):
        found += map(bytes.decode, page)
        low = b"(" + page[-1]
    return found


def read(store: Store, wanted: Sequence[str]) -> Iterator[Held]:
    """Those of the `wanted` schedules that exist, each page as one snapshot."""
    hashes = (keys.DEFINITIONS, keys.REVISIONS, keys.SINCE, keys.CURSORS)
    for page in pages(wanted, PAGE // 2):
        reads = [("HMGET", key, *page) for key in hashes]
        columns = store.pipeline([("MULTI",), *reads, ("EXEC",)])[-1]
        for name, text, revision, since, cursor in zip(page, *columns, strict=True):
            if text is not None:
                position = Position(since or b"", int(cursor or -1))
                yield Held(name, text, (revision or b"").decode(), position)


def read_stored(store: Store, wanted: Sequence[str]) -> Iterator[tuple[str, bytes, bytes | None]]:
    """Name, definition and alert URLs of those that are stored, for their owner to read back."""
    hashes = (keys.REVISIONS, keys.DEFINITIONS, keys.NOTIFY)
    for page in pages(wanted, PAGE // 2):
        columns = store.pipeline([("HMGET", key, *page) for key in hashes])
        for name, revision, text, notify in zip(page, *columns, strict=True):
            if revision and text:
                yield name, text, notify


def refuse_stored_names(store: Store, declared: Sequence[str]) -> None:
    for page in pages(declared, PAGE):
        for name, revision in zip(page, store.call("HMGET", keys.REVISIONS, *page), strict=True):
            if revision:
                raise Refused(
                    f'schedule "{name}" is declared in code, but a stored schedule has that name. '
                    "Rename it, or remove the stored one"
                )


def changes(store: Store, known: int) -> tuple[int, list[str] | None]:
    """The names changed after change number `known`, and the number to ask with next time.

    None in place of the names means that everything must be read again. Start with -1.
    """
    latest, changed = store.run("changes", known)
    return latest, None if changed is None else [*dict.fromkeys(map(bytes.decode, changed))]


def pages(items: Sequence[str], size: int) -> Iterator[list[str]]:
    remaining = iter(items)
    while page := [*islice(remaining, size)]:
        yield page


def in_batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Argument]]:
    """The fields of as many rows as one call should write. A row's second is its definition."""
    fields: list[Argument] = []
    count = size = 0
    for row in rows:
        fields += row
        count, size = count + 1, size + len(row[1])
        if count == _BATCH or size >= _BATCH_BYTES:
            yield fields
            fields, count, size = [], 0, 0
    if fields:
        yield fields


def _declared_in_code(store: Store, wanted: Sequence[str]) -> list[str]:
    declared = []
    for page in pages(wanted, PAGE):
        reads = [("ZMSCORE", keys.NAMES), ("HMGET", keys.REVISIONS), ("ZMSCORE", keys.RETIRED)]
        columns = store.pipeline([(*each, *page) for each in reads])
        for name, known, revision, retired in zip(page, *columns, strict=True):
            if known and not revision and not retired:
                declared.append(name)
    return declared


def _refuse_declared(declared: list[str]) -> None:
    if declared:
        raise Refused(
            f'schedule "{declared[0]}" is declared in code, so it cannot be stored. '
            "Choose another name"
        )
