"""mini-swe-agent's messages as chat messages, whichever of its three modes wrote them."""

from collections.abc import Iterator
from typing import Any

from cco._gate.messages.model import Call, Chat, chat_call, untrusted

TOOL = "bash"
REFUSAL_KEY = "cco_refusal"  # in a result's `extra`

# What a person typed at the interactive agent's prompts.
_TYPED = ("UserInterruption", "UserNewTask", "UserRejection")


def chat_messages(messages: list[dict[str, Any]]) -> Iterator[Chat]:
    """Only the task and what a person typed are the user's words.

    In text mode a command's output is a user message too, and its template may say anything.
    """
    unanswered: list[str] = []
    has_task = False
    for place, message in enumerate(messages):
        role, extra = message.get("role"), message.get("extra") or {}
        content = extra.get(REFUSAL_KEY) or message.get("content") or message.get("output") or ""
        if role == "assistant" or message.get("object") == "response":
            calls = [call_of(one, place, n) for n, one in enumerate(extra.get("actions", ()))]
            unanswered, has_task = [call.id for call in calls], True
            reply: Chat = {"role": "assistant", "content": _words(message)}
            yield reply | ({"tool_calls": list(map(chat_call, calls))} if calls else {})
        elif role == "system" and not has_task:
            yield {"role": "system", "content": content}
        elif role == "user" and (not has_task or is_typed(message)):
            unanswered, has_task = [], True
            yield {"role": "user", "content": content}
        elif unanswered and "interrupt_type" not in extra:
            yield {"role": "tool", "tool_call_id": unanswered.pop(0), "content": content}
        else:
            yield untrusted("") | {"content": content}


def call_of(action: dict[str, Any], place: int, number: int) -> Call:
    """In text mode an action has no id, so its place in the conversation names it."""
    arguments = {key: value for key, value in action.items() if key != "tool_call_id"}
    return Call(action.get("tool_call_id") or f"call_{place}_{number}", TOOL, arguments)


def is_typed(message: dict[str, Any]) -> bool:
    """Whether a person wrote it: a remark, or a command of their own."""
    extra = message.get("extra") or {}
    is_theirs = extra.get("interrupt_type") in _TYPED or "actions" in extra
    return message.get("role") == "user" and is_theirs


def _words(reply: dict[str, Any]) -> Any:
    if "output" not in reply:
        return reply.get("content")
    items = (item for item in reply["output"] if item.get("type") == "message")
    return "\n".join(part.get("text", "") for item in items for part in item["content"])
