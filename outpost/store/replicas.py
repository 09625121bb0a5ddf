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


class Beat(NamedTuple):
    server: str  # changes when Redis restarts, fails over or is emptied
    roster: str  # "whole", "outlived" or "gone": see heartbeat.lua


@dataclass(frozen=True)
class Replica:
    name: str
    started_at: datetime
    seen_at: datetime
    schedules: int


def heartbeat(store: Store, name: str, roster: str, started: int, schedules: int) -> Beat:
    with store.translating():
        run_id = store.redis.info("server").get("run_id", "")
    description = json.dumps({"started": started, "schedules": schedules})
    epoch, state = store.run("heartbeat", name, description, roster, os.urandom(8).hex())
    return Beat(f"{run_id} {epoch.decode()}", state.decode())


def retire(store: Store, connected_ms: int) -> bool:
    """Retire some of the schedules that no live replica declares. True if more are left."""
    return bool(store.run("retire", connected_ms))


def leave(store: Store, name: str) -> None:
    store.call("HDEL", keys.REPLICAS, name)


def live(store: Store) -> list[Replica]:
    now, flat = store.time(), store.call("HGETALL", keys.REPLICAS)
    return [
        Replica(name.decode(), from_ms(each["started"]), from_ms(each["seen"]), each["schedules"])
        for name, each in sorted(zip(flat[::2], map(json.loads, flat[1::2]), strict=True))
        if now - each["seen"] <= REPLICA_LIFETIME_MS
    ]
