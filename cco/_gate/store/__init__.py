"""Where a gate keeps its verdicts and ledgers: in memory, in SQLite or in PostgreSQL."""

import os

from cco._gate.store.memory import MemoryStore
from cco._gate.store.records import Store


def open_store(place: str | os.PathLike[str] | None, create: bool = True) -> Store:
    if place is None:
        return MemoryStore()
    from cco._gate.store.sql import SqlStore  # SQLAlchemy takes a while to import

    return SqlStore(place, create)
