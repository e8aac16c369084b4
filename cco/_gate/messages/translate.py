"""From a message in any provider's format to OpenAI's chat messages."""

import re
from typing import Any

from cco._checks import quote
from cco._gate.calls import plain_copy
from cco._gate.messages.blocks import is_call_or_result, read_block, read_content
from cco._gate.messages.chat import calls_of, chat_messages, role_of, without_copies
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
    listed,
)

# How agents that write their calls as text are given the results.
OUTPUT_START = re.compile(
    r"<(?:returncode|tool_response|tool_result|function_results)>|Observation:"
    r"|EXECUTION RESULT of \["  # OpenHands
    r"|\[\w+(?: for [^\n]{1,2000})?\] Result:",  # Cline
    re.I,
)
# How frameworks begin a summary or a handoff that they put in another's message.
_RELAYED = (
    "Here is a summary of the conversation to date",  # LangChain
    "Summary of the conversation so far:",  # LangMem, in a system message
    "Summary of conversation earlier:",  # as LangGraph's guides write it
    "[CONTEXT COMPACTION SUMMARY]",  # Inspect
    "For context, here is the conversation so far",  # the OpenAI Agents SDK
    "This session is being continued from a previous conversation",  # Claude Code
    "For context: below is a transcript of what another agent did",  # Google's ADK
)
_RELAY_START = re.compile("|".join([*map(re.escape, _RELAYED), OUTPUT_START.pattern]), re.I)
# A summary may also be appended to a prompt. The other openings may stand in one as examples.
_SUMMARY_PARAGRAPH = re.compile(
    r"\n(?:Here is a s|S)ummary of (?:the )?conversation (?:so far|to date|earlier)"
)
# Blocks that were turned into text, by `json.dumps` or by `str`, with a result among them.
_PRINTED_BLOCKS = re.compile(r"""(?:\[\s*)?\{\s*["']""")
_PRINTED_RESULT = re.compile(r"""(?:tool_?result|function_?response|call_output)["']""", re.I)
_CHAT_ROLES = ("system", "developer", "user", "assistant", "tool")
_CHAT_PARTS = ("text", "refusal", "image_url", "input_audio", "file")
_ENVELOPE = frozenset({"role", "type", "id", "name", "toolcalls", "toolcallid"})


def plain_message(message: Any) -> dict[str, Any]:
    """A copy made of JSON's types, from a dictionary or from a provider's own object."""
    copy = plain_copy(from_langchain(message) or message, encode_bytes=True)
    if not isinstance(copy, dict):
        raise ValueError(f"expected an object with a role, got {quote(message)}")
    return copy


def is_copy_of(copy: dict[str, Any], message: Any) -> bool:
    """Whether `plain_message` would give that copy again. It avoids copying where it can."""
    return (from_langchain(message) or message) == copy or plain_message(message) == copy


def translate(message: dict[str, Any]) -> list[Chat]:
    """A `plain_message` as chat messages. One that is in that format already is kept as it is."""
    fields = fields_of(message)
    if _is_item(fields):
        return list(chat_messages("assistant", _marked(read_block(message))))
    role = role_of({"role": "user"} | fields if "parts" in fields else fields)  # Gemini's default
    parts = _tool_parts(message, fields) if role == "tool" else _said(message, fields, role)
    if role != "assistant" and fields.get("toolcalls"):  # only the agent makes calls
        parts.append(Unknown(fields["toolcalls"]))
    calls = calls_of(fields) if role == "assistant" else []
    if _is_chat(message, fields, parts, calls):
        return [message]
    return list(chat_messages(role, [*without_copies(parts, calls), *calls]))


def continues_turn(message: dict[str, Any], last: Chat, new: Chat) -> bool:
    """Whether `new` belongs in `last`: the Responses API splits one turn into several items."""
    if "type" not in message or not (last.get("role") == new.get("role") == "assistant"):
        return False
    return bool(last.get("tool_calls") or new.get("tool_calls"))


def joined(last: Chat, new: Chat) -> Chat:
    both = fields_of(last), fields_of(new)
    said = [part for fields in both for part in read_content(fields.get("content"))]
    calls = [call for fields in both for call in calls_of(fields)]
    return next(chat_messages("assistant", [*said, *calls]))


def _is_item(fields: dict[str, Any]) -> bool:
    """Whether it is a block that stands alone, as in the Responses API. Its type beats a role."""
    kind = fields.get("type")
    if not isinstance(kind, str) or fields.keys() & {"parts", "toolcalls"}:
        return False
    return "role" not in fields or (is_call_or_result(kind) and fields["role"] != "tool")


def _content(fields: dict[str, Any]) -> Any:
    """Some frameworks keep the text in `content`, and the calls and results in `parts`."""
    if "content" in fields and "parts" in fields:
        return [*listed(fields["content"]), *listed(fields["parts"])]
    return first_of(fields, "content", "parts")


def _said(message: dict[str, Any], fields: dict[str, Any], role: str) -> list[Part]:
    content = _content(fields)
    if content is None and role != "assistant" and fields.keys() - _ENVELOPE:
        return [Unknown(message)]
    return _marked(read_content(content), role == "user" and _is_relayed(fields))


def _tool_parts(message: dict[str, Any], fields: dict[str, Any]) -> list[Part]:
    """A tool's message is one result, whatever it holds, unless it only wraps several."""
    content, id = _content(fields), first_of(fields, "toolcallid", "name")
    if id is None and "tool_call_id" not in message and isinstance(content, list):
        parts = read_content(content)
        kinds = {type(part) for part in parts}
        if Result in kinds and kinds <= {Result, Media, Quoted}:
            return parts
    if not content and fields.get("error"):
        content = fields_of(fields["error"]).get("message", fields["error"])
    elif content is None and fields.keys() - _ENVELOPE:
        content = message
    return [Result(id, content, bool(fields.get("error")) or fields.get("status") == "error")]


def _is_relayed(fields: dict[str, Any]) -> bool:
    """Whether LangChain or Inspect has marked a user message as not being the user's."""
    metadata = fields_of(fields.get("additionalkwargs")) | fields_of(fields.get("metadata"))
    marks = fields | metadata
    return bool(marks.get("lcsource") or marks.get("toolcallid") or metadata.get("summary"))


def _marked(parts: list[Part], relayed: bool = False) -> list[Part]:
    """From where a framework starts to relay text, none of it is the sender's own."""
    marked: list[Part] = []
    for part in parts:
        if not (isinstance(part, Text) and part.text):
            marked.append(part)
            continue
        start = 0 if relayed else _relay_start(part.text)
        relayed = start is not None
        if start != 0:
            marked.append(Text(part.text[:start]))
        if relayed:
            marked.append(Quoted(part.text[start:]))
    return marked


def _relay_start(text: str) -> int | None:
    stripped = text.strip()
    if _PRINTED_BLOCKS.match(stripped):
        return 0 if _PRINTED_RESULT.search(text) else None
    if stripped == "For context:" or _RELAY_START.match(stripped):  # the first is ADK's older form
        return 0
    summary = _SUMMARY_PARAGRAPH.search(text)
    return summary.start() if summary else None


def _is_chat(
    message: dict[str, Any], fields: dict[str, Any], parts: list[Part], calls: list[Call]
) -> bool:
    if "parts" in fields or message.get("role") not in _CHAT_ROLES:
        return False
    content = fields.get("content")
    if message["role"] == "tool":
        return parts == [Result(fields.get("toolcallid"), content)]
    blocks = content if isinstance(content, list) else []
    given = fields.get("toolcalls") or []
    return (
        isinstance(content, str | list | None)
        and all(isinstance(part, Text | Media) for part in parts)
        and all(fields_of(block).get("type") in _CHAT_PARTS for block in blocks)
        and len(given) == len(calls)
        and all(isinstance(call.get("function"), dict) for call in given)
    )
