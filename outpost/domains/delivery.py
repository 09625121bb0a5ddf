"""Emptying the outbox. An item is deleted only after it has left, so it leaves at least once."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import delete, or_, select, true, update

from outpost.domains.archive_files import release
from outpost.domains.channels import Channel, Message, Undelivered, open_channel
from outpost.domains.database import Database
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.ledger import lines, outbox, runs
from outpost.domains.outbox import ID, close_batches
from outpost.model.errors import OutpostError, PublishConflict

_CLAIM_SIZE = 2000
_CLAIM_SECONDS = 120
# What was sent is settled this often, which bounds what a kill makes go out twice.
_SETTLE_SECONDS = 1
_FIRST_RETRY, _LAST_RETRY = 30, 6 * 3600
# A channel that fails this often or this long in a row is left until the next heartbeat.
_PATIENCE, _PATIENCE_SECONDS = 25, 15
_ABANDONED_SECONDS = 3600
_KEEP_RUNS_SECONDS = 90 * 86_400

Item = Any


@dataclass
class Deliveries:
    delivered: int = 0
    failed: int = 0
    causes: dict[str, str] = field(default_factory=dict)


class Courier:
    """Delivers one schedule's items, or as the outbox's own schedule, all of the domain's."""

    def __init__(
        self, database: Database, domain: Domain, schedule: str, publish: Callable[..., object]
    ) -> None:
        self._database = database
        self._domain = domain
        self._holder = domain.full_name(schedule)
        self._everything = schedule == OUTBOX
        self._publish = publish
        self._channels: dict[str, Channel] = {}
        self._failures: Counter[tuple[str, str]] = Counter()
        self._wasted: dict[tuple[str, str], float] = {}
        self._result = Deliveries()

    def deliver(self, retry_now: bool = False) -> Deliveries:
        database = self._database
        if self._everything:
            self._tidy()
        wanted = [
            outbox.c.domain == self._domain.spec.name,
            true() if self._everything else outbox.c.schedule == self._holder,
        ]
        after = 0
        while True:
            # A schedule never overlaps itself, so its own claim is that of a killed worker.
            free = or_(outbox.c.due_at <= time.time(), outbox.c.holder == self._holder)
            due = or_(free, outbox.c.holder.is_(None)) if retry_now else free
            query = select(outbox).where(outbox.c.id > after, due, *wanted).order_by(outbox.c.id)
            for kind, channel in filter(self._given_up, self._failures):
                query = query.where(or_(outbox.c.kind != kind, outbox.c.channel != channel))
            if not database.read(partial(self._any, query)):
                return self._result
            if items := database.write(outbox.name, partial(self._claim, query)):
                after = self._send(items)

    def _any(self, query: Any) -> bool:
        return self._database.execute(query.limit(1)).first() is not None

    def _claim(self, query: Any) -> Sequence[Item]:
        items = self._database.execute(query.limit(_CLAIM_SIZE)).all()
        self._set(
            [item[0] for item in items], holder=self._holder, due_at=time.time() + _CLAIM_SECONDS
        )
        return items

    def _set(self, ids: list[int], **values: Any) -> None:
        chosen = self._database.dialect.among(outbox.c.id, ID)
        if ids:
            self._database.execute(update(outbox).where(chosen).values(values), ids)

    def _given_up(self, route: tuple[str, str]) -> bool:
        return self._failures[route] >= _PATIENCE or self._wasted.get(route, 0) > _PATIENCE_SECONDS

    def _send(self, items: Sequence[Item]) -> int:
        """Send for a while, and settle. Returns the id up to which all have had their turn."""
        routes: dict[tuple[str, str], list[Item]] = {}
        for item in items:
            routes.setdefault((item.kind, item.channel), []).append(item)
        sent: list[int] = []
        failed: list[tuple[Item, str]] = []
        deadline = time.monotonic() + _SETTLE_SECONDS
        position = 0
        for position, item in enumerate(items):
            route = (item.kind, item.channel)
            if not (waiting := routes[route]) or self._given_up(route):
                continue
            if (started := time.monotonic()) > deadline and (sent or failed):
                position -= 1
                break
            batch = waiting[:1]
            try:
                if item.kind == "message":
                    channel = self._channel(item.channel)
                    batch = waiting[: channel.batch]
                    channel.send([self._message(each) for each in batch])
                else:
                    self._hand_over(item)
                sent += [each[0] for each in batch]
                self._failures[route], self._wasted[route] = 0, 0
            except (OutpostError, OSError) as error:
                failed += [(each, str(error)) for each in batch]
                self._failures[route] += len(batch)
                self._wasted[route] = self._wasted.get(route, 0) + time.monotonic() - started
            del waiting[: len(batch)]
        untried = [item[0] for waiting in routes.values() for item in waiting]
        self._database.write(outbox.name, partial(self._settle, sent, failed, untried), urgent=True)
        self._result.delivered += len(sent)
        self._result.failed += len(failed)
        for item, cause in failed[: max(20 - len(self._result.causes), 0)]:
            to = f" to {item.address}" if item.kind == "message" and item.address else ""
            what = " ".join(filter(None, [item.channel, item.kind]))
            self._result.causes[str(item.id)] = f"{what}{to} was not delivered, and waits: {cause}"
        return int(items[position].id)

    def _settle(self, sent: list[int], failed: list[tuple[Item, str]], untried: list[int]) -> None:
        chosen = self._database.dialect.among(outbox.c.id, ID)
        self._database.execute(delete(outbox).where(chosen), sent)
        self._set(untried, holder=None, due_at=0)
        alike: dict[tuple[int, str], list[int]] = {}
        for item, cause in failed:
            alike.setdefault((item.attempts, cause), []).append(item.id)
        for (attempts, cause), ids in alike.items():
            due_at = time.time() + min(_FIRST_RETRY * 2 ** min(attempts, 20), _LAST_RETRY)
            self._set(ids, holder=None, attempts=attempts + 1, due_at=due_at, error=cause)

    def _channel(self, name: str) -> Channel:
        if name not in self._channels:
            if (setting := self._domain.spec.channels.get(name)) is None:
                raise Undelivered(f'the channel "{name}" is no longer in the file. Add it again')
            self._channels[name] = open_channel(setting, self._domain.folder)
        return self._channels[name]

    def _message(self, item: Item) -> Message:
        return Message(f"{self._domain.spec.name}-{item[0]}", *item[3:7])

    def _hand_over(self, item: Item) -> None:
        if item.kind == "archive":
            release(Path(item.address), Path(item.subject))
            return
        # The id is taken only if this slot has already started the workflow for this record.
        with suppress(PublishConflict):
            job_id = item.subject
            self._publish(
                id=job_id, handler=item.channel, run_id=job_id, input=json.loads(item.body)
            )

    def _tidy(self) -> None:
        """Send the batched lines of runs that will never end, and forget old runs."""
        database, now = self._database, time.time()
        names = [self._domain.full_name(name) for name in self._domain.spec.schedules]
        moving = select(runs.c.schedule).where(runs.c.updated_at > now - _ABANDONED_SECONDS)
        stalled = select(lines.c.schedule).where(lines.c.schedule.not_in(moving)).distinct()
        for schedule in database.read(lambda: database.execute(stalled).scalars().all()):
            if schedule.startswith(self._domain.full_name("")):
                close_batches(database, self._domain, schedule)
        old = (runs.c.schedule.in_(names), runs.c.updated_at < now - _KEEP_RUNS_SECONDS)
        if database.read(partial(self._any, select(runs.c.turn).where(*old))):
            database.write(runs.name, lambda: database.execute(delete(runs).where(*old)))
