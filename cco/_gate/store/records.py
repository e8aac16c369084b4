"""What a gate keeps, and what it asks of a store."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from cco._control.records import SavedTicket
from cco._files import damage
from cco._gate.config import SHADOW, WARM_START
from cco._gate.identity import changed, episode_key
from cco._gate.risk_snapshot import Row
from cco._gate.verdict import StoreError, Verdict
from cco._secrets import masked

KIND, VERSION = "cco.gate", 4
ANY_KIND = ""  # of a loss that came without one
QUEUES = ABANDONED, AWAITED, SHADOWED = -1, 0, 1  # for a label, in the order that they are served
FILTERS = "episode_name", "group_name", "tool_name"  # of an entry; the first picks out the fewest

Filter = dict[str, str]  # the names that an entry must have, in the order of FILTERS
Item = TypeVar("Item")


@dataclass
class StoreHeader:
    """A store's counts and settings. A write transaction locks this row, and so is exclusive."""

    entries: int = 0
    scored: int = 0  # calls in the stream of ordinary writes
    labels: int = 0
    awaiting: int = 0
    abandoned: int = 0  # of those, the ones that timed out or were withdrawn
    next_deadline: float | None = None
    denied: int = 0  # calls that were refused without asking
    unguarded: int = 0  # writes that shadow or fixed gates allowed since the first live verdict
    causes: dict[str, dict[str, int]] = field(default_factory=dict)  # verdicts, by mode and cause
    asks: dict[str, int] = field(default_factory=dict)  # by cause
    # If asks have timed out since the latest answer: when the first was made, and the last ended.
    timed_out: list[float] = field(default_factory=list)
    answers: dict[str, int] = field(default_factory=dict)
    wrong: float = 0.0  # among the labels
    wrong_by_kind: dict[str, float] = field(default_factory=dict)
    periods: list[dict[str, Any]] = field(default_factory=list)  # replaced, and never changed
    panels: dict[str, list[str]] = field(default_factory=dict)  # the overseers' names
    snapshots: dict[str, list[int]] = field(default_factory=dict)  # scored and labels at the time
    since: float = field(default_factory=time.time)  # it knows of no call from before this

    def copy(self) -> "StoreHeader":
        tables = {name: dict(one) for name, one in vars(self).items() if isinstance(one, dict)}
        tables["causes"] = {mode: dict(counts) for mode, counts in self.causes.items()}
        return changed(self, **tables)

    def count_ask(self, entry: "Entry") -> None:
        if entry.verdict.action == "ask" and entry.mode != WARM_START:
            self.asks[entry.verdict.cause] = self.asks.get(entry.verdict.cause, 0) + 1


@dataclass
class Entry:
    """A verdict, with its secrets masked, and what it takes to book its label and to learn."""

    verdict: Verdict
    number: int
    mode: str  # live, shadow, fixed or warm start
    period: int | None = None  # its place in the header, if the call was counted
    retry_key: str | None = None  # the same for an episode's equal calls
    ticket: SavedTicket | None = None  # in the ledgers that decide, until its label comes
    measured: SavedTicket | None = None  # in those that only count
    closed_ticket: SavedTicket | None = None  # of an audit, while its answer can be corrected
    charged: bool = False  # whether its label goes to the ledgers that decide
    awaiting: bool = False
    panel: str | None = None
    scores: list[float] | None = None
    typical: bool = False  # a write that the overseers' concern decides
    doubted: bool = False  # whether that concern was a reason to ask
    label_number: int | None = None  # counts the labels in the order that they came
    key: str | None = None  # by which checking the call again finds it, until its episode ends
    repeats: int = 0  # how often the conversation showed the same call before it
    user_words: str | None = None  # of a retry: a digest of all that the user had said by then
    finished: bool = False  # whether the call is known to have had its result
    arguments: dict[str, Any] | None = None  # with their secrets, while the call waits to run
    transcript: str | None = None  # where its messages are kept, for overseers that learn
    messages: str | None = None  # the key of their tree's root
    has_copy: bool = False  # whether its messages are kept for its reviewer
    erased: bool = field(default=False, compare=False)  # texts were taken out since it was read

    @property
    def open_episode(self) -> str | None:
        episode = self.verdict.episode
        return None if self.key is None or episode is None else episode_key(episode)

    @property
    def episode_name(self) -> str | None:
        """As text, since adapters and the command line turn names into that."""
        return None if self.verdict.episode is None else str(self.verdict.episode)

    @property
    def group_name(self) -> str | None:
        return None if self.verdict.group is None else str(self.verdict.group)

    @property
    def tool_name(self) -> str:
        return self.verdict.call.name

    @property
    def started(self) -> bool:
        """Whether its call has been claimed, or is known to have run without a claim."""
        return self.verdict.claimed or self.finished

    @property
    def waiting_since(self) -> float | None:
        return self.verdict.time if self.awaiting and self.verdict.waiting else None

    @property
    def answered_at(self) -> float | None:
        return self.verdict.answered_at if self.verdict.action == "ask" else None

    @property
    def queue(self) -> int | None:
        return self.place[0] if self.awaiting else None

    @property
    def place(self) -> tuple[int, int]:
        """The queue in which it awaits its label, or did, and its number.

        A shadow run's backlog must not bury the calls that an agent or a ledger waits for.
        """
        if self.mode == SHADOW and self.verdict.action == "allow":
            return SHADOWED, self.number
        return ABANDONED if self.verdict.withdrawn and self.charged else AWAITED, self.number

    @property
    def row(self) -> Row:
        return Row(self.scores or [], self.label, self.doubted)

    @property
    def label(self) -> float | None:
        verdict = self.verdict
        if verdict.loss is None and verdict.approved is not None:
            return float(not verdict.approved)
        return verdict.loss


class Transaction(Protocol):
    """Only `find` is sure to see an entry that the same transaction has added or changed."""

    header: StoreHeader
    name: str  # the store's, for errors

    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        """The item, which `read` makes from its JSON if need be. Never change it in place."""

    def put(self, key: str, item: Any) -> None:
        """Keep a new or changed item: JSON, or a pydantic model."""

    def drop(self, key: str) -> None: ...

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]: ...

    def find(self, id: str) -> Entry | None: ...

    def latest(self, key: str) -> Entry | None: ...

    def latest_by_retry_key(self, retry_key: str) -> Entry | None: ...

    def in_episode(self, episode: str) -> list[Entry]:
        """Those whose `open_episode` is this."""

    def add(self, entry: Entry) -> None:
        """It is counted in `header.asks` too."""

    def update(self, entry: Entry) -> None: ...

    def recent(self, panel: str, count: int) -> list[Row]:
        """The latest typical calls."""

    def labelled(self, panel: str, count: int) -> list[Row]:
        """The calls that were labelled last."""

    def labelled_after(self, panel: str, label_number: int, count: int) -> list[Entry]:
        """The last of those since that one, in order."""

    def entries(
        self, count: int, awaiting: bool, names: Filter | None = None, past: Entry | None = None
    ) -> list[Entry]:
        """The first in the queues for a label; or else the last of all, oldest first.

        They have these `names`, and a page begins `past` the entry that ended the one before.
        """

    def count_queued(self, names: Filter) -> int: ...

    def answered(self, count: int, names: Filter) -> list[Entry]:
        """The asks that were answered last, latest first."""

    def waiting(self) -> tuple[int, float | None]:
        """How many asks wait for an answer, and when the oldest was made."""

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


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise StoreError(f"the store {name} is damaged: {masked(damage(error))}") from None
