"""The store that a gate has by default, in its own process's memory."""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any

from cco._gate.identity import changed
from cco._gate.risk_snapshot import Row
from cco._gate.store.records import (
    ABANDONED,
    FILTERS,
    QUEUES,
    Entry,
    Filter,
    Item,
    StoreHeader,
    Transaction,
)
from cco._gate.verdict import READ, StoreError

READS_KEPT = 1000  # and as many that are running; nothing is learned from one or charged for it

_INDEXED = ("key", "retry_key", "open_episode")


class MemoryStore:
    """A transaction works on copies, so that one cut short by Ctrl-C changes nothing."""

    lasts = False

    def __init__(self) -> None:
        self.header = StoreHeader()
        self.items: dict[str, Any] = {}
        self.entries: dict[str, Entry] = {}
        self.transcripts: dict[str, dict[str, str]] = {}
        # Each of these holds ids, in order.
        self.indexes: dict[tuple[str, str], dict[str, None]] = {}
        self.queues: dict[int, dict[str, None]] = {queue: {} for queue in QUEUES}
        self.answered: dict[str, None] = {}
        self.waiting: dict[str, float] = {}  # and this, since when each ask waits
        self.typical: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
        self.labelled: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
        # The second are claimed. They have a limit too, since a program need not report results.
        self._reads: tuple[OrderedDict[str, None], ...] = OrderedDict(), OrderedDict()
        self._lock = threading.RLock()
        self._process = os.getpid()

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[Transaction]:
        if os.getpid() != self._process:
            raise StoreError(
                "this gate is in another process's memory, and a forked copy would spend the "
                "whole budget again. Give it a store."
            )
        with self._lock:
            yield (transaction := _MemoryTransaction(self))
            try:
                self._commit(transaction, write)
            except BaseException:  # Ctrl-C came midway, and committing twice does no harm
                self._commit(transaction, write)
                raise

    def peek(self, key: str) -> Entry | None:
        with self.transaction(write=False) as transaction:
            return transaction.latest(key)

    def compact(self) -> None:
        """It has no file."""

    def close(self) -> None:
        """There is nothing to let go of."""

    def _commit(self, transaction: "_MemoryTransaction", write: bool) -> None:
        if not write:
            return
        self.header = transaction.header
        for key, item in transaction.changed_items.items():
            self.items[key] = item
            if item is None:
                del self.items[key]
        for entry in transaction.changed_entries.values():
            self._keep(entry)
        for name in transaction.dropped_transcripts:
            self.transcripts.pop(name, None)
        for name, new in transaction.new_nodes.items():
            self.transcripts.setdefault(name, {}).update(new)
        for reads in self._reads:
            while len(reads) > READS_KEPT:
                id = next(iter(reads))
                if id in self.entries:
                    self._unindex(self.entries[id], (*_INDEXED, *FILTERS))
                    del self.entries[id]
                del reads[id]

    def _keep(self, entry: Entry) -> None:
        id = entry.verdict.id
        old = self.entries.get(id)
        if old is not None:
            self._unindex(old, [name for name in _INDEXED if getattr(entry, name) is None])
        if entry.label_number is not None and (
            old is None or old.label_number != entry.label_number
        ):
            self.labelled[entry.panel].pop(id, None)
            self.labelled[entry.panel][id] = None
        for name in _INDEXED if old else (*_INDEXED, *FILTERS):
            if (value := getattr(entry, name)) is not None:
                self.indexes.setdefault((name, value), {})[id] = None
        if entry.answered_at is not None and (old is None or old.answered_at != entry.answered_at):
            self.answered.pop(id, None)
            self.answered[id] = None
        self.waiting.pop(id, None)
        if (since := entry.waiting_since) is not None:
            self.waiting[id] = since
        own = entry.queue
        for number, queue in self.queues.items():
            if own == number:
                queue[id] = None
            else:
                queue.pop(id, None)
        if entry.typical:
            self.typical[entry.panel][id] = None
        if entry.verdict.cause == READ:
            is_running = entry.verdict.claimed and not entry.finished
            self._reads[not is_running].pop(id, None)
            self._reads[is_running][id] = None
        self.entries[id] = entry

    def _unindex(self, entry: Entry, names: list[str] | tuple[str, ...]) -> None:
        for name in names:
            ids = self.indexes.get(index := (name, getattr(entry, name)), {})
            ids.pop(entry.verdict.id, None)
            if not ids:
                self.indexes.pop(index, None)


class _MemoryTransaction:
    name = "in memory"

    def __init__(self, store: MemoryStore) -> None:
        self._store, self.header = store, store.header.copy()
        self.changed_items: dict[str, Any] = {}
        self.changed_entries: dict[str, Entry] = {}
        self.new_nodes: dict[str, dict[str, str]] = {}
        self.dropped_transcripts: list[str] = []

    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        item: Item | None = self.changed_items.get(key, self._store.items.get(key))
        return item

    def put(self, key: str, item: Any) -> None:
        self.changed_items[key] = item

    def drop(self, key: str) -> None:
        self.put(key, None)

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]:
        keys = [key for key in self._store.items if key.startswith(prefix)]
        return [item for key in keys if (item := self.get(key, read)) is not None]

    def find(self, id: str) -> Entry | None:
        entry = self.changed_entries.get(id) or self._store.entries.get(id)
        return entry and changed(entry)

    def latest(self, key: str) -> Entry | None:
        return next(self._found(reversed(self._store.indexes.get(("key", key), {}))), None)

    def latest_by_retry_key(self, retry_key: str) -> Entry | None:
        return next(
            self._found(reversed(self._store.indexes.get(("retry_key", retry_key), {}))), None
        )

    def in_episode(self, episode: str) -> list[Entry]:
        return list(self._found(self._store.indexes.get(("open_episode", episode), {})))

    def update(self, entry: Entry) -> None:
        self.changed_entries[entry.verdict.id] = changed(entry, erased=False)

    def add(self, entry: Entry) -> None:
        self.header.count_ask(entry)
        self.update(entry)

    def recent(self, panel: str, count: int) -> list[Row]:
        return self._rows(self._store.typical[panel], count)

    def labelled(self, panel: str, count: int) -> list[Row]:
        return self._rows(self._store.labelled[panel], count)

    def labelled_after(self, panel: str, label_number: int, count: int) -> list[Entry]:
        latest = self._found(islice(reversed(self._store.labelled[panel]), count))
        return list(takewhile(lambda entry: (entry.label_number or 0) > label_number, latest))[::-1]

    def entries(
        self, count: int, awaiting: bool, names: Filter | None = None, past: Entry | None = None
    ) -> list[Entry]:
        found = (self._queued if awaiting else self._newest)(names or {}, past)
        page = [changed(entry) for entry in islice(found, count)]
        return page if awaiting else page[::-1]

    def count_queued(self, names: Filter) -> int:
        return sum(1 for _ in self._queued(names, None))

    def answered(self, count: int, names: Filter) -> list[Entry]:
        latest: Iterable[Entry] = map(
            self._store.entries.__getitem__, reversed(self._store.answered)
        )
        if "episode_name" in names:  # it has few enough to sort
            latest = [entry for entry in self._newest(names, None) if entry.answered_at]
            latest = sorted(latest, key=lambda entry: entry.answered_at or 0.0, reverse=True)
        return [changed(entry) for entry in islice((e for e in latest if _fits(e, names)), count)]

    def waiting(self) -> tuple[int, float | None]:
        return len(self._store.waiting), min(self._store.waiting.values(), default=None)

    def entries_after(self, number: int, count: int) -> list[Entry]:
        later = (id for id, entry in self._store.entries.items() if entry.number > number)
        return list(self._found(islice(later, count)))

    def nodes(self, transcript: str, keys: list[str]) -> dict[str, str]:
        parts = (kept.get(transcript, {}) for kept in (self._store.transcripts, self.new_nodes))
        return {key: part[key] for part in parts for key in keys if key in part}

    def add_nodes(self, transcript: str, nodes: dict[str, str]) -> None:
        self.new_nodes.setdefault(transcript, {}).update(nodes)

    def drop_messages(self, transcript: str) -> None:
        self.dropped_transcripts.append(transcript)

    def _newest(self, names: Filter, past: Entry | None) -> Iterator[Entry]:
        store = self._store
        ids = store.indexes.get(next(iter(names.items())), {}) if names else store.entries
        for entry in map(store.entries.__getitem__, reversed(ids)):
            if (past is None or entry.number < past.number) and _fits(entry, names):
                yield entry

    def _queued(self, names: Filter, past: Entry | None) -> Iterator[Entry]:
        after = None if past is None else past.place
        for number, ids in self._store.queues.items():
            entries: Iterable[Entry] = map(self._store.entries.__getitem__, ids)
            if number == ABANDONED:  # they joined it as they were withdrawn
                entries = sorted(entries, key=lambda entry: entry.number)
            for entry in entries:
                if (after is None or (number, entry.number) > after) and _fits(entry, names):
                    yield entry

    def _found(self, ids: Any) -> Iterator[Entry]:
        return filter(None, map(self.find, ids))

    def _rows(self, ids: dict[str, None], count: int) -> list[Row]:
        return [self._store.entries[id].row for id in islice(reversed(ids), count)]


def _fits(entry: Entry, names: Filter) -> bool:
    return all(getattr(entry, what) == name for what, name in names.items())
