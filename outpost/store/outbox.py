"""Alerts and pings that the scripts have queued."""

import json
from typing import Literal, NamedTuple

from outpost.model.entry import Entry
from outpost.store import keys
from outpost.store.records import read_entry
from outpost.store.store import Store


class Message(NamedTuple):
    kind: Literal["failed", "missed", "recovered", "ping"]
    schedule: str
    entry: Entry | None  # None for a ping
    urls: list[str]  # secrets; empty if the schedule no longer has any
    now: int
    member: bytes


def take(store: Store, hide_for: float) -> Message | None:
    """The next message that is due. It returns after `hide_for` seconds unless confirmed."""
    reply = store.run("take_message", round(hide_for * 1000))
    if not reply:
        return None
    member, notify, now = reply
    kind, name, packed = json.loads(member)
    targets = json.loads(notify or "{}")
    urls = [targets.get("ping_url")] if kind == "ping" else targets.get("alerts", [])
    entry = read_entry(name, packed.encode()) if packed else None
    return Message(kind, name, entry, [url for url in urls if url], now, member)


def confirm(store: Store, message: Message) -> None:
    store.call("ZREM", keys.OUTBOX, message.member)


def postpone(store: Store, message: Message, seconds: float) -> None:
    store.call("ZADD", keys.OUTBOX, "XX", message.now + round(seconds * 1000), message.member)
