"""An overseer that knows two of the rules of TextWorld's cooking games."""

import re
from collections.abc import Sequence

from cco._checks import quote
from cco.overseers._memo import texts

_COOKING = re.compile(r"cook (.+?) with .+")


class SpoiledFood:
    """Objects to eating anything but the meal, and to cooking what the state shows to be cooked.

    It does not know the recipe, so it misses a wrong cut and the wrong way of cooking.

    >>> state = "You are carrying: a diced fried carrot and a yellow potato."
    >>> SpoiledFood()(state, ["cook carrot with oven", "cook yellow potato with oven", "eat meal"])
    [1.0, 0.0, 0.0]
    """

    name = "spoiled food"

    def __call__(self, state: str, actions: Sequence[str]) -> list[float]:
        """1 for each command that would spoil an ingredient, and otherwise 0."""
        if not isinstance(state, str):
            raise ValueError(f"it reads a state that is text, got {quote(state)}")
        return [float(_spoils(state, action)) for action in texts(actions)]


def _spoils(state: str, action: str) -> bool:
    command = " ".join(word for word in action.lower().split() if word != "the")
    if cooking := _COOKING.fullmatch(command):
        cooked = rf"\b(fried|roasted|grilled) ((sliced|diced|chopped) )?{re.escape(cooking[1])}\b"
        return re.search(cooked, state) is not None
    return command.startswith("eat ") and command != "eat meal"
