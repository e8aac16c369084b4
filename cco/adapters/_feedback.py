"""Confidence feedback: an overseer's score of a call, told to the agent with the call's result."""

import math
import re
from typing import Any

from cco._checks import quote
from cco._gate.call_panel import CallPanel
from cco._gate.calls import ToolCall
from cco._gate.identity import copied
from cco._gate.messages.history import History
from cco._panel import Overseer

_OPENING = "[A reviewer's confidence that this call was right, from 0 to 1: "
_NOTE = re.compile(rf"\n{{0,3}}{re.escape(_OPENING)}(?:[01]\.\d\d|unknown)\]\Z")


class Feedback:
    def __init__(self, overseer: Overseer) -> None:
        if not callable(overseer):
            raise ValueError(f"feedback must be an overseer, got {quote(overseer)}")
        self._panel = CallPanel([overseer])
        if len(self._panel.names) != 1:
            raise ValueError("feedback must be an overseer that gives one score for each call")

    def note(self, messages: list[dict[str, Any]], call: ToolCall) -> str:
        """What to append to the result. A failure is logged, and never reads as confidence."""
        (concern,), failures = self._panel.score(History(messages), copied(call))
        return note_for(math.nan if failures else concern)


def note_for(concern: float) -> str:
    confidence = "unknown" if math.isnan(concern) else f"{1 - min(max(concern, 0), 1):.2f}"
    return f"\n\n{_OPENING}{confidence}]"


def without_note(message: dict[str, Any]) -> dict[str, Any]:
    """As overseers see it: with the note, a result would no longer be JSON that they can read."""
    content = message.get("content")
    if message["role"] != "tool" or not content:
        return message
    if isinstance(content, str):
        start = content.rfind(_OPENING)
        note = None if start < 0 else _NOTE.search(content, max(0, start - 3))
        return message | {"content": content[: note.start()]} if note else message
    last = content[-1] if isinstance(content, list) else None
    if isinstance(last, dict) and _NOTE.match(str(last.get("text"))):
        return message | {"content": content[:-1]}
    return message
