"""Ledgers, episodes and tickets as a controller's file and a gate's store keep them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, create_model

from cco._checks import Key
from cco._control import kernels
from cco._control.audit import AdaptiveAudit, AnyAudit, Audit
from cco._control.budget import AnyBudget, Budget, CostBudget
from cco._control.kernels import STAKES, Records
from cco._control.ledgers import Episode, Ledgers, Ticket
from cco._files import typed

Count = Annotated[int, Field(ge=0, le=2**62)]
Progress = dict[str, Any]

_PER_STAKE = Annotated[list[FiniteFloat], Field(min_length=len(STAKES), max_length=len(STAKES))]
_STAKE = Annotated[int, Field(ge=0, lt=len(STAKES))]
_SPECIAL: dict[str, Any] = {
    **dict.fromkeys(
        ("known", "approved", "loss", "share", "usual_gain"), Annotated[FiniteFloat, Field(ge=0)]
    ),
    "log_price": Annotated[float, Field(ge=-100, le=100)],
    "room": _PER_STAKE,
    "held": _PER_STAKE,
    "live": _STAKE,
    "stake": _STAKE,
    "status": Annotated[int, Field(ge=kernels.BASELINE, le=kernels.EXPIRED)],
    "probability": Annotated[float, Field(gt=0, le=1)],
}


class Stored(BaseModel):
    """No value is converted from another type, and none that was lost gets a default."""

    model_config = ConfigDict(strict=True, frozen=True)


class Fields:
    """The fields of a kernel's records that change, as one dictionary for each record."""

    def __init__(self, record: np.dtype[Any], fields: Sequence[tuple[Any, ...]]) -> None:
        self.names = [name for name, *_ in fields]
        self._view = record[self.names]
        self._arrays = [name for name in self.names if record[name].shape]
        usual = {"i8": Count, "f8": FiniteFloat}
        types: dict[str, Any] = {
            name: (_SPECIAL.get(name, usual[code]), ...) for name, code, *_ in fields
        }
        self._model = create_model("Progress", __base__=Stored, **types)

    def save(self, records: Records) -> list[Progress]:
        rows = [
            dict(zip(self.names, row, strict=True)) for row in records.view(self._view).tolist()
        ]
        return [row | {name: row[name].tolist() for name in self._arrays} for row in rows]

    def restore(self, records: Records, saved: list[Progress]) -> None:
        if len(saved) != len(records):
            raise ValueError(f"there are {len(saved)} entries for {len(records)} ledgers")
        checked = map(self._model.model_validate, saved)
        records.view(self._view)[:] = [tuple(vars(one).values()) for one in checked]


LEDGER = Fields(kernels.LEDGER, [*kernels.LEDGER_PROGRESS, *kernels.STAKE_PROGRESS])
ENTRY = Fields(kernels.ENTRY, kernels.ENTRY_PROGRESS)
PART = Fields(kernels.PART, kernels.PART_PROGRESS)
PRICE = Fields(kernels.LEDGER, kernels.PRICE_PROGRESS)
RULE = Fields(kernels.RULE, kernels.RULE_PROGRESS)


class SavedGroup(Stored):
    """The ledgers of one group, or with `None`, the overall ones."""

    group: Key
    ledgers: list[Progress]

    @classmethod
    def of(cls, ledgers: Ledgers, group: Key) -> Self:
        rows = ledgers.rows[group]
        return cls(group=group, ledgers=LEDGER.save(ledgers.array[rows.start : rows.stop]))

    def restore(self, ledgers: Ledgers) -> None:
        rows = ledgers.rows_of(self.group)
        LEDGER.restore(ledgers.array[rows.start : rows.stop], self.ledgers)


class SavedEpisode(Stored):
    id: Count
    groups: Annotated[list[Key], Field(min_length=1)]
    parts: list[Progress]

    @classmethod
    def of(cls, episode: Episode) -> Self:
        return cls(id=episode.id, groups=[*episode.groups], parts=PART.save(episode.parts))

    def restore(self, ledgers: Ledgers) -> Episode:
        episode = ledgers.new_episode(self.id, self.groups[0])
        for group in self.groups[1:]:
            ledgers.add_to_episode(episode, group)
        PART.restore(episode.parts, self.parts)
        return episode


class SavedTicket(Stored):
    id: Count
    group: Key
    episode: Count
    entries: list[Progress]

    @classmethod
    def of(cls, ticket: Ticket) -> Self:
        entries = ENTRY.save(ticket.entries)
        return cls(id=ticket.id, group=ticket.group, episode=ticket.episode.id, entries=entries)

    def restore(self, ledgers: Ledgers, episode: Episode | None) -> Ticket:
        """An episode that is not kept has ended, and owes nothing."""
        if episode is None:
            episode = ledgers.new_episode(self.episode, self.group)
            episode.parts["ended"] = episode.parts["concluded"] = True
        ticket = ledgers.ticket_in(episode, self.id, self.group)
        ENTRY.restore(ticket.entries, self.entries)
        return ticket


def saved_settings(budgets: Sequence[AnyBudget], audit: AnyAudit) -> dict[str, Any]:
    return {"budgets": [asdict(budget) for budget in budgets], "audit": saved_audit(audit)}


def saved_audit(audit: AnyAudit) -> dict[str, Any] | None:
    """An adaptive one has no probability and no horizon."""
    return None if audit is None else {"probability": None, "horizon": None, **asdict(audit)}


def read_budget(saved: dict[str, Any]) -> AnyBudget:
    return typed(CostBudget, saved) if "max_cost" in saved else typed(Budget, saved)


def read_audit(saved: dict[str, Any] | None) -> AnyAudit:
    if saved is None:
        return None
    return typed(AdaptiveAudit, saved) if saved["probability"] is None else typed(Audit, saved)
