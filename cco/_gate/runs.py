"""What an adapter tells a gate about a call's run, beyond what its public methods take."""

import logging
import time
from collections.abc import Iterable
from typing import Any

from cco._control.decision import EpisodeKey
from cco._gate import claims
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.grounds import LOST
from cco._gate.identity import changed
from cco._gate.verdict import Verdict

_NOT_IN_STORE = (
    "A call to %r was resumed, but the gate's store has no verdict for it. Unless its arguments "
    "changed, this is another store than before, with another ledger."
)


def check_resumed(
    gate: Gate,
    call: ToolCall,
    messages: Iterable[Any],
    episode: EpisodeKey,
    group: EpisodeKey,
    proposed_at: float,
) -> Verdict:
    """As `check`. It asks about a write that was proposed before the store began."""
    began = time.time()
    verdict = gate._check(call, messages, episode, group, proposed_at)
    if verdict.cause == LOST.cause and verdict.time >= began:
        logging.getLogger("cco").warning(_NOT_IN_STORE, call.name)
    return verdict


def stored(gate: Gate, id: str) -> Verdict | None:
    """None if the store has no such verdict, as after a restart of one in memory."""
    try:
        return gate.verdict(id)
    except ValueError:
        return None


def finish(gate: Gate, id: str) -> None:
    """A claimed call has had its result."""
    with gate._changing(id) as (store, entry):
        claims.finish(store, entry)


def release(gate: Gate, id: str) -> None:
    """A claimed call has paused by itself, and the framework will start it again."""
    with gate._changing(id) as (_, entry):
        entry.verdict = changed(entry.verdict, claimed=False)


def unmatched_vetoes(gate: Gate, tools: Iterable[str]) -> list[str]:
    """The irreversible patterns that fit none of these tools. Each is given once for a gate."""
    patterns = set(gate._tiers.unmatched(tools, "irreversible")) - gate._reported_vetoes
    gate._reported_vetoes |= patterns
    return sorted(patterns)
