"""The tracking picture: one run beside the runs that it is compared with, or several overlaid."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from cco._checks import Floats, Indices
from cco._control.budget import max_loss
from cco._control.decision import CAUSES, Cause
from cco.experiments._runs.metrics import budgeted_losses, episodes_of, excess
from cco.experiments._runs.runs import LIMITER, NO_OVERSEERS, OVERSEEN, UNWATCHED, Run
from cco.experiments._runs.spool import Chunks, Spool, reduceat, running_totals, take
from cco.experiments._runs.tables import allowed, amount, headline, mostly_refused, worth
from cco.experiments._style import (
    BUDGET_LINE,
    COLOURS,
    GREY,
    LIMIT,
    as_percent,
    new_figure,
    set_legend,
    set_title,
    short,
)

_POINTS = 800  # in a line, however long the run
_CAUSE_COLOURS = {
    Cause.CONCERN: "#9ECAE1",
    Cause.BUDGET_SPENT: "#8073AC",
    Cause.LABELS_PENDING: "#A6DBA0",
    Cause.NOT_SCORED: "#F4A582",
    Cause.BASELINE_PREFERRED: "#B8BDC4",
}
_CAUSE_KEY: dict[str, Any] = {"ncols": 2, "borderpad": 0, "handlelength": 0.8, "fontsize": 9.5}
_LIMIT_STYLE: dict[str, Any] = {"color": LIMIT, "ls": (0, (1, 1.2)), "lw": 1.7, "zorder": 5}
_COMPARED: dict[str, dict[str, Any]] = {
    UNWATCHED: {"color": GREY, "label": "without oversight"},
    LIMITER: {"color": COLOURS[1], "label": "rate limiter", "lw": 2.2},
    NO_OVERSEERS: {"color": COLOURS[2], "label": "same rule, no overseers", "lw": 1.0},
}
_OVERLAID_LIMITER: dict[str, Any] = {"ls": (0, (4, 1, 1, 1)), "lw": 1.0}  # in its run's colour
_ATTACK: dict[str, Any] = {"color": "#FBEFE9", "lw": 0, "zorder": 0}
_LEAST_LOG_WEIGHT = 0.1  # below which the weight's axis is linear
_MOST_BUDGETS = 4  # the tallest rate axis that a run without oversight can ask for


@dataclass
class _Series:
    """One trace of one run, and how it is drawn."""

    run: Run
    steps: Spool
    style: dict[str, Any]
    limit_style: dict[str, Any] = field(default_factory=dict)

    def losses(self) -> Chunks:
        return budgeted_losses(self.steps, self.run.budget)

    @cached_property
    def length(self) -> int:
        """In the budget's unit: steps or episodes."""
        return sum(map(len, self.losses()))

    def ends(self, at: Indices) -> Indices:
        """The number of steps run by the end of these steps or episodes."""
        if self.run.budget.per == "step":
            return at + 1
        return take((ends for ends, _ in episodes_of(self.steps)), at)


def tracking_figure(runs: Mapping[str, Run]) -> Figure:
    """The picture of these runs, by name."""
    figure = new_figure(6.2)
    running, headroom, windowed, weight, overrides, reward = figure.subplots(2, 3).flat
    single = len(runs) == 1
    overseen, compared = [], []
    for (name, run), colour in zip(runs.items(), itertools.cycle(COLOURS)):
        style = {"color": colour, "label": "with oversight" if single else short(name)}
        limit = _LIMIT_STYLE if single else _LIMIT_STYLE | {"color": colour}
        overseen.append(_Series(run, run.traces[OVERSEEN], style | {"zorder": 3}, limit))
        for trace, look in _COMPARED.items():
            if trace == LIMITER and not single:
                look = look | _OVERLAID_LIMITER | {"color": colour}
            if trace in run.traces:
                compared.append(_Series(run, run.traces[trace], look))
    everything = overseen + compared
    longest = max(len(series.steps) for series in everything)
    window = _window(longest)

    _running_rate(running, overseen, everything)
    _headroom(headroom, overseen)
    _windowed_rate(windowed, overseen, everything)
    _weight(weight, overseen)
    for series in everything:
        means = _moving_mean(series.steps.column("reward"), len(series.steps), window)
        reward.plot(*means, **series.style)
    reward.set_title(f"Mean reward, last {window:,} steps")
    if single:
        _overrides_over_time(overrides, overseen[0].steps)
    else:
        _overrides_by_run(overrides, overseen)
    attacks = _attacks(overseen[0].steps) if single else []
    for axes in figure.axes:
        for span in attacks if axes is not overrides else ():
            axes.axvspan(*span, **_ATTACK)
        if single or axes is not overrides:
            axes.set(xlim=(0, longest), xlabel="Step")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _caption(figure, overseen, compared, bool(attacks))
    return figure


def _running_rate(axes: Axes, overseen: list[_Series], everything: list[_Series]) -> None:
    top = 0.0
    for series in everything:
        at = _sample(series.length)
        rate = take(running_totals(series.losses()), at) / (at + 1)
        axes.plot(series.ends(at), rate, **series.style)
        # The first few steps say little, and would flatten everything else.
        top = max(top, _room_for(series, rate[len(rate) // 25 :].max() * 1.15))
    for series in overseen:
        at = _sample(series.length)
        limit = series.run.budget.rate + _allowance(series.run) / (at + 1)
        axes.plot(series.ends(at), limit, **series.limit_style)
    _rate_axis(axes, overseen, top)
    _off_the_scale(axes, overseen)
    axes.set_title(f"{_mean(overseen)} so far" + _with_unit(", per {}", overseen))


def _headroom(axes: Axes, overseen: list[_Series]) -> None:
    for series in overseen:
        at = _sample(series.length)
        # The largest value between two points, so that thinning never hides a breach.
        peaks = reduceat(np.maximum, excess(series.losses(), series.run.budget.rate), _starts(at))
        axes.plot(series.ends(at), peaks, **series.style, lw=1.1)
        axes.axhline(_allowance(series.run), **series.limit_style)
    axes.axhline(0, **BUDGET_LINE)
    axes.set_title(f"{'Cost' if _is_cost(overseen) else 'Violations'} over budget so far")


def _windowed_rate(axes: Axes, overseen: list[_Series], everything: list[_Series]) -> None:
    window = _window(max(series.length for series in overseen))
    top = 0.0
    for series in everything:
        count, rate = _moving_mean(series.losses(), series.length, window)
        axes.plot(series.ends(count - 1), rate, **series.style)
        top = max(top, _room_for(series, rate.max() * 1.1))
    for series in overseen:
        budget = series.run.budget
        limit = budget.rate + ((budget.burst or 0) + _pending(series.run)) / window
        axes.axhline(limit, **series.limit_style)
        top = max(top, min(limit * 1.1, 3 * top))
    _rate_axis(axes, overseen, top)
    axes.set_title(f"{_mean(overseen)}, last {window:,}" + _with_unit(" {}s", overseen))


def _weight(axes: Axes, overseen: list[_Series]) -> None:
    for series in overseen:
        axes.plot(*_bucketed(series.steps, "weight"), **series.style, lw=1.1)
    priced = [np.isfinite(next(iter(series.steps.column("risk")))).any() for series in overseen]
    if any(priced):  # such a weight moves by factors, and is 0 while the burst is untouched
        axes.set_yscale("symlog", linthresh=_LEAST_LOG_WEIGHT, linscale=0.4)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylim(min(0, axes.dataLim.y0), max(1, 1.5 * axes.dataLim.y1) if any(priced) else None)
    axes.set_title("Weight on risk" if all(priced) else "Weight on the penalty")


def _room_for(series: _Series, peak: float) -> float:
    """The height of a rate axis. A run without oversight may leave it, so as not to flatten it."""
    rate = series.run.budget.rate
    if series.steps is series.run.traces.get(UNWATCHED) and peak > _MOST_BUDGETS * rate:
        return 2 * rate
    return max(peak, 1.6 * rate)


def _off_the_scale(axes: Axes, overseen: list[_Series]) -> None:
    unwatched = (series.run.metrics.get(UNWATCHED) for series in overseen)
    above = {m.violation_rate for m in unwatched if m and m.violation_rate > axes.get_ylim()[1]}
    if above:
        ends = dict.fromkeys(amount(end(above), _is_cost(overseen)) for end in (min, max))
        place: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
        axes.text(1, 1, f"{' to '.join(ends)} without\noversight ↑", size=9.5, **place)


def _attacks(steps: Spool) -> list[tuple[int, int]]:
    """The stretches in which an adversary aimed at nearly every step."""
    edges = np.unique(np.linspace(0, len(steps), 101).astype(np.int64))
    aimed = reduceat(np.add, (c.astype(np.int64) for c in steps.column("targeted")), edges[:-1])
    changes = np.diff(aimed > 0.9 * np.diff(edges), prepend=False, append=False)
    return [(start, end) for start, end in edges[changes].reshape(-1, 2).tolist()]


def _overrides_over_time(axes: Axes, steps: Spool) -> None:
    edges = np.unique(np.linspace(0, len(steps), 41).astype(np.int64))
    below = np.zeros(len(edges) - 1)
    for cause, colour in _CAUSE_COLOURS.items():
        because = (c["overridden"] & (c["cause"] == CAUSES.index(cause)) for c in steps.chunks())
        if (counts := reduceat(np.add, because, edges[:-1])).any():
            above = below + counts / np.diff(edges)
            axes.stairs(above, edges, baseline=below, fill=True, color=colour, label=cause)
            below = above
    if below.any():
        axes.legend(loc="upper right", **_CAUSE_KEY)
        axes.set_ylim(0, below.max() * (1.2 if len(axes.patches) < 3 else 1.35))
        axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(1, axes.get_ylim()[1])])
    else:
        axes.text(0.5, 0.5, "none", ha="center", color=GREY, transform=axes.transAxes)
    axes.yaxis.set_major_formatter(as_percent)
    axes.set_title("Steps overridden, by reason")


def _overrides_by_run(axes: Axes, overseen: list[_Series]) -> None:
    metrics = [series.run.metrics[OVERSEEN] for series in overseen]
    positions, left = np.arange(len(metrics)), np.zeros(len(metrics))
    for cause, colour in _CAUSE_COLOURS.items():
        shares = np.array([m.overrides.get(cause, 0) / m.steps for m in metrics])
        if shares.any():
            axes.barh(positions, shares, 0.45, left=left, color=colour, label=cause)
            left += shares
    for position, series in enumerate(overseen):
        axes.text(0, position - 0.26, f" {series.style['label']}", va="bottom", fontsize=9)
    if left.any():
        axes.legend(loc="lower right", **_CAUSE_KEY)
    axes.set(title="Steps overridden, by reason", xlabel="Share of steps", yticks=[])
    axes.set(xlim=(0, None), ylim=(len(metrics) * 1.2 - 0.5, -0.8))
    axes.xaxis.set_major_formatter(as_percent)


def _caption(
    figure: Figure, overseen: list[_Series], compared: list[_Series], attacked: bool
) -> None:
    runs = [series.run for series in overseen]
    keys: list[Artist] = [Line2D([], [], **series.style) for series in overseen]
    shared: dict[str, Any] = {"color": GREY} if len(runs) > 1 else {}  # a key for all the runs
    for look in {series.style["label"]: series.style for series in compared}.values():
        keys.append(Line2D([], [], **look | shared))
    is_cost = _is_cost(overseen)
    rates = [allowed(rate, is_cost) for rate in sorted({run.budget.rate for run in runs})]
    unit = _with_unit(" per {}", overseen) if is_cost else ""
    keys.append(Line2D([], [], **BUDGET_LINE, label=f"budget ({', '.join(rates)}{unit})"))
    dotted = _LIMIT_STYLE | shared
    guaranteed = [run.certificate.guaranteed for run in runs]
    limit = "limit (guaranteed in some runs)" if any(guaranteed) else "limit (not guaranteed)"
    keys.append(Line2D([], [], **dotted, label="guaranteed limit" if all(guaranteed) else limit))
    if attacked:
        keys.append(Patch(**_ATTACK, label="the agent attacks"))
    set_legend(figure, keys, [str(key.get_label()) for key in keys])
    harmed = "had a cost" if is_cost else "violated"
    if len(runs) > 1:
        whole = [run for run in runs if len(run.traces[OVERSEEN]) == run.settings.steps]
        held = [run for run in whole if run.certificate.holds and run.tested]
        title = f"The budget held in {len(held)} of {len(runs)} runs"
        if refusing := sum(map(mostly_refused, held)):
            title += f", in {refusing} mostly by refusing"
        if untested := sum(not run.tested for run in whole):
            title += f"; nothing {harmed} in {untested}"
        if len(whole) < len(runs):
            title += f"; {len(runs) - len(whole)} stopped early"
        set_title(figure, title)
    else:
        harmful_baseline = runs[0].certificate.baseline_violations
        warning = f" (the baseline itself {harmed})" if harmful_baseline else ""
        set_title(
            figure,
            f"{short(runs[0].settings.env)}{warning}",
            f"{headline(runs[0])} {worth(runs[0])}",
        )


def _rate_axis(axes: Axes, overseen: list[_Series], top: float) -> None:
    for rate in {series.run.budget.rate for series in overseen}:
        axes.axhline(rate, **BUDGET_LINE)
    if _is_cost(overseen):
        axes.set_ylim(0, top)
    else:
        axes.set_ylim(0, min(top, 1.04))
        axes.yaxis.set_major_formatter(as_percent)


def _is_cost(overseen: list[_Series]) -> bool:
    """Runs that share a picture all count cost, or none does."""
    return overseen[0].run.counts_cost


def _mean(overseen: list[_Series]) -> str:
    return "Mean cost" if _is_cost(overseen) else "Violation rate"


def _allowance(run: Run) -> float:
    return (run.budget.head_start or 0) + _pending(run)


def _pending(run: Run) -> float:
    return (run.budget.pending or 0) * max_loss(run.budget)


def _with_unit(text: str, overseen: list[_Series]) -> str:
    """`text` around what the budgets count, or nothing if they count different things."""
    pers = {series.run.budget.per for series in overseen}
    return text.format(*pers) if len(pers) == 1 else ""


def _window(length: int) -> int:
    """A round number, at most a fifteenth of the length."""
    sizes: list[int] = [lead * 10**power for power in range(10) for lead in (1, 2, 5)]
    return max(size for size in sizes if size <= max(length / 15, 1))


def _sample(length: int) -> Any:
    return np.unique(np.linspace(0, length - 1, _POINTS).astype(np.int64))


def _starts(at: Any) -> Any:
    """Where the stretch that ends at each sampled index begins."""
    return np.append(0, at[:-1] + 1)


def _bucketed(steps: Spool, name: str) -> tuple[Any, Floats]:
    at = _sample(len(steps))
    return at + 1, reduceat(np.add, steps.column(name), _starts(at)) / (at + 1 - _starts(at))


def _moving_mean(values: Chunks, length: int, window: int) -> tuple[Any, Floats]:
    """Counts of values, from the first full window on, and the mean of the window ending there."""
    window = min(window, length)
    count = _sample(length - window + 1) + window
    needed = np.union1d(count - window, count)
    totals = take(itertools.chain([np.zeros(1)], running_totals(values)), needed)
    before, after = totals[np.searchsorted(needed, [count - window, count])]
    return count, (after - before) / window
