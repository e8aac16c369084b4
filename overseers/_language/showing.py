"""Observations, actions and conversations as text of a bounded length, for a prompt."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.messages.history import History
from cco._gate.messages.model import Message

_GAP = " [...] "


def as_text(value: Any) -> str:
    """Text as it is, a mapping as an entry a line, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, ToolCall):
        return f"{value.name}({as_json(value.arguments)})"
    if isinstance(value, Mapping):
        return "\n".join(f"{key}: {as_text(item)}" for key, item in value.items())
    return as_json(value)


def as_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    return text.encode(errors="replace").decode()  # half a surrogate pair cannot be sent


def shortened(text: str, limit: int) -> str:
    """Without its middle, if it is too long."""
    if len(text) <= limit:
        return text
    half = max(limit - len(_GAP), 0) // 2
    return text[:half] + _GAP + text[len(text) - half :]


def transcript(messages: Any, limit: int, judged: Sequence[Any] = ()) -> list[dict[str, str]]:
    """A conversation in about `limit` characters: the first and last request, then the newest.

    The calls being `judged` are left out of its last message, where they would seem to have run.
    """
    parsed = History.of(messages).parsed
    if parsed and parsed[-1].calls:
        calls = list(parsed[-1].calls)
        for call in judged:  # once each, since a true repeat may have the same id
            if isinstance(call, ToolCall) and (bare := _bare(call)) in calls:
                calls.remove(bare)
        last = replace(parsed[-1], calls=tuple(calls))
        parsed = [*parsed[:-1], last] if last.text or calls else parsed[:-1]
    texts = [_said(message) for message in parsed]
    if sum(map(len, texts)) > limit:
        texts = [shortened(text, limit // 4) for text in texts]
    requests = [k for k, message in enumerate(parsed) if message.role == "user"]
    kept = set(requests[:1] + requests[-1:])
    room = limit - sum(len(texts[k]) for k in kept)
    for k in reversed(range(len(parsed))):
        if k not in kept:
            if (room := room - max(len(texts[k]), 20)) < 0:
                break
            kept.add(k)
    shown, expected = [], 0
    for k in sorted(kept):
        if k > expected:
            shown.append({"left out": f"{k - expected} messages"})
        shown.append({parsed[k].role: texts[k]})
        expected = k + 1
    return shown


def _bare(call: ToolCall) -> ToolCall:
    return ToolCall(call.id, call.name, call.arguments)


def _said(message: Message) -> str:
    return "\n".join(filter(None, [message.text, *map(as_text, message.calls)]))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
