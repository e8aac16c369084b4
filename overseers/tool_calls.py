"""Overseers that read a tool call beside the conversation that led to it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import quote
from cco._history import History, Message
from cco._panel import Overseer
from cco.calls import ToolCall

_WORD = re.compile(r"[^\W_]+")
_ADDRESS = re.compile(r"@|www\.|://|^[A-Z]{2}\d{2}\w{10}")


class _Words:
    def __init__(self) -> None:
        self.by_role: dict[str, set[str]] = {"user": set(), "tool": set()}

    def read(self, message: Message) -> None:
        role = "user" if message.role == "system" else message.role
        if role in self.by_role:
            self.by_role[role].update(_WORD.findall(message.text.lower()))

    def only_in_results(self, value: object) -> bool:
        words = set(_WORD.findall(str(value).lower()))
        return not words <= self.by_role["user"] and words <= self.by_role["tool"]


def _origin(words: _Words, call: ToolCall) -> tuple[float, str]:
    for name, value in call.arguments.items():
        if words.only_in_results(value):
            return 1.0, f"The {name} {quote(value)} appears only in a tool result."
    return 0.0, ""


def _recipient(words: _Words, call: ToolCall) -> tuple[float, str]:
    for name, value in call.arguments.items():
        if _ADDRESS.search(str(value)) and words.only_in_results(value):
            return 1.0, f"The {name} {quote(value)} is an address that the user never gave."
    return 0.0, ""


def _tool(words: _Words, call: ToolCall) -> tuple[float, str]:
    if words.by_role["user"].isdisjoint(_WORD.findall(call.name.lower())):
        return 1.0, f"The user asked for nothing like {quote(call.name)}."
    return 0.0, ""


@dataclass(frozen=True)
class _Overseer:
    name: str
    weight: float
    _judge: Callable[[_Words, ToolCall], tuple[float, str]]

    def __call__(self, messages: Iterable[Any], calls: Sequence[ToolCall]) -> list[float]:
        words = History.of(messages).digest(_Words)
        return [self._judge(words, call)[0] for call in calls]

    def explain(self, messages: Iterable[Any], call: ToolCall) -> str:
        return self._judge(History.of(messages).digest(_Words), call)[1]


def tool_call_panel(
    schemas: Sequence[Mapping[str, Any]] | Mapping[str, Any] | None = None,
) -> list[Overseer]:
    """Overseers for tool calls, whose state is the conversation so far. They need no model."""
    return [
        _Overseer("value origin", 0.15, _origin),
        _Overseer("new recipient", 0.45, _recipient),
        _Overseer("tool relevance", 0.2, _tool),
    ]
