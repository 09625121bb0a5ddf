"""Questions to one history."""

import math
from collections.abc import Iterable
from datetime import UTC, tzinfo

from outpost.model.entry import IN_FLIGHT, STATUSES, Entry
from outpost.model.errors import InvalidInput
from outpost.model.instants import from_ms, to_ms
from outpost.model.names import ONE_OFF
from outpost.operations.lookup import find_schedule
from outpost.operations.queries import (
    Moment,
    Page,
    check_choice,
    check_paging,
    page_of,
    read_moment,
)
from outpost.store import history
from outpost.store.records import to_entry
from outpost.store.store import Store


def log(
    store: Store,
    name: str,
    *,
    domain: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    status: str | Iterable[str] | None = None,
    offset: int = 0,
    limit: int | None = 100,
    in_flight_limit: float = math.inf,
) -> Page[Entry]:
    """Latest slot first. `name` may be `ONE_OFF`. Dates are read in the schedule's zone.

    `status` is one or several, in a list or separated by commas. Every job in flight is read,
    unless a view that refreshes itself sets `in_flight_limit`.
    """
    window = check_paging(offset, limit)
    given = [status] if isinstance(status, str) else status or ()
    wanted = {check_choice(s, "status", STATUSES) for each in given for s in each.split(",") if s}
    zone, now = zone_of(store, name, domain), from_ms(store.time())
    first = read_moment(since, "since", zone, now) if since else None
    last = read_moment(until, "until", zone, now, day_end=True) if until else None
    if first and last and last < first:
        raise InvalidInput(f"until {last.isoformat()} is before since {first.isoformat()}")
    in_flight = in_flight_limit if not wanted or wanted.intersection(IN_FLIGHT) else 0
    earliest, latest = to_ms(first) if first else -math.inf, to_ms(last) if last else math.inf
    found = [
        entry
        for entry in history.packed_entries(store, name, in_flight)
        if (not wanted or entry.status in wanted)
        and (entry.last_slot or entry.slot) >= earliest
        and entry.slot <= latest
    ]
    return page_of([to_entry(name, entry) for entry in found[window]], len(found), offset)


def zone_of(store: Store, name: str, domain: str | None = None) -> tzinfo:
    if name == ONE_OFF:
        return UTC
    held = find_schedule(store, name, domain)
    try:
        return held.load().schedule.when.zone
    except InvalidInput:
        return UTC  # its history is still worth reading
