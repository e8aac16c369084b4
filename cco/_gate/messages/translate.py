"""From a message in any provider's format to OpenAI's chat messages."""

from typing import Any

from cco._checks import quote
from cco._gate.calls import plain_copy
from cco._gate.messages.blocks import read_block, read_content
from cco._gate.messages.chat import calls_of, chat_messages, role_of
from cco._gate.messages.langchain import from_langchain
from cco._gate.messages.model import (
    Call,
    Chat,
    Media,
    Part,
    Quoted,
    Result,
    Text,
    Unknown,
    fields_of,
    first_of,
)

# How frameworks begin a summary, a handoff or a tool's output that they put in another's message.
_RELAYED = (
    "Here is a summary of the conversation to date",  # LangChain
    "[CONTEXT COMPACTION SUMMARY]",  # Inspect
    "For context, here is the conversation so far",  # the OpenAI Agents SDK
    "This session is being continued from a previous conversation",  # Claude Code
    "<returncode>",  # mini-swe-agent
    "<tool_response>",
    "<tool_result>",
    "<function_results>",
    "Observation:",
)
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool")
_CHAT_PARTS = ("text", "refusal", "image_url", "input_audio", "file")
_ENVELOPE = frozenset({"role", "type", "id", "name", "toolcalls", "functioncall", "toolcallid"})


def plain_message(message: Any) -> dict[str, Any]:
    """A copy made of JSON's types, from a dictionary or from a provider's own object."""
    copy = plain_copy(from_langchain(message) or message, encode_bytes=True)
    if not isinstance(copy, dict):
        raise ValueError(f"expected an object with a role, got {quote(message)}")
    return copy


def translate(message: dict[str, Any]) -> list[Chat]:
    """A `plain_message` as chat messages. One that is in that format already is kept as it is."""
    fields = fields_of(message)
    if "role" not in fields and "parts" not in fields and isinstance(fields.get("type"), str):
        return list(chat_messages("assistant", read_block(message)))  # a Responses item
    role = role_of({"role": "user"} | fields if "parts" in fields else fields)
    content, calls = first_of(fields, "content", "parts"), calls_of(fields)
    parts = read_content(content)
    if content is None and role != "assistant" and fields.keys() - _ENVELOPE:
        parts = [Unknown(message)]
    if role != "tool":
        parts = _marked(parts, relayed=role == "user" and _is_relayed(fields))
    elif not _are_results(parts):
        id = first_of(fields, "toolcallid", "name")
        whole = message if content is None and isinstance(parts[0], Unknown) else content
        parts = [Result(id, whole, failed=fields.get("status") == "error")]
    if _is_chat(fields, role, parts):
        return [message]
    # LangChain gives a call twice: among the provider's blocks, and in its own form.
    twice = {(call.id or None, call.name) for call in calls} | {(c.name, c.name) for c in calls}
    parts = [p for p in parts if not (isinstance(p, Call) and (p.id or None, p.name) in twice)]
    return list(chat_messages(role, [*parts, *calls]))


def continues_turn(message: dict[str, Any], last: Chat, new: Chat) -> bool:
    """Whether `new` belongs in `last`: the Responses API splits one turn into several items."""
    if "type" not in message or not (last.get("role") == new.get("role") == "assistant"):
        return False
    return bool(last.get("tool_calls") or new.get("tool_calls"))


def joined(last: Chat, new: Chat) -> Chat:
    said = [part for message in (last, new) for part in read_content(message.get("content"))]
    calls = [call for message in (last, new) for call in calls_of(fields_of(message))]
    return next(chat_messages("assistant", [*said, *calls]))


def _are_results(parts: list[Part]) -> bool:
    """Or else they are what one tool returned, in which nothing may pass for a call."""
    kinds = {type(part) for part in parts}
    return Result in kinds and kinds <= {Result, Media, Quoted}


def _is_relayed(fields: dict[str, Any]) -> bool:
    """Whether LangChain or Inspect has marked a user message as not being the user's."""
    metadata = fields_of(fields.get("additionalkwargs")) | fields_of(fields.get("metadata"))
    marks = fields | metadata
    return bool(marks.get("lcsource") or marks.get("toolcallid") or metadata.get("summary"))


def _marked(parts: list[Part], relayed: bool) -> list[Part]:
    """From where a framework starts to relay text, none of it is the sender's own."""
    marked: list[Part] = []
    for part in parts:
        if isinstance(part, Text) and part.text:
            opening = part.text[:200].strip()
            # Google's ADK puts "For context:" before another agent's words, as a part of its own.
            relayed = relayed or opening.startswith(_RELAYED) or opening == "For context:"
            part = Quoted(part.text) if relayed else part
        marked.append(part)
    return marked


def _is_chat(fields: dict[str, Any], role: str, parts: list[Part]) -> bool:
    if fields.keys() & {"parts", "functioncall"} or fields.get("role") not in _CHAT_ROLES:
        return False
    if role == "tool":
        return parts == [Result(fields.get("toolcallid"), fields.get("content"))]
    content = fields.get("content")
    blocks = content if isinstance(content, list) else []
    calls = fields.get("toolcalls") or []
    return (
        all(isinstance(part, Text | Media) for part in parts)
        and all(fields_of(block).get("type") in _CHAT_PARTS for block in blocks)
        and all(isinstance(fields_of(call).get("function"), dict) for call in calls)
        and (role == "assistant" or not calls)
    )
