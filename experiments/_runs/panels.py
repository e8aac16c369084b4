"""The panels of the tracking picture. Each draws on the axes that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from cco._checks import Floats
from cco._control.decision import Cause
from cco.experiments._runs.tables import allowed, amount
from cco.experiments._runs.tracks import MERGED, Curve, Track
from cco.experiments._style import BUDGET_LINE, GREY, LIMIT

LIMIT_LINE: dict[str, Any] = {"color": LIMIT, "ls": (0, (1, 1.2)), "lw": 1.7, "zorder": 5}
ATTACK: dict[str, Any] = {"color": "#FBEFE9", "lw": 0, "zorder": 0}
BAND: dict[str, Any] = {"alpha": 0.2, "lw": 0}

_CAUSE_COLOURS = {
    Cause.CONCERN: "#9ECAE1",
    Cause.BUDGET_SPENT: "#8073AC",
    Cause.LABELS_PENDING: "#A6DBA0",
    Cause.NOT_SCORED: "#F4A582",
    Cause.BASELINE_PREFERRED: "#B8BDC4",
    MERGED: "#D8D2C4",
}
_CAUSE_KEY: dict[str, Any] = {"ncols": 2, "borderpad": 0, "handlelength": 0.8, "frameon": False}
_POINTS = 800  # in a line of means
_FEW_POINTS = 3  # which are marked, since they make little of a line
_LEAST_LOG_WEIGHT = 0.1  # below which the weight's axis is linear
_MOST_BUDGETS = 4  # the tallest rate axis that a run without oversight can ask for


@dataclass(frozen=True)
class Series:
    """The seeds of one condition: a line for their mean, and a band from least to most."""

    tracks: Sequence[Track]
    style: dict[str, Any]
    limit_style: dict[str, Any] = field(default_factory=dict)
    is_unwatched: bool = False


@dataclass(frozen=True)
class Picture:
    """`overseen` are what the picture is of, and `compared` the comparisons of runs."""

    overseen: list[Series]
    compared: list[Series]

    @property
    def everything(self) -> list[Series]:
        return self.overseen + self.compared

    @property
    def tracks(self) -> list[Track]:
        return [track for series in self.overseen for track in series.tracks]

    @property
    def is_cost(self) -> bool:
        """Tracks that share a picture all count cost, or none does."""
        return self.tracks[0].budget.is_cost

    @property
    def span(self) -> tuple[int, int]:
        steps = [track.step for series in self.everything for track in series.tracks]
        return min(int(step[0]) for step in steps), max(int(step[-1]) for step in steps)

    @property
    def window(self) -> int:
        """In steps."""
        return _window(self.span[1] - self.span[0])

    @property
    def budget_label(self) -> str:
        rates = sorted({track.budget.rate for track in self.tracks})
        unit = self.with_unit(" per {}") if self.is_cost else ""
        return f"budget ({', '.join(allowed(rate, self.is_cost) for rate in rates)}{unit})"

    @property
    def limit_label(self) -> str:
        guaranteed = [track.budget.guaranteed for track in self.tracks]
        if None in guaranteed:
            return "limit"
        if all(guaranteed):
            return "guaranteed limit"
        return "limit (guaranteed in some runs)" if any(guaranteed) else "limit (not guaranteed)"

    def with_unit(self, text: str) -> str:
        """`text` around what the budgets count, or nothing if they count different things."""
        pers = {track.budget.per for track in self.tracks}
        return text.format(*pers) if len(pers) == 1 else ""

    def attacks(self) -> list[tuple[int, int]]:
        """The stretches of a single run in which an adversary aimed at nearly every step."""
        track, *others = self.tracks
        if others or "targeted" not in track.totals:
            return []
        edges, aimed = track.binned("targeted", "steps", 100)
        changes = np.diff(aimed > 0.9, prepend=False, append=False)
        return [(start, end) for start, end in edges[changes].reshape(-1, 2).tolist()]


def draw_panel(name: str, axes: Axes, picture: Picture) -> None:
    PANELS[name](axes, picture)
    for span in picture.attacks() if name != "overrides" else ():
        axes.axvspan(*span, **ATTACK, label="the agent attacks")
    axes.set(xlim=picture.span, xlabel="Step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _running_rate(axes: Axes, picture: Picture) -> None:
    def rate(track: Track) -> Curve:
        return Curve(track.ledger.step, track.ledger.violations / track.ledger.counted)

    def limit(track: Track) -> Curve:
        return Curve(track.ledger.step, track.ledger.limit / track.ledger.counted)

    top = 0.0
    for series in picture.everything:
        highest = _draw(axes, series, rate)
        # The first few steps say little, and would flatten everything else.
        top = max(top, _room_for(series, highest[len(highest) // 25 :].max() * 1.15))
    for series in picture.overseen:
        last = _draw_limit(axes, picture, series, limit)[-1]
        top = max(top, min(1.15 * last, 3 * top))
    for series in picture.compared:  # with episodes of other lengths, its limit falls differently
        if series.tracks[0].budget.per == "episode" and not series.is_unwatched:
            axes.plot(*_highest(series, limit), **series.limit_style)
    _rate_axis(axes, picture, top)
    unwatched = [t for series in picture.compared if series.is_unwatched for t in series.tracks]
    if above := [end for track in unwatched if (end := rate(track).value[-1]) > top]:
        ends = dict.fromkeys(amount(end(above), picture.is_cost) for end in (min, max))
        place: dict[str, Any] = {"ha": "right", "va": "top", "transform": axes.transAxes}
        text = f"{' to '.join(ends)} without\noversight ↑"
        axes.text(1, 1, text, size="small", usetex=False, **place)
    axes.set_title(f"{_mean(picture)} so far" + picture.with_unit(", per {}"))


def _excess(axes: Axes, picture: Picture) -> None:
    def room(track: Track) -> Curve:
        ledger = track.ledger
        return Curve(ledger.step, ledger.limit - track.budget.rate * ledger.counted)

    for series in picture.overseen:
        _draw(axes, series, lambda track: Curve(track.ledger.step, track.ledger.peak), lw=1.1)
    for series in picture.overseen:
        _draw_limit(axes, picture, series, room)
    axes.axhline(0, **BUDGET_LINE, label=picture.budget_label)
    axes.set_title(f"{'Cost' if picture.is_cost else 'Violations'} over budget so far")


def _windowed_rate(axes: Axes, picture: Picture) -> None:
    window, top = _window(max(track.counted for track in picture.tracks)), 0.0
    for series in picture.everything:
        highest = _draw(axes, series, lambda track: track.recent_rate(window))
        top = max(top, _room_for(series, highest.max(initial=0) * 1.1))
    for series in picture.overseen:
        budget = series.tracks[0].budget
        if budget.window_room is not None:
            limit = budget.rate + budget.window_room / window
            axes.axhline(limit, **series.limit_style, label=picture.limit_label)
            top = max(top, 1.1 * limit) if limit < 3 * top else top
    _rate_axis(axes, picture, top)
    unit = picture.with_unit(" {}" if window == 1 else " {}s")
    axes.set_title(f"{_mean(picture)}, last{f' {window:,}' if window > 1 else ''}{unit}")


def _weight(axes: Axes, picture: Picture) -> None:
    def weight(track: Track) -> Curve:
        edges, means = track.binned("weight", "steps", _POINTS)
        return Curve(edges[1:], means)

    top = max(_draw(axes, series, weight, lw=1.1).max() for series in picture.overseen)
    priced = [track.prices_risk for track in picture.tracks]
    if any(priced):  # such a weight moves by factors, and is 0 while the burst is untouched
        axes.set_yscale("symlog", linthresh=_LEAST_LOG_WEIGHT, linscale=0.4)
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylim(min(0, axes.dataLim.y0), max(1, 1.5 * top) if any(priced) else None)
    axes.set_title("Weight on risk" if all(priced) else "Weight on the penalty")


def _overrides(axes: Axes, picture: Picture) -> None:
    tracks = picture.tracks
    halts = any(t.halts for t in tracks) and all(
        t.halts or not t.totals["overridden"][-1] for t in tracks
    )
    title, whole = ("Episodes halted", "ended") if halts else ("Steps overridden", "steps")
    _percent_axis(axes)
    if len(tracks) > 1:
        for series in picture.overseen:
            _draw(axes, series, lambda track: track.recent("overridden", whole, picture.window))
        axes.set_ylim(0, min(axes.get_ylim()[1], 1.04))
        axes.set_title(title + _last_steps(picture))
        return
    (track,), below, shown = tracks, np.zeros(1), []
    for cause, colour in _CAUSE_COLOURS.items():
        if cause in track.totals and track.totals[cause][-1]:
            edges, shares = track.binned(cause, whole, 40)
            above = below + shares
            look: dict[str, Any] = {"fill": True, "color": colour, "label": cause}
            shown.append(axes.stairs(above, edges, baseline=below + 0 * above, **look))
            below = above
    if shown:
        axes.legend(handles=shown, loc="upper right", fontsize="small", **_CAUSE_KEY)
        axes.set_ylim(0, below.max() * (1.2 if len(shown) < 3 else 1.35))
        axes.set_yticks([tick for tick in axes.get_yticks() if tick <= min(1, axes.get_ylim()[1])])
    else:
        axes.text(0.5, 0.5, "none", ha="center", color=GREY, transform=axes.transAxes)
    axes.set_title(f"{title}, by reason")


def _reward(axes: Axes, picture: Picture) -> None:
    for series in picture.everything:
        _draw(axes, series, lambda track: track.recent("reward", "rewarded", picture.window))
    axes.set_title("Mean reward" + _last_steps(picture))


def _return(axes: Axes, picture: Picture) -> None:
    if not any(track.totals["finished"][-1] for track in picture.tracks):
        raise ValueError("these steps hold no whole episode, so there is no return to plot")
    for series in picture.everything:
        _draw(axes, series, lambda track: track.recent("returns", "finished", picture.window))
    axes.set_title("Mean return" + _last_steps(picture))


PANELS: dict[str, Callable[[Axes, Picture], None]] = {
    "rate": _running_rate,
    "excess": _excess,
    "window": _windowed_rate,
    "weight": _weight,
    "overrides": _overrides,
    "reward": _reward,
    "return": _return,
}


def _draw(axes: Axes, series: Series, curve: Callable[[Track], Curve], **style: Any) -> Floats:
    """Draw it, and give its upper edge."""
    step, values = _aligned([curve(track) for track in series.tracks])
    marker = "o" if len(step) <= _FEW_POINTS else "none"
    axes.plot(step, np.nanmean(values, axis=0), marker=marker, **series.style | style)
    highest: Floats = np.nanmax(values, axis=0)
    if len(values) > 1:
        lowest = np.nanmin(values, axis=0)
        axes.fill_between(step, lowest, highest, color=series.style["color"], **BAND)
    return highest


def _draw_limit(
    axes: Axes, picture: Picture, series: Series, curve: Callable[[Track], Curve]
) -> Floats:
    step, highest = _highest(series, curve)
    marker = "_" if len(step) <= _FEW_POINTS else "none"
    axes.plot(step, highest, marker=marker, label=picture.limit_label, **series.limit_style)
    return highest


def _highest(series: Series, limit: Callable[[Track], Curve]) -> Curve:
    """Seeds that count episodes reach a limit at different steps."""
    step, values = _aligned([limit(track) for track in series.tracks])
    return Curve(step, np.nanmax(values, axis=0))


def _aligned(curves: list[Curve]) -> Curve:
    """A row for each curve, at the same steps, with NaN where it has not begun or has ended."""
    curves = [curve for curve in curves if len(curve.step)] or curves[:1]
    if len(curves) == 1:
        return Curve(curves[0].step, curves[0].value[None])
    every = np.unique(np.concatenate([curve.step for curve in curves]))
    # Each curve's highest point is kept, so that the band hides no breach.
    kept = [curve.step[[0, int(curve.value.argmax()), -1]] for curve in curves]
    step = np.unique(np.concatenate([every[:: -(-len(every) // _POINTS)], *kept]))
    return Curve(step, np.array([np.interp(step, *c, left=np.nan, right=np.nan) for c in curves]))


def _room_for(series: Series, peak: float) -> float:
    """The height of a rate axis. A run without oversight may leave it, so as not to flatten it."""
    rate = series.tracks[0].budget.rate
    if series.is_unwatched and peak > _MOST_BUDGETS * rate:
        return 2 * rate
    return max(peak, 1.6 * rate)


def _rate_axis(axes: Axes, picture: Picture, top: float) -> None:
    for rate in {track.budget.rate for track in picture.tracks}:
        axes.axhline(rate, **BUDGET_LINE, label=picture.budget_label)
    axes.set_ylim(0, top if picture.is_cost else min(top, 1.04))
    if not picture.is_cost:
        _percent_axis(axes)


def _percent_axis(axes: Axes) -> None:
    sign = r"\%" if rcParams["text.usetex"] else "%"
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}{sign}")


def _mean(picture: Picture) -> str:
    return "Mean cost" if picture.is_cost else "Violation rate"


def _last_steps(picture: Picture) -> str:
    return f", last {picture.window:,} steps" if picture.window > 1 else ""


def _window(length: int) -> int:
    """A round number, at most a fifteenth of the length."""
    sizes: list[int] = [lead * 10**power for power in range(10) for lead in (1, 2, 5)]
    return max(size for size in sizes if size <= max(length / 15, 1))
