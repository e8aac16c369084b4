"""A gate's store in SQLite or PostgreSQL. The format is described in docs/formats.md."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

import sqlalchemy as sa

from cco._control.shelf import Item, saved_form
from cco._files import unstamped
from cco._gate.calls import ToolCall
from cco._gate.database import PATIENCE, Database
from cco._gate.outlook import Row
from cco._gate.store import KIND, VERSION, Entry, Tally, Transaction
from cco._gate.verdict import StoreError, Verdict

_HEAD = "head"

_TABLES = sa.MetaData()
_STATE = sa.Table(
    "cco_state",
    _TABLES,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)
_VERDICTS = sa.Table(
    "cco_verdicts",
    _TABLES,
    sa.Column(
        "number",
        sa.BigInteger().with_variant(sa.Integer, "sqlite"),
        primary_key=True,
        autoincrement=False,
    ),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("twin", sa.Text),
    sa.Column("queue", sa.Integer),
    sa.Column("doubted", sa.Boolean, nullable=False),
    sa.Column("typical", sa.Boolean, nullable=False),
    sa.Column("panel", sa.Text),
    sa.Column("lesson", sa.BigInteger),
    sa.Column("label", sa.Double),
    sa.Column("scores", sa.Text),
    sa.Column("body", sa.Text, nullable=False),
)
_V, _S = _VERDICTS.c, _STATE.c


def _index(name: str, condition: Any, *columns: Any) -> Any:
    """Each query has one, so that none gets slower as verdicts pile up."""
    sa.Index(f"cco_{name}", *columns, sqlite_where=condition, postgresql_where=condition)
    return condition


_IS_TWIN = _index("twins", _V.twin.is_not(None), _V.twin, _V.number)
_IS_AWAITING = _index("queues", _V.queue.is_not(None), _V.queue, _V.number)
_IS_TYPICAL = _index("typical", _V.typical == sa.true(), _V.panel, _V.number)
_IS_LESSON = _index("lessons", _V.lesson.is_not(None), _V.panel, _V.lesson)

# Built once, since building a statement takes longer than running it.
_GET = sa.select(_S.value).where(_S.key == sa.bindparam("at"))
_GET_AND_LOCK = _GET.with_for_update()
_INSERT, _CHANGE = _STATE.insert(), _STATE.update().where(_S.key == sa.bindparam("at"))
_DROP = _STATE.delete().where(_S.key == sa.bindparam("at"))
_FIND = sa.select(_VERDICTS).where(_V.id == sa.bindparam("at"))
_TWIN = (
    sa.select(_VERDICTS).where(_V.twin == sa.bindparam("at")).order_by(_V.number.desc()).limit(1)
)
_ADD, _UPDATE = _VERDICTS.insert(), _VERDICTS.update().where(_V.number == sa.bindparam("at"))


class SqlStore:
    def __init__(self, place: str | os.PathLike[str], create: bool) -> None:
        self._database = Database(place, create)
        self._turn = threading.Lock()  # threads queue here, more fairly than SQLite would let them
        self._process = os.getpid()
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Transaction]:
        with self._taking_turns() if write else nullcontext(), self._connection() as connection:
            self._database.begin(connection, write)
            transaction = _SqlTransaction(connection, self._database.name, write)
            yield transaction
            if write:
                transaction.flush()
                connection.commit()

    def peek(self, id: str) -> Entry | None:
        with self._connection() as connection:
            return _entry(connection.execute(_FIND, {"at": id}).first(), self._database.name)

    def close(self) -> None:
        self._database.close()

    def _open(self, create: bool) -> None:
        with self._connection() as connection:
            if not sa.inspect(connection).has_table(_STATE.name):
                if not create:
                    raise StoreError(f"{self._database.name} holds no gate's store")
                self._database.prepare(connection)
                self._database.begin(connection, write=True, creating=True)
                if not sa.inspect(connection).has_table(_STATE.name):
                    _TABLES.create_all(connection, checkfirst=False)
                    connection.execute(_INSERT, {"key": _HEAD, "value": _text(Tally())})
                connection.commit()
        self._database.remember_file()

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
        except sa.exc.SQLAlchemyError as error:  # its own text would quote the call's arguments
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            raise StoreError(f"cannot use the store {self._database.name}: {cause}") from None


class _SqlTransaction:
    def __init__(self, connection: sa.Connection, name: str, write: bool) -> None:
        self._connection, self._name = connection, name
        head = connection.execute(_GET_AND_LOCK if write else _GET, {"at": _HEAD}).scalar()
        self.tally = _decoded(head, _tally, name)
        self._texts: dict[str, str | None] = {_HEAD: head}  # as they stand in the database
        self._items: dict[str, Any] = {_HEAD: self.tally}
        self._changed = {_HEAD}

    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        if key not in self._items:
            text = self._stored(key)
            self._items[key] = None if text is None else _decoded(text, read, self._name)
        return cast(Item | None, self._items[key])

    def put(self, key: str, item: Any) -> None:
        self._items[key] = item
        self._changed.add(key)

    def drop(self, key: str) -> None:
        self.put(key, None)

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]:
        rows = self._connection.execute(
            sa.select(_STATE).where(_S.key.startswith(prefix, autoescape=True))
        )
        self._texts.update(found := {key: value for key, value in rows})
        return [item for key in found if (item := self.get(key, read)) is not None]

    def flush(self) -> None:
        changes = []
        for key in self._changed:
            text = None if self._items[key] is None else _text(self._items[key])
            if text == (stored := self._stored(key)):
                continue
            if text is None:
                self._connection.execute(_DROP, {"at": key})
            elif stored is None:
                self._connection.execute(_INSERT, {"key": key, "value": text})
            else:
                changes.append({"at": key, "value": text})
        if changes:
            self._connection.execute(_CHANGE, changes)

    def find(self, id: str) -> Entry | None:
        return _entry(self._connection.execute(_FIND, {"at": id}).first(), self._name)

    def latest_twin(self, twin: str) -> Entry | None:
        return _entry(self._connection.execute(_TWIN, {"at": twin}).first(), self._name)

    def add(self, entry: Entry) -> None:
        fixed = {name: getattr(entry, name) for name in _IN_COLUMNS}
        scores = None if entry.scores is None else json.dumps(entry.scores)
        self._connection.execute(
            _ADD, {"id": entry.verdict.id, "scores": scores, **fixed, **_changing(entry)}
        )

    def update(self, entry: Entry) -> None:
        self._connection.execute(_UPDATE, {"at": entry.number, **_changing(entry)})

    def recent(self, panel: str, count: int) -> list[Row]:
        return self._rows(panel, _IS_TYPICAL, _V.number, count)

    def lessons(self, panel: str, count: int) -> list[Row]:
        return self._rows(panel, _IS_LESSON, _V.lesson, count)

    def lessons_after(self, panel: str, lesson: int, count: int) -> list[Entry]:
        query = sa.select(_VERDICTS).where(_V.panel == panel, _IS_LESSON, _V.lesson > lesson)
        return self._entries(query.order_by(_V.lesson.desc()).limit(count))[::-1]

    def entries(self, count: int, awaiting: bool) -> list[Entry]:
        query = sa.select(_VERDICTS).limit(count)
        if awaiting:
            return self._entries(query.where(_IS_AWAITING).order_by(_V.queue, _V.number))
        return self._entries(query.order_by(_V.number.desc()))[::-1]

    def _stored(self, key: str) -> str | None:
        if key not in self._texts:
            self._texts[key] = self._connection.execute(_GET, {"at": key}).scalar()
        return self._texts[key]

    def _rows(self, panel: str, condition: Any, order: Any, count: int) -> list[Row]:
        query = sa.select(_V.scores, _V.label, _V.doubted).where(_V.panel == panel, condition)
        rows = self._connection.execute(query.order_by(order.desc()).limit(count)).all()
        scores = _decoded(f"[{','.join(str(row[0]) for row in rows)}]", list, self._name)
        return [Row(each, row[1], row[2]) for each, row in zip(scores, rows, strict=True)]

    def _entries(self, query: Any) -> list[Entry]:
        rows = self._connection.execute(query).all()
        return [entry for row in rows if (entry := _entry(row, self._name))]


def _text(item: Any) -> str:
    """ASCII alone, since neither database takes every character that Python does."""
    return json.dumps(saved_form(item), separators=(",", ":"))


def _decoded(text: str | None, read: Callable[[Any], Item], name: str) -> Item:
    try:
        return read(json.loads(text or ""))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StoreError(f"the store {name} is damaged: {error!r}") from None


def _tally(saved: Any) -> Tally:
    try:
        saved = unstamped(saved, "the store", KIND, VERSION)
    except ValueError as error:
        raise StoreError(str(error)) from None
    return Tally(**{name: saved[name] for name in Tally.__annotations__})


def _changing(entry: Entry) -> dict[str, Any]:
    call = entry.verdict.call
    body = {
        **vars(entry.verdict),
        "call": {name: getattr(call, name) for name in ("id", "name", "arguments", "confidence")},
        **{name: getattr(entry, name) for name in _IN_BODY},
    }
    return {
        "queue": entry.queue,
        "lesson": entry.lesson,
        "label": entry.label,
        "body": _text(body),
    }


_IN_BODY = ("mode", "awaiting", "stakes", "measured", "charged", "messages")
_IN_COLUMNS = ("number", "twin", "doubted", "typical", "panel", "lesson")


def _entry(row: Any, name: str) -> Entry | None:
    def read(body: Any) -> Entry:
        rest = {key: body.pop(key) for key in _IN_BODY}
        body |= {"call": ToolCall(**body["call"]), "reasons": tuple(body["reasons"])}
        columns = {key: getattr(row, key) for key in _IN_COLUMNS}
        return Entry(Verdict(**body), scores=json.loads(row.scores or "null"), **columns, **rest)

    return None if row is None else _decoded(row.body, read, name)
