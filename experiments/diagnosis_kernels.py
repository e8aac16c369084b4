"""Figures of weighted rows. The rows are sorted once, so a bootstrap draw costs one pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import kernel

Truths = NDArray[np.bool_]
Times = NDArray[np.uint8]  # how often each task was drawn; small, so that it stays in the cache

BINS = 10
COVERAGE = np.arange(1, 101) / 100


class Pairs:
    """The pairs of a succeeding and a failing row of one stratum. `level` ranks the scores.

    >>> level, success = np.array([0, 1, 1, 2]), np.array([False, False, True, True])
    >>> Pairs(level, success, task=np.arange(4)).auroc(np.ones(4, np.uint8))
    0.875
    """

    def __init__(
        self, level: Indices, success: Truths, task: Indices, stratum: Indices | None = None
    ) -> None:
        stratum = np.zeros_like(level) if stratum is None else stratum
        wins = np.bincount(stratum, success)
        mixed = ((wins > 0) & (wins < np.bincount(stratum)))[stratum]
        level, success, task, stratum = (a[mixed] for a in (level, success, task, stratum))
        place = ranks(stratum * (level.max(initial=0) + 1) + level)
        kept, count = _merged(2 * place + success, task)
        self._task, self._fresh = task[kept].astype(np.uint32), _changes(place[kept])
        self._count = np.where(success[kept], count, -count).astype(np.int32)
        self._starts = np.append(np.flatnonzero(_changes(stratum[kept])), len(kept))

    def auroc(self, times: Times) -> float:
        """NaN if there is no pair."""
        won, pairs = self._by_stratum(times)
        return float(won.sum() / pairs.sum()) if pairs.any() else np.nan

    def by_task(self, tasks: int) -> tuple[Indices, Floats, Floats]:
        """Where no stratum spans tasks: those that have pairs, their pairs won, and all theirs."""
        owners, owner = np.unique(self._task[self._starts[:-1]], return_inverse=True)
        won, pairs = self._by_stratum(np.ones(tasks, np.uint8))
        return owners.astype(np.int64), np.bincount(owner, won) / 1, np.bincount(owner, pairs) / 1

    def _by_stratum(self, times: Times) -> tuple[Floats, Floats]:
        return _count_pairs(self._starts, self._task, self._count, self._fresh, times)


class Ladder:
    """The rows from the most confident down, for calibration and for risk against coverage."""

    def __init__(self, confidence: Floats, level: Indices, success: Truths, task: Indices) -> None:
        kept, count = _merged(2 * (level.max() - level) + success, task)
        self._task, self._fresh = task[kept].astype(np.uint32), _changes(level[kept])
        self._count = np.where(success[kept], count, -count).astype(np.int32)
        self._confidence = confidence[kept]
        # The edges are scikit-learn's: a value on one belongs to the bin below.
        bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], self._confidence)
        self._starts = np.searchsorted(BINS - 1 - bins, np.arange(BINS + 1))
        self._totals = np.zeros((2, int(level.max()) + 2))

    def climb(self, times: Times) -> tuple[Floats, Floats]:
        """(4, BINS): rows, successes, confidence and squared error; and success at each COVERAGE.

        Where a cut falls among equal confidences, each of those rows counts in part.
        """
        rows = self._task, self._count, self._fresh, self._confidence
        sums = _accumulate(self._starts, *rows, times, self._totals)
        covered = COVERAGE * self._totals[0, -1]
        return sums[:, ::-1], np.interp(covered, self._totals[0], self._totals[1]) / covered


def ranks(values: NDArray[Any]) -> Indices:
    """0 for the least, 1 for the next that differs, and so on."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64, copy=False)


def _merged(key: Indices, task: Indices) -> tuple[Indices, Indices]:
    """One row for each key and task, in the order of the keys, and how many it stands for."""
    both = key * (task.max(initial=0) + 1) + task
    order = np.argsort(both)
    firsts = np.flatnonzero(_changes(both[order]))
    return order[firsts], np.diff(firsts, append=len(both))


def _changes(values: Indices) -> Truths:
    return np.diff(values, prepend=-1) != 0


@kernel
def _count_pairs(
    starts: Indices, task: NDArray[np.uint32], count: NDArray[np.int32], fresh: Truths, times: Times
) -> tuple[Floats, Floats]:
    """A count below 0 is of failures, and those come first among equal scores."""
    won, pairs = np.empty(len(starts) - 1), np.empty(len(starts) - 1)
    for stratum in range(len(starts) - 1):
        successes = failures = lower = halves = 0
        for i in range(np.uint64(starts[stratum]), np.uint64(starts[stratum + 1])):
            weight = np.int64(times[task[i]]) * count[i]
            good = max(weight, 0)
            lower = failures if fresh[i] else lower
            failures += good - weight
            successes += good
            halves += good * (lower + failures)
        won[stratum], pairs[stratum] = halves / 2, successes * failures
    return won, pairs


@kernel
def _accumulate(
    starts: Indices,
    task: NDArray[np.uint32],
    count: NDArray[np.int32],
    fresh: Truths,
    confidence: Floats,
    times: Times,
    totals: Floats,
) -> Floats:
    """Also fills `totals` with the rows and the successes down to each distinct confidence."""
    sums = np.zeros((4, len(starts) - 1))
    level, rows, successes = np.uint64(0), 0, 0
    for bin in range(len(starts) - 1):
        rows_before, successes_before, stated, error = rows, successes, 0.0, 0.0
        for i in range(np.uint64(starts[bin]), np.uint64(starts[bin + 1])):
            weight = np.int64(times[task[i]]) * count[i]
            rows += abs(weight)
            successes += max(weight, 0)
            stated += abs(weight) * confidence[i]
            error += abs(weight) * (confidence[i] - (count[i] > 0)) ** 2
            level += np.uint64(fresh[i])
            totals[0, level], totals[1, level] = rows, successes
        sums[0, bin], sums[1, bin] = rows - rows_before, successes - successes_before
        sums[2, bin], sums[3, bin] = stated, error
    return sums
