"""Files that are not read, and are refused by name so that none is misread."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._gate.messages.model import NO_CALL, Message, fields_of, listed
from cco._gate.messages.translate import OUTPUT_START

_EVENTS, _SPAN = "the events as chat messages", "the last span's prompt and completion"
_GENERATION = "the last generation's input and output"
# The fields that give each away, as `fields_of` spells them, and where its conversation is.
_FORMATS = (
    ({"source", "action"}, "an OpenHands event", _EVENTS),
    ({"source", "observation"}, "an OpenHands event", _EVENTS),
    ({"source", "kind", "timestamp"}, "an OpenHands event", _EVENTS),
    ({"instanceid", "history"}, "OpenHands' output", "its 'history' as chat messages"),
    ({"batches"}, "an OpenTelemetry trace", _SPAN),
    ({"resourcespans"}, "an OpenTelemetry trace", _SPAN),
    ({"traceid", "spanid"}, "an OpenTelemetry trace", _SPAN),
    ({"context", "attributes"}, "an OpenTelemetry trace", _SPAN),
    ({"traceid", "spans"}, "an OpenTelemetry trace", _SPAN),
    ({"observations"}, "a Langfuse trace", _GENERATION),
    ({"traceid", "type", "starttime"}, "a Langfuse trace", _GENERATION),
    ({"runtype", "inputs"}, "a LangSmith run", "the last model run's inputs and outputs"),
    ({"request", "response"}, "a proxy's log of requests", "the last request and its response"),
    ({"mapping", "currentnode"}, "a ChatGPT export", "the messages on the way to 'current_node'"),
    ({"projecthash", "messages"}, "a Gemini CLI session", "its turns as chat messages"),
    ({"type", "threadid"}, "a coding tool's progress events", _EVENTS),
)
_CALL = re.compile(r"<(?:tool_call>|function=|function_calls>)|\[TOOL_CALLS]|Action Input:")
_TABLE = "a table. If it holds labels, give it with --labels (in Python, labels=)"
_SUFFIXES = dict.fromkeys((".csv", ".tsv", ".xlsx", ".xls", ".ods"), _TABLE)
_SUFFIXES |= dict.fromkeys(
    (".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), "an archive. Unpack it first"
)
_SUFFIXES |= dict.fromkeys(
    (".parquet", ".arrow", ".feather", ".db", ".sqlite", ".sqlite3", ".pkl", ".yaml", ".yml"),
    "data that is not JSON. Export it as JSON Lines, with each conversation's 'messages'",
)
_SUFFIXES |= dict.fromkeys(
    (".md", ".txt", ".log", ".html", ".pdf"),
    "text for people to read. Give the JSON log that it was made from",
)


class NotALogError(ValueError):
    """The file shows no sign of holding a conversation."""


def refusal_of_file(path: Path, data: bytes) -> ValueError | None:
    """For a file that holds no JSON records, if it can be told what it is."""
    start = b"".join(data[:1000].removeprefix(b"\xef\xbb\xbf").split())
    if start.startswith(b'[[{"role"'):
        return ValueError(f"{path} looks like an array of conversations. Put each on its own line")
    what = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    is_json = start.startswith((b"{", b"["))
    return ValueError(f"{path} looks like {what}") if what and not is_json else None


def has_other_messages(fields: dict[str, Any]) -> bool:
    """Whether its `messages` are a program's own records, which would be misread."""
    return any("messages" in signs and signs <= fields.keys() for signs, _, _ in _FORMATS)


def refusal(where: str, record: dict[str, Any]) -> ValueError:
    """For a record that has no messages where any reader looks for them."""
    fields = fields_of(record)
    page = map(fields_of, listed(fields.get("data"))[:1])  # as an API lists them
    for names in (fields.keys(), *(one.keys() for one in page)):
        for signs, what, source in _FORMATS:
            if signs <= names:
                return ValueError(
                    f"{where} looks like {what}, which is not read. {_convert(source)}"
                )
    if {"instanceid", "modelpatch"} <= fields.keys():
        return NotALogError(
            f"{where} looks like SWE-bench predictions. Give the run's trajectories"
        )
    for name, value in record.items():
        first = fields_of(next(iter(listed(value)), None))
        if isinstance(value, list) and ("role" in first or {"from", "value"} <= first.keys()):
            source = f"{quote(name)}, as chat messages with a role and content,"
            return ValueError(
                f"{where} has no 'messages', but looks like a chat. {_convert(source)}"
            )
    return NotALogError(
        f"{where} has no 'messages', and is in no format that is known; its fields are "
        f"{quote(list(record))}. {_convert('a list of chat messages')}"
    )


def check_calls_are_not_text(messages: Sequence[Message]) -> None:
    """Such a conversation would otherwise count as one in which the agent did nothing."""
    if not any(message.calls for message in messages) and any(
        OUTPUT_START.match(reply.text) if reply.answers == NO_CALL else _CALL.search(turn.text)
        for turn, reply in pairwise(messages)
        if (turn.role, reply.role) == ("assistant", "tool")
    ):
        raise ValueError(
            "the agent writes its calls in the text of its messages, in a form that is not read. "
            "Convert each to a tool call, and its output to a tool message"
        )


def check_reply_is_among(where: str, fields: dict[str, Any], messages: list[Any]) -> None:
    """A log of requests keeps the model's reply beside the messages, where its calls are missed."""
    response = fields_of(fields.get("response")) or fields
    choice = fields_of(next(iter(listed(response.get("choices"))), None))
    calls = listed(fields_of(choice.get("message")).get("toolcalls"))
    held = (call for one in messages for call in listed(fields_of(one).get("toolcalls")))
    if calls and fields_of(calls[0]).get("id") not in (fields_of(call).get("id") for call in held):
        raise ValueError(
            f"{where} looks like a request, whose reply has calls that are not among its messages. "
            + _convert("the last request's messages and its reply")
        )


def _convert(source: str) -> str:
    return f"Convert it to one JSON object for each conversation, with {source} under 'messages'"
