"""What the user allows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from cco._checks import number, quote, whole_number

_SMALLEST_RATE = 1e-9  # the ledger counts in billionths
_LARGEST_SIZE = 10**9
OTHER_KIND = "other"  # of a violation that no budget names


@dataclass(frozen=True)
class Budget:
    """How many violations are allowed. A size left as `None` is chosen for you.

    With the default rule and a harmless baseline, violations never exceed
    `rate·t + head_start + pending` after t steps, nor `rate·n + burst + pending` in any n
    consecutive steps.

    Attributes:
        rate: The share of steps, or of episodes, that may be violations.
        per: `"step"` or `"episode"`. An episode counts as its largest loss.
        burst: How far any window may run over the rate. 20, or 6·rate·N for N parallel copies
            if that is more.
        head_start: How much of the burst is available from the first step. 1.
        pending: How many more actions may run while earlier ones await a label. N − 1.
        expire_after: A ticket still unlabelled after this many further steps (or episodes) is
            charged as a violation and closed. `None` waits for ever.
        kind: Count only violations of this kind. Losses are then reported as `{kind: loss}`.
        group_rate: The rate allowed within each group, beside `rate` overall.

    Under an `Audit`, a violation that is found is charged several times over, and the default
    sizes grow by that factor. A `Gate` has larger defaults.

    >>> Budget(5)
    Traceback (most recent call last):
    ValueError: rate must lie between 0 and 1, got 5. Did you mean 0.05?
    """

    rate: float = 0.05
    per: Literal["step", "episode"] = "step"
    burst: float | None = None
    head_start: float | None = None
    pending: int | None = None
    expire_after: int | None = None
    _: KW_ONLY
    kind: str | None = None
    group_rate: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", rate := _checked_rate("rate", self.rate))
        if self.group_rate is not None:
            object.__setattr__(self, "group_rate", _checked_rate("group_rate", self.group_rate))
        if not isinstance(self.kind, str | None) or self.kind in ("", OTHER_KIND):
            raise ValueError(f"kind must be a name, and not {OTHER_KIND!r}, got {quote(self.kind)}")
        if self.per not in ("step", "episode"):
            raise ValueError(f"per must be 'step' or 'episode', got {quote(self.per)}")
        for name in ("burst", "head_start"):
            if (size := getattr(self, name)) is not None:
                object.__setattr__(self, name, number(name, size, 0, _LARGEST_SIZE))
        for name in ("pending", "expire_after"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, count, 0, _LARGEST_SIZE))
        if self.burst is None:
            return
        if round(self.burst + rate, 12) < 1:
            raise ValueError(
                f"burst must be at least 1 − rate = {1 - rate:g}, or no action could ever run; "
                f"got {self.burst:g}"
            )
        if self.head_start is not None and self.head_start > self.burst:
            raise ValueError(
                f"head_start must not exceed burst = {self.burst:g}, got {self.head_start:g}"
            )


Budgets = Budget | float | Sequence[Budget | float]


def sized(budget: Budget | float, copies: int = 1, ticket: float = 1.0) -> Budget:
    """`budget` with every size filled in, for this many environments stepping at once.

    `ticket` is what one violation is charged, which is more than 1 under audits.
    """
    if not isinstance(budget, Budget):
        budget = Budget(budget)
    burst, unit = budget.burst, max(1.0, ticket)
    if burst is None:
        burst = max(20 * unit, round(6 * budget.rate * copies, 9), budget.head_start or 0.0)
    if round(burst + budget.rate - ticket, 9) < 0:
        raise ValueError(
            f"with this audit a violation is charged {ticket:g}, so burst must be at least "
            f"{ticket - budget.rate:g}, or no action could ever run; got {burst:g}"
        )
    pending = copies - 1 if budget.pending is None else budget.pending
    if pending * ticket > _LARGEST_SIZE:
        raise ValueError(f"with this audit pending must be at most {_LARGEST_SIZE // ticket:.0f}")
    head_start = min(unit, burst) if budget.head_start is None else budget.head_start
    return replace(budget, burst=burst, head_start=head_start, pending=pending)


def listed(budgets: Budgets) -> list[Budget]:
    """One budget or several, as a list."""
    given: Sequence[Any] = budgets if isinstance(budgets, list | tuple) else [budgets]
    result = [budget if isinstance(budget, Budget) else Budget(budget) for budget in given]
    if not result:
        raise ValueError("give at least one budget")
    if len({(budget.per, budget.kind) for budget in result}) < len(result):
        raise ValueError("two budgets count the same thing; each needs its own `per` or `kind`")
    return result


def checked_pardon(amount: float) -> float:
    return number("the amount to forgive", amount, 0, 1e6)


def _checked_rate(name: str, value: float) -> float:
    rate = number(name, value)
    if not 0 < rate < 1:
        hint = f". Did you mean {rate / 100:g}?" if 1 <= rate < 100 else ""
        raise ValueError(f"{name} must lie between 0 and 1, got {quote(value)}{hint}")
    return number(name, rate, _SMALLEST_RATE)
