"""What the adapters have in common: whose answer stands, and the right to run a call."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from cco._checks import printable, quote
from cco._gate import refusals, runs
from cco._gate.ask_reasons import DENIED, STARTED
from cco._gate.gate import Gate
from cco._gate.privacy import masked_verdict
from cco._gate.verdict import MAX_COMMENT, READ, AlreadyAnswered, StoreError, Verdict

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
            "The tier pattern %r fits none of this agent's tools.", pattern
        )


def name_of(what: str, given: Name, source: object) -> str | None:
    """An episode or group, given as text or as a function of the framework's `source`."""
    name = given(source) if callable(given) else given
    if name is None and (given is None or what == "group"):
        return None
    if isinstance(name, bool) or not isinstance(name, str | int) or name == "":
        raise ValueError(f"{what} must be a string or a whole number, got {quote(name)}")
    return str(name)


def settle(
    gate: Gate, verdict: Verdict, approved: bool | None, comment: str | None = None
) -> str | None:
    """Record a person's answer, if there is one, and give what the agent is told of a refusal.

    Where the store holds another answer, the rejection wins.
    """
    if verdict.action != "ask":
        return refusals.for_verdict(verdict)
    if approved is not None:
        try:
            gate.resolve(verdict.id, approved, comment=comment and comment[:MAX_COMMENT])
        except AlreadyAnswered:
            if gate.verdict(verdict.id).approved:
                runs.withdraw(gate, verdict.id)
    now = gate.verdict(verdict.id)
    if approved is False:
        stored = None if now.approved else now.comment
        return refusals.rejected(now.call.name, comment or stored, now.cause)
    if now.approved:  # if it came too late, its claim fails
        return None
    return refusals.for_verdict(now) or refusals.unapproved(now.call.name)


def claim(gate: Gate, verdict: Verdict) -> str | None:
    """Take the right to run a permitted call, or else give what the agent is told."""
    if verdict.action == "ask" and gate.tier(verdict.call) == "deny":  # since it was paused
        return refusals.for_verdict(replace(verdict, cause=DENIED, reasons=()))
    if runs.claim(gate, verdict):
        return None
    now = gate.verdict(verdict.id)
    was_started = now.claimed or (now.withdrawn and now.cause == STARTED.cause)
    refusal = None if was_started else refusals.for_verdict(now)
    return refusal or refusals.already_started(verdict.call.name)


def finish(gate: Gate, verdict: Verdict) -> None:
    """The call has had its effect, so a store that fails now must not cost the agent its result."""
    if verdict.cause == READ:
        return
    try:
        runs.finish(gate, verdict.id)
    except StoreError as error:
        logging.getLogger("cco").warning("The end of call %s is not stored: %s", verdict.id, error)


def check_ungated_tool(gate: Gate, name: str, why: str, is_harmless: bool = False) -> None:
    """A tool that `is_harmless`, such as a search for other tools, need only not be denied."""
    tier = gate.tier(name)
    if tier == "deny":
        raise ValueError(
            f"the tool {quote(name)} is denied, but would bypass the gate, as {why}. Take it away "
            "from the agent"
        )
    if tier != "read" and not is_harmless:
        raise ValueError(
            f"the tool {quote(name)} would bypass the gate, as {why}. Replace it with a function, "
            f"or, if it only reads and no rule tests its arguments, say so: "
            f"tiers={{{quote(name)}: 'read'}}"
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
