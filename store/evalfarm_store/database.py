"""Connections and transactions, on SQLite or PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from enum import IntEnum
from functools import cache
from select import POLLIN, poll
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session, select
from sqlmodel.sql.expression import Select

from evalfarm_schemas.errors import ConfigError, UnavailableError
from evalfarm_store.expressions import Clock, among
from evalfarm_store.table import Table

Row = TypeVar("Row", bound=Table)
Value = TypeVar("Value")
Values = Mapping[str, Any]

_BATCH = 5000
_SQLITE_WAIT_SECONDS = 60
_SHARED_WAIT = "2s"
# lock_not_available and deadlock_detected
_LOCK_STATES = ("55P03", "40P01")
_NOW = sa.select(Clock())


class Duty(IntEnum):
    """Work that only one process may do at a time."""

    MIGRATE = 0x65660001
    DISPATCH = 0x65660002
    COLLECT = 0x65660003
    SUPERSEDE = 0x65660004


class OutOfTurnError(Exception):
    """A shared transaction needs a lock that it has waited for too long, or that it could deadlock by taking now."""


class Transaction(Session):
    """A statement that runs for every trial is built once, with `bindparam`. Building it costs more than running it."""

    @property
    def dialect(self) -> str:
        return self.get_bind().dialect.name

    def now(self) -> float:
        """The database's clock, so that machines need not agree on the time. Read once a transaction."""
        if "now" not in self.info:
            self.info["now"] = time.time() if self.dialect == "sqlite" else self.connection().scalar(_NOW)
        return float(self.info["now"])

    def row(self, table: type[Row], key: str) -> Row | None:
        """As `get`, in half the time."""
        known: Any = self.identity_map.get(self.identity_key(table, key))
        return known or self.rows(table, [key]).get(key)

    def rows(self, table: type[Row], keys: Iterable[str], *, locking: bool = False) -> dict[str, Row]:
        wanted = list(set(keys))
        return dict(self.exec(_by_keys(table, locking=locking), params={"keys": wanted}).all()) if wanted else {}

    def lock(self, table: type[Row], key: str) -> Row | None:
        """The row as it is now, which no one else can change until this transaction ends."""
        if self.info.get("shared") and key not in self._locked(table):
            raise OutOfTurnError
        return self.lock_all(table, [key]).get(key)

    def lock_all(self, table: type[Row], keys: Collection[str]) -> dict[str, Row]:
        """In the order of their keys, with one statement."""
        held = self._locked(table)
        held |= self.rows(table, (key for key in keys if key not in held), locking=True)
        return {key: held[key] for key in keys if key in held}

    def take(self, duty: Duty, *, wait: bool = False) -> bool:
        """Whether this transaction alone now has the duty. SQLite has one writer anyway."""
        if self.dialect == "sqlite":
            return True
        lock = sa.func.pg_advisory_xact_lock if wait else sa.func.pg_try_advisory_xact_lock
        return bool(self.connection().scalar(sa.select(lock(duty.value)))) or wait

    def add_missing(self, rows: Sequence[Table]) -> None:
        """Inserts the rows that are not there yet, whoever else is inserting them."""
        if rows:
            self.flush()
            self.connection().execute(_if_missing(self.dialect, type(rows[0])), [row.columns() for row in rows])

    def _locked(self, table: type[Row]) -> dict[str, Row]:
        held: dict[str, Row] = self.info.setdefault(table, {})
        return held


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            address = sa.make_url("unknown://")
        self._writer: AbstractContextManager[Any] = nullcontext()
        if address.get_backend_name() == "sqlite":
            self.engine, self._autocommitting = _sqlite_engine(address), _sqlite_engine(address)
            sa.event.listen(self.engine, "begin", _begin_on_sqlite)
            # Threads queue here instead of sleeping in SQLite's busy handler.
            self._writer = threading.RLock()
            self._writing_engine: sa.Engine = self.engine.execution_options(writing=True)
            self._sharing_engine: sa.Engine = self._writing_engine
        elif address.get_backend_name() in ("postgresql", "postgres"):
            self.engine = self._writing_engine = _postgres_engine(address, pool_size=14)
            self._sharing_engine = _postgres_engine(address, lock_timeout=_SHARED_WAIT, pool_size=3)
            self._autocommitting = _postgres_engine(address, pool_size=8, isolation_level="AUTOCOMMIT")
        else:
            raise ConfigError("EVALFARM_DATABASE_URL should look like postgresql://USER:PASSWORD@HOST/DATABASE.")
        self.dialect = self.engine.dialect.name

    @contextmanager
    def read(self, *, snapshot: bool = False) -> Iterator[Transaction]:
        """With `snapshot`, every query sees the same moment, as it always does on SQLite."""
        engine = self.engine
        if snapshot and self.dialect != "sqlite":
            engine = engine.execution_options(isolation_level="REPEATABLE READ")
        with self._reachable(), Transaction(engine, expire_on_commit=False) as transaction:
            yield transaction

    @contextmanager
    def write(self, *, shared: bool = False) -> Iterator[Transaction]:
        """One that is `shared` by several requests takes its locks only with `lock_all`, and waits for none long."""
        engine = self._sharing_engine if shared else self._writing_engine
        with self._reachable(shared), self._writer, Transaction(engine, expire_on_commit=False) as transaction:
            transaction.info["shared"] = shared
            # Begun at once, so that the clock is read only after any wait for the writer's lock.
            transaction.connection()
            yield transaction
            transaction.commit()

    def at_once(self, statement: sa.Executable, values: Values | Sequence[Values]) -> Sequence[Any]:
        """The rows of one statement that is its own transaction, in one round trip and not three."""
        turn = self._writer if statement.is_dml else nullcontext()
        with self._reachable(), turn, self._autocommitting.connect() as connection:
            return connection.execute(statement, values).all()

    def close(self) -> None:
        for engine in (self.engine, self._sharing_engine, self._autocommitting):
            engine.dispose()

    @contextmanager
    def _reachable(self, shared: bool = False) -> Iterator[None]:
        try:
            yield
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError) as error:
            if shared and getattr(getattr(error, "orig", None), "sqlstate", None) in _LOCK_STATES:
                raise OutOfTurnError from error
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise UnavailableError(f"The database does not answer ({cause}). Check that it is up.") from error


def insert(dialect: str, table: type[Table]) -> sqlite.Insert | postgresql.Insert:
    """One that can say what happens on a conflict."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def batches(values: Iterable[Value], size: int = _BATCH) -> Iterator[list[Value]]:
    """A statement takes only so many parameters."""
    listed = list(values)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@cache
def _by_keys(table: type[Table], *, locking: bool) -> Select[str, Any]:
    (key,) = sa.inspect(table, raiseerr=True).primary_key
    query: Select[str, Any] = select(key, table).where(among(key, "keys"))
    if not locking:
        return query
    return query.order_by(key).with_for_update(key_share=True).execution_options(populate_existing=True)


@cache
def _if_missing(dialect: str, table: type[Table]) -> sa.Insert:
    return insert(dialect, table).on_conflict_do_nothing()


def _sqlite_engine(address: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        address, connect_args={"timeout": _SQLITE_WAIT_SECONDS}, max_overflow=-1, hide_parameters=True
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        _use_wal(connection)
        connection.executescript("PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
        connection.create_function("clock", 0, time.time)

    return engine


def _use_wal(connection: sqlite3.Connection) -> None:
    """For this change to a new file SQLite does not wait for a lock, as it does for any other."""
    deadline = time.monotonic() + _SQLITE_WAIT_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode=WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _begin_on_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads first and writes later fails at once if another wrote in between.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")


def _postgres_engine(address: sa.URL, lock_timeout: str | None = None, **options: Any) -> sa.Engine:
    engine = sa.create_engine(
        address.set(drivername="postgresql+psycopg"),
        # A connection that overflows is closed after one use, and a busy farm would do little but connect.
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={
            "connect_timeout": 5,
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "tcp_user_timeout": 30_000,
        },
        **options,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        # A frozen replica must not hold its locks for ever.
        connection.execute("SET idle_in_transaction_session_timeout = '60s'")
        if lock_timeout:
            connection.execute(f"SET lock_timeout = '{lock_timeout}'")
        connection.commit()

    @sa.event.listens_for(engine, "checkout")
    def check(connection: Any, *_: Any) -> None:
        # An idle connection has something to read only if the server has closed it. A ping would cost a round trip.
        watcher = poll()
        watcher.register(connection.fileno(), POLLIN)
        if watcher.poll(0):
            raise sa.exc.DisconnectionError

    return engine
