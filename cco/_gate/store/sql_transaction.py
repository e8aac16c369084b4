"""The reads and writes of one transaction on a store in SQLite or PostgreSQL."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import sqlalchemy as sa

from cco._control.records import Stored
from cco._files import typed, unstamped
from cco._gate.risk_snapshot import Row
from cco._gate.store import statements, tables
from cco._gate.store.records import (
    KIND,
    VERSION,
    Entry,
    Filter,
    Item,
    StoreHeader,
    reporting_damage,
)
from cco._gate.store.statements import Statement
from cco._gate.store.tables import HEAD, MESSAGES, STATE, VERDICTS, M, S, V, as_text
from cco._gate.verdict import StoreError

# Built once, since building a statement takes longer than running it.
_NODES = sa.select(M.key, M.body).where(
    M.transcript == sa.bindparam("at"), M.key.in_(sa.bindparam("keys"))
)
_ADD_NODES = MESSAGES.insert()
_WAITING = sa.select(sa.func.count(), sa.func.min(V.waiting_since)).where(tables.IS_WAITING)
_MOST_KEYS = 900  # in one statement

# The items of the latest write, by their text. If the next finds that text, it need not parse it.
Written = dict[str | None, Any]


class SqlTransaction:
    def __init__(
        self, connection: sa.Connection, name: str, write: bool, written: Written | None = None
    ) -> None:
        self._connection, self.name = connection, name
        head = _text(connection, statements.GET_AND_LOCK if write else statements.GET, HEAD)
        self._written = written or {}
        self.header: StoreHeader = self._read(head, _header).copy()
        self._texts: dict[str, str | None] = {HEAD: head}  # as they stand in the database
        self._items: dict[str, Any] = {HEAD: self.header}
        self._changed = {HEAD}
        self.erased = False

    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        if key not in self._items:
            text = self._stored(key)
            self._items[key] = None if text is None else self._read(text, read)
        return cast(Item | None, self._items[key])

    def put(self, key: str, item: Any) -> None:
        self._items[key] = item
        self._changed.add(key)

    def drop(self, key: str) -> None:
        self.put(key, None)

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]:
        rows = self._connection.execute(
            sa.select(STATE).where(S.key.startswith(prefix, autoescape=True))
        )
        self._texts.update(found := {key: value for key, value in rows})
        return [item for key in found if (item := self.get(key, read)) is not None]

    def flush(self) -> Written:
        written: Written = {}
        for key in self._changed:
            item = self._items[key]
            text = None if item is None else as_text(item)
            if isinstance(item, StoreHeader | Stored):  # plain JSON is quick to parse anyway
                written[text] = item
            if text == (stored := self._stored(key)):
                continue
            if text is None:
                statements.DROP.run(self._connection, at=key)
            elif stored is None:
                statements.INSERT.run(self._connection, key=key, value=text)
            else:
                statements.CHANGE.run(self._connection, at=key, value=text)
        return written

    def find(self, id: str) -> Entry | None:
        return self._first(statements.FIND, id)

    def latest(self, key: str) -> Entry | None:
        return self._first(statements.LATEST, key)

    def latest_by_retry_key(self, retry_key: str) -> Entry | None:
        return self._first(statements.LATEST_TRY, retry_key)

    def in_episode(self, episode: str) -> list[Entry]:
        return self._entries(sa.select(VERDICTS).where(V.open_episode == episode))

    def add(self, entry: Entry) -> None:
        self.header.count_ask(entry)
        statements.ADD.run(self._connection, **tables.new_row(entry))

    def update(self, entry: Entry) -> None:
        statements.UPDATE.run(self._connection, at=entry.number, **tables.changing_columns(entry))
        self.erased |= entry.erased

    def recent(self, panel: str, count: int) -> list[Row]:
        return self._rows(panel, tables.IS_TYPICAL, V.number, count)

    def labelled(self, panel: str, count: int) -> list[Row]:
        return self._rows(panel, tables.IS_LABELLED, V.label_number, count)

    def labelled_after(self, panel: str, label_number: int, count: int) -> list[Entry]:
        query = sa.select(VERDICTS).where(
            V.panel == panel, tables.IS_LABELLED, V.label_number > label_number
        )
        return self._entries(query.order_by(V.label_number.desc()).limit(count))[::-1]

    def entries(
        self, count: int, awaiting: bool, names: Filter | None = None, past: Entry | None = None
    ) -> list[Entry]:
        conditions = _fitting(names or {}, tables.IS_AWAITING if awaiting else None)
        query = sa.select(VERDICTS).where(*conditions).limit(count)
        if not awaiting:
            query = query.where(V.number < past.number) if past else query
            return self._entries(query.order_by(V.number.desc()))[::-1]
        query = query.where(sa.tuple_(V.queue, V.number) > past.place) if past else query
        return self._entries(query.order_by(V.queue, V.number))

    def count_queued(self, names: Filter) -> int:
        query = sa.select(sa.func.count()).where(*_fitting(names, tables.IS_AWAITING))
        return int(self._connection.execute(query).scalar_one())

    def answered(self, count: int, names: Filter) -> list[Entry]:
        if "episode_name" in names:  # it has few enough to sort
            conditions = [*_fitting(names), (V.answered_at + 0).is_not(None)]
        else:
            conditions = _fitting(names, tables.IS_ANSWERED)
        query = sa.select(VERDICTS).where(*conditions)
        return self._entries(query.order_by(V.answered_at.desc()).limit(count))

    def waiting(self) -> tuple[int, float | None]:
        count, since = self._connection.execute(_WAITING).one()
        return count, since

    def entries_after(self, number: int, count: int) -> list[Entry]:
        query = sa.select(VERDICTS).where(V.number > number)
        return self._entries(query.order_by(V.number).limit(count))

    def nodes(self, transcript: str, keys: list[str]) -> dict[str, str]:
        batches = (keys[at : at + _MOST_KEYS] for at in range(0, len(keys), _MOST_KEYS))
        found = (self._connection.execute(_NODES, {"at": transcript, "keys": b}) for b in batches)
        return {key: body for rows in found for key, body in rows.all()}

    def add_nodes(self, transcript: str, nodes: dict[str, str]) -> None:
        if rows := [{"transcript": transcript, "key": k, "body": b} for k, b in nodes.items()]:
            self._connection.execute(_ADD_NODES, rows)

    def drop_messages(self, transcript: str) -> None:
        self._connection.execute(MESSAGES.delete().where(M.transcript == transcript))

    def _first(self, query: Statement, at: str) -> Entry | None:
        return first_entry(self._connection, query, at, self.name)

    def _read(self, text: str | None, read: Callable[[Any], Any]) -> Any:
        return self._written[text] if text in self._written else _decoded(text, read, self.name)

    def _stored(self, key: str) -> str | None:
        if key not in self._texts:
            self._texts[key] = _text(self._connection, statements.GET, key)
        return self._texts[key]

    def _rows(self, panel: str, condition: Any, order: Any, count: int) -> list[Row]:
        query = sa.select(V.scores, V.label, V.doubted).where(V.panel == panel, condition)
        rows = self._connection.execute(query.order_by(order.desc()).limit(count)).all()
        scores = _decoded(f"[{','.join(str(row[0]) for row in rows)}]", list, self.name)
        return [Row(each, row[1], row[2]) for each, row in zip(scores, rows, strict=True)]

    def _entries(self, query: Any) -> list[Entry]:
        rows = self._connection.execute(query).all()
        return [entry for row in rows if (entry := _entry(row, self.name))]


def read_head(connection: sa.Connection, query: Statement, name: str) -> dict[str, Any]:
    """The header as plain JSON, since it may be of an earlier format."""
    return _decoded(_text(connection, query, HEAD), dict, name)


def first_entry(connection: sa.Connection, query: Statement, at: str, name: str) -> Entry | None:
    return _entry(query.first(connection, at), name)


def _fitting(names: Filter, first: Any = None) -> list[Any]:
    """The first condition's index is the best. Adding 0 keeps the database from using another."""
    conditions = [] if first is None else [first]
    for what, name in names.items():
        conditions.append((V[what] + 0 if conditions else V[what]) == tables.name_code(name))
    return conditions


def _text(connection: sa.Connection, query: Statement, key: str) -> str | None:
    row = query.first(connection, key)
    return None if row is None else cast(str, row[0])


def _decoded(text: str | None, read: Callable[[Any], Item], name: str) -> Item:
    with reporting_damage(name):
        return read(json.loads(text or ""))


def _header(saved: Any) -> StoreHeader:
    try:
        saved = unstamped(saved, "the store", KIND, VERSION)
    except ValueError as error:
        raise StoreError(str(error)) from None
    return typed(StoreHeader, saved)


def _entry(row: Any, name: str) -> Entry | None:
    if row is None:
        return None
    columns = tables.by_name(row)
    return _decoded(columns["body"], partial(tables.entry_from, columns), name)
