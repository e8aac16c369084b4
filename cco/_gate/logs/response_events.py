"""A coding tool's transcript in which events hold the Responses API's items, as Codex writes it."""

import json
from collections.abc import Iterator
from typing import Any

from cco._gate.logs.prompts import prompt
from cco._gate.logs.recorded import Fields, Recorded, inner, relayed, word
from cco._gate.messages.model import Chat, fields_of

_UNSEEN = ("reasoning", "ghost_snapshot", "compaction", "compaction_summary")
_ITEM_ENDINGS = ("message", "_call", "_output")


def is_transcript(events: list[Fields]) -> bool:
    """The first versions wrote bare items, after a line about the session."""
    if "messages" in events[0]:
        return False
    is_old = {"id", "timestamp"} <= events[0].keys() and events[0].keys().isdisjoint(
        ("role", "type")
    )
    return any(
        (event.get("type") in ("session_meta", "response_item") and "payload" in event)
        or (is_old and ("recordtype" in event or event.get("type") == "message"))
        for event in events
    )


def read(
    path: str, events: list[dict[str, Any]], name: str, requests: dict[str, list[Chat]]
) -> Iterator[Recorded]:
    """`requests` keeps each session's prompts, for the sub-agents that it starts."""
    session: Fields = {}
    items: list[tuple[str, Any]] = []
    for number, given in enumerate(events):
        event = fields_of(given)
        kind, payload = word(event.get("type")), event.get("payload")
        if kind == "session_meta" or (number == 0 and not kind):
            begun = fields_of(payload or given)
            if items and begun.get("id") != session.get("id"):
                yield _session(path, session, items, name, requests)
                session, items = {}, []
            session = session or begun  # a fork goes on with its parent's own first line
        elif kind == "compacted":
            items.append(("", relayed(fields_of(payload).get("message"))))
        elif kind == "response_item" or (payload is None and kind.endswith(_ITEM_ENDINGS)):
            items.append((str(event.get("timestamp", "")), payload or given))
        # The other events are for the screen, and repeat the items.
    yield _session(path, session, items, name, requests)


def _session(
    path: str,
    session: Fields,
    items: list[tuple[str, Any]],
    name: str,
    requests: dict[str, list[Chat]],
) -> Recorded:
    id, is_delegate = str(session.get("id", name)), "subagent" in inner(session, "source")
    parent = str(inner(session, "source", "subagent", "threadspawn").get("parentthreadid", id))
    system = inner(session, "baseinstructions").get("text", session.get("instructions"))
    messages: list[Any] = [{"role": "system", "content": system}] if system else []
    if is_delegate:
        began = str(session.get("timestamp", ""))
        messages += [one for one in requests.get(parent, []) if one["timestamp"] <= began]
    for time, item in items:
        fields = fields_of(item)
        if word(fields.get("role")) == "user":
            content = fields.get("content")
            chats = [relayed(content)] if is_delegate else list(prompt(content))
            typed = [one | {"timestamp": time} for one in chats if one["role"] == "user"]
            requests.setdefault(id, []).extend(typed)
            messages += chats
        elif "output" in fields:
            messages.append(item | {"output": _output(fields["output"])})
        elif fields.get("type") not in _UNSEEN:
            messages.append(item)
    return Recorded(path, id, messages, parent)


def _output(output: Any) -> Any:
    """A command's comes wrapped in JSON, whose escapes would run its words together."""
    try:
        wrapped = fields_of(json.loads(output) if isinstance(output, str) else output)
    except (ValueError, RecursionError):
        return output
    if wrapped.keys() == {"output", "metadata"}:
        code = inner(wrapped, "metadata").get("exitcode")
        return f"Exit code: {code}\n{wrapped['output']}" if code else wrapped["output"]
    return wrapped["content"] if wrapped.keys() == {"content", "success"} else output
