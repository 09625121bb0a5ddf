"""Which scheduler replicas are alive, and what they declare."""

import json
import os
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from outpost.model.instants import from_ms
from outpost.store import keys
from outpost.store.scripts import REPLICA_LIFETIME_MS
from outpost.store.store import Store
from outpost.triggers.zone_data import zone_data


class Beat(NamedTuple):
    server: str  # changes when Redis restarts, fails over or is emptied
    forgotten: bool  # Redis did not know this replica or its roster, or took them for dead
    rivals: frozenset[str]  # the other live rosters


@dataclass(frozen=True)
class Replica:
    """`zone_data` is the version of its tz database, or None if the replica does not tell."""

    name: str
    started_at: datetime
    seen_at: datetime
    schedules: int
    zone_data: str | None


def heartbeat(
    store: Store, name: str, roster: str, started: int, schedules: int, now: int | None
) -> Beat:
    with store.translating():
        run_id = store.redis.info("server").get("run_id", "")
    description = {"started": started, "schedules": schedules, "zone_data": zone_data().version}
    epoch, forgotten, rivals = store.run(
        "heartbeat", name, json.dumps(description), roster, os.urandom(8).hex(), now or ""
    )
    return Beat(f"{run_id} {epoch.decode()}", bool(forgotten), frozenset(map(bytes.decode, rivals)))


def retire(store: Store, connected_ms: int) -> bool:
    """Retire some of the schedules that no live replica declares. True if more are left."""
    return bool(store.run("retire", connected_ms))


def leave(store: Store, name: str, roster: str, now: int | None) -> None:
    store.run("leave", name, roster, now or "")


def live(store: Store) -> list[Replica]:
    now, flat = store.time(), store.call("HGETALL", keys.REPLICAS)
    return [
        Replica(
            name.decode(),
            from_ms(each["started"]),
            from_ms(each["seen"]),
            each["schedules"],
            each.get("zone_data"),
        )
        for name, each in sorted(zip(flat[::2], map(json.loads, flat[1::2]), strict=True))
        if now - each["seen"] <= REPLICA_LIFETIME_MS
    ]
