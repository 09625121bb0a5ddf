"""An action's `input`, as SQL for each column that it sets."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from sqlalchemy import Text, bindparam, cast, literal
from sqlalchemy.types import NullType

from outpost.domains.algebra import Algebra, describe
from outpost.domains.binding import Binding
from outpost.domains.fields import MOMENTS, NUMBERS, Field, Sql, Term
from outpost.domains.resources import Resource, Row
from outpost.domains.values import NOUNS, coerce, to_json
from outpost.domains.variables import RecordField
from outpost.model.errors import InvalidInput


@dataclass(frozen=True)
class Assignment:
    name: str
    field: Field
    value: Sql
    # The new value as JSON text, for the history event.
    json: Sql | str
    # The column of the source record that it copies unchanged, if any.
    copies: str | None = None


def assign(binding: Binding, source: Row, target: Resource, name: str, value: Any) -> Assignment:
    field = target.column(name)
    if field.generated:
        raise InvalidInput(f"the database computes {field.column}. Leave it out")
    if isinstance(value := binding.occasion.resolve(value), RecordField):
        term = source.term(value.name)
        sql = _converted(binding, term, field)
        own = source.resource.find(value.name) if term.kind == field.kind else None
        json = binding.dialect.json_text(sql, field)
        return Assignment(name, field, sql, json, own.column if own else None)
    if value is None and not field.nullable:
        raise InvalidInput(f"{field.column} cannot be null. Give it a value")
    value = coerce(value, field, binding.occasion.zone)
    # Left without a type, the parameter takes the column's. A cast could cut text short.
    parameter = bindparam(None, stored(binding, value, field), type_=_Untyped())
    return Assignment(name, field, parameter, to_json(value))


class _Untyped(NullType):
    """SQLAlchemy replaces a plain NullType with a type of its own choosing."""


def stored(binding: Binding, value: Any, field: Field) -> Any:
    if value is None:
        return None
    if field.kind == "json":
        return to_json(value)
    if isinstance(value, date | bool):
        return binding.dialect.stored_value(value, field)
    return (
        value if field.kind == "any" else str(value) if isinstance(value, int | Decimal) else value
    )


def _converted(binding: Binding, term: Term, field: Field) -> Sql:
    assert term.raw is not None and term.field
    dialect, kinds = binding.dialect, {term.kind, field.kind}
    if "binary" not in kinds:
        same = term.kind == field.kind and term.field.cast_type == field.cast_type
        if same or "any" in kinds:
            return term.raw
        if field.kind in MOMENTS and term.kind in (*MOMENTS, "string"):
            return dialect.storable(
                Algebra(dialect, binding.occasion).as_kind(term, field.kind), field
            )
        if kinds <= {*NUMBERS, "boolean"}:
            return dialect.storable(term, field)
        text = cast(dialect.readable(term.raw, term.field), Text)
        if field.kind == "string" and field.declared_type != "enum":
            return text
        if field.kind == "json" and term.kind != "json":
            return dialect.typed(dialect.json_text(term.raw, term.field), field)
        if len(kinds) == 1 or (term.kind == "string" and field.kind in ("uuid", "other")):
            return dialect.typed(text, field)
    raise InvalidInput(
        f"{field.column} holds {NOUNS[field.kind]}, so it cannot take {describe(term)}"
    )


def changes(binding: Binding, assignments: list[Assignment], before: Row | None) -> Sql:
    """`{"field": {"from": ..., "to": ...}}`, joined as text so that constants cost nothing."""
    parts: list[Sql | str] = ["{"]
    for position, each in enumerate(assignments):
        old: Sql | str
        old = binding.dialect.json_text(*before.raw(each.name)) if before else "null"
        parts += [
            "," * bool(position),
            to_json(each.name),
            ':{"from":',
            old,
            ',"to":',
            each.json,
            "}",
        ]
    joined: list[Sql | str] = []
    for part in [*parts, "}"]:
        if isinstance(part, str) and joined and isinstance(joined[-1], str):
            joined[-1] += part
        else:
            joined.append(part)
    text: Sql = literal(joined[0])
    for part in joined[1:]:
        text = text.concat(literal(part) if isinstance(part, str) else part)
    return text
