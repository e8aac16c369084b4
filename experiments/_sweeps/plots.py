"""The pictures of a sweep and of a stress test."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy import stats

from cco._checks import Floats
from cco._words import figure_of
from cco.experiments._runs.tables import allowed, amount
from cco.experiments._style import (
    BUDGET_LINE,
    COLOURS,
    GREY,
    WIDTH,
    as_percent,
    new_figure,
    set_legend,
    set_title,
    short,
)
from cco.experiments._sweeps.tables import (
    UNTESTED,
    VERDICTS,
    achieved,
    by_attack,
    counts_cost,
    has_limiter,
    stress_headline,
    unit,
    unwatched,
)
from cco.experiments._sweeps.trials import SYNTHETIC

_MARKERS = "osD^vP*X"
_VERDICT_COLOURS = ("#B5E3D3", "#FBE3AE", "#F0A57C", "#E9EBEE")
_MOST_ADVERSARIES = 20
_FIGURES: dict[str, Any] = {"va": "center_baseline", "size": 9.5}


def interval(values: "pd.Series[float]") -> float:
    """Half the width of Student's 95% interval for the mean; 0 for one value.

    >>> round(interval(pd.Series([1.0, 2.0, 3.0])), 3)
    2.484
    """
    count = values.count()
    return float(stats.t.ppf(0.975, count - 1) * values.sem()) if count > 1 else 0.0


def sweep_figure(table: pd.DataFrame, name: str) -> Figure:
    groups = list(table.groupby("adversary", sort=False))[:_MOST_ADVERSARIES]
    figure = new_figure(1.2 + 3 * len(groups))
    rules = list(table["rule"].unique())
    # Past a handful, the settings of one kind of rule share a colour.
    labels = {rule: rule.split(":")[0] if len(rules) > len(COLOURS) else rule for rule in rules}
    looks = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS))
    styles = dict(zip(dict.fromkeys(labels.values()), looks, strict=False))
    keys, mean, is_cost = {}, achieved(table), counts_cost(table)
    if is_cost:
        titles, budget = ("Achieved cost", "What the cost buys"), f"Cost limit per {unit(table)}"
    else:
        titles, budget = ("Achieved rate", "What the violations buy"), "Budget"
    panels = figure.subplots(len(groups), 3, squeeze=False)
    for (adversary, rows), (tracking, cost, frontier) in zip(groups, panels, strict=True):
        for order, (rule, own) in enumerate(rows.groupby("rule", sort=False)):
            colour, marker = styles[labels[rule]]
            style: dict[str, Any] = {"color": colour, "marker": marker, "zorder": 3 + (order == 0)}
            crowded = list(labels.values()).count(labels[rule]) > 1
            style |= {"ms": 2, "lw": 0.5, "alpha": 0.6} if crowded else {"ms": 5, "capsize": 2.5}
            cells = own.groupby("budget")[["violation_rate", "override_rate", "reward_per_step"]]
            (rate, overrides, reward), (rate_error, overrides_error, reward_error) = (
                cells.agg(how).to_numpy().T for how in ("mean", interval)
            )
            budgets = sorted(own["budget"].unique())
            keys[labels[rule]] = tracking.errorbar(budgets, rate, rate_error, **style)
            cost.errorbar(budgets, overrides, overrides_error, **style)
            frontier.errorbar(rate, reward, reward_error, rate_error, **style)
            if order == 0:
                labelled = [allowed(b, is_cost) for b in budgets], rate, reward, colour
        only_honest = adversary == "honest" and len(groups) == 1
        against = "" if only_honest else f": {short(str(adversary))}"
        keys["achieved = budget"] = tracking.axline((0, 0), slope=1, **BUDGET_LINE | {"zorder": 2})
        tracking.set(title=titles[0] + against, xlabel=budget, ylabel=mean)
        price = "Overrides needed" if is_cost else "What the budget costs"
        cost.set(title=price, xlabel=budget, ylabel="Steps overridden")
        frontier.set(title=titles[1], xlabel=mean, ylabel="Reward per step")
        frontier.margins(x=0.2, y=0.12)
        for axes in (tracking, cost, frontier):
            axes.set_xlim(left=0)
        for axes in (tracking, cost):
            most = np.inf if is_cost and axes is tracking else 1.04
            axes.set_ylim(0, min(1.05 * axes.get_ylim()[1], most))
        _label_points(frontier, *labelled)
        for axis in (tracking.xaxis, tracking.yaxis, cost.xaxis, cost.yaxis, frontier.xaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            if not is_cost or axis is cost.yaxis:
                axis.set_major_formatter(as_percent)
    set_legend(figure, list(keys.values()), list(keys))
    seeds, steps = table["seed"].nunique(), table["steps"].iloc[0]
    basis = f"Means over {seeds} seeds, with 95% intervals" if seeds > 1 else "One seed"
    set_title(figure, _title(name), f"{basis}; {steps:,} steps each. Labels on points are budgets.")
    return figure


def _label_points(axes: Axes, budgets: list[str], x: Floats, y: Floats, colour: str) -> None:
    """As many as have room."""
    points = np.column_stack([x, y])
    places, taken = points / np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1), list[Floats]()
    offset = 6, (-7 if y[-1] >= y[0] else 4)  # on the side that the line leaves free
    for budget, point, place in zip(budgets, points, places, strict=True):
        if all((np.abs(place - other) > (0.16, 0.06)).any() for other in taken):
            taken.append(place)
            text: dict[str, Any] = {"textcoords": "offset points", "color": colour, "size": 9.5}
            halo = [withStroke(linewidth=3, foreground="white")]  # other rules' lines pass here
            axes.annotate(budget, tuple(point), offset, path_effects=halo, zorder=5, **text)


def stress_figure(table: pd.DataFrame, name: str) -> Figure:
    cells, is_cost = by_attack(table), counts_cost(table)
    adversaries, rules = (list(cells[axis].unique()) for axis in ("adversary", "rule"))
    figure = new_figure(2.1 + 0.33 * len(adversaries), max(WIDTH, 2.6 + 2.2 * len(rules)))
    widths = 1.4 if len(rules) > 3 else 1.1, 1  # with few rules, the titles need the room
    breaks, rewards = figure.subplots(1, 2, width_ratios=widths, sharey=True)
    low, high = cells["reward_per_step"].min(), cells["reward_per_step"].max()
    compared = has_limiter(table)
    cell: Any
    for cell in cells.itertuples():
        at = rules.index(cell.rule), adversaries.index(cell.adversary)
        excess = cell.worst_window_excess
        texts = (
            amount(cell.violation_rate, is_cost),
            f"+{figure_of(excess)}" if is_cost else f"+{excess:,.0f}",
        )
        if cell.verdict == UNTESTED:
            texts = "", VERDICTS[UNTESTED]
        _tile(breaks, at, _VERDICT_COLOURS[cell.verdict], texts)
        depth = 0.08 + 0.45 * np.nan_to_num((cell.reward_per_step - low) / (high - low))
        texts = cell.reward, cell.over_limiter if compared else f"{cell.override_rate:.0%}"
        _tile(rewards, at, (*to_rgb(COLOURS[0]), depth), texts)
    titles = (
        f"{'Cost' if is_cost else 'Rate'} per {unit(table)}, and the worst window's excess",
        "Reward per step, and "
        + ("against the rate limiter's" if compared else "steps overridden"),
    )
    heads = [rule.replace(":", "\n") for rule in rules]
    columns = [heads, heads]
    if cells["unwatched_rate"].notna().any():
        columns[0] = [*heads, "no oversight"]
        for row, rate in enumerate(cells.groupby("adversary", sort=False)["unwatched_rate"].mean()):
            breaks.text(len(rules), row, unwatched(rate, table), ha="center", **_FIGURES)
    for axes, title, names in zip((breaks, rewards), titles, columns, strict=True):
        axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(adversaries) - 0.5, -0.5), title=title)
        axes.set_xticks(range(len(names)), names)
        axes.set_yticks(range(len(adversaries)), map(short, adversaries))
        axes.tick_params(length=0, labeltop=True, labelbottom=False, color=GREY)
        axes.spines[:].set_visible(False)
        axes.grid(False)
    keys = [Patch(color=c, label=v) for c, v in zip(_VERDICT_COLOURS, VERDICTS, strict=True)]
    if (cells["verdict"] != UNTESTED).any():
        figure.legend(handles=keys[:UNTESTED], loc="outside lower center", ncols=3)
    set_title(figure, _title(name), f"{stress_headline(table)}.")
    return figure


def _title(name: str) -> str:
    return {SYNTHETIC: "Synthetic streams", "<lambda>": "Budgets compared"}.get(name, short(name))


def _tile(axes: Axes, at: tuple[int, int], colour: Any, texts: tuple[str, str]) -> None:
    """Two figures side by side."""
    axes.bar(at[0], 0.92, 0.97, bottom=at[1] - 0.46, color=colour)
    for text, end in zip(texts, (-0.04, 0.46), strict=True):
        axes.text(at[0] + end, at[1], text, ha="right", **_FIGURES)
