"""What stands beside the messages in a request to a model: its system prompt, and its tools."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cco import _records
from cco._checks import quote
from cco._gate.calls import plain_copy
from cco._gate.messages.model import Chat, fields_of, first_of

_SCHEMAS = ("parameters", "inputschema", "parametersjsonschema")
_SNAKE = re.compile(r"_([a-z])")
_COUNT = re.compile(r"(?:min|max)(?:Items|Length|Properties)")


class Tool(NamedTuple):
    name: str
    schema: Any  # of its parameters, or None
    description: Any


def messages_in(where: str, record: dict[str, Any]) -> list[Any] | None:
    """The conversation in a request of any provider's, if it is one, without its system prompt."""
    fields = fields_of(record)
    if "messages" not in fields:
        if isinstance(contents := fields.get("contents"), list):  # Gemini
            return contents
        given, output = fields.get("input"), fields.get("output")  # the Responses API
        if isinstance(given, str) and isinstance(output, list):
            return [{"role": "user", "content": given}, *output]
        if isinstance(given, list) and isinstance(output, list | None):
            return [*given, *(output or [])]
        return None
    messages: list[Any] = _records.field(where, record, "messages", list)
    return messages


def system_prompt_in(record: dict[str, Any]) -> Chat | None:
    system = first_of(_settings(record), "system", "systeminstruction", "instructions")
    system = fields_of(system).get("parts", system)
    return {"role": "system", "content": system} if system else None


def definitions_in(record: dict[str, Any]) -> Any:
    return first_of(_settings(record), "tools", "functions")


def _settings(record: dict[str, Any]) -> dict[str, Any]:
    """Bedrock keeps the tools in `toolConfig`, and Gemini's client its settings in `config`."""
    fields = fields_of(record)
    config = fields_of(fields.get("config")) if "contents" in fields else {}
    return fields_of(fields.get("toolconfig")) | config | fields


def tools_in(definitions: Any) -> Iterator[Tool]:
    """From any provider's definitions. Its own tools, such as a web search, may have no name."""
    if not isinstance(definitions, list | None):
        raise ValueError(f"tools must be a list of tool definitions, got {quote(definitions)}")
    for definition in map(plain_copy, definitions or []):
        if not isinstance(definition, dict):
            raise ValueError(f"a tool definition must be an object, got {quote(definition)}")
        outer = fields_of(definition)
        fields = fields_of(first_of(outer, "function", "custom", "toolspec")) or outer
        schema = first_of(fields, *_SCHEMAS)
        if "functiondeclarations" in outer:
            yield from tools_in(_from_gemini(outer["functiondeclarations"]))
        elif outer.get("type") == "namespace":
            yield from tools_in(outer.get("tools"))
        elif isinstance(name := fields.get("name"), str):
            schema = fields_of(schema).get("json") if "toolspec" in outer else schema
            yield Tool(name, schema, fields.get("description"))
        elif not _is_providers(outer):
            raise ValueError(f"each tool definition needs a name, got {quote(definition)}")


def _is_providers(fields: dict[str, Any]) -> bool:
    """As in `{"type": "web_search"}` or `{"googleSearch": {}}`."""
    if "type" in fields:
        return fields["type"] not in ("function", "custom")
    is_ours = not fields.keys().isdisjoint(("function", "toolspec", *_SCHEMAS))
    return not is_ours and any(isinstance(value, dict | list) for value in fields.values())


def _from_gemini(declarations: Any) -> Any:
    if not isinstance(declarations, list):
        return declarations
    return [
        one | {"parameters": _json_schema(one.get("parameters"))} if isinstance(one, dict) else one
        for one in declarations
    ]


def _json_schema(schema: Any) -> Any:
    """Gemini's has types in capitals, counts as text, `nullable`, and keywords in either case."""
    if not isinstance(schema, dict):
        return schema
    plain: dict[str, Any] = {}
    for given, value in schema.items():
        key = _SNAKE.sub(lambda letter: letter[1].upper(), given)
        if key in ("properties", "defs", "$defs") and isinstance(value, dict):
            value = {name: _json_schema(inner) for name, inner in value.items()}
        elif key == "anyOf" and isinstance(value, list):
            value = [_json_schema(inner) for inner in value]
        elif key in ("items", "additionalProperties"):
            value = _json_schema(value)
        elif key == "type" and isinstance(value, str):
            value = None if value == "TYPE_UNSPECIFIED" else value.lower()
        elif _COUNT.fullmatch(key) and isinstance(value, str) and value.isdecimal():
            value = int(value)
        if value is not None:
            plain["$ref" if key == "ref" else key] = value
    return {"anyOf": [plain, {"type": "null"}]} if plain.pop("nullable", None) is True else plain
