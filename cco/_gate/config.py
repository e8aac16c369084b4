"""A gate's mode, budgets and audit, with their default sizes."""

import functools
import json
import math
from dataclasses import dataclass, replace
from typing import Any, Self

from cco._control.audit import AdaptiveAudit, AnyAudit, ticket_weight
from cco._control.budget import AnyBudget, Budget, Budgets, listed, sized
from cco._control.records import read_audit, saved_settings
from cco._files import typed

# The modes in which a verdict can be made. Stores keep these words.
LIVE = "live"  # the ledgers decide
SHADOW = "shadow"  # every call runs, and the gate notes what it would have done
FIXED = "fixed"  # a calibrated threshold decides
WARM_START = "warm start"  # a labelled call from a log, which is only learned from

CALLS_IN_FLIGHT = 16


@dataclass(frozen=True)
class GateConfig:
    mode: str
    budgets: tuple[Budget, ...]
    audit: AnyAudit  # without its seed, which in a store would foretell the draws

    @classmethod
    def of(cls, mode: str, budgets: Budgets, audit: AnyAudit) -> Self:
        sizes = tuple(_sized_for_gate(budget, audit) for budget in listed(budgets))
        return cls(mode, sizes, audit and replace(audit, seed=None))

    @functools.cached_property
    def saved(self) -> dict[str, Any]:
        return {"mode": self.mode, **saved_settings(self.budgets, self.audit)}

    @property
    def has_episodes(self) -> bool:
        return any(budget.per == "episode" for budget in self.budgets)

    def difference(self, other: Self) -> str:
        """The first setting in which they differ."""
        if len(self.budgets) != len(other.budgets):
            return f"{len(self.budgets)} budgets, not {len(other.budgets)}"
        if self.audit != other.audit:
            return f"audit={self.audit}, not {other.audit}"
        return next(
            f"{name}={value!r}, not {getattr(theirs, name)!r}"
            for ours, theirs in zip(self.budgets, other.budgets, strict=True)
            for name, value in vars(ours).items()
            if value != getattr(theirs, name)
        )


def read_config(saved: dict[str, Any]) -> GateConfig:
    return _parsed(json.dumps(saved))


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> GateConfig:
    """Checking the settings takes longer than the rest of a gate's check, and they repeat."""
    saved = json.loads(text)
    audit = read_audit(saved["audit"])
    budgets = (sized(typed(Budget, budget), audit=audit) for budget in saved["budgets"])
    return GateConfig(saved["mode"], tuple(budgets), audit)


def _sized_for_gate(budget: AnyBudget, audit: AnyAudit) -> Budget:
    """Room to be useful from the first day, and for calls that overlap.

    One finding of a fixed audit is charged many times over, and would otherwise shut the gate for
    days. Adaptive audits have that room already.
    """
    if not isinstance(budget, Budget):
        raise ValueError("a gate counts wrong calls, so it takes a Budget and not a CostBudget")
    if isinstance(audit, AdaptiveAudit):
        return sized(budget, audit=audit)
    if budget.pending is None:
        share = audit.probability if audit else 1
        budget = replace(budget, pending=math.ceil(round(CALLS_IN_FLIGHT * share, 9)))
    if budget.head_start is None:
        burst, wanted = sized(budget, audit=audit).burst or 0.0, 10 * ticket_weight(audit)
        budget = replace(budget, head_start=min(burst, wanted if audit else 4.0))
    return sized(budget, audit=audit)
