"""Brings a store of format version 1, 2 or 3 up to date, in one transaction."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from cco._control.kernels import BASELINE, DRAWN, EXPIRED, NOT_DRAWN, count_ask
from cco._control.old_formats import OldLedgers, Stakes
from cco._control.records import SavedTicket
from cco._digest import digest
from cco._files import typed
from cco._gate import transcripts
from cco._gate.config import FIXED, LIVE, SHADOW, WARM_START
from cco._gate.identity import call_key
from cco._gate.store.records import FILTERS, KIND, VERSION, Entry, StoreHeader, Transaction
from cco._gate.store.tables import (
    HEAD,
    MESSAGES,
    STATE,
    VERDICTS,
    V,
    as_text,
    by_name,
    entry_from,
    name_columns,
)
from cco._gate.stored_ledgers import StoredLedgers

_NEW_COLUMNS = {
    2: ("key", "open_episode"),
    4: (*FILTERS, "waiting_since", "answered_at"),
}  # by version
_BATCH = 200
_MOST_REPEATS = 1000


def is_old(head: dict[str, Any]) -> bool:
    return head.get("format") == KIND and head.get("version") in range(1, VERSION)


def upgrade_tables(connection: sa.Connection, head: dict[str, Any]) -> None:
    for name in _missing_columns(head):
        column = sa.schema.CreateColumn(V[name]).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {VERDICTS.name} ADD COLUMN {column}")
    for index in VERDICTS.indexes:
        index.create(connection, checkfirst=True)
    if head["version"] == 1:
        MESSAGES.create(connection)


def fill_columns(connection: sa.Connection, header: StoreHeader) -> None:
    """Those that came with version 4, and its count of asks."""
    update = VERDICTS.update().where(V.number == sa.bindparam("at"))
    for rows in _batches(connection):
        values = []
        for row in rows:
            header.count_ask(entry := entry_from(by_name(row), json.loads(row.body)))
            since = entry.waiting_since
            values.append({"at": entry.number, "waiting_since": since, **name_columns(entry)})
        connection.execute(update, values)


def _missing_columns(head: dict[str, Any]) -> list[str]:
    later = (names for version, names in _NEW_COLUMNS.items() if version > head["version"])
    return [name for names in later for name in names]


def _batches(connection: sa.Connection) -> Iterator[Sequence[Any]]:
    query, last = sa.select(VERDICTS).order_by(V.number).limit(_BATCH), 0
    while rows := connection.execute(query.where(V.number > last)).all():
        yield rows
        last = rows[-1].number


def copy_rows(source: sa.Connection, target: sa.Connection, head: dict[str, Any]) -> None:
    """Into the tables of a new store."""
    target.execute(STATE.delete())
    missing = _missing_columns(head)
    for table in (STATE, VERDICTS) if head["version"] == 1 else (STATE, VERDICTS, MESSAGES):
        columns = [one for one in table.c if table is not VERDICTS or one.name not in missing]
        query = sa.select(*columns).execution_options(yield_per=_BATCH)
        for rows in source.execute(query).partitions():
            keys = [column.key for column in columns]
            target.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])


def take_items(connection: sa.Connection, head: dict[str, Any]) -> dict[str, Any]:
    """Write a header of the present version. The items of versions 1 and 2 go, and are given."""
    kept = {name: head[name] for name in head.keys() & vars(StoreHeader())}
    if head["version"] >= 3:
        header = typed(StoreHeader, {"asks": {}, "timed_out": [], **kept})
        connection.execute(STATE.update().where(STATE.c.key == HEAD), {"value": as_text(header)})
        return {}
    items = {key: json.loads(value) for key, value in connection.execute(sa.select(STATE))}
    header = StoreHeader(**{"since": 0.0, **kept}, labels=head["lessons"])
    # The header's row stays, since other writers are waiting for its lock.
    connection.execute(STATE.delete().where(STATE.c.key != HEAD))
    connection.execute(STATE.update(), {"value": as_text(header)})
    return items


class Upgrade:
    """From version 1 or 2. It masks and drops nothing. Each set of ledgers becomes a period."""

    def __init__(self, store: Transaction, head: dict[str, Any], items: dict[str, Any]) -> None:
        self._store, self._head, self._items = store, head, items
        self._sets: dict[str, tuple[int, StoredLedgers, OldLedgers]] = {}  # by their old names

    def run(self, connection: sa.Connection) -> None:
        for mode, settings in self._settings():
            self._add_period(mode, settings)
        self._keep_snapshots()
        for rows in _batches(connection):
            for row in rows:
                self._store.update(self._entry(row))
        for _, stored, old in self._sets.values():
            for name, episode in old.running().items():
                self._store.put(stored.running_key(name), episode.id)
            stored.episodes = old.episodes
            stored.save()

    def _settings(self) -> list[tuple[str, dict[str, Any]]]:
        """The header has each mode's latest. Earlier ones are known only from their ledgers."""
        latest, earlier = list(self._head["terms"].items()), []
        for name in sorted({key.split("/")[1] for key in self._items if key.startswith("ledger/")}):
            mode, _, settings_digest = name.partition("-")
            if mode in (SHADOW, FIXED) and settings_digest != digest(self._head["terms"][mode]):
                overall = (
                    self._items.get(f"ledger/{name}/{at}/") for at in range(len(self._items))
                )
                rehearsal = self._items.get(f"ledger/rehearsal-{settings_digest}/0/", {})
                budgets = [ledger["budget"] for ledger in overall if ledger]
                earlier.append((mode, {"budgets": budgets, "audit": rehearsal.get("audit")}))
        return earlier + latest

    def _add_period(self, mode: str, settings: dict[str, Any]) -> None:
        header = self._store.header
        period, header.periods = len(header.periods), [*header.periods, {"mode": mode, **settings}]
        names = {LIVE: False}
        if mode != LIVE:
            names = {f"rehearsal-{digest(settings)}": False, f"{mode}-{digest(settings)}": True}
        for name, measuring in names.items():
            stored = StoredLedgers(self._store, period, measuring)
            if mode == FIXED and not measuring:  # it rehearses nothing
                stored.save()
            else:
                self._sets[name] = period, stored, OldLedgers(stored.ledgers, self._items, name)
        counted = header.causes.get(LIVE, {}).keys() - {"read"}
        if mode == LIVE and counted and not self._sets[LIVE][2].rows:
            raise ValueError("its ledger is missing")

    def _keep_snapshots(self) -> None:
        for key, counts in self._head["outlooks"].items():
            old, key = self._items[key], key.replace("outlook/", "snapshot/")
            model = {name: old.pop(name) for name in ("intercept", "slopes", "trained")}
            self._store.put(key, {"model": model, **old})
            self._store.header.snapshots[key] = counts

    def _entry(self, row: Any) -> Entry:
        body = json.loads(row.body)
        stakes, measured, messages = body.pop("stakes"), body["measured"], body["messages"]
        body |= dict.fromkeys(("period", "ticket", "measured"))
        if self._head["version"] == 1:
            body |= dict.fromkeys(("user_words", "arguments", "transcript", "messages"))
            body |= {"repeats": 0, "finished": body["loss"] is not None}
        entry = entry_from(by_name(row), body)
        if self._head["version"] == 1:
            _add_key(entry)
            if messages is not None:  # each conversation's are kept once
                transcripts.save(self._store, entry, messages, secrets=None)

        verdict = entry.verdict
        asked = verdict.action == "ask"
        status = BASELINE if verdict.would_ask else NOT_DRAWN
        if entry.charged:  # unless a ledger holds its ticket
            status = EXPIRED if entry.mode == LIVE else DRAWN
        entry.ticket = self._ticket(entry, stakes, status)
        entry.measured = self._ticket(entry, measured, BASELINE if asked else DRAWN)
        self._store.header.abandoned += entry.awaiting and verdict.withdrawn
        return entry

    def _ticket(self, entry: Entry, stakes: Stakes, status: int) -> SavedTicket | None:
        """Book the verdict again. Its ticket is kept only if a label can still use it."""
        if not stakes:
            return None
        entry.period, stored, old = self._sets[stakes[0][0].split("/")[1]]
        ticket = old.ticket(entry.number, stakes, status)
        asked = entry.verdict.action == "ask"
        count_ask(stored.ledgers.array, ticket.episode.parts, ticket.entries, asked)
        if ticket.is_open:
            stored.wait_for(entry.verdict.id)
        return None if status == BASELINE or entry.label is not None else SavedTicket.of(ticket)


def _add_key(entry: Entry) -> None:
    verdict, call = entry.verdict, entry.verdict.call
    if entry.mode != WARM_START:
        scope = entry.mode == SHADOW, verdict.episode, verdict.group
        entry.key = call_key(scope, call)
        # The id was made from how often the call had come before, which was not stored.
        ids = (digest(scope, call.id, call.name, call.arguments, n) for n in range(_MOST_REPEATS))
        entry.repeats = next((n for n, id in enumerate(ids) if id == verdict.id), 0)
