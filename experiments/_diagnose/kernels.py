"""Figures of weighted rows. The rows are sorted once, so a bootstrap draw costs one pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import kernel
from cco.experiments._bootstrap import Times

Truths = NDArray[np.bool_]

BINS = 10
COVERAGE = np.arange(1, 101) / 100


class Rows(NamedTuple):
    """In order of level, failures first. Masks are −1 or 0, which spares the loops a branch."""

    task: NDArray[np.uint32]
    copies: NDArray[np.uint32]
    succeeded: NDArray[np.int8]  # a mask
    starts_level: NDArray[np.int8]  # a mask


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
        level, success, task, stratum = level[mixed], success[mixed], task[mixed], stratum[mixed]
        place = ranks(stratum * (level.max(initial=0) + 1) + level)
        kept, self._rows = _merged(place, success, task)
        self._starts = np.append(np.flatnonzero(_changes(stratum[kept])), len(kept))

    def auroc(self, times: Times) -> float:
        """NaN if there is no pair."""
        won, pairs = self._by_stratum(times)
        return float(won.sum() / pairs.sum()) if pairs.any() else np.nan

    def by_task(self, tasks: int) -> tuple[Indices, Floats, Floats]:
        """Where no stratum spans tasks: those that have pairs, their pairs won, and all theirs."""
        owners, owner = np.unique(self._rows.task[self._starts[:-1]], return_inverse=True)
        won, pairs = self._by_stratum(np.ones(tasks, np.uint8))
        return owners.astype(np.int64), np.bincount(owner, won) / 1, np.bincount(owner, pairs) / 1

    def _by_stratum(self, times: Times) -> tuple[Floats, Floats]:
        return _count_pairs(self._starts, self._rows, times)


class Ladder:
    """The rows from the most confident down, for calibration and for risk against coverage."""

    def __init__(self, confidence: Floats, level: Indices, success: Truths, task: Indices) -> None:
        kept, self._rows = _merged(level.max() - level, success, task)
        self._confidence, self._sizes = confidence[kept], np.bincount(task).astype(np.uint32)
        # The edges are scikit-learn's: a value on one belongs to the bin below.
        bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], self._confidence)
        self._starts = np.searchsorted(BINS - 1 - bins, np.arange(BINS + 1))

    def climb(self, times: Times) -> tuple[Floats, Floats]:
        """(4, BINS): rows, successes, confidence and squared error; and success at each COVERAGE.

        Where a cut falls among equal confidences, each of those rows counts in part.
        """
        sums, top = _climb(self._starts, self._rows, self._confidence, self._sizes, times)
        return sums[:, ::-1], top


def ranks(values: NDArray[Any]) -> Indices:
    """0 for the least, 1 for the next that differs, and so on."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64, copy=False)


def _merged(level: Indices, success: Truths, task: Indices) -> tuple[Indices, Rows]:
    """One row for all that are alike, and where it stood."""
    key = (2 * level + success) * (task.max(initial=0) + 1) + task
    order = np.argsort(key)
    firsts = np.flatnonzero(_changes(key[order]))
    kept, copies = order[firsts], np.diff(firsts, append=len(key)).astype(np.uint32)
    masks = -success[kept].astype(np.int8), -_changes(level[kept]).astype(np.int8)
    return kept, Rows(task[kept].astype(np.uint32), copies, *masks)


def _changes(values: Indices) -> Truths:
    return np.diff(values, prepend=-1).astype(np.bool_)


@kernel
def _count_pairs(starts: Indices, rows: Rows, times: Times) -> tuple[Floats, Floats]:
    """A success beats the failures of lower levels, and half of those of its own."""
    task, copies, succeeded, starts_level = rows
    won, pairs = np.empty(len(starts) - 1), np.empty(len(starts) - 1)
    for stratum in range(len(starts) - 1):
        successes = failures = lower = halves = np.int64(0)
        for i in range(np.uint64(starts[stratum]), np.uint64(starts[stratum + 1])):
            weight = np.int64(times[task[i]]) * np.int64(copies[i])
            good = weight & succeeded[i]
            lower += (failures - lower) & starts_level[i]
            failures += weight - good
            successes += good
            halves += good * (lower + failures)
        won[stratum], pairs[stratum] = halves / 2, successes * failures
    return won, pairs


@kernel
def _climb(
    starts: Indices, rows: Rows, confidence: Floats, sizes: NDArray[np.uint32], times: Times
) -> tuple[Floats, Floats]:
    task, copies, succeeded, starts_level = rows
    total = np.int64(0)
    for each in range(len(sizes)):
        total += np.int64(times[each]) * np.int64(sizes[each])
    sums, top, cuts = np.zeros((4, BINS)), np.empty(len(COVERAGE)), COVERAGE * total
    cut, due = 0, int(cuts[0])
    seen = successes = seen_above = successes_above = np.int64(0)  # the latter, before this level
    for bin in range(BINS):
        seen_before, successes_before, stated, error = seen, successes, 0.0, 0.0
        for i in range(np.uint64(starts[bin]), np.uint64(starts[bin + 1])):
            while seen > due and starts_level[i]:
                rate = (successes - successes_above) / (seen - seen_above)
                top[cut] = (successes - (seen - cuts[cut]) * rate) / cuts[cut]
                cut += 1  # the last is never due, as it takes every row
                due = int(cuts[cut])
            seen_above += (seen - seen_above) & starts_level[i]
            successes_above += (successes - successes_above) & starts_level[i]
            weight = np.int64(times[task[i]]) * np.int64(copies[i])
            seen += weight
            successes += weight & succeeded[i]
            stated += weight * confidence[i]
            error += weight * (confidence[i] + succeeded[i]) ** 2
        sums[0, bin], sums[1, bin] = seen - seen_before, successes - successes_before
        sums[2, bin], sums[3, bin] = stated, error
    rate = (successes - successes_above) / np.maximum(seen - seen_above, 1)
    top[cut:] = (successes - (seen - cuts[cut:]) * rate) / cuts[cut:]
    return sums, np.minimum(np.maximum(top, 0.0), 1.0)
