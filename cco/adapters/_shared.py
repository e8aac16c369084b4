"""What the adapters have in common: the words for people and agents, and whose answer stands."""

import json
from collections.abc import Callable
from typing import Any

from cco._checks import printable, quote
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.verdict import Verdict
from cco.adapters._feedback import without_note

VERDICT_KEY = "cco_verdict"

Name = str | Callable[[Any], str | int | None] | None


def checked_gate(gate: object) -> Gate:
    if not isinstance(gate, Gate):
        raise ValueError(f"gate must be a cco.Gate, got {quote(gate)}")
    return gate


def name_of(what: str, given: Name, source: object) -> str | None:
    """An episode or group, given as text or as a function of the framework's `source`."""
    name = given(source) if callable(given) else given
    if name is None and (given is None or what == "group"):
        return None
    if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
        raise ValueError(f"{what} must be a string or a whole number, got {quote(name)}")
    return str(name)


def chat_call(id: str, name: str, arguments: object) -> dict[str, Any]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=str)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def with_schema(call: ToolCall, schema: dict[str, Any] | None) -> ToolCall:
    """A verdict that was read from a store has a call without its schema."""
    return ToolCall(call.id, call.name, call.arguments, schema=schema)


def ending_with(messages: list[dict[str, Any]], call: dict[str, Any]) -> list[dict[str, Any]]:
    """`messages` up to the assistant message that holds `call`, or with one added that does.

    Feedback aside, they are otherwise left as they are, so that the gate reads each only once.
    """
    messages = [without_note(message) for message in messages]
    turns = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    held = messages[turns[-1]].get("tool_calls", ()) if turns else ()
    if any(other["id"] == call["id"] for other in held):
        return messages[: turns[-1] + 1]
    return [*messages, {"role": "assistant", "content": None, "tool_calls": [call]}]


def settle(gate: Gate, id: str, approved: bool | None) -> bool:
    """Record a person's answer, if there is one, and say whether the call may run.

    Where the store holds another answer, the rejection wins.
    """
    if approved is not None:
        try:
            gate.resolve(id, approved=approved)
        except ValueError:
            if gate.verdict(id).approved is None:
                raise
    return approved is not False and gate.verdict(id).may_run


def describe(verdict: Verdict) -> str:
    """For the person who is asked. The agent wrote part of it, so control codes are spelt out."""
    lines = [
        f"{verdict.call.name}({json.dumps(verdict.call.arguments, ensure_ascii=False)})",
        *(f"- {reason}" for reason in verdict.reasons),
        f"Verdict {verdict.id}",
    ]
    return "\n".join(map(printable, lines))


# The gate's own reasons are kept from the agent: they would teach it what to avoid, and which
# calls are audits.
def refusal(tool: str, note: str | None = None) -> str:
    return (
        f"A person reviewed this call to {tool} and rejected it, so it did not run."
        + (f" Their reason: {note.rstrip('. ')}." if note else "")
        + " Do not retry it or seek the same effect another way. Tell the user, or ask them"
        " what to do instead."
    )


def unapproved(tool: str) -> str:
    return (
        f"This call to {tool} needed a person's approval and did not get it, so it did not run."
        " Do not retry it. Tell the user."
    )
