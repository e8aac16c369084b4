"""The tables of a store in SQL, and an entry as a row. docs/formats.md describes them."""

import json
from typing import Any

import sqlalchemy as sa

from cco._control.shelf import saved_form
from cco._gate.calls import ToolCall
from cco._gate.store.records import Entry
from cco._gate.verdict import Verdict

HEAD = "head"

# SQLite leaves stray copies of rows that it moves. What does not fit in a page of 4 KiB is kept
# apart, never moved, and overwritten once it is erased. So secrets go behind this much padding.
_PAGE_OF_SPACES = " " * 4096

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

TABLES = sa.MetaData()
STATE = sa.Table(
    "cco_state",
    TABLES,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)
VERDICTS = sa.Table(
    "cco_verdicts",
    TABLES,
    sa.Column("number", _NUMBER, primary_key=True, autoincrement=False),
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
    sa.Column("key", sa.Text),
    sa.Column("open_episode", sa.Text),
)
MESSAGES = sa.Table(
    "cco_messages",
    TABLES,
    sa.Column("transcript", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)
V, S, M = VERDICTS.c, STATE.c, MESSAGES.c


def _index(name: str, condition: Any, *columns: Any) -> Any:
    """Each query has one, so that none gets slower as verdicts pile up."""
    sa.Index(f"cco_{name}", *columns, sqlite_where=condition, postgresql_where=condition)
    return condition


_index("keys", V.key.is_not(None), V.key, V.number)
_index("twins", V.twin.is_not(None), V.twin, V.number)
_index("episodes", V.open_episode.is_not(None), V.open_episode, V.number)
IS_AWAITING = _index("queues", V.queue.is_not(None), V.queue, V.number)
IS_TYPICAL = _index("typical", V.typical == sa.true(), V.panel, V.number)
IS_LESSON = _index("lessons", V.lesson.is_not(None), V.panel, V.lesson)

_FIXED_COLUMNS = ("number", "doubted", "typical", "panel")
_CHANGING_COLUMNS = ("key", "twin", "lesson")
_IN_BODY = (
    *("mode", "awaiting", "stakes", "measured", "charged", "repeats", "user_words", "finished"),
    *("arguments", "transcript", "messages"),
)


def as_text(item: Any) -> str:
    """ASCII alone, since neither database takes every character that Python does."""
    return json.dumps(saved_form(item), separators=(",", ":"))


def new_row(entry: Entry) -> dict[str, Any]:
    fixed = {name: getattr(entry, name) for name in _FIXED_COLUMNS}
    scores = None if entry.scores is None else json.dumps(entry.scores)
    return {"id": entry.verdict.id, "scores": scores, **fixed, **changing_columns(entry)}


def changing_columns(entry: Entry) -> dict[str, Any]:
    call = entry.verdict.call
    body = {
        **vars(entry.verdict),
        "call": {name: getattr(call, name) for name in ("id", "name", "arguments", "confidence")},
        **{name: getattr(entry, name) for name in _IN_BODY},
    }
    names = *_CHANGING_COLUMNS, "open_episode", "queue", "label"
    padding = "" if entry.arguments is None else _PAGE_OF_SPACES
    return {name: getattr(entry, name) for name in names} | {"body": padding + as_text(body)}


def entry_from(row: Any, body: dict[str, Any]) -> Entry:
    rest = {name: body.pop(name) for name in _IN_BODY}
    body |= {"call": ToolCall(**body["call"]), "reasons": tuple(body["reasons"])}
    columns = {name: getattr(row, name) for name in (*_FIXED_COLUMNS, *_CHANGING_COLUMNS)}
    return Entry(Verdict(**body), scores=json.loads(row.scores or "null"), **columns, **rest)
