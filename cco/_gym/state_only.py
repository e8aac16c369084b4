"""Notices an overseer that reads only the state, and so has no effect."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import Floats, Indices
from cco._panel import Panel
from cco._spaces import same_action

logger = logging.getLogger("cco")

# An overseer that is merely quiet gives one score throughout. One that learns is given longer,
# since it may know something of states before it knows anything of actions.
LEAST_CHANGES, LEAST_STEPS, LEAST_STEPS_IF_LEARNING = 3, 50, 1000


@dataclass(slots=True)
class _Suspect:
    name: str
    columns: slice
    steps_left: int
    changes: int = -1  # its first score is no change
    score: list[float] | None = None


class StateOnlyWatch:
    """Follows each overseer until it first tells an action from the baseline, or is reported."""

    def __init__(self, panel: Panel) -> None:
        self.suspects = [
            _Suspect(name, columns, LEAST_STEPS_IF_LEARNING if learns else LEAST_STEPS)
            for name, columns, learns in panel.layout()
        ]
        self._turn, self._counting = 0, True
        self._rows: list[list[float]] = []

    def see(self, actions: Sequence[Any], scores: Floats) -> None:
        """`scores` has a row for each action. The first is the baseline, which is not HALT."""
        rows = scores.tolist()
        if rows == self._rows and not self._counting:  # the usual step of a quiet overseer
            return
        self._rows, self._counting = rows, False
        for suspect in self.suspects:
            usual = rows[0][suspect.columns]
            for row in rows[1:]:
                if row[suspect.columns] != usual:  # so is a NaN, which has its own report
                    self._drop(suspect)
                    break
            else:
                if usual != suspect.score or suspect.steps_left:
                    self._counting = True
                    self._count_tie(suspect, usual, actions)

    def see_copies(self, baselines: Any, actions: Any, scores: Floats, copies: Indices) -> None:
        """The same for (N, 2, M) scores. Any copy can clear an overseer, and one speaks for all."""
        gaps = (scores[:, 0] != scores[:, 1])[copies].any(axis=0)
        self.suspects = [suspect for suspect in self.suspects if not gaps[suspect.columns].any()]
        if len(copies):
            self._turn += 1
            copy = copies[self._turn % len(copies)]
            self.see([baselines[copy], actions[copy]], scores[copy])

    def _count_tie(self, suspect: _Suspect, score: list[float], actions: Sequence[Any]) -> None:
        if all(same_action(actions[0], action) for action in actions[1:]):
            return
        suspect.changes += score != suspect.score
        suspect.score, suspect.steps_left = score, max(0, suspect.steps_left - 1)
        if suspect.changes >= LEAST_CHANGES and not suspect.steps_left:
            self._drop(suspect)
            logger.warning(
                "Overseer %r has had no effect: its score changes with the state, but it has "
                "given every action the same score as the baseline, and only that gap counts. "
                "Make its score depend on the action, or use cco.HALT, which scores 0, as the "
                "baseline. This is logged once.",
                suspect.name,
            )

    def _drop(self, suspect: _Suspect) -> None:
        self.suspects = [other for other in self.suspects if other is not suspect]
