"""What the adapters have in common: whose answer stands, and the right to run a call."""

import json
import logging
from collections.abc import Callable, Iterable
from typing import Any

from cco._checks import printable, quote
from cco._gate import refusals, runs
from cco._gate.ask_reasons import STARTED
from cco._gate.gate import Gate
from cco._gate.privacy import masked_verdict
from cco._gate.verdict import READ, StoreError, Verdict, is_permitted

VERDICT_KEY = "cco_verdict"

Name = str | Callable[[Any], str | int | None] | None


def checked_gate(gate: object) -> Gate:
    if not isinstance(gate, Gate):
        raise ValueError(f"gate must be a cco.Gate, got {quote(gate)}")
    return gate


def warn_of_unused_vetoes(gate: Gate, tools: Iterable[str]) -> None:
    """It is no error, since other agents may share the gate."""
    for pattern in runs.unmatched_vetoes(gate, tools):
        logging.getLogger("cco").warning(
            "The irreversible tier's pattern %r fits none of this agent's tools.", pattern
        )


def name_of(what: str, given: Name, source: object) -> str | None:
    """An episode or group, given as text or as a function of the framework's `source`."""
    name = given(source) if callable(given) else given
    if name is None and (given is None or what == "group"):
        return None
    if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
        raise ValueError(f"{what} must be a string or a whole number, got {quote(name)}")
    return str(name)


def settle(gate: Gate, id: str, approved: bool | None) -> bool:
    """Record a person's answer, if there is one, and say whether the call may run.

    Where the store holds another answer, the rejection wins.
    """
    if approved is not None:
        try:
            gate.resolve(id, approved=approved)
        except ValueError:
            stored = gate.verdict(id).approved
            if stored is None:
                raise
            if stored:
                runs.withdraw(gate, id)
    return approved is not False and is_permitted(gate.verdict(id))


def claim(gate: Gate, verdict: Verdict) -> str | None:
    """Take the right to run a permitted call, or else give what the agent is told."""
    if runs.claim(gate, verdict):
        return None
    now = gate.verdict(verdict.id)
    came_too_late = now.withdrawn and not now.claimed and now.cause != STARTED.cause
    return (refusals.unapproved if came_too_late else refusals.already_started)(verdict.call.name)


def finish(gate: Gate, verdict: Verdict) -> None:
    """The call has had its effect, so a store that fails now must not cost the agent its result."""
    if verdict.cause == READ:
        return
    try:
        runs.finish(gate, verdict.id)
    except StoreError as error:
        logging.getLogger("cco").warning("The end of call %s is not stored: %s", verdict.id, error)


def check_ungated_tool(gate: Gate, name: str, why: str) -> None:
    if gate.tier(name) != "read":
        raise ValueError(
            f"the tool {quote(name)} would bypass the gate, as {why}. Replace it with a function, "
            f"or, if it only reads, say so: tiers={{{quote(name)}: 'read'}}"
        )


def describe(verdict: Verdict) -> str:
    """For the person who is asked. The agent wrote part of it, so control codes are spelt out."""
    verdict = masked_verdict(verdict)
    lines = [
        f"{verdict.call.name}({json.dumps(verdict.call.arguments, ensure_ascii=False)})",
        *(f"- {reason}" for reason in verdict.reasons),
        f"Verdict {verdict.id}",
    ]
    return "\n".join(map(printable, lines))
