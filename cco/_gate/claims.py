"""The right to run a call, which is given out once."""

from cco._gate import transcripts
from cco._gate.ask_reasons import DENIED
from cco._gate.config import SHADOW, WARM_START
from cco._gate.identity import changed
from cco._gate.privacy import erase_secrets
from cco._gate.store.records import Entry, Transaction
from cco._gate.tiers import Tier
from cco._gate.verdict import READ, is_permitted


def can_claim(entry: Entry, tier: Tier) -> bool:
    verdict = entry.verdict
    is_spent = entry.started or verdict.withdrawn or entry.mode == WARM_START
    return is_permitted(verdict) and not is_spent and not is_outdated(entry, tier)


def is_outdated(entry: Entry, tier: Tier) -> bool:
    """Whether its call needs a new verdict, now that it has this tier."""
    verdict = entry.verdict
    if verdict.cause == READ:
        return tier != "read"
    if verdict.cause == DENIED:
        return tier != "deny"
    if entry.started or verdict.approved is False:
        return False
    if tier == "deny":
        return True
    return verdict.action == "allow" and tier == "irreversible" and entry.mode != SHADOW


def is_unfinished(entry: Entry) -> bool:
    """Whether a write was claimed, and its result never came. A read can safely run again."""
    return entry.verdict.claimed and not entry.finished and entry.verdict.cause != READ


def withdraw(store: Transaction, entry: Entry) -> None:
    """Its call can no longer run. If a ledger holds a ticket for it, it still needs its label."""
    if entry.awaiting and not entry.verdict.withdrawn:
        entry.awaiting = entry.charged
        store.header.awaiting -= not entry.charged
        store.header.abandoned += entry.charged
    erase_secrets(entry)
    entry.verdict = changed(entry.verdict, withdrawn=True)
    transcripts.release(store, entry)
    store.update(entry)


def discard(store: Transaction, entry: Entry) -> None:
    """Withdraw it, and judge its call afresh if that is checked again."""
    entry.key = entry.retry_key = None
    withdraw(store, entry)


def finish(store: Transaction, entry: Entry) -> None:
    """Its call has had its result, so nobody need be asked whether to run it again.

    If someone has been asked, and said no, that stands.
    """
    again = store.latest(entry.key) if entry.key and is_unfinished(entry) else None
    if (
        again is not None
        and again.repeats == entry.repeats
        and not again.verdict.claimed
        and again.verdict.approved is not False
    ):
        discard(store, again)
    entry.finished = True
