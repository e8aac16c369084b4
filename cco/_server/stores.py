"""The store that `cco serve` and `cco mcp` open, which other gates may be using."""

from collections.abc import Container, Iterator, Mapping
from contextlib import closing
from pathlib import Path

from cco._control.audit import AnyAudit
from cco._control.budget import Budget
from cco._gate import periods
from cco._gate.config import LIVE, GateConfig, read_config
from cco._gate.store import open_store
from cco._gate.stored_vetoes import Vetoes
from cco._gate.tiers import TierFunction
from cco._server.settings import Settings

PROXY_STORE = "~/.cco/mcp.db"


def is_file(store: str) -> bool:
    return "://" not in store


def in_force(store: str) -> GateConfig | None:
    """The budgets and audit of its live gates, if it has had any."""
    if _is_new(store):
        return None
    with closing(open_store(store)) as opened, opened.transaction(write=False) as transaction:
        header = transaction.header
    live = periods.of_mode(header, LIVE)
    return read_config(header.periods[live[-1]]) if live else None


def continued(
    store: str, budgets: list[Budget], audit: AnyAudit, stated: Container[str]
) -> tuple[list[Budget], AnyAudit]:
    """The store's own, in place of any that the user has not `stated`.

    A default would begin a new period, which stops the store's other gates and may be looser.
    """
    if (theirs := in_force(store)) is None:
        return budgets, audit
    audit = audit if "audit" in stated else theirs.audit
    if "budget" in stated:
        return budgets, audit
    if audit == theirs.audit:
        return list(theirs.budgets), audit
    # Their other fields were sized for the earlier audit.
    return [
        Budget(one.rate, one.per, kind=one.kind, group_rate=one.group_rate)
        for one in theirs.budgets
    ], audit


def tiers_for(settings: Settings) -> Mapping[str, str | TierFunction]:
    """The user's tiers, or else the store's vetoes."""
    if "tiers" in settings.model_fields_set:
        return settings.tiers
    return _vetoes(settings.store).tiers()


def describe_tiers(settings: Settings) -> Iterator[str]:
    """What `tiers_for` gives. Call this before a gate opens, and replaces the store's vetoes."""
    stored = _vetoes(settings.store)
    if "tiers" in settings.model_fields_set:
        yield f"Tiers: {_listed(settings.tiers) or 'none'}."
        dropped = {key: tier for key, tier in stored.rules.items() if key not in settings.tiers}
        if lost := _listed(dict.fromkeys(stored.functions, "a function") | dropped):
            yield f"These tiers of the store's last gate do not apply here: {lost}."
        return
    if stored.rules:
        yield f"Tiers, taken from the store: {_listed(stored.rules)}."
    if stored.functions:
        yield (
            f"Calls to {', '.join(map(repr, stored.functions))} are denied, because their tier "
            "came from a Python function, which the store cannot keep. Reviewing still works. "
            "To check these calls, give all the tiers as flags or in --config."
        )
    if not stored.tiers():
        yield "Tiers: none. No rule denies a call, or always asks about one."


def _listed(tiers: Mapping[str, str]) -> str:
    return ", ".join(f"{pattern!r} is {tier}" for pattern, tier in tiers.items())


def _vetoes(store: str) -> Vetoes:
    if _is_new(store):
        return Vetoes.among(None)
    with closing(open_store(store)) as opened, opened.transaction(write=False) as transaction:
        return Vetoes.read(transaction)


def _is_new(store: str) -> bool:
    return is_file(store) and not Path(store).expanduser().is_file()
