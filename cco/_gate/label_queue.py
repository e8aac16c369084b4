"""Everything that a gate does after its verdict. It needs the store, and no overseer."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import NoReturn, Self

import numpy as np

from cco._checks import Key, checked_key, number, quote
from cco._gate import claims, labels, periods, privacy, timeouts, transcripts
from cco._gate.config import LIVE, read_config
from cco._gate.identity import changed, episode_key, own_copy
from cco._gate.store.records import Entry, Transaction
from cco._gate.store_reader import StoreReader, find_entry
from cco._gate.stored_ledgers import changing_ledgers
from cco._gate.verdict import (
    MAX_COMMENT,
    MAX_REVIEWER,
    AlreadyAnswered,
    Answer,
    Verdict,
    VerdictConflict,
    answer_of,
    is_permitted,
)

_BATCH = 2000  # verdicts to a transaction, so that live checks get their turn


class LabelQueue(StoreReader):
    def resolve(
        self,
        id: str,
        approved: bool,
        *,
        kind: str | None = None,
        reviewer: str | None = None,
        comment: str | None = None,
        once: bool = False,
    ) -> Verdict:
        """Give the person's answer to an "ask". The first answer stands.

        The same answer again changes nothing, if it is the same reviewer's or names none. Any
        other raises `AlreadyAnswered`.

        Args:
            id: The verdict's.
            approved: Whether the call may run. A rejection means that it was wrong.
            kind: With budgets for kinds, what kind of wrong; left out, it counts as every kind.
            reviewer: Who answers, in at most 200 characters.
            comment: For the agent, in at most 2,000 characters. Its secrets are masked.
            once: Refuse even the same answer again, as where people answer without a name.
        """
        answer = _answer(approved, kind, reviewer, comment)
        with self._changing(id) as (store, entry):
            verdict, answer = entry.verdict, _to_store(store, entry, answer)
            if verdict.approved is None:
                labels.book_answer(store, entry, answer)
            elif once or not is_same_answer(verdict, approved, answer.reviewer):
                raise AlreadyAnswered(f"verdict {id} has already been {describe_answer(verdict)}")
        self._labelled()
        return own_copy(privacy.with_secrets(entry))

    def correct(
        self,
        id: str,
        approved: bool,
        *,
        kind: str | None = None,
        reviewer: str | None = None,
        comment: str | None = None,
    ) -> Verdict:
        """Replace an ask's answer, until its call is claimed. The arguments are `resolve`'s.

        The ledgers and labels follow, and the old answer goes to `earlier_answers`. A rejected
        call that is now approved is `withdrawn`, and cannot run, if it had secrets, has been
        retried, is past its deadline or its episode has ended.
        """
        answer = _answer(approved, kind, reviewer, comment)
        with self._changing(id) as (store, entry):
            answer, earlier = _to_store(store, entry, answer), answer_of(entry.verdict)
            if earlier is None:
                raise VerdictConflict(f"verdict {id} has no answer to correct: use resolve()")
            if entry.started:
                raise VerdictConflict(f"the call of verdict {id} has already been started")
            if answer != changed(earlier, answered_at=answer.answered_at):
                labels.book_correction(store, entry, earlier, answer)
        self._labelled()
        return own_copy(privacy.with_secrets(entry))

    def observe(
        self, id: str, loss: float | Mapping[str, float], *, reviewer: str | None = None
    ) -> Verdict:
        """Say what a call that ran turned out to be: its loss in [0, 1], or `{kind: loss}`.

        Late and out of order is fine; twice is an error. A call that a person approved is never
        charged, and neither is one that the audits stand in for. An allowed call's verdict
        keeps the `reviewer` who labelled it, and when.
        """
        reviewer = _reviewer(reviewer)
        with self._changing(id) as (store, entry):
            verdict, checked = entry.verdict, labels.checked(store, loss)
            if not is_permitted(verdict):
                state = "rejected" if verdict.approved is False else "not answered: use resolve()"
                state = "denied" if verdict.action == "deny" else state
                raise VerdictConflict(f"the call of verdict {id} did not run, as it was {state}")
            if verdict.loss is not None:
                raise VerdictConflict(f"verdict {id} has already been observed")
            labels.book_loss(store, entry, checked)
            if reviewer is not None and verdict.action == "allow":
                entry.verdict = changed(entry.verdict, reviewer=reviewer, answered_at=time.time())
            claims.finish(store, entry)
        self._labelled()
        return own_copy(entry.verdict)

    def withdraw(self, id: str) -> Verdict:
        """Give up on an "ask", so that the agent goes on without its call, which can never run.

        An audit still needs its label, and goes to the head of `unlabelled()`.
        """
        with self._changing(id) as (store, entry):
            if entry.verdict.action != "ask":
                raise VerdictConflict(f"verdict {id} did not ask, so there is nothing to withdraw")
            if entry.started:
                raise VerdictConflict(f"the call of verdict {id} has already been started")
            timeouts.stop(store, entry.verdict)
            claims.withdraw(store, entry)
        return own_copy(entry.verdict)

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
                transcripts.release(store, entry)
                store.update(entry)

    def forget(
        self,
        *,
        episode: Key = None,
        group: Key = None,
        before: datetime | float | None = None,
    ) -> int:
        """Erase the arguments, reasons, comments and messages of verdicts, and give their number.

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

    @contextmanager
    def _changing(self, id: str) -> Iterator[tuple[Transaction, Entry]]:
        """Stores the entry afterwards, without any secrets that its call no longer needs."""
        with self._store.transaction() as store:
            timeouts.withdraw_overdue(store)
            yield store, (entry := find_entry(store, id))
            if entry.started or entry.verdict.approved is False:
                privacy.erase_secrets(entry)
            if entry.started:
                entry.closed_ticket = None
            transcripts.release(store, entry)
            store.update(entry)

    def _labelled(self) -> None:
        """A label has been stored."""

    def _forgotten(self) -> None:
        """Texts have been erased from the store."""


def is_same_answer(verdict: Verdict, approved: bool, reviewer: str | None) -> bool:
    """Whether it only repeats the verdict's answer, and is not another reviewer's."""
    return verdict.approved == approved and reviewer in (None, verdict.reviewer)


def describe_answer(verdict: Verdict) -> str:
    """As in "rejected by 'Ana'"."""
    answer = labels.APPROVED if verdict.approved else labels.REJECTED
    return answer if verdict.reviewer is None else f"{answer} by {quote(verdict.reviewer)}"


def _forget(store: Transaction, entry: Entry) -> bool:
    """Says whether there was anything left to erase."""
    verdict, before = entry.verdict, changed(entry)
    if verdict.action == "ask" and verdict.approved is not False and not entry.started:
        claims.discard(store, entry)
    transcripts.erase(store, entry)
    privacy.erase_texts(entry)
    store.update(entry)
    had_comment = any([verdict.comment, *(one.comment for one in verdict.earlier_answers)])
    return entry != before or had_comment or not verdict.masked


def _answer(approved: object, kind: object, reviewer: object, comment: object) -> Answer:
    if not isinstance(approved, bool | np.bool_):
        raise ValueError(f"approved must be True or False, got {quote(approved)}")
    if not isinstance(kind, str | None):
        raise ValueError(f"kind must be a string, got {quote(kind)}")
    return Answer(bool(approved), kind, _reviewer(reviewer), _text("comment", comment, MAX_COMMENT))


def _reviewer(given: object) -> str | None:
    name = _text("reviewer", given, MAX_REVIEWER)
    if given is not None and name is None:
        raise ValueError("reviewer must be a name, and is blank")
    return name


def _text(name: str, text: object, most: int) -> str | None:
    if text is None:
        return None
    if not isinstance(text, str):
        raise ValueError(f"{name} must be a string, got {quote(text)}")
    if len(text) > most:
        raise ValueError(f"{name} may have {most:,} characters, and has {len(text):,}")
    return text.strip() or None


def _to_store(store: Transaction, entry: Entry, answer: Answer) -> Answer:
    """The answer as it is kept, if the verdict takes one."""
    verdict = entry.verdict
    labels.checked(store, labels.loss_of(answer))
    if verdict.action == "allow":
        raise VerdictConflict(f"verdict {verdict.id} allowed its call: use observe() to label it")
    if verdict.action == "deny":
        raise VerdictConflict(f"verdict {verdict.id} denied its call, and takes no answer")
    comment = answer.comment and privacy.masked_comment(answer.comment, entry)
    return changed(answer, comment=comment, answered_at=time.time())
