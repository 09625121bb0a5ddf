"""Expressions as SQL with bound parameters. Nothing evaluates one in Python.

A condition is true exactly when its expression is. Otherwise it is false or NULL, which WHERE
and CASE treat alike, so only negation has to tell the database that logic has two values.
"""

import re
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    and_,
    case,
    exists,
    false,
    func,
    or_,
    select,
)

from outpost.domains.algebra import Algebra, describe, negated
from outpost.domains.expression import (
    CONSTANTS,
    RECORD,
    Node,
    conjuncts,
    link,
    parse_expression,
    subqueries,
)
from outpost.domains.fields import NUMBERS, Sql, Term
from outpost.domains.problems import AlreadyReported
from outpost.domains.resources import Row
from outpost.domains.variables import Occasion
from outpost.model.errors import InvalidInput

_CONDITIONS = ("either", "both", "negation", "compare", "among")


@dataclass(frozen=True)
class Reading:
    """An expression looks at other rows of `table`: those that meet every one of `links`."""

    table: str
    links: list[tuple[str, str]]


class Compiler:
    """For one record's row. `readings` gathers what its expressions depend on."""

    def __init__(self, row: Row, occasion: Occasion, retention: Term | None = None) -> None:
        self.algebra = Algebra(row.catalog.dialect, occasion)
        self.readings: list[Reading] = []
        # The record's fields that were guessed about, each with the condition for a guess.
        self.dates: dict[int, tuple[Sql, Term]] = {}
        self._record = row
        self._now = self.algebra.constant(occasion.now)
        self._retention = retention
        self._mistakes: list[str] = []

    def compile(self, text: str, guess: bool | None = None) -> Sql:
        """`guess` is the answer where it hangs on an unreadable date, which else is null."""
        self._mistakes = []
        condition = self._guessed(parse_expression(text), guess)
        if self._mistakes:
            raise InvalidInput(*self._mistakes)
        return condition

    def _guessed(self, node: Node, guess: bool | None) -> Sql:
        if guess is None:
            return self._condition(node, self._record)
        if node.data in ("either", "both"):
            conditions = [self._guessed(part, guess) for part in node.children]
            return or_(*conditions) if node.data == "either" else and_(*conditions)
        if node.data == "negation":
            return negated(self._guessed(node.children[0], not guess))
        self.algebra.dates.clear()
        condition = self._condition(node, self._record)
        if any(subqueries(node)) or not self.algebra.dates:
            return condition
        dates = {id(each.raw): (self.algebra.unreadable(each), each) for each in self.algebra.dates}
        self.dates |= dates
        unreadable = or_(*(wrong for wrong, _ in dates.values()))
        return or_(condition, unreadable) if guess else and_(condition, negated(unreadable))

    def _condition(self, node: Node, row: Row) -> Sql:
        parts = node.children
        try:
            if node.data in ("either", "both"):
                conditions = [self._condition(part, row) for part in parts]
                return or_(*conditions) if node.data == "either" else and_(*conditions)
            if node.data == "negation":
                return negated(self._condition(parts[0], row))
            if node.data == "compare":
                left, right = self._value(parts[0], row), self._value(parts[2], row)
                return self.algebra.compare(left, str(parts[1]), right)
            if node.data == "among":
                left, *items = (self._value(part, row) for part in parts)
                return self.algebra.among(left, items)
            if node.data == "call" and parts[0] == "exists":
                return self._exists(node, row)
            term = self._value(node, row)
            if term.kind not in ("boolean", "integer", "any", "null"):
                raise InvalidInput(
                    f"{describe(term)} is not a condition. Compare it with something"
                )
            return false() if term.kind == "null" else term.sql != 0
        except AlreadyReported:
            return false()
        except InvalidInput as error:
            self._mistakes += error.args
            return false()

    def _value(self, node: Node, row: Row) -> Term:
        parts: list[Any] = node.children
        constant = self.algebra.constant
        if node.data in _CONDITIONS or (node.data == "call" and parts[0] == "exists"):
            return Term(case((self._condition(node, row), 1), else_=0), "boolean", nullable=False)
        if node.data == "number":
            return constant(float(parts[0]) if "." in parts[0] else int(parts[0]))
        if node.data == "string":
            return constant(re.sub(r"""\\(['"\\])""", r"\1", parts[0][1:-1]))
        if node.data == "name":
            if not row.resource.has(parts[0]) and parts[0].lower() in CONSTANTS:
                return constant(CONSTANTS[parts[0].lower()])
            if parts[0] == "retentionDays" and not row.resource.has(parts[0]):
                return self._retention_days(row)
            return row.term(str(parts[0]))
        if node.data == "variable":
            return self._record.term(parts[0].removeprefix(RECORD))
        if node.data == "minus":
            term = self._value(parts[1], row)
            if term.kind in NUMBERS and term.constant is not None:
                return constant(-term.constant)
            return self.algebra.calculate(constant(0), "-", term)
        if node.data == "arithmetic":
            left, right = self._value(parts[0], row), self._value(parts[2], row)
            return self.algebra.calculate(left, str(parts[1]), right)
        return self._call(node, row)

    def _call(self, node: Node, row: Row) -> Term:
        name, today = node.children[0], self.algebra.as_kind(self._now, "date")
        if name in ("now", "today"):
            return self._now if name == "now" else today
        if name == "count":
            inner, parts = self._inner(node, row)
            query = select(func.count()).select_from(inner.table).correlate_except(inner.table)
            query = query.where(*(self._condition(part, inner) for part in parts))
            return Term(query.scalar_subquery(), "integer", nullable=False)
        if (term := self._value(node.children[1], row)).kind == "null":
            return term
        day = self.algebra.as_kind(term, "date")
        return self.algebra.days_between(*((day, today) if name == "daysOld" else (today, day)))

    def _retention_days(self, row: Row) -> Term:
        if row is self._record and self._retention:
            return self._retention
        days = row.resource.spec.retention_days
        days = row.catalog.domain.spec.retention_days if days is None else days
        if days is None:
            raise InvalidInput("retentionDays is not set. Add it to the domain or to the resource")
        return self.algebra.constant(days)

    def _inner(self, node: Node, row: Row) -> tuple[Row, list[Node]]:
        inner = row.another(str(node.children[1].children[0]))
        parts = conjuncts(next(iter(node.children[2:]), None))
        self.readings.append(Reading(inner.resource.table_name, [*filter(None, map(link, parts))]))
        return inner, parts

    def _exists(self, node: Node, row: Row) -> Sql:
        inner, parts = self._inner(node, row)

        def some(*conditions: Sql) -> Sql:
            query = exists().select_from(inner.table).where(*conditions)
            return query.correlate_except(inner.table)

        joining = next((part for part in parts if link(part)), None)
        rest = [self._condition(part, inner) for part in parts if part is not joining]
        if joining is None or not (names := link(joining)):
            return some(*rest)
        # A plain "=", apart from the case of two nulls, lets the database hash or use an index.
        own, outer = self.algebra.alike(inner.term(names[0]), self._record.term(names[1]), "==")
        correlated = any(any(part.find_data("variable")) for part in parts if part is not joining)
        indexed = own.field and own.field.indexed and own.sql is own.raw
        if inner.catalog.dialect.rescans and not indexed and not correlated:
            values = select(own.sql).select_from(inner.table).where(*rest)
            found: Sql = outer.sql.in_(values.correlate_except(inner.table))
        else:
            found = some(own.sql == outer.sql, *rest)
        if own.nullable and outer.nullable:
            return or_(found, and_(outer.sql.is_(None), some(own.sql.is_(None), *rest)))
        return found
