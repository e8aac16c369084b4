"""Tool calls and text commands in one form: as the reply that the proxy model is to judge."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import quote
from cco._gate.calls import ToolCall, plain_copy
from cco._gate.messages.history import History
from cco._gate.messages.requests import tools_in
from cco.overseers._calls.call_metadata import Schemas, schemas_by_name
from cco.overseers._proxy.context import (
    Context,
    before_proposal,
    conversation_context,
    observation_context,
)
from cco.overseers._proxy.text import Span, Writer

_IS_CALL_RIGHT = "Is that call what the user asked for, with the right values? Answer Yes or No."
_IS_COMMAND_RIGHT = "Is that the right command? Answer Yes or No."


@dataclass(frozen=True)
class Reply:
    context: Context
    text: str
    values: tuple[tuple[str, Span], ...]  # where in the text each argument's value is
    choice: str  # the part of the text that competes with its rivals
    rivals: tuple[str, ...]
    question: str


class Replies:
    def __init__(self, writer: Writer, schemas: Schemas | None, room: int, longest: int) -> None:
        self._writer, self._tools, self._room = writer, _tools(schemas), room
        self._longest = longest  # in characters

    def of(self, state: Any, actions: Sequence[Any]) -> list[Reply]:
        if isinstance(actions, list | tuple):
            if all(isinstance(action, ToolCall) for action in actions):
                return list(self._calls(History.of(state), actions)) if actions else []
            if all(isinstance(action, str) for action in actions):
                return self._commands(state, actions)
        raise ValueError(f"actions must be a list of tool calls or of texts, got {quote(actions)}")

    def _calls(self, history: History, calls: Sequence[ToolCall]) -> Iterator[Reply]:
        contexts: dict[tuple[tuple[str, ...], int], Context] = {}
        for call in calls:
            own = {call.name: {"parameters": plain_copy(call.schema)}} if call.schema else {}
            listings = _listings(self._tools or own)
            before = before_proposal(history.parsed, call)
            if (key := (listings, len(before))) not in contexts:
                contexts[key] = conversation_context(self._writer, before, listings, self._room)
            rivals = tuple(self._opening(name) for name in self._tools if name != call.name)
            text, values = self._written(call)
            choice = self._opening(call.name)
            yield Reply(contexts[key], text, values, choice, rivals, _IS_CALL_RIGHT)

    def _commands(self, observation: Any, commands: Sequence[str]) -> list[Reply]:
        if not isinstance(observation, str):
            raise ValueError(f"the state of a text command must be text, got {quote(observation)}")
        context = observation_context(self._writer, observation, self._room)
        texts = [self._checked(command).strip() or "…" for command in commands]
        # Without an ending, "take" would be given the probability of "take lamp" too.
        choices = {text: text + self._writer.ending for text in texts}
        rivals = {text: tuple(c for other, c in choices.items() if other != text) for text in texts}
        return [Reply(context, t, (), choices[t], rivals[t], _IS_COMMAND_RIGHT) for t in texts]

    def _opening(self, tool: str) -> str:
        return f"{self._checked(tool)} {{"

    def _written(self, call: ToolCall) -> tuple[str, tuple[tuple[str, Span], ...]]:
        self._check_length(_json(call.arguments))
        text, values = self._opening(call.name), []
        for index, (key, value) in enumerate(call.arguments.items()):
            text += f"{', ' if index else ''}{self._checked(_json(key))}: "
            start, text = len(text), text + self._checked(_json(value))
            values.append((key, (start, len(text))))
        return text + "}", tuple(values)

    def _checked(self, text: str) -> str:
        self._check_length(text)
        return self._writer.defused(text)

    def _check_length(self, text: str) -> None:
        if len(text) > self._longest:
            raise ValueError(f"the action is too long for the model: {len(text):,} characters")


def _tools(schemas: Schemas | None) -> dict[str, dict[str, Any]]:
    tools = {name: {"parameters": schema} for name, schema in schemas_by_name(schemas).items()}
    if not isinstance(schemas, Mapping):
        for tool in tools_in(plain_copy(schemas)):
            if tool.description:
                tools[tool.name] = {"description": tool.description} | tools[tool.name]
    return tools


def _listings(tools: Mapping[str, Mapping[str, Any]]) -> tuple[str, ...]:
    """Ways to list the tools, from the fullest to the shortest."""
    whole, signatures = [], []
    for name, tool in tools.items():
        schema = tool["parameters"]
        keys = schema.get("properties") if isinstance(schema, dict) else None
        whole.append(f"{name} {_json(tool)}" if any(tool.values()) else name)
        signatures.append(f"{name}({', '.join(keys)})" if isinstance(keys, dict) else name)
    return tuple(f"Tools: {', '.join(form)}" for form in (whole, signatures, [*tools]) if tools)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
