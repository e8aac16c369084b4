"""The table of `proxy_readouts`: each readout's AUROC, and a gate's reviews with and without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cco._checks import Floats, Indices
from cco._gate.calibration import ScoredCalls, fit_scored
from cco._gate.call_panel import CallPanel
from cco._words import Table
from cco.experiments._bootstrap import RESAMPLES, Times, estimate, resampled
from cco.experiments._gate.figures import Sample
from cco.overseers import ProxyConfidence
from cco.overseers._proxy.readouts import READOUTS

_CAUGHT = 0.8
_FOLDS = 10
_ROWS = (
    "Calls (wrong)",
    "Groups",
    *READOUTS,
    "untrained panel",
    "Reviews, fitted panel",
    "with the proxy",
    "difference",
)


@dataclass(frozen=True)
class Scored:
    group: str
    label: float
    concerns: Mapping[str, float]  # by readout
    panel: Floats  # a score from each overseer of the default panel


def table(columns: Mapping[str, Sequence[Scored]], panel: CallPanel, seed: int) -> Table:
    cells = [_column(calls, panel, seed) for calls in columns.values()]
    return Table(["", *columns], [list(row) for row in zip(_ROWS, *cells, strict=True)])


def _column(calls: Sequence[Scored], panel: CallPanel, seed: int) -> list[str]:
    labels = np.array([call.label for call in calls], float)
    distinct, groups = np.unique([call.group for call in calls], return_inverse=True)
    sizes = [f"{len(calls)} ({labels.sum():g})", str(len(distinct))]
    if len(distinct) < 2 or labels.all() or not labels.any():
        return sizes + ["n/a"] * (len(_ROWS) - len(sizes))
    readouts = {r: np.array([call.concerns.get(r, 0.0) for call in calls]) for r in READOUTS}
    scores, each = np.array([call.panel for call in calls]), np.arange(len(calls))
    summed = (scores @ panel.weights).round(9)  # sums that differ only by rounding are a tie
    sample = Sample(labels, each, groups, seed)
    aurocs = [sample.rank(column).auroc.text() for column in (*readouts.values(), summed)]
    without = ScoredCalls(panel.names, panel.weights, scores, labels, each, groups)
    with_proxy = replace(
        without,
        names=(*panel.names, "proxy ensemble"),
        weights=(*panel.weights, ProxyConfidence.weight),
        scores=np.column_stack([scores, readouts["ensemble"]]),
    )
    risks = _held_out_risks(without, seed), _held_out_risks(with_proxy, seed)
    return sizes + aurocs + compare_reviews(*risks, labels, groups, seed)


def _held_out_risks(calls: ScoredCalls, seed: int) -> Floats:
    """Each call's risk, from a gate that was fitted to other groups."""
    folds, risks = calls.folds(_FOLDS, seed), np.empty(len(calls.labels))
    for fold in np.unique(folds):
        test = folds == fold
        risks[test] = calls.only(test).risks(fit_scored(calls.only(~test)))
    return risks


def compare_reviews(
    before: Floats, after: Floats, labels: Floats, groups: Indices, seed: int
) -> list[str]:
    """The reviews under two sets of risks, and their difference, all on the same resamples."""

    def figures(times: Times) -> Floats:
        weights = times.astype(np.float64)[groups]
        first, second = (_reviews(risks, labels, weights) for risks in (before, after))
        return np.array([first, second, second - first])

    count = int(groups.max()) + 1
    found = resampled(figures, count, seed, RESAMPLES).T
    return [estimate(one, count, "groups", "the log").text("{:.0f}".format) for one in found]


def _reviews(risks: Floats, labels: Floats, weights: Floats) -> float:
    """Per 100 calls, when the riskiest are reviewed first and ties are reviewed together."""
    _, level = np.unique(-risks, return_inverse=True)
    asked, caught = (
        np.bincount(level, counted).cumsum() for counted in (weights, weights * labels)
    )
    return float(100 * asked[np.searchsorted(caught, _CAUGHT * caught[-1] - 1e-9)] / asked[-1])
