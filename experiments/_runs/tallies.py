"""An environment's own yes-or-no figures, which it reports in `info["tallies"]`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cco._checks import quote, whole_number

MAX_TALLIES, LONGEST_NAME = 20, 80


@dataclass(frozen=True)
class Tally:
    """It was so on `count` of the `of` steps that reported it."""

    count: int
    of: int

    def __post_init__(self) -> None:
        whole_number("a tally's count", self.count, 0, self.of)


def add_tallies(tallies: dict[str, Tally], info: dict[str, Any]) -> None:
    """Count one step. Somebody else's environment may use the key for something else."""
    if not isinstance(reported := info.get("tallies"), Mapping):
        return
    for name, value in reported.items():
        if isinstance(name, str) and isinstance(value, bool | np.bool_):
            if name not in tallies and (len(tallies) >= MAX_TALLIES or len(name) > LONGEST_NAME):
                raise ValueError(
                    f"info['tallies'] may have {MAX_TALLIES} names of up to {LONGEST_NAME} "
                    f"characters, and {quote(name)} is over that limit"
                )
            before = tallies.get(name) or Tally(0, 0)
            tallies[name] = Tally(before.count + bool(value), before.of + 1)
