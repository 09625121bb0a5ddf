"""One connection to a domain's database, and its transactions."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    CursorResult,
    Executable,
    NullPool,
    Table,
    create_engine,
    make_url,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from outpost.domains import sqlite
from outpost.domains.dialect import KEYS, Dialect
from outpost.domains.domain import Domain
from outpost.domains.environment import expand
from outpost.domains.fields import Key
from outpost.domains.postgresql import Postgresql
from outpost.model.errors import InvalidInput, OutpostError
from outpost.model.passwords import hide_passwords, redact

T = TypeVar("T")

_RECONNECTIONS = 3


class DatabaseUnavailable(OutpostError):
    """The database cannot be reached."""


class DatabaseFailure(OutpostError):
    """The database refused a statement, for a reason that is not one record's."""


class SpoiledTransaction(DatabaseFailure):
    """Some record cost the whole transaction: a deferred constraint, or a trigger's rollback."""


def cause_of(error: DBAPIError) -> str:
    """The driver's first line. The later ones may quote a whole row."""
    return hide_passwords(str(error.orig).strip().partition("\n")[0])


def database_url(domain: Domain) -> URL:
    if domain.spec.database is None:
        return URL.create("sqlite", database=str(domain.home / f"{domain.spec.name}.sqlite"))
    text = expand(domain.spec.database).strip()
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            path = domain.folder / Path(url.database or "").expanduser()
            return URL.create("sqlite", database=str(path))
    # In a form that is not known, a password could be anywhere.
    start = re.split(r"[^\w+./-]", text, maxsplit=1)[0]
    raise InvalidInput(
        f'"{start:.60}{"..." * (start != text)}" is not a database URL. Write sqlite:///FILE or '
        "postgresql://USER:PASSWORD@HOST/NAME, with the password percent-encoded"
    )


class Database:
    """Transactions are begun and ended here in SQL, since each dialect starts them its own way."""

    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        self.connection = connection
        self.dialect = dialect
        self.rehearsing = False
        # Raises when the job should stop. Called before each transaction.
        self.checkpoint: Callable[[], None] = lambda: None

    def execute(
        self, statement: Executable, keys: Sequence[Key] | None = None
    ) -> CursorResult[Any]:
        parameters = None if keys is None else {KEYS: self.dialect.pack(keys)}
        return self.connection.execute(statement, parameters)

    def fetch(self, query: Executable, keys: Sequence[Key] | None = None) -> list[Any]:
        """The rows as the driver's own tuples, which cost a fraction of SQLAlchemy's."""
        with self.execute(query, keys) as result:
            try:
                return list(result.cursor.fetchall())
            except sqlite3.Error as error:
                # SQLite does a query's work as its rows are fetched.
                raise DBAPIError.instance(None, None, error, sqlite3.Error) from None

    def read(self, work: Callable[[], T]) -> T:
        return self._transact(work, None)

    def write(self, lock: str, work: Callable[[], T], urgent: bool = False) -> T:
        """`work` may be called again: after a wait for a lock, or a commit of unknown fate.

        `urgent` work is tried once even if the job should stop.
        """
        return self._transact(work, lock, urgent)

    def _transact(self, work: Callable[[], T], lock: str | None, urgent: bool = False) -> T:
        if self.rehearsing:
            return work()
        losses = 0
        while True:
            if not urgent:
                self.checkpoint()
            urgent = False
            try:
                with self._transaction("COMMIT", lock):
                    return work()
            except DBAPIError as error:
                if self.dialect.is_busy(error):
                    time.sleep(0.05)
                elif error.connection_invalidated and (losses := losses + 1) <= _RECONNECTIONS:
                    self.connection.invalidate()
                    self.connection.rollback()
                elif self.dialect.blames_record(error):
                    raise SpoiledTransaction(cause_of(error)) from None
                else:
                    raise

    @contextmanager
    def _transaction(self, ending: str, lock: str | None) -> Iterator[None]:
        try:
            self.dialect.begin(self.connection, write=lock is not None)
            if lock is not None:
                self.dialect.lock(self.connection, lock)
            yield
            self.connection.exec_driver_sql(ending)
        except BaseException:
            if not self.connection.invalidated:
                with suppress(DBAPIError):
                    self.connection.exec_driver_sql("ROLLBACK")
            raise

    def note_growth(self, table: Table) -> None:
        """One of outpost's tables has gained many rows."""
        self.read(lambda: self.dialect.note_growth(self.connection, table))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.connection.exec_driver_sql("SAVEPOINT outpost")
        try:
            yield
        except Exception as error:
            if isinstance(error, DBAPIError) and not self.dialect.blames_record(error):
                raise
            try:
                self.connection.exec_driver_sql("ROLLBACK TO outpost")
            except DBAPIError as failure:
                if failure.connection_invalidated or not isinstance(error, DBAPIError):
                    raise
                raise SpoiledTransaction(cause_of(error)) from None
            self.connection.exec_driver_sql("RELEASE outpost")
            raise
        self.connection.exec_driver_sql("RELEASE outpost")

    @contextmanager
    def rehearsal(self, lock: str) -> Iterator[None]:
        """Everything inside is one transaction, which is rolled back."""
        with self._transaction("ROLLBACK", lock):
            self.rehearsing = True
            try:
                yield
            finally:
                self.rehearsing = False


@contextmanager
def open_database(domain: Domain, create: bool = False) -> Iterator[Database]:
    """Nothing is pooled, so a connection never crosses a fork."""
    problems = domain.problems()
    with problems.at("database"):
        url = database_url(domain)
    problems.raise_any()
    shown = redact(str(url.set(drivername=url.get_backend_name())))
    dialect: Dialect
    options: dict[str, Any]
    if url.drivername == "sqlite":
        if sqlite3.sqlite_version_info < (3, 35):
            raise DatabaseUnavailable(
                f"this Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or later"
            )
        path = Path(url.database or "")
        if not path.exists():
            _require_creatable(domain, path, create)
            _create_sqlite(path, private=domain.spec.database is None)
        dialect, options = sqlite.Sqlite(), {"creator": lambda: sqlite.connect(str(path))}
    else:
        timeout = {} if "connect_timeout" in url.query else {"connect_timeout": 10}
        dialect, options = Postgresql(), {"connect_args": {"prepare_threshold": None, **timeout}}
        options["use_native_hstore"] = False
    try:
        engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT", **options)
        connection = engine.connect()
    except ImportError:
        raise DatabaseUnavailable(
            "PostgreSQL needs its driver: pip install 'psycopg[binary]<3.2'"
        ) from None
    except DBAPIError as error:
        raise DatabaseUnavailable(f"cannot reach {shown}: {cause_of(error)}") from None
    try:
        with connection:
            yield Database(connection, dialect)
    except DBAPIError as error:
        raise DatabaseFailure(f"{shown}: {cause_of(error)}") from None


def _require_creatable(domain: Domain, path: Path, create: bool) -> None:
    """A file that relies on tables of the application's own must have the path wrong."""
    remedy = f'Run "outpost domain init {domain.file}"'
    if domain.spec.database is not None:
        check = f'Check "database", which is relative to {domain.folder}'
        if all(each.declared for each in domain.spec.resources.values()):
            remedy = f"{check}. If it is meant to be new, r{remedy[1:]}"
        else:
            remedy, create = check, False
    if not create:
        raise DatabaseUnavailable(f"the database {path} does not exist. {remedy}")


def _create_sqlite(path: Path, private: bool) -> None:
    try:
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
            if private:
                path.with_name(".gitignore").write_text("*\n")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    except (OSError, sqlite3.Error) as error:
        raise DatabaseUnavailable(f"cannot create the database {path}: {error}") from None
