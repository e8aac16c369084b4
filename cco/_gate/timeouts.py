"""Asks that nobody answers in time. The next transaction after a deadline withdraws them."""

import time

from cco._gate.claims import withdraw
from cco._gate.store.records import StoreHeader, Transaction
from cco._gate.verdict import Verdict

_DEADLINES = "deadlines"  # by the ids of the asks that are unanswered


def start(store: Transaction, verdict: Verdict) -> None:
    if verdict.deadline is not None:
        _keep(store, _deadlines(store) | {verdict.id: verdict.deadline})


def stop(store: Transaction, verdict: Verdict) -> None:
    """It has been answered."""
    if verdict.deadline is not None:
        _keep(store, {id: at for id, at in _deadlines(store).items() if id != verdict.id})


def is_overdue(verdict: Verdict) -> bool:
    return verdict.waiting and verdict.deadline is not None and verdict.deadline <= time.time()


def any_overdue(header: StoreHeader) -> bool:
    return header.next_deadline is not None and header.next_deadline <= time.time()


def withdraw_overdue(store: Transaction) -> None:
    if not any_overdue(store.header):
        return
    header, deadlines, now = store.header, _deadlines(store), time.time()
    for id, deadline in deadlines.items():
        if deadline <= now and (entry := store.find(id)) and is_overdue(entry.verdict):
            withdraw(store, entry)
            times = [*header.timed_out, entry.verdict.time, deadline]
            header.timed_out = [min(times), max(times)]
    _keep(store, {id: deadline for id, deadline in deadlines.items() if deadline > now})


def _deadlines(store: Transaction) -> dict[str, float]:
    return store.get(_DEADLINES, dict) or {}


def _keep(store: Transaction, deadlines: dict[str, float]) -> None:
    store.put(_DEADLINES, deadlines)
    store.header.next_deadline = min(deadlines.values(), default=None)
