"""PostgreSQL. Settings last one transaction, so a pooler in transaction mode is safe."""

import hashlib
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import (
    JSON,
    BigInteger,
    Connection,
    Date,
    DateTime,
    Double,
    Integer,
    Numeric,
    Table,
    Text,
    any_,
    bindparam,
    case,
    cast,
    column,
    extract,
    false,
    func,
    literal,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import REGCLASS, insert
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import UserDefinedType

from outpost.domains.dialect import KEYS, Dialect, qualified, quoted
from outpost.domains.fields import MOMENTS, NUMBERS, Cascade, Field, Key, Sql, Term, kind_of
from outpost.domains.values import TRUE_WORDS, to_json

FROZEN_SECONDS = 30

# A frozen worker must not hold its locks for long, and a page that waits for one row must not
# keep the application from the others.
_BEGIN = f"""
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'; SET LOCAL lock_timeout = '2s';
SET LOCAL jit = off; SET LOCAL enable_material = off; SET CONSTRAINTS ALL IMMEDIATE
"""
# That timeout misses a worker that froze while it was sending or receiving rows.
_EVICT = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND (classid::bigint << 32 | objid::bigint) = :number
    AND datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => :seconds)
"""
_COLUMNS = """
SELECT a.attname,
    CASE WHEN t.typtype = 'e' THEN 'enum'
        WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod)
        ELSE format_type(a.atttypid, a.atttypmod) END,
    format_type(a.atttypid, -1), NOT a.attnotnull, a.atthasdef OR a.attidentity <> '',
    a.attgenerated <> '',
    EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisprimary
        AND a.attnum = ANY (indkey)),
    EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisunique AND indisvalid
        AND indnkeyatts = 1 AND indkey[0] = a.attnum AND indpred IS NULL)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = to_regclass(:table) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
_CASCADES = """
SELECT n.nspname || '.' || c.relname,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid
        AND attnum = ANY (conkey) ORDER BY array_position(conkey, attnum)),
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid
        AND attnum = ANY (confkey) ORDER BY array_position(confkey, attnum))
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE confrelid = to_regclass(:table) AND confdeltype = 'c'
"""
_SEQUENCE = """
SELECT name, coalesce(pg_sequence_last_value(name::regclass), 0) AS last
FROM pg_get_serial_sequence(:table, :key) AS name
WHERE has_sequence_privilege(name, 'UPDATE') AND has_sequence_privilege(name, 'SELECT, USAGE')
"""
# One value that a cast refuses would fail the whole query, so text is matched first.
_ISO = (
    r"^(?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    r"|(0[13578]|1[02])-31)|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
    r"-02-29)([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)?)?$"
)
_INSTANT = DateTime(timezone=True)


class _Named(UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self) -> str:
        return self.name.replace("%", "%%")


def _matches(value: Sql, pattern: str) -> Sql:
    return value.op("~", is_comparison=True)(literal(pattern))


def _iso_text(moment: Sql) -> Sql:
    return func.to_json(moment).op("#>>")(literal_column("'{}'"))


class Postgresql(Dialect):
    code_points = "C"
    rescans = False

    def begin(self, connection: Connection, write: bool) -> None:
        connection.exec_driver_sql(_BEGIN)

    def lock(self, connection: Connection, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        key = literal(number, BigInteger)
        if not connection.execute(select(func.pg_try_advisory_xact_lock(key))).scalar():
            connection.execute(text(_EVICT), {"number": number, "seconds": FROZEN_SECONDS})
            connection.execute(select(func.pg_advisory_xact_lock(key)))

    def is_busy(self, error: DBAPIError) -> bool:
        return getattr(error.orig, "sqlstate", None) in ("40001", "40P01", "55P03")

    def blames_record(self, error: DBAPIError) -> bool:
        state = getattr(error.orig, "sqlstate", None) or ""
        # Bad data, constraints, triggers and check options.
        return state[:2] in ("22", "23", "09", "27", "44", "P0") or "row-level" in str(error.orig)

    def columns(self, connection: Connection, table: str) -> list[Field]:
        rows = connection.execute(text(_COLUMNS), {"table": qualified(connection, table)})
        return [Field(name, kind_of(it), kind_of(it), it, *rest) for name, it, *rest in rows]

    def cascades(self, connection: Connection, table: str) -> list[Cascade]:
        rows = connection.execute(text(_CASCADES), {"table": qualified(connection, table)})
        return [Cascade(*row) for row in rows]

    def insert(self, table: Table) -> Any:
        return insert(table)  # type: ignore[no-untyped-call]

    def insert_rows(
        self, connection: Connection, table: str, columns: Sequence[str], rows: Sequence[Any]
    ) -> None:
        import psycopg

        names = quoted(connection, columns)
        # Names are quoted for a statement with parameters, which this is not.
        statement = f"COPY {qualified(connection, table)} ({names}) FROM STDIN".replace("%%", "%")
        driver: Any = connection.connection.driver_connection
        try:
            with driver.cursor() as cursor, cursor.copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise DBAPIError(statement, None, error, connection_invalidated=driver.closed) from None

    def note_growth(self, connection: Connection, table: Table) -> None:
        # Until autovacuum comes by, the planner would take the table for nearly empty.
        connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {qualified(connection, table.name)}")

    def follow_keys(self, connection: Connection, table: str, key: Field) -> None:
        if not (key.has_default and key.stored == "integer"):
            return
        table_name = qualified(connection, table)
        sequence = connection.execute(text(_SEQUENCE), {"table": table_name, "key": key.column})
        if found := sequence.first():
            largest = select(func.max(column(key.column))).select_from(text(table_name))
            # Never backwards: later keys may be in use in archives and history.
            if (value := connection.execute(largest).scalar() or 0) > found.last:
                connection.execute(select(func.setval(cast(found.name, REGCLASS), value)))

    def among(self, column: Sql, field: Field) -> Sql:
        return column == any_(cast(bindparam(KEYS), _Named(f"{field.cast_type}[]")))

    def pack(self, keys: Sequence[Key]) -> str:
        if {*map(type, keys)} <= {int}:
            return f"{{{to_json(keys)[1:-1]}}}"
        escaped = (str(key).replace("\\", "\\\\").replace('"', '\\"') for key in keys)
        return '{"' + '","'.join(escaped) + '"}'

    def typed(self, value: Sql, field: Field) -> Sql:
        return cast(value, _Named(field.cast_type))

    def readable(self, raw: Sql, field: Field) -> Sql:
        if field.stored in MOMENTS:
            return _iso_text(raw)
        return raw if field.stored in (*NUMBERS, "boolean", "binary") else cast(raw, Text)

    def comparable(self, raw: Sql, field: Field) -> Sql:
        if field.stored == "string" and field.kind in MOMENTS:
            return case(
                (_matches(raw, _ISO), cast(raw, Date if field.kind == "date" else _INSTANT))
            )
        if field.stored == "string" and field.kind in NUMBERS:
            return case((_matches(raw, r"^ *[-+]?\d*\.?\d+$"), cast(raw, Numeric)))
        if field.kind == "boolean":
            if field.stored == "string":
                return cast(func.lower(raw).in_(TRUE_WORDS), Integer)
            return cast(raw if field.stored == "boolean" else raw != 0, Integer)
        if field.kind == "datetime":
            return cast(raw, _INSTANT)
        if field.declared_type == "real":
            # Widened directly, 0.1 would become 0.10000000149.
            return cast(cast(raw, Text), Double)
        return cast(raw, Text) if field.declared_type == "enum" or field.kind == "other" else raw

    def storable(self, term: Term, field: Field) -> Sql:
        if field.stored == "boolean":
            return term.sql != 0
        if field.stored == "string" and field.kind in MOMENTS:
            return _iso_text(term.sql)
        return self.typed(term.sql, field)

    def stored_value(self, value: Any, field: Field) -> Any:
        if isinstance(value, date):
            return value.isoformat()
        return int(value) if field.stored in NUMBERS else to_json(value)

    def json_text(self, raw: Sql, field: Field) -> Sql:
        if field.stored == "datetime":
            raw = cast(raw, _INSTANT)
        # The text of these is their JSON, and to_json looks the type up for every row.
        plain = field.declared_type in ("boolean", "smallint", "integer", "bigint")
        return func.coalesce(cast(raw if plain else func.to_json(raw), Text), "null")

    def as_json(self, text: Sql) -> Sql:
        return cast(text, JSON)

    def uuid_text(self) -> Sql:
        return cast(func.gen_random_uuid(), Text)

    def suspect(self, raw: Sql) -> Sql:
        return false()

    def day(self, value: date) -> Sql:
        return literal(value, Date)

    def instant(self, value: datetime) -> Sql:
        return literal(value, _INSTANT)

    def text_instant(self, text: Sql, zone: ZoneInfo) -> Sql:
        instant = case(
            (func.length(text) == 10, self.midnight(cast(text, Date), zone)),
            else_=cast(text, _INSTANT),
        )
        return case((_matches(text, _ISO), instant))

    def midnight(self, day: Sql, zone: ZoneInfo) -> Sql:
        return func.timezone(_zone_name(zone), cast(day, DateTime))

    def local_day(self, instant: Sql, zone: ZoneInfo) -> Sql:
        return cast(func.timezone(_zone_name(zone), instant), Date)

    def count_of(self, term: Term) -> Sql:
        # Both forms give 'infinity' for an infinite value, where a subtraction would raise.
        if term.kind == "date":
            return func.date_part("epoch", term.sql).op("/")(literal(86_400))
        return cast(extract("epoch", term.sql).op("*")(literal(1_000_000)), Double)

    def shifted(self, term: Term, count: Sql) -> Sql:
        if term.kind == "date":
            return term.sql.op("+")(cast(func.trunc(count), Integer))
        return term.sql.op("+")(func.trunc(count).op("*")(literal_column("interval '1 us'")))


def _zone_name(zone: ZoneInfo) -> str:
    # PostgreSQL reads these four as fixed offsets, where the tz database has summer time.
    cities = {"CET": "Brussels", "MET": "Brussels", "EET": "Athens", "WET": "Lisbon"}
    return f"Europe/{cities[zone.key]}" if zone.key in cities else zone.key
