"""A folder with a domain file, and the application's own connection to its database."""

import json
import sqlite3
import uuid
from datetime import datetime
from textwrap import dedent, indent

import psycopg

from outpost.domains.checking import check_domain
from outpost.domains.consistency import read_domain
from outpost.domains.plan import plan_schedule
from outpost.domains.run import Request, run_schedule

NOW = "2026-06-15T10:00:00+00:00"

# A lending library, which most tests use.
LIBRARY = """
resources:
  Member: {table: members}
  Loan:
    table: loans
    transitions:
      lapse: {from: [open, renewed], to: overdue}
    fields:
      memberName: {from: Member, by: memberId, field: name}
  Fine:
    table: fines
    fields:
      status: {type: string, default: unpaid}
people:
  resource: Member
  roles: roles
  addresses: {email: email, sms: phone}
channels:
  email: file:out/email.jsonl
  sms: file:out/sms.jsonl
  desk: file:out/desk.jsonl
"""
LIBRARY_TABLES = """
CREATE TABLE members (id SERIAL, name TEXT, email TEXT, phone TEXT, roles TEXT);
CREATE TABLE loans (
    id SERIAL, member_id INTEGER, title TEXT, status TEXT, due_on DATE, seen_at TIMESTAMPTZ,
    flagged BOOLEAN DEFAULT FALSE, renewals INTEGER DEFAULT 0 CHECK (renewals < 10)
);
CREATE TABLE fines (
    id SERIAL, loan_id INTEGER REFERENCES loans (id), member_id INTEGER, title VARCHAR(20),
    amount NUMERIC(6, 2), status TEXT, issued_on DATE, issued_at TIMESTAMPTZ, details JSON
);
INSERT INTO members (name, email, phone, roles) VALUES
    ('Reader 1', 'reader1@example.com', '+15550001', NULL),
    ('Reader 2', 'reader2@example.com', NULL, 'volunteer'),
    ('Head librarian', 'head@example.com', '+15550003', 'librarian, Manager'),
    ('Reader 4', NULL, NULL, 'exlibrarian')
"""


class Site:
    def __init__(self, folder, url=None):
        folder.mkdir()
        self.folder = folder
        self.file = folder / "domain.yaml"
        self.postgres = url is not None
        self.url = url or "sqlite:///data.db"
        self.connection = self.connect()
        self.published = []

    def connect(self):
        if self.postgres:
            return psycopg.connect(self.url, autocommit=True, options="-c TimeZone=UTC")
        path = self.folder / "data.db"
        connection = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.connection.close()

    def sql(self, script):
        """`SERIAL` stands for a generated primary key."""
        key = "SERIAL PRIMARY KEY" if self.postgres else "INTEGER PRIMARY KEY"
        execute = self.connection.execute if self.postgres else self.connection.executescript
        execute(script.replace("SERIAL", key))

    def insert(self, table, columns, *rows):
        marks = ", ".join(["%s" if self.postgres else "?"] * len(columns.split(",")))
        self.connection.execute("BEGIN")
        self.connection.cursor().executemany(
            f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows
        )
        self.connection.execute("COMMIT")

    def generate(self, table, columns, values, count):
        """`values` may use n, which counts from 1."""
        self.sql(
            f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) "
            f"INSERT INTO {table} ({columns}) SELECT {values} FROM s"
        )

    def rows(self, query):
        return self.connection.execute(query).fetchall()

    def column(self, query):
        return [row[0] for row in self.rows(query)]

    def value(self, query):
        return self.column(query)[0]

    def define(self, *parts):
        body = indent("\n".join(map(dedent, parts)), "  ")
        self.file.write_text(f"domain:\n  name: test\n  database: {self.url}\n{body}")

    def library(self, *parts):
        self.sql(LIBRARY_TABLES)
        self.define(LIBRARY, *parts)

    @property
    def domain(self):
        return read_domain(self.file, self.folder / "home")

    def check(self):
        return check_domain(self.file, self.folder / "home")

    def request(self, schedule, now=NOW, **options):
        instant = datetime.fromisoformat(now)
        defaults = {"run_id": uuid.uuid4().hex, "slot": instant, "publish": self._publish}
        return Request(schedule, now=instant, **defaults | options)

    def _publish(self, **job):
        self.published.append(job)

    def run(self, schedule, now=NOW, **options):
        return run_schedule(self.domain, self.request(schedule, now, **options))

    def plan(self, schedule, now=NOW):
        return plan_schedule(self.domain, self.request(schedule, now))

    def messages(self, channel="email"):
        path = self.folder / "out" / f"{channel}.jsonl"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    def sent(self, channel="email"):
        return [(each["address"], each["subject"]) for each in self.messages(channel)]

    def events(self):
        query = "SELECT resource, record_id, event, CAST(changes AS TEXT) FROM _audit ORDER BY id"
        return [(*row[:3], json.loads(row[3])) for row in self.rows(query)]


def counts(result):
    """Succeeded, failed and skipped."""
    found = (result["succeeded"], result["failed"], result["skipped"])
    assert result["processed"] == sum(found)
    return found
