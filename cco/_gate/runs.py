"""What an adapter tells a gate about a call's run, beyond what its public methods take."""

from collections.abc import Iterable
from typing import Any

from cco._control.decision import EpisodeKey
from cco._gate import claims
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.identity import changed
from cco._gate.verdict import Verdict


def check_resumed(
    gate: Gate,
    call: ToolCall,
    messages: Iterable[Any],
    episode: EpisodeKey,
    group: EpisodeKey,
    proposed_at: float,
) -> Verdict:
    """As `check`. It asks about a write that is older than the store, which has no record of it."""
    return gate._check(call, messages, episode, group, proposed_at)


def finish(gate: Gate, id: str) -> None:
    """A claimed call has had its result."""
    with gate._changing(id) as (store, entry):
        claims.finish(store, entry)


def release(gate: Gate, id: str) -> None:
    """A claimed call has paused by itself, and the framework will start it again."""
    with gate._changing(id) as (_, entry):
        entry.verdict = changed(entry.verdict, claimed=False)


def unmatched_vetoes(gate: Gate, tools: Iterable[str]) -> list[str]:
    return gate._tiers.unmatched(tools, "irreversible")
