"""The columns of a user's table, and the kinds of value that outpost tells apart."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement

Sql = ColumnElement[Any]
Key = int | str

NUMBERS = ("integer", "number")
MOMENTS = ("date", "datetime")

# By declared type, first match first. "any" is a SQLite column that has no type.
_KINDS = {
    "other": r"\[\]|range|interval|point|^time\b",
    "boolean": "bool",
    "datetime": "datetime|timestamp",
    "date": "date",
    "json": "json",
    "uuid": "uuid|guid",
    "string": "char|text|clob|string|enum|name",
    "integer": "int|serial",
    "number": "real|floa|doub|numer|number|decimal",
    "binary": "blob|bytea|binary",
    "any": "^(any)?$",
}


def kind_of(declared_type: str) -> str:
    return next((kind for kind, form in _KINDS.items() if re.search(form, declared_type)), "other")


@dataclass(frozen=True)
class Field:
    column: str
    # What the values mean. It differs from `stored` when `fields:` says that text holds dates.
    kind: str
    stored: str
    declared_type: str = ""
    # The type's name in a cast, where the database needs one.
    cast_type: str = ""
    nullable: bool = True
    has_default: bool = False
    generated: bool = False
    primary: bool = False
    unique: bool = False
    indexed: bool = False


@dataclass(frozen=True)
class Term:
    """A value in an expression. `sql` is in the form that the dialect computes with."""

    sql: Sql
    kind: str
    nullable: bool = True
    # Set for a field: the value as it is stored.
    raw: Sql | None = None
    field: Field | None = None
    # Set for a value that is known before the query runs.
    constant: Any = None


class Cascade(NamedTuple):
    """A foreign key that deletes rows of `table` together with the rows they refer to."""

    table: str
    columns: list[str]
    referred: list[str]
