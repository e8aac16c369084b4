"""OpenAI's chat format: reading a message in it, and writing one from parts."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

from cco._checks import quote
from cco._gate.messages.blocks import read_block, read_content
from cco._gate.messages.model import (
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
    listed,
    tool_call,
    unreadable_call,
    untrusted,
    without_data,
)

_ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
_ROLES |= {"developer": "system", "function": "tool", "model": "assistant"}
_ROLES |= {"human": "user", "ai": "assistant"}
_OTHER_CALLS = re.compile(r"(?:tool|function)(?:call|use|invocation)s?$|^calls?$")
_CALL_FIELDS = frozenset({"id", "type", "index", "name", "toolname", "function", "confidence"})
# A block of text in a result has no fields but these. One with others is a record, and stays whole.
_TEXT_FIELDS = frozenset(
    {"type", "text", "content", "json", "id", "index", "annotations", "citations", "extras"}
    | {"cachecontrol", "promptcachebreakpoint"}
)

Some = TypeVar("Some", bound=Part)


def parse_message(message: Chat) -> Message:
    """Of a message that `translate` gave, so its content has nothing but words and media."""
    fields = fields_of(message)
    role, content = role_of(fields), fields.get("content")
    answers = fields.get("toolcallid")
    return Message(
        role,
        result_text(content) if role == "tool" else _words(read_content(content)),
        tuple(tool_call(call) for call in calls_of(fields)) if role == "assistant" else (),
        None if answers is None else str(answers),
    )


def role_of(fields: dict[str, Any]) -> str:
    role = fields.get("role")
    if not isinstance(role, str) or role.strip().lower() not in _ROLES:
        raise ValueError(f"role must be system, user, assistant or tool, got {quote(role)}")
    return _ROLES[role.strip().lower()]


def calls_of(fields: dict[str, Any]) -> list[Call]:
    """Those that stand beside a message's content."""
    given = fields.get("toolcalls") or []
    if not isinstance(given, list):
        raise ValueError(f"tool_calls must be a list, got {quote(given)}")
    calls = [_read_call(call) for call in given]
    others: list[Call] = []
    for key, value in fields.items():
        if key != "toolcalls" and _OTHER_CALLS.search(key) and _is_structured(value):
            others += [_other_call(key, call) for call in listed(value) if call]
    return [*calls, *without_copies(others, calls)]


def without_copies(parts: Sequence[Some], calls: Sequence[Call]) -> list[Some]:
    """LangChain gives a call twice: in the provider's form, perhaps with no id, and in its own."""
    known = {(str(id), str(call.name)) for call in calls for id in (call.id, call.name, None)}
    return [p for p in parts if not (isinstance(p, Call) and (str(p.id), str(p.name)) in known)]


def _is_structured(value: Any) -> bool:
    """Unlike a count of calls, or a setting such as "auto". A table may hold JSON as text."""
    if isinstance(value, str):
        return "{" in value
    return isinstance(value, dict | list)


def _read_call(call: Any) -> Call:
    if not isinstance(call, dict):
        raise ValueError(f"a tool call must be an object, got {quote(call)}")
    fields = fields_of(call)
    id, kind = fields.get("id"), fields.get("type", "function")
    if custom := fields_of(fields.get("custom")):
        return Call(id, custom.get("name"), {"input": custom.get("input", "")})
    function = fields_of(fields.get("function")) or fields
    name = first_of(function, "name", "toolname", "function")
    if name is None and kind != "function":
        return unreadable_call(id, str(kind), call)
    arguments = first_of(function, "arguments", "args", "input", "parameters")
    if arguments is None and function.keys() - _CALL_FIELDS and isinstance(name, str):
        return unreadable_call(id, name, call)
    return Call(id, name, arguments, fields.get("confidence"))


def _other_call(key: str, given: Any) -> Call:
    """Such as the older `function_call`, which has no id, so that its name serves."""
    call = _read_call(given) if isinstance(given, dict) else None
    if call is None or call.name is None:
        return unreadable_call(None, key, given)
    return call._replace(id=call.id or call.name)


def result_text(content: Any) -> str:
    """A tool may return blocks, or any JSON, which then stays whole."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = _result_parts(content)
    if all(isinstance(part, Unknown) for part in parts):
        return as_text(without_data(content)) if parts else ""
    return _words(parts)


def _result_parts(content: Any) -> list[Part]:
    """Nothing in a result can pass for a call or for another result."""
    if not isinstance(content, list):
        return [Unknown(content)]
    parts: list[Part] = []
    for block in content:
        read = read_block(block)
        parts += read if read and all(_is_all_of(block, one) for one in read) else [Unknown(block)]
    return parts


def _is_all_of(block: Any, part: Part) -> bool:
    """Whether the part leaves out nothing of a result's block that the agent could copy."""
    if isinstance(part, Text):
        return fields_of(block).keys() <= _TEXT_FIELDS
    return isinstance(part, Quoted) or (isinstance(part, Media) and not part.is_link)


def _words(parts: Sequence[Part]) -> str:
    texts = (
        as_text(without_data(part.block)) if isinstance(part, Unknown) else part.text
        for part in parts
        if isinstance(part, Text | Quoted | Unknown)
    )
    return "\n".join(filter(None, texts))


def chat_messages(role: str, parts: Sequence[Part]) -> Iterator[Chat]:
    """What the sender said, with results and untrusted text as messages of their own."""
    if role != "assistant":
        parts = sorted(parts, key=_place)
    own = Text | Media | Call if role == "assistant" else Text | Media
    for is_own, group in groupby(parts, lambda part: isinstance(part, own)):
        if is_own:
            yield from _own_message(role, list(group))
        else:
            yield from map(_other_message, group)


def _place(part: Part) -> int:
    """Results answer the turn before, and words on both sides of a document are one message."""
    return 0 if isinstance(part, Call | Result) else 1 if isinstance(part, Text | Media) else 2


def _own_message(role: str, parts: list[Part]) -> Iterator[Chat]:
    content = _content(parts)
    if calls := [chat_call(part) for part in parts if isinstance(part, Call)]:
        yield {"role": role, "content": content or None, "tool_calls": calls}
    elif content:
        yield untrusted(_words(parts)) if role == "tool" else {"role": role, "content": content}


def _other_message(part: Part) -> Chat:
    if isinstance(part, Call):
        return {"role": "assistant", "content": None, "tool_calls": [chat_call(part)]}
    if not isinstance(part, Result):
        return untrusted(_words([part]))
    content: Any = result_text(part.content)
    if part.failed and not content.lower().startswith("error"):  # chat has no flag for it
        content = f"Error: {content}"
    media = [one for one in _result_parts(part.content) if isinstance(one, Media)]
    return {"role": "tool", "tool_call_id": part.id, "content": _content([Text(content), *media])}


def _content(parts: Sequence[Part]) -> str | list[dict[str, Any]]:
    """Plain text, unless there are media, whose blocks keep the provider's form."""
    words = _words(parts)
    media = [without_data(part.block) for part in parts if isinstance(part, Media)]
    return [{"type": "text", "text": words}, *media] if media and words else media or words
