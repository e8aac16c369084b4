"""The tables of a store in SQL, and an entry as a row. docs/reference/formats.md describes them."""

import json
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from cco._control.records import SavedTicket
from cco._digest import digest
from cco._files import stamped
from cco._gate.calls import ToolCall
from cco._gate.store.records import FILTERS, KIND, VERSION, Entry, StoreHeader
from cco._gate.verdict import Answer, Verdict

HEAD = "head"

# SQLite leaves stray copies of rows that it moves. What does not fit in a page of 4 KiB is kept
# apart, never moved, and overwritten once it is erased. So secrets go behind this much padding.
_PAGE_OF_SPACES = " " * 4096

_encode = json.JSONEncoder(separators=(",", ":"), default=BaseModel.model_dump).encode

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
    sa.Column("twin", sa.Text, key="retry_key"),
    sa.Column("queue", sa.Integer),
    sa.Column("doubted", sa.Boolean, nullable=False),
    sa.Column("typical", sa.Boolean, nullable=False),
    sa.Column("panel", sa.Text),
    sa.Column("lesson", sa.BigInteger, key="label_number"),
    sa.Column("label", sa.Double),
    sa.Column("scores", sa.Text),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("key", sa.Text),
    sa.Column("open_episode", sa.Text),
    *(sa.Column(name, sa.BigInteger) for name in FILTERS),
    sa.Column("waiting_since", sa.Double),
    sa.Column("answered_at", sa.Double),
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
_index("twins", V.retry_key.is_not(None), V.retry_key, V.number)
_index("episodes", V.open_episode.is_not(None), V.open_episode, V.number)
IS_AWAITING = _index("queues", V.queue.is_not(None), V.queue, V.number)
IS_TYPICAL = _index("typical", V.typical == sa.true(), V.panel, V.number)
IS_LABELLED = _index("lessons", V.label_number.is_not(None), V.panel, V.label_number)
IS_WAITING = _index("waiting", V.waiting_since.is_not(None), V.waiting_since)
IS_ANSWERED = _index("answers", V.answered_at.is_not(None), V.answered_at)
for _name in FILTERS:
    _index(f"{_name}s", V[_name].is_not(None), V[_name], V.number)

_COLUMNS = V.keys()
_FIXED_COLUMNS = ("number", "doubted", "typical", "panel")
_CHANGING_COLUMNS = ("key", "retry_key", "label_number")
CHANGING = (*_CHANGING_COLUMNS, "open_episode", "queue", "label", "waiting_since", "answered_at")
_IN_BODY = (
    *("mode", "awaiting", "period", "ticket", "measured", "charged", "repeats", "user_words"),
    *("finished", "arguments", "transcript", "messages"),
)
# Most verdicts have none of these, and a body leaves out those that are empty.
_OF_ANSWER = ("kind", "reviewer", "comment", "answered_at", "earlier_answers")
_IN_SOME_BODIES = ("closed_ticket", "has_copy")


def as_text(item: Any) -> str:
    """ASCII alone, since neither database takes every character that Python does."""
    if isinstance(item, StoreHeader):
        item = stamped(KIND, VERSION, vars(item))
    return _encode(item)


def name_code(name: str | None) -> int | None:
    """A name may be long, and have any character, so its column has 64 bits of its digest."""
    return None if name is None else int(digest(name)[:16], 16) - 2**63


def name_columns(entry: Entry) -> dict[str, Any]:
    return {what: name_code(getattr(entry, what)) for what in FILTERS}


def new_row(entry: Entry) -> dict[str, Any]:
    fixed = {name: getattr(entry, name) for name in _FIXED_COLUMNS} | name_columns(entry)
    scores = None if entry.scores is None else json.dumps(entry.scores)
    return {"id": entry.verdict.id, "scores": scores, **fixed, **changing_columns(entry)}


def changing_columns(entry: Entry) -> dict[str, Any]:
    call = entry.verdict.call
    body = {
        **vars(entry.verdict),
        "call": {name: getattr(call, name) for name in ("id", "name", "arguments", "confidence")},
        "earlier_answers": [vars(answer) for answer in entry.verdict.earlier_answers],
        **{name: getattr(entry, name) for name in (*_IN_BODY, *_IN_SOME_BODIES)},
    }
    for name in (*_OF_ANSWER, *_IN_SOME_BODIES):
        if not body[name]:
            del body[name]
    padding = "" if entry.arguments is None else _PAGE_OF_SPACES
    return {name: getattr(entry, name) for name in CHANGING} | {"body": padding + as_text(body)}


def by_name(row: Sequence[Any]) -> dict[str, Any]:
    """A whole row of `VERDICTS`."""
    return dict(zip(_COLUMNS, row, strict=True))


def entry_from(row: dict[str, Any], body: dict[str, Any]) -> Entry:
    rest = {name: body.pop(name) for name in _IN_BODY}
    rest |= {name: body.pop(name) for name in _IN_SOME_BODIES if name in body}
    body |= {"call": ToolCall(**body["call"]), "reasons": tuple(body["reasons"])}
    body["earlier_answers"] = tuple(Answer(**one) for one in body.get("earlier_answers", ()))
    for name in ("ticket", "measured", "closed_ticket"):
        rest[name] = rest.get(name) and SavedTicket.model_validate(rest[name])
    columns = {name: row[name] for name in (*_FIXED_COLUMNS, *_CHANGING_COLUMNS)}
    columns |= {name: bool(row[name]) for name in ("doubted", "typical")}  # SQLite has 0 and 1
    return Entry(Verdict(**body), scores=json.loads(row["scores"] or "null"), **columns, **rest)
