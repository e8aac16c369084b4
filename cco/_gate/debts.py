"""What a period's ledgers take over from those of the period before (G9)."""

from typing import NamedTuple

from cco._checks import Key
from cco._control import kernels
from cco._control.kernels import UNIT, Record
from cco._control.ledgers import Ledgers
from cco._control.rules import DefaultRule


class _Debt(NamedTuple):
    """In violations, with every open ticket as one."""

    overdraft: float  # what is spent beyond the head start
    share: float  # of the head start, the share that is spent
    amount: float  # and how much that is, with what earlier periods still owe


def carry_debts(old: Ledgers, new: Ledgers, group: Key) -> None:
    """Each new ledger follows the old one that counts the same thing, or else the worst off.

    Called again, it corrects what it carried before.
    """
    if group is not None and not (old.has_groups and new.has_groups):
        return
    before = {_counts(old, s): _debt(s, first) for s, first in _with_first_rooms(old, group)}
    overlooked = int(old.array["overlooked"][old.rows_of(group)].max())
    for s, first in _with_first_rooms(new, group):
        _take_on(s, first, before.get(_counts(new, s), max(before.values())))
        s.overlooked = max(s.overlooked, overlooked)  # new settings do not mend the reviewers


def _with_first_rooms(ledgers: Ledgers, group: Key) -> list[tuple[Record, float]]:
    """Each ledger, and the room that it has when it is new and owes nothing."""
    blank = Ledgers(ledgers.budgets, ledgers.audit, DefaultRule())
    rows = zip(ledgers.rows_of(group), blank.rows_of(group), strict=True)
    return [(ledgers.array[row], _room(blank.array[blank_row])) for row, blank_row in rows]


def _counts(ledgers: Ledgers, s: Record) -> tuple[str, str | None]:
    return ledgers.budgets[s.budget].per, ledgers.kinds[s.budget]


def _room(s: Record) -> float:
    return float(max(s.room[s.live :]) if s.adaptive else (s.burst - s.debt - s.reserved) / UNIT)


def _debt(s: Record, first: float) -> _Debt:
    room = _room(s)
    spent, earned = min(max(0.0, first - room), first), max(0.0, room - first)
    still_owed = max(0.0, s.deferred / UNIT - earned)
    return _Debt(max(0.0, -room), spent / first if spent else 0.0, spent + still_owed)


def _take_on(s: Record, first: float, debt: _Debt) -> None:
    withheld = min(first, max(debt.share * first, debt.amount))
    carried = kernels.to_units(withheld + debt.overdraft, UNIT)
    change, s.carried = carried - s.carried, carried
    s.withheld = kernels.to_units(withheld, UNIT)
    s.deferred = kernels.to_units(max(0.0, debt.amount - withheld), UNIT)
    if s.adaptive:
        kernels.add_room(s, -change / UNIT)
    else:
        s.debt = max(0, s.debt + change)
