"""A gate's budgets and audit: their default sizes, and the ledgers that they come to."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from cco._control.accounts import Accounts
from cco._control.audit import Audit, ticket_weight
from cco._control.budget import Budget, Budgets, listed, sized
from cco._control.certificate import Certificate
from cco._control.shelf import digest
from cco._files import typed
from cco._gate import held_back
from cco._gate.modes import FIXED, LIVE, SHADOW
from cco._gate.store.records import Transaction

CALLS_IN_FLIGHT = 16

_NO_GUARANTEE = {
    SHADOW: "This is shadow mode: every call ran, and only the losses reported are counted.",
    FIXED: (
        "The threshold is fixed. It keeps the budget on average if the traffic is like the log "
        "that it was calibrated on; nothing enforces it, and only the losses reported are counted."
    ),
}


@dataclass(frozen=True)
class GateConfig:
    mode: str
    budgets: tuple[Budget, ...]
    audit: Audit | None  # without its seed

    @classmethod
    def of(cls, mode: str, budgets: Budgets, audit: Audit | None) -> Self:
        sizes = tuple(_sized_for_gate(budget, audit) for budget in listed(budgets))
        return cls(mode, sizes, audit and replace(audit, seed=None))

    @cached_property
    def deciding(self) -> Accounts:
        """The ledgers that say when to ask. In shadow mode they are a rehearsal."""
        name = LIVE if self.mode == LIVE else f"rehearsal-{digest(self.saved)}"
        return Accounts(name, self.budgets, self.audit)

    @cached_property
    def measuring(self) -> Accounts:
        """Where no ledger holds calls back, these count what really happens."""
        return Accounts(f"{self.mode}-{digest(self.saved)}", self.budgets, None)

    @cached_property
    def saved(self) -> dict[str, Any]:
        return {
            "budgets": [vars(budget) for budget in self.budgets],
            "audit": self.audit and vars(self.audit),
        }

    @classmethod
    def read(cls, mode: str, saved: Any) -> Self:
        budgets = tuple(typed(Budget, budget) for budget in saved["budgets"])
        return cls(mode, budgets, saved["audit"] and typed(Audit, saved["audit"]))

    def certificates(self, store: Transaction, first: bool = False) -> list[Certificate]:
        live = self.mode == LIVE
        accounts = self.deciding if live else self.measuring
        ledgers = accounts.overall(store)[:1] if first else accounts.ledgers(store)
        found = [held_back.certificate(store, ledger) for ledger in ledgers]
        if not live:
            caveat = _NO_GUARANTEE[self.mode]
            return [replace(c, guaranteed=False, caveats=(caveat, *c.caveats)) for c in found]
        if outside := store.header.unguarded:
            caveat = f"Shadow or fixed gates have let {outside} writes run outside this budget."
            return [replace(c, caveats=(*c.caveats, caveat)) for c in found]
        return found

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


def _sized_for_gate(budget: Budget, audit: Audit | None) -> Budget:
    """Room to be useful from the first day, and for calls that overlap.

    One finding of an audit is charged many times over, and would otherwise shut the gate for days.
    """
    ticket = ticket_weight(audit)
    if budget.pending is None:
        share = audit.probability if audit else 1
        budget = replace(budget, pending=math.ceil(round(CALLS_IN_FLIGHT * share, 9)))
    if budget.head_start is None:
        burst = sized(budget, ticket=ticket).burst or 0.0
        budget = replace(budget, head_start=min(burst, 10 * ticket if audit else 4.0))
    return sized(budget, ticket=ticket)
