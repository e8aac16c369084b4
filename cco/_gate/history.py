"""A conversation in OpenAI's chat format, read once however often it is consulted."""

import json
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from cco._checks import quote
from cco._gate.calls import OverLimitError, ToolCall, plain_copy

MAX_MESSAGES = 200_000
MAX_CHARACTERS = 2**25
UNREADABLE = "<unreadable arguments>"  # the one key of arguments that were no JSON object

_ROLES = {"system": "system", "developer": "system", "function": "tool"}
_ROLES |= {role: role for role in ("user", "assistant", "tool")}


@dataclass(frozen=True, slots=True)
class Message:
    role: str  # system, user, assistant or tool
    text: str
    calls: tuple[ToolCall, ...]
    answers: str | None  # the id of the call whose result this is


class Digest(Protocol):
    """Something that is worked out from a conversation a message at a time."""

    def read(self, message: Message) -> None: ...


Kept = TypeVar("Kept", bound=Digest)


class History(list[dict[str, Any]]):
    """Copies of the messages as they were given, which is what overseers get as their state.

    It only ever grows, by `add`. Digests catch up with it, so that checking every call of a
    conversation takes time in proportion to its length.
    """

    def __init__(self, messages: Iterable[Any] = ()) -> None:
        super().__init__()
        self.parsed: list[Message] = []
        self._characters = 0
        self._digests: dict[object, tuple[Digest, int]] = {}
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
        if isinstance(messages, Sized):
            _check_size(len(messages), 0)
        for message in messages:
            self.add(message)

    @classmethod
    def of(cls, messages: Iterable[Any]) -> "History":
        return messages if isinstance(messages, History) else cls(messages)

    def add(self, message: Any) -> None:
        try:
            copy = plain_copy(message)
            parsed = parse_message(copy)
        except ValueError as error:
            raise type(error)(f"message {len(self) + 1}: {error}") from None
        self._characters += len(parsed.text)
        _check_size(len(self) + 1, self._characters)
        self.append(copy)
        self.parsed.append(parsed)

    def digest(self, kind: Callable[[], Kept]) -> Kept:
        """This conversation's one `kind()`, which has read every message so far."""
        digest, seen = self._digests.get(kind, (None, -1))
        if seen == len(self.parsed):
            return cast(Kept, digest)
        # It is taken out while it reads, so that one that fails midway is not kept.
        digest, seen = self._digests.pop(kind) if kind in self._digests else (kind(), 0)
        for message in self.parsed[seen:]:
            digest.read(message)
        self._digests[kind] = digest, len(self.parsed)
        return cast(Kept, digest)


def _check_size(messages: int, characters: int) -> None:
    if messages > MAX_MESSAGES or characters > MAX_CHARACTERS:
        raise OverLimitError(
            f"the conversation is over the limit of {MAX_MESSAGES:,} messages or "
            f"{MAX_CHARACTERS:,} characters"
        )


def parse_message(message: Any) -> Message:
    if not isinstance(message, dict):
        raise ValueError(f"expected an object with a role, got {quote(message)}")
    fields = lower_keys(message)
    role = fields.get("role")
    if not isinstance(role, str) or role.strip().lower() not in _ROLES:
        raise ValueError(f"role must be system, user, assistant or tool, got {quote(role)}")
    calls = fields.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ValueError(f"tool_calls must be a list, got {quote(calls)}")
    answers = fields.get("tool_call_id")
    return Message(
        _ROLES[role.strip().lower()],
        _text(fields.get("content")),
        tuple(parse_call(call) for call in calls),
        None if answers is None else str(answers),
    )


def parse_call(call: Any) -> ToolCall:
    """From OpenAI's form, or from one that has `name` and `arguments` beside the id."""
    if not isinstance(call, dict):
        raise ValueError(f"a tool call must be an object, got {quote(call)}")
    fields = lower_keys(call)
    function = lower_keys(inner) if isinstance(inner := fields.get("function"), dict) else fields
    id = "" if fields.get("id") is None else str(fields["id"])
    name: Any = function.get("name")
    arguments = function.get("arguments", function.get("args"))
    try:
        return ToolCall(id, name, arguments)
    except OverLimitError:
        raise
    except ValueError:  # agents do write broken arguments, and the conversation goes on
        return ToolCall(id, name, {UNREADABLE: _text(arguments)})


def lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(map(_is_part, content)):
        texts = (part if isinstance(part, str) else _part_text(part) for part in content)
        return "\n".join(filter(None, texts))
    return json.dumps(content, ensure_ascii=False)


def _is_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, str)
    kind = str(part.get("type"))  # as in {"type": "image_url", "image_url": ...}
    return kind in part or kind.endswith(("text", "image")) or part.keys() == {"text"}


def _part_text(part: dict[str, Any]) -> str:
    return _text(part.get("text", part.get("refusal", part.get("content"))))
