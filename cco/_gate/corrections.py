"""Changes what the ledgers were charged for an audit, when its answer is corrected."""

import numpy as np

from cco._checks import Floats
from cco._control import kernels
from cco._control.kernels import UNIT, Record, Records
from cco._control.ledgers import Ledgers, Loss, Ticket


def note_steps(ledgers: Ledgers, ticket: Ticket) -> None:
    """A closed ticket has the steps at which it was charged, in place of those of its decision."""
    ticket.entries["step"] = ledgers.array["steps"][ticket.entries["ledger"]]


def amend(ledgers: Ledgers, ticket: Ticket, before: Loss, after: Loss) -> None:
    if kernels.EXPIRED in ticket.entries["status"]:  # it was charged in full, whatever its label
        return
    change = np.array(ledgers.by_budget(after)) - np.array(ledgers.by_budget(before))
    _refund(ledgers, ticket, np.maximum(-change, 0.0))
    _charge(ledgers.array, ticket.episode.parts, ticket, np.maximum(change, 0.0))
    for t in ticket.entries:
        s = ledgers.array[t.ledger]
        if change[s.budget] > 0:
            # What the approval freed has been spent since, so the limit no longer had to hold.
            s.overlooked += _is_overdrawn(s)
            t.step = s.steps


def _charge(array: Records, parts: Records, ticket: Ticket, losses: Floats) -> None:
    """As for an audit that holds no reserve."""
    entries = ticket.entries.copy()
    entries["status"] = kernels.DRAWN
    kernels.observe(array, parts, entries, 0.0, losses)


def _refund(ledgers: Ledgers, ticket: Ticket, losses: Floats) -> None:
    """Charging a copy of the ledgers shows how much these losses cost."""
    array, parts = ledgers.array.copy(), ticket.episode.parts
    _charge(array, parts.copy(), ticket, losses)
    for t in ticket.entries:
        s, charged = ledgers.array[t.ledger], array[t.ledger]
        units = int(charged.charged - s.charged)
        s.charged -= units
        parts[t.part].loss = max(0.0, parts[t.part].loss - losses[s.budget])
        # Without the charge, the ledger might have been full, and have banked nothing since.
        earned = int(s.rate * (s.steps - t.step))
        s.debt = max(0, s.debt - max(0, units - earned))
        if s.adaptive:
            back = np.maximum(s.room - charged.room - earned / UNIT, 0.0)
            s.room = np.minimum(s.room + back, s.burst / UNIT)


def _is_overdrawn(s: Record) -> bool:
    if s.adaptive:
        return bool(max(s.room[s.live :]) + s.pending / UNIT < 0)
    return bool(s.debt + s.reserved - s.rate > s.burst + s.pending)
