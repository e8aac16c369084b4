"""The store that `cco serve` and `cco mcp` open, which other gates may be using."""

from collections.abc import Container
from contextlib import closing
from pathlib import Path

from cco._control.audit import AnyAudit
from cco._control.budget import Budget
from cco._gate import periods
from cco._gate.config import LIVE, GateConfig, read_config
from cco._gate.store import open_store

PROXY_STORE = "~/.cco/mcp.db"


def is_file(store: str) -> bool:
    return "://" not in store


def in_force(store: str) -> GateConfig | None:
    """The budgets and audit of its live gates, if it has had any."""
    if is_file(store) and not Path(store).expanduser().is_file():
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
