"""Emptying the outbox. An item is deleted only after it has left, so it leaves at least once."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import delete, func, or_, select, update

from outpost.domains.archive_files import release
from outpost.domains.channels import Channel, Message, open_channel
from outpost.domains.database import Database
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.ledger import lines, outbox, runs
from outpost.domains.outbox import CLAIM_SECONDS, ID, close_batches
from outpost.domains.progress import MAX_LISTED
from outpost.model.errors import OutpostError, PublishConflict
from outpost.model.extent import exempt_from_depth
from outpost.operations.services import Undelivered

_WINDOW = 2500
# What was sent is settled this often, which bounds what a kill makes go out twice.
_SETTLE_SECONDS = 1
_FIRST_RETRY, _LAST_RETRY = 30, 6 * 3600
# A channel that fails this often or this long in a row is left until the next heartbeat.
_PATIENCE, _PATIENCE_SECONDS = 25, 15
_ABANDONED_SECONDS = 3600
_KEEP_RUNS_SECONDS = 90 * 86_400

# A kind and a channel.
Route = tuple[str, str]


class Item(NamedTuple):
    id: int
    kind: str
    channel: str
    address: str
    subject: str
    body: str
    attempts: int
    holder: str | None
    due_at: float


_COLUMNS = [outbox.c[name] for name in Item._fields]


@dataclass
class Deliveries:
    delivered: int = 0
    files: int = 0
    failed: int = 0
    causes: dict[int, str] = field(default_factory=dict)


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
        self._failures: Counter[Route] = Counter()
        self._wasted: dict[Route, float] = defaultdict(float)
        self._result = Deliveries()

    def deliver(self, retry_now: bool = False) -> Deliveries:
        try:
            self._empty(retry_now)
        finally:
            for channel in self._channels.values():
                channel.close()
        return self._result

    def _empty(self, retry_now: bool) -> None:
        database = self._database
        if self._everything:
            self._tidy()
        wanted = [outbox.c.domain == self._domain.spec.name]
        if not self._everything:
            wanted.append(outbox.c.schedule == self._holder)
        after = 0
        # A window of ids at a time, so that no plan can read the whole outbox for each claim.
        while last := database.read(partial(self._window_end, after)):
            # A schedule never overlaps itself, so its own claim is free to take.
            free = or_(outbox.c.due_at <= time.time(), outbox.c.holder == self._holder)
            due = or_(free, outbox.c.holder.is_(None)) if retry_now else free
            query = select(*_COLUMNS).where(outbox.c.id.between(after + 1, last), due, *wanted)
            for kind, channel in filter(self._given_up, self._failures):
                query = query.where(or_(outbox.c.kind != kind, outbox.c.channel != channel))
            items = []
            if database.read(partial(self._any, query)):
                items = database.write(outbox.name, partial(self._claim, query))
            unfinished = self._send(items) if items else None
            after = last if unfinished is None else unfinished

    def _window_end(self, after: int) -> int | None:
        ids = select(outbox.c.id).where(outbox.c.id > after).order_by(outbox.c.id).limit(_WINDOW)
        return self._database.execute(select(func.max(ids.subquery().c.id))).scalar()

    def _any(self, query: Any) -> bool:
        return self._database.execute(query.limit(1)).first() is not None

    def _claim(self, query: Any) -> list[Item]:
        items = [*map(Item._make, self._database.fetch(query.order_by(outbox.c.id)))]
        now = time.time()
        lapsing = [
            item.id
            for item in items
            if item.holder != self._holder or item.due_at < now + CLAIM_SECONDS / 2
        ]
        self._set(lapsing, holder=self._holder, due_at=now + CLAIM_SECONDS)
        return items

    def _set(self, ids: list[int], **values: Any) -> None:
        chosen = self._database.dialect.among(outbox.c.id, ID)
        if ids:
            self._database.execute(update(outbox).where(chosen).values(values), ids)

    def _given_up(self, route: Route) -> bool:
        return self._failures[route] >= _PATIENCE or self._wasted[route] > _PATIENCE_SECONDS

    def _send(self, items: list[Item]) -> int | None:
        """Send for a while, and settle. If time ran out, returns the id to go on after."""
        routes: dict[Route, list[Item]] = defaultdict(list)
        for item in items:
            routes[item.kind, item.channel].append(item)
        sent: list[int] = []
        failed: list[tuple[Item, str]] = []
        deadline = time.monotonic() + _SETTLE_SECONDS
        while pending := [it for it, left in routes.items() if left and not self._given_up(it)]:
            route = min(pending, key=lambda it: routes[it][0].id)
            if (sent or failed) and time.monotonic() > deadline:
                break
            batch, cause = self._attempt(route, routes[route])
            del routes[route][: len(batch)]
            if cause is None:
                sent += [item.id for item in batch]
                if route[0] == "archive":
                    self._result.files += len(batch)
                else:
                    self._result.delivered += len(batch)
            else:
                failed += [(item, cause) for item in batch]
        left = [item.id for it in filter(self._given_up, routes) for item in routes[it]]
        self._database.write(outbox.name, partial(self._settle, sent, failed, left), urgent=True)
        self._result.failed += len(failed)
        for item, cause in failed[: MAX_LISTED - len(self._result.causes)]:
            to = f" to {item.address}" if item.kind == "message" and item.address else ""
            what = " ".join(filter(None, [item.channel, item.kind]))
            self._result.causes[item.id] = f"{what}{to} was not delivered, and waits: {cause}"
        return routes[route][0].id - 1 if pending else None

    def _attempt(self, route: Route, waiting: list[Item]) -> tuple[list[Item], str | None]:
        """Try the first of them. Returns those tried, and the cause if they did not leave."""
        batch, started = waiting[:1], time.monotonic()
        try:
            if route[0] == "message":
                channel, name = self._channel(route[1]), self._domain.spec.name
                batch = waiting[: channel.batch]
                channel.send([Message(f"{name}-{item.id}", *item[2:6]) for item in batch])
            else:
                self._hand_over(batch[0])
        except (OutpostError, OSError) as error:
            self._failures[route] += len(batch)
            self._wasted[route] += time.monotonic() - started
            return batch, str(error)[:300]
        self._failures[route], self._wasted[route] = 0, 0
        return batch, None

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
            if name not in self._domain.spec.channels:
                raise Undelivered(f'the channel "{name}" is no longer in the file. Add it again')
            self._channels[name] = open_channel(self._domain, name)
        return self._channels[name]

    def _hand_over(self, item: Item) -> None:
        if item.kind == "archive":
            release(Path(item.address), Path(item.subject))
            return
        # The id is taken only if this slot has already started the workflow for this record.
        with suppress(PublishConflict):
            job_id, value = item.subject, exempt_from_depth(json.loads(item.body))
            self._publish(id=job_id, handler=item.channel, run_id=job_id, input=value)

    def _tidy(self) -> None:
        """Send the batched lines of runs that will never end, and forget old runs."""
        database, now = self._database, time.time()
        names = [self._domain.full_name(name) for name in self._domain.spec.schedules]
        moving = select(runs.c.schedule).where(runs.c.updated_at > now - _ABANDONED_SECONDS)
        stalled = select(lines.c.schedule).where(lines.c.schedule.not_in(moving)).distinct()
        for schedule in database.read(lambda: database.execute(stalled).scalars().all()):
            if schedule.startswith(self._domain.full_name("")):
                close_batches(database, self._domain, schedule, self._holder)
        old = (runs.c.schedule.in_(names), runs.c.updated_at < now - _KEEP_RUNS_SECONDS)
        if database.read(partial(self._any, select(runs.c.turn).where(*old))):
            database.write(runs.name, lambda: database.execute(delete(runs).where(*old)))
