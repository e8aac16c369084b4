"""Everything that a gate does after its verdict. It needs the store, and no overseer."""

import os
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np

from cco._checks import quote, whole_number
from cco._control import accounts
from cco._control.budget import checked_pardon
from cco._control.certificate import Certificate
from cco._control.decision import EpisodeKey, checked_key
from cco._control.ledger import Loss, largest
from cco._gate.identity import changed, copied
from cco._gate.store import ANY_KIND, Entry, Store, Transaction, open_store
from cco._gate.terms import LIVE, Terms
from cco._gate.verdict import StoreError, Verdict

APPROVED, REJECTED, APPROVED_BUT_WRONG = "approved", "rejected", "approved but wrong"


class Desk:
    def __init__(self, store: Store, terms: Terms) -> None:
        self._store, self._terms = store, terms

    def resolve(self, id: str, approved: bool, *, kind: str | None = None) -> Verdict:
        """Give the person's answer to an "ask". The same answer again changes nothing.

        Args:
            id: The verdict's.
            approved: Whether the call may run. A rejection means that it was wrong.
            kind: With budgets for kinds, what kind of wrong; left out, it counts as every kind.
        """
        if not isinstance(approved, bool | np.bool_):
            raise ValueError(f"approved must be True or False, got {quote(approved)}")
        loss = self._checked(float(not approved) if kind is None else {kind: float(not approved)})
        with self._store.transaction() as store:
            entry = _found(store, id)
            verdict = entry.verdict
            if verdict.action != "ask":
                raise ValueError(f"verdict {id} allowed its call: use observe() to label it")
            if verdict.approved is None:
                book_answer(store, entry, bool(approved), loss)
            elif verdict.approved != approved:
                answer = APPROVED if verdict.approved else REJECTED
                raise ValueError(f"verdict {id} has already been {answer}")
        self._labelled()
        return own_copy(entry.verdict)

    def observe(self, id: str, loss: float | Mapping[str, float]) -> Verdict:
        """Say what a call that ran turned out to be: its loss in [0, 1], or `{kind: loss}`.

        Late and out of order is fine; twice is an error. A call that a person approved is never
        charged, and neither is one that the audits stand in for.
        """
        checked = self._checked(loss)
        with self._store.transaction() as store:
            entry = _found(store, id)
            verdict = entry.verdict
            if not verdict.may_run:
                state = "rejected" if verdict.approved is False else "not answered: use resolve()"
                raise ValueError(f"the call of verdict {id} did not run, as it was {state}")
            if verdict.loss is not None:
                raise ValueError(f"verdict {id} has already been observed")
            _book_loss(store, entry, checked)
            entry.verdict = changed(verdict, loss=largest(checked))
            if verdict.action == "allow" or entry.verdict.loss:  # or it repeats the approval
                file_label(store, entry, checked)
            store.update(entry)
        self._labelled()
        return own_copy(entry.verdict)

    def verdict(self, id: str) -> Verdict:
        """A stored verdict, with its answer and loss as they stand now."""
        with self._store.transaction(write=False) as store:
            return own_copy(_found(store, id).verdict)

    def verdicts(self, count: int = 100) -> list[Verdict]:
        """The latest, oldest first."""
        return self._listed(count, awaiting=False)

    def unlabelled(self, count: int = 100) -> list[Verdict]:
        """The oldest that await `resolve`, if they ask, or else `observe`. Shadow ones go last."""
        return self._listed(count, awaiting=True)

    def end_episode(self, episode: EpisodeKey = None) -> None:
        """End a conversation; its labels may still follow. One left open holds nothing back."""
        episode = checked_key(episode)
        if self._terms.deciding.by_episode:
            with self._store.transaction() as store:
                accounts.end_episode(store, episode)

    def certificate(self) -> Certificate:
        """Whether the budget, or the first of several, has held, and whether it had to."""
        with self._store.transaction(write=False) as store:
            return self._terms.certificates(store, first=True)[0]

    def certificates(self) -> list[Certificate]:
        """One for each budget, in order, and then one for each group."""
        with self._store.transaction(write=False) as store:
            return self._terms.certificates(store)

    def forgive(self, amount: float, *, kind: str | None = None, group: EpisodeKey = None) -> None:
        """Take violations off the debt, so that calls can be allowed again.

        The limit rises to match, and every later certificate says so.
        """
        amount = checked_pardon(amount)
        if self._terms.mode != LIVE:
            raise ValueError(f"in {self._terms.mode} mode no debt holds calls back")
        with self._store.transaction() as store:
            self._terms.deciding.forgive(store, amount, kind, group)

    def close(self) -> None:
        """Let go of the store's connections. Everything is saved already."""
        self._store.close()

    def __enter__(self) -> Self:
        """A `with` statement closes it at the end."""
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Gate cannot be copied or pickled; make another on the same store")

    def _checked(self, loss: Any) -> Loss:
        return self._terms.deciding.checked_loss(loss)

    def _listed(self, count: int, awaiting: bool) -> list[Verdict]:
        count = whole_number("count", count)
        with self._store.transaction(write=False) as store:
            return [own_copy(entry.verdict) for entry in store.entries(count, awaiting)]

    def _labelled(self) -> None:
        """A label has been stored."""


def open_desk(place: str | os.PathLike[str]) -> Desk:
    """On a store that exists, under its live terms if it has live verdicts."""
    store = open_store(place, create=False)
    with store.transaction(write=False) as transaction:
        tally = transaction.tally
    terms = {mode: saved for mode, saved in tally.terms.items() if mode in tally.causes}
    terms = terms or tally.terms
    if not terms:
        raise StoreError("no gate has used this store yet")
    mode = LIVE if LIVE in terms else list(terms)[-1]
    return Desk(store, Terms.read(mode, terms[mode]))


def own_copy(verdict: Verdict) -> Verdict:
    """Editing its arguments must not change those in a store in memory."""
    return changed(verdict, call=copied(verdict.call))


def book_answer(store: Transaction, entry: Entry, approved: bool, loss: Loss) -> None:
    entry.verdict = changed(entry.verdict, approved=approved)
    _count(store, APPROVED if approved else REJECTED)
    if entry.charged:
        accounts.close_tickets(store, entry.stakes, entry.number, loss)
    file_label(store, entry, loss)
    store.update(entry)


def file_label(store: Transaction, entry: Entry, loss: Loss) -> None:
    """Mark it as labelled, and as the latest lesson."""
    tally = store.tally
    tally.awaiting, entry.awaiting = tally.awaiting - entry.awaiting, False
    if entry.scores is not None:
        entry.lesson = tally.lessons = tally.lessons + 1
        tally.wrong += largest(loss)
        for kind, amount in loss.items() if isinstance(loss, dict) else [(ANY_KIND, loss)]:
            tally.wrong_by_kind[kind] = tally.wrong_by_kind.get(kind, 0.0) + amount


def _book_loss(store: Transaction, entry: Entry, loss: Loss) -> None:
    verdict = entry.verdict
    if verdict.action == "ask":
        accounts.note_approved(store, entry.measured or entry.stakes, loss, verdict.audited)
        if largest(loss) > 0:
            _count(store, APPROVED_BUT_WRONG)
    elif entry.mode == LIVE:
        accounts.note_known(store, entry.stakes, loss)
        if entry.charged:
            accounts.close_tickets(store, entry.stakes, entry.number, loss)
    else:
        accounts.charge_unticketed(store, entry.measured, loss)
        if entry.charged:
            accounts.charge_unticketed(store, entry.stakes, loss)


def _count(store: Transaction, answer: str) -> None:
    store.tally.answers[answer] = store.tally.answers.get(answer, 0) + 1


def _found(store: Transaction, id: object) -> Entry:
    if not isinstance(id, str):
        raise ValueError(f"give the verdict's id, which is a string; got {quote(id)}")
    if not (id.isascii() and id.isalnum()) or (entry := store.find(id)) is None:
        raise ValueError(f"there is no verdict with the id {quote(id)}")
    return entry
