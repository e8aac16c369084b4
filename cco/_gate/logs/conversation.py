"""A recorded conversation, and the tool calls in it with their labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cco._checks import quote
from cco._gate.calls import ToolCall
from cco._gate.logs import others, tau
from cco._gate.logs.recorded import Recorded
from cco._gate.logs.tau import Place, proposed
from cco._gate.messages.chat import calls_of
from cco._gate.messages.history import History
from cco._gate.messages.model import Message, fields_of
from cco._gate.messages.requests import tools_in
from cco._gate.tiers import looks_like_read

_LABELS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Conversation:
    """One conversation of a log. `read_log` makes them.

    Attributes:
        id: Its id in the log. If several share one, the second is `"ID (2)"`, and so on.
        group: Shared by the conversations of one task or customer. Its id if the log names none.
        messages: In OpenAI's chat format, whatever the log's was.
        success: Whether the agent did its task, or None if the log does not say. It is a record's
            `success`. A tau-bench conversation succeeds if it makes every gold write and no other.
    """

    id: str
    group: str
    messages: list[dict[str, Any]] = field(repr=False)
    _calls: tuple[tuple[int, ToolCall, float | None], ...] = field(repr=False)
    _given: list[dict[str, Any]] = field(repr=False, compare=False)
    _own_id: str = field(default="", repr=False, compare=False)  # as the log gave it, if it did
    success: bool | None = field(default=None, repr=False)

    def steps(self) -> Iterator[tuple[ToolCall, History, float | None]]:
        """Each call in order, the messages up to the one that proposes it, and its label.

        The label is 1 for a wrong call, 0 for a right one, or None. The messages are one list
        that grows as the steps go on, so use it before taking the next step.
        """
        history = History()
        for index, call, label in self._calls:
            while len(history) <= index:
                history.add_translated(self.messages[len(history)])
            yield call, history, label


def calls_in(conversations: Iterable[Conversation]) -> Iterator[tuple[ToolCall, float | None]]:
    """Every call and its label, without the work of building histories."""
    return ((call, label) for one in conversations for _, call, label in one._calls)


def with_implied_labels(conversations: list[Conversation]) -> list[Conversation]:
    """A log that marks wrong calls and no right one says that its other writes were right."""
    labels = {label for _, label in calls_in(conversations)} - {None}
    if labels != {1.0}:
        return conversations

    def implied(call: ToolCall, label: float | None) -> float | None:
        return 0.0 if label is None and not looks_like_read(call.name) else label

    return [
        replace(one, _calls=tuple((at, c, implied(c, label)) for at, c, label in one._calls))
        for one in conversations
    ]


def named(conversations: list[Conversation]) -> list[Conversation]:
    """Each with an id of its own: a gate would take two with one id for a single episode."""
    ids = [one.id or f"conversation {number}" for number, one in enumerate(conversations, 1)]
    given, uses, found = set(ids), Counter[str](), []
    for id, conversation in zip(ids, conversations, strict=True):
        uses[id] += 1
        while uses[id] > 1 and f"{id} ({uses[id]})" in given:
            uses[id] += 1
        distinct = id if uses[id] == 1 else f"{id} ({uses[id]})"
        found.append(replace(conversation, id=distinct, group=conversation.group or id))
    return found


def conversation_of(recorded: Recorded) -> Conversation:
    """Its id and group may be empty, until it is `named`."""
    try:
        history, copied = _history(recorded)
        id, group = _name("id", recorded.id), _name("group", recorded.group)
        labels = _placed(recorded.labels, history.parsed)
        tools = tools_in(recorded.tools)
        schemas = {tool.name: tool.schema for tool in tools if tool.schema is not None}
        calls = tuple(one for one in _calls(history, labels, schemas) if one[0] not in copied)
        others.check_calls_are_not_text(history.parsed)
    except ValueError as error:
        raise ValueError(f"{recorded.where}: {error}") from None
    outcome = _number(_LABELS.get(str(recorded.success).strip().lower(), recorded.success))
    success = bool(outcome) if isinstance(outcome, int | float) and outcome in (0, 1) else None
    return Conversation(id, group, list(history), calls, history.given, id, success)


def _history(recorded: Recorded) -> tuple[History, set[int]]:
    """With the places in it of the messages that are only context."""
    if not recorded.copied:
        return History(recorded.messages), set()
    history, copied = History(), set[int]()
    for index, message in enumerate(recorded.messages):
        start = len(history)
        history.add(message)
        if index in recorded.copied:
            copied.update(range(start, len(history)))
    return history, copied


def from_trial(trial: tau.Trial) -> Conversation:
    try:
        history = History(trial.messages)
    except ValueError as error:
        raise ValueError(f"{trial.where}: {error}") from None
    labels, void = tau.label_writes(trial, history.parsed)
    calls = tuple(
        (place[0], call, labels.get(place))
        for place, call in proposed(history.parsed)
        if place not in void
    )
    customer, success = tau.customer_of(trial, history.parsed), tau.succeeded(trial, labels)
    return Conversation(trial.id, customer, list(history), calls, history.given, trial.id, success)


def _calls(
    history: History, labels: dict[Place, float], schemas: dict[str, Any]
) -> tuple[tuple[int, ToolCall, float | None], ...]:
    calls = []
    for index, message in enumerate(history.parsed):
        given = calls_of(fields_of(history[index])) if message.calls else []
        for position, (call, stated) in enumerate(zip(message.calls, given, strict=True)):
            if stated.confidence is not None or call.name in schemas:
                call = _with_details(call, schemas.get(call.name), _number(stated.confidence))
            calls.append((index, call, labels.get((index, position))))
    return tuple(calls)


def _with_details(call: ToolCall, schema: Any, confidence: Any) -> ToolCall:
    try:
        return ToolCall(call.id, call.name, call.arguments, schema=schema, confidence=confidence)
    except ValueError as error:
        raise ValueError(f"call {quote(call.id)}: {error}") from None


def _placed(labels: Any, messages: list[Message]) -> dict[Place, float]:
    """Which call each label is for."""
    if labels is None or labels == []:
        return {}
    if not isinstance(labels, Mapping):
        raise ValueError(f"labels must map the ids of tool calls to 0 or 1, got {quote(labels)}")
    by_id = defaultdict(list)
    for place, call in proposed(messages):
        by_id[call.id].append((place, call))
    placed = {}
    for id, given in labels.items():
        calls = by_id.get(str(id)) or by_id.get(str(id).strip())
        if not calls:
            raise ValueError(f"there is a label for {quote(id)}, but no tool call has that id")
        values = [_label(id, value) for value in (given if isinstance(given, list) else [given])]
        if given is None:
            continue
        writes = [entry for entry in calls if not looks_like_read(entry[1].name)]
        meant = calls if len(calls) == len(values) else writes
        if len(meant) != len(values):
            raise ValueError(
                f"the label for {quote(id)} is ambiguous: {len(calls)} tool calls have that id. "
                "Give a list with 0, 1 or null for each, in order"
            )
        for (place, _), value in zip(meant, values, strict=True):
            if value is not None:
                placed[place] = value
    return placed


def _label(id: object, given: Any) -> float | None:
    value = _number(_LABELS.get(given.strip().lower(), given) if isinstance(given, str) else given)
    if value is None:
        return None
    if hasattr(value, "__len__") or value not in (0, 1):
        raise ValueError(f"the label for {quote(id)} must be 0 or 1, got {quote(given)}")
    return float(value)


def _number(value: Any) -> Any:
    """A number that was saved as text; anything else as it is."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _name(what: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{what} must be a string or a number, got {quote(value)}")
    if isinstance(value, float) and value != value:  # as pandas writes a missing one
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
