"""What an adapter tells a gate about a call's run, beyond what its public methods take."""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any

from cco._checks import Key
from cco._gate import claims
from cco._gate.ask_reasons import LOST
from cco._gate.calls import ToolCall
from cco._gate.config import SHADOW
from cco._gate.gate import Gate
from cco._gate.identity import call_key, changed
from cco._gate.tiers import VETOES
from cco._gate.verdict import READ, Verdict

_NOT_IN_STORE = (
    "A call to %r was resumed, but the gate's store has no verdict for it. Unless its arguments "
    "changed, this is another store than before, with another ledger."
)


def check(
    gate: Gate,
    call: ToolCall,
    messages: Iterable[Any],
    episode: Key,
    group: Key,
    proposed_at: float = math.inf,
    is_edit: bool = False,
) -> Verdict:
    """As `Gate.check`, but it asks about a write that was proposed before the store began.

    An edit, whose arguments a person wrote, is never denied as a retry.
    """
    began = time.time()
    verdict = gate._check(call, messages, episode, group, proposed_at=proposed_at, is_edit=is_edit)
    if verdict.cause == LOST.cause and verdict.time >= began:
        logging.getLogger("cco").warning(_NOT_IN_STORE, call.name)
    return verdict


def stored(gate: Gate, id: str) -> Verdict | None:
    """None if the store has no such verdict, as after a restart of one in memory."""
    try:
        return gate.verdict(id)
    except ValueError:
        return None


def is_known(gate: Gate, call: ToolCall, episode: str, group: str | None) -> bool:
    scope = gate._config.mode == SHADOW, episode, group
    return gate._store.peek(call_key(scope, call)) is not None


def claim(gate: Gate, verdict: Verdict) -> bool:
    """A read needs none, since it can safely run again. A shadow gate stops only its vetoes."""
    is_shadowed = gate._config.mode == SHADOW and verdict.action == "allow"
    return verdict.cause == READ or gate.claim(verdict.id) or is_shadowed


def withdraw(gate: Gate, id: str) -> None:
    """One person has rejected a call that another approved."""
    with gate._changing(id) as (store, entry):
        if not entry.verdict.claimed:
            claims.discard(store, entry)


def finish(gate: Gate, id: str) -> None:
    """A claimed call has had its result."""
    with gate._changing(id) as (store, entry):
        claims.finish(store, entry)


def release(gate: Gate, id: str) -> None:
    """A claimed call has paused by itself, and the framework will start it again."""
    with gate._changing(id) as (_, entry):
        entry.verdict = changed(entry.verdict, claimed=False)


def name_to_check(gate: Gate, name: str, full_name: str) -> str:
    """A tool's name with its namespace, if some veto fits only that."""
    missed, still = (gate._tiers.unmatched([one], *VETOES) for one in (name, full_name))
    return full_name if set(missed) - set(still) else name


def unmatched_vetoes(gate: Gate, tools: Iterable[str]) -> list[str]:
    """The patterns of vetoes that fit none of these tools. Each is given once for a gate."""
    patterns = set(gate._tiers.unmatched(tools, *VETOES)) - gate._reported_vetoes
    gate._reported_vetoes |= patterns
    return sorted(patterns)
