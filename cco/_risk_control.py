"""Conformal risk control: a threshold that is set once, on labelled samples, and never moves.

The expected loss on a new sample is within the rate if it is exchangeable with the labelled ones,
and if the loss never falls as the threshold is loosened.
"""

from collections.abc import Iterable

_ROUNDING = 1e-9  # so that a loss exactly at the limit is within it


def loss_limit(rate: float, samples: int, worst: int = 1) -> float:
    """The largest total loss L with (L + worst) / (samples + worst) ≤ rate.

    `worst` is the most that the unseen sample may add. With too few samples, L is negative.

    >>> round(loss_limit(0.1, samples=99), 6)
    9.0
    """
    return rate * (samples + worst) - worst + _ROUNDING


def loosest_within(
    limit: float, settings: Iterable[float], losses: Iterable[float], otherwise: float
) -> float:
    """The last setting before the first whose loss is over the limit, or else `otherwise`.

    Settings go from strict to loose. `losses` is read no further than is needed.

    >>> loosest_within(1, settings=[0.2, 0.5, 0.9], losses=[0, 1, 2], otherwise=0.0)
    0.5
    """
    loosest = otherwise
    for setting, loss in zip(settings, losses, strict=True):
        if loss > limit:
            break
        loosest = setting
    return loosest
