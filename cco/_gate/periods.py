"""A store's periods. Each has one mode, budgets and audit, and its own ledgers and certificates."""

from collections.abc import Iterator
from dataclasses import replace

from cco._checks import whole_number
from cco._control import kernels
from cco._control.certificate import Certificate
from cco._control.kernels import UNIT, Record
from cco._control.ledgers import Ledgers
from cco._control.rules import DefaultRule
from cco._gate.config import FIXED, LIVE, SHADOW, GateConfig, read_config
from cco._gate.store.records import StoreHeader, Transaction
from cco._gate.stored_ledgers import StoredLedgers

_NO_GUARANTEE = {
    SHADOW: "This is shadow mode: every call ran, and only the losses reported are counted.",
    FIXED: (
        "The threshold is fixed. It keeps the budget on average if the traffic is like the log "
        "that it was calibrated on; nothing enforces it, and only the losses reported are counted."
    ),
}


def of_mode(header: StoreHeader, mode: str) -> list[int]:
    """Their places in the header, oldest first."""
    return [at for at, saved in enumerate(header.periods) if saved["mode"] == mode]


def find(header: StoreHeader, config: GateConfig) -> int | None:
    """The period that has these settings. Of the live ones, only the latest is in force."""
    periods = of_mode(header, config.mode)
    periods = periods[-1:] if config.mode == LIVE else periods
    return next((at for at in periods if header.periods[at] == config.saved), None)


def in_force(header: StoreHeader, config: GateConfig) -> int:
    if (period := find(header, config)) is None:
        latest = read_config(header.periods[of_mode(header, config.mode)[-1]])
        raise ValueError(
            f"another gate has begun a new period on this store, with {latest.difference(config)}. "
            "This one still has the old settings, so restart it with the new ones."
        )
    return period


def latest(header: StoreHeader, config: GateConfig) -> int:
    """The one with these settings, or else the one that has taken its place."""
    period = find(header, config)
    return of_mode(header, config.mode)[-1] if period is None else period


def begin(store: Transaction, config: GateConfig) -> None:
    """A new period, unless one with these settings is in force."""
    header, period, before = store.header, len(store.header.periods), None
    if find(header, config) is not None:
        return
    if config.mode == LIVE and (earlier := of_mode(header, LIVE)):
        before = StoredLedgers(store, earlier[-1])
        before.read_overall()
        before.read_every_group()
        if not before.ledgers.array[0].decisions:  # it has nothing to certify
            before.drop()
            period = earlier[-1]
    header.periods = [*header.periods[:period], config.saved, *header.periods[period + 1 :]]
    stored = StoredLedgers(store, period)
    if before is not None:
        _carry_debts(before.ledgers, stored.ledgers)
    stored.save()
    if config.mode != LIVE:
        StoredLedgers(store, period, measuring=True).save()


def numbered(header: StoreHeader, mode: str, number: int) -> int:
    """Users count the periods of a mode from 1."""
    periods = of_mode(header, mode)
    return periods[whole_number("period", number, 1, len(periods)) - 1]


def certificates(store: Transaction, period: int, groups: bool = True) -> list[Certificate]:
    header = store.header
    mode = header.periods[period]["mode"]
    stored = StoredLedgers(store, period, measuring=mode != LIVE)
    stored.read_overall()
    if groups:
        stored.read_every_group()
    number, found = of_mode(header, mode).index(period) + 1, stored.ledgers.certificates()
    if mode != LIVE:
        return [
            replace(c, period=number, guaranteed=False, caveats=(_NO_GUARANTEE[mode], *c.caveats))
            for c in found
        ]
    is_latest = period == of_mode(header, LIVE)[-1]
    caveats = tuple(_live_caveats(header, stored.ledgers)) if is_latest else ()
    return [replace(c, period=number, caveats=c.caveats + caveats) for c in found]


def missing_labels(header: StoreHeader) -> str:
    """What to do about them."""
    if not header.abandoned:
        return "Label them, as with `cco review`."
    return (
        f"Of those that await a label, {header.abandoned} timed out or were withdrawn, so nobody "
        "else will answer them. They come first in `cco review`."
    )


def _live_caveats(header: StoreHeader, ledgers: Ledgers) -> Iterator[str]:
    part = ledgers.new_episode(0, None).parts[0]
    answers = [kernels.admit(ledgers.array[row], part)[0] for row in ledgers.rows[None]]
    if kernels.WAITING in answers:
        yield f"Missing labels hold the gate shut. {missing_labels(header)}"
    if header.unguarded:
        yield f"Shadow or fixed gates have let {header.unguarded} writes run outside this budget."


def _carry_debts(old: Ledgers, new: Ledgers) -> None:
    """Each new ledger gets only the share of its head start that the old ones had left (G9).

    It follows the old ledger that counts the same thing, or else the one that is worst off.
    """
    fresh = Ledgers(old.budgets, old.audit, DefaultRule())
    for group in old.rows if new.has_groups else [None]:
        debts = {}
        for row, blank in zip(
            old.rows[group], fresh.rows_of(None if group is None else ""), strict=True
        ):
            budget = old.budgets[old.array[row].budget]
            debts[budget.per, budget.kind] = _debt(old.array[row], fresh.array[blank])
        for row in new.rows_of(group) if any(map(any, debts.values())) else ():
            budget = new.budgets[new.array[row].budget]
            _withhold(new.array[row], *debts.get((budget.per, budget.kind), max(debts.values())))


def _room(s: Record) -> float:
    """How much it could be charged now, if every open ticket is a violation."""
    return float(max(s.room[s.live :]) if s.adaptive else (s.burst - s.debt - s.reserved) / UNIT)


def _debt(s: Record, fresh: Record) -> tuple[float, float]:
    """The share of its first room that is spent, and how much is spent beyond that."""
    spent, first = max(0.0, _room(fresh) - _room(s)), max(0.0, _room(fresh))
    return spent / first if spent < first else float(spent > 0), max(0.0, spent - first)


def _withhold(s: Record, share: float, overdraft: float) -> None:
    s.withheld = withheld = kernels.to_units(share * max(0.0, _room(s)), UNIT)
    units = withheld + kernels.to_units(overdraft, UNIT)
    if s.adaptive:
        kernels.add_room(s, -units / UNIT)
    else:
        s.debt += units
