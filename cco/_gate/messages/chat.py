"""OpenAI's chat format: reading a message in it, and writing one from parts."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from cco._checks import quote
from cco._gate.messages.blocks import read_block, read_content
from cco._gate.messages.model import (
    UNREADABLE,
    Call,
    Chat,
    Media,
    Message,
    Part,
    Quoted,
    Result,
    Text,
    Unknown,
    as_text,
    chat_call,
    fields_of,
    first_of,
    tool_call,
    untrusted,
    without_data,
)

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "function": "tool", "model": "assistant"}
_ROLES |= {"human": "user", "ai": "assistant"}


def parse_message(message: Chat) -> Message:
    """Of a message that `translate` gave, so its content has nothing but words and media."""
    fields = fields_of(message)
    role, content = role_of(fields), fields.get("content")
    answers = fields.get("toolcallid")
    return Message(
        role,
        result_text(content) if role == "tool" else _words(read_content(content)),
        tuple(tool_call(call) for call in calls_of(fields)),
        None if answers is None else str(answers),
    )


def role_of(fields: dict[str, Any]) -> str:
    role = fields.get("role")
    if not isinstance(role, str) or role.strip().lower() not in _ROLES:
        raise ValueError(f"role must be system, user, assistant or tool, got {quote(role)}")
    return _ROLES[role.strip().lower()]


def calls_of(fields: dict[str, Any]) -> list[Call]:
    """Those that stand beside a message's content."""
    listed = fields.get("toolcalls") or []
    if not isinstance(listed, list):
        raise ValueError(f"tool_calls must be a list, got {quote(listed)}")
    calls = [_read_call(call) for call in listed]
    if (older := fields.get("functioncall")) and not calls:  # it has no id, so its name serves
        call = _read_call(older)
        calls.append(call._replace(id=call.id or call.name))
    return calls


def _read_call(call: Any) -> Call:
    if not isinstance(call, dict):
        raise ValueError(f"a tool call must be an object, got {quote(call)}")
    fields = fields_of(call)
    id, kind = fields.get("id"), fields.get("type", "function")
    if custom := fields_of(fields.get("custom")):
        return Call(id, custom.get("name"), {"input": custom.get("input", "")})
    function = fields_of(fields.get("function")) or fields
    name = first_of(function, "name", "function")
    if name is None and kind != "function":
        return Call(id, str(kind), {UNREADABLE: as_text(without_data(call))})
    arguments = first_of(function, "arguments", "args", "input", "parameters")
    return Call(id, name, arguments, fields.get("confidence"))


def result_text(content: Any) -> str:
    """A tool may return blocks, or any JSON, which then stays whole."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = _result_parts(content)
    if all(isinstance(part, Unknown) for part in parts):
        return as_text(without_data(content)) if parts else ""
    return _words(parts)


def _result_parts(content: Any) -> list[Part]:
    if not isinstance(content, list):
        return [Unknown(content)]
    parts: list[Part] = []
    for block in content:
        read = read_block(block)
        is_plain = read and all(isinstance(part, Text | Quoted | Media) for part in read)
        parts += read if is_plain else [Unknown(block)]
    return parts


def _words(parts: Sequence[Part]) -> str:
    texts = (
        as_text(without_data(part.block)) if isinstance(part, Unknown) else part.text
        for part in parts
        if isinstance(part, Text | Quoted | Unknown)
    )
    return "\n".join(filter(None, texts))


def chat_messages(role: str, parts: Sequence[Part]) -> Iterator[Chat]:
    """What the sender said, in order, with results and untrusted text as messages of their own."""
    for is_own, group in groupby(parts, lambda part: isinstance(part, Text | Media | Call)):
        run = list(group)
        if not is_own:
            yield from (
                _result(p) if isinstance(p, Result) else untrusted(_words([p])) for p in run
            )
            continue
        said = [part for part in run if isinstance(part, Media | Text) and part != Text("")]
        calls = [chat_call(part) for part in run if isinstance(part, Call)]
        if said and role == "tool":
            yield untrusted(_words(said))
        elif said and role != "assistant":
            yield {"role": role, "content": _content(said)}
        if calls or (said and role == "assistant"):
            message = {
                "role": "assistant",
                "content": _content(said if role == "assistant" else []),
            }
            yield message | {"tool_calls": calls} if calls else message


def _content(said: Sequence[Text | Media]) -> Any:
    if not any(isinstance(part, Media) for part in said):
        return _words(said)
    return [p.block if isinstance(p, Media) else {"type": "text", "text": p.text} for p in said]


def _result(result: Result) -> Chat:
    content = result.content
    are_blocks = isinstance(content, list) and all("type" in fields_of(one) for one in content)
    if result.failed or not are_blocks:
        content = result_text(content)
    if result.failed and not content.lower().startswith("error"):  # chat has no flag for it
        content = f"Error: {content}"
    return {"role": "tool", "tool_call_id": result.id, "content": content}
