"""Everything that a gate does after its verdict. It needs the store, and no overseer."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn, Self

import numpy as np

from cco._checks import number, quote, whole_number
from cco._control import accounts
from cco._control.budget import checked_pardon
from cco._control.certificate import Certificate
from cco._control.decision import EpisodeKey, checked_key
from cco._control.ledger import Loss, largest
from cco._gate import claims, held_back, privacy
from cco._gate.config import GateConfig
from cco._gate.identity import changed, copied, episode_key
from cco._gate.modes import LIVE
from cco._gate.store import open_store
from cco._gate.store.records import ANY_KIND, Entry, Store, Transaction
from cco._gate.verdict import StoreError, Verdict, is_permitted

APPROVED, REJECTED, APPROVED_BUT_WRONG = "approved", "rejected", "approved but wrong"

_BATCH = 2000  # verdicts to a transaction, so that live checks get their turn


class LabelQueue:
    def __init__(self, store: Store, config: GateConfig) -> None:
        self._store, self._config = store, config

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
        with self._changing(id) as (store, entry):
            verdict = entry.verdict
            if verdict.action == "allow":
                raise ValueError(f"verdict {id} allowed its call: use observe() to label it")
            if verdict.action == "deny":
                raise ValueError(f"verdict {id} denied its call, and takes no answer")
            if verdict.approved is None:
                book_answer(store, entry, bool(approved), loss)
            elif verdict.approved != approved:
                answer = APPROVED if verdict.approved else REJECTED
                raise ValueError(f"verdict {id} has already been {answer}")
        self._labelled()
        return own_copy(privacy.with_secrets(entry))

    def observe(self, id: str, loss: float | Mapping[str, float]) -> Verdict:
        """Say what a call that ran turned out to be: its loss in [0, 1], or `{kind: loss}`.

        Late and out of order is fine; twice is an error. A call that a person approved is never
        charged, and neither is one that the audits stand in for.
        """
        checked = self._checked(loss)
        with self._changing(id) as (store, entry):
            verdict = entry.verdict
            if not is_permitted(verdict):
                state = "rejected" if verdict.approved is False else "not answered: use resolve()"
                state = "denied" if verdict.action == "deny" else state
                raise ValueError(f"the call of verdict {id} did not run, as it was {state}")
            if verdict.loss is not None:
                raise ValueError(f"verdict {id} has already been observed")
            _book_loss(store, entry, checked)
            entry.verdict = changed(verdict, loss=largest(checked))
            if verdict.action == "allow" or entry.verdict.loss:  # or it repeats the approval
                file_label(store, entry, checked)
            claims.finish(store, entry)
        self._labelled()
        return own_copy(entry.verdict)

    def verdict(self, id: str) -> Verdict:
        """A stored verdict as it stands now. An ask has its secrets until its call is claimed."""
        with self._store.transaction(write=False) as store:
            return own_copy(privacy.with_secrets(find_entry(store, id)))

    def verdicts(self, count: int = 100) -> list[Verdict]:
        """The latest, oldest first, with their secrets masked."""
        return self._listed(count, awaiting=False)

    def unlabelled(self, count: int = 100) -> list[Verdict]:
        """The oldest that await `resolve`, if they ask, or else `observe`. Shadow ones go last."""
        return self._listed(count, awaiting=True)

    def end_episode(self, episode: EpisodeKey = None) -> None:
        """End a conversation; its labels may still follow. One left open holds nothing back.

        A later conversation of the same name is a new one, and gets none of its approvals.
        """
        episode = checked_key(episode)
        with self._store.transaction() as store:
            if self._config.deciding.by_episode:
                held_back.end_episode(store, episode)
                accounts.end_episode(store, episode)
            for entry in store.in_episode(episode_key(episode)):
                entry.key = entry.user_words = None
                if entry.verdict.approved:
                    privacy.erase_secrets(entry)
                store.update(entry)

    def forget(
        self,
        *,
        episode: EpisodeKey = None,
        group: EpisodeKey = None,
        before: datetime | float | None = None,
    ) -> int:
        """Erase the arguments, reasons and messages of verdicts, and give their number.

        Counts, labels and scores stay, so no certificate changes. An ask whose call has not run is
        withdrawn. Given several arguments, it erases the verdicts that fit them all.

        Args:
            episode: Those of this conversation.
            group: Those of this group.
            before: Those made before this time, as a `datetime` or in seconds since 1970.
        """
        names = {"episode": checked_key(episode), "group": checked_key(group, "group")}
        names = {what: name for what, name in names.items() if name is not None}
        if not names and before is None:
            raise ValueError("say what to forget: give episode=, group= or before=")
        seconds = before.timestamp() if isinstance(before, datetime) else before
        end = math.inf if seconds is None else number("before", seconds)

        def fits(verdict: Verdict) -> bool:  # as text, since adapters turn names into that
            return verdict.time < end and all(
                (own := getattr(verdict, what)) is not None and str(own) == str(name)
                for what, name in names.items()
            )

        forgotten = last = 0
        while True:
            with self._store.transaction() as store:
                entries = store.entries_after(last, _BATCH)
                forgotten += sum(_forget(store, one) for one in entries if fits(one.verdict))
            if not entries:
                self._forgotten()
                self._store.compact()
                return forgotten
            last = entries[-1].number

    def certificate(self) -> Certificate:
        """Whether the budget, or the first of several, has held, and whether it had to."""
        return self._certificates(first=True)[0]

    def certificates(self) -> list[Certificate]:
        """One for each budget, in order, and then one for each group."""
        return self._certificates(first=False)

    def forgive(self, amount: float, *, kind: str | None = None, group: EpisodeKey = None) -> None:
        """Take violations off the debt, so that calls can be allowed again.

        The limit rises to match, and every later certificate says so.
        """
        amount = checked_pardon(amount)
        if self._config.mode != LIVE:
            raise ValueError(f"in {self._config.mode} mode no debt holds calls back")
        with self._store.transaction() as store:
            self._config.deciding.forgive(store, amount, kind, group)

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

    def _certificates(self, first: bool) -> list[Certificate]:
        with self._store.transaction(write=False) as store:
            since = None if self._store.lasts else store.header.since
            return [changed(one, since=since) for one in self._config.certificates(store, first)]

    def _checked(self, loss: Any) -> Loss:
        return self._config.deciding.checked_loss(loss)

    def _listed(self, count: int, awaiting: bool) -> list[Verdict]:
        count = whole_number("count", count)
        with self._store.transaction(write=False) as store:
            verdicts = [entry.verdict for entry in store.entries(count, awaiting)]
        return [own_copy(privacy.masked_verdict(verdict)) for verdict in verdicts]

    @contextmanager
    def _changing(self, id: str) -> Iterator[tuple[Transaction, Entry]]:
        """Stores the entry afterwards, without any secrets that its call no longer needs."""
        with self._store.transaction() as store:
            yield store, (entry := find_entry(store, id))
            if entry.finished or entry.verdict.claimed or entry.verdict.approved is False:
                privacy.erase_secrets(entry)
            store.update(entry)

    def _labelled(self) -> None:
        """A label has been stored."""

    def _forgotten(self) -> None:
        """Texts have been erased from the store."""


def open_label_queue(place: str | os.PathLike[str]) -> LabelQueue:
    """On a store that exists, with its live settings if it has live verdicts."""
    store = open_store(place, create=False)
    with store.transaction(write=False) as transaction:
        header = transaction.header
    by_mode = {mode: saved for mode, saved in header.terms.items() if mode in header.causes}
    by_mode = by_mode or header.terms
    if not by_mode:
        raise StoreError("no gate has used this store yet")
    mode = LIVE if LIVE in by_mode else list(by_mode)[-1]
    return LabelQueue(store, GateConfig.read(mode, by_mode[mode]))


def own_copy(verdict: Verdict) -> Verdict:
    """Editing its arguments must not change those in a store in memory."""
    return changed(verdict, call=copied(verdict.call))


def book_answer(store: Transaction, entry: Entry, approved: bool, loss: Loss) -> None:
    entry.verdict = changed(entry.verdict, approved=approved)
    _count(store, APPROVED if approved else REJECTED)
    if entry.charged:
        accounts.close_tickets(store, entry.stakes, entry.number, loss)
    file_label(store, entry, loss)


def file_label(store: Transaction, entry: Entry, loss: Loss) -> None:
    """Mark it as labelled, and as the latest lesson."""
    header = store.header
    header.awaiting, entry.awaiting = header.awaiting - entry.awaiting, False
    if entry.scores is not None:
        entry.lesson = header.lessons = header.lessons + 1
        header.wrong += largest(loss)
        for kind, amount in loss.items() if isinstance(loss, dict) else [(ANY_KIND, loss)]:
            header.wrong_by_kind[kind] = header.wrong_by_kind.get(kind, 0.0) + amount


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


def _forget(store: Transaction, entry: Entry) -> bool:
    """Says whether there was anything left to erase."""
    verdict, before = entry.verdict, changed(entry)
    has_run = verdict.claimed or entry.finished
    if verdict.action == "ask" and verdict.approved is not False and not has_run:
        claims.withdraw(store, entry)
    if entry.transcript is not None:
        store.drop_messages(entry.transcript)
    privacy.erase_texts(entry)
    store.update(entry)
    return entry != before or not verdict.masked


def _count(store: Transaction, answer: str) -> None:
    store.header.answers[answer] = store.header.answers.get(answer, 0) + 1


def find_entry(store: Transaction, id: object) -> Entry:
    if not isinstance(id, str):
        raise ValueError(f"give the verdict's id, which is a string; got {quote(id)}")
    if not (id.isascii() and id.isalnum()) or (entry := store.find(id)) is None:
        raise ValueError(f"there is no verdict with the id {quote(id)}")
    return entry
