"""What the proxy reads in the protocol's messages, and the prompt that it writes."""

import json
from collections.abc import Iterator
from typing import Any

from mcp.types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY, JSONRPCError

from cco._gate.verdict import Verdict
from cco._server.mcp.wire import Json, Reply, member
from cco.adapters._shared import describe

_ENVELOPE = "io.modelcontextprotocol/"
_READ_HERE = "name", "arguments", "requestState"
_FORM = {
    "type": "object",
    "properties": {
        "approve": {
            "type": "boolean",
            "title": "Run this call",
            "description": "Yes runs it once. No rejects it as wrong.",
        },
        "comment": {
            "type": "string",
            "title": "Comment",
            "description": "If you reject the call, the agent reads this.",
        },
    },
    "required": ["approve"],
}


def named_call(params: Json) -> tuple[str, Json]:
    """The tool and its arguments, which no server could read in another way."""
    name, arguments = params.get("name"), params.get("arguments")
    if not (name and isinstance(name, str) and isinstance(arguments, dict | None)):
        raise ValueError("a call needs a tool's name, and an object for its arguments")
    # Some JSON readers ignore case, and would take "Name" in place of the name that was checked.
    spellings = {key.casefold() for key in _READ_HERE}
    for key in params.keys() - _READ_HERE:
        if key.casefold().replace("_", "") in spellings:
            raise ValueError(f"the parameter {key!r} is misspelt")
    return name, arguments or {}


def is_modern(params: Json) -> bool:
    """From protocol 2026-07-28 on there is no handshake, and each request states its version."""
    return member(params, "_meta", PROTOCOL_VERSION_META_KEY) is not None


def envelope(params: Json) -> Json:
    """What a request of the proxy's own needs, to pass as one from the same client."""
    if not is_modern(params):
        return {}
    return {"_meta": {k: v for k, v in params["_meta"].items() if k.startswith(_ENVELOPE)}}


def shows_forms(params: Json, handshake: Json) -> bool:
    """A client that names no mode of elicitation has forms alone."""
    modes = member(handshake, "capabilities", "elicitation")
    if is_modern(params):
        modes = member(params, "_meta", CLIENT_CAPABILITIES_META_KEY, "elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def prompt(verdict: Verdict) -> Json:
    return {
        "message": f"May the agent make this call?\n{describe(verdict)}",
        "requestedSchema": _FORM,
    }


def answer_in(response: object) -> tuple[bool | None, str | None]:
    """Whether the person approved, and their comment. A dismissed or empty form is no answer."""
    action = member(response, "action")
    approve, comment = (member(response, "content", key) for key in _FORM["properties"])
    if action == "accept" and isinstance(approve, bool):
        return approve, (comment.strip() or None) if isinstance(comment, str) else None
    return (False if action == "decline" else None), None


def text_of(reply: Reply) -> str:
    """The text of a tool's result, a resource or a prompt, as the agent may come to read it."""
    if isinstance(reply, JSONRPCError):
        return f"Error: {reply.error.message}"
    result = reply.result["result"] if member(reply.result, "result", "content") else reply.result
    texts = [*_texts([result.get(key) for key in ("content", "contents", "messages")])]
    if (structured := result.get("structuredContent")) is not None and _adds_to(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return ("Error: " if result.get("isError") is True else "") + "\n".join(texts)


def _texts(part: Any) -> Iterator[str]:
    """Pictures, sounds and other binary data are left out."""
    if isinstance(part, list):
        for item in part:
            yield from _texts(item)
    elif isinstance(part, dict):
        keys = ("uri", "name", "description") if part.get("type") == "resource_link" else ("text",)
        yield from (part[key] for key in keys if isinstance(part.get(key), str))
        yield from _texts([part.get("resource"), part.get("content")])


def _adds_to(structured: Any, texts: list[str]) -> bool:
    """Servers commonly give the same twice, and overseers read JSON only where it stands alone."""
    if len(texts) != 1:
        return True
    try:
        same = json.loads(texts[0])
    except (ValueError, RecursionError):
        same = texts[0]
    return structured not in (same, {"result": same}, {"result": texts[0]}, {"content": texts[0]})


def task_in(result: Json) -> str | None:
    """The task that a call has become, if the server runs it in the background."""
    id = member(result, "task", "taskId") or result.get("taskId")
    return id if isinstance(id, str) else None
