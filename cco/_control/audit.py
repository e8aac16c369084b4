"""Labelling a random sample of the actions, and what that can certify."""

import hashlib
import math
import secrets
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from cco._checks import number, quote, whole_number
from cco._control.kernels import SHARES, STAKES

AuditKind = Literal["ask", "after"]

_RAREST = 1e-4  # so that a ticket's weight fits the ledger's integers


@dataclass(frozen=True)
class AdaptiveAudit:
    """Label a random share of the actions: about a third at first, and about 5% at the least.

    With the stated confidence, the violations that run unreviewed never exceed
    `rate·steps + 30`, whatever the agent and the overseers do. The 30 is the budget's `head_start`
    of 11, plus a margin of 19 for 95% confidence (26 for 99%).

    An audit counts as a violation until it is answered. A budget with `pending=n` leaves room for
    about n more actions meanwhile, and adds n to the limit. Under a budget per episode, every
    violation that is found is charged, so one episode can count more than once.

    Attributes:
        kind: With `"ask"`, a person reviews the action first, and it does not run if it is wrong.
            With `"after"`, it runs and is reviewed later. By default a `Gate` asks, and a
            `Controller` audits afterwards.
        miss: The share of violations that an audit is known to overlook.
        confidence: The chance that the limit holds, at all times at once.
        seed: Makes the draws repeatable, for tests and simulations. An agent that knows the seed
            can dodge the audits.

    Examples:
        >>> import cco
        >>> cco.Controller(0.02, audit=AdaptiveAudit()).certificate().limit
        30.0
    """

    kind: Literal["ask", "after"] | None = None
    _: KW_ONLY
    miss: float = 0.0
    confidence: float = 0.95
    seed: int | None = None

    def __post_init__(self) -> None:
        _check_shared_fields(self)


@dataclass(frozen=True)
class Audit:
    """Label a fixed share of the actions. It takes many thousands of steps to certify the budget.

    A violation that an audit finds is also charged for those that went unseen. The charges keep
    to the budget, but the limit on the true count is far above it at first, so prefer
    `AdaptiveAudit`. The budget's `pending` counts audits.

    Attributes:
        probability: The share of actions that are audited.
        kind: `"ask"` or `"after"`, as for `AdaptiveAudit`.
        miss: The share of violations that an audit is known to overlook.
        confidence: The chance that the limit holds, at all times at once.
        horizon: The number of steps around which the limit is tightest. It is valid at any step.
        seed: Makes the draws repeatable, for tests and simulations.

    Examples:
        >>> Audit(10)
        Traceback (most recent call last):
        ValueError: probability must be between 0.0001 and 1, got 10
    """

    probability: float = 0.1
    kind: Literal["ask", "after"] | None = None
    _: KW_ONLY
    miss: float = 0.0
    confidence: float = 0.95
    horizon: int = 30_000
    seed: int | None = None

    def __post_init__(self) -> None:
        _check_shared_fields(self)
        self.__dict__.update(
            probability=number("probability", self.probability, _RAREST, 1),
            horizon=whole_number("horizon", self.horizon, 1),
        )


AnyAudit = AdaptiveAudit | Audit | None


def _check_shared_fields(audit: AdaptiveAudit | Audit) -> None:
    if audit.kind not in ("ask", "after", None):
        raise ValueError(f"kind must be 'ask' or 'after', got {quote(audit.kind)}")
    audit.__dict__.update(
        miss=number("miss", audit.miss, 0, 0.99),
        confidence=number("confidence", audit.confidence, 0.5, 1 - 1e-12),
        seed=None if audit.seed is None else whole_number("seed", audit.seed),
    )


def checked_audit(audit: AnyAudit, kind: AuditKind) -> AnyAudit:
    """`audit`, of this kind unless it names one."""
    if not isinstance(audit, AnyAudit):
        raise ValueError(
            f"audit must be AdaptiveAudit(), a fixed one such as Audit(0.1), or None, "
            f"got {quote(audit)}"
        )
    return audit and replace(audit, kind=audit.kind or kind)


def draw(audit: AdaptiveAudit | Audit, decision: int) -> float:
    """Uniform in [0, 1). It keeps no state, so that restarts and forks cannot repeat a draw."""
    if audit.seed is None:
        return secrets.randbits(48) / 2**48
    digest = hashlib.blake2b(f"{audit.seed}/{decision}".encode(), digest_size=6)
    return int.from_bytes(digest.digest()) / 2**48


def ticket_weight(audit: AnyAudit) -> float:
    """w: under a fixed audit, the violations that run unreviewed for each that is found."""
    if not isinstance(audit, Audit):
        return 1.0
    unreviewed = 1 - audit.probability if audit.kind == "ask" else 1.0
    return round(unreviewed / (audit.probability * (1 - audit.miss)), 9)


def stake_margins(audit: AdaptiveAudit) -> list[float]:
    """Where each Uⱼ starts (G7)."""
    doubt = 1 - audit.confidence
    return [-math.log(share * doubt) / stake for stake, share in zip(STAKES, SHARES, strict=True)]


def limit_line(audit: AnyAudit, rate: float) -> tuple[float, float]:
    """The slope and offset that turn a limit on the charges into one on the violations."""
    if not isinstance(audit, Audit):
        return 1.0, math.ceil(min(stake_margins(audit))) if audit else 0.0
    if (weight := ticket_weight(audit)) == 0:
        return 0.0, 0.0  # everything is reviewed first
    surprise = -math.log1p(-audit.confidence)  # ln(1/δ)
    steepness = math.sqrt(2 * weight * surprise / (rate * audit.horizon))  # κ
    growth = -math.expm1(-steepness) / weight  # a, after the fact
    if audit.kind == "ask":
        growth = math.log1p(growth)
    return steepness / weight / growth, surprise / growth
