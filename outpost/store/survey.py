"""What operators ask about schedules. Every call reads a bounded page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from outpost.model.entry import ENDED, Entry, Status
from outpost.store import keys
from outpost.store.definitions import PAGE, pages
from outpost.store.records import read_entry
from outpost.store.store import Store

_NEARBY = 1000


class Flags(NamedTuple):
    disabled: set[str]
    retired: set[str]
    trouble: dict[str, str]  # "failed" or "missed", since the last success


class Glance(NamedTuple):
    last: Entry | None
    recent: tuple[Status, ...]  # the last to end first
    in_flight: int
    succeeded: int


def epoch(store: Store) -> bytes | None:
    found: bytes | None = store.call("GET", keys.EPOCH)
    return found


def flags(store: Store, name: str | None = None) -> Flags:
    """Of all schedules, or of one."""
    reads = (("H", keys.DISABLED), ("Z", keys.RETIRED), ("H", keys.TROUBLE))
    if name is None:
        disabled, retired, trouble = (dict(_scan(store, f"{kind}SCAN", key)) for kind, key in reads)
    else:
        found = store.pipeline([("HGET" if k == "H" else "ZSCORE", key, name) for k, key in reads])
        disabled, retired, trouble = ({name: value} if value else {} for value in found)
    return Flags(
        {each for each, span in disabled.items() if span.endswith(b" ")},
        {*retired},
        {each: text.split()[0].decode() for each, text in trouble.items()},
    )


def settled(store: Store, names: Sequence[str]) -> Iterator[int]:
    """For each schedule, the last slot that has an outcome, or -1."""
    # Usually empty, and asking it for every name would double the work.
    any_ahead = names and store.call("EXISTS", keys.AHEAD)
    for page in pages(names, PAGE):
        if not any_ahead:
            yield from [int(cursor or -1) for cursor in store.call("HMGET", keys.CURSORS, *page)]
            continue
        reads = [("HMGET", key, *page) for key in (keys.CURSORS, keys.AHEAD)]
        for cursor, ahead in zip(*store.pipeline(reads), strict=True):
            # A slot ahead of the cursor counts only with the entry of its failed publication.
            slot, _, failure = ahead.partition(b" ") if ahead else (b"", b"", b"")
            yield max(int(cursor or -1), int(slot)) if failure else int(cursor or -1)


def successes(store: Store, names: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Each schedule with the time of its last success, or 0."""
    for page in pages(names, PAGE):
        times = store.call("HMGET", keys.SUCCEEDED, *page)
        yield from zip(page, [int(each or 0) for each in times], strict=True)


def glances(store: Store, names: Sequence[str], depth: int) -> Iterator[Glance]:
    done = 0
    while page := names[done : done + PAGE // 2]:
        flat = store.run("glance", depth, *page)
        page = page[: len(flat) // 3]
        done += len(page)
        for (name, success), last, recent, flying in zip(
            successes(store, page), flat[::3], flat[1::3], flat[2::3], strict=True
        ):
            entry = read_entry(name, last) if last else None
            yield Glance(entry, tuple(recent.decode().split()), flying, success)


def totals(store: Store, name: str) -> dict[Status, int]:
    counts = store.pipeline([("HGET", keys.TOTALS + status, name) for status in ENDED])
    return {status: int(count or 0) for status, count in zip(ENDED, counts, strict=True)}


def notify_record(store: Store, name: str) -> bytes | None:
    """Holds secrets."""
    record: bytes | None = store.call("HGET", keys.NOTIFY, name)
    return record


def nearby_names(store: Store, name: str) -> list[str]:
    """The names that sort closest to one, from which to suggest another."""
    bound = b"[" + name.encode(errors="replace")
    after, before = store.pipeline(
        [
            ("ZRANGEBYLEX", keys.NAMES, bound, "+", "LIMIT", 0, _NEARBY),
            ("ZREVRANGEBYLEX", keys.NAMES, bound, "-", "LIMIT", 0, _NEARBY),
        ]
    )
    return [each.decode() for each in after + before]


def _scan(store: Store, command: str, key: str) -> Iterator[tuple[str, bytes]]:
    cursor = b"0"
    while True:
        cursor, flat = store.call(command, key, cursor, "COUNT", 2 * PAGE)
        yield from zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True)
        if cursor == b"0":
            return
