"""Everything that a gate does after its verdict. It needs the store, and no overseer."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import NoReturn, Self

import numpy as np

from cco._checks import Key, checked_key, number, quote, whole_number
from cco._control.certificate import Certificate
from cco._control.ledgers import Loss, checked_losses, largest
from cco._gate import claims, periods, privacy, timeouts
from cco._gate.config import LIVE, GateConfig, read_config
from cco._gate.identity import changed, episode_key, own_copy
from cco._gate.store.records import ANY_KIND, Entry, Store, Transaction
from cco._gate.stored_ledgers import changing_ledgers
from cco._gate.verdict import Verdict, is_permitted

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
        answer = float(not approved) if kind is None else {kind: float(not approved)}
        with self._changing(id) as (store, entry):
            verdict, loss = entry.verdict, _checked(store, answer)
            if verdict.action == "allow":
                raise ValueError(f"verdict {id} allowed its call: use observe() to label it")
            if verdict.action == "deny":
                raise ValueError(f"verdict {id} denied its call, and takes no answer")
            if verdict.approved is None:
                book_answer(store, entry, bool(approved), loss)
            elif verdict.approved != approved:
                earlier = APPROVED if verdict.approved else REJECTED
                raise ValueError(f"verdict {id} has already been {earlier}")
        self._labelled()
        return own_copy(privacy.with_secrets(entry))

    def observe(self, id: str, loss: float | Mapping[str, float]) -> Verdict:
        """Say what a call that ran turned out to be: its loss in [0, 1], or `{kind: loss}`.

        Late and out of order is fine; twice is an error. A call that a person approved is never
        charged, and neither is one that the audits stand in for.
        """
        with self._changing(id) as (store, entry):
            verdict, checked = entry.verdict, _checked(store, loss)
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

    def withdraw(self, id: str) -> Verdict:
        """Give up on an "ask", so that the agent goes on without its call, which can never run.

        An audit still needs its label, and goes to the head of `unlabelled()`.
        """
        with self._changing(id) as (store, entry):
            if entry.verdict.action != "ask":
                raise ValueError(f"verdict {id} did not ask, so there is nothing to withdraw")
            if entry.verdict.claimed or entry.finished:
                raise ValueError(f"the call of verdict {id} has already been started")
            timeouts.stop(store, entry.verdict)
            claims.withdraw(store, entry)
        return own_copy(entry.verdict)

    def verdict(self, id: str) -> Verdict:
        """A stored verdict as it stands now. An ask has its secrets until its call is claimed."""
        with self._reading() as store:
            return own_copy(privacy.with_secrets(find_entry(store, id)))

    def verdicts(self, count: int = 100) -> list[Verdict]:
        """The latest, oldest first, with their secrets masked."""
        return self._listed(count, awaiting=False)

    def unlabelled(self, count: int = 100) -> list[Verdict]:
        """Those that await `resolve`, if they ask, or else `observe`.

        Audits that timed out or were withdrawn come first, then the oldest, and shadow ones last.
        """
        return self._listed(count, awaiting=True)

    def end_episode(self, episode: Key = None) -> None:
        """End a conversation; its labels may still follow. One left open holds nothing back.

        A later conversation of the same name is a new one, and gets none of its approvals.
        """
        episode = checked_key(episode)
        with self._store.transaction() as store:
            for period, saved in enumerate(store.header.periods):
                if (config := read_config(saved)).has_episodes:
                    for measuring in {False, config.mode != LIVE}:
                        with changing_ledgers(store, period, measuring) as ledgers:
                            ledgers.end_episode(episode)
            for entry in store.in_episode(episode_key(episode)):
                entry.key = entry.user_words = None
                if entry.verdict.approved:
                    privacy.erase_secrets(entry)
                store.update(entry)

    def forget(
        self,
        *,
        episode: Key = None,
        group: Key = None,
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

    def certificate(self, period: int | None = None) -> Certificate:
        """Whether the budget, or the first of several, has held, and whether it had to.

        Args:
            period: An earlier period of the store, counted from 1, in place of the present one.
        """
        return self._certificates(period, groups=False)[0]

    def certificates(self, period: int | None = None) -> list[Certificate]:
        """One for each budget, in order, and then one for each group."""
        return self._certificates(period, groups=True)

    def forgive(self, amount: float, *, kind: str | None = None, group: Key = None) -> None:
        """Take violations off the debt, so that calls can be allowed again.

        The limit rises to match, and every later certificate says so.
        """
        if self._config.mode != LIVE:
            raise ValueError(f"in {self._config.mode} mode no debt holds calls back")
        with self._store.transaction() as store:
            period = periods.in_force(store.header, self._config)
            with changing_ledgers(store, period) as stored:
                stored.read_every_group()
                stored.ledgers.forgive(amount, kind, group)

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

    def _certificates(self, number: int | None, groups: bool) -> list[Certificate]:
        with self._reading() as store:
            header = store.header
            period = periods.latest(header, self._config)
            if number is not None:
                period = periods.numbered(header, self._config.mode, number)
            since = None if self._store.lasts else header.since
            return [changed(c, since=since) for c in periods.certificates(store, period, groups)]

    def _listed(self, count: int, awaiting: bool) -> list[Verdict]:
        count = whole_number("count", count)
        with self._reading() as store:
            verdicts = [entry.verdict for entry in store.entries(count, awaiting)]
        return [own_copy(privacy.masked_verdict(verdict)) for verdict in verdicts]

    @contextmanager
    def _reading(self) -> Iterator[Transaction]:
        """It writes only if an ask has timed out."""
        with self._store.transaction(write=False) as store:
            if not timeouts.any_overdue(store.header):
                yield store
                return
        with self._store.transaction() as store:
            timeouts.withdraw_overdue(store)
        with self._store.transaction(write=False) as store:
            yield store

    @contextmanager
    def _changing(self, id: str) -> Iterator[tuple[Transaction, Entry]]:
        """Stores the entry afterwards, without any secrets that its call no longer needs."""
        with self._store.transaction() as store:
            timeouts.withdraw_overdue(store)
            yield store, (entry := find_entry(store, id))
            if entry.finished or entry.verdict.claimed or entry.verdict.approved is False:
                privacy.erase_secrets(entry)
            store.update(entry)

    def _labelled(self) -> None:
        """A label has been stored."""

    def _forgotten(self) -> None:
        """Texts have been erased from the store."""


def book_answer(store: Transaction, entry: Entry, approved: bool, loss: Loss) -> None:
    entry.verdict = changed(entry.verdict, approved=approved)
    _count(store, APPROVED if approved else REJECTED)
    timeouts.stop(store, entry.verdict)
    _book_tickets(store, entry, loss)
    file_label(store, entry, loss)


def file_label(store: Transaction, entry: Entry, loss: Loss) -> None:
    """Mark it as labelled, and as the latest to learn from."""
    header = store.header
    header.abandoned -= entry.awaiting and entry.verdict.withdrawn
    header.awaiting, entry.awaiting = header.awaiting - entry.awaiting, False
    if entry.scores is not None:
        entry.label_number = header.labels = header.labels + 1
        header.wrong += largest(loss)
        for kind, amount in loss.items() if isinstance(loss, dict) else [(ANY_KIND, loss)]:
            header.wrong_by_kind[kind] = header.wrong_by_kind.get(kind, 0.0) + amount


def _book_loss(store: Transaction, entry: Entry, loss: Loss) -> None:
    verdict = entry.verdict
    if verdict.action != "ask":
        _book_tickets(store, entry, loss)
    elif largest(loss) > 0:
        _count(store, APPROVED_BUT_WRONG)
        if entry.period is not None:
            with changing_ledgers(store, entry.period, measuring=entry.mode != LIVE) as ledgers:
                ledgers.note_approved(verdict.group, loss, verdict.audited)
            periods.revise_debts(store, entry.period, verdict.group)


def _book_tickets(store: Transaction, entry: Entry, loss: Loss) -> None:
    """In the ledgers of the verdict's own period, even if another has begun."""
    for measuring, ticket in ((False, entry.ticket), (True, entry.measured)):
        if ticket is not None and entry.period is not None:
            with changing_ledgers(store, entry.period, measuring) as ledgers:
                ledgers.observe(ticket, entry.verdict.id, loss)
            periods.revise_debts(store, entry.period, entry.verdict.group)
    entry.ticket = entry.measured = None


def _checked(store: Transaction, loss: object) -> Loss:
    budgets = (budget for saved in store.header.periods for budget in saved["budgets"])
    return checked_losses(loss, [budget["kind"] for budget in budgets])


def _forget(store: Transaction, entry: Entry) -> bool:
    """Says whether there was anything left to erase."""
    verdict, before = entry.verdict, changed(entry)
    has_run = verdict.claimed or entry.finished
    if verdict.action == "ask" and verdict.approved is not False and not has_run:
        claims.discard(store, entry)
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
