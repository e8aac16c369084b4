"""The messages that learning overseers need, with each kept once for its conversation."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from cco._control.shelf import digest
from cco._gate.messages.model import Chat
from cco._gate.store.records import Entry, StoredMessage, Transaction

_OPENING = 2  # messages that stand in for the name of a conversation that has none


def save(
    store: Transaction, entry: Entry, messages: Sequence[Chat], mask: Callable[[Chat], Chat] | None
) -> None:
    """Store those that are new, and note on the entry the runs of numbers that make up its own."""
    verdict = entry.verdict
    opening = messages[:_OPENING] if verdict.episode is None else None
    entry.transcript = digest(verdict.episode, verdict.group, opening)
    stored = store.messages(entry.transcript, bodies=False)
    numbers = [message.number for message in stored]
    places = {message.key: place for place, message in enumerate(stored)}
    seen: Counter[str] = Counter()
    new, runs = [], list[list[int]]()
    for message in messages:
        seen[content := digest(message)] += 1
        key = f"{content}/{seen[content]}"  # a message that comes again must not break the run
        if key not in places:
            store.tally.messages += 1
            places[key] = len(numbers)
            numbers.append(store.tally.messages)
            new.append(
                StoredMessage(numbers[-1], key, json.dumps(mask(message) if mask else message))
            )
        place = places[key]
        if runs and place and runs[-1][1] == numbers[place - 1]:
            runs[-1][1] = numbers[place]
        else:
            runs.append([numbers[place], numbers[place]])
    store.add_messages(entry.transcript, new)
    entry.messages = runs


def load(store: Transaction, entry: Entry) -> list[Any] | None:
    """None if none were kept, or if they have been forgotten."""
    if entry.transcript is None or entry.messages is None:
        return None
    stored = store.messages(entry.transcript)
    places = {message.number: place for place, message in enumerate(stored)}
    if not all(first in places for first, _ in entry.messages):
        return None
    runs = (stored[places[first] : places[last] + 1] for first, last in entry.messages)
    return [json.loads(message.body) for run in runs for message in run]
