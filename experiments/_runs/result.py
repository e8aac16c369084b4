"""What `cco.run` gives."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from cco import _terminal
from cco._control.certificate import Certificate
from cco.experiments._page import in_notebook
from cco.experiments._runs.runs import Run
from cco.experiments._runs.tables import headline, notes, summary, tables_of

if TYPE_CHECKING:
    import pandas as pd


class RunResult:
    """A finished run. It prints as `cco run` does, and `cco.plot` draws it."""

    def __init__(self, run: Run, history: Callable[[], "pd.DataFrame"]) -> None:
        self._run, self._history = run, history

    @property
    def certificate(self) -> Certificate:
        """The budget at the end of the overseen run."""
        return self._run.certificate

    @property
    def table(self) -> "pd.DataFrame":
        """The figures, with a row for the overseen run and one for each comparison."""
        import pandas as pd  # it takes a while to import

        rows = {name: asdict(metrics) for name, metrics in self._run.metrics.items()}
        unused = ["overrides"] if self._run.counts_cost else ["overrides", "over_limit_rate"]
        return pd.DataFrame.from_dict(rows, orient="index").drop(columns=unused)

    def history(self) -> "pd.DataFrame":
        """The steps of the overseen run, as `Oversight.history` gives them."""
        return self._history()

    def summary(self) -> dict[str, Any]:
        """What `cco run --json` prints."""
        return summary(self._run)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that seeds can run in other processes. The wrapper stays behind."""
        return RunResult, (self._run, self._history().copy)

    def __repr__(self) -> str:
        return _terminal.as_text(self._sentences(), tables_of(self._run))

    def _repr_html_(self) -> str:
        return in_notebook(self._sentences(), tables_of(self._run))

    def _sentences(self) -> list[str]:
        return [headline(self._run), *notes(self._run)]
