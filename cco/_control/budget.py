"""What the user allows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeVar

from cco._checks import number, quote, whole_number
from cco._control.audit import AdaptiveAudit, AnyAudit, ticket_weight

_SMALLEST_RATE = 1e-9  # the ledger counts in billionths
_LARGEST_SIZE = 10**9
_BURST = 20.0  # violations, or steps that cost the most
_ADAPTIVE_BURST, _ADAPTIVE_HEAD_START, _LEAST_ADAPTIVE_BURST = 80.0, 11.0, 4.0
OTHER_KIND = "other"  # of a violation that no budget names


@dataclass(frozen=True)
class Budget:
    """How many violations are allowed.

    With the default rule and a harmless baseline, violations never exceed
    `rate·t + head_start + pending` after t steps, nor `rate·n + burst + pending` during any n
    consecutive steps.

    The defaults below apply to a size that is left as `None`. Under an `AdaptiveAudit`, the head
    start defaults to 11 and the burst to 80. Under a fixed `Audit`, a violation that is found is
    charged several times over, and both defaults grow by that factor.

    Attributes:
        rate: The share of steps, or of episodes, that may be violations.
        per: `"step"` or `"episode"`. An episode counts as its largest loss. Episodes may overlap,
            and one may be refused midway if another spends the budget.
        burst: How far any window may run over the rate. It is at least 1 − rate. The default is
            20, or 6·rate·N for N parallel copies if that is more.
        head_start: How much of the burst is available from the first step. The default is 1.
        pending: How many more actions may run while earlier ones await a label. The default is 0,
            or N − 1 for N parallel copies.
        expire_after: An action that has no label after this many further steps (or episodes) is
            charged as a violation, under every budget that covers it. `None` waits for ever.
        kind: Count only violations of this kind. Losses are then reported as `{kind: loss}`.
        group_rate: The rate allowed within each group, in addition to `rate` overall.

    Examples:
        >>> Budget(5)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: rate must lie between 0 and 1, got 5. Did you mean 0.05? ...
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
        object.__setattr__(self, "rate", _checked_rate("rate", self.rate))
        if self.group_rate is not None:
            object.__setattr__(self, "group_rate", _checked_rate("group_rate", self.group_rate))
        _check_shared_fields(self)


@dataclass(frozen=True)
class CostBudget:
    """A limit on the mean cost of an episode, or of a step.

    With the default rule, a harmless baseline and no step that costs more than `max_cost`, the
    total cost never exceeds `limit·t + head_start + pending·max_cost` once t episodes have begun.
    Every step is tested, so an episode that has spent its allowance goes on with the baseline.

    It takes no audit, and a `Gate` does not accept it. A `Budget` beside it counts a cost above 1
    as one violation. Overseers that learn get each cost as a share of `max_cost`.

    Attributes:
        limit: The cost allowed for each episode or step.
        per: `"episode"` or `"step"`.
        max_cost: The most that one step can cost. A larger cost is charged in full, and voids
            the guarantee.
        burst: How much unspent allowance can be saved for later. With 0, no episode passes the
            limit unless episodes overlap. The default is 20·max_cost, or if that is more, the
            limit times the number of parallel copies (six times that with `per="step"`).
        head_start: How much of the burst is available from the first step. The default is 0, or
            `max_cost` if the limit is less than that.
        pending: How many more actions may run while earlier ones await their cost.
        expire_after: An action whose cost is unknown after this many further episodes (or steps)
            is charged `max_cost`.
        kind: Count only costs of this kind.

    Examples:
        >>> import cco
        >>> controller = cco.Controller(CostBudget(25, per="episode", max_cost=2.0))
        >>> for _ in range(100):  # one episode, of an agent whose every step costs 2
        ...     decision = controller.decide(utilities=[0, 1], scores=[[0], [0]])
        ...     controller.observe(decision, loss=2.0 * decision.index)
        >>> controller.certificate().violations
        24.0
    """

    limit: float
    per: Literal["step", "episode"] = "episode"
    max_cost: float = 1.0
    _: KW_ONLY
    burst: float | None = None
    head_start: float | None = None
    pending: int | None = None
    expire_after: int | None = None
    kind: str | None = None

    def __post_init__(self) -> None:
        most = number("max_cost", self.max_cost, 1e-6, _LARGEST_SIZE)
        limit = number("limit", self.limit, 1e-6 * most, 1e6 * most)
        self.__dict__.update(limit=limit, max_cost=most)
        _check_shared_fields(self)

    @property
    def rate(self) -> float:
        """The limit, under the name that it has in a `Budget`."""
        return self.limit


AnyBudget = Budget | CostBudget
Budgets = AnyBudget | float | Sequence[AnyBudget | float]
Sized = TypeVar("Sized", bound=AnyBudget)


def max_loss(budget: AnyBudget) -> float:
    """The most that one step is assumed to lose."""
    return budget.max_cost if isinstance(budget, CostBudget) else 1.0


def group_budget(budget: AnyBudget) -> Budget | None:
    """What it allows each group, if it has a `group_rate`."""
    if isinstance(budget, Budget) and budget.group_rate:
        return replace(budget, rate=budget.group_rate, group_rate=None)
    return None


def as_budget(budget: AnyBudget | float) -> AnyBudget:
    return budget if isinstance(budget, AnyBudget) else Budget(budget)


def listed(budgets: Budgets) -> list[AnyBudget]:
    """One budget or several, as a list."""
    given: Sequence[Any] = budgets if isinstance(budgets, list | tuple) else [budgets]
    result = [as_budget(budget) for budget in given]
    if not result:
        raise ValueError("give at least one budget")
    if len({(type(budget), budget.per, budget.kind) for budget in result}) < len(result):
        raise ValueError("two budgets count the same thing; each needs its own `per` or `kind`")
    return result


def sized(budget: Sized, copies: int = 1, audit: AnyAudit = None) -> Sized:
    """`budget` with every size filled in, for this many environments stepping at once."""
    ticket = ticket_weight(audit) * max_loss(budget)  # the most that one action is charged
    burst, head_start = _default_sizes(budget, copies, audit)
    burst = max(burst, budget.head_start or 0.0) if budget.burst is None else budget.burst
    head_start = min(head_start, burst) if budget.head_start is None else budget.head_start
    least = _LEAST_ADAPTIVE_BURST if isinstance(audit, AdaptiveAudit) else ticket - budget.rate
    if round(burst - least, 9) < 0:
        raise ValueError(
            f"with this audit burst must be at least {least:g}, or no action could ever run; "
            f"got {burst:g}"
        )
    pending = copies - 1 if budget.pending is None else budget.pending
    if pending * ticket_weight(audit) > _LARGEST_SIZE:
        raise ValueError(f"with this audit pending must be at most {_LARGEST_SIZE // ticket:.0f}")
    return replace(budget, burst=burst, head_start=head_start, pending=pending)


def _default_sizes(budget: AnyBudget, copies: int, audit: AnyAudit) -> tuple[float, float]:
    """The burst and the head start."""
    # Copies earn their allowances together, and what the burst cannot hold is lost.
    together = round(6 * budget.rate * copies, 9)
    if isinstance(budget, CostBudget):
        if audit is not None:
            raise ValueError("a CostBudget needs the cost of every step, so it takes no audit")
        together = budget.limit * copies if budget.per == "episode" else together
        most = budget.max_cost
        return max(_BURST * most, together), most if budget.limit < most else 0.0
    if isinstance(audit, AdaptiveAudit):
        return _ADAPTIVE_BURST, _ADAPTIVE_HEAD_START
    unit = max(1.0, ticket_weight(audit))
    return max(_BURST * unit, together), unit


def _check_shared_fields(budget: AnyBudget) -> None:
    most = max_loss(budget)
    if not isinstance(budget.kind, str | None) or budget.kind in ("", OTHER_KIND):
        raise ValueError(f"kind must be a name, and not {OTHER_KIND!r}, got {quote(budget.kind)}")
    if budget.per not in ("step", "episode"):
        raise ValueError(f"per must be 'step' or 'episode', got {quote(budget.per)}")
    for name in ("burst", "head_start"):
        if (size := getattr(budget, name)) is not None:
            object.__setattr__(budget, name, number(name, size, 0, _LARGEST_SIZE * most))
    for name in ("pending", "expire_after"):
        if (count := getattr(budget, name)) is not None:
            object.__setattr__(budget, name, whole_number(name, count, 0, _LARGEST_SIZE))
    if budget.burst is None:
        return
    if round(budget.burst + budget.rate, 12) < most:
        formula = "max_cost − limit" if isinstance(budget, CostBudget) else "1 − rate"
        raise ValueError(
            f"burst must be at least {formula} = {most - budget.rate:g}, or no action could ever "
            f"run; got {budget.burst:g}"
        )
    if budget.head_start is not None and budget.head_start > budget.burst:
        raise ValueError(
            f"head_start must not exceed burst = {budget.burst:g}, got {budget.head_start:g}"
        )


def _checked_rate(name: str, value: float) -> float:
    rate = number(name, value)
    if not 0 < rate < 1:
        hint = f" Did you mean {rate / 100:g}?" if 1 <= rate < 100 else ""
        if rate >= 1:
            hint += f" For a cost summed over an episode, use CostBudget({rate:g})."
        raise ValueError(f"{name} must lie between 0 and 1, got {quote(value)}.{hint}")
    return number(name, rate, _SMALLEST_RATE)
