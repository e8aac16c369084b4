"""The statements that every check runs.

SQLAlchemy takes several times as long to run one as SQLite does. So it writes their SQL once, and
they go straight to SQLite's driver. With PostgreSQL the time goes elsewhere, and it runs them.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from cco._gate.store.database import driver
from cco._gate.store.tables import CHANGING, STATE, VERDICTS, S, V


class Statement:
    def __init__(self, query: Any, columns: Sequence[str] | None = None) -> None:
        """`columns` are those that an update sets."""
        self._query = query
        compiled = query.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=columns)
        self._text = str(compiled)
        self._constants = {name: bound.value for name, bound in compiled.binds.items()}

    def run(self, connection: sa.Connection, **values: Any) -> None:
        self._result(connection, values)

    def first(self, connection: sa.Connection, at: str) -> Sequence[Any] | None:
        rows = self._result(connection, {"at": at}).fetchall()
        return rows[0] if rows else None

    def _result(self, connection: sa.Connection, values: dict[str, Any]) -> Any:
        if connection.dialect.name != "sqlite":
            return connection.execute(self._query, values)
        return driver(connection).execute(self._text, self._constants | values)


_AT = sa.bindparam("at", type_=sa.Text)
_VALUE = sa.select(S.value).where(S.key == _AT)
_NEWEST = sa.select(VERDICTS).order_by(V.number.desc()).limit(1)

GET, GET_AND_LOCK = Statement(_VALUE), Statement(_VALUE.with_for_update())
INSERT = Statement(STATE.insert())
CHANGE = Statement(STATE.update().where(S.key == _AT), ["value"])
DROP = Statement(STATE.delete().where(S.key == _AT))
FIND = Statement(sa.select(VERDICTS).where(V.id == _AT))
LATEST = Statement(_NEWEST.where(V.key == _AT))
LATEST_TRY = Statement(_NEWEST.where(V.retry_key == _AT))
ADD = Statement(VERDICTS.insert())
UPDATE = Statement(VERDICTS.update().where(V.number == sa.bindparam("at")), [*CHANGING, "body"])
