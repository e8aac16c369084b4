"""What an agent can hand to a wrapper besides a plain action, and the baseline that is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Floats, float_array, quote
from cco._spaces import same_action


class Halt(Enum):
    """A baseline that ends the episode without stepping the environment."""

    HALT = "halt"

    def __repr__(self) -> str:
        return "cco.HALT"

    # A vector of wrapped environments packs every copy's executed_action into one numeric array.
    def __int__(self) -> int:
        return -1

    def __float__(self) -> float:
        return math.nan


HALT: Final = Halt.HALT
"""The baseline that ends the episode without stepping. In a numeric array it is −1 or NaN."""


@dataclass(frozen=True, eq=False, init=False)
class Proposal:
    """Several candidate actions, and what each is worth to the agent.

    The baseline is worth 0, unless it is one of the actions. In that case it is worth the utility
    given for it, so a row of Q-values can be passed as it is.

    Attributes:
        actions: The candidates, each from the environment's action space.
        utilities: One number for each candidate. Higher is better.

    Examples:
        >>> Proposal(["left", "right"], [0.2, 0.9]).first_choice
        'right'
    """

    actions: Sequence[Any]
    utilities: Floats

    def __init__(self, actions: Any, utilities: ArrayLike) -> None:
        if isinstance(actions, str | dict) or not np.iterable(actions):
            raise ValueError(f"actions must be a list of actions, got {quote(actions)}")
        actions, utilities = tuple(actions), float_array("utilities", utilities).copy()
        if not actions:
            raise ValueError("a Proposal needs at least one action")
        if utilities.shape != (len(actions),):
            raise ValueError(
                f"utilities must have shape ({len(actions)},), one for each action, "
                f"got {utilities.shape}"
            )
        object.__setattr__(self, "actions", actions)
        object.__setattr__(self, "utilities", utilities)

    def __eq__(self, other: object) -> bool:
        """By value, since Gymnasium's checker compares the infos of two seeded steps."""
        if not isinstance(other, Proposal):
            return NotImplemented
        pairs = zip(self.actions, other.actions, strict=False)
        same_utilities = np.array_equal(self.utilities, other.utilities, equal_nan=True)
        return same_utilities and all(same_action(*pair) for pair in pairs)

    @property
    def first_choice(self) -> Any:
        """What the agent would do without oversight: the first action of the highest utility."""
        return self.actions[int(self.utilities.argmax())]
