"""The blocks that a message's content is made of, in every provider's format."""

from collections.abc import Iterator
from typing import Any

from cco._gate.messages import attachments
from cco._gate.messages.model import (
    Call,
    Part,
    Quoted,
    Result,
    Text,
    Unknown,
    as_text,
    fields_of,
    first_of,
    listed,
    squeezed,
    unreadable_call,
    without_data,
)

_TEXTS = ("text", "inputtext", "outputtext", "refusal")
# The model's reasoning is not shown to the user, so the user cannot have agreed to it.
_REASONING = ("reasoning", "reasoningcontent", "thinking", "redactedthinking")
_CALL_IDS = ("callid", "toolcallid", "tooluseid", "id")
_ARGUMENTS = ("arguments", "args", "input", "action", "actions", "operation", "queries", "code")
_OUTPUTS = ("output", "outputs", "results", "result")
_RESULT_SETTINGS = frozenset({"type", "iserror", "status", "cachecontrol", *_CALL_IDS})
_CALL_KINDS = ("tooluse", "call", "mcpapprovalrequest", "program")
_RESULT_KINDS = ("toolresult", "calloutput", "toolsearchoutput", "programoutput")
# The endings of keys that hold no words of the conversation, in Bedrock's and Gemini's blocks.
_UNTYPED_SETTINGS = (
    "cachepoint",
    "reasoningcontent",
    "thought",
    "thoughtsignature",
    "metadata",
    "mediaresolution",
    "mediaprocessing",
)
_CODE = "code_execution"  # Gemini's own tool, whose calls have no name
_GEMINI_WRAPPERS = ("output", "result", "content", "response", "error")


def read_content(content: Any) -> list[Part]:
    if content is None or isinstance(content, str):
        return [Text(content or "")]
    blocks = content if isinstance(content, list) else [content]
    return [part for block in blocks for part in read_block(block)]


def read_block(block: Any) -> list[Part]:
    if isinstance(block, str):
        return [Text(block)]
    fields = fields_of(block)
    if isinstance(fields.get("type"), str):
        return list(_typed(block, fields))
    parts = list(_untyped(fields))
    if any(isinstance(part, Unknown) for part in parts) or not fields:
        acts = [part for part in parts if isinstance(part, Call | Result)]
        return [Unknown(block), *(acts or _possible_call(block))]
    return parts


def is_call_or_result(kind: str) -> bool:
    return squeezed(kind).endswith(_CALL_KINDS + _RESULT_KINDS)


def _typed(block: dict[str, Any], fields: dict[str, Any]) -> Iterator[Part]:
    """OpenAI's, Anthropic's and LangChain's blocks, and Responses items, name their `type`."""
    kind, id = squeezed(fields["type"]), first_of(fields, *_CALL_IDS)
    text = first_of(fields, "text", "refusal", "content")
    if kind in _TEXTS and isinstance(text, str):
        yield Text(text)
    elif kind in attachments.KINDS:
        yield attachments.read_attachment(block)
    elif kind.endswith(_CALL_KINDS):
        yield _typed_call(block, fields)
        output = first_of(fields, *_OUTPUTS, "error")
        if output is not None and kind != "invalidtoolcall":  # the provider ran it
            yield Result(id, without_data(output), failed=bool(fields.get("error")))
    elif kind.endswith(_RESULT_KINDS):
        output = first_of(fields, "content", *_OUTPUTS)
        if output is None and fields.keys() - _RESULT_SETTINGS:  # it is in a field we do not know
            output = block
        failed = fields.get("iserror") is True or fields.get("status") in ("error", "failed")
        yield Result(id, output, failed)
    elif kind == "nonstandard" and isinstance(fields.get("value"), dict):  # LangChain's wrapper
        yield from read_block(fields["value"])
    elif kind == "executablecode" and kind in fields:  # as LangChain rewrites Gemini's
        yield Call(_CODE, _CODE, {"code": fields.get(kind), "language": fields.get("language")})
    elif kind == "codeexecutionresult" and kind in fields:
        yield Result(_CODE, fields[kind])
    elif kind not in _REASONING:
        yield Unknown(block)
        yield from _possible_call(block)


def _possible_call(block: Any) -> list[Call]:
    """A block that no reader knows is a call too, if it or a field has a tool and arguments."""
    outer = fields_of(block)
    for fields in (outer, *map(fields_of, outer.values())):
        name, id = first_of(fields, "name", "toolname"), first_of(fields, "callid", "toolcallid")
        if (name or id) and not fields.keys().isdisjoint(("arguments", "args", "input")):
            name = as_text(name or outer.get("type") or "?")
            return [unreadable_call(id or fields.get("id"), name, block)]
    return []


def _typed_call(block: dict[str, Any], fields: dict[str, Any]) -> Call:
    id = first_of(fields, *_CALL_IDS)
    name = first_of(fields, "name", "toolname") or fields["type"].removesuffix("_call")
    key = next((key for key in _ARGUMENTS if key in fields), None)
    if key is None:
        has_none = fields.keys() <= {"type", "name", "toolname", "status", *_CALL_IDS}
        return Call(id, name, None) if has_none else unreadable_call(id, name, block)
    if key in ("arguments", "args") or isinstance(fields[key], dict):
        return Call(id, name, fields[key])
    return Call(id, name, {key: fields[key]})  # free input, such as a custom tool's


def _untyped(fields: dict[str, Any]) -> Iterator[Part]:
    """Bedrock's blocks and Gemini's parts are told by their keys."""
    for key, value in fields.items():
        inner = fields_of(value)
        if key == "text" and isinstance(value, str):
            if not fields.get("thought"):
                yield Text(value)
        elif key == "json":
            yield Quoted(as_text(value))
        elif key in attachments.KINDS:
            yield attachments.read_attachment({key: value})
        elif key == "guardcontent" and inner:
            yield from _guarded(inner)
        elif key == "citationscontent" and inner:
            yield from read_content(inner.get("content"))
        elif key in ("tooluse", "functioncall", "toolcall") and (name := _name(inner)):
            yield Call(_id(inner), name, first_of(inner, "input", "args", "arguments"))
        elif key == "toolresult" and "content" in inner:
            yield Result(_id(inner), inner["content"], inner.get("status") == "error")
        elif key in ("functionresponse", "toolresponse") and inner:
            yield _gemini_result(inner)
        elif key == "executablecode" and inner:
            yield Call(inner.get("id", _CODE), _CODE, inner)
        elif key == "codeexecutionresult" and inner:
            yield Result(inner.get("id", _CODE), inner.get("output"))
        elif key.endswith(("call", "tooluse")):
            yield unreadable_call(_id(inner), key, value)
        elif not key.endswith(_UNTYPED_SETTINGS):
            yield Unknown({key: value})


def _guarded(fields: dict[str, Any]) -> list[Part]:
    """What Bedrock's guardrails are to check: the sender's words, or a source for the answer."""
    inner = fields_of(fields.get("text"))
    if not isinstance(text := inner.get("text"), str):
        return read_block(fields)
    return [Quoted(text) if "grounding_source" in str(inner.get("qualifiers")) else Text(text)]


def _name(fields: dict[str, Any]) -> Any:
    return first_of(fields, "name", "toolname", "tooltype")


def _id(fields: dict[str, Any]) -> Any:
    """Gemini's calls often have none, and are paired with their results by name."""
    return first_of(fields, *_CALL_IDS) or _name(fields)


def _gemini_result(fields: dict[str, Any]) -> Result:
    """A response must be an object, so anything else comes wrapped in one. Files come beside it."""
    response, failed = fields.get("response"), False
    if isinstance(response, dict) and len(response) == 1:
        ((key, inner),) = response.items()
        if key in _GEMINI_WRAPPERS and inner is not None:
            response, failed = inner, key == "error" and bool(inner)
    text = "" if response is None else as_text(without_data(response))
    return Result(_id(fields), [text, *listed(fields.get("parts"))], failed)
