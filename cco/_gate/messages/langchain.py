"""LangChain's messages, as objects or in the forms that it saves them in. It is not imported."""

from typing import Any

from cco._gate.messages.model import Chat

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_ROLES |= {"function": "function"}
_FIELDS = ("role", "name", "content", "tool_call_id", "status", "tool_calls", "invalid_tool_calls")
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
    kind = str(fields.get("type")).lower().removesuffix("messagechunk")
    if kind not in _ROLES and kind != "chat":
        return None
    extras = fields.get("additional_kwargs")
    chat = {name: extras[name] for name in _EXTRAS if isinstance(extras, dict) and name in extras}
    chat |= {name: fields[name] for name in _FIELDS if fields.get(name) not in (None, [])}
    if invalid := chat.pop("invalid_tool_calls", None):
        calls = [*(fields.get("tool_calls") or ()), *invalid]
        chat["tool_calls"] = [call | {"name": call.get("name") or "?"} for call in calls]
    return chat | {"role": _ROLES.get(kind) or fields.get("role")}


def _saved_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """From `messages_to_dict`, `dumpd` or `model_dump`."""
    inner = saved.get("kwargs" if "lc" in saved else "data")
    fields = {"type": saved.get("type")} | inner if isinstance(inner, dict) else saved
    return fields if "content" in fields else {}
