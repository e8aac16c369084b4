"""The messages that learning overseers need, with each kept once for its conversation."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from cco._control.shelf import digest
from cco._gate.messages.model import Chat
from cco._gate.store.records import Entry, StoredMessage, Transaction

_OPENING = 2  # messages


def save(
    store: Transaction, entry: Entry, messages: Sequence[Chat], mask: Callable[[Chat], Chat] | None
) -> None:
    """Store those that are new, and note on the entry the runs of numbers that make up its own."""
    verdict, keys = entry.verdict, _keys(messages)
    # The opening stands in for the name of a conversation that has none.
    opening = keys[:_OPENING] if verdict.episode is None else None
    entry.transcript = digest(verdict.episode, verdict.group, opening)
    numbers = store.message_numbers(entry.transcript, keys)
    # A transcript starts above every number so far, so none of a forgotten one is used again.
    last = store.last_message(entry.transcript) or store.tally.messages
    new = []
    for key, message in zip(keys, messages, strict=True):
        if key not in numbers:
            numbers[key] = last = last + 1
            new.append(StoredMessage(last, key, json.dumps(mask(message) if mask else message)))
    store.add_messages(entry.transcript, new)
    store.tally.messages += len(new)
    entry.messages = _runs([numbers[key] for key in keys])


def load(store: Transaction, entry: Entry) -> list[Any] | None:
    """None if none were kept, or if they have been forgotten."""
    if entry.transcript is None or entry.messages is None:
        return None
    bodies = []
    for first, last in entry.messages:
        bodies += (run := store.messages(entry.transcript, first, last))
        if len(run) != last - first + 1:
            return None
    return [json.loads(body) for body in bodies]


def _keys(messages: Sequence[Chat]) -> list[str]:
    """A message that comes again gets a key of its own, so that it does not break the run."""
    seen, keys = Counter[str](), []
    for content in map(digest, messages):
        seen[content] += 1
        keys.append(f"{content}/{seen[content]}")
    return keys


def _runs(numbers: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return runs
