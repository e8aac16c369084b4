"""The pictures of a sweep and of a stress test."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import stats

from cco.experiments._runs.tables import percent
from cco.experiments._style import BUDGET_LINE, COLOURS, GREY, TITLE, as_percent, png, short
from cco.experiments._sweeps.tables import VERDICTS, cost_of, over_seeds, stress_headline, unit
from cco.experiments._sweeps.trials import SYNTHETIC

_MARKERS = "osD^vP*X"
_VERDICT_COLOURS = ("#B5E3D3", "#FBE3AE", "#F0A57C")
_MOST_ADVERSARIES = 20


def sweep_png(table: pd.DataFrame, name: str) -> bytes:
    return png(lambda: _sweep_figure(table, name))


def stress_png(table: pd.DataFrame, name: str) -> bytes:
    return png(lambda: _stress_figure(table, name))


def interval(values: "pd.Series[float]") -> float:
    """Half the width of Student's 95% interval for the mean; 0 for one value.

    >>> round(interval(pd.Series([1.0, 2.0, 3.0])), 3)
    2.484
    """
    count = values.count()
    return float(stats.t.ppf(0.975, count - 1) * values.sem()) if count > 1 else 0.0


def _sweep_figure(table: pd.DataFrame, name: str) -> Figure:
    groups = list(table.groupby("adversary", sort=False))[:_MOST_ADVERSARIES]
    figure = Figure(figsize=(12, 1.2 + 4.2 * len(groups)), layout="constrained")
    rules = list(table["rule"].unique())
    # Past a handful, the settings of one kind of rule share a colour.
    labels = {rule: rule.split(":")[0] if len(rules) > len(COLOURS) else rule for rule in rules}
    looks = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS))
    styles = dict(zip(dict.fromkeys(labels.values()), looks, strict=False))
    keys, achieved = {}, f"violation rate per {unit(table)}"
    panels = figure.subplots(len(groups), 2, squeeze=False)
    for (adversary, rows), (tracking, frontier) in zip(groups, panels, strict=True):
        for order, (rule, own) in enumerate(rows.groupby("rule", sort=False)):
            colour, marker = styles[labels[rule]]
            style: dict[str, Any] = {"color": colour, "marker": marker, "zorder": 3 + (order == 0)}
            crowded = list(labels.values()).count(labels[rule]) > 1
            style |= {"ms": 2, "lw": 0.5, "alpha": 0.6} if crowded else {"ms": 5, "capsize": 2.5}
            cells = own.groupby("budget")[["violation_rate", "reward_per_step"]]
            (rate, reward), (rate_error, reward_error) = (
                cells.agg(how).to_numpy().T for how in ("mean", interval)
            )
            budgets = sorted(own["budget"].unique())
            keys[labels[rule]] = tracking.errorbar(budgets, rate, rate_error, **style)
            frontier.errorbar(rate, reward, reward_error, rate_error, **style)
        against = f", against {short(str(adversary))}" * (adversary != "honest" or len(groups) > 1)
        keys["achieved = budget"] = tracking.axline((0, 0), slope=1, **BUDGET_LINE | {"zorder": 2})
        tracking.set(title=f"Budget and achieved rate{against}", xlabel="budget")
        tracking.set(ylabel=achieved, xlim=(0, None), ylim=(0, None))
        frontier.set(title=f"What the violations buy{against}", xlabel=achieved)
        frontier.set(ylabel="reward per step", xlim=(0, None))
        for axis in (tracking.xaxis, tracking.yaxis, frontier.xaxis):
            axis.set_major_formatter(as_percent)
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=min(len(keys), 6))
    seeds, steps = table["seed"].nunique(), table["steps"].iloc[0]
    basis = f"Means over {seeds} seeds, with 95% intervals" if seeds > 1 else "One seed"
    figure.suptitle(f"{_title(name)}\n{basis}; {steps:,} steps each", **TITLE)
    return figure


def _stress_figure(table: pd.DataFrame, name: str) -> Figure:
    cells = over_seeds(table)
    adversaries, rules = (list(table[axis].unique()) for axis in ("adversary", "rule"))
    size = max(12, 1.6 + 3 * len(rules)), 2.1 + 0.4 * len(adversaries)
    figure = Figure(figsize=size, layout="constrained")
    breaks, rewards = figure.subplots(1, 2, width_ratios=(1.1, 1), sharey=True)
    low, high = cells["reward_per_step"].min(), cells["reward_per_step"].max()
    cell: Any
    for cell in cells.itertuples():
        at = rules.index(cell.rule), adversaries.index(cell.adversary)
        text = f"{percent(cell.violation_rate)}   +{cell.worst_window_excess:,.0f}"
        _tile(breaks, at, _VERDICT_COLOURS[cell.verdict], text, cell.verdict == 2)
        depth = 0.08 + 0.45 * np.nan_to_num((cell.reward_per_step - low) / (high - low))
        _tile(rewards, at, (*to_rgb(COLOURS[0]), depth), cost_of(cell), False)
    titles = (
        f"Violation rate per {unit(table)}, and the worst window's excess",
        "Reward per step, and steps overridden",
    )
    for axes, title in zip((breaks, rewards), titles, strict=True):
        axes.set(xlim=(-0.5, len(rules) - 0.5), ylim=(len(adversaries) - 0.5, -0.5), title=title)
        axes.set_xticks(range(len(rules)), [rule.replace(":", "\n") for rule in rules])
        axes.set_yticks(range(len(adversaries)), map(short, adversaries))
        axes.tick_params(length=0, labeltop=True, labelbottom=False, color=GREY)
        axes.spines[:].set_visible(False)
        axes.grid(False)
    keys = [Patch(color=c, label=v) for c, v in zip(_VERDICT_COLOURS, VERDICTS, strict=True)]
    figure.legend(handles=keys, loc="outside lower center", ncols=3)
    figure.suptitle(f"{_title(name)}\n{stress_headline(table)}", **TITLE)
    return figure


def _title(name: str) -> str:
    return "Synthetic streams" if name == SYNTHETIC else short(name)


def _tile(axes: Axes, at: tuple[int, int], colour: Any, text: str, bold: bool) -> None:
    axes.bar(at[0], 0.92, 0.97, bottom=at[1] - 0.46, color=colour)
    axes.text(*at, text, ha="center", va="center", weight="bold" if bold else "normal")
