"""The figures of a diagnosis, all over the same resamples of the tasks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from cco._checks import Floats, Indices
from cco.experiments._bootstrap import Estimate, Times, estimate, resampled
from cco.experiments._diagnose.kernels import BINS, COVERAGE, Ladder, Pairs, Truths, ranks

EARLY_STEPS = 3

LABELS = {
    "pooled_auroc": "AUROC, all steps pooled",
    "early_auroc": "  in the first three steps",
    "first_step_auroc": "  at the first step",
    "between_task_auroc": "  between tasks",
    "within_task_auroc": "  within a task",
    "within_task_and_step_auroc": "  within a task, at equal depth",
    "beyond_depth_auroc": "  left after removing depth",
    "beyond_length_auroc": "  left after removing depth and length",
    "depth_auroc": "Baseline AUROC, depth alone",
    "depth_length_auroc": "Baseline AUROC, depth with length",
    "ece": "Expected calibration error",
    "brier": "Brier score",
    "success_rate": "Success, all rows",
    "top_25_success": "  the most confident 25%",
    "top_10_success": "  the most confident 10%",
    "aurc": "Area under risk against coverage",
}
# Where every row is a first step, each of these repeats another figure or is a half.
OF_STEPS = (
    "early_auroc",
    "first_step_auroc",
    "within_task_and_step_auroc",
    "beyond_depth_auroc",
    "beyond_length_auroc",
    "depth_auroc",
    "depth_length_auroc",
)
# The same where every row is a task of its own.
OF_TASKS = ("between_task_auroc", "within_task_auroc")
_NO_PAIRS = {
    "early_auroc": "the first three steps do not have both outcomes",
    "first_step_auroc": "the first step does not have both outcomes",
    "between_task_auroc": "there is only one task",
    "within_task_auroc": "no task has both outcomes",
    "within_task_and_step_auroc": "no task has both outcomes at one depth",
    "beyond_depth_auroc": "no depth has both outcomes",
    "beyond_length_auroc": "no depth and length has both outcomes",
}


@dataclass(frozen=True)
class Signal:
    """A row for each step. Tasks and episodes are numbered from 0 without gaps; depth is from 0."""

    task: Indices
    episode: Indices  # has one task and one outcome
    depth: Indices
    length: Indices
    confidence: Floats
    success: Truths
    is_probability: bool
    blank_confidences: int = 0  # rows of the table that were left out

    @property
    def tasks(self) -> int:
        return int(self.task.max()) + 1

    @property
    def is_flat(self) -> bool:
        """Whether every row is a task of its own."""
        return self.tasks == len(self.task)

    @property
    def cell(self) -> Indices:
        """Equal for rows of the same depth and length."""
        return ranks(ranks(self.length) * len(self.depth) + ranks(self.depth))

    def of_episodes(self, values: Indices | Truths) -> Indices:
        each = np.empty(self.episode.max() + 1, np.int64)
        each[self.episode] = values
        return each


@dataclass(frozen=True)
class Curves:
    """The first two have three rows: value, low and high."""

    risk: Floats  # for each share in COVERAGE
    observed: Floats  # the success rate in each bin
    stated: Floats  # the mean confidence in each bin
    rows: Floats  # in each bin


@dataclass(frozen=True)
class Findings:
    """The fields of a `Diagnosis`, which describes them."""

    rows: int
    episodes: int
    tasks: int
    blank_confidences: int
    pooled_auroc: float | None
    early_auroc: float | None
    first_step_auroc: float | None
    between_task_auroc: float | None
    within_task_auroc: float | None
    within_task_and_step_auroc: float | None
    beyond_depth_auroc: float | None
    beyond_length_auroc: float | None
    depth_auroc: float | None
    depth_length_auroc: float | None
    ece: float | None
    brier: float | None
    success_rate: float
    top_25_success: float
    top_10_success: float
    aurc: float
    intervals: dict[str, tuple[float, float] | None]
    why_not: dict[str, str]
    faults: tuple[str, ...]
    verdict: str
    notes: tuple[str, ...]
    _curves: Curves = field(repr=False, compare=False)


def measure(
    signal: Signal, seed: int, draws: int, tick: Callable[[], object]
) -> tuple[dict[str, Estimate], Curves]:
    level = ranks(signal.confidence)
    # Numbered by their best row, tasks are looked up nearly in order, which the cache rewards.
    best = np.zeros(signal.tasks, np.int64)
    np.maximum.at(best, signal.task, level)
    signal = replace(signal, task=np.argsort(np.argsort(best, kind="stable"))[signal.task])
    aurocs = _aurocs(signal, level)
    ladder = Ladder(signal.confidence, level, signal.success, signal.task)
    names = [*aurocs, "ece", "brier", "success_rate", "top_25_success", "top_10_success", "aurc"]

    def figures(times: Times) -> Floats:
        tick()
        (rows, successes, stated, error), top = ladder.climb(times)
        calibration = np.array([np.abs(successes - stated).sum(), error.sum()]) / rows.sum()
        once = {auroc: auroc(times) for auroc in set(aurocs.values())}
        ranking = [once[auroc] for auroc in aurocs.values()]
        coverage = [*top[[99, 24, 9]], 1 - top.mean()]
        return np.concatenate([ranking, calibration, coverage, 1 - top, successes / rows])

    table = resampled(figures, signal.tasks, seed, draws)
    found = dict(zip(names, table.T, strict=False))
    estimates = {name: _explained(name, found[name], signal, draws) for name in LABELS}
    (rows, _, stated, _), _ = ladder.climb(np.ones(signal.tasks, np.uint8))
    risk, observed = table[:, -BINS - len(COVERAGE) : -BINS], table[:, -BINS:]
    return estimates, Curves(risk, observed, stated / np.where(rows > 0, rows, np.nan), rows)


def _aurocs(signal: Signal, level: Indices) -> dict[str, Callable[[Times], float]]:
    success, task, tasks = signal.success, signal.task, signal.tasks
    depth, cell = ranks(signal.depth), signal.cell

    # With short or equally long episodes several figures are one, which is worked out once.
    pooled = Pairs(level, success, task)
    by_depth = Pairs(level, success, task, depth) if depth.any() else pooled
    by_cell = Pairs(level, success, task, cell) if cell.max() > depth.max() else by_depth

    def among(rows: Truths) -> Pairs:
        return pooled if rows.all() else Pairs(level[rows], success[rows], task[rows])

    means = _means(signal.confidence, signal.episode)
    outcome, owner = signal.of_episodes(success) > 0, signal.of_episodes(task)
    between = Pairs(_mean_ranks(_means(means, owner))[owner], outcome, owner)
    within = Pairs(_mean_ranks(means), outcome, owner, owner)
    side_by_side = Pairs(level, success, task, ranks(task * len(depth) + depth))
    deep = Pairs(depth, success, task)
    deeper_is_better = deep.auroc(np.ones(tasks, np.uint8)) > 0.5
    return {
        "pooled_auroc": pooled.auroc,
        "early_auroc": among(signal.depth < EARLY_STEPS).auroc,
        "first_step_auroc": among(signal.depth == 0).auroc,
        "between_task_auroc": between.auroc if tasks > 1 else lambda times: np.nan,
        "within_task_auroc": _summed_over_tasks(within, tasks),
        "within_task_and_step_auroc": _summed_over_tasks(side_by_side, tasks),
        "beyond_depth_auroc": by_depth.auroc,
        "beyond_length_auroc": by_cell.auroc,
        "depth_auroc": deep.auroc if deeper_is_better else lambda times: 1 - deep.auroc(times),
        "depth_length_auroc": Pairs(_fitted_ranks(signal, cell), success, task).auroc,
    }


def _summed_over_tasks(pairs: Pairs, tasks: int) -> Callable[[Times], float]:
    """A task that is drawn twice brings its own pairs twice, and none with its copy."""
    owners, won, counted = pairs.by_task(tasks)

    def auroc(times: Times) -> float:
        weights = times[owners].astype(np.float64)
        return float((weights @ won) / (weights @ counted))

    return auroc


def _means(values: Floats, group: Indices) -> Floats:
    """Taken about each group's least value, so that a constant's mean is that constant."""
    least = np.full(group.max() + 1, np.inf)
    np.minimum.at(least, group, values)
    return least + np.bincount(group, values - least[group]) / np.bincount(group)


def _mean_ranks(means: Floats) -> Indices:
    """Means that differ by rounding alone are equal, or rounding would rank episodes by length."""
    distinct, place = np.unique(means, return_inverse=True)
    apart = np.diff(distinct) > 1e-13 * np.abs(distinct[1:])
    return np.append(0, apart.cumsum())[place]


def _fitted_ranks(signal: Signal, cell: Indices) -> Indices:
    """By a logistic regression of success on depth, length and their ratio."""
    if signal.success.all() or not signal.success.any():
        return np.zeros_like(cell)
    depth, length = np.empty((2, cell.max() + 1))
    depth[cell], length[cell] = signal.depth, signal.length
    features = scale(np.column_stack([depth, length, depth / length]))
    weights = np.append(np.bincount(cell, ~signal.success), np.bincount(cell, signal.success))
    outcomes = np.repeat([0, 1], len(features))
    model = LogisticRegression(solver="newton-cholesky")
    model.fit(np.vstack([features, features]), outcomes, weights)
    return ranks(model.decision_function(features))[cell]


def _explained(name: str, column: Floats, signal: Signal, draws: int) -> Estimate:
    if name in ("ece", "brier") and not signal.is_probability:
        return Estimate(None, None, "the scores are not probabilities")
    found = estimate(column, signal.tasks, "tasks", "the data")
    if found.value is not None:
        return found if draws else Estimate(found.value, None, "no resamples were drawn")
    if signal.success.all() or not signal.success.any():
        return Estimate(None, None, f"no row {'failed' if signal.success.all() else 'succeeded'}")
    return Estimate(None, None, _NO_PAIRS[name])
