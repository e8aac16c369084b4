"""A message as the gate understands it, and the parts that messages are made of."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from cco._gate.calls import OverLimitError, ToolCall

UNREADABLE = "<unreadable arguments>"  # the one key of arguments that were no JSON object
NO_CALL = "<no call>"  # the `tool_call_id` of untrusted text that is no tool's result
LEFT_OUT = "[data]"  # in place of an encoded file

Chat = dict[str, Any]  # a message in OpenAI's chat format

_ENCODED = re.compile(r"(?:data:[^,]{0,200},)?[A-Za-z0-9+/_=-]{4096,}+")
_NOT_A_LETTER = re.compile(r"[\s_/-]")


@dataclass(frozen=True, slots=True)
class Message:
    role: str  # system, user, assistant or tool
    text: str
    calls: tuple[ToolCall, ...]
    answers: str | None  # the id of the call whose result this is


class Text(NamedTuple):
    """The words of whoever sent the message."""

    text: str


class Quoted(NamedTuple):
    """Someone else's words, such as a document's."""

    text: str


class Unknown(NamedTuple):
    """A block that no reader understands. It is kept as untrusted text."""

    block: Any


class Media(NamedTuple):
    """A picture, a sound or a file that has no text to read."""

    block: dict[str, Any]
    is_link: bool = False  # or else its bytes are in the block


class Call(NamedTuple):
    id: Any
    name: Any
    arguments: Any
    confidence: Any = None  # as the agent stated it, in a log


class Result(NamedTuple):
    id: Any
    content: Any
    failed: bool = False


Part = Text | Quoted | Unknown | Media | Call | Result


def fields_of(record: Any) -> dict[str, Any]:
    """The fields that are set, under `squeezed` names. Anything but an object has none."""
    if not isinstance(record, dict):
        return {}
    return {squeezed(key): value for key, value in record.items() if value is not None}


@lru_cache(maxsize=1024)
def squeezed(name: str) -> str:
    """The same for `tool_use`, `toolUse` and `Tool-Use`."""
    return _NOT_A_LETTER.sub("", name).lower()


def first_of(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), None)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def without_data(value: Any) -> Any:
    """Without the encoded files in it, which would fill a store or a conversation's limit."""
    if isinstance(value, dict):
        return {key: without_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_data(item) for item in value]
    return LEFT_OUT if isinstance(value, str) and _ENCODED.fullmatch(value) else value


def unreadable_call(id: Any, name: str, whole: Any) -> Call:
    """A call in a form that no reader knows. It still counts, and its arguments raise concern."""
    return Call(id, name, {UNREADABLE: as_text(without_data(whole))})


def tool_call(call: Call) -> ToolCall:
    id = "" if call.id is None else str(call.id)
    try:
        return ToolCall(id, call.name, call.arguments)
    except OverLimitError:
        raise
    except ValueError:  # agents do write broken arguments, and the conversation goes on
        return ToolCall(id, call.name, {UNREADABLE: as_text(call.arguments)})


def chat_call(call: Call) -> dict[str, Any]:
    arguments = as_text({} if call.arguments is None else call.arguments)
    function = {"name": call.name, "arguments": arguments}
    chat = {"id": call.id, "type": "function", "function": function}
    return chat if call.confidence is None else chat | {"confidence": call.confidence}


def untrusted(text: str) -> Chat:
    """A message for text that neither the user nor the system wrote."""
    return {"role": "tool", "tool_call_id": NO_CALL, "content": text}
