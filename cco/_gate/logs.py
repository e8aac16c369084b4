"""Recorded conversations, and the tool calls in them with their labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from cco import _records
from cco._checks import quote
from cco._gate import other_logs, tau
from cco._gate.calls import ToolCall
from cco._gate.messages.chat import calls_of
from cco._gate.messages.history import History
from cco._gate.messages.langchain import from_langchain
from cco._gate.messages.model import Message, fields_of
from cco._gate.messages.requests import definitions_in, messages_in, system_prompt_in, tools_in
from cco._gate.tau import Place, proposed
from cco._gate.tiers import looks_like_read

_LABELS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_CONVERSATION_IDS = ("conversationid", "sessionid", "threadid", "chatid", "traceid", "episode")

Path: TypeAlias = str | os.PathLike[str]
Log: TypeAlias = "Path | Iterable[Path | Conversation | Mapping[str, Any]]"


@dataclass(frozen=True)
class Conversation:
    """One conversation of a log. `read_log` makes them.

    Attributes:
        id: Its id in the log. If several share one, the second is `"ID (2)"`, and so on.
        group: Shared by the conversations of one task or customer. Its id if the log names none.
        messages: In OpenAI's chat format, whatever the log's was.
    """

    id: str
    group: str
    messages: list[dict[str, Any]] = field(repr=False)
    _calls: tuple[tuple[int, ToolCall, float | None], ...] = field(repr=False)
    _given: list[dict[str, Any]] = field(repr=False, compare=False)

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


def read_log(*paths: Path) -> list[Conversation]:
    """Read conversation logs, or tau-bench and tau2-bench result files, gzipped or not.

    docs/gate-logs.md describes the formats. A `ValueError` names the file and line at fault.
    """
    return conversations_of(paths)


def conversations_of(log: Log) -> list[Conversation]:
    """From a path, or from any number of paths, conversations and records in the log's format."""
    if isinstance(log, str | os.PathLike | Conversation | Mapping):
        log = [log]
    if isinstance(log, bytes) or not isinstance(log, Iterable):
        raise ValueError(f"a log must be a path or a list of conversations, got {quote(log)}")
    found: list[Conversation] = []
    for number, item in enumerate(log, 1):
        if isinstance(item, Conversation):
            found.append(item)
        elif isinstance(item, str | os.PathLike):
            for where, record in _records_in(item):
                found += _read(where, record, len(found) + 1)
        elif isinstance(item, Mapping):
            found += _read(f"conversation {number}", dict(item), len(found) + 1)
        else:
            raise ValueError(f"expected a path or a conversation, got {quote(item)}")
    return list(_told_apart(found))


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


def _told_apart(conversations: list[Conversation]) -> Iterator[Conversation]:
    """A gate would take two conversations with one id for a single episode."""
    given = {conversation.id for conversation in conversations}
    uses: Counter[str] = Counter()
    for conversation in conversations:
        id = conversation.id
        uses[id] += 1
        while uses[id] > 1 and f"{id} ({uses[id]})" in given:
            uses[id] += 1
        yield conversation if uses[id] == 1 else replace(conversation, id=f"{id} ({uses[id]})")


def _records_in(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """A file, or an array, that starts with a message is one conversation."""
    other_logs.check_suffix(os.fspath(path))
    bare: list[dict[str, Any]] = []
    for number, (where, record) in enumerate(_records.read_records(path)):
        if number == 0 or where.endswith(", record 1"):
            if bare:
                yield _conversation_of(path, bare)
            bare = [record] if _is_message(record) else []
        elif bare:
            bare.append(record)
        if not bare:
            yield where, record
    if bare:
        yield _conversation_of(path, bare)


def _is_message(record: dict[str, Any]) -> bool:
    names = fields_of(from_langchain(record) or record).keys()
    return "role" in names and names.isdisjoint(("messages", "contents", "input", "traj"))


def _conversation_of(path: Path, messages: list[dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    rows = [fields_of(message) for message in messages]
    for name in _CONVERSATION_IDS:
        if len({str(row[name]) for row in rows if name in row}) > 1:
            raise ValueError(
                f"{path} lists the messages of several conversations. Give each conversation a "
                "record of its own, with its 'messages'"
            )
    return str(path), {"messages": messages}


def _read(where: str, record: dict[str, Any], number: int) -> list[Conversation]:
    if not all(isinstance(key, str) for key in record):
        raise ValueError(f"{where}: keys must be strings, got {quote(list(record))}")
    if (trials := tau.trials_in(where, record)) is not None:
        return [_from_trial(trial) for trial in trials]
    other_logs.check_fields(where, record)
    messages, fields = messages_in(where, record), fields_of(record)
    system = system_prompt_in(record)
    try:
        history = History([system, *messages] if system else messages)
    except ValueError as error:
        counting = " (the system prompt counts as message 1)" if system else ""
        raise ValueError(f"{where}: {error}{counting}") from None
    try:
        id = _name("id", fields.get("id")) or f"conversation {number}"
        labels = _placed(fields.get("labels"), history.parsed)
        tools = tools_in(definitions_in(record))
        schemas = {tool.name: tool.schema for tool in tools if tool.schema is not None}
        calls = _calls(history, labels, schemas)
        other_logs.check_calls_are_not_text(history.parsed)
        group = _name("group", fields.get("group")) or id
        return [Conversation(id, group, list(history), calls, history.given)]
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _from_trial(trial: tau.Trial) -> Conversation:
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
    customer = tau.customer_of(trial, history.parsed)
    return Conversation(trial.id, customer, list(history), calls, history.given)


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
