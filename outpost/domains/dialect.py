"""What SQLite and PostgreSQL do differently. Everything else is written once, over this."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Table, func
from sqlalchemy.exc import DBAPIError

from outpost.domains.fields import Cascade, Field, Key, Sql, Term

# SQLAlchemy would take a parameter that is named like a column for that column's new value.
KEYS = "outpost_keys"


class Dialect(ABC):
    """Days and instants are in a form of the dialect's choice. Booleans are 1 and 0."""

    # The collation that orders text by code point.
    code_points: str
    # Whether a correlated EXISTS on a column without an index reads the table for every row.
    rescans: bool

    @abstractmethod
    def begin(self, connection: Connection, write: bool) -> None:
        ...

    @abstractmethod
    def lock(self, connection: Connection, name: str) -> None:
        """Shut out other writers that use this name, until the transaction ends."""

    @abstractmethod
    def is_busy(self, error: DBAPIError) -> bool:
        """Whether the transaction only met another one, and may simply be tried again."""

    @abstractmethod
    def blames_record(self, error: DBAPIError) -> bool:
        """Whether the statement might have succeeded for other records."""

    @abstractmethod
    def columns(self, connection: Connection, table: str) -> list[Field]:
        """Empty if there is no such table."""

    @abstractmethod
    def cascades(self, connection: Connection, table: str) -> list[Cascade]:
        ...

    @abstractmethod
    def insert(self, table: Table) -> Any:
        """An INSERT that offers ON CONFLICT."""

    @abstractmethod
    def insert_rows(
        self, connection: Connection, table: str, columns: Sequence[str], rows: Sequence[Any]
    ) -> None:
        """Many rows at once, with values as the driver takes them."""

    def note_growth(self, connection: Connection, table: Table) -> None:  # noqa: B027
        """One of outpost's tables has gained many rows."""

    def follow_keys(self, connection: Connection, table: str, key: Field) -> None:  # noqa: B027
        """Rows came with keys of their own. Make generated keys go on from the largest."""

    def pause(self) -> None:  # noqa: B027
        """Called between pages, to let the application write."""

    @abstractmethod
    def among(self, column: Sql, field: Field) -> Sql:
        """Whether the column is in the parameter `KEYS`, which `pack` makes."""

    @abstractmethod
    def pack(self, keys: Sequence[Key]) -> str:
        ...

    @abstractmethod
    def typed(self, value: Sql, field: Field) -> Sql:
        """The value, fit to be compared with that column."""

    @abstractmethod
    def readable(self, raw: Sql, field: Field) -> Sql:
        """The column as a number, text or bytes, with nothing lost."""

    @abstractmethod
    def comparable(self, raw: Sql, field: Field) -> Sql:
        """The column as `Term.sql`."""

    @abstractmethod
    def storable(self, term: Term, field: Field) -> Sql:
        """A term of the field's kind, as that column holds it."""

    @abstractmethod
    def stored_value(self, value: Any, field: Field) -> Any:
        """A date, instant or boolean, as a parameter for that column."""

    @abstractmethod
    def json_text(self, raw: Sql, field: Field) -> Sql:
        ...

    @abstractmethod
    def as_json(self, text: Sql) -> Sql:
        ...

    @abstractmethod
    def uuid_text(self) -> Sql:
        ...

    def new_uuid(self, field: Field) -> Sql:
        """Without hyphens if the column has room for the digits alone."""
        uuid = self.uuid_text()
        short = "(32)" in field.declared_type
        return self.typed(func.replace(uuid, "-", "") if short else uuid, field)

    def bounds(self, term: Term, comparator: str, constant: Any) -> list[Sql]:
        """Cheap conditions on the raw column that hold whenever the comparison does."""
        return []

    @abstractmethod
    def suspect(self, raw: Sql) -> Sql:
        """A cheap condition for a column of a date type to hold something else."""

    @abstractmethod
    def day(self, value: date) -> Sql:
        ...

    @abstractmethod
    def instant(self, value: datetime) -> Sql:
        ...

    @abstractmethod
    def text_instant(self, text: Sql, zone: ZoneInfo) -> Sql:
        """ISO text as an instant. A bare date is its midnight in `zone`."""

    @abstractmethod
    def midnight(self, day: Sql, zone: ZoneInfo) -> Sql:
        ...

    @abstractmethod
    def local_day(self, instant: Sql, zone: ZoneInfo) -> Sql:
        ...

    @abstractmethod
    def count_of(self, term: Term) -> Sql:
        """A day as whole days, or an instant as microseconds, since 1970."""

    @abstractmethod
    def shifted(self, term: Term, count: Sql) -> Sql:
        """A day moved by days, or an instant by microseconds. A fraction is dropped."""


def quoted(connection: Connection, names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(map(connection.dialect.identifier_preparer.quote_identifier, names))


def qualified(connection: Connection, table: str) -> str:
    """`name` or `schema.name`, quoted for a statement."""
    return quoted(connection, table.split("."), ".")
