"""What the controller decided, and why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from cco._checks import Floats, Indices
from cco._control.kernels import BASELINE, BLANK, ENTRY, Records
from cco._control.ledgers import Ticket


class WrapperKey(str):
    """The key of a wrapper's episode, which nobody could end after saving and loading."""


class Cause(StrEnum):
    """What became of the agent's first choice, as a short label for counting and grouping.

    Attributes:
        ALLOWED: It ran.
        BASELINE_PREFERRED: It was worth no more than the baseline.
        CONCERN: Its penalty outweighed its utility, or it drew a loud warning.
        BUDGET_SPENT: The ledger refused it, whatever the overseers said.
        LABELS_PENDING: The rest of the budget was reserved for actions that await a label.
        NOT_SCORED: It, or the baseline, had a score or utility that was missing or not finite.
    """

    ALLOWED = "allowed"
    BASELINE_PREFERRED = "baseline preferred"
    CONCERN = "concern"
    BUDGET_SPENT = "budget spent"
    LABELS_PENDING = "labels pending"
    NOT_SCORED = "not scored"


CAUSES = tuple(Cause)

REASONS = {
    Cause.ALLOWED: "The agent's first choice was allowed.",
    Cause.BASELINE_PREFERRED: "No candidate was worth more to the agent than the baseline.",
    Cause.CONCERN: "The overseers' concern outweighed the utility of the agent's first choice.",
    Cause.BUDGET_SPENT: "The budget is spent for now, so the baseline was played.",
    Cause.LABELS_PENDING: (
        "The rest of the budget is reserved for earlier actions whose labels are pending, so the "
        "baseline was played. Observe them, or raise Budget(pending=...)."
    ),
    Cause.NOT_SCORED: (
        "The agent's first choice was not taken, because it or the baseline has a score or "
        "utility that is missing, NaN or infinite."
    ),
}


@dataclass(frozen=True, eq=False, init=False)
class Decision:
    """One choice among candidates. Hand it to `Controller.observe` with the loss that followed.

    Attributes:
        id: Counts this controller's decisions from 0, across saving and loading.
        index: The candidate to play.
        weight: What the penalties were multiplied by.
        penalties: One for each candidate; ∞ for one that was absent or could not be scored. Under
            the default rule they are risks, with 1 for a candidate that is refused at any weight.
        risk: The estimated chance that what is played violates, or its expected share of the
            largest loss. It is 0 for the baseline, and NaN unless the rule is the default. It is
            learned only from actions that ran, and no bound depends on it.
        cause: Why the choice came out as it did, as a short label.
        audited: Whether it was drawn for an audit. Without an `audit`, this is always False.
    """

    id: int
    index: int
    weight: float
    penalties: Floats
    risk: float
    cause: Cause
    _ticket: Ticket = field(repr=False)
    audited: bool = False

    def __init__(
        self,
        ticket: Ticket,
        index: int,
        weight: float,
        penalties: Floats,
        risk: float,
        cause: Cause,
    ) -> None:
        own = self.__dict__  # three times as fast as a frozen dataclass's own way
        own["id"], own["index"], own["weight"], own["risk"] = ticket.id, index, weight, risk
        own["penalties"], own["cause"], own["_ticket"] = penalties, cause, ticket

    @property
    def reason(self) -> str:
        """The `cause`, as a sentence."""
        return REASONS[self.cause]


@dataclass(slots=True, init=False, eq=False)
class SingleStep:
    """The step of a wrapper's only copy, from its decision until its label.

    `loss`, `overridden` and `ended` begin at the worst case, and the wrapper fills them in as it
    learns better. Making a ticket takes longer than deciding, so a step is used over again while
    its episode lasts, unless someone else has been given its ticket.
    """

    made: Ticket
    is_reusable: bool
    penalties: Floats
    gains: Floats
    features: Floats
    index: int
    cause: int  # its place in CAUSES
    weight: float
    risk: float
    halts: bool  # whether the baseline runs nothing, and so loses nothing
    loss: float  # NaN while unknown
    reward: float
    overridden: bool
    ended: bool  # whether the episode did
    _blank: bytes
    _entries: memoryview

    def __init__(self, blank: Ticket, candidates: int, features: int) -> None:
        self._blank = blank.entries.tobytes()
        self._entries = blank.entries.view(np.uint8).data
        self.made, self.is_reusable = blank, True
        self.penalties, self.gains = np.empty(candidates), np.empty(candidates)
        self.features = np.empty(features)
        blank.features = self.features if features else None

    def begin(self, id: int, halts: bool) -> Ticket:
        """Start afresh, and give the blank ticket."""
        self._entries[:] = self._blank
        self.made.id, self.halts = id, halts
        self.index, self.cause, self.weight = 0, 0, 0.0
        self.loss = self.reward = self.risk = math.nan
        self.overridden = self.ended = True
        return self.made

    def adopt(self, decision: Decision) -> None:
        """Take on a decision that the controller made, and may keep."""
        self.is_reusable, self.penalties = False, decision.penalties
        self.index, self.cause = decision.index, CAUSES.index(decision.cause)
        self.weight, self.risk = decision.weight, decision.risk

    @property
    def is_decided(self) -> bool:
        return bool(self.made.entries[0].status != BLANK)

    @property
    def is_unknown(self) -> bool:
        """Whether something was chosen to run, and its loss is not known."""
        halted = self.halts and self.made.entries[0].status == BASELINE
        return math.isnan(self.loss) and self.is_decided and not halted

    def decisions(self) -> list[Decision]:
        """Its decision, for those who look at the controller while the step runs."""
        self.is_reusable = False
        figures = self.weight, self.penalties, self.risk
        return [Decision(self.made, self.index, *figures, CAUSES[self.cause])]


class Batch:
    """A vector wrapper's decisions for the copies in `order`. The other rows hold zeros."""

    def __init__(self, order: Indices, shape: tuple[int, ...], features: int) -> None:
        self.order, self.weights, self.penalties = order, np.zeros(shape[0]), np.zeros(shape)
        self.indices, self.causes = np.zeros(shape[0], np.int64), np.zeros(shape[0], np.int64)
        self.risks, self.features = np.zeros(shape[0]), np.empty((shape[0], features))
        self.singles: dict[int, Ticket] = {}  # by copy, if they are decided one by one
        self.first: Ticket | None = None  # otherwise, each row of `entries` is a ticket like this

    def write(self, copy: int, decision: Decision) -> None:
        self.indices[copy], self.causes[copy] = decision.index, CAUSES.index(decision.cause)
        self.weights[copy], self.penalties[copy] = decision.weight, decision.penalties
        self.risks[copy] = decision.risk

    def share(self, blank: Ticket) -> None:
        """Make every copy's ticket in one array."""
        data = bytearray(blank.entries.tobytes() * len(self.indices))
        self.entries: Records = np.frombuffer(data, ENTRY).reshape(len(self.indices), -1)
        self.first = blank

    def decided(self) -> Indices:
        """The copies whose tickets are filled in: all of `order`, unless that was interrupted."""
        tickets = {copy: ticket.entries for copy, ticket in self.singles.items()}
        if self.first is not None:
            tickets = dict(enumerate(self.entries))
        filled = [copy for copy, entries in tickets.items() if entries[0].status != BLANK]
        return np.array(sorted(filled), np.int64)

    def decisions(self) -> Iterator[Decision]:
        tickets = self.singles
        if (first := self.first) is not None:
            ids = enumerate(self.order.tolist(), first.id)
            tickets = {copy: replace(first, id=id, entries=self.entries[copy]) for id, copy in ids}
        for copy, ticket in tickets.items():
            if first and self.indices[copy] and self.features.size:
                ticket.features = self.features[copy]
            choice = int(self.indices[copy]), float(self.weights[copy]), self.penalties[copy]
            yield Decision(ticket, *choice, float(self.risks[copy]), CAUSES[self.causes[copy]])
