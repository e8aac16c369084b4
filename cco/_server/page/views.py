"""What the review page shows, as text. A browser's JSON would round long numbers, for one."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from cco._gate.messages.blocks import read_content
from cco._gate.messages.chat import parse_message
from cco._gate.messages.model import NO_CALL, Chat, Media, as_text
from cco._gate.verdict import Answer, Verdict, answer_of
from cco._server.page.search import Haystack, Span
from cco._server.page.suspects import TRUSTED, Source, suspects, trace
from cco._server.views import Status, status_of

Pieces = list[str]  # a text, cut so that every second piece is a suspect value

_PREVIEW = 120  # characters
_MOST_FIELDS, _LONGEST_PATH, _MOST_MARKS = 200, 100, 100
_ROLES = {"system": "System prompt", "user": "User", "assistant": "Agent", "tool": "Tool result"}
_TYPES = {str: "text", bool: "boolean", int: "number", float: "number", list: "list"}


@dataclass(frozen=True)
class Row:
    """A line of a list, and all that can change about a call. Its size is bounded."""

    id: str
    tool: str
    preview: str
    cause: str
    time: float
    deadline: float | None
    status: Status
    claimed: bool
    loss: float | None
    answer: Answer | None
    takes: Literal["resolve", "correct", "observe"] | None  # the route that a reviewer may use
    owed: bool  # whether it needs an answer or a label


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    pieces: Pieces


@dataclass(frozen=True)
class ShownMessage:
    role: str
    title: str
    trusted: bool
    pieces: Pieces


@dataclass(frozen=True)
class Origin:
    value: str
    messages: list[int]  # the indices of those that have it
    complete: bool


@dataclass(frozen=True)
class CallView:
    row: Row
    tool: str
    group: str | None
    episode: str | None
    risk: float
    reasons: tuple[str, ...]
    request: str
    masked: bool
    earlier_answers: tuple[Answer, ...]
    fields: list[Field]
    origins: list[Origin]
    messages: list[ShownMessage] | None


def row(verdict: Verdict) -> Row:
    arguments = islice(verdict.call.arguments.values(), _PREVIEW)
    takes = _takes(verdict)
    return Row(
        id=verdict.id,
        tool=_short(verdict.call.name),
        preview=_short(", ".join(_short(as_text(value)) for value in arguments)),
        cause=verdict.cause,
        time=verdict.time,
        deadline=verdict.deadline,
        status=status_of(verdict),
        claimed=verdict.claimed,
        loss=verdict.loss,
        answer=answer_of(verdict),
        takes=takes,
        owed=takes in ("resolve", "observe") and (verdict.audited or not verdict.withdrawn),
    )


def call_view(verdict: Verdict, conversation: Sequence[Chat] | None) -> CallView:
    messages = list(_messages(conversation or ()))
    sources = [Source(role, Haystack(text)) for role, _, text in messages]
    found = suspects(verdict.call, verdict.reasons, sources)
    fields = _fields(verdict.call.arguments)
    texts = [as_text(value) for _, value in fields]
    folded = [Haystack(text) for text in texts]
    in_fields = [trace(one.value, folded) for one in found]
    shown = [
        ShownMessage(role, title, role in TRUSTED, _cut(text, (s.spans.get(at) for s in found)))
        for at, (role, title, text) in enumerate(messages)
    ]
    return CallView(
        row=row(verdict),
        tool=verdict.call.name,
        group=None if verdict.group is None else str(verdict.group),
        episode=None if verdict.episode is None else str(verdict.episode),
        risk=verdict.risk,
        reasons=verdict.reasons,
        request=verdict.request,
        masked=verdict.masked,
        earlier_answers=verdict.earlier_answers,
        fields=[
            Field(name, _type(value), _cut(texts[at], (s.spans.get(at) for s in in_fields)))
            for at, (name, value) in enumerate(fields)
        ],
        origins=[Origin(one.value.text, list(one.spans), one.complete) for one in found],
        messages=None if conversation is None else shown,
    )


def _takes(verdict: Verdict) -> Literal["resolve", "correct", "observe"] | None:
    if verdict.action == "deny" or verdict.loss is not None:
        return None
    if verdict.action == "allow":
        return "observe"
    if verdict.approved is None:
        return "resolve"
    return None if verdict.claimed else "correct"


def _short(text: str) -> str:
    return text if len(text) <= _PREVIEW else f"{text[: _PREVIEW - 1]}…"


def _type(value: Any) -> str:
    return "null" if value is None else _TYPES.get(type(value), "object")


def _fields(arguments: dict[str, Any]) -> list[tuple[str, Any]]:
    """A field for each value, so that nested text keeps its lines. Very many stay JSON."""
    leaves = list(islice(_leaves("", arguments), _MOST_FIELDS + 1)) if arguments else []
    if len(leaves) <= _MOST_FIELDS:
        return leaves
    if len(arguments) <= _MOST_FIELDS:
        return [(_path("", key), value) for key, value in arguments.items()]
    return [("(all arguments)", arguments)]


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not (value and isinstance(value, dict | list)) or len(path) > _LONGEST_PATH:
        yield path, value
    else:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(_path(path, key), item)


def _path(parent: str, key: str | int) -> str:
    """An odd key is quoted, so that it cannot pass for another argument's path."""
    if isinstance(key, int):
        return f"{parent}[{key}]"
    name = key if key.replace("-", "_").isidentifier() else json.dumps(key, ensure_ascii=False)
    return f"{parent}.{name}" if parent else name


def _messages(conversation: Sequence[Chat]) -> Iterator[tuple[str, str, str]]:
    """The role, title and text of each."""
    tools: dict[str | None, str] = {}
    for chat in conversation:
        message = parse_message(chat)
        tools |= {call.id: call.name for call in message.calls}
        title = _ROLES[message.role]
        if message.answers == NO_CALL:
            title = "Document or other outside text"
        elif message.role == "tool" and message.answers in tools:
            title = f"Result of {_short(tools[message.answers])}"
        lines = [message.text.replace("\r\n", "\n")]
        if any(isinstance(part, Media) for part in read_content(chat.get("content"))):
            lines.append("[A picture, sound or file is not shown.]")
        lines += [f"→ {call.name} {as_text(call.arguments)}" for call in message.calls]
        yield message.role, title, "\n".join(filter(None, lines))


def _cut(text: str, spans: Iterable[list[Span] | None]) -> Pieces:
    """Of spans that overlap, the first and longest is marked."""
    marks = [span for some in spans if some for span in some[:_MOST_MARKS]]
    pieces, done = [], 0
    for start, end in sorted(marks, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], text[start:end]]
            done = end
    return [*pieces, text[done:]]
