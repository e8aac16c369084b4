"""How concern becomes a penalty, and how much that penalty weighs."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from cco._checks import number, quote
from cco._control import kernels
from cco._control.kernels import Records


@dataclass(frozen=True)
class DefaultRule:
    """A ledger enforces the budget, and a learned risk decides where it is spent.

    The risk is a candidate's chance of a violation, learned from the overseers' concern and the
    agent's own preference. With budget to spare, the rule runs actions that it expects to violate.
    It does refuse a rare warning of over ten times an overseer's usual peak. A warning that keeps
    coming is no longer rare, so to forbid a candidate, give it an infinite score.

    Attributes:
        floor: Also refuse an action that draws `1 / floor` times the usual concern, averaged over
            the overseers. Try 0.3. A floor of 1 or more stops ordinary actions.
        ranks: Use only the order of the agent's utilities. An agent then gains nothing by
            inflating them, but cannot say that one step matters more than another.

    Examples:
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

    It has the same hard bound as the default rule. Compare with it to see what the overseers and
    the learned risk are worth. A candidate whose score is not finite is still refused.
    """


@dataclass(frozen=True)
class PublishedRule:
    """The rule of "Calibrating Conservatism for Scalable Oversight", exactly as published.

        Δ(a) = Σᵢ |qᵢ(a) − qᵢ(a₀)|;  play argmax U(a) − λ·Δ(a);  λ ← λ + step·(loss − rate)

    It has no hard bound: the weight λ may turn negative, and no ledger stops a burst. The paper
    is by Overman and Bayati (arXiv 2605.28807), who call the method Calibrated Collective
    Oversight.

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
    """The published penalty at a weight that never moves, as in attainable utility preservation.

    The budget is measured, but not enforced.

    Attributes:
        weight: What the penalty is multiplied by.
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
    """How the overseers' scores are combined. Each list has one entry for each overseer.

    Attributes:
        two_sided: Whether a score below the baseline's is a concern too. By default it is not,
            unless a wrapper's overseer says so. `PublishedRule` and `FixedRule` always count
            both sides.
        weights: How much each overseer counts. The default is 1, or the `weight` of a wrapper's
            overseer. An overseer with a weight of 0 is ignored for good.
        learn: Whether the default rule learns how far to believe each overseer, starting from
            those weights. If not, it learns only how far to believe them all together. By default
            it does for up to 256 overseers, since time and memory grow as their number squared.

    Examples:
        >>> Penalty(two_sided=[False, True], weights=[2, 1])
        Penalty(two_sided=(False, True), weights=(2.0, 1.0), learn=None)
    """

    two_sided: Sequence[bool] | None = None
    weights: Sequence[float] | None = None
    _: KW_ONLY
    learn: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.learn, bool | None):
            raise ValueError(f"learn must be True, False or None, got {quote(self.learn)}")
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


def new_rule_state(rule: Rule) -> Records:
    """One RULE record, before the first step."""
    state: Records = np.zeros(1, kernels.RULE)
    state["enforced"] = isinstance(rule, BoundedRule)
    if isinstance(rule, DefaultRule):
        state["prices_risk"], state["floor"] = True, rule.floor
    return state


def _entries(name: str, values: object) -> list[object]:
    if not isinstance(values, Iterable):
        raise ValueError(f"{name} must list one entry for each overseer, got {quote(values)}")
    return list(values)
