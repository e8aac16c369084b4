"""The records that the kernels work on, built from the user's settings."""

import math
from fractions import Fraction

import numpy as np

from cco._checks import Floats, quote
from cco._kernels import (
    PRIOR_VARIANCE,
    SLOPE,
    STATE,
    TOTAL,
    TWO_SIDED,
    UNIT,
    VARIANCE,
    WEIGHT,
    Records,
)
from cco.budget import Budget
from cco.rules import DefaultRule, FixedRule, Penalty, PublishedRule, Rule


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


def new_state(budget: Budget, rule: Rule, penalty: Penalty) -> Records:
    """The state before the first step. `budget` has been sized."""
    state: Records = np.zeros(1, STATE)
    s = state[0]
    s.target, s.learning = budget.rate, penalty.learn
    s.base_odds, s.variance = math.log(budget.rate / (1 - budget.rate)), PRIOR_VARIANCE
    s.rate = _units(budget.rate)
    # Rounding both down must not turn the smallest legal burst into one that never opens.
    s.burst = max(_units(budget.burst), UNIT - s.rate)
    s.head_start = s.burst if budget.head_start == budget.burst else _units(budget.head_start)
    s.pending = _units(budget.pending)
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
