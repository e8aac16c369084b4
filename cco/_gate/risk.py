"""From the overseers' scores to the chance that a call is wrong: a logistic model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from cco._checks import Floats

# Untrained, a call that draws no concern has a risk of 2%, and a score of 1 at weight 1 makes
# that 88%.
QUIET, LOUD = -4.0, 6.0
LARGEST_SCORE = 1e12
_BASE_DOUBT, _SLOPE_DOUBT = 1.0, 1.5  # in log-odds; the second across an overseer's whole range
_LOWEST_BASE, _HIGHEST_BASE = -30.0, -2.0  # for a typical call; the second only as a first guess
_MOST_SPEAKING = 20  # in a larger panel, the others are for other kinds of call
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
    deviations = np.clip((scores - centre) / span, -10, 10)  # one wild score must not decide
    features = np.asfortranarray(np.column_stack([np.ones(len(scores)), deviations]))

    slopes = np.array(start.slopes) * span
    typical = min(max(float(start.log_odds(centre)), -8.0), 2.0)
    # A large panel shares the doubt of four overseers, or it would fit the noise of a few labels.
    slope_doubt = _SLOPE_DOUBT * math.sqrt(4 / min(max(len(span), 4), _MOST_SPEAKING))
    doubt = np.array([_BASE_DOUBT, *[slope_doubt] * len(span)])
    if start.trained:
        doubt /= 2
    else:  # it assumed scores from 0 to 1, and mostly near 0, which these may be seen not to be
        slopes, typical = slopes / np.maximum(span, 1.0), min(typical, _HIGHEST_BASE)
    least = np.array([_LOWEST_BASE, *_LEAST_SLOPE * slopes])
    best = _most_probable(features, losses, np.array([typical, *slopes]), doubt, least)
    slopes = best[1:] / span
    return RiskModel(float(best[0] - slopes @ centre), tuple(slopes.tolist()), trained=True)


def _most_probable(
    features: Floats, losses: Floats, prior: Floats, doubt: Floats, least: Floats
) -> Floats:
    """Newton's method, with no value below `least`.

    It runs while a store is locked, so it avoids BLAS's threads, which stall on a busy machine:
    scipy's L-BFGS-B took 75 ms there.
    """

    def cost(values: Floats) -> tuple[float, Floats]:
        odds = np.einsum("nm,m->n", features, values)
        misfit = (np.logaddexp(0, odds) - losses * odds).sum()
        return misfit + (((values - prior) / doubt) ** 2).sum() / 2, expit(odds)

    values, (lowest, risks) = prior, cost(prior)
    for _ in range(50):
        slope = np.einsum("nm,n->m", features, risks - losses) + (values - prior) / doubt**2
        spread = features.T * (risks * (1 - risks))
        curvature = np.einsum("kn,nm->km", spread, features) + np.diag(doubt**-2.0)
        root = np.linalg.cholesky(curvature)
        target = root.T @ (values - least) - np.linalg.solve(root, slope)
        step = least + nnls(root.T, target, maxiter=100 * len(prior))[0] - values
        while (trial := cost(values + step))[0] > lowest + 1e-9:
            step /= 2
        values, (lowest, risks) = values + step, trial
        if np.abs(step).max() < 1e-4:
            break
    return np.maximum(values, least)
