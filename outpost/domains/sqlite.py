"""SQLite. It has no dates or zones, so a few functions turn ISO text into counts since 1970."""

import json
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import groupby
from typing import Any
from uuid import uuid4
from zoneinfo import ZoneInfo

from sqlalchemy import (
    BigInteger,
    Connection,
    Numeric,
    Table,
    bindparam,
    case,
    cast,
    func,
    literal,
    literal_column,
    or_,
    select,
)
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from outpost.domains.dialect import KEYS, Dialect, qualified, quoted
from outpost.domains.fields import NUMBERS, Cascade, Field, Key, Sql, Term, kind_of
from outpost.domains.values import TRUE_WORDS, stored_moment
from outpost.triggers import load_zone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# Waiting writers poll every 100 ms at worst, and commonly give up after five seconds.
_TURN, _PAUSE = 2.0, 0.11

_COLUMNS = """
SELECT c.name, lower(c.type), c."notnull", c.dflt_value IS NOT NULL, c.hidden, c.pk > 0, (
    SELECT max(i."unique" AND (SELECT count(*) FROM pragma_index_info(i.name)) = 1)
    FROM pragma_index_list(:table) i, pragma_index_info(i.name) first
    WHERE NOT i.partial AND first.seqno = 0 AND first.name = c.name
) FROM pragma_table_xinfo(:table) c ORDER BY c.cid
"""
_CASCADES = """
SELECT t.name, k.id, k."from",
    coalesce(k."to", (SELECT name FROM pragma_table_info(:table) WHERE pk = k.seq + 1))
FROM sqlite_master t, pragma_foreign_key_list(t.name) k
WHERE t.type = 'table' AND k."table" = :table COLLATE NOCASE AND k.on_delete = 'CASCADE'
ORDER BY 1, 2
"""


def _days(day: date) -> int:
    return (day - _EPOCH.date()).days


def _microseconds(instant: datetime) -> int:
    return (instant - _EPOCH) // _MICROSECOND


def _read_day(text: Any) -> int | None:
    day = stored_moment(text[:10]) if isinstance(text, str) else None
    return _days(day) if day else None


def _read_instant(text: Any, zone: str) -> int | None:
    moment = stored_moment(text)
    if isinstance(moment, datetime):
        return _microseconds(moment)
    return _midnight(_days(moment), zone) if moment else None


def _midnight(days: int, zone: str) -> int:
    return _microseconds((_EPOCH + timedelta(days)).replace(tzinfo=load_zone(zone)))


def _local_day(microseconds: int, zone: str) -> int:
    return _days((_EPOCH + microseconds * _MICROSECOND).astimezone(load_zone(zone)).date())


def _day_text(days: int) -> str:
    return (_EPOCH.date() + timedelta(days)).isoformat()


def _instant_text(instant: datetime) -> str:
    # The spelling that SQLite's own functions, SQLAlchemy and Django all read.
    return instant.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


def _null_if_impossible(function: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(value: Any, *rest: Any) -> Any:
        try:
            return None if value is None else function(value, *rest)
        except OverflowError:
            return None

    return guarded


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "outpost_day": _read_day,
    "outpost_instant": _read_instant,
    "outpost_midnight": _midnight,
    "outpost_local_day": _local_day,
    "outpost_day_text": _day_text,
    "outpost_instant_text": lambda count: _instant_text(_EPOCH + count * _MICROSECOND),
    "outpost_iso": lambda count: (_EPOCH + count * _MICROSECOND).isoformat(),
}


def connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=2)
    for name, function in _FUNCTIONS.items():
        cached = lru_cache(maxsize=16_384)(_null_if_impossible(function))
        connection.create_function(name, -1, cached, deterministic=True)
    connection.create_function("outpost_uuid", 0, lambda: str(uuid4()))
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


class Sqlite(Dialect):
    code_points = "BINARY"
    rescans = True

    def __init__(self) -> None:
        self._paused = time.monotonic()

    def begin(self, connection: Connection, write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def lock(self, connection: Connection, name: str) -> None:
        """BEGIN IMMEDIATE has shut out every other writer."""

    def pause(self) -> None:
        if time.monotonic() - self._paused > _TURN:
            time.sleep(_PAUSE)
            self._paused = time.monotonic()

    def is_busy(self, error: DBAPIError) -> bool:
        name: str = getattr(error.orig, "sqlite_errorname", "")
        return name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))

    def blames_record(self, error: DBAPIError) -> bool:
        unreadable = str(error.orig).startswith(("Could not decode", "JSON cannot hold"))
        return unreadable or isinstance(error, IntegrityError | DataError)

    def columns(self, connection: Connection, table: str) -> list[Field]:
        rows = connection.exec_driver_sql(_COLUMNS, {"table": table}).all()
        single = sum(row[5] for row in rows) == 1
        fields = []
        for name, declared, required, default, hidden, primary, unique in rows:
            row_id = bool(primary and single and declared == "integer" and unique is None)
            fields.append(
                Field(
                    name,
                    kind_of(declared),
                    kind_of(declared),
                    declared,
                    nullable=not (required or row_id),
                    has_default=bool(default or row_id),
                    generated=bool(hidden),
                    primary=bool(primary),
                    unique=bool(unique or row_id),
                    indexed=unique is not None or row_id,
                )
            )
        return fields

    def cascades(self, connection: Connection, table: str) -> list[Cascade]:
        rows = connection.exec_driver_sql(_CASCADES, {"table": table})
        keys = [list(parts) for _, parts in groupby(rows, lambda row: row[:2])]
        return [
            Cascade(key[0][0], [row[2] for row in key], [row[3] for row in key]) for key in keys
        ]

    def insert(self, table: Table) -> Any:
        return insert(table)  # type: ignore[no-untyped-call]

    def insert_rows(
        self, connection: Connection, table: str, columns: Sequence[str], rows: Sequence[Any]
    ) -> None:
        names = quoted(connection, columns)
        marks = ", ".join("?" * len(columns))
        statement = f"INSERT INTO {qualified(connection, table)} ({names}) VALUES ({marks})"
        connection.exec_driver_sql(statement, list(rows))

    def among(self, column: Sql, field: Field) -> Sql:
        # The plus lets the column's affinity convert 7 to '7', and back.
        keys: Any = select(literal_column("+value")).select_from(func.json_each(bindparam(KEYS)))
        return column.in_(keys)

    def pack(self, keys: Sequence[Key]) -> str:
        return json.dumps(keys, default=str)

    def typed(self, value: Sql, field: Field) -> Sql:
        return value

    def readable(self, raw: Sql, field: Field) -> Sql:
        return raw

    def comparable(self, raw: Sql, field: Field) -> Sql:
        if field.kind == "date":
            return func.outpost_day(raw)
        if field.kind == "datetime":
            return func.outpost_instant(raw, "UTC")
        if field.kind == "boolean":
            is_text = func.typeof(raw) == "text"
            return case((is_text, func.lower(raw).in_(TRUE_WORDS)), else_=raw != 0)
        if field.kind in NUMBERS and field.stored == "string":
            return case((raw.op("GLOB")("*[0-9]"), cast(raw, Numeric)))
        return raw

    def storable(self, term: Term, field: Field) -> Sql:
        if field.kind == "date":
            return func.outpost_day_text(term.sql)
        if field.kind == "datetime":
            return func.outpost_instant_text(term.sql)
        return term.sql

    def stored_value(self, value: Any, field: Field) -> Any:
        if isinstance(value, datetime):
            return _instant_text(value)
        return value.isoformat() if isinstance(value, date) else int(value)

    def json_text(self, raw: Sql, field: Field) -> Sql:
        if field.kind == "boolean":
            return case({1: "true", 0: "false"}, value=self.comparable(raw, field), else_="null")
        if field.kind == "json":
            return case((func.json_valid(raw), raw), else_=func.json_quote(raw))
        if field.kind == "datetime":
            raw = func.coalesce(func.outpost_iso(self.comparable(raw, field)), raw)
        return func.json_quote(raw)

    def as_json(self, text: Sql) -> Sql:
        return text

    def uuid_text(self) -> Sql:
        return func.outpost_uuid()

    def bounds(self, term: Term, comparator: str, constant: Any) -> list[Sql]:
        if term.raw is None or term.field is None:
            return []
        if term.kind in NUMBERS:
            # Stray text in a column of numbers sorts after every number.
            return [term.raw < ""] if ">" in comparator and term.field.stored in NUMBERS else []
        if isinstance(constant, date):
            # An offset moves the date in the text by less than a day.
            slack = timedelta(term.kind != "date")
            day = constant.date() if isinstance(constant, datetime) else constant
            with suppress(OverflowError):
                low = term.raw >= (day - slack).isoformat()
                high = term.raw < f"{day + slack}~"
                if comparator == "due":
                    # What cannot be a date of this century is looked at too, to be reported.
                    # So is 2026/03/31, which sorts after all the ISO dates of its year.
                    year = (day + slack).year
                    respelled = term.raw.between(f"{year}-13", f"{year}~")
                    return [or_(high, term.raw > "20~", respelled)]
                return [high] if "<" in comparator else [low] if ">" in comparator else [low, high]
        return []

    def suspect(self, raw: Sql) -> Sql:
        return raw.op("NOT GLOB", is_comparison=True)("????-??-??*")

    def day(self, value: date) -> Sql:
        return literal(_days(value))

    def instant(self, value: datetime) -> Sql:
        return literal(_microseconds(value))

    def text_instant(self, text: Sql, zone: ZoneInfo) -> Sql:
        return func.outpost_instant(text, zone.key)

    def midnight(self, day: Sql, zone: ZoneInfo) -> Sql:
        return func.outpost_midnight(day, zone.key)

    def local_day(self, instant: Sql, zone: ZoneInfo) -> Sql:
        return func.outpost_local_day(instant, zone.key)

    def count_of(self, term: Term) -> Sql:
        return term.sql

    def shifted(self, term: Term, count: Sql) -> Sql:
        return term.sql.op("+")(cast(count, BigInteger))
