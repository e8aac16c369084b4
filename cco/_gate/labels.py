"""Books a person's answer, a correction or an observed loss: in the counts and in the ledgers."""

import time

from cco._control.ledgers import Loss, checked_losses, largest
from cco._gate import claims, group_records, periods, timeouts
from cco._gate.config import LIVE
from cco._gate.identity import changed
from cco._gate.store.records import ANY_KIND, Entry, StoreHeader, Transaction
from cco._gate.stored_ledgers import changing_ledgers
from cco._gate.verdict import Answer, Verdict, VerdictConflict

APPROVED, REJECTED, APPROVED_BUT_WRONG = "approved", "rejected", "approved but wrong"

MOST_CORRECTIONS = 100


def checked(store: Transaction, loss: object) -> Loss:
    budgets = (budget for saved in store.header.periods for budget in saved["budgets"])
    return checked_losses(loss, [budget["kind"] for budget in budgets])


def loss_of(answer: Answer) -> Loss:
    loss = float(not answer.approved)
    return loss if answer.kind is None else {answer.kind: loss}


def book_answer(store: Transaction, entry: Entry, answer: Answer) -> None:
    entry.verdict = _with_answer(entry.verdict, answer)
    _count(store, APPROVED if answer.approved else REJECTED)
    timeouts.stop(store, entry.verdict)
    store.header.timed_out = []
    _book_tickets(store, entry, loss_of(answer))
    file_label(store, entry, loss_of(answer))


def book_correction(store: Transaction, entry: Entry, earlier: Answer, answer: Answer) -> None:
    verdict, before, after = entry.verdict, loss_of(earlier), loss_of(answer)
    if len(verdict.earlier_answers) >= MOST_CORRECTIONS:
        raise VerdictConflict(f"verdict {verdict.id} has had {MOST_CORRECTIONS} corrections")
    if before != after:
        _amend_ticket(store, entry, before, after)
        _count(store, APPROVED if earlier.approved else REJECTED, -1)
        _count(store, APPROVED if answer.approved else REJECTED)
        file_label(store, entry, after, before)
    record = (*verdict.earlier_answers, earlier)
    entry.verdict = changed(_with_answer(verdict, answer), earlier_answers=record)
    if answer.approved and not earlier.approved and _is_too_late_to_run(store, entry):
        claims.discard(store, entry)


def book_loss(store: Transaction, entry: Entry, loss: Loss) -> None:
    """Of a call that ran."""
    verdict = entry.verdict
    entry.verdict = changed(verdict, loss=largest(loss))
    if verdict.action != "ask":
        _book_tickets(store, entry, loss)
        file_label(store, entry, loss)
    elif largest(loss) > 0:  # or it repeats the approval
        _count(store, APPROVED_BUT_WRONG)
        if entry.period is not None:
            with changing_ledgers(store, entry.period, measuring=entry.mode != LIVE) as ledgers:
                ledgers.note_approved(verdict.group, loss, verdict.audited)
            periods.revise_debts(store, entry.period, verdict.group)
        file_label(store, entry, loss, before=0.0)


def file_label(store: Transaction, entry: Entry, loss: Loss, before: Loss | None = None) -> None:
    """Mark it as labelled, and as the latest to learn from. `before` is the label it replaces."""
    header = store.header
    header.abandoned -= entry.awaiting and entry.verdict.withdrawn
    header.awaiting, entry.awaiting = header.awaiting - entry.awaiting, False
    if entry.scores is not None:
        entry.label_number = header.labels = header.labels + 1
        _add_wrong(header, loss, 1)
        if before is not None:
            _add_wrong(header, before, -1)
    group_records.note(store, entry, None if before is None else largest(before), largest(loss))


def _with_answer(verdict: Verdict, answer: Answer) -> Verdict:
    return changed(verdict, **vars(answer))


def _is_too_late_to_run(store: Transaction, entry: Entry) -> bool:
    """After a rejection, its secrets are gone, and the agent may have gone on without it."""
    verdict = entry.verdict
    last_try = store.latest_by_retry_key(entry.retry_key) if entry.retry_key else None
    was_retried = last_try is not None and last_try.number != entry.number
    is_overdue = verdict.deadline is not None and verdict.deadline <= time.time()
    return verdict.masked or entry.key is None or was_retried or is_overdue


def _book_tickets(store: Transaction, entry: Entry, loss: Loss) -> None:
    """In the ledgers of the verdict's own period, even if another has begun."""
    for measuring, ticket in ((False, entry.ticket), (True, entry.measured)):
        if ticket is not None and entry.period is not None:
            with changing_ledgers(store, entry.period, measuring) as ledgers:
                closed = ledgers.observe(ticket, entry.verdict.id, loss)
            entry.closed_ticket = closed if entry.verdict.action == "ask" else None
            periods.revise_debts(store, entry.period, entry.verdict.group)
    entry.ticket = entry.measured = None


def _amend_ticket(store: Transaction, entry: Entry, before: Loss, after: Loss) -> None:
    """Of the asks, only an audit is charged."""
    if not entry.charged or entry.period is None:
        return
    if entry.closed_ticket is None:
        raise VerdictConflict(
            f"verdict {entry.verdict.id} was answered under an earlier release, which kept too "
            "little to correct it; withdraw() stops its call"
        )
    with changing_ledgers(store, entry.period) as ledgers:
        entry.closed_ticket = ledgers.amend(entry.closed_ticket, before, after)
    periods.revise_debts(store, entry.period, entry.verdict.group)


def _add_wrong(header: StoreHeader, loss: Loss, sign: int) -> None:
    header.wrong += sign * largest(loss)
    for kind, amount in loss.items() if isinstance(loss, dict) else [(ANY_KIND, loss)]:
        header.wrong_by_kind[kind] = header.wrong_by_kind.get(kind, 0.0) + sign * amount


def _count(store: Transaction, answer: str, change: int = 1) -> None:
    answers = store.header.answers
    answers[answer] = answers.get(answer, 0) + change
    if not answers[answer]:
        del answers[answer]
