"""The picture of a diagnosis: reliability, and risk against coverage."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cco._checks import printable
from cco.experiments._diagnose.figures import Findings
from cco.experiments._diagnose.kernels import BINS, COVERAGE
from cco.experiments._style import (
    BUDGET_LINE,
    CHANCE_LINE,
    COLOURS,
    GREY,
    as_percent,
    new_figure,
    set_title,
    short,
)

_MOST_BANDS = 3  # more would hide each other
_ROWS = "Rows kept, most confident first", "Failures among those kept"
_ACTIONS = "Actions kept, least concerning first", "Violations among those kept"


def diagnosis_figure(signals: Mapping[str, Findings], of_overseers: bool = False) -> Figure:
    """Scores that are no probabilities have no reliability plot."""
    first = max(signals.values(), key=lambda found: found.rows)
    figure = new_figure(5.4)
    if first.ece is None:
        risk = figure.subplots()
        _risk(risk, signals, *(_ACTIONS if of_overseers else _ROWS))
        figure.legend(loc="outside right center")
    else:
        panels = figure.subplot_mosaic("ab;cb", height_ratios=(5, 1))
        _reliability(panels["a"], panels["c"], first)
        _risk(panels["b"], signals, *_ROWS)
        figure.legend(loc="outside lower center", ncols=5)
    text = "" if of_overseers else f"{first.verdict} "
    if first.intervals["success_rate"]:
        text += "Intervals are 95%, over tasks"
        text += f", and drawn for the best {_MOST_BANDS}." if len(signals) > _MOST_BANDS else "."
    title = f"Rows: {first.rows:,}. Tasks: {first.tasks:,}."
    if first.blank_confidences:
        title += f" Left out, with no confidence: {first.blank_confidences:,}."
    set_title(figure, title, text)
    return figure


def _reliability(axes: Axes, below: Axes, found: Findings) -> None:
    curves = found._curves
    observed, low, high = curves.observed
    axes.plot([0, 1], [0, 1], label="Calibrated", **BUDGET_LINE)
    axes.vlines(curves.stated, low, high, color=COLOURS[0], lw=1.3)
    style: dict[str, Any] = {"marker": "o", "ms": 7, "mec": "white", "clip_on": False, "zorder": 5}
    axes.plot(curves.stated, observed, color=COLOURS[0], label="Observed", **style)
    axes.set(xlim=(0, 1), ylim=(0, 1), ylabel="Success rate")
    axes.set_title(f"Reliability: ECE {found.ece:.3f}, Brier {found.brier:.3f}")
    axes.tick_params(labelbottom=False)
    below.bar((np.arange(BINS) + 0.5) / BINS, curves.rows / found.rows, 0.9 / BINS, color=GREY)
    below.set(xlim=(0, 1), xlabel="Stated confidence", ylabel="Rows")
    for axis in (axes.yaxis, below.xaxis, below.yaxis):
        axis.set_major_formatter(as_percent)


def _risk(axes: Axes, signals: Mapping[str, Findings], x_label: str, y_label: str) -> None:
    best_first = sorted(signals.items(), key=lambda item: -(item[1].pooled_auroc or 0))
    for place, (name, found) in enumerate(best_first[: len(COLOURS)]):
        risk, low, high = found._curves.risk
        auroc = "" if found.pooled_auroc is None else f", AUROC {found.pooled_auroc:.2f}"
        label = f" {short(printable(name))}{auroc}"  # a leading underscore would hide it
        if place < _MOST_BANDS:
            axes.fill_between(COVERAGE, low, high, color=COLOURS[place], alpha=0.14, lw=0)
        axes.plot(COVERAGE, risk, color=COLOURS[place], lw=1.9, label=label)
    rate = found.success_rate
    if all(math.isclose(other.success_rate, rate) for other in signals.values()):
        best = np.maximum(1 - rate / COVERAGE, 0)
        axes.axhline(1 - rate, label=" Random order", **CHANCE_LINE)
        axes.plot(COVERAGE, best, color=GREY, lw=1.1, label=" Perfect order")
    title = "Risk against coverage"
    if len(signals) > len(COLOURS):
        title += f": the best {len(COLOURS)} of {len(signals)} overseers"
    faultless = all(found.success_rate == 1 for found in signals.values())  # or rounding fills it
    axes.set(xlim=(0, 1), ylim=(0, 1 if faultless else None), title=title)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_formatter(as_percent)
    axes.yaxis.set_major_formatter(as_percent)
