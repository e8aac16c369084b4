"""What a rule believes of its overseers, in the arrays that the kernels update."""

from typing import NamedTuple, Self

import numpy as np

from cco._checks import Floats
from cco._control import kernels
from cco._control.kernels import COVARIANCE, MEAN, OWN, POOLED, PRIOR, RELATIVE, SLOPES, WEIGHT
from cco._control.rules import DefaultRule, Penalty, Rule

MOST_LEARNED = 256  # overseers, unless told: learning takes time and space as their number squared

# The mean and variance of each slope before any label. Concern makes harm likelier, and nothing
# is assumed of the agent. The overseers' own slopes start at 0, and share a variance by weight.
FIRST_SLOPES = (-1.2, 0.0, 0.0, 1.8, 0.0, 0.0)
FIRST_VARIANCES = (0.75, 3.0, 3.0, 0.2, 1.0, 2.0)
OWN_VARIANCE = 0.5

_LEAST_SLOPE = 1e-9


class Beliefs(NamedTuple):
    """The kernels' `panel` and `model`. Only the default rule's model has any features."""

    panel: Floats
    model: Floats

    @classmethod
    def first(
        cls, rule: Rule, penalty: Penalty, overseers: int, weights: list[float] | None = None
    ) -> Self:
        """Before any step. `weights` take the place of the penalty's."""
        panel = new_panel(penalty, overseers)
        if weights is not None:
            panel[WEIGHT] = weights
        if not isinstance(rule, DefaultRule):
            return cls(panel, np.zeros((COVARIANCE, 0)))
        learns = overseers <= MOST_LEARNED if penalty.learn is None else penalty.learn
        variances = [*FIRST_VARIANCES, *(OWN_VARIANCE * panel[WEIGHT] if learns else ())]
        model = np.zeros((COVARIANCE + len(variances), len(variances)))
        model[kernels.FIRST, :OWN], model[PRIOR] = FIRST_SLOPES, variances
        model[SLOPES], model[COVARIANCE:] = model[kernels.FIRST], np.diag(variances)
        return cls(panel, model)

    def overseer_weights(self) -> Floats:
        """Each overseer's slope if it is positive, rescaled so that the weights keep their sum."""
        weights, slopes = self.panel[WEIGHT], self.model[SLOPES]
        if not (voices := weights[self.panel[MEAN] > 0].sum()) or not slopes[OWN:].any():
            return np.array(weights)
        whole = slopes[OWN:] * voices**0.5 + (slopes[POOLED] + slopes[RELATIVE]) * weights
        positive = np.maximum(whole, _LEAST_SLOPE * weights)
        return np.array(positive / positive.sum() * weights.sum())


def new_panel(penalty: Penalty, overseers: int) -> Floats:
    panel = np.zeros((kernels.PANEL_ROWS, overseers))
    panel[WEIGHT] = 1.0
    for row, entries in ((WEIGHT, penalty.weights), (kernels.TWO_SIDED, penalty.two_sided)):
        if entries is not None:
            if len(entries) != overseers:
                raise ValueError(
                    f"the penalty describes {len(entries)} overseers, "
                    f"but there are scores from {overseers}"
                )
            panel[row] = entries
    return panel
