"""95% intervals from resampling whole groups, such as tasks or customers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats
from cco._jit import kernel
from cco._words import with_interval

# How often each group was drawn. That is about once, and small numbers stay in the cache.
Times = NDArray[np.uint8]

RESAMPLES = 1000
FEWEST_GROUPS = 10  # resampling fewer gives intervals that are far too narrow


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. `why_not` says why either is None."""

    value: float | None
    interval: tuple[float, float] | None = None
    why_not: str | None = None

    def text(self, form: Callable[[float], str] = "{:.2f}".format) -> str:
        wide = self.interval is not None and self.interval[0] < self.interval[1]
        return with_interval(self.value, self.interval if wide else None, form)


def resampled(figures: Callable[[Times], Floats], groups: int, seed: int, draws: int) -> Floats:
    """(3, F): the figures and their bounds, from a function of how often each group is drawn.

    A figure has NaN for bounds if more than 2.5% of the draws leave it undefined.
    """
    random = np.random.default_rng(seed)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = figures(np.ones(groups, np.uint8))
        bounds = np.full((2, len(values)), np.nan)
        if groups >= FEWEST_GROUPS and draws:
            table = np.empty((draws, len(values)))
            for row in table:
                row[:] = figures(_tally(random.integers(groups, size=groups, dtype=np.uint32)))
            usable = np.isfinite(table).mean(axis=0) >= 0.975
            if usable.any():
                bounds[:, usable] = np.nanquantile(table[:, usable], [0.025, 0.975], axis=0)
    return np.vstack([values, bounds])


def estimate(column: Floats, groups: int, called: str, source: str) -> Estimate:
    """From a column of `resampled`. The groups are `called` tasks, say, and `source` has them."""
    value, low, high = column.tolist()
    if not np.isfinite(value):
        return Estimate(None)
    if np.isfinite(low):
        return Estimate(value, (low, high))
    if groups < FEWEST_GROUPS:
        why = f"an interval needs {FEWEST_GROUPS} {called}, and {source} has {groups}"
        return Estimate(value, None, why)
    return Estimate(value, None, f"it rests on too few of the {called} for an interval")


@kernel
def _tally(drawn: NDArray[np.uint32]) -> Times:
    times = np.zeros(len(drawn), np.uint8)
    for group in drawn:
        times[group] += 1
    return times
