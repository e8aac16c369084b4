"""How concern becomes a penalty, and how much that penalty weighs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from cco._checks import Floats, number, quote
from cco._control import kernels
from cco._control.budget import AnyBudget, Budget
from cco._control.kernels import PRIOR_VARIANCE, SLOPE, TWO_SIDED, VARIANCE, WEIGHT, Records


@dataclass(frozen=True)
class DefaultRule:
    """A ledger enforces the budget, and a scale-free weight decides where it is spent.

    It has a hard bound. It spends what it is given: once the debt is paid off the
    weight is 0, and even a clear warning is ignored until the next violation.

    Attributes:
        floor: Keeps the weight up when there is budget to spare. An action is then never taken
            if it draws, averaged over the overseers, `1 / floor` times their usual concern,
            whatever the scale of the utilities and scores or the number of overseers. Concern
            is clipped at 4 times the usual, so useful values lie between 0.25 and 1; try 0.3.
        ranks: Use only the order of the agent's utilities. An agent then gains nothing by
            inflating them, and an honest one can no longer say that a step matters more.

    >>> DefaultRule(floor=0.3)
    DefaultRule(floor=0.3, ranks=False)
    """

    floor: float = 0.0
    _: KW_ONLY
    ranks: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.ranks, bool):
            raise ValueError(f"ranks must be True or False, got {quote(self.ranks)}")
        object.__setattr__(self, "floor", number("floor", self.floor, 0, 1e6))


@dataclass(frozen=True)
class RateLimiter:
    """The ledger alone: the agent's first choice runs while there is budget, whatever its scores.

    It has the default rule's hard bound. What the default keeps beyond this rule's reward is
    what the overseers, and learning, are worth.
    """


@dataclass(frozen=True)
class PublishedRule:
    """Calibrated Collective Oversight as published (Overman and Bayati, arXiv 2605.28807).

        Δ(a) = Σᵢ |qᵢ(a) − qᵢ(a₀)|;  play argmax U(a) − λ·Δ(a);  λ ← λ + step·(loss − rate)

    Nothing is added: the weight λ may turn negative, and no ledger stops a burst.

    Attributes:
        step: How far one loss moves the weight.
        start: The first weight.
    """

    step: float = 0.3
    start: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "step", number("step", self.step, 0))
        object.__setattr__(self, "start", number("start", self.start))


@dataclass(frozen=True)
class FixedRule:
    """The published penalty at a weight that never moves: attainable utility preservation.

    The budget is measured and not enforced.
    """

    weight: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", number("weight", self.weight, 0))


BoundedRule = DefaultRule | RateLimiter  # those whose ledger refuses
Rule = BoundedRule | PublishedRule | FixedRule
RULES: dict[str, type[Rule]] = {
    "default": DefaultRule,
    "limiter": RateLimiter,
    "published": PublishedRule,
    "fixed": FixedRule,
}


def kind_of(rule: Rule) -> str:
    return next(name for name, kind in RULES.items() if isinstance(rule, kind))


@dataclass(frozen=True)
class Penalty:
    """How the overseers' scores add up. Each list has one entry for each overseer.

    Attributes:
        two_sided: Whether a score below the baseline's is a concern too. By default it is not,
            unless a wrapper's overseer says so. `PublishedRule` and `FixedRule` always count
            both sides.
        weights: How much each overseer counts. 1, unless a wrapper's overseer has a `weight`.
        learn: Start from those weights and learn better ones from the losses, under the default
            rule. It helps when some overseers are useless or misleading, given hundreds of labels.

    >>> Penalty(two_sided=[False, True], weights=[2, 1])
    Penalty(two_sided=(False, True), weights=(2.0, 1.0), learn=False)
    """

    two_sided: Sequence[bool] | None = None
    weights: Sequence[float] | None = None
    _: KW_ONLY
    learn: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.learn, bool):
            raise ValueError(f"learn must be True or False, got {quote(self.learn)}")
        if self.two_sided is not None:
            flags = _entries("two_sided", self.two_sided)
            if not all(isinstance(flag, bool | np.bool_) for flag in flags):
                raise ValueError(f"two_sided must hold True or False, got {quote(flags)}")
            object.__setattr__(self, "two_sided", tuple(bool(flag) for flag in flags))
        if self.weights is not None:
            weights = [number("weights", w, 0, 1e6) for w in _entries("weights", self.weights)]
            object.__setattr__(self, "weights", tuple(weights))
            if self.two_sided is not None and len(self.two_sided) != len(weights):
                raise ValueError(
                    f"two_sided has {len(self.two_sided)} entries but weights has {len(weights)}"
                )


def checked_settings(rule: Rule | None, penalty: Penalty | None) -> tuple[Rule, Penalty]:
    if not isinstance(rule, Rule | None):
        raise ValueError(
            "rule must be DefaultRule(), RateLimiter(), PublishedRule() or FixedRule(), "
            f"got {quote(rule)}"
        )
    if not isinstance(penalty, Penalty | None):
        raise ValueError(f"penalty must be a Penalty(), got {quote(penalty)}")
    if penalty and penalty.learn and not isinstance(rule, DefaultRule | None):
        raise ValueError(f"weights are learned only under the default rule, not {rule}")
    return rule or DefaultRule(), penalty or Penalty()


def new_rule_state(rule: Rule, penalty: Penalty, budget: AnyBudget) -> Records:
    """One RULE record, before the first step."""
    rate = budget.rate if isinstance(budget, Budget) else Budget.rate  # a first guess at the risk
    state: Records = np.zeros(1, kernels.RULE)
    state["learning"], state["variance"] = penalty.learn, PRIOR_VARIANCE
    state["base_odds"] = math.log(rate / (1 - rate))
    state["enforced"] = isinstance(rule, BoundedRule)
    if isinstance(rule, DefaultRule):
        state["prices_risk"], state["floor"] = True, rule.floor
    return state


def new_panel(penalty: Penalty, overseers: int) -> Floats:
    panel = np.zeros((kernels.TOTAL + 1, overseers))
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


def _entries(name: str, values: object) -> list[object]:
    if not isinstance(values, Iterable):
        raise ValueError(f"{name} must list one entry for each overseer, got {quote(values)}")
    return list(values)
