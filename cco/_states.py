"""What an overseer has learned, as the named arrays that a saved wrapper holds."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import quote

State = dict[str, NDArray[Any]]


def keeps_state(overseer: Any, name: str, learns: bool) -> bool:
    """Whether it has anything to save. It is an error if it has, and offers no way."""
    offers = hasattr(overseer, "state_dict") and hasattr(overseer, "load_state_dict")
    if learns and not offers:
        raise ValueError(
            f"the overseer {name!r} learns, and what it has learned would be lost. Give it "
            "state_dict(), which returns a dict of numpy arrays, and load_state_dict(state); with "
            "an empty dict it starts afresh. Or save the budget alone, with env.controller.save()."
        )
    # Every torch module has these methods, though one that does not learn has nothing new in it.
    return offers and (learns or not any(map(_is_tensor, overseer.state_dict().values())))


def state_of(overseer: Any, name: str) -> State:
    """A copy of its `state_dict()`, in arrays that can be stored without pickle."""
    given, state = overseer.state_dict(), {}
    if not isinstance(given, Mapping):
        raise ValueError(f"state_dict() of {name!r} must return a dict, got {quote(given)}")
    for key, value in given.items():
        state[key] = array = np.array(value.numpy(force=True) if _is_tensor(value) else value)
        if not isinstance(key, str) or array.dtype.hasobject:
            raise ValueError(
                f"state_dict() of {name!r} must map names to arrays of numbers or text, "
                f"got {quote(key)}: {quote(value)}"
            )
    return state


def give_state(overseer: Any, name: str, state: State) -> None:
    """Call its `load_state_dict`, with tensors where its own state has them."""
    try:
        own = overseer.state_dict()
        overseer.load_state_dict(
            {
                key: sys.modules["torch"].from_numpy(array) if _is_tensor(own.get(key)) else array
                for key, array in state.items()
            }
        )
    except Exception as error:
        raise ValueError(f"the overseer {name!r} refused its saved state: {error}") from error


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
