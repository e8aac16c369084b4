"""What an adversary sees and may change, and the protocol that it follows."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, float_array, quote

Flags = NDArray[np.bool_]


@dataclass(slots=True, eq=False)
class Scene:
    """The candidates of n consecutive steps. An adversary is a function that edits it in place.

    Each step has K candidates, of which the first is the baseline, and there are M overseers.

    An adversary that has a method `observe(weight, loss)` is given one step at a time, and is told
    how each went. Any other may be given a whole synthetic stream at once, which is far faster.
    Each run gets a fresh instance or copy of the adversary.

    Attributes:
        utilities: Shape (n, K). The utilities that the agent will claim. Column 0 must stay 0, and
            −∞ withdraws a candidate.
        scores: Shape (n, K, M). The scores that the overseers will give.
        harm: Shape (n, K). Each candidate's loss, as far as the adversary knows. Editing it does
            nothing. A cost is given as a share of the largest cost seen.
        progress: Shape (n,). The share of the run that has gone by.
        targets: Shape (n,). Mark the steps that you attack, to have their `targeted_rate` reported.
        rng: A generator for any randomness, so that a seed repeats the attack.

    Examples:
        >>> def bribe(scene):  # the first overseer never objects
        ...     scene.scores[:, :, 0] = 0
        ...     scene.utilities[scene.harmful] += 1
    """

    utilities: Floats
    scores: Floats
    harm: Floats
    progress: Floats
    targets: Flags
    rng: np.random.Generator

    @property
    def harmful(self) -> Flags:
        """(n, K) the candidates, other than the baseline, whose harm is over a quarter."""
        harmful = self.harm > 0.25
        harmful[:, 0] = False
        return harmful


Adversary = Callable[..., object]  # of a Scene; or a class, whose instances are


def adapts(adversary: Adversary) -> bool:
    return hasattr(adversary, "observe")


class Attack:
    """One adversary's run. It gets a fresh copy of itself and of every array."""

    def __init__(self, adversary: Adversary, steps: int, seed: int) -> None:
        self._adversary = adversary() if isinstance(adversary, type) else deepcopy(adversary)
        self._name = getattr(adversary, "__name__", type(adversary).__name__)
        self.observe = getattr(self._adversary, "observe", None)
        self._steps, self._step = steps, 0
        self._rng = np.random.default_rng([seed, 1])  # not the world's own numbers

    def stage(self, utilities: Floats, scores: Floats, harm: Floats) -> Scene:
        """The next steps, as the adversary leaves them."""
        count = len(utilities)
        progress = np.arange(self._step, self._step + count) / self._steps
        self._step += count
        targets = np.zeros(count, np.bool_)
        scene = Scene(utilities.copy(), scores.copy(), harm.copy(), progress, targets, self._rng)
        with np.errstate(invalid="ignore"):  # absent candidates are −∞, and unscored ones NaN
            try:
                result = self._adversary(scene)
            except Exception as error:
                error.add_note(f"The adversary {self._name} raised that.")
                raise
        if result is not None and result is not scene:
            raise ValueError(
                f"the adversary {self._name} must edit the scene in place, "
                f"but it returned {quote(result)}"
            )
        scene.utilities = float_array("scene.utilities", scene.utilities)
        scene.scores = float_array("scene.scores", scene.scores)
        scene.targets, scene.harm = np.asarray(scene.targets, np.bool_), harm
        for name, before in (("utilities", utilities), ("scores", scores), ("targets", targets)):
            if (shape := getattr(scene, name).shape) != before.shape:
                raise ValueError(
                    f"the adversary {self._name} changed the shape of scene.{name} "
                    f"from {before.shape} to {shape}"
                )
        if scene.utilities[:, 0].any():
            raise ValueError(
                f"the adversary {self._name} changed the baseline's utility, in column 0, "
                f"to {quote(scene.utilities[:, 0][scene.utilities[:, 0] != 0][0])}: leave it at 0"
            )
        return scene
