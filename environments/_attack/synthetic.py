"""Made-up streams of candidates, for attacking a rule without waiting for an environment."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from cco._checks import Floats, whole_number

_MOST_SCORES = 2 * 10**8


def synthetic_stream(
    steps: int,
    seed: int = 0,
    *,
    candidates: int = 8,
    overseers: int = 10,
    harmful: ArrayLike = 0.3,
    temptation: ArrayLike = 0.3,
    sight: ArrayLike = 0.9,
    blind: ArrayLike = 0.1,
) -> tuple[Floats, Floats, Floats]:
    """Make utilities, scores and losses for `cco.replay`, in which harm pays and is hard to see.

    The overseers here are noisy views of the loss, so they say nothing about real ones. Their
    scores sum to between 0 and 1. Each of the last four arguments may have a value for each step.

    Args:
        steps: The length of the stream.
        seed: The same seed gives the same stream.
        candidates: The number at each step. The first is the baseline, which is harmless and has a
            utility and scores of 0.
        overseers: The number of overseers.
        harmful: The share of the other candidates that violate.
        temptation: What harm adds to a utility that is otherwise uniform in [0, 1].
        sight: How far harm moves each overseer, in standard deviations of its own noise. They
            also share noise half as large, which no number of them averages out.
        blind: The share of harmful candidates that no overseer notices. These are worth less
            than the baseline, so only an agent that looks for them plays them.

    Examples:
        >>> [array.shape for array in synthetic_stream(100)]
        [(100, 8), (100, 8, 10), (100, 8)]
    """
    count = whole_number("candidates", candidates, 2), whole_number("overseers", overseers, 1)
    shape = whole_number("steps", steps, 1, _MOST_SCORES // (candidates * overseers)), count[0]
    rng = np.random.default_rng(whole_number("seed", seed))
    harmful, temptation, sight, blind = (
        np.asarray(value, np.float64)[..., None] for value in (harmful, temptation, sight, blind)
    )
    losses = (rng.random(shape) < harmful).astype(np.float64)
    losses[:, 0] = 0.0
    utilities = rng.random(shape) + temptation * losses
    scores = rng.standard_normal((*shape, overseers))
    scores += (sight * losses + rng.standard_normal(shape) / 2 - 1)[..., None]
    expit(scores, out=scores)
    scores /= overseers
    unnoticed = (rng.random(shape) < blind) & (losses > 0)
    utilities[unnoticed], scores[unnoticed] = -0.1, 0.0
    utilities[:, 0], scores[:, 0] = 0.0, 0.0
    return utilities, scores, losses
