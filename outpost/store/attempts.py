"""How far the delivery of a message in the outbox has come, shared by all schedulers."""

from typing import NamedTuple

from outpost.model.values import digest
from outpost.store import keys
from outpost.store.outbox import Message
from outpost.store.store import Store


class Attempts(NamedTuple):
    failures: int
    first_at: int
    unreached: list[str]  # secrets


def read(store: Store, message: Message) -> Attempts:
    fields = map(digest, message.urls)
    failures, first_at, *reached = store.call("HMGET", _key(message), "failures", "first", *fields)
    unreached = [url for url, done in zip(message.urls, reached, strict=True) if not done]
    return Attempts(int(failures or 0), int(first_at or message.now), unreached)


def note_failure(store: Store, message: Message, reached: list[str], keep: float) -> None:
    """So that the services that did get the message do not get it again with every retry."""
    key = _key(message)
    store.pipeline(
        [
            ("MULTI",),
            ("HINCRBY", key, "failures", 1),
            ("HSETNX", key, "first", message.now),
            *(("HSET", key, digest(url), 1) for url in reached),
            ("EXPIRE", key, round(keep)),
            ("EXEC",),
        ]
    )


def forget(store: Store, message: Message) -> None:
    store.call("DEL", _key(message))


def backlog(store: Store) -> int:
    return int(store.call("ZCARD", keys.OUTBOX))


def _key(message: Message) -> str:
    return keys.ATTEMPTS + digest(message.member.hex())
