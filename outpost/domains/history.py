"""History events: one row in the audit table for each record that was acted on."""

from typing import Any

from sqlalchemy import ColumnElement, Insert, Text, cast, insert, literal, or_, select

from outpost.domains.binding import Binding
from outpost.domains.fields import Sql
from outpost.domains.resources import Row
from outpost.domains.values import present

SYSTEM_ACTOR = "system"
_SHOWN = ("resource", "recordId", "event", "changes", "actorId", "actorName", "createdAt")


def record_events(binding: Binding, row: Row, event: str, changes: Sql) -> Insert:
    """The statement that writes an event for each chosen record."""
    occasion = binding.occasion
    values: dict[str, Sql] = {
        "resource": literal(row.resource.name),
        "record_id": cast(row.key, Text),
        "event": literal(event),
        "changes": binding.dialect.as_json(changes),
        "actor_id": literal(SYSTEM_ACTOR),
        "actor_name": literal(occasion.schedule),
        "created_at": literal(occasion.now, binding.audit.c.created_at.type),
        "domain": literal(binding.domain.spec.name),
    }
    chosen = select(*values.values()).select_from(row.table).where(row.chosen)
    return insert(binding.audit).from_select(list(values), chosen)


def own_events(events: Row) -> ColumnElement[bool]:
    """Leaves out those of other domains that share the database."""
    domain = events.table.c.domain
    return or_(domain.is_(None), domain == events.catalog.domain.spec.name)


def read_events(events: Row, *conditions: Sql, limit: int | None = None) -> list[dict[str, Any]]:
    """Oldest first, with camelCase keys."""
    catalog = events.catalog
    assert catalog.database
    found = {name: events.raw(name) for name in _SHOWN}
    query = select(*(catalog.dialect.readable(*each) for each in found.values()))
    query = query.where(own_events(events), *conditions).order_by(events.key).limit(limit)
    zone = catalog.domain.zone()
    return [
        {name: present(value, found[name][1], zone) for name, value in zip(found, row, strict=True)}
        for row in catalog.database.execute(query)
    ]
