"""The state of many schedules at once, in one round trip however many there are."""

from collections.abc import Sequence

from outpost.model.entry import Entry
from outpost.store import keys
from outpost.store.records import read_entry
from outpost.store.store import Store


def jobs_in_flight(store: Store, prefix: str) -> dict[str, str]:
    """By the name of each schedule that starts so, the id of a job of it that has not ended."""
    start = prefix.encode()
    members = store.call("ZRANGEBYLEX", keys.FLIGHT, b"[" + start, b"(" + start + b"\xff")
    return dict(member.decode().split(" ", 1) for member in members)


def disabled(store: Store) -> set[str]:
    fields = iter(store.call("HGETALL", keys.DISABLED))
    # The span in which it is off has no end yet.
    return {name.decode() for name, span in zip(fields, fields, strict=True) if span.endswith(b" ")}


def latest_entries(store: Store, names: Sequence[str]) -> list[Entry | None]:
    """For each schedule, the entry that ended last."""
    heads = store.pipeline([("LINDEX", keys.HISTORY + name, 0) for name in names])
    return [head and read_entry(name, head) for name, head in zip(names, heads, strict=True)]
