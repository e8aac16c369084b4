"""The picture of a replay: wrong writes let through against reviews, and the lift."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cco._checks import Floats
from cco._control.budget import Budget
from cco._words import percent
from cco.experiments._bootstrap import Estimate
from cco.experiments._gate.figures import CAUGHT, GRID
from cco.experiments._gate.findings import CUT_OFF, Findings
from cco.experiments._style import (
    BUDGET_LINE,
    CHANCE_LINE,
    COLOURS,
    LIMIT,
    as_percent,
    new_figure,
    png,
    set_title,
)

_ENDS: dict[str, Any] = {"ls": "", "color": COLOURS[7], "clip_on": False, "zorder": 6}


def tradeoff_png(found: Findings, budget: Budget) -> bytes:
    return png(lambda: tradeoff_figure(found, budget))


def tradeoff_figure(found: Findings, budget: Budget) -> Figure:
    figure = new_figure(5.9)
    through, lift = figure.subplots(1, 2, width_ratios=(5, 4))
    share = found.wrong / found.writes

    points = [("Gate, replayed", found.gate, "o", LIMIT)]
    points.append(("Rate limiter", found.limiter, "p", COLOURS[5]))
    curves = [("Untrained panel, any threshold", found.untrained, COLOURS[0], "-")]
    if found.fit:
        curves.append(("Fitted panel, cross-validated", found.fit.ranking, COLOURS[2], "-."))
        if found.fit.threshold:
            points.append(("Calibrated, cross-validated", found.fit.threshold, "v", COLOURS[6]))
    points.append((f"Fixed cut-off at risk {CUT_OFF:g}", found.cut_off, "D", COLOURS[3]))
    curves.append(("Depth alone", found.depth, COLOURS[1], "--"))

    for name, policy, marker, colour in points:
        _marker(through, policy.ask_rate, policy.let_through, colour, marker=marker, label=name)
    for name, ranking, colour, dashes in curves:
        if ranking.let_through is not None and ranking.lift is not None:
            _curve(through, GRID, ranking.let_through, colour, ls=dashes, label=name)
            _curve(lift, CAUGHT, ranking.lift, colour, ls=dashes)
    through.plot([0, 1], [share, 0], label="Asking at random", **CHANCE_LINE)
    through.plot([0], [share], marker="^", ms=13, label="Never asking", **_ENDS)
    through.plot([1], [0], marker="s", ms=8, label="Always asking", **_ENDS)
    if budget.per == "step":
        through.axhline(budget.rate, label=f"Budget, {percent(budget.rate)}", **BUDGET_LINE)
    through.set(xlim=(0, 1), ylim=(0, None), title="Wrong writes against reviews")
    through.set_xlabel("Reviews, share of all writes")
    through.set_ylabel("Wrong writes let through, share of all writes")
    through.yaxis.set_major_formatter(as_percent)

    lift.axhline(1, **CHANCE_LINE)
    for _, policy, marker, colour in points:
        if policy.lift.value is not None:
            caught = 1 - (policy.let_through.value or 0.0) / share
            _marker(lift, Estimate(caught), policy.lift, colour, marker=marker)
    lift.set(xlim=(0, 1), ylim=(0, None), title="Lift: 1 is no better than always asking")
    lift.set_xlabel("Wrong writes caught, share of all wrong writes")
    lift.set_ylabel("Caught per review, relative to always asking")
    for axes in (through, lift):
        axes.xaxis.set_major_formatter(as_percent)

    figure.legend(loc="outside lower center", ncols=4)
    set_title(figure, f"{found.writes:,} writes, {found.wrong:,} of them wrong", _basis(found))
    return figure


def _basis(found: Findings) -> str:
    if found.gate.ask_rate.interval is None:
        return "There are too few groups for intervals."
    return f"Bands and bars are 95% intervals over {found.groups:,} groups."


def _curve(axes: Axes, x: Floats, rows: Floats, colour: str, **style: Any) -> None:
    axes.fill_between(x, rows[1], rows[2], color=colour, alpha=0.14, lw=0)
    axes.plot(x, rows[0], color=colour, lw=1.9, **style)


def _marker(axes: Axes, x: Estimate, y: Estimate, colour: str, **style: Any) -> None:
    if x.value is None or y.value is None:
        return
    if x.interval:
        axes.plot(x.interval, [y.value] * 2, color=colour, lw=1.3, zorder=7)
    if y.interval:
        axes.plot([x.value] * 2, y.interval, color=colour, lw=1.3, zorder=7)
    style |= {"ls": "", "ms": 8, "mec": "white", "clip_on": False, "zorder": 8 + (colour == LIMIT)}
    axes.plot([x.value], [y.value], color=colour, **style)
