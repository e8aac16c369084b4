"""Is a confidence signal any good? The protocol of arXiv 2610.18614, with a verdict."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cco._checks import Floats, quote, whole_number
from cco._files import write_bytes
from cco._words import with_interval
from cco.experiments._bootstrap import RESAMPLES
from cco.experiments._diagnose.columns import Wanted
from cco.experiments._diagnose.figures import LABELS, OF_STEPS, OF_TASKS, Findings, Signal, measure
from cco.experiments._diagnose.kernels import COVERAGE
from cco.experiments._diagnose.plot import diagnosis_figure
from cco.experiments._diagnose.signal import read_signal, signal_of
from cco.experiments._diagnose.table_cells import Column
from cco.experiments._diagnose.verdict import judge
from cco.experiments._style import png

FEWEST_DRAWS, MOST_DRAWS = 100, 100_000


@dataclass(frozen=True)
class Diagnosis(Findings):
    """What `diagnose` found. Printing it gives the figures and the verdict.

    An AUROC is the share of pairs, one succeeding and one failing, in which the success has the
    higher score. A tie counts half. A row's depth is its step, counted from 0. A figure that cannot
    be estimated is None.

    Attributes:
        rows: The number of rows used. `episodes` and `tasks` count those likewise.
        blank_confidences: The number of rows left out.
        pooled_auroc: Over all pairs of rows, so long episodes weigh more.
        early_auroc: Over the rows at depths 0 to 2.
        first_step_auroc: Over the rows at depth 0.
        between_task_auroc: Over pairs of episodes, each scored by its task's mean of the episodes'
            mean confidences.
        within_task_auroc: Over pairs of episodes of one task, each scored by its mean confidence.
        within_task_and_step_auroc: Over pairs of rows of one task and depth. Unlike a mean, these
            do not reveal an episode's length.
        beyond_depth_auroc: Over pairs of rows of equal depth.
        beyond_length_auroc: Over pairs of rows of equal depth and episode length.
        depth_auroc: A baseline that scores a row by its depth, in the better direction.
        depth_length_auroc: A baseline that regresses on depth, length and their ratio. No live
            signal knows the length. Both baselines are fitted on all rows, which flatters them.
        ece: The expected calibration error, over ten bins of equal width. It is biased upwards, so
            for a calibrated signal its interval can lie above its value.
        brier: The mean squared error of the confidence.
        success_rate: The share of all rows that succeed.
        top_25_success: The same among the most confident 25%. Rows tied at the cut count in part.
        top_10_success: The same among the most confident 10%.
        aurc: The mean of the failure rates among the most confident 1%, 2%, ... 100% of the rows.
        intervals: Each figure's 95% interval, from a bootstrap over tasks, which assumes that they
            are independent. It needs 10 tasks, and a figure that exists in 97.5% of the draws.
        why_not: The reason for each missing figure or interval.
        faults: Any of saturated, inverted, counts_steps, ranks_tasks and uninformative.
        verdict: The conclusion, in words.
        notes: Remarks on how the table was read.
    """

    _labels: dict[str, str] = field(repr=False, compare=False)  # of the figures worth printing

    def summary(self) -> dict[str, Any]:
        """What `cco diagnose --json` prints: the fields, and the points of both plots."""
        curves = self._curves
        bins = zip(curves.rows, curves.stated, curves.observed.T, strict=True)
        return {name: value for name, value in vars(self).items() if name[0] != "_"} | {
            "reliability": [
                {"rows": int(rows), "confidence": float(stated), **_point("success", observed)}
                for rows, stated, observed in bins
                if rows and self.ece is not None
            ],
            "risk_coverage": [
                {"coverage": float(share), **_point("risk", risk)}
                for share, risk in zip(COVERAGE, curves.risk.T, strict=True)
            ],
        }

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Write the reliability and risk-coverage plots as one PNG."""
        if Path(path).suffix.lower() != ".png":
            raise ValueError(f"the plot is a PNG, so its name must end in .png: {quote(str(path))}")
        write_bytes(Path(path), png(diagnosis_figure, {"Confidence": self}))

    def _cell(self, name: str) -> str:
        return with_interval(getattr(self, name), self.intervals[name], "{:.3f}".format)

    def _gaps(self, names: Iterable[str]) -> list[str]:
        """A sentence for each reason why one of these figures, or its interval, is missing."""
        groups: dict[tuple[str, str], list[str]] = {}
        for name in filter(self.why_not.__contains__, names):
            lack = "Cannot be estimated" if getattr(self, name) is None else "No interval"
            groups.setdefault((lack, self.why_not[name]), []).append(name)
        return [
            f"{lack}{' for ' + ', '.join(group) if len(group) <= 3 else ''}: {reason}."
            for (lack, reason), group in groups.items()
        ]

    def __str__(self) -> str:
        table = [f"{label:40}{self._cell(name)}" for name, label in self._labels.items()]
        return "\n".join([*table, *self._gaps(self._labels), *self.notes, "", self.verdict])


def diagnose(
    table: pd.DataFrame | str | os.PathLike[str],
    *,
    task: str | None = "task",
    episode: str | None = "episode",
    step: str | None = "step",
    confidence: str = "confidence",
    success: str = "success",
    predicted: str | None = None,
    label: str | None = None,
    scale: str = "probability",
    encoding: str | None = None,
    sheet: str | None = None,
    draws: int = RESAMPLES,
    seed: int = 0,
) -> Diagnosis:
    """Check whether a confidence predicts success, or only seems to.

    Only a confidence and an outcome are needed. For `task`, `episode` and `step`, None says that
    there is no such column.

    Args:
        table: A DataFrame with a row for each step, or a file of CSV, TSV, .xlsx or JSON Lines.
        task: The column that names the task.
        episode: The column that names an attempt at the task. Names may repeat across tasks.
        step: The column of step numbers, which count from 0 or 1 in each episode.
        confidence: The column of the signal, where higher means more likely to succeed. Rows where
            it is blank are left out.
        success: The column with the outcome of the whole episode.
        predicted: The column of predictions, in place of `success`. A row succeeds if its
            prediction equals its label.
        label: The column of true labels.
        scale: "probability", "percent", or "score" for any number. A score has no calibration error
            or Brier score.
        encoding: The file's encoding. By default UTF-8, UTF-16 or else Windows-1252.
        sheet: The workbook's sheet. By default, the one that has the columns.
        draws: The number of bootstrap draws, from 100 to 100,000, or 0 for no intervals.
        seed: The seed of the bootstrap.

    Examples:
        >>> table = pd.DataFrame({"confidence": [0.9, 0.4, 0.6, 0.2], "success": [1, 1, 0, 0]})
        >>> found = diagnose(table.assign(task=list("abab"), episode=range(4), step=0))
        >>> found.pooled_auroc, found.within_task_auroc
        (0.75, 1.0)
    """
    wanted = Wanted.of(
        task=task,
        episode=episode,
        step=step,
        confidence=confidence,
        success=success,
        predicted=predicted,
        label=label,
    )
    if isinstance(table, str | os.PathLike):
        signal, notes = read_signal(Path(table), wanted, scale, encoding, sheet)
        return diagnose_signal(signal, notes, draws, seed)
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"table must be a pandas DataFrame or a file, got {quote(table)}")
    columns = {
        role: Column(table.iloc[:, place], str(table.columns[place]), "row")
        for role, place in wanted.choose(list(table.columns), "the table").items()
    }
    if table.empty:
        raise ValueError("the table has no rows")
    return diagnose_signal(*signal_of(columns, wanted, scale), draws, seed)


def diagnose_signal(
    signal: Signal,
    notes: Sequence[str],
    draws: int,
    seed: int,
    tick: Callable[[], object] = lambda: None,
) -> Diagnosis:
    check_bootstrap(draws, seed)
    figures, curves = measure(signal, seed, draws, tick)
    faults, verdict = judge(signal, figures)
    values: dict[str, Any] = {name: figure.value for name, figure in figures.items()}
    hidden = (() if signal.depth.any() else OF_STEPS) + (OF_TASKS if signal.is_flat else ())
    return Diagnosis(
        len(signal.task),
        int(signal.episode.max()) + 1,
        signal.tasks,
        signal.blank_confidences,
        **values,
        intervals={name: figure.interval for name, figure in figures.items()},
        why_not={name: figure.why_not for name, figure in figures.items() if figure.why_not},
        faults=faults,
        verdict=verdict,
        notes=tuple(notes),
        _curves=curves,
        _labels={name: label for name, label in LABELS.items() if name not in hidden},
    )


def check_bootstrap(draws: int, seed: int) -> None:
    whole_number("seed", seed)
    if 0 < whole_number("draws", draws, 0, MOST_DRAWS) < FEWEST_DRAWS:
        raise ValueError(f"a 95% interval needs at least {FEWEST_DRAWS} draws, got {draws}")


def _point(name: str, column: Floats) -> dict[str, Any]:
    value, low, high = column.tolist()
    return {name: value, "interval": (low, high) if np.isfinite(low) else None}
