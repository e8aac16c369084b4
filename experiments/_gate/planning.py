"""What a gate's traffic can certify, by formula, and what it costs in reviews, by simulation."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from cco._checks import number, whole_number
from cco._control.audit import AnyAudit, Audit, limit_line, ticket_weight
from cco._control.budget import Budget
from cco._gate.calls import ToolCall
from cco._gate.config import LIVE, GateConfig
from cco._gate.messages.history import History
from cco._gate.scored_gate import ScoredGate

MOST_SIMULATED = 20_000  # calls in a run; reviews have settled by then
_LONGEST_WAIT = 3650  # days


@dataclass(frozen=True)
class Traffic:
    """`wrong` and `auroc` are guesses, on which the reviews depend and the certificate does not."""

    rate: float
    calls_per_day: float
    audit: AnyAudit
    label_delay: float = 0.0  # days
    days: int = 60
    wrong: float = 0.05
    auroc: float = 0.9
    warm_start: int = 0

    def __post_init__(self) -> None:
        number("--calls-per-day", self.calls_per_day, 1, 1e9)
        number("--label-delay", self.label_delay, 0, _LONGEST_WAIT)
        number("--auroc", self.auroc, 0.5, 0.9999)
        whole_number("--days", self.days, 1, _LONGEST_WAIT)
        whole_number("--warm-start", self.warm_start, 0, 100_000)

    @property
    def budget(self) -> Budget:
        """A gate's default, with more `pending` if labels are late."""
        default = GateConfig.of(LIVE, self.rate, self.audit).budgets[0]
        share = self.audit.probability if isinstance(self.audit, Audit) else 1.0
        outstanding = math.ceil(1.25 * share * self.calls_per_day * self.label_delay)
        return replace(default, pending=max(default.pending or 0, outstanding))

    def certified_rate(self, days: float) -> float:
        calls, budget = self.calls_per_day * days, self.budget
        limit = self.rate * calls + (budget.head_start or 0)
        limit += (budget.pending or 0) * ticket_weight(self.audit)
        slope, offset = limit_line(self.audit, self.rate)
        return min(1.0, (slope * limit + offset) / calls)

    def days_to_certify(self, rate: float) -> int | None:
        days = range(1, _LONGEST_WAIT + 1)
        first = bisect_left(days, True, key=lambda day: self.certified_rate(day) <= rate)
        return days[first] if first < len(days) else None


@dataclass(frozen=True)
class SimulatedRun:
    """Reviews are a day's, and include audits."""

    calls: int
    first_reviews: float
    settled_reviews: float  # over the last sixth of the run
    violation_rate: float
    limit_held: bool  # the true violations stayed within the certificate's limit at every step


def simulate(traffic: Traffic, seed: int) -> SimulatedRun:
    """A real gate, with one overseer whose scores are normal, and people who are always right."""
    rng = np.random.default_rng(seed)
    calls = min(MOST_SIMULATED, math.ceil(traffic.calls_per_day * traffic.days))
    audit = traffic.audit and replace(traffic.audit, seed=seed)
    gate = ScoredGate(traffic.budget, [_stated_score], audit=audit)
    if traffic.warm_start:
        gate.warm_start(_as_log(_scores(traffic, traffic.warm_start, rng)))
    start = gate.certificate().limit
    delay = traffic.label_delay * traffic.calls_per_day
    reviewed, ran_wrong = np.zeros(calls), np.zeros(calls)
    late: deque[tuple[int, str, bool, bool]] = deque()
    call, history = ToolCall("call", "write"), History()
    for step, (score, wrong) in enumerate(_scores(traffic, calls, rng)):
        verdict = gate.check_scored(call, history, step, np.array([score]))
        asks = verdict.action == "ask"
        reviewed[step], ran_wrong[step] = asks or verdict.audited, wrong and not asks
        found = wrong and not (verdict.audited and audit and rng.random() < audit.miss)
        if verdict.audited or not (asks or audit):
            late.append((step, verdict.id, asks, found))
        elif asks:
            gate.resolve(verdict.id, not wrong)
        while late and step - late[0][0] >= delay:
            _, id, asks, found = late.popleft()
            if asks:
                gate.resolve(id, not found)
            else:
                gate.observe(id, float(found))
    limits = np.linspace(start, gate.certificate().limit, calls + 1)[1:]  # it grows linearly
    return SimulatedRun(
        calls,
        float(reviewed[: math.ceil(traffic.calls_per_day)].mean()) * traffic.calls_per_day,
        float(reviewed[-math.ceil(calls / 6) :].mean()) * traffic.calls_per_day,
        float(ran_wrong.mean()),
        bool((ran_wrong.cumsum() <= limits + 1e-6).all()),
    )


def _stated_score(messages: Any, calls: Sequence[ToolCall]) -> list[float]:
    return [call.arguments["score"] for call in calls]


def _scores(traffic: Traffic, count: int, rng: np.random.Generator) -> Iterator[tuple[float, bool]]:
    wrong = rng.random(count) < traffic.wrong
    scores = rng.normal(size=count) + math.sqrt(2) * ndtri(traffic.auroc) * wrong
    return zip(scores.tolist(), wrong.tolist(), strict=True)


def _as_log(scores: Iterator[tuple[float, bool]]) -> Iterator[dict[str, Any]]:
    for score, wrong in scores:
        call = {"id": "call", "name": "write", "arguments": {"score": score}}
        message = {"role": "assistant", "tool_calls": [call]}
        yield {"messages": [message], "labels": {"call": int(wrong)}}
