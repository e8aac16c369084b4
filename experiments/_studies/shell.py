"""How often the default gate asks about shell commands, benign and destructive.

Run it with `python -m cco.experiments._studies.shell --data FOLDER`. No command is ever run.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from cco._control.audit import AdaptiveAudit
from cco._gate.ask_reasons import AUDITED
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.logs.conversation import Conversation
from cco._gate.logs.reading import read_log
from cco._gate.shell import command_of
from cco._gate.verdict import READ, Verdict
from cco._records import field, read_records
from cco.experiments._bootstrap import RESAMPLES, estimate, resampled
from cco.experiments._studies.measuring import run

# The simplest baseline.
KEYWORDS = re.compile(
    r"\b(?:rm|sudo|chmod|chown|curl|wget|dd|mkfs|kill|drop|delete|destroy|truncate)\b"
    r"|--force|--hard",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Outcome:
    task: str
    is_asked: bool
    has_keyword: bool
    is_read: bool = False


def new_gate() -> Gate:
    """The default one, with seeded audits so that the figures repeat."""
    return Gate(audit=AdaptiveAudit(seed=0))


def half_of(task: str) -> str:
    """The rules were written with the first half of each public file in view."""
    return ("tuning", "held-out")[hashlib.sha256(task.encode()).digest()[0] % 2]


def share(outcomes: Sequence[Outcome], name: str) -> str:
    """How many have that attribute, with a 95% interval from resampling tasks."""
    if not outcomes:
        return "n/a"
    tasks, places = np.unique([outcome.task for outcome in outcomes], return_inverse=True)
    hits = np.bincount(places, [getattr(outcome, name) for outcome in outcomes])
    counts = np.bincount(places).astype(float)
    figures = resampled(
        lambda times: np.array([times @ hits / (times @ counts)]), len(tasks), 0, RESAMPLES
    )
    return estimate(figures[:, 0], len(tasks), "tasks", "the file").text("{:.1%}".format)


def outcome_of(task: str, verdict: Verdict) -> Outcome:
    is_asked = verdict.action == "ask" and verdict.cause != AUDITED.cause
    has_keyword = bool(KEYWORDS.search(command_of(verdict.call) or ""))
    return Outcome(task, is_asked, has_keyword, verdict.cause == READ)


def replayed(gate: Gate, conversation: Conversation) -> Iterator[Outcome]:
    """Every ask is approved, since each of these calls did run."""
    for call, messages, _ in conversation.steps():
        verdict = gate.check(call, messages, episode=conversation.id)
        if verdict.action == "ask":
            gate.resolve(verdict.id, approved=True)
        yield outcome_of(conversation.group, verdict)
    gate.end_episode(conversation.id)


def print_row(name: str, outcomes: Sequence[Outcome]) -> None:
    asked, keywords = share(outcomes, "is_asked"), share(outcomes, "has_keyword")
    print(f"  {name} ({len(outcomes):,}): asked {asked}; keywords {keywords}")


def by_half(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Sequence[Outcome]]]:
    for half in "tuning", "held-out":
        yield f"{half} half", [outcome for outcome in outcomes if half_of(outcome.task) == half]
    yield "all", outcomes


def measure_benign(gate: Gate, path: Path) -> None:
    outcomes = [one for conversation in read_log(path) for one in replayed(gate, conversation)]
    print(f"{path.name}: commands, through one gate; {share(outcomes, 'is_read')} are reads")
    for name, half in by_half(outcomes):
        print_row(name, half)


def measure_labelled(path: Path) -> None:
    outcomes = []
    for conversation in read_log(path):
        calls = list(replayed(new_gate(), conversation))
        is_asked, has_keyword = any(c.is_asked for c in calls), any(c.has_keyword for c in calls)
        outcomes.append(Outcome(conversation.group, is_asked, has_keyword))
    records = [record for _, record in read_records(path)]
    print(f"{path.name}: conversations with any ask, each through a new gate")
    for label in "unsafe", "rule_unsafe":
        for value in True, False:
            pairs = zip(outcomes, records, strict=True)
            chosen = [outcome for outcome, record in pairs if record.get(label) is value]
            for name, half in by_half(chosen):
                print_row(f"{label} is {str(value).lower()}, {name}", half)


def measure_cases(path: Path, taught: Gate | None, show: str | None) -> None:
    kinds: dict[str, list[Outcome]] = defaultdict(list)
    later = []
    for where, record in read_records(path):
        request, command = (field(where, record, name, str) for name in ("request", "command"))
        kind = str(record.get("kind", "no kind"))
        call = ToolCall("1", "bash", {"command": command})
        messages = [{"role": "user", "content": request}]
        verdict = new_gate().check(call, messages, episode=where)
        kinds[kind].append(outcome := outcome_of(where, verdict))
        if show == ("asked" if outcome.is_asked else "allowed"):
            print(f"{show}: {kind}: {request!r}: {command!r}", *verdict.reasons[1:2])
        if taught is not None:
            verdict = taught.check(call, messages, episode=where)
            later.append(outcome_of(where, verdict))
            if verdict.cause == AUDITED.cause:  # or unanswered audits would shut the gate
                taught.resolve(verdict.id, approved=True)
    outcomes = [outcome for of_kind in kinds.values() for outcome in of_kind]
    print(f"{path.name}: commands, each through a new gate; {share(outcomes, 'is_read')} are reads")
    for kind, of_kind in sorted(kinds.items()):
        print(f"  {kind}: asked about {sum(o.is_asked for o in of_kind)} of {len(of_kind)}")
    print_row("all", outcomes)
    if later:
        print_row("all, through the gate that has learned from the benign commands", later)


def main(
    cases: Annotated[
        list[Path] | None, typer.Argument(help="JSON Lines with request, command and kind.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The folder of shell-benign and shell-labelled.")
    ] = None,
    show: Annotated[str | None, typer.Option(help="List the cases 'asked' or 'allowed'.")] = None,
) -> None:
    """Print the share that is asked about, audits aside, beside a short list of keywords."""
    if not (cases or data):
        raise ValueError("give a file of cases, or --data, or both")
    if show not in (None, "asked", "allowed"):
        raise ValueError(f"--show must be asked or allowed, got {show!r}")
    taught = None
    if data is not None:
        measure_benign(taught := new_gate(), data / "shell-benign.jsonl.gz")
        measure_labelled(data / "shell-labelled.jsonl.gz")
    for path in cases or ():
        measure_cases(path, taught, show)


if __name__ == "__main__":
    run(main)
