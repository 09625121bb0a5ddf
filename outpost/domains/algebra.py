"""Comparisons and sums of terms, with the same answers on each database."""

import operator
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Double,
    Exists,
    Grouping,
    Text,
    and_,
    case,
    cast,
    false,
    func,
    literal,
    literal_column,
    null,
    or_,
    true,
)

from outpost.domains.dialect import Dialect
from outpost.domains.fields import MOMENTS, NUMBERS, Sql, Term
from outpost.domains.moments import as_day, as_instant
from outpost.domains.values import NOUNS, coerce, read_moment
from outpost.domains.variables import Occasion
from outpost.model.errors import InvalidInput

_ORDERINGS: dict[str, Callable[[Sql, Sql], Sql]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}
_NULL = Term(null(), "null")
_MAX_SHIFT = 100_000
_PER_DAY = {"date": 1, "datetime": 86_400_000_000}


def negated(condition: Sql) -> Sql:
    if isinstance(condition, Exists):
        return ~condition
    return Grouping(condition).op("IS NOT", is_comparison=True)(literal_column("TRUE"))


def holds_no_date(date: Term) -> Sql:
    """Whether a field that is read as a date is filled with something else."""
    assert date.raw is not None
    return and_(date.sql.is_(None), func.trim(cast(date.raw, Text)) != "")


def _real(sql: Sql) -> Sql:
    """Arithmetic is in doubles, which the two databases compute alike."""
    return cast(sql, Double)


def describe(term: Term) -> str:
    name = term.field.column if term.field else repr(term.constant)[:40]
    return f"{name} ({NOUNS[term.kind]})" if term.field or term.constant else NOUNS[term.kind]


class Algebra:
    def __init__(self, dialect: Dialect, occasion: Occasion) -> None:
        self.dialect = dialect
        self.zone = occasion.zone
        # The fields that have been read as dates.
        self.dates: list[Term] = []

    def constant(self, value: Any) -> Term:
        if value is None:
            return _NULL
        if isinstance(value, datetime):
            sql, kind = self.dialect.instant(value), "datetime"
        elif isinstance(value, date):
            sql, kind = self.dialect.day(value), "date"
        elif isinstance(value, int):
            sql = literal(int(value), BigInteger)
            kind = "boolean" if isinstance(value, bool) else "integer"
        else:
            sql, kind = literal(value), "string" if isinstance(value, str) else "number"
        return Term(sql, kind, nullable=False, constant=value)

    def moment(self, term: Term) -> Term:
        if isinstance(term.constant, str):
            return self.constant(read_moment(term.constant))
        if term.kind in ("string", "any"):
            sql = self.dialect.text_instant(term.sql, self.zone)
            term = replace(term, sql=sql, kind="datetime", nullable=True)
        elif term.kind not in MOMENTS:
            raise InvalidInput(f"{describe(term)} is not a date. Use a date or a timestamp")
        if term.field and not any(each.raw is term.raw for each in self.dates):
            self.dates.append(term)
        return term

    def unreadable(self, date: Term) -> Sql:
        """Like `holds_no_date`, at almost no cost where the column has a date type."""
        assert date.field and date.raw is not None
        typed = date.field.stored in MOMENTS
        return and_(self.dialect.suspect(date.raw) if typed else true(), holds_no_date(date))

    def as_kind(self, term: Term, kind: str) -> Term:
        """A moment as a local date or as an instant."""
        if (term := self.moment(term)).kind == kind:
            return term
        if term.constant is not None:
            return self.constant(
                (as_day if kind == "date" else as_instant)(term.constant, self.zone)
            )
        convert = self.dialect.local_day if kind == "date" else self.dialect.midnight
        return Term(convert(term.sql, self.zone), kind)

    def compare(self, left: Term, comparator: str, right: Term) -> Sql:
        if comparator == "!=":
            return negated(self.compare(left, "==", right))
        if left.kind == "null" or (left.constant is not None and right.constant is None):
            left, comparator, right = right, _MIRRORED[comparator], left
        if "null" in (left.kind, right.kind):
            if comparator != "==":
                return false()
            other = right if left.kind == "null" else left
            other = self.moment(other) if other.kind in MOMENTS else other
            return true() if other.kind == "null" else other.sql.is_(None)
        if left.kind == "date" and isinstance(right.constant, datetime):
            # Compared as days, so that an index on the column serves.
            day = self.as_kind(right, "date")
            if as_instant(day.constant, self.zone) != right.constant:
                if comparator == "==":
                    return false()
                comparator = "<=" if "<" in comparator else ">"
            right = day
        left, right = self.alike(left, right, comparator)
        bounds = self.dialect.bounds(left, comparator, right.constant)
        if comparator in _ORDERINGS:
            sql = left.sql
            if left.kind == "string":
                sql = Grouping(sql).collate(self.dialect.code_points)
            return and_(*bounds, _ORDERINGS[comparator](sql, right.sql))
        if left.nullable and right.nullable:
            return left.sql.is_not_distinct_from(right.sql)
        return and_(*bounds, left.sql == right.sql)

    def alike(self, left: Term, right: Term, comparator: str) -> tuple[Term, Term]:
        kinds = {left.kind, right.kind}
        if kinds & {*MOMENTS} and kinds <= {*MOMENTS, "string", "any"}:
            left, right = self.moment(left), self.moment(right)
            if left.kind == right.kind:
                return left, right
            return self.as_kind(left, "datetime"), self.as_kind(right, "datetime")
        if left.kind == "uuid" and left.field and isinstance(right.constant, str):
            uuid: Sql = literal(coerce(right.constant, left.field, self.zone))
            return left, replace(right, sql=self.dialect.typed(uuid, left.field))
        if "any" in kinds or kinds <= {*NUMBERS, "boolean"} or kinds in ({"string"}, {"uuid"}):
            return left, right
        # Keys of different types, as in a history event's record_id, match by their text.
        keys = kinds <= {"string", "integer", "uuid"} and left.field and right.field
        if (keys and comparator == "==") or kinds <= {"string", "other"}:
            return self._text(left), self._text(right)
        raise InvalidInput(
            f"{describe(left)} cannot be compared with {describe(right)}. "
            "Text needs quotes, and numbers, true and false have none"
        )

    def _text(self, term: Term) -> Term:
        if term.kind == "string":
            return term
        return Term(cast(term.sql, Text), "string", term.nullable)

    def among(self, left: Term, items: list[Term]) -> Sql:
        listed, others = [], []
        for item in items:
            if left.kind in ("string", *NUMBERS) and isinstance(item.constant, str | int | float):
                listed.append(self.alike(left, item, "==")[1].sql)
            else:
                others.append(self.compare(left, "==", item))
        return or_(false(), *([left.sql.in_(listed)] if listed else []), *others)

    def days_between(self, start: Term, end: Term) -> Term:
        start, end = self.moment(start), self.moment(end)
        kind = start.kind if start.kind == end.kind else "datetime"
        first, last = (_real(self.dialect.count_of(self.as_kind(it, kind))) for it in (start, end))
        return Term(last.op("-")(first).op("/")(_real(literal(_PER_DAY[kind]))), "number")

    def calculate(self, left: Term, sign: str, right: Term) -> Term:
        if "null" in (left.kind, right.kind):
            return _NULL
        if right.kind in MOMENTS and sign == "+":
            left, right = right, left
        if right.kind in MOMENTS and sign == "-":
            return self.days_between(right, left)
        numbers = (*NUMBERS, "any")
        if left.kind in MOMENTS and right.kind in numbers and sign in "+-":
            left = self.moment(left)
            unit = _real(literal(_PER_DAY[left.kind] * int(f"{sign}1"), BigInteger))
            days = _real(right.sql)
            # One record's absurd number must not put the whole query out of a date's range.
            days = case((func.abs(days) <= _MAX_SHIFT, days))
            return Term(self.dialect.shifted(left, days.op("*")(unit)), left.kind)
        if left.kind not in numbers or right.kind not in numbers:
            raise InvalidInput(
                f'"{sign}" does not apply to {describe(left)} and {describe(right)}. '
                "Use numbers, or add days to a date"
            )
        second = func.nullif(_real(right.sql), 0) if sign == "/" else _real(right.sql)
        return Term(_real(left.sql).op(sign)(second), "number")
