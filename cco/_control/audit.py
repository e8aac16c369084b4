"""Labelling a random sample of the actions, and what that can certify."""

import hashlib
import math
import secrets
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from cco._checks import number, quote, whole_number

AuditKind = Literal["ask", "after"]

_RAREST = 1e-4  # so that a ticket's weight fits the ledger's integers


@dataclass(frozen=True)
class Audit:
    """Label only a random share of the actions. The limit then holds with high probability.

    Each audit is drawn after the action is chosen, and a violation that it finds is charged for
    those that went unseen. The agent must not be able to foresee the draw.

    Attributes:
        probability: The share of actions that are audited.
        kind: `"ask"`: a person reviews the action first, and it does not run if it is wrong.
            `"after"`: it runs, and is reviewed later. Unless told, a `Gate` asks and a
            `Controller` audits afterwards.
        miss: The share of violations that an audit is known to overlook.
        confidence: The chance that the limit holds, at all times at once.
        horizon: The number of steps around which the limit is tightest. It is valid at any.
        seed: Makes the draws repeatable, and so foreseeable: for tests and simulations.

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
        if self.kind not in ("ask", "after", None):
            raise ValueError(f"kind must be 'ask' or 'after', got {quote(self.kind)}")
        self.__dict__.update(
            probability=number("probability", self.probability, _RAREST, 1),
            miss=number("miss", self.miss, 0, 0.99),
            confidence=number("confidence", self.confidence, 0.5, 1 - 1e-12),
            horizon=whole_number("horizon", self.horizon, 1),
            seed=None if self.seed is None else whole_number("seed", self.seed),
        )


def settled(audit: Audit | None, kind: AuditKind) -> Audit | None:
    """`audit`, checked, and of this kind unless it names one."""
    if not isinstance(audit, Audit | None):
        raise ValueError(f"audit must be an Audit, such as Audit(0.1), or None, got {quote(audit)}")
    return audit and replace(audit, kind=audit.kind or kind)


def drawn(audit: Audit, decision: int) -> bool:
    """Whether to audit. It keeps no state, so that restarts and forks cannot repeat a draw."""
    if audit.seed is None:
        bits = secrets.randbits(48)
    else:
        digest = hashlib.blake2b(f"{audit.seed}/{decision}".encode(), digest_size=6)
        bits = int.from_bytes(digest.digest())
    return bits < audit.probability * 2**48


def share_that_runs(audit: Audit | None) -> float:
    """Of the actions chosen, the share that runs without a review."""
    return 1 - audit.probability if audit and audit.kind == "ask" else 1.0


def ticket_weight(audit: Audit | None) -> float:
    """w: the violations that run unreviewed for each that is found."""
    if audit is None:
        return 1.0
    return round(share_that_runs(audit) / (audit.probability * (1 - audit.miss)), 9)


def certified_limit(audit: Audit, rate: float, charges: float) -> float:
    """The most violations that can have run, if the charges stay within `charges` (G4)."""
    if (weight := ticket_weight(audit)) == 0:
        return 0.0  # everything is reviewed first
    surprise = -math.log1p(-audit.confidence)  # ln(1/δ)
    steepness = math.sqrt(2 * weight * surprise / (rate * audit.horizon))  # κ
    growth = -math.expm1(-steepness) / weight  # a, after the fact
    if audit.kind == "ask":
        growth = math.log1p(growth)
    return (steepness * charges / weight + surprise) / growth
