"""Other programs' logs, which are refused by name so that none is misread."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from cco._gate.messages.model import NO_CALL, Message, fields_of
from cco._gate.messages.translate import OUTPUT_TAGS

# The fields that give each away, as `fields_of` spells them, and where its conversation is.
_FORMATS = (
    ({"eval", "samples"}, "an Inspect log", "each sample's 'messages'"),
    ({"trajectory", "history"}, "a SWE-agent trajectory", "its 'history'"),
    ({"schemaversion", "steps"}, "an ATIF trajectory", "its 'steps' as chat messages"),
    ({"source", "action"}, "an OpenHands event", "the events as chat messages"),
    ({"batches"}, "an OpenTelemetry trace", "the last span's prompt and completion"),
    ({"resourcespans"}, "an OpenTelemetry trace", "the last span's prompt and completion"),
    ({"observations"}, "a Langfuse trace", "the last generation's input and output"),
    ({"request", "response"}, "a proxy's log of requests", "the last request and its response"),
    ({"type", "payload"}, "a coding tool's event", "the 'payload' of each response item"),
    ({"type", "uuid"}, "a coding tool's event", "the 'message' of each event"),
    ({"type", "leafuuid"}, "a coding tool's event", "the 'message' of each event"),
)


def check_suffix(path: str) -> None:
    if path.endswith(".eval"):
        raise _refusal(path, *_FORMATS[0][1:])


def check_fields(where: str, record: dict[str, Any]) -> None:
    names = fields_of(record).keys()
    for signs, what, source in _FORMATS:
        if signs <= names and names.isdisjoint(("messages", "contents", "input")):
            raise _refusal(where, what, source)


def check_calls_are_not_text(messages: Sequence[Message]) -> None:
    """Such a conversation would otherwise count as one in which the agent did nothing."""
    if not any(message.calls for message in messages) and any(
        turn.role == "assistant" and reply.answers == NO_CALL and reply.text.startswith(OUTPUT_TAGS)
        for turn, reply in pairwise(messages)
    ):
        raise ValueError(
            "the agent writes its calls in the text of its messages, as mini-swe-agent does, and "
            "they are not read there. Convert each to a tool call, and its output to a tool message"
        )


def _refusal(where: str, what: str, source: str) -> ValueError:
    return ValueError(
        f"{where} looks like {what}, which is not read. Convert it to one JSON object for each "
        f"conversation, with {source} under 'messages'"
    )
