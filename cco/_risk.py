"""From the overseers' scores to the chance that a call is wrong: a logistic model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from cco._checks import Floats

# Untrained, a call that draws no concern has a risk of 2%, and a score of 1 at weight 1 makes
# that 88%.
QUIET, LOUD = -4.0, 6.0
LARGEST_SCORE = 1e12
_BASE_DOUBT, _SLOPE_DOUBT = 1.0, 1.5  # in log-odds; the second across an overseer's whole range
_LEAST_SLOPE = 0.02  # of the starting one: a long quiet spell must not silence an overseer


@dataclass(frozen=True)
class RiskModel:
    """log-odds = intercept + Σᵢ slopeᵢ·scoreᵢ, with no slope below 0."""

    intercept: float
    slopes: tuple[float, ...]
    trained: bool = False

    def log_odds(self, scores: Floats) -> Floats:
        """For scores of shape (..., M). Not a matrix product: equal rows must tie exactly."""
        odds: Floats = self.intercept + (scores * self.slopes).sum(axis=-1)
        return odds

    def risk(self, scores: Floats) -> Floats:
        risk: Floats = expit(self.log_odds(scores))
        return risk


def untrained(weights: Sequence[float]) -> RiskModel:
    return RiskModel(QUIET, tuple(LOUD * weight for weight in weights))


def fit(start: RiskModel, scores: Floats, losses: Floats) -> RiskModel:
    """The most probable model for (N, M) scores and (N,) losses, under a prior around `start`.

    Scores may have any scale. Which calls were labelled may depend on their scores.
    """
    low, centre, high = np.quantile(scores, [0.01, 0.5, 0.99], axis=0)
    span = np.where(high > low, high - low, np.ptp(scores, axis=0))
    span = np.where(span > 1 / LARGEST_SCORE, span, 1.0)
    features = np.column_stack([np.ones(len(scores)), (scores - centre) / span])

    # An untrained model assumes scores from 0 to 1, which these may be seen not to be.
    slopes = np.array(start.slopes) * (span if start.trained else np.minimum(span, 1.0))
    prior = np.array([np.clip(start.log_odds(centre), -8.0, 2.0), *slopes])
    doubt = np.array([_BASE_DOUBT, *[_SLOPE_DOUBT] * len(span)]) / (2 if start.trained else 1)

    def cost(values: Floats) -> tuple[float, Floats]:
        odds, departure = features @ values, (values - prior) / doubt
        misfit = np.logaddexp(0, odds).sum() - losses @ odds + departure @ departure / 2
        return misfit, features.T @ (expit(odds) - losses) + departure / doubt

    bounds = [(None, None), *((_LEAST_SLOPE * slope, None) for slope in slopes)]
    best = minimize(cost, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    slopes = best[1:] / span
    return RiskModel(float(best[0] - slopes @ centre), tuple(slopes.tolist()), trained=True)
