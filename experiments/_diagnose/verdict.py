"""The verdict of a diagnosis, in words. docs/reference/diagnosis.md lists the rules."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cco._checks import Floats, Indices
from cco.experiments._bootstrap import FEWEST_GROUPS, Estimate
from cco.experiments._diagnose.figures import Signal
from cco.experiments._diagnose.kernels import ranks

NEGLIGIBLE = 0.05  # an AUROC this close to a half is of no use, however many rows bear it out
CLEAR = 0.15  # and one this far from it is worth having
CROWDED, BAND = 0.9, 0.1  # the share of the rows, and the stretch of confidence that they fill
POOR_ECE = 0.1
FEWEST_TIED = 3  # tasks whose attempts all tie; in fewer, that may be luck


class Edge(NamedTuple):
    """An AUROC less a half, with its bounds. NaN, which fails every comparison, if unknown."""

    value: float
    low: float
    high: float

    @property
    def above(self) -> bool:
        return self.low > 0 and self.value >= NEGLIGIBLE

    @property
    def below(self) -> bool:
        return self.high < 0 and self.value <= -NEGLIGIBLE

    @property
    def at_chance(self) -> bool:
        return abs(self.value) < NEGLIGIBLE or self.low <= 0 <= self.high

    def lost(self, other: "Edge") -> bool:
        """Whether this is at chance and clearly short of the other: wide bounds accuse nobody."""
        short = self.high < other.value if other.above else self.low > other.value
        halved = abs(self.value) < abs(other.value) / 2
        return self.at_chance and (other.above or other.below) and short and halved

    def __str__(self) -> str:
        return f"{self.value + 0.5:.2f}"


def judge(signal: Signal, figures: dict[str, Estimate]) -> tuple[tuple[str, ...], str]:
    """The names of the faults found, and the verdict."""
    if figures["pooled_auroc"].value is None:
        return (), f"Whether the signal is any good cannot be estimated: {_why(figures, 'pooled')}."
    edges = _edges(signal, figures)
    faults = dict(_faults(signal, edges))
    pooled = edges["pooled"]
    if faults:
        sentences = list(faults.values())
    elif pooled.above:
        sentences = list(_merits(signal, edges, figures))
    elif pooled.high >= CLEAR:
        sentences = [f"There is too little data to tell this signal from chance (AUROC {pooled})."]
    else:
        faults["uninformative"] = f"The signal is no better than chance (AUROC {pooled})."
        sentences = [faults["uninformative"]]
    if edges["within_task"].above and not pooled.above and "counts_steps" not in faults:
        sentences.append(f"Within a task it does rank attempts {_within(edges)}.")
    ece = figures["ece"]
    if ece.value is not None and ece.interval and 2 * ece.value - ece.interval[1] > POOR_ECE:
        sentences.append(f"Do not read it as a probability: it is off by {ece.value:.2f} (ECE).")
    if figures["pooled_auroc"].interval is None:
        sentences.append(f"This verdict is provisional: {_why(figures, 'pooled')}.")
    return tuple(faults), " ".join(sentences)


def _edges(signal: Signal, figures: dict[str, Estimate]) -> dict[str, Edge]:
    """Without an interval, bounds are those of a chance ranking of independent episodes.

    A figure that rests on few tasks must clear those too: four lucky pairs resample to [1, 1].
    """
    outcomes, owner = signal.of_episodes(signal.success), signal.of_episodes(signal.task)
    good, bad = np.bincount(owner, outcomes), np.bincount(owner, 1 - outcomes)
    mixed, rarer = np.count_nonzero(good * bad), min(map(np.count_nonzero, (good, bad)))
    tied = mixed >= FEWEST_TIED and _explained(signal.confidence, signal.task) > 1 - 1e-12
    edges = {}
    for name, figure in figures.items():
        if name.endswith("_auroc"):
            wins, losses = (good, bad) if "within" in name else (good.sum(), bad.sum())
            variance = np.sum(wins * losses * (wins + losses + 1)) / 12
            margin = 1.96 * math.sqrt(variance) / max(np.sum(wins * losses), 1)
            margin = 0.0 if tied and "within" in name else margin
            value = math.nan if figure.value is None else figure.value
            low, high = figure.interval or (value - margin, value + margin)
            if (mixed if "within" in name else rarer) < FEWEST_GROUPS:
                low = min(low, value - margin) if value > 0.5 else low
                high = max(high, value + margin) if value < 0.5 else high
            edges[name.removesuffix("_auroc")] = Edge(value - 0.5, low - 0.5, high - 0.5)
    return edges


def _faults(signal: Signal, edges: dict[str, Edge]) -> Iterator[tuple[str, str]]:
    pooled, by_depth = edges["pooled"], edges["beyond_depth"]
    if crowding := _saturation(signal, pooled):
        yield "saturated", f"The signal is saturated: {crowding} (AUROC {pooled})."
    if removed := _step_counting(signal, edges):
        yield "counts_steps", f"The signal only counts steps: its AUROC is {pooled}, {removed}."
        return
    attempts = edges["within_task_and_step"]
    if math.isnan(attempts.value):
        attempts = edges["within_task"]
    if pooled.below and not by_depth.above:
        yield "inverted", f"The signal is inverted: it favours what fails (AUROC {pooled})."
    elif pooled.below:
        text = f"The signal is inverted by depth: its AUROC is {pooled}"
        yield "inverted", f"{text}, though {by_depth} among rows of equal depth."
    elif attempts.below and attempts.value <= -CLEAR and edges["within_task"].below:
        text = "Within a task the signal is inverted: it favours the attempt that fails"
        yield "inverted", f"{text} (AUROC {edges['within_task']})."
    elif pooled.above and edges["between_task"].above and (attempts.lost(pooled) or attempts.below):
        text = f"The signal ranks tasks but not attempts: its AUROC is {edges['between_task']}"
        yield "ranks_tasks", f"{text} between tasks, and {attempts} within one at equal depth."


def _saturation(signal: Signal, pooled: Edge) -> str | None:
    """Where failures are rare a good signal is crowded too, so crowding alone is no fault."""
    ordered = np.sort(signal.confidence)
    width = BAND + 1e-12 if signal.is_probability else 0.0
    counts = np.searchsorted(ordered, ordered + width, "right") - np.arange(len(ordered))
    first = int(counts.argmax())
    share = counts[first] / len(ordered)
    biased = signal.is_probability and abs(ordered.mean() - signal.success.mean()) > POOR_ECE
    weak = signal.is_probability and abs(pooled.value) < 0.2  # a score may be a rare alarm
    if share < CROWDED or not (biased or weak or pooled.at_chance):
        return None
    low, high = ordered[first], ordered[first + counts[first] - 1]
    where = "have the same value" if low == high else f"lie between {low:.3g} and {high:.3g}"
    return f"{math.floor(1000 * share) / 10:g}% of the rows {where}"


def _step_counting(signal: Signal, edges: dict[str, Edge]) -> str | None:
    pooled, by_depth, by_length = edges["pooled"], edges["beyond_depth"], edges["beyond_length"]
    follows_depth = _explained(signal.confidence, ranks(signal.depth)) >= 0.5
    if by_depth.lost(pooled) or (follows_depth and abs(by_depth.value) < NEGLIGIBLE):
        return f"and {by_depth} among rows of equal depth"
    # A good signal predicts length too, so here it must be little else.
    if by_length.lost(pooled) and _explained(signal.confidence, signal.cell) >= 0.9:
        return f"and {by_length} among rows of equal depth and episode length"
    return None


def _explained(values: Floats, group: Indices) -> float:
    """The share of the variance that lies between groups, adjusted for their number."""
    sizes = np.bincount(group)
    if len(sizes) == len(values) or values.min() == values.max():
        return 0.0
    left = values - (np.bincount(group, values) / sizes)[group]
    return float(1 - left @ left / (len(values) - len(sizes)) / values.var(ddof=1))


def _merits(signal: Signal, edges: dict[str, Edge], figures: dict[str, Estimate]) -> Iterator[str]:
    pooled, within, early = edges["pooled"], edges["within_task"], edges["early"]
    strength = "informative" if pooled.value >= CLEAR else "weakly informative"
    yield f"The signal is {strength} (AUROC {pooled})."
    if within.above:
        yield f"It tells a task's good attempts from its bad ones {_within(edges)}."
    elif not signal.is_flat:
        why = _why(figures, "within_task") if math.isnan(within.value) else None
        yield f"Whether it tells attempts at one task apart {_open(why, within)}."
    if not signal.depth.any():
        return
    if early.above:
        yield f"It works in the first three steps ({early})."
    elif early.lost(pooled):
        yield f"In the first three steps it is at chance ({early}), so it is of no use for triage."
    else:
        why = _why(figures, "early") if math.isnan(early.value) else None
        yield f"Whether it works early {_open(why, early)}."
    if edges["depth"].value > pooled.value:
        yield f"Depth alone does better ({edges['depth']})."


def _within(edges: dict[str, Edge]) -> str:
    """The mean of a signal that drifts with depth gives away how long the attempt was."""
    within, level = edges["within_task"], edges["within_task_and_step"]
    if level.at_chance or level.below:
        return f"({within}), though perhaps only by their length: at equal depth it is {level}"
    return f"({within})"


def _open(why: str | None, edge: Edge) -> str:
    return f"cannot be estimated: {why}" if why else f"is not settled by this data ({edge})"


def _why(figures: dict[str, Estimate], name: str) -> str | None:
    return figures[f"{name}_auroc"].why_not
