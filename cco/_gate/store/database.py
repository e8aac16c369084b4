"""Connecting to SQLite or PostgreSQL, and taking turns there."""

import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa

from cco._checks import quote
from cco._extras import require
from cco._files import OWNER_ONLY
from cco._gate.store.tables import TABLES
from cco._gate.verdict import StoreError
from cco._secrets import masked

PATIENCE = 20  # seconds to wait for a turn, or for a server

_CREATION_LOCK = 0x63636F  # any number that all our processes agree on
_SMALLEST_PAGE = 512
_JOURNAL_WAIT = 1000  # milliseconds for readers to leave SQLite's journal
_CONNECTION_STRING = re.compile(r"^postgres(?:ql)?(?:\+\w+)?:|(?:^| )(?:dbname|password)=")


class Database:
    """`name` says where it is, without any password."""

    def __init__(self, place: str | os.PathLike[str], create: bool) -> None:
        url = _url(place)
        self._process = os.getpid()
        self._spare: list[sa.Connection] = []  # SQLite's: the pool takes longer than a query
        self._file: Path | None = None
        self._identity: tuple[int, int] | None = None
        self.is_file = url.get_backend_name() == "sqlite"
        if self.is_file:
            self.name, self._file = masked(str(url.database)), Path(str(url.database)).absolute()
            if not (create or self._file.is_file()):
                raise StoreError(f"there is no store at {self.name}")
            if not self._file.parent.is_dir():
                raise StoreError(f"cannot open {self.name}: its folder does not exist")
            try:  # SQLite gives its journal the same permissions
                with suppress(FileExistsError):
                    self._file.touch(OWNER_ONLY, exist_ok=False)
            except OSError as error:
                raise StoreError(f"cannot create {self.name}: {error.strerror}") from None
            self._engine = _sqlite(self._file)
        else:
            self.name = url.set(query={}).render_as_string(hide_password=True)
            self._engine = _postgres(url.set(drivername="postgresql+psycopg"))

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """What is not committed by the end is rolled back."""
        if os.getpid() != self._process:  # a forked process must not use its parent's connections
            self._engine.dispose(close=False)
            self._process, self._spare = os.getpid(), []
        self.check_file()
        try:
            connection = self._spare.pop()
        except IndexError:
            connection = self._engine.connect()
        try:
            yield connection
            connection.rollback()
        except BaseException:
            connection.close()
            raise
        if self.is_file and not self._spare:
            self._spare.append(connection)
        else:
            connection.close()

    def begin(self, connection: sa.Connection, write: bool, creating: bool = False) -> None:
        """PostgreSQL's writers take turns by locking the store's first row instead."""
        if self._file is not None:
            if not connection.in_transaction():
                connection.begin()  # or SQLAlchemy would not commit what it did not run
            driver(connection).execute("BEGIN IMMEDIATE" if write else "BEGIN")
        elif creating:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))

    def prepare(self, connection: sa.Connection) -> None:
        """Make a SQLite file ready for our tables, unless it is another application's."""
        if self._file is None:
            return
        if others := _other_tables(connection):
            raise StoreError(
                f"{self.name} is another application's database, with the table "
                f"{quote(others[0])}; give the gate a file of its own"
            )
        self._make_private()
        deadline = time.monotonic() + PATIENCE
        while True:  # let readers and a writer work at once; SQLite does not wait its turn for this
            try:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                return
            except sa.exc.OperationalError as error:
                busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def empty_journal(self, connection: sa.Connection, wait: bool) -> bool:
        """Says whether it could."""
        connection.exec_driver_sql(f"PRAGMA busy_timeout={_JOURNAL_WAIT if wait else 0}").close()
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={1000 * PATIENCE}").close()

    def compact(self, connection: sa.Connection) -> None:
        """Not a file of version 1 that an application shares, whose rows it could renumber."""
        if self._file is not None and not _other_tables(connection):
            connection.exec_driver_sql("VACUUM")

    def tidy_after_upgrade(self, connection: sa.Connection) -> None:
        """Version 1 left its file open to all, and repeated messages in it."""
        if self._file is not None and not _other_tables(connection):
            self._make_private()
            with suppress(sa.exc.OperationalError):  # it is busy, and works as it is
                self.compact(connection)

    def _make_private(self) -> None:
        """A group that can write to a store in use has workers among it, and keeps its rights."""
        file = Path(str(self._file)).resolve()
        status, mode = file.stat(), OWNER_ONLY
        if status.st_size and status.st_mode & stat.S_IWGRP:
            mode |= stat.S_IRGRP | stat.S_IWGRP
        for ending in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError, PermissionError):  # not there, or not ours
                Path(f"{file}{ending}").chmod(mode)

    def remember_file(self) -> None:
        if self._file is not None:
            status = self._file.stat()
            self._identity = status.st_dev, status.st_ino

    def check_file(self) -> None:
        """SQLite would go on writing to a file that is gone, where no restart could find it."""
        if self._file is None or self._identity is None:
            return
        try:
            status = self._file.stat()
        except OSError as error:
            raise StoreError(f"the store {self.name} is gone: {error.strerror}") from None
        whole = status.st_size > 0 and status.st_size % _SMALLEST_PAGE == 0
        if (status.st_dev, status.st_ino) != self._identity or not whole:
            raise StoreError(f"the store {self.name} was replaced or overwritten while in use")

    def close(self) -> None:
        is_ours, spare, self._spare = os.getpid() == self._process, self._spare, []
        for connection in spare if is_ours else ():
            connection.close()
        self._engine.dispose(close=is_ours)


def driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.dbapi_connection)


def _other_tables(connection: sa.Connection) -> list[str]:
    found = sa.inspect(connection)
    return sorted({*found.get_table_names(), *found.get_view_names()} - {*TABLES.tables})


def _url(place: object) -> sa.URL:
    if not isinstance(place, str | os.PathLike):
        raise ValueError(f"store must be a path, a URL or None, got {quote(place)}")
    text = os.fsdecode(place)
    if isinstance(place, str) and "://" in text:
        try:
            url = sa.make_url(text.replace("postgres://", "postgresql://", 1))
        except (sa.exc.ArgumentError, ValueError):  # not quoted: it may hold a password
            raise ValueError("store is no valid URL, as postgresql://user@host/name is") from None
        if "@" in f"{url.host}{url.database}" and url.get_backend_name() == "postgresql":
            raise ValueError("store is no valid URL: write an @ in its password as %40")
        if url.get_backend_name() == "postgresql":
            return url
        if url.get_backend_name() != "sqlite":
            raise ValueError(f"a store is in SQLite or PostgreSQL, not {quote(url.drivername)}")
        text = url.database or ""
    elif _CONNECTION_STRING.search(text):  # or it would become a file's name, password and all
        raise ValueError("store is neither a path nor a URL, as postgresql://user@host/name is")
    if text in ("", ":memory:"):
        raise ValueError(f"store must name a file, got {text!r}; store=None keeps it in memory")
    return sa.URL.create("sqlite", database=os.path.expanduser(text))


def _sqlite(file: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": PATIENCE, "isolation_level": None},  # `begin` says when
        pool_timeout=PATIENCE,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous=FULL")  # survive a power cut
        connection.execute("PRAGMA secure_delete=ON")  # overwrite what is erased

    return engine


def _postgres(url: sa.URL) -> sa.Engine:
    """Nothing is prepared or set for a session: behind a pooler, others get the same one."""
    require("psycopg", "postgres")
    waits = {"connect_timeout": PATIENCE // 2, "tcp_user_timeout": 1000 * PATIENCE}
    engine = sa.create_engine(
        url,
        connect_args={name: wait for name, wait in waits.items() if name not in url.query}
        | {"prepare_threshold": None},
        isolation_level="READ COMMITTED",  # so that a writer sees what the one before it did
        pool_pre_ping=True,
        hide_parameters=True,
        pool_timeout=PATIENCE,
    )

    @sa.event.listens_for(engine, "begin")
    def never_wait_for_ever(connection: sa.Connection) -> None:
        # The second frees the store from a machine that froze in its turn.
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = '{PATIENCE}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE * 3 // 4}s'"
        )

    return engine
