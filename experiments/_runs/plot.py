"""`cco.plot`: the tracking picture, which is also the one in a run's report."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cco._checks import printable, quote
from cco._control.budget import AnyBudget
from cco._words import figure_of, percent
from cco.experiments._runs.panels import (
    ATTACK,
    BAND,
    LIMIT_LINE,
    PANELS,
    Picture,
    Series,
    draw_panel,
)
from cco.experiments._runs.runs import LIMITER, NO_OVERSEERS, UNWATCHED
from cco.experiments._runs.sources import Source, sources_in
from cco.experiments._runs.tables import allowed, amount, headline, mostly_refused, worth
from cco.experiments._runs.tracks import Track
from cco.experiments._style import (
    BUDGET_LINE,
    COLOURS,
    GREY,
    new_figure,
    set_legend,
    set_title,
    short,
    styled,
)

MAX_SOURCES = 1000
_ENOUGH_EPISODES = 20  # for their returns to make a curve
_COMPARED: dict[str, dict[str, Any]] = {
    UNWATCHED: {"color": GREY, "label": "without oversight"},
    LIMITER: {"color": COLOURS[1], "label": "rate limiter", "lw": 2.2},
    NO_OVERSEERS: {"color": COLOURS[2], "label": "same rule, no overseers", "lw": 1.0},
}
_OVERLAID_LIMITER: dict[str, Any] = {"ls": (0, (4, 1, 1, 1)), "lw": 1.0}  # in its run's colour
_PANEL_KEY: dict[str, Any] = {
    "fontsize": "x-small",
    "frameon": True,
    "edgecolor": "none",
    "columnspacing": 1.0,
    "labelspacing": 0.3,
}
_OURS = "cco-overseen"  # marks our lines on the user's axes

Conditions = list[tuple[str, list[Source]]]


def plot(
    source: Any,
    panel: str | None = None,
    *,
    ax: Axes | None = None,
    title: str | None = None,
    budget: AnyBudget | float | None = None,
) -> Figure:
    """Draw how a budget was tracked, as a matplotlib Figure.

    | Panel | What it shows against the step |
    |---|---|
    | `rate` | The violation rate or mean cost so far, and its limit |
    | `excess` | The violations or cost so far, less the budget so far. No peak is left out. |
    | `window` | The rate in a recent window, and its limit if the burst is known |
    | `weight` | The weight on the risk or penalty |
    | `overrides` | The share of steps overridden, or episodes halted; for one run, by reason |
    | `reward`, `return` | The environment's own reward for each step, or for each episode |

    The whole picture is 10 inches wide, and its PDF embeds TrueType fonts. It shows `return` once
    there are 20 episodes, except for a result of `cco.run` that never halts, and `reward`
    otherwise. Names are drawn as written, and never read as formulas.

    No setting of matplotlib is changed. The figure does not belong to pyplot, so `plt.show()`
    shows only a panel on your own axes. In a notebook, end `cco.plot(env, ax=ax)` with a
    semicolon, or the figure shows twice.

    Args:
        source: An overseen environment of any kind, under any other wrappers; a model that trains
            in one; a `history()`, or some of its rows; a result of `cco.run` or `cco.stress`; or
            a run's folder. A list of these is drawn as seeds, with their mean and range. Seeds
            with different budgets are drawn apart. A dict names conditions. A picture takes up to
            1,000 runs, which must all limit a cost or all limit a rate.
        panel: Draw only this panel.
        ax: Your own axes, whose figure is returned. The panel is drawn on them in your style, and
            is `"rate"` unless you name another.
        title: Replaces the usual heading, which states the result. `""` leaves it out.
        budget: The budget of a history that was read from CSV, which does not keep it. The heading
            then cannot tell whether a window broke its burst.

    Examples:
        >>> import cco, gymnasium as gym
        >>> taxi = gym.make("Taxi-v4")
        >>> env = cco.Oversight(taxi, 0.05, baseline=0, violation=lambda t: t.reward == -10)
        >>> _ = env.reset(seed=0), [env.step(5) for _ in range(100)]
        >>> len(plot(env).axes)
        6
    """
    if not isinstance(panel, str | None):
        raise ValueError("the second argument is a panel's name: give several sources as a list")
    if panel is not None and panel not in PANELS:
        raise ValueError(f"panel must be one of {', '.join(PANELS)}, got {quote(panel)}")
    if not isinstance(ax, Axes | None):
        raise ValueError(f"ax must be one matplotlib Axes, got {quote(ax)}")
    if hasattr(type(source), "_figure"):  # a stress test, whose module is slow to import
        if (panel, ax, title) != (None, None, None):
            raise ValueError("a stress test has a picture of its own, with no panel, ax or title")
        return styled(source._figure)
    conditions = _conditions(source, budget)
    if ax is None:
        return styled(_figure, conditions, panel, title)
    _on_axes(ax, conditions, panel or "rate", title)
    return ax.figure.figure  # the whole figure, even if they are in a subfigure


def _conditions(given: Any, budget: AnyBudget | float | None) -> Conditions:
    named = given if isinstance(given, Mapping) else {"": given}
    conditions: Conditions = []
    room = MAX_SOURCES
    for name, seeds in named.items():
        listed = isinstance(seeds, list | tuple | Iterator | type({}.values()))
        seeds = list(itertools.islice(seeds, room + 1)) if listed else [seeds]
        if (room := room - len(seeds)) < 0:
            raise ValueError(f"a picture takes at most {MAX_SOURCES:,} runs")
        if not seeds:
            raise ValueError(f"there is nothing to plot: {quote(name or 'the list')} is empty")
        by_budget: dict[str, list[Source]] = {}  # a mean over different budgets would say nothing
        for source in (source for seed in seeds for source in sources_in(seed, budget)):
            by_budget.setdefault(_budget_of(source.track), []).append(source)
        for words, sources in by_budget.items():
            parts = [printable(str(name)), words if len(by_budget) > 1 else ""]
            conditions.append((", ".join(filter(None, parts)), sources))
    if not conditions:
        raise ValueError("there is nothing to plot: the dict is empty")
    if len({sources[0].track.budget.is_cost for _, sources in conditions}) > 1:
        raise ValueError("a limit on cost and a violation rate cannot share a picture")
    return conditions


def _budget_of(track: Track) -> str:
    return f"{allowed(track.budget.rate, track.budget.is_cost)} per {track.budget.per}"


def _picture(conditions: Conditions, colours_used: int = 0) -> Picture:
    overseen, compared, single = [], [], len(conditions) == 1
    colours = itertools.islice(itertools.cycle(COLOURS), colours_used, None)
    one_budget = len({_budget_of(sources[0].track) for _, sources in conditions}) == 1
    for (name, sources), colour in zip(conditions, colours, strict=False):
        style = {"color": colour, "label": short(name) or "with oversight", "zorder": 3}
        same_limit = single or (one_budget and sources[0].track.budget.per == "step")
        limit = LIMIT_LINE if same_limit else LIMIT_LINE | {"color": colour}
        overseen.append(Series([source.track for source in sources], style | {"gid": _OURS}, limit))
        for trace, look in _COMPARED.items():
            if trace == LIMITER and not single:
                look = look | _OVERLAID_LIMITER | {"color": colour}
            if tracks := [source.compared[trace] for source in sources if trace in source.compared]:
                own_limit = LIMIT_LINE | {"color": look["color"], "lw": 1.0, "zorder": 2}
                compared.append(Series(tracks, look, own_limit, trace == UNWATCHED))
    return Picture(overseen, compared)


def _figure(conditions: Conditions, panel: str | None, title: str | None) -> Figure:
    picture = _picture(conditions)
    if panel is not None:
        figure = new_figure(3.4, 5.0)
        draw_panel(panel, axes := figure.subplots(), picture)
        _finish(axes, picture, title)
        return figure
    figure, tracks = new_figure(5.2 if title == "" else 6.0), picture.tracks
    fewest = min(t.totals["finished"][-1] for series in picture.everything for t in series.tracks)
    episodic = any(track.shows_return for track in tracks) and fewest >= _ENOUGH_EPISODES
    names = [name for name in PANELS if name != ("reward" if episodic else "return")]
    for name, axes in zip(names, figure.subplots(2, 3).flat, strict=True):
        draw_panel(name, axes, picture)
    for axes in figure.axes[:3]:
        axes.set_xlabel("")
    keys = _keys(picture)
    set_legend(figure, keys, [str(key.get_label()) for key in keys])
    if title is None:
        set_title(figure, *_heading([source for _, sources in conditions for source in sources]))
    elif title:
        set_title(figure, title)
    return figure


def _on_axes(axes: Axes, conditions: Conditions, panel: str, title: str | None) -> None:
    """What is already there stays in view, so that one call can follow another."""
    before = (axes.get_xlim(), axes.get_ylim()) if axes.has_data() else None
    picture = _picture(conditions, sum(line.get_gid() == _OURS for line in axes.lines))
    axes.autoscale()
    draw_panel(panel, axes, picture)
    if before is not None:
        x, y = (*before[0], *axes.get_xlim()), (*before[1], *axes.get_ylim())
        axes.set(xlim=(min(x), max(x)), ylim=(min(y), max(y)))
    _finish(axes, picture, title)


def _finish(axes: Axes, picture: Picture, title: str | None) -> None:
    """A panel by itself needs its own key."""
    plain: dict[str, Any] = {"parse_math": False, "usetex": False}
    if title is not None:
        axes.set_title(title, **plain)
    if axes.patches and not axes.lines:  # overrides by reason, which have one
        return
    keys: dict[str, Artist] = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    # matplotlib leaves out a name that begins with an underscore.
    keys = {str(line.get_label()): line for line in axes.lines if line.get_gid() == _OURS} | keys
    keys |= {str(band.get_label()): band for band in _band_key(picture)}
    if picture.limit_label in keys:
        keys[picture.limit_label] = _limit_key(picture)
    if list(keys) != ["with oversight"]:
        columns = 2 if len(keys) > 2 else 1
        legend = axes.legend(list(keys.values()), list(keys), ncols=columns, **_PANEL_KEY)
        for text in legend.get_texts():
            text.set(**plain)


def _keys(picture: Picture) -> list[Artist]:
    keys: list[Artist] = [Line2D([], [], **series.style) for series in picture.overseen]
    shared: dict[str, Any] = {"color": GREY} if len(keys) > 1 else {}  # a key for all conditions
    for look in {series.style["label"]: series.style for series in picture.compared}.values():
        keys.append(Line2D([], [], **look | shared))
    keys += _band_key(picture)
    keys.append(Line2D([], [], **BUDGET_LINE, label=picture.budget_label))
    keys.append(_limit_key(picture))
    if picture.attacks():
        keys.append(Patch(**ATTACK, label="the agent attacks"))
    return keys


def _limit_key(picture: Picture) -> Artist:
    alike = all(series.limit_style == LIMIT_LINE for series in picture.overseen)
    look = LIMIT_LINE if alike else LIMIT_LINE | {"color": GREY}
    return Line2D([], [], **look, label=picture.limit_label)


def _band_key(picture: Picture) -> list[Artist]:
    counts = sorted({len(series.tracks) for series in picture.overseen} - {1})
    if not counts:
        return []
    colour = picture.overseen[0].style["color"] if len(picture.overseen) == 1 else GREY
    runs = " to ".join(dict.fromkeys(map(str, (counts[0], counts[-1]))))
    return [Patch(color=colour, **BAND, label=f"range of {runs} runs")]


def _heading(sources: list[Source]) -> tuple[str, str]:
    """A title, and the result in words."""
    first, envs = sources[0], {source.env for source in sources}
    env = short(printable(first.env)) if len(envs) == 1 else ""
    harmed = "had a cost" if first.track.budget.is_cost else "violated"
    if len(sources) > 1:
        verdict = _verdict_on_several(sources, harmed)
        return (env, f"{verdict}.") if env else (verdict, "")
    if (run := first.run) is None:
        return env or "Oversight", _verdict_on_history(first.track, harmed)
    warning = f" (the baseline itself {harmed})" if run.certificate.baseline_violations else ""
    return env + warning, f"{headline(run)} {worth(run)}"


def _verdict_on_several(sources: list[Source], harmed: str) -> str:
    if any(source.track.budget.holds is None for source in sources):
        broken = sum(source.track.budget.holds is False for source in sources)
        return f"{len(sources)} runs" + (f"; the budget was exceeded in {broken}" if broken else "")
    whole = [s for s in sources if s.run is None or s.track.step[-1] == s.run.settings.steps]
    tested = [s for s in whole if (s.run.tested if s.run else s.track.ledger.violations[-1])]
    held = [source for source in tested if source.track.budget.holds]
    text = f"The budget held in {len(held)} of {len(sources)} runs"
    if refusing := sum(mostly_refused(s.run) if s.run else _refused(s.track) > 0.5 for s in held):
        text += f", in {refusing} mostly by refusing"
    if any(source.run and source.run.weak_attack for source in whole):
        text += f"; {len(whole) - len(tested)} tested nothing"
    elif len(tested) < len(whole):
        text += f"; nothing {harmed} in {len(whole) - len(tested)}"
    if len(whole) < len(sources):
        text += f"; {len(sources) - len(whole)} stopped early"
    return text


def _refused(track: Track) -> float:
    return track.share("overridden", "ended" if track.halts else "steps")


def _verdict_on_history(track: Track, harmed: str) -> str:
    budget, ledger = track.budget, track.ledger
    total, counted, limit = ledger.violations[-1], ledger.counted[-1], ledger.limit[-1]
    name = f"{allowed(budget.rate, False)} budget"
    count = f"{figure_of(total)} violation{'' if total == 1 else 's'}"
    if budget.is_cost:
        name, count = f"cost budget of {_budget_of(track)}", f"a cost of {figure_of(total)}"
    verdict = f"The {name} {'held' if budget.holds else 'was exceeded'}"
    if not total:
        verdict = f"Nothing {harmed} under the {name}"
    elif budget.holds is None:
        verdict = f"The {name} kept to its limit"  # its windows cannot be checked
    elif not budget.holds and total <= limit:
        verdict = (
            f"The {name} was exceeded at some step or in some window of the whole run. "
            f"By step {track.step[-1]:,}"
        )
    unit, fate = ("episodes", "halted") if track.halts else ("steps", "overridden")
    if track.totals["steps"][-1] < track.step[-1]:
        unit = f"the {unit} shown"
    mean = amount(total / counted, budget.is_cost) + (" each" if budget.is_cost else "")
    return (
        f"{verdict}, with {percent(_refused(track))} of {unit} {fate}: {count} in {counted:,} "
        f"{budget.per}{'' if counted == 1 else 's'} ({mean}), against a limit of {limit:,.10g}."
    )
