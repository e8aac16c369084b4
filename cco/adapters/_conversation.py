"""The conversation that overseers are shown for a call, whichever framework it comes from."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from cco._gate.messages.history import History
from cco._gate.messages.model import Call, Chat, chat_call, untrusted
from cco.adapters._feedback import without_note

_outer: ContextVar[list[Chat] | None] = ContextVar("cco_outer_conversation", default=None)


@contextmanager
def tool_running(messages: list[Chat]) -> Iterator[None]:
    """Any agent that runs meanwhile is a sub-agent of the one that has this conversation."""
    token = _outer.set(messages)
    try:
        yield
    finally:
        _outer.reset(token)


def conversation(given: Iterable[Any], is_sub_agent: bool = False) -> list[Chat]:
    """As chat messages. A sub-agent's come after those of the agent that called it.

    Another model writes a sub-agent's task, so its user messages are not the user's words.
    """
    history, outer = History(given), _outer.get()
    messages = [without_note(message) for message in history]
    if outer is None and not is_sub_agent:
        return messages
    combined = [*(outer or ())]
    said = {message.text for message in History(combined).parsed if message.role == "user"}
    for message, parsed in zip(messages, history.parsed, strict=True):
        if parsed.role != "user":
            combined.append(message)
        elif parsed.text not in said:
            combined.append(untrusted(parsed.text))
    return combined


def after_handoff(messages: list[Chat], said: list[Chat]) -> list[Chat]:
    """A handoff may rewrite the history, so the user's words are those `said` before it."""
    combined = [message for message in said if message not in messages]
    for message in messages:
        is_new = message["role"] == "user" and message not in said
        combined.append(untrusted("") | {"content": message["content"]} if is_new else message)
    return combined


def ending_with(messages: list[Chat], call: Call) -> list[Chat]:
    """`messages` up to the assistant message that holds `call`, or with one added that does."""
    turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    held = messages[turns[-1]].get("tool_calls") or () if turns else ()
    if any(other["id"] == call.id for other in held):
        return messages[: turns[-1] + 1]
    return [*messages, {"role": "assistant", "content": None, "tool_calls": [chat_call(call)]}]
