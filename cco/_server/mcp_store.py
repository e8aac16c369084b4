"""The proxy's store, which other proxies and `cco serve` may share."""

import re
import shlex
import socket
from collections.abc import Sequence
from pathlib import Path

from cco._control.audit import AnyAudit
from cco._control.budget import Budget
from cco._digest import digest
from cco._gate import periods
from cco._gate.config import LIVE, GateConfig, read_config
from cco._gate.store import open_store

DEFAULT_STORE = "~/.cco/mcp.db"

_OWNER_ONLY = 0o700


def is_file(store: str) -> bool:
    return "://" not in store


def located(store: str | None) -> str:
    """A client starts the proxy in a folder of its own choice, and with no shell to expand `~`."""
    if store is None:
        Path(store := DEFAULT_STORE).expanduser().parent.mkdir(_OWNER_ONLY, exist_ok=True)
    return str(Path(store).expanduser().absolute()) if store and is_file(store) else store


def own_files(store: str) -> list[Path]:
    """Its file, and its folder if that is ours alone."""
    if not is_file(store):
        return []
    file = Path(store)
    return [file, file.parent] if file.parent.name == Path(DEFAULT_STORE).parent.name else [file]


def review_command(store: str) -> str:
    """A URL may hold a password."""
    return f"cco review {shlex.quote(store) if is_file(store) else 'STORE_URL'}"


def episode_for(command: Sequence[str]) -> str:
    """The same at each start. The arguments may hold a password, so only the program is named."""
    program = re.sub(r"[^\w.-]", "_", Path(command[0]).name)[:40]
    return f"{program}-{digest(socket.gethostname(), str(Path.home()), list(command))[:8]}"


def agreed(
    store: str, budgets: Sequence[Budget], audit: AnyAudit, stated: set[str]
) -> tuple[Sequence[Budget], AnyAudit]:
    """The settings in force in the store, since any others would stop the gates that use it.

    `stated` has "budget" and "audit" if the user gave them. Those must then be the store's.
    """
    opened = open_store(store)
    try:
        with opened.transaction(write=False) as transaction:
            header = transaction.header
    finally:
        opened.close()
    if not (live := periods.of_mode(header, LIVE)):
        return budgets, audit
    theirs = read_config(header.periods[live[-1]])
    budgets = budgets if "budget" in stated else theirs.budgets
    audit = audit if "audit" in stated else theirs.audit
    ours = GateConfig.of(LIVE, list(budgets), audit)
    if ours.saved != theirs.saved:
        raise ValueError(
            f"the store has {theirs.difference(ours)}, and other gates may be using it. Give this "
            "server a --store of its own, or change the setting for all with --new-period"
        )
    return budgets, audit
