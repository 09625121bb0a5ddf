"""What a schedule's statements are built from, and what they hand back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Table, func, literal, select

from outpost.domains.database import Database
from outpost.domains.environment import UnsetVariable
from outpost.domains.fields import MOMENTS, NUMBERS, Key, Sql
from outpost.domains.resources import Catalog, Row
from outpost.domains.variables import Occasion

MAX_PAGE_BYTES = 8 * 1024 * 1024


class Binding:
    """One run of one schedule, against the tables of `catalog`."""

    def __init__(self, catalog: Catalog, audit: Table, occasion: Occasion, run_id: str) -> None:
        self.catalog = catalog
        self.domain = catalog.domain
        self.dialect = catalog.dialect
        self.problems = catalog.problems
        self.audit = audit
        self.occasion = occasion
        self.run_id = run_id
        self.schedule = self.domain.full_name(occasion.schedule)

    @property
    def database(self) -> Database:
        assert self.catalog.database, "a binding without a database is only for checking"
        return self.catalog.database

    @contextmanager
    def setting(self, *where: str | int) -> Iterator[None]:
        """Around the use of a setting. A check passes where its variable is not set."""
        with self.problems.at(*where), suppress(*([] if self.catalog.strict else [UnsetVariable])):
            yield


class Rejected(Exception):
    """These records fail, each for its cause. The others of the batch may be tried again."""

    def __init__(self, causes: dict[Key, str]) -> None:
        self.causes = causes


@dataclass
class Effects:
    """What an action leaves to be done with, once its statements have held."""

    warnings: dict[str, None] = field(default_factory=dict)
    rows: list[Sequence[Any]] = field(default_factory=list)

    def add(self, other: "Effects") -> None:
        self.warnings |= other.warnings
        self.rows += other.rows


class Reader:
    """Fetches some fields of the chosen records, as they are stored."""

    def __init__(self, binding: Binding, row: Row, names: Iterable[str]) -> None:
        self._binding = binding
        self.names = list(dict.fromkeys(names))
        found = [row.raw(name) for name in self.names]
        self.fields = [each for _, each in found]
        columns = [row.key_value, *(binding.dialect.readable(*each) for each in found)]
        labelled = (column.label(f"c{n}") for n, column in enumerate(columns))
        self._query = select(*labelled).select_from(row.table).where(row.chosen)
        size: Sql = literal(0)
        for column, each in zip(columns[1:], self.fields, strict=True):
            if each.stored not in (*NUMBERS, *MOMENTS, "boolean", "uuid"):
                size += func.coalesce(func.length(column), 0)
        self._size = select(func.sum(size)).select_from(row.table).where(row.chosen)

    def fit(self, keys: Sequence[Key]) -> Sequence[Key]:
        while len(keys) > 1:
            size = self._binding.database.execute(self._size, keys).scalar() or 0
            if size <= MAX_PAGE_BYTES:
                break
            keys = keys[: max(len(keys) * MAX_PAGE_BYTES // int(size), 1)]
        return keys

    def read(self, keys: Sequence[Key]) -> dict[Key, Sequence[Any]]:
        if not self.names:
            return dict.fromkeys(keys, ())
        return {row[0]: row[1:] for row in self._binding.database.fetch(self._query, keys)}
