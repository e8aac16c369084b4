"""The messages that a store keeps: for overseers that learn, and for the reviewer of an ask.

For overseers, each is kept once for its conversation. They are the leaves of a tree, whose other
nodes list their children's keys. A node's key is a digest of its content, so a check adds only what
has changed, wherever in the conversation that is.

A reviewer's copy is one row that belongs to its ask, so that it can be erased by itself.
"""

import json
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from cco._digest import digest
from cco._gate.messages.history import History
from cco._gate.messages.model import Chat, Message
from cco._gate.privacy import masked_message
from cco._gate.store.records import Entry, Transaction

_KEY_LENGTH = 16
_USUAL_CHILDREN, _MOST_CHILDREN = 4, 16

_COPY = "review"  # the key of a reviewer's copy, whose transcript is named by the verdict's id
_MOST_COPIED = 2**22  # characters of JSON
_NOTE = json.dumps({"role": "system", "content": "[A message was too long to keep.]"})

_Node = Chat | list[str]


def save(
    store: Transaction, entry: Entry, messages: Sequence[Chat], secrets: Sequence[str] | None
) -> None:
    """Store the nodes that are new, and note the root on the entry. `None` masks nothing."""
    verdict = entry.verdict
    # The first words stand in for the name of a conversation that has none.
    spoken = (one for one in messages if one.get("role") not in ("system", "developer"))
    opening = next(spoken, None) if verdict.episode is None else None
    entry.transcript = digest(verdict.episode, verdict.group, opening)
    tree = messages.digest(_Tree) if isinstance(messages, History) else _Tree()
    entry.messages, nodes = tree.of(messages)
    keys, texts = [entry.messages], {}
    while keys:
        stored = store.nodes(entry.transcript, keys)
        new = {key: nodes[key] for key in keys if key not in stored}
        for key, node in new.items():
            if secrets is not None and isinstance(node, dict):
                node = masked_message(secrets, node)
            texts[key] = json.dumps(node)
        keys = [child for node in new.values() if isinstance(node, list) for child in node]
    store.add_nodes(entry.transcript, texts)


def load(store: Transaction, entry: Entry) -> list[Any] | None:
    """None if none were kept, or if they have been forgotten."""
    if entry.transcript is None or entry.messages is None:
        return None
    level: list[Any] = [[entry.messages]]
    while level and isinstance(level[0], list):  # the leaves are all equally deep
        keys = [key for node in level for key in node]
        stored = store.nodes(entry.transcript, keys)
        if not stored.keys() >= set(keys):
            return None
        level = [json.loads(stored[key]) for key in keys]
    return level


def keep_for_review(store: Transaction, entry: Entry, history: History, secrets: list[str]) -> None:
    """The latest have the first right to the room. A note stands for each that does not fit."""
    texts: list[str] = []
    room = _MOST_COPIED
    for text in reversed(history.digest(_MaskedTexts).of(history, secrets)):
        if len(text) > room:
            text = _NOTE
        texts.append(text)
        room -= len(text)
    store.add_nodes(entry.verdict.id, {_COPY: f"[{','.join(reversed(texts))}]"})
    entry.has_copy = True


def for_review(store: Transaction, entry: Entry) -> list[Any] | None:
    id = entry.verdict.id
    text = store.nodes(id, [_COPY]).get(_COPY) if entry.has_copy else None
    return load(store, entry) if text is None else list(json.loads(text))


def release(store: Transaction, entry: Entry) -> None:
    """Erase the reviewer's copy if the ask is over. The caller stores the entry."""
    is_over = entry.started or entry.verdict.withdrawn or entry.key is None
    if is_over and not entry.awaiting:
        _drop_copy(store, entry)


def erase(store: Transaction, entry: Entry) -> None:
    _drop_copy(store, entry)
    if entry.transcript is not None:
        store.drop_messages(entry.transcript)


def _drop_copy(store: Transaction, entry: Entry) -> None:
    if entry.has_copy:
        store.drop_messages(entry.verdict.id)
        entry.has_copy = False


class _MaskedTexts:
    """A history's messages as masked JSON. Each is masked again only when the secrets change."""

    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._texts: list[str] = []

    def read(self, message: Message) -> None:
        """It needs the chat messages themselves, which `of` is given."""

    def of(self, history: History, secrets: list[str]) -> list[str]:
        # The last message may have been extended since.
        kept = self._texts[:-1] if secrets == self._secrets else []
        new = [json.dumps(masked_message(secrets, one)) for one in history[len(kept) :]]
        self._secrets, self._texts = secrets, kept + new
        return self._texts


class _Tree:
    """The tree of a list of messages that only grows, but for its last, which may be extended."""

    def __init__(self) -> None:
        self._count = 0
        self._nodes: dict[str, _Node] = {}
        self._orphans: list[list[str]] = [[]]  # at each height, the keys that have no parent yet

    def read(self, message: Message) -> None:
        """It needs the chat messages themselves, which `of` is given."""

    def of(self, messages: Sequence[Chat]) -> tuple[str, Mapping[str, _Node]]:
        """The root's key, and every node by its key."""
        for message in messages[self._count : -1]:
            _add(message, 0, self._orphans, self._nodes)
            self._count += 1
        orphans, nodes = [keys.copy() for keys in self._orphans], ChainMap({}, self._nodes)
        _add(messages[-1] if messages else [], 0, orphans, nodes)
        for height, keys in enumerate(orphans):  # which may gain a level meanwhile
            if keys and (len(keys) > 1 or height < len(orphans) - 1):
                _add(keys, height + 1, orphans, nodes)
        return orphans[-1][0], nodes


def _add(
    node: _Node, height: int, orphans: list[list[str]], nodes: MutableMapping[str, _Node]
) -> None:
    """The keys themselves say where a parent ends, so that an insertion moves no later cut."""
    key = digest(node)[:_KEY_LENGTH]
    nodes[key] = node
    if height == len(orphans):
        orphans.append([])
    keys = orphans[height]
    keys.append(key)
    if (len(keys) > 1 and int(key, 16) % _USUAL_CHILDREN == 0) or len(keys) == _MOST_CHILDREN:
        orphans[height] = []
        _add(keys, height + 1, orphans, nodes)
