"""When two calls are the same, and when two lists of messages are one conversation."""

import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cco._checks import Key
from cco._digest import digest
from cco._gate.calls import ToolCall, plain_copy
from cco._gate.messages.history import History
from cco._gate.messages.model import Message
from cco._gate.messages.window import Window
from cco._gate.verdict import Verdict

Record = TypeVar("Record")

_CONVERSATIONS_KEPT = 256


def changed(record: Record, **fields: Any) -> Record:
    """As `dataclasses.replace`, without checking everything again."""
    copy = object.__new__(type(record))
    vars(copy).update(vars(record), **fields)
    return copy


def copied(call: ToolCall) -> ToolCall:
    return changed(call, arguments=plain_copy(call.arguments))


def own_copy(verdict: Verdict) -> Verdict:
    """Editing its arguments must not change those in a store in memory."""
    return changed(verdict, call=copied(verdict.call))


def call_key(scope: Any, call: ToolCall) -> str:
    """Shared by every check of one call in one conversation."""
    return digest(scope, call.id, call.name, call.arguments)


def unnamed_conversation(call: ToolCall, history: History) -> list[str]:
    """In place of an episode's name.

    Two people can say the same words and draw the same call, so only this very object counts.
    """
    return [vars(call)["_serial"], history.digest(_Words).everyone]


def episode_key(episode: Key) -> str:
    return digest(episode)


def repeats_of(call: ToolCall, history: History) -> int:
    """Frameworks reuse ids, so a call is new if the history shows that its like came before."""
    return history.digest(_Proposals).before(call)


def has_result(earlier: ToolCall, repeats: int, call: ToolCall, history: History) -> bool:
    """Whether the history shows the result of an `earlier` call that is like this one.

    `repeats` of its results had come before it. Only its id is read, since it may be masked.
    """
    proposals = history.digest(_Proposals)
    ids = {earlier.id, _frameworks_id(earlier), call.name}  # some results give only the tool
    return repeats < sum(proposals.results(id, call) for id in ids)


def are_in_one_turn(one: ToolCall, other: ToolCall, history: History) -> bool:
    """Whether they are two calls of the latest message that has any."""
    ids = {_frameworks_id(one), _frameworks_id(other)}
    return len(ids) == 2 and ids <= history.digest(_Proposals).latest


def _frameworks_id(call: ToolCall) -> str:
    """Adapters add `#` and a suffix to it."""
    return call.id.partition("#")[0]


def user_words(history: History) -> str:
    """It changes whenever the user speaks, or a summary takes the place of what they said."""
    return history.digest(_Words).user


def retry_key(scope: Any, call: ToolCall) -> str:
    """Shared by a call and its retries, even those that respell a number or a word."""
    return digest(scope, call.name, _loosely(call.arguments))


class _Words:
    def __init__(self) -> None:
        self.user = self.everyone = ""

    def read(self, message: Message) -> None:
        if message.role == "user" or not (self.user or message.role == "system"):
            self.user = digest(self.user, message.text)
        if message.role in ("user", "system"):
            self.everyone = digest(self.everyone, message.text)


class _Proposals:
    """A call is hashed only once its id is asked about."""

    def __init__(self) -> None:
        self._open: defaultdict[str | None, deque[ToolCall]] = defaultdict(deque)
        self._unhashed: defaultdict[str, list[tuple[str, ToolCall]]] = defaultdict(list)
        self._counts: Counter[tuple[str, str]] = Counter()
        # The calls that results answer, or None where the call is not shown.
        self._answered: defaultdict[str | None, list[ToolCall | None]] = defaultdict(list)
        self._results: Counter[tuple[str, str | None]] = Counter()
        self.latest: set[str] = set()

    def read(self, message: Message) -> None:
        if message.calls:
            self.latest = {call.id for call in message.calls}
        for call in message.calls:
            self._open[call.id].append(call)
            self._unhashed[call.id].append(("proposed", call))
        if message.role == "tool" and (waiting := self._open.get(message.answers)):
            call = waiting.popleft()
            self._answered[call.id].append(call)
            self._unhashed[call.id].append(("answered", call))
        elif message.role == "tool":
            self._answered[message.answers].append(None)

    def before(self, call: ToolCall) -> int:
        """The same whether or not the history ends with the message that proposes it."""
        for event, other in self._unhashed.pop(call.id, ()):
            self._counts[event, _exactly(other)] += 1
        if not self._counts:
            return 0
        key = _exactly(call)
        return max(self._counts["answered", key], self._counts["proposed", key] - 1)

    def results(self, id: str, call: ToolCall) -> int:
        """How many of the results with this id may answer a call like this one."""
        for other in self._answered.pop(id, ()):
            self._results[id, retry_key(None, other) if other else None] += 1
        return self._results[id, None] + self._results[id, retry_key(None, call)]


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
        self._kept: OrderedDict[Key, Window] = OrderedDict()
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, episode: Key, messages: Any, group: Key = None) -> Iterator[History]:
        """To one thread at a time; another that asks meanwhile gets a new one."""
        if isinstance(messages, History):
            yield messages
            return
        if isinstance(messages, tuple | deque):
            messages = list(messages)
        with self._lock:
            window = self._kept.pop(episode, None)
        # Without an episode, messages that overlap the last ones may be someone else's.
        may_slide = episode is not None
        is_list = isinstance(messages, list)
        if not (window and is_list and window.follow(messages, may_slide, group)):
            window = Window(messages, group)
        yield window.history
        with self._lock:
            # Another thread may have put back one that remembers what left the window.
            other = self._kept.pop(episode, window)
            self._kept[episode] = max(window, other, key=lambda one: len(one.history))
            if len(self._kept) > _CONVERSATIONS_KEPT:
                self._kept.popitem(last=False)

    def forget(self, episode: Key) -> None:
        with self._lock:
            self._kept.pop(episode, None)

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
