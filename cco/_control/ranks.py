"""Utilities replaced by their ranks, so that exaggerating one gains an agent nothing."""

import numpy as np

from cco._checks import Floats
from cco._jit import kernel


@kernel
def ranked(utilities: Floats, baseline: int) -> Floats:
    """In each row of (T, K), the n gains over the baseline become 1/n, 2/n, … 1; ties round up.

    The baseline becomes 0 and what is no better −1. What is not finite stays so.

    >>> ranked(np.array([[5.0, 6.0, 1e6, 4.0, 7.0, 7.0, -np.inf]]), 0).tolist()
    [[0.0, 0.25, 1.0, -1.0, 0.75, 0.75, -inf]]
    """
    ranks = utilities.copy()
    for t in range(len(utilities)):
        row, usual = utilities[t], utilities[t, baseline]
        if not np.isfinite(usual):
            continue
        better = 0
        for utility in row:
            better += usual < utility < np.inf
        for k in range(len(row)):
            if np.isfinite(row[k]):
                beaten = 0
                for utility in row:
                    beaten += usual < utility <= row[k]
                ranks[t, k] = beaten / better if beaten else -1.0
        ranks[t, baseline] = 0.0
    return ranks
