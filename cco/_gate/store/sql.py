"""A gate's store in SQLite or PostgreSQL. The format is described in docs/reference/formats.md."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy as sa

from cco._gate.store import migration, statements, tables
from cco._gate.store.database import PATIENCE, Database
from cco._gate.store.records import Entry, StoreHeader, Transaction, reporting_damage
from cco._gate.store.sql_transaction import SqlTransaction, Written, first_entry, read_head
from cco._gate.store.statements import Statement
from cco._gate.store.tables import HEAD, STATE, as_text
from cco._gate.verdict import StoreError
from cco._secrets import masked


class SqlStore:
    """One of an earlier format is upgraded by the first write, which shuts older workers out.

    Until then, reads go to an upgraded copy.
    """

    lasts = True

    def __init__(self, place: str | os.PathLike[str], create: bool) -> None:
        self._database = Database(place, create)
        self._turn = threading.Lock()  # threads queue here, more fairly than SQLite would let them
        self._process = os.getpid()
        self._is_old = False
        self._unwiped = False
        self._written: Written = {}
        self._copy: SqlStore | None = None
        self._closing = ExitStack()
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise
        self._unwiped = create  # a process may have died between erasing and wiping

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Transaction]:
        if self._is_old and not write:
            with self._upgraded_copy().transaction(write=False) as copy:
                yield copy
            return
        with self._taking_turns() if write else nullcontext(), self._connection() as connection:
            if self._is_old:
                self._upgrade(connection)
            self._database.begin(connection, write)
            transaction = SqlTransaction(connection, self._database.name, write, self._written)
            yield transaction
            if write:
                self._written = transaction.flush()
                connection.commit()
        if write and (transaction.erased or self._unwiped):
            self._wipe(wait=transaction.erased and not self._unwiped)

    def peek(self, key: str) -> Entry | None:
        with self._connection() as connection:
            return first_entry(connection, statements.LATEST, key, self._database.name)

    def compact(self) -> None:
        with self._taking_turns(), self._connection() as connection:
            self._database.compact(connection)
        self._wipe(wait=True)

    def close(self) -> None:
        if self._unwiped:
            self._wipe(wait=False)
        self._closing.close()
        self._database.close()

    def _wipe(self, wait: bool) -> None:
        """Empty SQLite's journal. If a long read holds that up, each later write tries again."""
        if not self._database.is_file:
            return
        self._unwiped = True
        with suppress(StoreError), self._connection() as connection:  # the change itself is stored
            self._unwiped = not self._database.empty_journal(connection, wait)

    def _open(self, create: bool) -> None:
        with self._connection() as connection:
            if not sa.inspect(connection).has_table(STATE.name):
                if not create:
                    raise StoreError(f"{self._database.name} holds no gate's store")
                self._create(connection)
            self._is_old = migration.is_old(self._head(connection, statements.GET))
        self._database.remember_file()

    def _create(self, connection: sa.Connection) -> None:
        self._database.prepare(connection)
        self._database.begin(connection, write=True, creating=True)
        if not sa.inspect(connection).has_table(STATE.name):
            tables.TABLES.create_all(connection, checkfirst=False)
            statements.INSERT.run(connection, key=HEAD, value=as_text(StoreHeader()))
        connection.commit()

    def _head(self, connection: sa.Connection, query: Statement) -> dict[str, Any]:
        return read_head(connection, query, self._database.name)

    def _upgrade(self, connection: sa.Connection) -> None:
        self._database.begin(connection, write=True)
        head = self._head(connection, statements.GET_AND_LOCK)
        if migration.is_old(head):  # or another was quicker
            migration.upgrade_tables(connection, head)
            self._upgrade_rows(connection, head)
            if head["version"] < 3:
                self._database.tidy_after_upgrade(connection)
        connection.commit()
        self._is_old = False

    def _upgraded_copy(self) -> "SqlStore":
        if self._copy is None:
            folder = self._closing.enter_context(TemporaryDirectory(prefix="cco-"))
            copy = self._closing.enter_context(closing(SqlStore(Path(folder, "copy.db"), True)))
            with self._connection() as source, copy._connection() as target:
                self._database.begin(source, write=False)
                if not migration.is_old(head := self._head(source, statements.GET)):
                    self._is_old = False  # another has upgraded it meanwhile
                    return self
                copy._database.begin(target, write=True)
                migration.copy_rows(source, target, head)
                source.rollback()
                self._upgrade_rows(target, head)
            self._copy = copy
        return self._copy

    def _upgrade_rows(self, connection: sa.Connection, head: dict[str, Any]) -> None:
        with reporting_damage(self._database.name):
            items = migration.take_items(connection, head)
            transaction = SqlTransaction(connection, self._database.name, write=True)
            if head["version"] < 3:
                migration.Upgrade(transaction, head, items).run(connection)
            migration.fill_columns(connection, transaction.header)
        transaction.flush()
        connection.commit()

    @contextmanager
    def _taking_turns(self) -> Iterator[None]:
        if os.getpid() != self._process:  # a thread of the parent may have held it
            self._turn, self._process = threading.Lock(), os.getpid()
        if not self._turn.acquire(timeout=2 * PATIENCE):
            raise StoreError(f"cannot use the store {self._database.name}: it stayed busy")
        try:
            yield
        finally:
            self._turn.release()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self._database.connect() as connection:
                yield connection
        except (sa.exc.SQLAlchemyError, sqlite3.Error) as error:
            # SQLAlchemy's own text would quote the call's arguments.
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise StoreError(
                f"cannot use the store {self._database.name}: {masked(cause)}"
            ) from None
