"""A domain's resources, matched to the tables that the database really has."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    DateTime,
    Double,
    FromClause,
    MetaData,
    Table,
    TableClause,
    Text,
    cast,
    column,
    literal_column,
    select,
    table,
)

from outpost.domains.database import Database
from outpost.domains.dialect import Dialect
from outpost.domains.domain import Domain, snake_case
from outpost.domains.fields import MOMENTS, NUMBERS, Field, Sql, Term
from outpost.domains.ledger import SERIAL
from outpost.domains.problems import AlreadyReported, Problems, unknown
from outpost.domains.specs import FieldSpec, ResourceSpec
from outpost.domains.sqlite import Sqlite
from outpost.model.errors import InvalidInput

_TYPES: dict[str, Any] = {
    "string": Text,
    "integer": BigInteger,
    "number": Double,
    "boolean": Boolean,
    "date": Date,
    "datetime": DateTime(timezone=True),
    "json": JSON().with_variant(Text, "sqlite"),
}
# The kinds that `fields:` may give to a column that is stored as another.
_MEANINGS = {
    "string": (*MOMENTS, *NUMBERS, "boolean", "json"),
    "any": tuple(_TYPES),
    "integer": ("boolean",),
}
_AUDIT_FIELDS = ResourceSpec.model_validate(
    {
        "fields": dict.fromkeys(["resource", "record_id", "event", "actor_id"], "string")
        | {"actor_name": "string", "changes": "json", "created_at": "datetime", "domain": "string"}
    }
)


def lightweight_table(name: str, columns: list[str]) -> TableClause:
    """Its columns have no types, so values pass to and from the driver untouched."""
    schema, _, bare = name.rpartition(".")
    return table(bare, *map(column, columns), schema=schema or None)


def declared_fields(spec: ResourceSpec) -> list[Field]:
    """The columns that `init` gives a missing table."""
    kinds = {snake_case(name): each.type for name, each in spec.fields.items() if not each.source}
    key = snake_case(spec.key or "id")
    kind = kinds.pop(key, None) or "integer"
    counted = kind == "integer"
    return [
        Field(key, kind, kind, "", "text", False, counted, primary=True, unique=True),
        *(Field(name, kind or "any", kind or "any", "", "text") for name, kind in kinds.items()),
    ]


def declared_table(name: str, spec: ResourceSpec, defaults: dict[str, Any]) -> Table:
    schema, _, bare = name.rpartition(".")
    columns = [
        Column(
            each.column,
            SERIAL if each.has_default else _TYPES[each.kind],
            primary_key=each.primary,
            server_default=defaults.get(each.column),
        )
        for each in declared_fields(spec)
    ]
    # Marks and history outlive a record, so SQLite must not give its key to a new one.
    return Table(bare, MetaData(), *columns, schema=schema or None, sqlite_autoincrement=True)


def _folded(name: str, ignored: str = "_") -> str:
    return re.sub(ignored, "", name).lower()


def _writable(name: str) -> str:
    """A spelling that an expression accepts: commonName for "Common Name"."""
    if name.isidentifier():
        return name
    words: list[str] = re.findall(r"[^\W_]+", name)
    first, *rest = words or [name]
    return "_" * first[0].isdigit() + first.lower() + "".join(map(str.capitalize, rest))


@dataclass(eq=False)
class Resource:
    name: str
    table_name: str
    spec: ResourceSpec
    fields: list[Field]
    # False for history events, and for the single record of a schedule with no source.
    audited: bool = True

    @cached_property
    def table(self) -> TableClause:
        return lightweight_table(self.table_name, [each.column for each in self.fields])

    @cached_property
    def key(self) -> Field:
        keys = [each for each in self.fields if each.primary]
        if not self.spec.key and len(keys) != 1:
            raise InvalidInput(f'{self.table_name} has no one-column primary key. Add "key"')
        key = self.column(self.spec.key) if self.spec.key else keys[0]
        if key.stored not in (*NUMBERS, "string", "uuid", "any"):
            raise InvalidInput(f'{key.column} is not an integer, text or a UUID. Set another "key"')
        return key

    @cached_property
    def lookups(self) -> dict[str, FieldSpec]:
        return {name: each for name, each in self.spec.fields.items() if each.source}

    @cached_property
    def names(self) -> dict[str, str]:
        """For each column, the name that `fields:` gives it, or else its own."""
        declared = {found.column: name for name in self.spec.fields if (found := self.find(name))}
        return {each.column: declared.get(each.column, each.column) for each in self.fields}

    def find(self, name: str) -> Field | None:
        found = self._matches(name)
        return found[0] if len(found) == 1 else None

    def _matches(self, name: str) -> list[Field]:
        """The columns that are spelled most nearly like this."""
        loose = _folded(name, "[ _-]")
        return (
            [each for each in self.fields if each.column == name]
            or [each for each in self.fields if _folded(each.column) == _folded(name)]
            or [each for each in self.fields if loose and _folded(each.column, r"[\W_]") == loose]
        )

    def has(self, name: str) -> bool:
        return name in self.lookups or bool(self._matches(name))

    def column(self, name: str) -> Field:
        if name in self.lookups:
            raise InvalidInput(f"{name} is a lookup, which is read-only. Name a column")
        if found := self.find(name):
            return found
        if not self.table_name:
            raise InvalidInput(
                f'"{name}" needs a record, and the schedule has no "source". Add one'
            )
        if several := self._matches(name):
            columns = " or ".join(f'"{each.column}"' for each in several)
            raise InvalidInput(f'"{name}" could be {columns}. Write it exactly, or rename one')
        known = map(_writable, [*self.names.values(), *self.lookups])
        raise InvalidInput(unknown(f"{self.name} field", name, known))


class Catalog:
    """Reads each table's columns on first use. Without a database it goes by `fields:`."""

    def __init__(
        self, domain: Domain, database: Database | None, problems: Problems, strict: bool = True
    ) -> None:
        self.domain = domain
        self.database = database
        self.dialect: Dialect = database.dialect if database else Sqlite()
        self.problems = problems
        # False while checking, when a declared table or a variable may be still to come.
        self.strict = strict
        self._resources: dict[str, Resource | None] = {}

    def resource(self, name: str) -> Resource:
        if name not in self._resources:
            self._resources[name] = None
            with self.problems.at("resources", name):
                self._resources[name] = self._reflect(name)
        if (resource := self._resources[name]) is None:
            raise AlreadyReported
        return resource

    def row(self, name: str) -> "Row":
        resource = self.resource(name)
        return Row(self, resource, resource.table)

    def events(self) -> "Row":
        name = self.domain.spec.audit_table
        fields = self._columns(name) or declared_fields(_AUDIT_FIELDS)
        fields = [replace(it, kind="json") if it.column == "changes" else it for it in fields]
        resource = Resource(name, name, ResourceSpec(), fields, audited=False)
        return Row(self, resource, resource.table)

    def nothing(self) -> "Row":
        """One record without fields, so that a schedule with no source acts once."""
        key = Field("#", "integer", "integer", "", "integer", False, primary=True, unique=True)
        resource = Resource("", "", ResourceSpec(), [key], audited=False)
        return Row(self, resource, select(literal_column("0").label("#")).subquery())

    def _columns(self, name: str) -> list[Field]:
        return self.dialect.columns(self.database.connection, name) if self.database else []

    def _reflect(self, name: str) -> Resource:
        if (spec := self.domain.spec.resources.get(name)) is None:
            raise AlreadyReported
        table_name = self.domain.table_name(name)
        if not (fields := self._columns(table_name)):
            declared = spec.declared
            if self.database and (self.strict or not declared):
                init = f'run "outpost domain init {self.domain.file}"'
                remedy = init if declared else 'set "table", or declare "fields" and ' + init
                raise InvalidInput(f'the table "{table_name}" does not exist: {remedy}')
            # A table that is out of reach may have more columns than the file declares.
            if not declared or not (self.database or self.domain.spec.database is None):
                raise AlreadyReported
            fields = declared_fields(spec)
        resource = Resource(name, table_name, spec, fields)
        for field_name, each in spec.fields.items():
            with self.problems.at("resources", name, "fields", field_name):
                if each.source and resource.find(field_name):
                    raise InvalidInput(f"{table_name} has a column of this name. Rename the lookup")
                if not each.source:
                    position = fields.index(found := resource.column(field_name))
                    if each.type in _MEANINGS.get(found.stored, ()):
                        fields[position] = replace(found, kind=each.type or found.kind)
        assert resource.key
        return resource


@dataclass(eq=False)
class Row:
    """A resource's table as it appears in one query."""

    catalog: Catalog
    resource: Resource
    table: FromClause
    # The tables that lookups have been read from.
    looked_in: set[str] = field(default_factory=set)

    def another(self, name: str) -> "Row":
        """A resource's table under a new alias, for a subquery."""
        resource = self.catalog.resource(name)
        return Row(self.catalog, resource, resource.table.alias(), self.looked_in)

    @property
    def key(self) -> Sql:
        return self.table.c[self.resource.key.column]

    @property
    def key_value(self) -> Sql:
        """The key as an integer or text."""
        if self.resource.key.stored == "number":
            return cast(self.key, Text)
        return self.catalog.dialect.readable(self.key, self.resource.key)

    @property
    def chosen(self) -> Sql:
        """Whether the record is among the keys that the statement is run with."""
        return self.catalog.dialect.among(self.key, self.resource.key)

    def term(self, name: str) -> Term:
        raw, found = self.raw(name)
        sql = self.catalog.dialect.comparable(raw, found)
        nullable = found.nullable or found.kind in MOMENTS or found.kind != found.stored
        return Term(sql, found.kind, nullable, raw, found)

    def raw(self, name: str, depth: int = 0) -> tuple[Sql, Field]:
        if (lookup := self.resource.lookups.get(name)) is None:
            found = self.resource.column(name)
            return self.table.c[found.column], found
        if depth > 4:
            raise InvalidInput(
                f"the lookup {name} leads back to itself, or through too many others"
            )
        other = self.another(lookup.source or "")
        self.looked_in.add(other.resource.table_name)
        value, found = other.raw(lookup.field or name, depth + 1)
        by, by_field = self.raw(lookup.by or "", depth + 1)
        same = by_field.stored == other.resource.key.stored
        match = other.key == by if same else cast(other.key, Text) == cast(by, Text)
        query = select(value).select_from(other.table).where(match).correlate_except(other.table)
        return query.limit(1).scalar_subquery(), replace(found, nullable=True, indexed=False)
