"""The blocks that a message's content is made of, in every provider's format."""

from collections.abc import Iterator
from typing import Any

from cco._gate.messages import attachments
from cco._gate.messages.model import (
    UNREADABLE,
    Call,
    Part,
    Quoted,
    Result,
    Text,
    Unknown,
    as_text,
    fields_of,
    first_of,
    squeezed,
    without_data,
)

_TEXTS = ("text", "inputtext", "outputtext", "refusal")
# The model's reasoning is not shown to the user, so the user cannot have agreed to it.
_REASONING = ("reasoning", "thinking", "redactedthinking")
_CALL_IDS = ("callid", "toolcallid", "tooluseid", "id")
_ARGUMENTS = ("arguments", "args", "input", "action", "actions", "operation", "queries", "code")
_OUTPUTS = ("output", "outputs", "results")
_UNTYPED_SETTINGS = ("cachepoint", "reasoningcontent", "thought", "thoughtsignature")
_GEMINI_WRAPPERS = ("output", "result", "content", "response")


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
        return [Unknown(block), *(part for part in parts if isinstance(part, Call | Result))]
    return parts


def _typed(block: dict[str, Any], fields: dict[str, Any]) -> Iterator[Part]:
    """OpenAI's, Anthropic's and LangChain's blocks, and Responses items, name their `type`."""
    kind, id = squeezed(fields["type"]), first_of(fields, *_CALL_IDS)
    text = first_of(fields, "text", "refusal", "content")
    if kind in _TEXTS and isinstance(text, str):
        yield Text(text)
    elif kind in attachments.KINDS:
        yield attachments.read_attachment(block)
    elif kind.endswith(("tooluse", "call")) or kind == "mcpapprovalrequest":
        yield _call(block, fields)
        if (output := first_of(fields, *_OUTPUTS, "error")) is not None:  # the provider ran it
            yield Result(id, output, failed=bool(fields.get("error")))
    elif kind.endswith(("toolresult", "calloutput")):
        output = first_of(fields, "content", *_OUTPUTS, "result")
        failed = fields.get("iserror") is True or fields.get("status") in ("error", "failed")
        yield Result(id, _beside(output, block, fields), failed)
    elif kind not in _REASONING:
        yield Unknown(block)


def _call(block: dict[str, Any], fields: dict[str, Any]) -> Call:
    name = first_of(fields, "name", "toolname") or fields["type"].removesuffix("_call")
    arguments = first_of(fields, *_ARGUMENTS)
    if arguments is None and "name" not in fields:
        arguments = {UNREADABLE: as_text(without_data(block))}
    elif arguments is not None and _takes_free_input(fields, arguments):
        arguments = {next(key for key in _ARGUMENTS if key in fields): arguments}
    return Call(first_of(fields, *_CALL_IDS), name, arguments)


def _takes_free_input(fields: dict[str, Any], arguments: Any) -> bool:
    return not isinstance(arguments, dict) and fields.keys().isdisjoint(("arguments", "args"))


def _beside(output: Any, block: dict[str, Any], fields: dict[str, Any]) -> Any:
    """A result in a field that we do not know is kept as the whole block."""
    known = {"type", "iserror", "status", "cachecontrol", *_CALL_IDS}
    return without_data(block) if output is None and fields.keys() - known else output


def _untyped(fields: dict[str, Any]) -> Iterator[Part]:
    """Bedrock's blocks and Gemini's parts are told by their keys."""
    for key, value in fields.items():
        inner = fields_of(value)
        if key == "text" and isinstance(value, str):
            if not fields.get("thought"):
                yield Text(value)
        elif key == "guardcontent" and inner:
            yield from read_block(value.get("text", value))
        elif key == "json":
            yield Quoted(as_text(value))
        elif key in attachments.KINDS:
            yield attachments.read_attachment({key: value})
        elif key in ("tooluse", "functioncall") and inner:
            yield Call(_id(inner), inner.get("name"), first_of(inner, "input", "args", "arguments"))
        elif key == "toolresult" and inner:
            yield Result(_id(inner), inner.get("content"), inner.get("status") == "error")
        elif key == "functionresponse" and inner:
            yield _gemini_result(inner)
            yield from read_content(inner.get("parts", []))
        elif key == "executablecode" and inner:
            yield Call(inner.get("id"), "code_execution", inner)
        elif key == "codeexecutionresult" and inner:
            yield Result(inner.get("id"), inner.get("output"))
        elif key.endswith("call"):
            yield Call(inner.get("id"), key, {UNREADABLE: as_text(without_data(value))})
        elif key not in _UNTYPED_SETTINGS:
            yield Unknown({key: value})


def _id(fields: dict[str, Any]) -> Any:
    """Gemini's calls often have none, and are paired with their results by name."""
    return first_of(fields, *_CALL_IDS) or fields.get("name")


def _gemini_result(fields: dict[str, Any]) -> Result:
    """A response must be an object, so plain text comes wrapped in one."""
    response = fields.get("response")
    if isinstance(response, dict) and len(response) == 1:
        ((key, inner),) = response.items()
        if key in (*_GEMINI_WRAPPERS, "error") and inner is not None:
            return Result(_id(fields), inner, failed=key == "error")
    return Result(_id(fields), response)
