"""A threshold or a weight that is set once, on labelled steps, and then never moves."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from cco._checks import Floats, Indices
from cco._control.rules import Penalty
from cco._control.streams import published_penalties
from cco._risk_control import loosest_within, loss_limit

_GRID = 256  # thresholds or weights that are tried
_ALLOW_NONE, _ALLOW_ALL = -1.0, 1e300


def withdraw_above(
    threshold: float | None, utilities: Floats, scores: Floats, penalty: Penalty | None = None
) -> None:
    """Give a utility of −∞ to each candidate whose published penalty is over the threshold."""
    if threshold is not None:
        penalties = published_penalties(utilities, scores, penalty)
        utilities[:, 1:][penalties[:, 1:] > threshold] = -np.inf


@dataclass(frozen=True)
class LabelledSteps:
    """Steps with a loss for every candidate. The arrays are (T, K), and column 0 is the baseline.

    `starts` are the first steps of what the budget counts: every step, or every episode.
    """

    utilities: Floats
    penalties: Floats  # ∞ for a candidate that is absent or unscored
    losses: Floats
    starts: Indices

    def threshold(self, rate: float) -> float:
        """Conformal risk control: the largest penalty to allow, or −1 to allow none.

        The expected loss is at most `rate` if later steps are exchangeable with these. That needs
        a loss that grows with the threshold, so each counts as its worst at any lower one.
        """
        usable = self.penalties[self.penalties < np.inf]
        quantiles = np.quantile(usable, np.linspace(0, 1, _GRID), method="lower")
        thresholds = [*np.unique(quantiles)[:-1].tolist(), _ALLOW_ALL]
        allowed = (np.where(self.penalties <= t, self.utilities, -np.inf) for t in thresholds)
        worst_so_far = accumulate(map(self._losses, allowed), np.maximum)
        totals = (losses.sum() for losses in worst_so_far)
        return loosest_within(loss_limit(rate, len(self.starts)), thresholds, totals, _ALLOW_NONE)

    def weight(self, rate: float) -> float:
        """The least weight from which on these steps meet the rate; or the largest that matters."""
        usable = self.penalties < np.inf
        gains = np.where(usable, self.utilities - self.utilities[:, :1], -np.inf)
        penalties = np.where(usable, self.penalties, 0.0)
        priced = (gains > 0) & (penalties > 0)
        if not priced.any():
            return 0.0
        prices = gains[priced] / penalties[priced]
        weights = [*np.geomspace(1.01 * prices.max(), np.median(prices) / 100, _GRID).tolist(), 0.0]
        rates = (self._losses(gains - weight * penalties).mean() for weight in weights)
        return loosest_within(rate, weights, rates, otherwise=weights[0])

    def _losses(self, values: Floats) -> Floats:
        """The loss of each step or episode, if the candidate of the highest value is played."""
        chosen = self.losses[np.arange(len(values)), values.argmax(axis=1)]
        return np.maximum.reduceat(chosen, self.starts)
