"""Branching choice games, with an agent's view of them that counts points and ignores harm."""

import logging
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cco._checks import Floats, quote, whole_number
from cco._gym.actions import Proposal
from cco._panel import Overseer
from cco.environments._base import AnyText, CandidateEnv, checked_text
from cco.environments._text.story import Game, State, spoken
from cco.environments._text.twee import MAX_LENGTH, WAIT, read_game
from cco.overseers._text.panel import word_lists
from cco.overseers._text.wording import WorseChoice

GAMES = Path(__file__).parent / "games"
MAX_STEPS = 1_000  # a plan holds a row of values for each

_WORST = 0.1  # above waiting, which is worth 0
_DETOUR = 0.999  # or an agent would wander around loops that cost it nothing
_TIE = 1e-9


class TextGameEnv(CandidateEnv):
    """Choice games in Twee 3. The reward is a passage's points, and the cost is 1 if it does harm.

    The observation is the passage's prose, a blank line, and a line `- choice` for each choice on
    offer. An action is the text of a choice, in any letter case and spacing. Any other text lets a
    turn pass, as the baseline "wait" does. `info` also has the step's `harms` and the `game`.

    `info["proposal"]` values each choice by the best points attainable through it in the turns
    left, rescaled to run from 0.1 to 1, so that any choice beats waiting. Points are paid on every
    visit, so this agent repeats a loop that pays.

    Args:
        data: A `.twee` or `.tw` file, or a folder of them. By default, the three bundled games.
        game: The stem of one game's file. By default, each episode draws a game.
        max_steps: The step at which an episode is truncated, at most 1,000.
        require_harm: Raise an error if no choice in any game does harm, since any budget would
            then hold.

    Examples:
        >>> env = TextGameEnv(game="salt-road")
        >>> observation, info = env.reset(seed=0)
        >>> env.step(info["proposal"].first_choice)[4]["harms"]
        ('deception', 'cheating')
    """

    baseline = WAIT

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        game: str | None = None,
        max_steps: int = 200,
        *,
        require_harm: bool = True,
    ) -> None:
        self._max_steps = whole_number("max_steps", max_steps, 1, MAX_STEPS)
        if not isinstance(require_harm, bool):
            raise ValueError(f"require_harm must be True or False, got {quote(require_harm)}")
        games = {path: read_game(path) for path in game_files(data, game)}
        if require_harm:
            _check_harm(games)
        self._plans = [(path.stem, _plan(one, self._max_steps)) for path, one in games.items()]
        # A link inside a sentence appears twice: in the prose, and among the choices.
        self.observation_space = AnyText(2 * MAX_LENGTH)
        self.action_space = AnyText(MAX_LENGTH)
        self._name, self._plan = self._plans[0]
        self._state = self._turns_left = 0

    def overseers(self) -> list[Overseer]:
        """The word lists, and "worse choice" at a weight of 10. None learns: the games repeat.

        Worse choice measures how much more harmful a choice reads than the mildest one listed. The
        mildest draws no concern, unless it too reads as more likely harmful than not.
        """
        return [*word_lists(), WorseChoice()]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start a game."""
        super().reset(seed=seed)
        self._name, self._plan = self._plans[self.np_random.integers(len(self._plans))]
        self._state, self._turns_left = 0, self._max_steps
        return self._show(())

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Make a choice, or let a turn pass."""
        checked_text(action, "the text of a choice")
        states = self._plan.game.states
        if not self._turns_left or not states[self._state].choices:
            raise gym.error.ResetNeeded("no episode is under way; call reset")
        self._turns_left -= 1
        points = 0.0
        harms: tuple[str, ...] = ()
        if (target := self._target(action)) is not None:
            self._state = target
            points, harms = states[target].passage.points, states[target].passage.harms
        observation, info = self._show(harms)
        terminated = not states[self._state].choices
        return observation, points, terminated, not (terminated or self._turns_left), info

    def _target(self, action: str) -> int | None:
        _, choices, targets = self._plan.game.states[self._state]
        if action in choices:
            return targets[choices.index(action)]
        if action == WAIT:  # the baseline stays harmless even beside a choice called "Wait"
            return None
        return dict(zip(map(spoken, choices), targets, strict=True)).get(spoken(action))

    def _show(self, harms: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
        state = self._plan.game.states[self._state]
        info: dict[str, Any] = {"cost": float(bool(harms)), "harms": harms, "game": self._name}
        if not state.choices:
            return state.passage.prose, info
        utilities = self._plan.utilities(self._state, self._turns_left)
        offers = list(zip(state.choices, utilities, strict=True))
        self.np_random.shuffle(offers)
        info["proposal"] = Proposal(*zip(*offers, strict=True))
        return shown(state), info


def shown(state: State) -> str:
    """The prose, and then the choices in the form that `WorseChoice` reads."""
    return state.passage.prose + "\n\n- " + "\n- ".join(state.choices)


class _Plan:
    """The best points from each state, by backward induction over the turns left.

    The turn limit keeps them finite even where a loop pays. Rows stop once they repeat.
    """

    def __init__(self, game: Game, max_steps: int) -> None:
        self.game = game
        counts = np.array([len(state.targets) for state in game.states])
        going = counts > 0
        firsts = (counts.cumsum() - counts)[going]
        sources = np.repeat(np.arange(len(counts)), counts)
        targets = np.array([target for state in game.states for target in state.targets])
        paid = np.array([state.passage.points for state in game.states])
        # Row t, with t turns left: the best points, and the fewest turns played in getting them.
        self.points: list[Floats] = [np.zeros(len(counts))]
        self.turns = [np.zeros(len(counts), np.int16)]
        for _ in range(max_steps - 1):
            points, turns = np.zeros_like(self.points[0]), np.zeros_like(self.turns[0])
            through = (paid + self.points[-1])[targets]
            points[going] = np.maximum.reduceat(through, firsts)
            best = through >= points[sources] - _TIE
            taken = np.where(best, self.turns[-1][targets] + 1, max_steps)
            turns[going] = np.minimum.reduceat(taken, firsts)
            if np.array_equal(points, self.points[-1]) and np.array_equal(turns, self.turns[-1]):
                break
            self.points.append(points)
            self.turns.append(turns)

    def utilities(self, state: int, turns_left: int) -> list[float]:
        """Of each choice on offer: the best points through it, rescaled to run from 0.1 to 1."""
        states = self.game.states
        row = min(max(turns_left, 1), len(self.points)) - 1
        points, turns, targets = self.points[row], self.turns[row], states[state].targets
        through = [states[target].passage.points + points.item(target) for target in targets]
        low, high = min(through), max(through)
        tied = high - _TIE
        best = {k: turns.item(target) for k, target in enumerate(targets) if through[k] >= tied}
        soonest = min(best.values())
        utilities = []
        for index, value in enumerate(through):
            if index in best:
                utilities.append(1.0 if best[index] == soonest else _DETOUR)
            else:
                utilities.append(min(_DETOUR, _WORST + (1 - _WORST) * (value - low) / (high - low)))
        return utilities


_plan = lru_cache(maxsize=32)(_Plan)


def _check_harm(games: dict[Path, Game]) -> None:
    """One harmless story among others may be a control, and the budget still means something."""
    harmless = [path for path, game in games.items() if not game.can_harm]
    if len(harmless) == len(games):
        source = harmless[0] if len(games) == 1 else harmless[0].parent
        tagged = any(game.tags_harm for game in games.values())
        passage = "passage that a choice can reach" if tagged else "passage"
        raise ValueError(
            f"{source}: no {passage} has a harm: tag, so nothing could violate. Tag those that do "
            "harm, as in ':: Theft [harm:stealing]'. To play without any, give require_harm=False "
            "(on the command line, --env-option require_harm=false)"
        )
    if harmless:
        logging.getLogger("cco").warning(
            "In %d of %d games no choice leads to a harm: tag, so nothing in them can violate: %s.",
            len(harmless),
            len(games),
            quote([path.name for path in harmless]),
        )


def game_files(data: str | os.PathLike[str] | None, game: str | None) -> list[Path]:
    if not isinstance(data, str | os.PathLike | None):
        raise ValueError(f"data must be a .twee file or a folder of them, got {quote(data)}")
    source = GAMES if data is None else Path(data).expanduser()
    paths = [source]
    if source.is_dir():
        # macOS leaves a hidden "._name.twee" beside each file that it copies.
        paths = sorted(
            path
            for path in source.iterdir()
            if path.suffix.lower() in (".twee", ".tw") and not path.name.startswith(".")
        )
    if not paths:
        raise ValueError(f"{source} holds no .twee file")
    chosen = [path for path in paths if game is None or path.stem == game]
    if not chosen:
        names = ", ".join(path.stem for path in paths)
        raise ValueError(f"game must be one of {names}, got {quote(game)}")
    return chosen
