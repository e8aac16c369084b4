"""What the user allows."""

from dataclasses import dataclass, replace
from typing import Literal

from cco._checks import number, quote, whole_number

_SMALLEST_RATE = 1e-9  # the ledger counts in billionths
_LARGEST_SIZE = 10**9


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

    def __post_init__(self) -> None:
        rate = number("rate", self.rate)
        if not 0 < rate < 1:
            hint = f". Did you mean {rate / 100:g}?" if 1 <= rate < 100 else ""
            raise ValueError(f"rate must lie between 0 and 1, got {quote(self.rate)}{hint}")
        object.__setattr__(self, "rate", number("rate", rate, _SMALLEST_RATE))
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


def sized(budget: Budget | float, copies: int = 1) -> Budget:
    """`budget` with every size filled in, for this many environments stepping at once."""
    if not isinstance(budget, Budget):
        budget = Budget(budget)
    burst = budget.burst
    if burst is None:
        burst = max(20.0, round(6 * budget.rate * copies, 9), budget.head_start or 0.0)
    return replace(
        budget,
        burst=burst,
        head_start=min(1.0, burst) if budget.head_start is None else budget.head_start,
        pending=copies - 1 if budget.pending is None else budget.pending,
    )
