"""A store's periods. Each has one mode, budgets and audit, and its own ledgers and certificates."""

from dataclasses import replace
from itertools import pairwise

from cco._checks import Key, whole_number
from cco._control import kernels
from cco._control.certificate import Certificate
from cco._control.ledgers import Ledgers
from cco._gate.config import FIXED, LIVE, SHADOW, GateConfig, read_config
from cco._gate.debts import carry_debts
from cco._gate.store.records import StoreHeader, Transaction
from cco._gate.stored_ledgers import StoredLedgers, changing_ledgers

_NO_GUARANTEE = {
    SHADOW: "This is shadow mode: every call ran, and only the losses reported are counted.",
    FIXED: (
        "The threshold is fixed. It keeps the budget on average if the traffic is like the log "
        "that it was calibrated on; nothing enforces it, and only the losses reported are counted."
    ),
}
_SHUT = "Missing labels hold the gate shut."


class OutdatedSettings(ValueError):
    """Another gate has begun a new period on the store."""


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
        raise OutdatedSettings(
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
    header = store.header
    if config.mode == LIVE and find(header, config) is None:
        _drop_if_unused(store)
    if find(header, config) is not None:
        return
    earlier, period = of_mode(header, config.mode), len(header.periods)
    header.periods = [*header.periods, config.saved]
    stored = StoredLedgers(store, period)
    if config.mode != LIVE:
        StoredLedgers(store, period, measuring=True).save()
    elif earlier:
        before = _whole(store, earlier[-1]).ledgers
        for group in before.rows:
            carry_debts(before, stored.ledgers, group)
    stored.save()


def revise_debts(store: Transaction, period: int, group: Key) -> None:
    """After a late label in a period that has ended, carry its debts on as they now stand."""
    later = [at for at in of_mode(store.header, LIVE) if at >= period]
    for earlier, following in pairwise(later if period in later else ()):
        with changing_ledgers(store, earlier) as old, changing_ledgers(store, following) as new:
            for name in {None, group}:
                old.read_group(name)
                new.read_group(name)
                carry_debts(old.ledgers, new.ledgers, name)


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
    ledgers, found = stored.ledgers, []
    periods = of_mode(header, mode)
    for group, row in ledgers.places():
        certificate = replace(ledgers.certificate(row, group), period=periods.index(period) + 1)
        caveats = certificate.caveats
        if mode != LIVE:
            certificate = replace(certificate, guaranteed=False)
            caveats = (_NO_GUARANTEE[mode], *caveats)
        elif period == periods[-1]:
            caveats += _live_caveats(header, ledgers, row)
        found.append(replace(certificate, caveats=caveats))
    return found


def is_shut(certificate: Certificate) -> bool:
    """Whether missing labels close its ledger."""
    return any(caveat.startswith(_SHUT) for caveat in certificate.caveats)


def missing_labels(header: StoreHeader) -> str:
    """What to do about them."""
    if not header.abandoned:
        return "Label them, as with `cco review`."
    return (
        f"Of those that await a label, {header.abandoned} timed out or were withdrawn, so nobody "
        "else will answer them. They come first in `cco review`."
    )


def _live_caveats(header: StoreHeader, ledgers: Ledgers, row: int) -> tuple[str, ...]:
    caveats, blank = [], ledgers.new_episode(0, None).parts[0]
    if kernels.admit(ledgers.array[row], blank)[0] == kernels.WAITING:
        caveats.append(f"{_SHUT} {missing_labels(header)}")
    if outside := header.unguarded:
        caveats.append(f"Shadow or fixed gates have let {outside} writes run outside this budget.")
    return tuple(caveats)


def _whole(store: Transaction, period: int) -> StoredLedgers:
    stored = StoredLedgers(store, period)
    stored.read_overall()
    stored.read_every_group()
    return stored


def _drop_if_unused(store: Transaction) -> None:
    """A period without a call has nothing to certify, and the one before it can go on."""
    header = store.header
    if header.periods and header.periods[-1]["mode"] == LIVE:
        latest = _whole(store, len(header.periods) - 1)
        if not latest.ledgers.array[0].decisions:
            latest.drop()
            header.periods = header.periods[:-1]
