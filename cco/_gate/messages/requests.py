"""What stands beside the messages in a request to a model: its system prompt, and its tools."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cco import _records
from cco._checks import quote
from cco._gate.calls import plain_copy
from cco._gate.messages.model import fields_of, first_of

_SCHEMAS = ("parameters", "inputschema", "parametersjsonschema")


class Tool(NamedTuple):
    name: str
    schema: Any  # of its parameters, or None


def messages_in(where: str, record: dict[str, Any]) -> list[Any]:
    """The conversation in a request of any provider's, with its system prompt first."""
    fields = fields_of(record)
    if "messages" not in fields and isinstance(fields.get("contents"), list):  # Gemini
        messages = fields["contents"]
    elif "messages" not in fields and (items := _response_items(fields)) is not None:
        messages = items
    else:
        messages = _records.field(where, record, "messages", list)
    system = first_of(fields, "system", "systeminstruction", "instructions")
    system = fields_of(system).get("parts", system)
    return [{"role": "system", "content": system}, *messages] if system else messages


def _response_items(fields: dict[str, Any]) -> list[Any] | None:
    given, output = fields.get("input"), fields.get("output")
    if isinstance(given, str) and isinstance(output, list):
        given = [{"role": "user", "content": given}]
    return (
        [*given, *(output if isinstance(output, list) else ())] if isinstance(given, list) else None
    )


def tools_in(definitions: Any) -> Iterator[Tool]:
    """From any provider's definitions. Its own tools, such as a web search, may have no name."""
    if not isinstance(definitions, list | None):
        raise ValueError(f"tools must be a list of tool definitions, got {quote(definitions)}")
    for definition in definitions or []:
        if not isinstance(definition, dict):
            raise ValueError(f"a tool definition must be an object, got {quote(definition)}")
        outer = fields_of(definition)
        fields = fields_of(first_of(outer, "function", "toolspec")) or outer
        schema = plain_copy(first_of(fields, *_SCHEMAS))
        if "functiondeclarations" in outer:
            for tool in tools_in(outer["functiondeclarations"]):
                yield Tool(tool.name, _from_gemini(tool.schema))
        elif isinstance(name := fields.get("name"), str):
            yield Tool(name, fields_of(schema).get("json") if "toolspec" in outer else schema)
        elif schema is not None or outer.get("type") == "function" or not _is_providers(outer):
            raise ValueError(f"each tool definition needs a name, got {quote(definition)}")


def _is_providers(fields: dict[str, Any]) -> bool:
    return "type" in fields or any(isinstance(value, dict) for value in fields.values())


def _from_gemini(schema: Any) -> Any:
    """Gemini writes types in capitals, leaves unset keywords in as null, and has `nullable`."""
    if isinstance(schema, list):
        return [_from_gemini(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: _from_gemini(value) for key, value in schema.items() if value is not None}
    if isinstance(kind := plain.get("type"), str):
        plain["type"] = [kind.lower(), "null"] if plain.get("nullable") is True else kind.lower()
    return plain
