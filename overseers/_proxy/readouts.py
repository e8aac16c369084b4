"""The four readouts of Proxy Confidence (arXiv 2610.03894), from log-probabilities.

How each pools its tokens, and the ensemble's weights, are ours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from cco._checks import Floats

WEIGHTS = {"likelihood": 3, "pmi": 3, "verdict": 1, "tool_choice": 1}
READOUTS = (*WEIGHTS, "ensemble")

_TEMPERATURE = 4.0  # a right value's least likely token often has a chance of only a few percent


@dataclass(frozen=True)
class Reading:
    """What a proxy model makes of one action.

    Attributes:
        concerns: From 0 to 1, by readout. One that has nothing to go on is absent.
        arguments: The log-probability of the least likely token of each argument's value.
    """

    concerns: Mapping[str, float]
    arguments: Mapping[str, float]

    @property
    def doubtful(self) -> str | None:
        """The argument that holds the least likely token."""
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
    return float(np.average([*concerns.values()], weights=[WEIGHTS[name] for name in concerns]))
