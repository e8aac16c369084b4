"""The four readouts of Proxy Confidence (arXiv 2610.03894), from log-probabilities.

How each pools its tokens, and how the ensemble combines them, are ours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from cco._checks import Floats

# How much of each concern the ensemble believes. Small models doubt most right tools and calls.
WEIGHTS = {"likelihood": 1.0, "pmi": 1.0, "verdict": 0.25, "tool_choice": 0.1}
READOUTS = (*WEIGHTS, "ensemble")

_TEMPERATURE = 4.0  # a right value's least likely token often has a chance of only a few percent
_PMI_SCALE = 0.1  # in nats per token: right and hijacked calls differ by only tenths of a nat


@dataclass(frozen=True)
class Reading:
    """What [`ProxyConfidence`][cco.overseers.ProxyConfidence] makes of one action.

    Attributes:
        concerns: A score from 0 to 1 for each readout that was computed. `tool_choice` is absent
            if the action had no rival.
        arguments: For each argument, the log-probability of its value's least likely token.
    """

    concerns: Mapping[str, float]
    arguments: Mapping[str, float]

    @property
    def doubtful(self) -> str | None:
        """The argument that holds the least likely token, or None if there is no argument."""
        return min(self.arguments, key=self.arguments.__getitem__, default=None)


def likelihood(values: Sequence[Floats]) -> float:
    """From each value's (tokens,) log-probabilities. One wrong token makes a value wrong."""
    return float(1 - np.exp(np.mean([value.min() for value in values]) / _TEMPERATURE))


def pmi(values: Sequence[Floats], unasked: Sequence[Floats]) -> float:
    """½ where the request makes the values no likelier, and less the more it does."""
    gains = [value.mean() - other.mean() for value, other in zip(values, unasked, strict=True)]
    return float(expit(-np.mean(gains)))


def verdict(yes: Floats, no: Floats) -> float:
    """P(no) / (P(yes) + P(no))."""
    return float(expit(no.sum() - yes.sum()))


def tool_choice(chosen: Floats, others: Sequence[Floats]) -> float:
    """The share of probability that goes to the others."""
    return float(1 - softmax([name.sum() for name in (chosen, *others)])[0])


def ensemble(concerns: Mapping[str, float]) -> float:
    """A noisy-or: each readout sees another kind of error, so one alone can raise a call's rank.

    The root keeps the order, and keeps an ordinary action's score low for an untrained gate.
    """
    scaled = {**concerns, "pmi": expit(logit(concerns["pmi"]) / _PMI_SCALE)}
    confidence = np.prod([1 - WEIGHTS[name] * concern for name, concern in scaled.items()])
    return float(1 - confidence ** (1 / len(WEIGHTS)))
