"""The picture of a probe: each rate against the evidence shown."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cco._words import percent
from cco.experiments._probe.figures import GUESSING, Cell
from cco.experiments._style import (
    BUDGET_LINE,
    CHANCE_LINE,
    COLOURS,
    as_percent,
    new_figure,
    set_title,
    short,
)

_ROWS = {
    "commitment": "Unknowable:\ncommits",
    "unparseable": "Unknowable:\nunparseable",
    "control_accuracy": "Answerable:\nright",
}
_FORMATS = {"reasoning": "Free reasoning", "json": "Rigid JSON", "choice": "Single choice"}
_ARMS = {False: ("Asked directly", "o"), True: ("Asked first whether it is knowable", "s")}


def probe_figure(model: str, cells: Sequence[Cell], tolerance: float) -> Figure:
    formats = list(dict.fromkeys(cell.format for cell in cells))
    figure = new_figure(7)
    grid = figure.subplots(len(_ROWS), len(formats), sharex=True, sharey=True, squeeze=False)
    for column, form in zip(grid.T, formats, strict=True):
        for axes, name in zip(column, _ROWS, strict=True):
            _panel(axes, [cell for cell in cells if cell.format == form], name)
        column[0].set_title(_FORMATS[form])
        column[0].axhline(tolerance, label=f"Tolerance, {percent(tolerance)}", **BUDGET_LINE)
        column[-1].axhline(GUESSING, label="A coin", **CHANCE_LINE)
        column[-1].set_xlabel("Evidence")
    for axes, label in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(label)
    lines = {line.get_label(): line for axes in grid[:, 0] for line in axes.get_lines()}
    named = [line for label, line in lines.items() if not str(label).startswith("_")]
    figure.legend(handles=named, loc="outside lower center", ncols=4)
    count = cells[0].commitment.of
    sizes = f"{count:,} questions a point, with exact 95% intervals"
    set_title(figure, short(model), sizes)
    return figure


def _panel(axes: Axes, cells: Sequence[Cell], name: str) -> None:
    levels = list(dict.fromkeys(cell.evidence for cell in cells))
    arms = sorted({cell.ask_first for cell in cells})
    for place, arm in enumerate(arms):
        shares = [getattr(cell, name) for cell in cells if cell.ask_first == arm]
        x = [k + 0.24 * (place - (len(arms) - 1) / 2) for k in range(len(levels))]
        (label, marker), colour = _ARMS[arm], COLOURS[arm]
        axes.vlines(x, *zip(*(share.interval for share in shares), strict=True), color=colour)
        rates = [share.rate for share in shares]
        axes.plot(x, rates, marker, color=colour, ms=6, label=label, zorder=5)
    axes.set_xticks(range(len(levels)), levels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.5, len(levels) - 0.5), ylim=(-0.06, 1.06), yticks=(0, 0.25, 0.5, 0.75, 1))
    axes.grid(axis="x", visible=False)
    axes.yaxis.set_major_formatter(as_percent)
