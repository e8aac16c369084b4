"""One ledger among several, with its open tickets. The kernels do the arithmetic."""

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from cco._checks import number, whole_number
from cco._control import kernels
from cco._control.audit import Audit, ticket_weight
from cco._control.budget import Budget
from cco._control.certificate import Certificate, certify, under_audit
from cco._control.decision import EpisodeKey
from cco._control.kernels import Records
from cco._control.rules import DefaultRule, Penalty
from cco._control.state import new_state, progress_of, restore_progress
from cco._files import typed

Loss = float | dict[str, float]  # of any kind, or of each kind named


def largest(loss: float | Mapping[str, float]) -> float:
    return float(max([0.0, *loss.values()]) if isinstance(loss, Mapping) else loss)


@dataclass(slots=True)
class Ticket:
    """What is held in reserve for one action, or for all the unlabelled ones of an episode."""

    step: int
    opened: int  # the ledger's step at the time
    units: int
    decisions: list[int]


@dataclass(eq=False)
class Ledger:
    """One budget, overall or for one group."""

    key: str
    budget: Budget  # sized, and with the group's rate
    audit: Audit | None
    group: EpisodeKey
    state: Records
    tickets: dict[int, Ticket] = field(default_factory=dict)  # oldest first
    decisions: int = 0
    known: float = 0.0  # under audits: the loss that is known to have run
    contradicted: bool = False  # whether that was ever over the limit
    approved: float = 0.0  # the loss of actions that a person approved
    overlooked: int = 0  # violations that an audit passed

    def __post_init__(self) -> None:
        self.weight = kernels.to_units(ticket_weight(self.audit))
        # Audits do not show whether an episode has violated before, so each finding is charged.
        self.by_episode = self.budget.per == "episode" and self.audit is None

    @property
    def unlabelled(self) -> int:
        return sum(len(ticket.decisions) for ticket in self.tickets.values())

    def units(self, loss: float) -> int:
        return math.ceil(loss * self.weight)

    def ticket_key(self, step: int, decision: int) -> int:
        return step if self.by_episode else decision

    def ticket_of(self, step: int, decision: int) -> Ticket | None:
        ticket = self.tickets.get(self.ticket_key(step, decision))
        return ticket if ticket and decision in ticket.decisions else None

    def loss_of_kind(self, loss: Loss) -> float:
        if isinstance(loss, dict) and self.budget.kind:
            return loss.get(self.budget.kind, 0.0)
        return largest(loss)  # a bare number may be of any kind

    def certificate(self) -> Certificate:
        per, tickets = self.budget.per, len(self.tickets)
        if self.audit is None:
            result = certify(self.state[0], per, tickets, self.unlabelled)
        else:
            doubts = self.known, self.overlooked, self.contradicted
            charges = certify(self.state[0], per, tickets)
            result = under_audit(charges, self.audit, self.budget.rate, *doubts)
        apart = (
            f"People approved wrong calls (total loss {self.approved:.10g}), which do not count."
        )
        return replace(
            result,
            caveats=result.caveats + (apart,) * bool(self.approved),
            kind=self.budget.kind,
            group=self.group,
            approved_violations=self.approved,
        )

    def saved(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "budget": vars(self.budget),
            "audit": self.audit and vars(self.audit),
            "floor": float(self.state["floor"][0]),
            "state": progress_of(self.state),
            "tickets": [[key, asdict(ticket)] for key, ticket in self.tickets.items()],
        }

    @classmethod
    def read(cls, saved: Any) -> Self:
        budget, audit, blank = _terms(json.dumps([saved[n] for n in ("budget", "audit", "floor")]))
        ledger = cls(str(saved["key"]), budget, audit, saved["group"], blank.copy())
        restore_progress(ledger.state, saved["state"])
        ledger.decisions = whole_number("decisions", saved["decisions"])
        ledger.known = number("known", saved["known"], 0)
        ledger.approved = number("approved", saved["approved"], 0)
        ledger.contradicted = saved["contradicted"] is not False
        ledger.overlooked = whole_number("overlooked", saved["overlooked"])
        for key, fields in saved["tickets"]:
            step, opened, units = (whole_number(n, fields[n]) for n in ("step", "opened", "units"))
            ledger.tickets[key] = Ticket(step, opened, units, list(fields["decisions"]))
        ledger.state["reserved"] = sum(ticket.units for ticket in ledger.tickets.values())
        return ledger


_PLAIN_FIELDS = ("key", "group", "decisions", "known", "contradicted", "approved", "overlooked")


@functools.lru_cache(maxsize=64)
def _terms(text: str) -> tuple[Budget, Audit | None, Records]:
    """Checking the settings takes longer than the rest of a gate's check, and they repeat."""
    budget, audit, floor = json.loads(text)
    budget, audit = typed(Budget, budget), audit and typed(Audit, audit)
    return budget, audit, new_state(budget, DefaultRule(floor), Penalty(), ticket_weight(audit))
