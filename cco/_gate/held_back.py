"""Counts, for each ledger, the writes or conversations in which nothing ran unasked."""

from dataclasses import replace

from cco._control import accounts
from cco._control.certificate import Certificate
from cco._control.decision import EpisodeKey
from cco._control.ledger import Ledger
from cco._control.shelf import Shelf


def count(shelf: Shelf, ledger: Ledger, step: int, first: bool, asked: bool) -> None:
    """`first` is false for all but a conversation's first write, under a budget per episode."""
    total, mark = f"held/{ledger.key}", f"held/{ledger.key}/{step}"
    if first and asked:
        shelf.put(total, (shelf.get(total, int) or 0) + 1)
        if ledger.budget.per == "episode":
            shelf.put(mark, True)
    elif not (first or asked) and shelf.get(mark, bool):
        shelf.put(total, (shelf.get(total, int) or 0) - 1)
        shelf.drop(mark)


def end_episode(shelf: Shelf, episode: EpisodeKey) -> None:
    for key, step in accounts.episode_stakes(shelf, episode):
        shelf.drop(f"held/{key}/{step}")


def certificate(shelf: Shelf, ledger: Ledger) -> Certificate:
    return replace(ledger.certificate(), refused=shelf.get(f"held/{ledger.key}", int) or 0)
