"""Domain actions against a SQLAlchemy ORM loop, the idle heartbeat, and memory.

    python -m benchmarks.domains [--rows 1000000] [--database sqlite] [--repeat 3]

A tenth of the rows match. The loop reads them by key, adds an audit object for each, and commits
every 1,000. Each run is in a new process, whose peak memory is reported. Both databases sync to
disk. Exits 1 if a target is missed.
"""

import argparse
import math
import multiprocessing
import re
import resource
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Engine, NullPool, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from outpost.domains.consistency import read_domain
from outpost.domains.database import database_url
from outpost.domains.domain import Domain
from outpost.domains.run import Request, run_schedule
from outpost.domains.tables import init_tables

NOW = datetime(2026, 6, 15, 10, tzinfo=UTC)
TARGET_SPEEDUP, TARGET_SCANS, TARGET_MEGABYTES = 6, 15, 200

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
ACTIONS = ("update", "transition", "create", "notify", "batched", "archive")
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

    def heartbeat(self, rows: int) -> tuple[float, float, int]:
        """Dates are spread over three years, and every tier that is due has fired."""
        self.fill(rows, "n % 1095 - 5")
        fired = run(self.domain, "tiers")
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
        return statistics.median(idle), statistics.median(scans), fired


def report(bench: Bench, rows: int, repeat: int, parts: list[str]) -> bool:
    names = [each for each in ("loop", *ACTIONS) if each in parts]
    # Round by round, so that a change in the machine's speed meets every contender.
    rounds = [{name: bench.action(name, rows) for name in names} for _ in range(repeat)]
    seconds = {name: statistics.median(each[name][0] for each in rounds) for name in names}
    met = True
    for name in names:
        megabytes = max(each[name][1] for each in rounds)
        speedup = seconds.get("loop", math.nan) / seconds[name]
        ratio = f"{speedup:.1f}x" if "loop" in names else ""
        line = f"  {name:12}{seconds[name]:8.2f} s {ratio:>7} {megabytes:6.0f} MB"
        if "memory" in parts and name != "loop":
            line += f" ({bench.action(name, rows // 10)[1]:.0f} MB at a tenth of the rows)"
        print(line, flush=True)
        met &= megabytes < TARGET_MEGABYTES and not (name == "update" and speedup < TARGET_SPEEDUP)
    if "heartbeat" in parts:
        idle, scan, fired = bench.heartbeat(rows)
        print(
            f"  idle heartbeat {idle:.3f} s = {idle / scan:.1f} scans of {scan:.3f} s, "
            f"with {fired:,} marks"
        )
        met &= idle / scan <= TARGET_SCANS
    return met


def main() -> None:
    parts = ["loop", *ACTIONS, "heartbeat", "memory"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeat", type=int, default=1, help="report the median of so many runs")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="default: both")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    met = True
    for name in [options.database] if options.database else ["sqlite", "postgresql"]:
        with ExitStack() as stack:
            url = "sqlite:///bench.db"
            if name == "postgresql":
                from tests.support.postgres import SEARCH_PATH, running_postgres

                initdb = shutil.which("initdb", path=SEARCH_PATH) or sys.exit("install PostgreSQL")
                url = stack.enter_context(running_postgres(initdb, durable=True)).create_database()
            bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory())), url)
            print(f"{name}: {options.rows // 10:,} of {options.rows:,} rows", flush=True)
            met &= report(bench, options.rows, options.repeat, options.only)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
