"""Brings a store of format version 1 up to date, in one transaction."""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa

from cco._control.ledger import Ledger
from cco._control.shelf import digest
from cco._gate import held_back, transcripts
from cco._gate.identity import call_key
from cco._gate.modes import LIVE, SHADOW, WARM_START
from cco._gate.store.records import KIND, VERSION, Entry, Transaction
from cco._gate.store.tables import HEAD, MESSAGES, STATE, VERDICTS, S, V, as_text, entry_from

_NEW_COLUMNS = "key", "open_episode"
_BATCH = 200
_MOST_REPEATS = 1000


def is_old(head: dict[str, Any]) -> bool:
    return (head.get("format"), head.get("version")) == (KIND, 1)


def upgrade_tables(connection: sa.Connection) -> None:
    for column in _NEW_COLUMNS:
        connection.exec_driver_sql(f'ALTER TABLE {VERDICTS.name} ADD COLUMN "{column}" TEXT')
    for index in VERDICTS.indexes:
        index.create(connection, checkfirst=True)
    MESSAGES.create(connection)


def copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    """Into the tables of a new store."""
    target.execute(STATE.delete())
    old_columns = [column for column in V if column.name not in _NEW_COLUMNS]
    for table, query in ((STATE, sa.select(STATE)), (VERDICTS, sa.select(*old_columns))):
        for rows in source.execute(query.execution_options(yield_per=_BATCH)).partitions():
            target.execute(table.insert(), [row._asdict() for row in rows])


def upgrade_head(connection: sa.Connection, head: dict[str, Any]) -> None:
    head = head | {"version": VERSION, "since": 0.0, "denied": 0}
    connection.execute(STATE.update().where(S.key == HEAD), {"value": as_text(head)})


def upgrade_verdicts(connection: sa.Connection, store: Transaction) -> None:
    """Nothing is masked or dropped. Each conversation's messages are kept once."""
    query, last = sa.select(VERDICTS).order_by(V.number).limit(_BATCH), 0
    calls_in_step: Counter[tuple[str, int]] = Counter()
    while rows := connection.execute(query.where(V.number > last)).all():
        for row in rows:
            entry, messages = _read(row)
            if messages is not None:
                transcripts.save(store, entry, messages, mask=None)
            for key, step in entry.stakes if entry.mode == LIVE else entry.measured:
                if (ledger := store.get(key, Ledger.read)) is not None:
                    calls_in_step[key, step] += 1
                    first = calls_in_step[key, step] == 1
                    held_back.count(store, ledger, step, first, entry.verdict.action == "ask")
            store.update(entry)
        last = rows[-1].number


def _read(row: Any) -> tuple[Entry, list[Any] | None]:
    body = json.loads(row.body)
    messages = body["messages"]
    body |= dict.fromkeys(("user_words", "arguments", "transcript", "messages"))
    entry = entry_from(row, body | {"repeats": 0, "finished": body["loss"] is not None})
    verdict, call = entry.verdict, entry.verdict.call
    if entry.mode != WARM_START:
        scope = entry.mode == SHADOW, verdict.episode, verdict.group
        entry.key = call_key(scope, call)
        # The id was made from how often the call had come before, which was not stored.
        ids = (digest(scope, call.id, call.name, call.arguments, n) for n in range(_MOST_REPEATS))
        entry.repeats = next((n for n, id in enumerate(ids) if id == verdict.id), 0)
    return entry, messages
