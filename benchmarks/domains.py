"""Domain actions against a SQLAlchemy ORM loop, the idle heartbeat, and memory."""

import multiprocessing
import re
import resource
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Engine, NullPool, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks.figure import OUTPOST, Figure
from benchmarks.rig import verify
from benchmarks.rounds import Rounds, column
from outpost.domains.consistency import read_domain
from outpost.domains.database import database_url
from outpost.domains.domain import Domain
from outpost.domains.run import Request, run_schedule
from outpost.domains.tables import init_tables
from tests.support.postgres import SEARCH_PATH, running_postgres

NOW = datetime(2026, 6, 15, 10, tzinfo=UTC)

FILE = """
domain:
  name: bench
  database: DATABASE
  resources:
    Item:
      transitions: {retire: {from: active, to: retired}}
      fields: {status: string, ownerId: integer, label: string, dueOn: date, flagged: boolean}
    Task: {fields: {itemId: integer, label: string, openedOn: date}}
    Owner: {fields: {email: string}}
  people: {resource: Owner, addresses: {email: email}}
  channels: {email: "file:out/email.jsonl"}
  schedules:
    update:
      <<: &late
        recurrence: daily
        source: {resource: Item, filter: "status == 'active' && dueOn < today()"}
      action: update
      input: {flagged: true}
    transition: {<<: *late, action: transition, transition: retire}
    create:
      <<: *late
      action: create
      target: Task
      input: {itemId: $record.id, label: $record.label, openedOn: $today}
      skipIf: exists(Task, itemId == $record.id)
    notify:
      <<: *late
      <<: &mail
        action: notify
        channels: [email]
        recipients: {field: ownerId}
        template: {subject: "{label} is late", body: "It was due on {dueOn}."}
    batched:
      <<: [*late, *mail]
      batched: true
      template: {subject: Late items, body: "{#each records}{label}: {dueOn}\\n{/each}"}
    archive: {<<: *late, action: archive, destination: out, deleteAfterArchive: true}
    tiers:
      source: {resource: Item, filter: "status == 'active'"}
      relativeTo: dueOn
      tiers:
        - {<<: *mail, daysUntil: 90}
        - {<<: *mail, daysUntil: 30}
        - {<<: *mail, daysUntil: 7}
        - {daysUntil: 0, action: transition, transition: retire}
"""
ACTIONS = {
    "update": "update",
    "transition": "transition",
    "create": "create for",
    "notify": "notify about",
    "batched": "notify in batches about",
    "archive": "archive",
}
PLAIN_SCAN = "SELECT count(*) FROM item WHERE status = 'active' AND due_on < '2026-06-15'"


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    owner_id: Mapped[int]
    label: Mapped[str]
    due_on: Mapped[date]
    flagged: Mapped[bool]


class Event(Base):
    __tablename__ = "_audit"
    id: Mapped[int] = mapped_column(primary_key=True)
    resource: Mapped[str]
    record_id: Mapped[str]
    event: Mapped[str]
    changes: Mapped[Any] = mapped_column(JSON)
    actor_id: Mapped[str]
    actor_name: Mapped[str]
    created_at: Mapped[datetime]


def engine_of(domain: Domain, **options: Any) -> Engine:
    return create_engine(database_url(domain), **options)


def orm_loop(domain: Domain, name: str) -> int:
    late = select(Item).where(Item.status == "active", Item.due_on < NOW.date()).order_by(Item.id)
    last = done = 0
    with Session(engine_of(domain)) as session:
        while items := session.scalars(late.where(Item.id > last).limit(1000)).all():
            for item in items:
                changes = {"flagged": {"from": item.flagged, "to": True}}
                item.flagged = True
                about = {"resource": "Item", "record_id": str(item.id), "event": "updated"}
                actor = {"actor_id": "system", "actor_name": name, "created_at": NOW}
                session.add(Event(changes=changes, **about, **actor))
            last, done = items[-1].id, done + len(items)
            session.commit()
    return done


def run(domain: Domain, name: str) -> int:
    result = run_schedule(domain, Request(name, uuid.uuid4().hex, NOW, NOW))
    assert not result["failed"], result
    return int(result["succeeded"])


def _timed(path: Path, name: str) -> tuple[float, int, float]:
    domain = read_domain(path, path.parent)
    began = time.perf_counter()
    done = (orm_loop if name == "loop" else run)(domain, name)
    return time.perf_counter() - began, done, _peak_megabytes()


def _peak_megabytes() -> float:
    # On Linux, ru_maxrss starts from the parent's size.
    if sys.platform == "linux":
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class Bench:
    def __init__(self, folder: Path, url: str) -> None:
        self.path = folder / "bench.yaml"
        self.path.write_text(FILE.replace("DATABASE", url))
        self.domain = read_domain(self.path, folder)
        self.postgres = url.startswith("postgresql")
        init_tables(self.domain)
        self.engine = engine_of(self.domain, isolation_level="AUTOCOMMIT", poolclass=NullPool)

    def sql(self, *statements: str) -> None:
        with self.engine.connect() as connection:
            for statement in statements:
                connection.execute(text(statement))

    def fill(
        self, rows: int, days: str = "CASE WHEN n % 10 = 0 THEN -1 - n % 300 ELSE 1 + n % 700 END"
    ) -> None:
        """`days` says when row n is due, counted from today."""
        due = (
            f"DATE '2026-06-15' + ({days})"
            if self.postgres
            else f"date('2026-06-15', ({days}) || ' days')"
        )
        counting = "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {})"
        empty = "TRUNCATE" if self.postgres else "DELETE FROM"
        shutil.rmtree(self.path.with_name("out"), ignore_errors=True)
        self.sql(
            *(f"{empty} {it}" for it in ("item", "task", "owner", "_audit", "_outpost_marks")),
            f"{counting.format(1000)} INSERT INTO owner "
            f"SELECT n, 'o' || n || '@example.com' FROM s",
            f"{counting.format(rows)} INSERT INTO item "
            f"SELECT n, 'active', 1 + n / 10 % 1000, 'item ' || n, {due}, FALSE FROM s",
        )
        self.settle()

    def settle(self) -> None:
        self.sql(
            *(["VACUUM ANALYZE", "CHECKPOINT"] if self.postgres else ["PRAGMA wal_checkpoint"])
        )

    def action(self, name: str, rows: int) -> tuple[float, float]:
        """Seconds and peak megabytes, on a fresh table."""
        self.fill(rows)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, done, megabytes = pool.apply(_timed, (self.path, name))
        assert done == rows // 10, (name, done)
        return seconds, megabytes

    def heartbeat(self, rows: int) -> list[float]:
        """In plain scans. Dates span three years, and every tier that is due has fired."""
        self.fill(rows, "n % 1095 - 5")
        verify(run(self.domain, "tiers"), "no tier fired")
        self.settle()
        idle, scans = [], []
        for _ in range(7):
            began = time.perf_counter()
            assert run(self.domain, "tiers") == 0
            idle.append(time.perf_counter() - began)
            with self.engine.connect() as connection:
                began = time.perf_counter()
                connection.execute(text(PLAIN_SCAN)).all()
                scans.append(time.perf_counter() - began)
        return [each / statistics.median(scans) for each in idle]


def sqlite(rounds: Rounds) -> Iterator[Figure]:
    """Each action on 100,000 of 1,000,000 rows in SQLite, the idle heartbeat, and memory."""
    yield from _figures("SQLite", "sqlite:///bench.db", rounds)


def postgresql(rounds: Rounds) -> Iterator[Figure]:
    """The same in PostgreSQL."""
    initdb = shutil.which("initdb", path=SEARCH_PATH) or ""
    verify(initdb, "PostgreSQL is not installed")
    with running_postgres(initdb, durable=True) as server:
        yield from _figures("PostgreSQL", server.create_database(), rounds)


def _figures(database: str, url: str, rounds: Rounds) -> Iterator[Figure]:
    rows = rounds.size(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), url)

        def every_action(size: int) -> dict[str, float]:
            found = {name: bench.action(name, size) for name in ACTIONS}
            peak = max(megabytes for _, megabytes in found.values())
            return {name: seconds for name, (seconds, _) in found.items()} | {"memory": peak}

        contenders: dict[str, Callable[[], dict[str, float]]] = {
            OUTPOST: partial(every_action, rows),
            "ORM loop": lambda: {"update": bench.action("loop", rows)[0]},
        }
        results = rounds.interleave(contenders, usual=3)
        for name, verb in ACTIONS.items():
            title = f"{database}: {verb} {rows // 10:,} of {rows:,} rows"
            yield Figure(title, "s", column(results, name), {"ORM loop": 6})
        for size, peaks in (
            (rows, column(results, "memory")),
            (rows // 10, {OUTPOST: [every_action(rows // 10)["memory"]]}),
        ):
            yield Figure(f"{database}: peak memory at {size:,} rows", "MB", peaks, limit=200)
        title = f"{database}: idle heartbeat of four tiers"
        yield Figure(title, "table scans", {OUTPOST: bench.heartbeat(rows)}, limit=15)
