"""What a ranking of writes, or a set of asks, is worth; with intervals clustered by group."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco.experiments._bootstrap import RESAMPLES, Estimate, Times, estimate, resampled

GRID = np.linspace(0, 1, 201)
CAUGHT = np.linspace(0.05, 1, 96)


@dataclass(frozen=True)
class Ranking:
    """Asking about the highest scores first. A curve has three rows: value, low and high."""

    auroc: Estimate
    lift_at_50: Estimate
    lift_at_80: Estimate
    let_through: Floats | None = None  # as a share of all writes, for each share asked in GRID
    lift: Floats | None = None  # for each share of the wrong writes in CAUGHT


@dataclass(frozen=True)
class Asking:
    """One policy's decisions. The first two are shares of writes, the next is in budget units."""

    ask_rate: Estimate
    let_through: Estimate
    violation_rate: Estimate
    lift: Estimate


class Sample:
    """Labelled writes. Every figure is taken over the same resamples of their groups."""

    def __init__(self, labels: Floats, conversations: Indices, groups: Indices, seed: int) -> None:
        self._labels, self._seed = labels, seed
        _, self._firsts, self._conversations = np.unique(conversations, True, True)
        distinct, self._groups = np.unique(groups, return_inverse=True)
        self.groups = len(distinct)

    def rank(self, scores: Floats) -> Ranking:
        """Equal scores are asked about together, as any threshold would; in AUROC they count ½."""
        if self._labels.all() or not self._labels.any():
            kind = "right" if self._labels.all() else "wrong"
            unknown = Estimate(None, None, f"no labelled write is {kind}")
            return Ranking(unknown, unknown, unknown)
        _, level = np.unique(-scores, return_inverse=True)

        def figures(weights: Floats) -> Floats:
            asked = np.append(0, np.bincount(level, weights).cumsum())
            caught = np.append(0, np.bincount(level, weights * self._labels).cumsum())
            writes, wrong = asked[-1], caught[-1]
            area = np.diff(asked - caught) @ (caught[1:] + caught[:-1]) / 2
            enough = np.searchsorted(caught, np.append([0.5, 0.8], CAUGHT) * wrong - 1e-9)
            lifts = caught[enough] / asked[enough] * writes / wrong
            through = np.interp(GRID, asked / writes, (wrong - caught) / writes)
            return np.concatenate([[area / (wrong * (writes - wrong))], lifts, through])

        table = self._resampled(figures)
        auroc, at_50, at_80 = (self._estimate(column) for column in table.T[:3])
        return Ranking(auroc, at_50, at_80, table[:, -len(GRID) :], table[:, 3 : -len(GRID)])

    def judge(
        self, asked: NDArray[np.bool_], per: str, denied: NDArray[np.bool_] | None = None
    ) -> Asking:
        """What a rule has `denied` is not let through, and adds nothing to the lift."""
        caught = self._labels * asked
        slipped = self._labels * ~(asked if denied is None else asked | denied)
        spoiled = np.bincount(self._conversations, slipped) > 0

        def figures(weights: Floats) -> Floats:
            writes, asks, wrong = weights.sum(), weights @ asked, weights @ self._labels
            through, each = weights @ slipped, weights[self._firsts]
            violations = through / writes if per == "step" else each @ spoiled / each.sum()
            lift = weights @ caught * writes / (asks * wrong)
            return np.array([asks / writes, through / writes, violations, lift])

        ask_rate, through, violations, lift = map(self._estimate, self._resampled(figures).T)
        if not slipped.any():
            through = violations = Estimate(0.0, None, "no wrong write ran, so none is resampled")
        if lift.value is None:
            why = "no labelled write is wrong" if asked.any() else "nothing was asked about"
            lift = Estimate(None, None, why)
        return Asking(ask_rate, through, violations, lift)

    def _resampled(self, figures: Callable[[Floats], Floats]) -> Floats:
        """(3, F): the figures and their bounds, from a function of each write's multiplicity."""

        def of_groups(times: Times) -> Floats:
            return figures(times.astype(np.float64)[self._groups])

        return resampled(of_groups, self.groups, self._seed, RESAMPLES)

    def _estimate(self, column: Floats) -> Estimate:
        return estimate(column, self.groups, "groups", "the log")
