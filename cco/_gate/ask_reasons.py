"""The reasons to ask, each as a cause and a sentence for the person."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cco._checks import Floats, Key
from cco._control.decision import Cause
from cco._control.kernels import SPENT, WAITING, pressure_and_cost
from cco._gate.periods import missing_labels
from cco._gate.risk import RiskModel
from cco._gate.risk_snapshot import CLEAR_RISK, RAREST_SHARE, RiskSnapshot, allowance
from cco._gate.store.records import ANY_KIND, Entry, StoreHeader
from cco._gate.stored_ledgers import LedgerStatus
from cco._gate.verdict import is_permitted

ALLOWED, AUDIT, RETRY = Cause.ALLOWED.value, "audit", "retry"
DENIED, IRREVERSIBLE = "denied", "irreversible"
CONCERN, UNSCORED = Cause.CONCERN.value, Cause.NOT_SCORED.value

_MOST_EXPLANATIONS = 4


class AskReason(NamedTuple):
    cause: str
    reason: str


AUDITED = AskReason(AUDIT, "It was drawn at random for an audit; nothing else spoke against it.")
STARTED = AskReason(
    "already started",
    "This call was started before, and no result came back. It may have taken effect, or still be "
    "running. Approving it runs it again.",
)
LOST = AskReason(
    "verdict lost",
    "This call was proposed earlier, and the gate's store has no verdict on it, as after a restart "
    "with no store. It may have been answered, and have run.",
)
REPEATED = AskReason(RETRY, "It is refused without asking until the user has spoken again.")


def retry(last_try: Entry | None) -> list[AskReason]:
    if last_try is None or is_permitted(last_try.verdict):
        return []
    fate = "was rejected" if last_try.verdict.approved is False else "still awaits an answer"
    if last_try.verdict.approved is None and last_try.verdict.withdrawn:
        fate = "got no answer"
    where = "in this conversation"
    if last_try.verdict.episode is None:
        where = "here or in another conversation"
    return [AskReason(RETRY, f"The same call {fate} {where}.")]


def closed(statuses: Sequence[LedgerStatus], header: StoreHeader) -> Iterator[AskReason]:
    for status in statuses:
        if status.answer == SPENT:
            reason = f"{_name(status)} is spent for now.{_lapses(status)}"
            if status.ledger.carried:
                reason += " It began in debt, in which calls without a label count as wrong."
            yield AskReason(Cause.BUDGET_SPENT.value, reason)
        elif status.answer == WAITING:
            yield AskReason(
                Cause.LABELS_PENDING.value,
                f"Labels are missing for {status.ledger.unlabelled} earlier calls, and what is "
                f"left is reserved for them. {missing_labels(header)}",
            )


def warning(snapshot: RiskSnapshot, odds: float, risk: float, rate: float) -> Iterator[AskReason]:
    """The floor: these are asked about however much budget is to spare."""
    if risk >= max(CLEAR_RISK, rate):
        yield AskReason(CONCERN, f"The overseers put its risk of being wrong at {_percent(risk)}.")
    elif snapshot.stands_out(odds):
        yield AskReason(
            CONCERN, f"It draws more concern than {1 - RAREST_SHARE:.0%} of recent calls."
        )


def too_costly(
    statuses: Sequence[LedgerStatus],
    header: StoreHeader,
    probability: float,
    expected: float,
    risk: float,
) -> Iterator[AskReason]:
    """Whether allowing all calls as risky as this would spend faster than a ledger can afford."""
    for status in statuses:
        pressure, cost = pressure_and_cost(status.ledger, probability)
        loss = expected * cost
        if kind := status.kind:
            found = sum(header.wrong_by_kind.get(name, 0.0) for name in (kind, ANY_KIND))
            loss *= (found + 1) / (header.wrong + 1)
        if loss > allowance(status.ledger.target, pressure):
            yield AskReason(
                CONCERN,
                f"{_name(status)} has no room for calls with a risk of {_percent(risk)}."
                + _lapses(status),
            )
            return


def over_threshold(risk: float, threshold: float) -> Iterator[AskReason]:
    if risk >= threshold:
        yield AskReason(
            CONCERN,
            f"Its risk of {_percent(risk)} reaches the fixed threshold, {_percent(threshold)}.",
        )


def loudest(model: RiskModel, scores: Floats) -> list[int]:
    """The scores that add most to the risk."""
    parts = scores * model.slopes
    order = np.argsort(-parts, kind="stable")[:_MOST_EXPLANATIONS].tolist()
    return [column for column in order if parts[column] > max(0.0, parts.max() / 5)]


def bad_record(group: Key) -> str:
    return f"Recent calls of the group {group!r} were wrong."


def _name(status: LedgerStatus) -> str:
    kind = f" for {status.kind!r}" if status.kind else ""
    group = "" if status.group is None else f" of the group {status.group!r}"
    return f"The {100 * status.ledger.target:g}% budget{kind}{group}"


def _lapses(status: LedgerStatus) -> str:
    expired = status.ledger.expired
    return f" Labels were missing too long for {expired}, charged as wrong." if expired else ""


def _percent(risk: float) -> str:
    return f"{100 * risk:.2g}%" if risk < 0.1 else f"{min(risk, 0.99):.0%}"
