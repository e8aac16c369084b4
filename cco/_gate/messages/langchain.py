"""LangChain's messages, as objects or in the forms that it saves them in. It is not imported."""

from typing import Any

from cco._gate.messages.model import Chat, listed

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "tool",
}
_FIELDS = ("role", "name", "content", "tool_call_id", "tool_calls")
_EXTRAS = ("lc_source", "function_call", "tool_calls")


def from_langchain(message: Any) -> Chat | None:
    """The message with a chat message's fields, or None if it is not LangChain's."""
    if isinstance(message, tuple) and len(message) == 2 and isinstance(message[0], str):
        return {"role": _ROLES.get(message[0], message[0]), "content": message[1]}
    if hasattr(message, "additional_kwargs"):
        fields = vars(message)  # not dumped whole, since a tool's artifact may be anything
    elif isinstance(message, dict):
        fields = _saved_fields(message)
    else:
        return None
    kind = str(fields.get("type")).lower().removesuffix("chunk").removesuffix("message")
    if kind not in _ROLES and kind != "chat":
        return None
    extras = fields.get("additional_kwargs")
    extras = extras if isinstance(extras, dict) else {}
    chat = {name: extras[name] for name in _EXTRAS if name in extras}
    chat |= {name: fields[name] for name in _FIELDS if fields.get(name) not in (None, [])}
    if fields.get("status") == "error":
        chat["status"] = "error"
    if invalid := fields.get("invalid_tool_calls"):
        chat["tool_calls"] = [*listed(fields.get("tool_calls")), *map(_named, listed(invalid))]
    if kind == "ai" and (ran := extras.get("tool_outputs")):  # the provider's own tools
        chat["content"] = [*listed(ran), *listed(chat.get("content"))]
    return {"role": _ROLES.get(kind)} | chat


def _saved_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """From `messages_to_dict`, `dumpd` or `model_dump`."""
    kind, inner = saved.get("type"), saved.get("data")
    if "lc" in saved and (path := listed(saved.get("id"))):
        kind, inner = path[-1], saved.get("kwargs")
    fields = {"type": kind} | inner if isinstance(inner, dict) else saved
    return fields if "content" in fields else {}


def _named(call: Any) -> Any:
    """A call that LangChain could not parse may lack even its name."""
    return call | {"name": call.get("name") or "?"} if isinstance(call, dict) else call
