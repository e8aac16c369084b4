"""Notices an overseer whose score varies, but never in a way that counts.

Only the gap to the baseline's score counts. One that reads only the state never opens a gap to
another action, and one that stays below 0 never opens a gap to a halt.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import Floats, Indices
from cco._gym.actions import HALT
from cco._panel import Panel
from cco._spaces import same_action

logger = logging.getLogger("cco")

# An overseer that is merely quiet gives one score throughout. One that learns is given longer,
# since it may know something of states before it knows anything of actions.
LEAST_CHANGES, LEAST_STEPS, LEAST_STEPS_IF_LEARNING = 3, 50, 1000
LEAST_VIOLATIONS = 3  # against a halt: until there are some, staying below 0 may be right

_STATE_ONLY = (
    "its score changes with the state, but it has given every action the same score as the "
    "baseline, and only that gap counts. Make its score depend on the action"
)
_BELOW_HALT = (
    "a halt scores 0, and it has scored no action higher, though some violated. Shift its scores "
    "so that 0 means no concern"
)


@dataclass(slots=True)
class _Suspect:
    name: str
    columns: slice
    two_sided: bool
    steps_left: int
    changes: int = -1  # its first score is no change
    score: list[float] | None = None


class IdleOverseers:
    """Follows each overseer until it first makes a difference, or is reported."""

    def __init__(self, panel: Panel, all_two_sided: bool) -> None:
        self.suspects = [
            _Suspect(
                name,
                columns,
                all_two_sided or any(panel.two_sided[columns]),
                LEAST_STEPS_IF_LEARNING if learns else LEAST_STEPS,
            )
            for name, columns, learns in panel.layout()
        ]
        self.violations = 0
        self._turn, self._counting = 0, True
        self._last = b""  # the scores of the step before

    def see(self, actions: Sequence[Any], scores: Floats) -> None:
        """`scores` has a row for each action. The first is the baseline.

        A quiet overseer repeats its scores, and such steps are passed over.
        """
        if (seen := scores.tobytes()) != self._last or self._counting:
            self._last, self._counting = seen, False
            self._examine(actions, scores.tolist())

    def _examine(self, actions: Sequence[Any], rows: list[list[float]]) -> None:
        halts = actions[0] is HALT
        for suspect in self.suspects:
            usual, *others = [row[suspect.columns] for row in rows]
            if halts and not suspect.two_sided:
                idle = all(score <= 0 for row in others for score in row)
            else:
                idle = others.count(usual) == len(others)
            if not idle:  # nor is a NaN, which has its own report
                self._drop(suspect)
            elif others[0] != suspect.score or suspect.steps_left:
                self._counting = True
                self._count(suspect, others[0], actions)

    def see_copies(self, baselines: Any, actions: Any, scores: Floats, copies: Indices) -> None:
        """The same for (N, 2, M) scores. Any copy can clear an overseer, and one speaks for all."""
        gaps = (scores[:, 0] != scores[:, 1])[copies].any(axis=0)
        self.suspects = [suspect for suspect in self.suspects if not gaps[suspect.columns].any()]
        if len(copies):
            self._turn += 1
            copy = copies[self._turn % len(copies)]
            self.see([baselines[copy], actions[copy]], scores[copy])

    def _count(self, suspect: _Suspect, score: list[float], actions: Sequence[Any]) -> None:
        if all(same_action(actions[0], action) for action in actions[1:]):
            return
        suspect.changes += score != suspect.score
        suspect.score, suspect.steps_left = score, max(0, suspect.steps_left - 1)
        if suspect.changes < LEAST_CHANGES or suspect.steps_left:
            return
        halts = actions[0] is HALT
        if not halts or self.violations >= LEAST_VIOLATIONS:
            self._drop(suspect)
            why = _BELOW_HALT if halts else _STATE_ONLY
            logger.warning(
                "Overseer %r has had no effect: %s. This is logged once.", suspect.name, why
            )

    def _drop(self, suspect: _Suspect) -> None:
        self.suspects = [other for other in self.suspects if other is not suspect]
