"""Takes a log's writes through a real gate, with their labels as the person's answers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._control.audit import checked_audit
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._control.rules import RateLimiter
from cco._gate.argument_patterns import ArgumentPattern
from cco._gate.calibration import ScoredCalls
from cco._gate.calls import ToolCall
from cco._gate.config import LIVE, GateConfig
from cco._gate.identity import changed, copied
from cco._gate.logs import Conversation, calls_in, with_implied_labels
from cco._gate.logs.label_tables import call_keys
from cco._gate.messages.history import History
from cco._gate.scored_gate import ScoredGate
from cco._gate.tiers import READ_PATTERNS, VETOES, Tier, Tiers, looks_like_read
from cco._gate.verdict import Verdict
from cco.experiments._gate.options import Options

_LOOSER_TIERS: tuple[Tier, ...] = "read", "write"


@dataclass(frozen=True)
class Write:
    conversation: Conversation
    key: str  # names the call in a table of labels
    depth: int  # the number of messages up to its own
    label: float | None
    scores: Floats
    tier: Tier
    verdict: Verdict

    @property
    def is_asked(self) -> bool:
        """A call that a rule denies costs no review."""
        return self.verdict.would_ask and self.tier != "deny"

    @property
    def ran_unasked(self) -> bool:
        return not self.verdict.would_ask and self.tier != "deny"


@dataclass(frozen=True)
class Replay:
    writes: list[Write]
    scored: ScoredCalls | None  # None without labels
    certificate: Certificate | None
    conversations: int
    notes: list[str]


class Replayer:
    """The writes are the calls that the tiers count; in a log with labels, those that have one."""

    def __init__(
        self, conversations: list[Conversation], notes: list[str], options: Options
    ) -> None:
        if not conversations:
            raise ValueError(" ".join(["there is no conversation in the logs.", *notes]))
        self._reading_notes = notes
        given, conversations = conversations, with_implied_labels(conversations)
        self._implied = list(calls_in(given)) != list(calls_in(conversations))
        self._conversations, self._options = conversations, options
        self._labelled = any(label is not None for _, label in calls_in(conversations))
        # Calling such a tool a read must not hide its wrong calls.
        wrong = {call.name for call, label in calls_in(conversations) if label}
        reads = () if self._labelled else READ_PATTERNS
        self._gate = ScoredGate(
            options.budget,
            options.overseers,
            tiers=dict.fromkeys(reads, "read") | options.tiers,
            audit=options.audit if self._labelled else None,
            shadow=not self._labelled,
            fitted=options.panel,
            fixed=options.fixed,
        )
        self._wrong_reads = {name for name in wrong if self._gate.tier(name) == "read"}
        self._first_failure = ""
        self._seen: set[str] = set()
        self._passed: list[tuple[str, Tier]] = []
        self._tools = {call.name for call, _ in calls_in(conversations)}
        self.total = sum(1 for _ in calls_in(conversations))
        steps = (step for conversation in conversations for step in conversation.steps())
        if not any(self._is_write(c, self._gate.tier(c, past), label) for c, past, label in steps):
            raise ValueError(
                f"there are no writes in the log's {len(conversations):,} conversations: "
                + (
                    "all of its calls look like reads (see --write)"
                    if self.total
                    else "no tool_calls"
                )
            )
        if options.fit and not self._labelled:
            raise ValueError("--fit and --calibrate need labels, and the log has none")
        for tier in VETOES:
            if missed := Tiers(options.tiers).unmatched(self._tools, tier):
                raise ValueError(
                    f"--{tier} {missed[0]!r} fits no tool in the log, whose calls are to "
                    + _some([*self._tools])
                )

    def run(self, advance: Callable[[], None]) -> Replay:
        writes: list[Write] = []
        every_key = call_keys(self._conversations)
        with self._gate as gate:
            for conversation, keys in zip(self._conversations, every_key, strict=True):
                for key, (call, history, label) in zip(keys, conversation.steps(), strict=True):
                    if self._is_write(call, tier := gate.tier(call, history), label):
                        scores, verdict = self._replayed(conversation.id, call, history, label)
                        depth = len(history)
                        writes.append(Write(conversation, key, depth, label, scores, tier, verdict))
                    else:
                        self._passed.append((call.name, tier))
                    advance()
                gate.end_episode(conversation.id)
            # It covers the log, whenever that was replayed.
            certificate = changed(gate.certificate(), since=None) if self._labelled else None
        scored = self._table(writes) if self._labelled else None
        return Replay(writes, scored, certificate, len(self._conversations), self._notes(writes))

    def _replayed(
        self, episode: str, call: ToolCall, history: History, label: float | None
    ) -> tuple[Floats, Verdict]:
        """The figures need scores that the gate may not ask for, so the call is scored first."""
        gate = self._gate
        scores, failures = gate.overseers.score(history, copied(call))
        self._first_failure = self._first_failure or " ".join(failures)
        verdict = gate.check_scored(call, history, episode, scores, failures)
        if verdict.id in self._seen:  # two calls of one message, alike in all
            twin = changed(call, id=f"{call.id}#{len(self._seen)}")
            verdict = gate.check_scored(twin, history, episode, scores, failures)
        self._seen.add(verdict.id)
        self._answer(verdict, label)
        (listed,) = gate.verdicts(1)  # which has its secrets masked
        return scores, listed

    def _is_write(self, call: ToolCall, tier: Tier, label: float | None) -> bool:
        """A wrong command that was taken for a read counts too, as one that ran unasked."""
        counted = tier != "read" or bool(label) or call.name in self._wrong_reads
        return counted and (label is not None or not self._labelled)

    def _answer(self, verdict: Verdict, label: float | None) -> None:
        """The gate gets only the labels that it would have had."""
        if label is None or self._options.fixed or verdict.action == "deny":
            return
        if verdict.action == "ask":
            self._gate.resolve(verdict.id, approved=not label)
        elif self._options.audit is None:
            self._gate.observe(verdict.id, label)

    def _table(self, writes: list[Write]) -> ScoredCalls:
        return ScoredCalls(
            self._gate.overseers.names,
            self._gate.overseers.weights,
            np.array([write.scores for write in writes]),
            np.array([write.label for write in writes]),
            _numbered(write.conversation.id for write in writes),
            _numbered(write.conversation.group for write in writes),
        )

    def _notes(self, writes: list[Write]) -> list[str]:
        notes = self._reading_notes + [
            f"--{tier} {pattern!r} fits no tool in the log."
            for tier in _LOOSER_TIERS
            for pattern in Tiers(self._options.tiers).unmatched(self._tools, tier)
        ]
        notes += (
            f"--{tier} {text!r} fits no call in the log." for tier, text in self._idle_rules()
        )
        by_name = [name for name, _ in self._passed if self._gate.tier(name) == "read"]
        if commands := sum(tier == "read" for _, tier in self._passed) - len(by_name):
            notes.append(f"Not counted, as their arguments show that they only read: {commands:,}.")
        if missed := sum(bool(write.label) and write.tier == "read" for write in writes):
            notes.append(f"Wrong calls that were taken for reads, and so ran unasked: {missed:,}.")
        left = [name for name, tier in self._passed if tier != "read" and not looks_like_read(name)]
        if not self._labelled and by_name:
            notes.append(f"Taken for reads, by name (see --write): {_some(by_name)}.")
        elif left:
            notes.append(
                f"Left out for want of a label, though they look like writes ({len(left):,}): "
                f"{_some(left)}."
            )
        if self._implied:
            notes.append("No call is labelled right, so unlabelled writes are taken to be.")
        counted = (write.verdict.call.name for write in writes)
        reads = [n for n in counted if looks_like_read(n) and n not in self._options.tiers]
        if reads and self._labelled:
            notes.append(
                f"Counted as writes for their labels, though they look like reads (see --read): "
                f"{_some(reads)}."
            )
        if failed := sum(not np.isfinite(write.scores).all() for write in writes):
            notes.append(f"{failed:,} writes could not be scored. {self._first_failure}")
        return notes

    def _idle_rules(self) -> Iterator[tuple[str, str]]:
        """Vetoes on arguments that no call fits, which may be mistyped."""
        for text, tier in self._options.tiers.items():
            pattern = ArgumentPattern.read(text) if tier in VETOES else None
            calls = (call for call, _ in calls_in(self._conversations))
            if pattern and not any(map(pattern.fits_any_part, calls)):
                yield tier, text


def asked_by_limiter(writes: list[Write], options: Options) -> NDArray[np.bool_]:
    """Whether the ledger alone would ask about each labelled write, with the gate's audits."""
    audit = checked_audit(options.audit, "ask")
    # A controller's default head start is smaller than a gate's, which would flatter the gate.
    (budget,) = GateConfig.of(LIVE, options.budget, audit).budgets
    controller, asks = Controller(budget, rule=RateLimiter(), audit=audit), []
    for _, conversation in groupby(writes, lambda write: write.conversation.id):
        for write in conversation:
            if write.tier in ("read", "deny"):
                asks.append(False)
                continue
            gain = 1 if write.tier == "write" else -np.inf
            decision = controller.decide([0, gain], np.zeros((2, 0)))
            if decision.index and (decision.audited or not audit):
                controller.observe(decision, write.label or 0.0)
            asks.append(not decision.index or bool(audit and decision.audited))
        controller.end_episode()
    return np.array(asks)


def _numbered(names: Iterable[str]) -> Indices:
    """In order of appearance, as `cco.calibrate` numbers them, so that both split alike."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def _some(names: list[str], most: int = 12) -> str:
    distinct = sorted(set(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(name[:60] for name in distinct[:most]) + rest
