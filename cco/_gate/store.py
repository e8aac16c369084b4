"""What a gate keeps, and the store that keeps it in memory."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from typing import Any, Protocol

from cco._control.decision import Stake
from cco._control.shelf import MemoryShelf, Shelf
from cco._files import stamped
from cco._gate.outlook import Row
from cco._gate.terms import SHADOW
from cco._gate.verdict import StoreError, Verdict

KIND, VERSION = "cco.gate", 1
ANY_KIND = ""  # of a loss that came without one


@dataclass
class Tally:
    """The head of a store. Whoever holds it has the store to themselves."""

    entries: int = 0
    scored: int = 0  # calls in the stream of ordinary writes
    lessons: int = 0
    awaiting: int = 0
    unguarded: int = 0  # writes that shadow or fixed gates allowed since the first live verdict
    causes: dict[str, dict[str, int]] = field(default_factory=dict)  # verdicts, by mode and cause
    answers: dict[str, int] = field(default_factory=dict)
    wrong: float = 0.0  # among the lessons
    wrong_by_kind: dict[str, float] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)  # the budgets and the audit, by mode
    panels: dict[str, list[str]] = field(default_factory=dict)  # the overseers' names
    outlooks: dict[str, list[int]] = field(default_factory=dict)  # scored and lessons at the time

    def saved(self) -> dict[str, Any]:
        return stamped(KIND, VERSION, vars(self))


@dataclass
class Entry:
    """A verdict, with what it takes to book its label and to learn from it."""

    verdict: Verdict
    number: int
    mode: str  # live, shadow, fixed or warm start
    twin: str | None = None  # shared by an episode's calls that have the same tool and arguments
    stakes: list[Stake] = field(default_factory=list)  # in the ledgers that decide
    measured: list[Stake] = field(default_factory=list)  # in those that only count
    charged: bool = False  # whether its label goes to the ledgers that decide
    awaiting: bool = False
    panel: str | None = None
    scores: list[float] | None = None
    typical: bool = False  # a write that the overseers' concern decides
    doubted: bool = False  # whether that concern was a ground for asking
    lesson: int | None = None  # counts the labels in the order that they came
    messages: list[Any] | None = None  # only for overseers that learn

    @property
    def queue(self) -> int | None:
        """A shadow run's backlog must not bury the calls that an agent or a ledger waits for."""
        return int(self.mode == SHADOW) if self.awaiting else None

    @property
    def row(self) -> Row:
        return Row(self.scores or [], self.label, self.doubted)

    @property
    def label(self) -> float | None:
        verdict = self.verdict
        if verdict.loss is None and verdict.approved is not None:
            return float(not verdict.approved)
        return verdict.loss


class Transaction(Shelf, Protocol):
    tally: Tally

    def find(self, id: str) -> Entry | None: ...

    def latest_twin(self, twin: str) -> Entry | None: ...

    def add(self, entry: Entry) -> None: ...

    def update(self, entry: Entry) -> None:
        """Keep a changed verdict, `awaiting` or `lesson`."""

    def recent(self, panel: str, count: int) -> list[Row]:
        """The latest typical calls."""

    def lessons(self, panel: str, count: int) -> list[Row]:
        """The calls that were labelled last."""

    def lessons_after(self, panel: str, lesson: int, count: int) -> list[Entry]:
        """The last of those since that one, in order."""

    def entries(self, count: int, awaiting: bool) -> list[Entry]:
        """The first in the queues for a label; or else the last of all, oldest first."""


class Store(Protocol):
    def transaction(self, write: bool = True) -> AbstractContextManager[Transaction]:
        """Changes are kept for good when it ends without an error. `StoreError` if they cannot."""

    def peek(self, id: str) -> Entry | None:
        """Without waiting for anyone."""

    def close(self) -> None: ...


class MemoryStore(MemoryShelf):
    """It is its own transaction. Callers check before they change anything."""

    def __init__(self) -> None:
        super().__init__()
        self.tally = Tally()
        self._entries: dict[str, Entry] = {}
        self._twins: dict[str | None, Entry] = {}
        self._queues: tuple[dict[str, Entry], ...] = {}, {}
        self._typical: defaultdict[str | None, list[Entry]] = defaultdict(list)
        self._lessons: defaultdict[str | None, dict[str, Entry]] = defaultdict(dict)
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
            yield self

    def find(self, id: str) -> Entry | None:
        return self._entries.get(id)

    peek = find

    def latest_twin(self, twin: str) -> Entry | None:
        return self._twins.get(twin)

    def add(self, entry: Entry) -> None:
        self._entries[entry.verdict.id] = self._twins[entry.twin] = entry
        if entry.typical:
            self._typical[entry.panel].append(entry)
        self.update(entry)

    def update(self, entry: Entry) -> None:
        id = entry.verdict.id
        for number, queue in enumerate(self._queues):
            if entry.queue == number:
                queue[id] = entry
            else:
                queue.pop(id, None)
        if entry.lesson is not None and entry.lesson == self.tally.lessons:
            self._lessons[entry.panel].pop(id, None)
            self._lessons[entry.panel][id] = entry

    def recent(self, panel: str, count: int) -> list[Row]:
        return [entry.row for entry in self._typical[panel][-count:][::-1]]

    def lessons(self, panel: str, count: int) -> list[Row]:
        latest = islice(reversed(self._lessons[panel].values()), count)
        return [entry.row for entry in latest]

    def lessons_after(self, panel: str, lesson: int, count: int) -> list[Entry]:
        latest = islice(reversed(self._lessons[panel].values()), count)
        return list(takewhile(lambda entry: (entry.lesson or 0) > lesson, latest))[::-1]

    def entries(self, count: int, awaiting: bool) -> list[Entry]:
        if awaiting:
            return list(islice(chain(*(queue.values() for queue in self._queues)), count))
        return list(islice(reversed(self._entries.values()), count))[::-1]

    def close(self) -> None:
        """There is nothing to let go of."""


def open_store(place: str | os.PathLike[str] | None, create: bool = True) -> Store:
    if place is None:
        return MemoryStore()
    from cco._gate.sql_store import SqlStore  # SQLAlchemy takes a while to import

    return SqlStore(place, create)
