"""The tables that outpost keeps in a domain's database, and the format they are in."""

from uuid import uuid4

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Date,
    DateTime,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    select,
)

from outpost.domains.database import Database
from outpost.model.errors import Refused

FORMAT = 1

SERIAL = BigInteger().with_variant(Integer, "sqlite")
_NAME = Text().with_variant(Text(collation="C"), "postgresql")

_metadata = MetaData()

# One row for each table that outpost created, this one included.
registry = Table(
    "_outpost_tables",
    _metadata,
    Column("name", _NAME, primary_key=True),
    Column("format", Integer, nullable=False),
    # Tells this database's unfinished archives from those of another that shares the folder.
    Column("token", Text, nullable=False),
)
runs = Table(
    "_outpost_runs",
    _metadata,
    Column("schedule", _NAME, primary_key=True),
    Column("run_id", _NAME, primary_key=True),
    Column("turn", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("updated_at", Double, nullable=False, index=True),
)
marks = Table(
    "_outpost_marks",
    _metadata,
    Column("schedule", _NAME, primary_key=True),
    Column("tag", _NAME, primary_key=True),
    Column("record_id", _NAME, primary_key=True),
    Column("state", Text, nullable=False),
    # The latest date on the record for which the tier's threshold had passed at the time.
    Column("covers_day", Date().with_variant(BigInteger, "sqlite"), nullable=False),
    Column("covers_instant", DateTime(True).with_variant(BigInteger, "sqlite"), nullable=False),
    Column("failures", Integer, nullable=False),
    Column("retry_at", Double, nullable=False),
    sqlite_with_rowid=False,
)
# Messages, workflow starts and archives that have been committed and have yet to leave.
outbox = Table(
    "_outpost_outbox",
    _metadata,
    Column("id", SERIAL, primary_key=True),
    Column("schedule", _NAME, nullable=False),
    Column("kind", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("address", Text),
    Column("subject", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("domain", _NAME, nullable=False),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("due_at", Double, nullable=False, server_default="0"),
    Column("holder", Text),
    Column("error", Text),
    sqlite_autoincrement=True,
)
# Each record's share of a batched message, until its run ends.
lines = Table(
    "_outpost_lines",
    _metadata,
    Column("id", SERIAL, primary_key=True),
    Column("schedule", _NAME, nullable=False),
    Column("run_id", _NAME, nullable=False),
    Column("message", _NAME, nullable=False),
    Column("sections", Text, nullable=False),
    Index("_outpost_lines_order", "schedule", "run_id", "message", "id"),
)


def audit_table(name: str) -> Table:
    return Table(
        name,
        MetaData(),
        Column("id", SERIAL, primary_key=True),
        Column("resource", _NAME, nullable=False),
        Column("record_id", _NAME),
        Column("event", Text, nullable=False),
        Column("changes", JSON().with_variant(Text, "sqlite")),
        Column("actor_id", Text),
        Column("actor_name", Text),
        Column("created_at", DateTime(timezone=True)),
        Column("domain", Text),
        Index(f"{name}_record", "record_id"),
        sqlite_autoincrement=True,
    )


def missing_tables(database: Database, audit: Table) -> list[Table]:
    """Those still to be created. Refuses a newer format, and a table that is someone else's."""

    def columns(table: Table) -> set[str]:
        return {each.column for each in database.dialect.columns(database.connection, table.name)}

    formats = {}
    if {"name", "format"} <= columns(registry):
        formats = dict(database.execute(select(registry.c.name, registry.c.format)).tuples().all())
    if (newest := max(formats.values(), default=FORMAT)) > FORMAT:
        raise Refused(
            f"outpost's tables in this database have format {newest}, and this release reads "
            f"format {FORMAT}. Upgrade outpost"
        )
    missing = []
    for table in (registry, runs, marks, outbox, lines, audit):
        if not (found := columns(table)):
            missing.append(table)
        elif table.name not in formats or not found.issuperset(table.c.keys()):
            remedy = 'Set "auditTable" to another name' if table is audit else "Rename it"
            raise Refused(
                f'the table "{table.name}" was not created by outpost, which will not touch it. '
                f"{remedy}"
            )
    return missing


def prepare_ledger(database: Database, audit: Table) -> list[str]:
    """Create what is missing, and return the names."""

    def create() -> list[str]:
        tables = missing_tables(database, audit)
        for table in tables:
            table.create(database.connection)
            row = {"name": table.name, "format": FORMAT, "token": uuid4().hex}
            database.execute(database.dialect.insert(registry).values(row).on_conflict_do_nothing())
        return [table.name for table in tables]

    # Without the lock, another process's tables could appear between two looks.
    try:
        if not database.read(lambda: missing_tables(database, audit)):
            return []
    except Refused:
        pass
    return database.write(registry.name, create)
