"""Work on a domain's tables outside any run: creating, filling, restoring and looking."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import func, select

from outpost.domains.archive_files import read_archive
from outpost.domains.assignments import stored
from outpost.domains.binding import Binding
from outpost.domains.checking import check_fields
from outpost.domains.database import Database, SpoiledTransaction, open_database
from outpost.domains.document import read_document
from outpost.domains.domain import Domain, snake_case
from outpost.domains.history import read_events
from outpost.domains.ledger import audit_table, missing_tables, outbox, prepare_ledger, registry
from outpost.domains.problems import Problems, unknown
from outpost.domains.resources import Catalog, Resource, Row, declared_table
from outpost.domains.specs import AUDIT
from outpost.domains.values import coerce, to_json
from outpost.domains.variables import Occasion, RecordField
from outpost.model.errors import InvalidInput, NotFound, Refused

log = structlog.get_logger()


def init_tables(domain: Domain, records: Path | None = None) -> list[str]:
    """Create the missing tables and return their names. `records` fills those that are new."""
    with open_database(domain, create=True) as database:
        problems = domain.problems()
        database.read(lambda: check_fields(domain, database, problems))
        problems.raise_any()
        own = prepare_ledger(database, audit_table(domain.spec.audit_table))
        return database.write(registry.name, lambda: _create(domain, database, records)) + own


def _create(domain: Domain, database: Database, records: Path | None) -> list[str]:
    now = datetime.now(UTC)
    catalog = Catalog(domain, database, domain.problems(), strict=False)
    occasion = Occasion("", domain.zone(), now, now)
    binding = Binding(catalog, audit_table(domain.spec.audit_table), occasion, "")
    created = {}
    for name, spec in domain.spec.resources.items():
        table = domain.table_name(name)
        if database.dialect.columns(database.connection, table):
            continue
        resource, defaults = catalog.resource(name), {}
        for field_name, field in spec.fields.items():
            # A variable such as $now is filled in by `create`, not by the table.
            if field.default is not None and "$" not in to_json(field.default):
                value = _stored(binding, resource, field_name, field.default)
                defaults[snake_case(field_name)] = str(value)
        declared_table(table, spec, defaults).create(database.connection)
        created[name] = table
    if records:
        _fill(
            Binding(Catalog(domain, database, catalog.problems), binding.audit, occasion, ""),
            records,
            created,
        )
    return [*created.values()]


def _stored(binding: Binding, resource: Resource, name: str, value: Any) -> Any:
    field = resource.column(name)
    if isinstance(value := binding.occasion.resolve(value), RecordField):
        raise InvalidInput("there is no $record here. Write the value itself")
    return stored(binding, coerce(value, field, binding.occasion.zone), field)


def _fill(binding: Binding, path: Path, created: Iterable[str]) -> None:
    problems = Problems(str(path), {})
    document = read_document(path, problems)
    shape = 'write each resource\'s name, and below it a list of records: "- {field: value}"'
    if not isinstance(document, dict):
        raise InvalidInput(f"{path}: {shape}")
    resources = binding.domain.spec.resources
    for name, records in document.items():
        if name not in resources:
            problems.add((name,), unknown("resource", name, resources))
        elif not isinstance(records, list) or not all(
            isinstance(it, dict) and it for it in records
        ):
            problems.add((name,), shape)
        elif name not in created:
            log.warning("records_not_loaded", resource=name, cause="its table exists already")
        else:
            resource = binding.catalog.resource(name)
            defaults = {
                key: it.default
                for key, it in resource.spec.fields.items()
                if it.default is not None
            }
            for position, record in enumerate(records):
                row = {}
                for key, value in (defaults | record).items():
                    with problems.at(name, position, key):
                        row[resource.column(key).column] = _stored(binding, resource, key, value)
                if not problems:
                    _insert(binding.database, resource, [row])
    problems.raise_any()


def _insert(database: Database, resource: Resource, rows: list[dict[str, Any]]) -> None:
    """A column that a row lacks gets its default."""
    for names, alike in groupby(rows, lambda row: [*row]):
        columns = [name for name in names if not resource.column(name).generated]
        values = [tuple(row[name] for name in columns) for row in alike]
        database.dialect.insert_rows(database.connection, resource.table_name, columns, values)
    database.dialect.follow_keys(database.connection, resource.table_name, resource.key)


def _row(catalog: Catalog, name: str) -> Row:
    spec = catalog.domain.spec
    if name in (AUDIT, spec.audit_table):
        return catalog.events()
    if name not in spec.resources:
        raise NotFound(unknown("resource", name, spec.resources))
    with catalog.problems.at("resources", name):
        return catalog.row(name)
    raise InvalidInput("\n".join(catalog.problems.report()))


def restore_archives(domain: Domain, resource_name: str, paths: Iterable[Path]) -> int:
    """Insert archived rows again, all of them or none. Returns how many."""
    with open_database(domain) as database:

        def restore() -> int:
            missing_tables(database, audit_table(domain.spec.audit_table))
            resource = _row(Catalog(domain, database, domain.problems()), resource_name).resource
            count = 0
            for path in paths:
                rows = read_archive(path, resource.find)
                while chunk := list(islice(rows, 2000)):
                    _insert(database, resource, chunk)
                    count += len(chunk)
            return count

        try:
            return database.write(registry.name, restore)
        except SpoiledTransaction as error:
            raise Refused(f"nothing was restored: {error}. Are some rows back already?") from None


def record_history(domain: Domain, resource_name: str, key: str) -> list[dict[str, Any]]:
    if resource_name not in domain.spec.resources:
        raise NotFound(unknown("resource", resource_name, domain.spec.resources))
    with open_database(domain) as database:

        def read() -> list[dict[str, Any]]:
            audit = audit_table(domain.spec.audit_table)
            if audit in missing_tables(database, audit):
                return []
            events = Catalog(domain, database, domain.problems()).events()
            columns = events.table.c
            return read_events(events, columns.resource == resource_name, columns.record_id == key)

        return database.read(read)


def waiting_items(domain: Domain, limit: int) -> tuple[int, list[dict[str, Any]]]:
    """How many items are in the outbox, and the first of them."""
    with open_database(domain) as database:

        def read() -> tuple[int, list[dict[str, Any]]]:
            if outbox in missing_tables(database, audit_table(domain.spec.audit_table)):
                return 0, []
            own = outbox.c.domain == domain.spec.name
            shown = outbox.c[
                "id", "schedule", "kind", "channel", "address", "subject", "attempts", "error"
            ]
            rows = database.execute(
                select(*shown).where(own).order_by(outbox.c.id).limit(limit)
            ).all()
            count = database.execute(select(func.count()).where(own)).scalar_one()
            return count, [row._asdict() for row in rows]

        return database.read(read)


def discard_messages(domain: Domain, ids: Iterable[int]) -> int:
    """Give up on messages or workflow starts. An archive stays, as it holds deleted rows."""
    with open_database(domain) as database:
        prepare_ledger(database, audit_table(domain.spec.audit_table))
        own = (outbox.c.domain == domain.spec.name, outbox.c.kind != "archive")
        statement = outbox.delete().where(*own, outbox.c.id.in_(list(ids)))
        return database.write(outbox.name, lambda: database.execute(statement).rowcount)
