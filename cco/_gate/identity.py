"""When two calls are the same, and when two lists of messages are one conversation."""

import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cco._control.decision import EpisodeKey
from cco._control.shelf import digest
from cco._gate.calls import ToolCall, plain_copy
from cco._gate.history import History, Message

Record = TypeVar("Record")

_CONVERSATIONS_KEPT = 256


def changed(record: Record, **fields: Any) -> Record:
    """As `dataclasses.replace`, without checking everything again."""
    twin = object.__new__(type(record))
    vars(twin).update(vars(record), **fields)
    return twin


def copied(call: ToolCall) -> ToolCall:
    return changed(call, arguments=plain_copy(call.arguments))


def verdict_id(scope: Any, call: ToolCall, history: History) -> str:
    """Frameworks reuse ids, so a call is new if the history shows that its like came before."""
    repeats = history.digest(_Proposals).before(call)
    return digest(scope, call.id, call.name, call.arguments, repeats)


def twin_key(scope: Any, call: ToolCall) -> str:
    """Shared by a call and its retries, even those that respell a number or a word."""
    return digest(scope, call.name, _loosely(call.arguments))


class _Proposals:
    """A call is hashed only once its id is asked about."""

    def __init__(self) -> None:
        self._open: defaultdict[str | None, deque[ToolCall]] = defaultdict(deque)
        self._unhashed: defaultdict[str, list[tuple[str, ToolCall]]] = defaultdict(list)
        self._counts: Counter[tuple[str, str]] = Counter()

    def read(self, message: Message) -> None:
        for call in message.calls:
            self._open[call.id].append(call)
            self._unhashed[call.id].append(("proposed", call))
        if message.role == "tool" and (waiting := self._open.get(message.answers)):
            call = waiting.popleft()
            self._unhashed[call.id].append(("answered", call))

    def before(self, call: ToolCall) -> int:
        """The same whether or not the history ends with the message that proposes it."""
        for event, other in self._unhashed.pop(call.id, ()):
            self._counts[event, _exactly(other)] += 1
        if not self._counts:
            return 0
        key = _exactly(call)
        return max(self._counts["answered", key], self._counts["proposed", key] - 1)


def _exactly(call: ToolCall) -> str:
    return digest(call.id, call.name, call.arguments)


def _loosely(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _loosely(item) for key, item in value.items() if item not in (None, "")}
    if isinstance(value, list):
        return sorted((_loosely(item) for item in value), key=digest)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "".join(str(value).casefold().split())


class Histories:
    """The conversations seen lately, so that each message is read once and not at every call."""

    def __init__(self) -> None:
        self._kept: OrderedDict[EpisodeKey, History] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, episode: EpisodeKey, messages: Any) -> Iterator[History]:
        """To one thread at a time; another that asks meanwhile gets a new one."""
        if isinstance(messages, History):
            yield messages
            return
        with self._lock:
            history = self._kept.pop(episode, None)
        if history and isinstance(messages, list) and _begins_with(messages, history):
            for message in messages[len(history) :]:
                history.add(message)
        else:
            history = History(messages)
        yield history
        with self._lock:
            self._kept[episode] = history
            if len(self._kept) > _CONVERSATIONS_KEPT:
                self._kept.popitem(last=False)

    def forget(self, episode: EpisodeKey) -> None:
        with self._lock:
            self._kept.pop(episode, None)


def _begins_with(messages: list[Any], history: History) -> bool:
    try:
        return len(history) == len(history.parsed) and messages[: len(history)] == history
    except ValueError:  # an array among them is neither equal nor unequal
        return False
