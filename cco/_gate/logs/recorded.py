"""What each reader gives, and the pieces that it builds its messages from."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from cco._checks import quote
from cco._gate.messages.chat import result_text
from cco._gate.messages.model import NO_CALL, Call, Chat, chat_call, fields_of

Fields = dict[str, Any]  # as `fields_of` gives them


class Recorded(NamedTuple):
    """One conversation, with only what the agent saw. Its messages are in any provider's format."""

    where: str
    id: Any
    messages: list[Any]
    group: Any = None
    tools: Any = None
    labels: Any = None
    copied: Collection[int] = ()  # messages that are context, whose calls count elsewhere
    success: Any = None


def objects(where: str, fields: Fields, name: str) -> Iterator[Fields]:
    """The fields of each object in a list, which may be absent."""
    given = fields.get(name, [])
    if not isinstance(given, list) or not all(isinstance(one, dict) for one in given):
        raise ValueError(f"{where}: {name!r} must be a list of objects, got {quote(given)}")
    for one in map(fields_of, given):
        yield one | {"role": word(one["role"])} if "role" in one else one


def word(value: Any) -> str:
    """A role or a type, however it was spaced or capitalised."""
    return "" if value is None else str(value).strip().lower()


def inner(fields: Fields, *names: str) -> Fields:
    """The fields of a nested object, or none."""
    for name in names:
        fields = fields_of(fields.get(name))
    return fields


def text_of(message: Fields) -> str:
    return result_text(message.get("content"))


def turn(content: Any, calls: list[Call]) -> Chat:
    message = {"role": "assistant", "content": content}
    return message | {"tool_calls": [chat_call(call) for call in calls]} if calls else message


def result(id: Any, content: Any) -> Chat:
    return {"role": "tool", "tool_call_id": id, "content": content}


def relayed(content: Any) -> Chat:
    """What a program put in a user's or system's message, though neither of them wrote it."""
    return result(NO_CALL, content)
