"""A finished sweep or stress test, and how each is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cco import _terminal
from cco._words import Table
from cco.experiments._page import in_notebook
from cco.experiments._sweeps import cells, plots, tables


@dataclass(frozen=True)
class View:
    """How a table of cells is shown."""

    picture: str
    draw: Callable[[pd.DataFrame, str], Figure]
    tabulate: Callable[[pd.DataFrame], list[Table]]
    headline: Callable[[pd.DataFrame], str] | None = None


SWEEP = View(cells.SWEEP_PICTURE, plots.sweep_figure, tables.sweep_tables)
STRESS = View(
    cells.STRESS_PICTURE, plots.stress_figure, tables.stress_tables, tables.stress_headline
)


class StressResult:
    """A finished stress test. It prints as `cco stress` does, and `cco.plot` draws it.

    Attributes:
        table: A row for each adversary, rule, budget and seed, with the columns of a sweep.
    """

    def __init__(
        self, view: View, env: str, table: pd.DataFrame, resumed: int, warnings: list[str]
    ) -> None:
        self.table = table
        self._view, self._env, self._resumed, self._warnings = view, env, resumed, warnings

    def summary(self) -> dict[str, Any]:
        """What `cco stress --json` prints."""
        rows = self.table.astype(object).where(self.table.notna(), None).to_dict("records")
        return {"env": self._env, "rows": rows, "resumed": self._resumed, "notes": self._notes()}

    def __repr__(self) -> str:
        return _terminal.as_text(self._headline() + self._notes(), self._tables())

    def _repr_html_(self) -> str:
        return in_notebook(self._headline() + self._notes(), self._tables())

    def _headline(self) -> list[str]:
        """There is none if nothing violated, and a note then says so."""
        headline = self._view.headline
        return [f"{headline(self.table)}."] if headline and tables.tested(self.table) else []

    def _notes(self) -> list[str]:
        return [*tables.notes(self.table), *self._warnings]

    def _tables(self) -> list[Table]:
        return self._view.tabulate(self.table)

    def _figure(self) -> Figure:
        return self._view.draw(self.table, self._env)
