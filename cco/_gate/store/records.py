"""What a gate keeps, and what it asks of a store."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from cco._control.decision import Stake
from cco._control.shelf import Shelf
from cco._files import stamped
from cco._gate.identity import changed, episode_key
from cco._gate.modes import SHADOW
from cco._gate.risk_snapshot import Row
from cco._gate.verdict import Verdict

KIND, VERSION = "cco.gate", 2
ANY_KIND = ""  # of a loss that came without one


@dataclass
class StoreHeader:
    """A store's counts and settings. A write transaction locks this row, and so is exclusive."""

    entries: int = 0
    scored: int = 0  # calls in the stream of ordinary writes
    lessons: int = 0
    awaiting: int = 0
    denied: int = 0  # retries that were refused without asking
    unguarded: int = 0  # writes that shadow or fixed gates allowed since the first live verdict
    causes: dict[str, dict[str, int]] = field(default_factory=dict)  # verdicts, by mode and cause
    answers: dict[str, int] = field(default_factory=dict)
    wrong: float = 0.0  # among the lessons
    wrong_by_kind: dict[str, float] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)  # the budgets and the audit, by mode
    panels: dict[str, list[str]] = field(default_factory=dict)  # the overseers' names
    outlooks: dict[str, list[int]] = field(default_factory=dict)  # scored and lessons at the time
    since: float = field(default_factory=time.time)  # it knows of no call from before this

    def copy(self) -> "StoreHeader":
        tables = {name: dict(one) for name, one in vars(self).items() if isinstance(one, dict)}
        tables["causes"] = {mode: dict(counts) for mode, counts in self.causes.items()}
        return changed(self, **tables)

    def saved(self) -> dict[str, Any]:
        return stamped(KIND, VERSION, vars(self))


@dataclass
class Entry:
    """A verdict, with its secrets masked, and what it takes to book its label and to learn."""

    verdict: Verdict
    number: int
    mode: str  # live, shadow, fixed or warm start
    twin: str | None = None  # the retry key: the same for an episode's equal calls
    stakes: list[Stake] = field(default_factory=list)  # in the ledgers that decide
    measured: list[Stake] = field(default_factory=list)  # in those that only count
    charged: bool = False  # whether its label goes to the ledgers that decide
    awaiting: bool = False
    panel: str | None = None
    scores: list[float] | None = None
    typical: bool = False  # a write that the overseers' concern decides
    doubted: bool = False  # whether that concern was a reason to ask
    lesson: int | None = None  # counts the labels in the order that they came
    key: str | None = None  # by which checking the call again finds it, until its episode ends
    repeats: int = 0  # how often the conversation showed the same call before it
    user_words: str | None = None  # of a retry: a digest of all that the user had said by then
    finished: bool = False  # whether the call is known to have had its result
    arguments: dict[str, Any] | None = None  # with their secrets, while the call waits to run
    transcript: str | None = None  # where its messages are kept, for overseers that learn
    messages: str | None = None  # the key of their tree's root
    erased: bool = field(default=False, compare=False)  # texts were taken out since it was read

    @property
    def open_episode(self) -> str | None:
        episode = self.verdict.episode
        return None if self.key is None or episode is None else episode_key(episode)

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
    """Only `find` is sure to see an entry that the same transaction has added or changed."""

    header: StoreHeader

    def find(self, id: str) -> Entry | None: ...

    def latest(self, key: str) -> Entry | None: ...

    def latest_by_retry_key(self, retry_key: str) -> Entry | None: ...

    def in_episode(self, episode: str) -> list[Entry]:
        """Those whose `open_episode` is this."""

    def add(self, entry: Entry) -> None: ...

    def update(self, entry: Entry) -> None: ...

    def recent(self, panel: str, count: int) -> list[Row]:
        """The latest typical calls."""

    def lessons(self, panel: str, count: int) -> list[Row]:
        """The calls that were labelled last."""

    def lessons_after(self, panel: str, lesson: int, count: int) -> list[Entry]:
        """The last of those since that one, in order."""

    def entries(self, count: int, awaiting: bool) -> list[Entry]:
        """The first in the queues for a label; or else the last of all, oldest first."""

    def entries_after(self, number: int, count: int) -> list[Entry]: ...

    def nodes(self, transcript: str, keys: list[str]) -> dict[str, str]:
        """The JSON of those that it has, or that this transaction has added."""

    def add_nodes(self, transcript: str, nodes: dict[str, str]) -> None: ...

    def drop_messages(self, transcript: str) -> None: ...


class Store(Protocol):
    lasts: bool  # whether it outlives the process

    def transaction(self, write: bool = True) -> AbstractContextManager[Transaction]:
        """Changes are kept for good when it ends without an error. `StoreError` if they cannot."""

    def peek(self, key: str) -> Entry | None:
        """As `Transaction.latest`, without waiting for a writer in another process."""

    def compact(self) -> None:
        """Rewrite its file, whose unused space may hold copies of what has been erased."""

    def close(self) -> None: ...
