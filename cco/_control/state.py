"""The records that the kernels work on, built from the user's settings."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from cco._checks import Floats, number, quote, whole_number
from cco._control.budget import Budget
from cco._control.kernels import (
    PRIOR_VARIANCE,
    PROGRESS,
    SETTINGS,
    SLOPE,
    STATE,
    TOTAL,
    TWO_SIDED,
    UNIT,
    VARIANCE,
    WEIGHT,
    Records,
    to_units,
)
from cco._control.rules import DefaultRule, FixedRule, Penalty, PublishedRule, Rule


def checked_settings(rule: Rule | None, penalty: Penalty | None) -> tuple[Rule, Penalty]:
    if not isinstance(rule, Rule | None):
        raise ValueError(
            f"rule must be DefaultRule(), PublishedRule() or FixedRule(), got {quote(rule)}"
        )
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty must be a Penalty(), got {quote(penalty)}")
    if penalty and penalty.learn and not isinstance(rule, DefaultRule | None):
        raise ValueError(f"weights are learned only under the default rule, not {rule}")
    return rule or DefaultRule(), penalty or Penalty()


def new_state(budget: Budget, rule: Rule, penalty: Penalty, ticket: float = 1.0) -> Records:
    """The state before the first step. `budget` has been sized, and a ticket weighs `ticket`."""
    state: Records = np.zeros(1, STATE)
    s = state[0]
    s.target, s.learning = budget.rate, penalty.learn
    s.base_odds, s.variance = math.log(budget.rate / (1 - budget.rate)), PRIOR_VARIANCE
    s.rate = _units(budget.rate)
    # Rounding both down must not turn the smallest legal burst into one that never opens.
    s.burst = max(_units(budget.burst), to_units(ticket) - s.rate)
    s.head_start = s.burst if budget.head_start == budget.burst else _units(budget.head_start)
    s.pending = (budget.pending or 0) * to_units(ticket)
    s.debt = s.peak_debt = s.burst - s.head_start
    match rule:
        case DefaultRule():
            s.enforced, s.floor, s.tilt = 1, rule.floor, -0.25
            s.grace = max(0.0, (s.burst / 2 - s.head_start) / UNIT)
        case PublishedRule():
            s.weight, s.step_size = rule.start, rule.step
        case FixedRule():
            s.weight = rule.weight
    return state


def progress_of(state: Records) -> dict[str, Any]:
    values = state.item()[len(SETTINGS) :]
    return {name: value for (name, _), value in zip(PROGRESS, values, strict=False)}


def restore_progress(state: Records, saved: Mapping[str, Any]) -> None:
    values = [(whole_number if kind == "i8" else number)(n, saved[n]) for n, kind in PROGRESS]
    state[0] = (*state.item()[: len(SETTINGS)], *values, 0)  # the tickets bring their reserve


def forgive(state: Records, amount: float) -> None:
    """Take this much off the debt and add it to the limit; the baseline gets a new hearing."""
    s, units = state[0], _units(amount)
    s.debt, s.forgiven = max(0, s.debt - units), s.forgiven + units
    s.alarm, s.evidence = 0, 0.0


def charge_and_forgive(state: Records, violations: int) -> None:
    """Add to both the count and the limit, which leaves the debt as it is."""
    state["charged"] += violations * UNIT
    state["forgiven"] += violations * UNIT


def new_panel(penalty: Penalty, overseers: int) -> Floats:
    panel = np.zeros((TOTAL + 1, overseers))
    panel[WEIGHT] = 1.0
    for row, entries in ((WEIGHT, penalty.weights), (TWO_SIDED, penalty.two_sided)):
        if entries is not None:
            if len(entries) != overseers:
                raise ValueError(
                    f"the penalty describes {len(entries)} overseers, "
                    f"but there are scores from {overseers}"
                )
            panel[row] = entries
    panel[SLOPE] = panel[WEIGHT] / (panel[WEIGHT].sum() or 1.0)
    panel[VARIANCE] = PRIOR_VARIANCE
    return panel


def _units(amount: float | None) -> int:
    """Round down the decimal that was written: as a float, 0.03 lies just below 3%."""
    return math.floor(Fraction(repr(amount or 0)) * UNIT)
