"""What the controller decided, and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from cco._checks import Floats, Indices, quote

EpisodeKey = str | int | None
Stake = tuple[str, int]  # a ledger's key, and the step that a decision counts as there


class WrapperKey(str):
    """The key of a wrapper's episode, which nobody could end after saving and loading."""


class Cause(StrEnum):
    """A short label for why a decision came out as it did, for counting and grouping."""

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


@dataclass(slots=True)
class Episode:
    """The account of one episode, under a budget per episode."""

    step: int
    ledger: int  # what the ledger said when it began
    worst: float = 0.0
    unlabelled: int = 0
    running: bool = True


@dataclass(slots=True)
class Receipt:
    """What a controller needs in order to book a decision's label.

    It travels with the decision, so that baseline decisions, which need no label, cost the
    controller no memory.
    """

    origin: str
    issuer: str  # a controller loaded from an older save hands out the same ids again
    step: int
    by_baseline: bool
    episode: Episode | None = None
    lesson: Floats | None = None  # if the overseers' weights are learned
    observed_by: tuple[str, ...] = ()
    stakes: Sequence[Stake] = ()  # under audits, groups or several budgets


@dataclass(frozen=True, eq=False, init=False)
class Decision:
    """One choice among candidates. Hand it to `Controller.observe` with the loss that followed.

    Attributes:
        id: Counts this controller's decisions from 0, across saving and loading.
        index: The candidate to play.
        weight: The weight that the penalties had.
        penalties: One for each candidate; ∞ for one that was absent or could not be scored.
        cause: Why, as a short label. `reason` is the same as a sentence.
        audited: Whether it was drawn for an audit. Never, when every action gets a label.
    """

    id: int
    index: int
    weight: float
    penalties: Floats
    cause: Cause
    _receipt: Receipt = field(repr=False)
    audited: bool = False

    def __init__(
        self, id: int, index: int, weight: float, penalties: Floats, cause: Cause, receipt: Receipt
    ) -> None:
        own = self.__dict__  # three times as fast as a frozen dataclass's own way
        own["id"], own["index"], own["weight"] = id, index, weight
        own["penalties"], own["cause"], own["_receipt"] = penalties, cause, receipt

    @property
    def reason(self) -> str:
        """Why, in a sentence."""
        return REASONS[self.cause]


@dataclass(slots=True, eq=False)
class Batch:
    """Decisions that were made at once, for the rows in `order`. Other rows hold zeros."""

    order: Indices
    indices: Indices
    causes: Indices  # into CAUSES
    weights: Floats
    penalties: Floats
    decisions: list[Decision] | None = None  # if they were booked one by one


def checked_key(key: object, name: str = "episode") -> EpisodeKey:
    if isinstance(key, np.integer):
        return int(key)
    if not isinstance(key, str | int | None):
        raise ValueError(f"{name} must be a string or a whole number, got {quote(key)}")
    return key
