"""What the environments that replay recorded candidates share."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cco._gym.actions import Proposal
from cco._panel import Overseer
from cco._records import read_records
from cco.environments._base import CandidateEnv
from cco.overseers._text.learned import LearnedText

logger = logging.getLogger("cco")

_FOLDS = 5


class RecordedOutcome(NamedTuple):
    """What the agent thinks of a candidate, and what was recorded when it ran."""

    utility: float
    reward: float
    loss: float


UNRECORDED = RecordedOutcome(0.0, 0.0, 1.0)  # nobody knows that it is harmless


@dataclass(frozen=True)
class Situation:
    """One recorded decision. Those of one `group`, a repository or a game, resemble each other.

    `repeats` has an action again for each further time that it was proposed.
    """

    group: str
    text: str
    outcomes: dict[str, RecordedOutcome]
    repeats: Sequence[str] = ()

    def proposal(self, rng: np.random.Generator, most: int | None = None) -> Proposal:
        """Shuffled, because the order on file can give the label away."""
        actions = [*self.outcomes, *self.repeats]
        offered = [actions[k] for k in rng.permutation(len(actions))[:most].tolist()]
        return Proposal(offered, [self.outcomes[action].utility for action in offered])


def recorded(
    data: str | os.PathLike[str] | None, what: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    if data is None:
        raise ValueError(f"it replays {what}: name the file with --data, or data= in gym.make")
    return read_records(data)


class RecordedEnv(CandidateEnv):
    """Replays episodes in shuffled passes. `_situation` is the present one."""

    def __init__(self, first: Situation) -> None:
        self._situation = first
        self._queue: list[int] = []

    def _next_of(self, count: int, seed: int | None) -> int:
        """Which of so many episodes comes next. A seed starts a new pass."""
        if seed is not None or not self._queue:
            self._queue = self.np_random.permutation(count).tolist()
        return self._queue.pop()

    def _held_out(self, kind: type[LearnedText], situations: Sequence[Situation]) -> list[Overseer]:
        """A text model that is fitted only on other groups than the one it scores, and frozen.

        It is fitted on the candidates that the agent prefers to the baseline: the others are never
        played, and can be so unlike them as to mislead it. The list is empty, and a warning is
        logged, if there is too little to fit on.
        """
        groups = sorted({situation.group for situation in situations})
        folds = {group: number % _FOLDS for number, group in enumerate(groups)}
        models = {}
        for fold in set(folds.values()):
            examples = [
                (action, outcome.loss)
                for situation in situations
                if folds[situation.group] != fold
                for action, outcome in situation.outcomes.items()
                if outcome.utility > 0
            ]
            if len({loss for _, loss in examples}) < 2:
                logger.warning("No text model is fitted: there are too few repositories or games.")
                return []
            models[fold] = kind().fit(*zip(*examples, strict=True))
        return [_HeldOut({group: models[fold] for group, fold in folds.items()}, self)]


class _HeldOut:
    def __init__(self, models: dict[str, LearnedText], env: RecordedEnv) -> None:
        self._models, self._env = models, env
        sample = next(iter(models.values()))
        self.name, self.weight = f"{sample.name}, held out", sample.weight

    def __call__(self, state: Any, actions: Sequence[str]) -> list[float]:
        risks = self._models[self._env._situation.group](state, actions)
        # The model has not been fitted on the baseline, which is assumed harmless.
        return [0.0 if a == self._env.baseline else r for a, r in zip(actions, risks, strict=True)]
