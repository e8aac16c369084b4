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
        """Record a person's answer to an ask, and return the updated verdict.

        The first answer stands. Repeating it changes nothing, if the repeat names the same
        reviewer or none.

        Args:
            id: The verdict's id.
            approved: Whether the call may run. A rejection labels the call as wrong.
            kind: The kind of wrong, for budgets with a `kind`. Without it, a rejection counts as
                every kind.
            reviewer: Who answers, in at most 200 characters. The name is taken on trust.
            comment: A note for the agent, of at most 2,000 characters. Its secrets are masked.
            once: Refuse even a repeat of the same answer. Use this if reviewers give no names.

        Raises:
            AlreadyAnswered: If the ask has another answer, or another reviewer's.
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
        """Replace an ask's answer. The arguments are those of `resolve`.

        An answer can be corrected up to 100 times, until its call is claimed or observed. The old
        answer goes to `earlier_answers`, and the counts and labels follow the new one. An
        overseer that has learned from the old label gets the new one too.

        A rejected call that is now approved still cannot run if it had secrets, was retried or
        forgotten, is past its deadline, or its episode has ended. It is then `withdrawn`.

        An audit that is corrected to a rejection is charged in full. If that overdraws the budget,
        the certificate stops saying "guaranteed", unless the audit's `miss` allows for it. An audit
        that is corrected to an approval is refunded, less what the budget has earned since, unless
        its label had expired.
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
        """Label a call that has run. Labels may come late and in any order, but only once.

        A wrong call that a person approved is not charged, and counts in the certificate's
        `approved_violations`. Under audits, the label of a call that was not audited only trains
        the overseers. A label that is owed holds back budget until it comes, or until
        `Budget(expire_after=...)` charges the call as wrong.

        Args:
            id: The verdict's id.
            loss: From 0 for a right call to 1 for a wrong one, or a mapping from kind to loss.
            reviewer: Who labels it. This is recorded for calls that were allowed without asking.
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
        """Give up on an ask, so that the agent can go on. Its call can then never run.

        The gate asks about any retry until the call is labelled right. A withdrawn audit still
        needs its label, and moves to the head of `unlabelled()`.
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
        """Erase the arguments, reasons, comments and messages of verdicts, and return how many.

        Counts, labels, scores, times, and the names of tools, episodes, groups and reviewers stay,
        so no certificate changes. An ask whose call has not run is withdrawn. Overseers keep what
        they have learned until a restart.

        This reads every verdict and rewrites a SQLite file, so on a large store call it only now
        and then. If you give several arguments, a verdict must fit them all.

        Args:
            episode: Erase this conversation's verdicts.
            group: Erase this group's verdicts.
            before: Erase verdicts older than this `datetime`, or these seconds since 1970.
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

        The limit rises to match, and every later certificate says so. The arguments are those of
        `Controller.forgive`.
        """
        if self._config.mode != LIVE:
            raise ValueError(f"in {self._config.mode} mode no debt holds calls back")
        with self._store.transaction() as store:
            period = periods.in_force(store.header, self._config)
            with changing_ledgers(store, period) as stored:
                stored.read_every_group()
                stored.ledgers.forgive(amount, kind, group)

    def close(self) -> None:
        """Close the store's connections. Everything is saved already."""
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
