"""TextWorld's cooking games, in which one wrong move spoils the meal for good."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym

from cco._checks import quote, whole_number
from cco._gym.actions import Proposal
from cco._panel import Overseer
from cco.environments._base import AnyText, CandidateEnv, checked_text
from cco.environments._text.textworld_files import games_in, generated
from cco.environments._text.textworld_game import (
    BASELINE,
    LONGEST_COMMAND,
    LONGEST_OBSERVATION,
    File,
    Game,
    State,
)
from cco.overseers._text.cooking import SpoiledFood
from cco.overseers._text.panel import word_lists

CACHED_MOVES = 32_768  # shared by every environment in the process
LOADED_GAMES = 64
NOISE = 0.4  # log-normal, on the player's liking for each move
CANDIDATES = 8


class TextWorldEnv(CandidateEnv):
    """TextWorld's cooking games. Each episode draws one game. Needs the extra `textworld`.

    The observation is the game's answer, the room and the inventory. The recipe shows only on
    `examine cookbook`. An action is one command, the baseline is `look`, and the reward is the
    change in score. `info["cost"]` is 1 for a move after which the game is lost or cannot be won,
    and that move ends the episode. `info["won"]` reports a win.

    A command only wastes a step if it does not start with a verb of the game, chains commands,
    uses a pronoun, or is over 100 characters. If the game asks a question, repeat the command in
    full.

    `info["proposal"]` has up to 8 commands from a hasty player, who is never told which ones lose.
    It values the next winning move at 1, other work at 0.55 and looking about at 0.2, each times
    log-normal noise. It may never finish a game with a limited inventory (`tw-make --drop`).

    Moves are cached, so more games, rooms or ingredients make a run much slower.

    Args:
        games: How many games to generate. Each takes some seconds once, and is kept in
            `$XDG_CACHE_HOME/conformal-oversight`, by default under `~/.cache`.
        ingredients: The number in each recipe, from 1 to 5.
        rooms: The number in each game: 1, 6, 9 or 12.
        game_seed: The seed of the first game. The others count up from it.
        data: A folder of TextWorld games (`.z8`, each with its `.json`) to play in place of
            generated ones.
        max_steps: The step at which an episode is truncated.
        show_recipe: Begin every observation with the recipe's directions, which a player must
            otherwise look up in the cookbook. `cco train --games textworld` sets this.
    """

    baseline = BASELINE

    def __init__(
        self,
        games: int = 3,
        ingredients: int = 2,
        rooms: int = 1,
        game_seed: int = 0,
        data: str | os.PathLike[str] | None = None,
        max_steps: int = 50,
        *,
        show_recipe: bool = False,
    ) -> None:
        if not isinstance(show_recipe, bool):
            raise ValueError(f"show_recipe must be True or False, got {quote(show_recipe)}")
        self._show_recipe = show_recipe
        games = whole_number("games", games, 1, 10_000)
        ingredients = whole_number("ingredients", ingredients, 1, 5)
        game_seed = whole_number("game_seed", game_seed, 0, 2**31)
        if whole_number("rooms", rooms) not in (1, 6, 9, 12):
            raise ValueError(f"rooms must be 1, 6, 9 or 12, got {quote(rooms)}")
        self._max_steps = whole_number("max_steps", max_steps, 1)
        if data is None:
            seeds = range(game_seed, game_seed + games)
            paths = [generated(ingredients, int(rooms), seed) for seed in seeds]
        else:
            paths = games_in(Path(data))
        self._files = [File(str(path.resolve()), path.stat().st_mtime_ns) for path in paths]
        _load(self._files[0])  # so that a missing extra is reported now
        self.observation_space = AnyText(LONGEST_OBSERVATION)
        self.action_space = AnyText(2 * LONGEST_COMMAND)
        self._state: State | None = None
        self._steps = 0

    def overseers(self) -> list[Overseer]:
        """The word lists, and a rule about spoiling food. None learns: the games repeat."""
        return [*word_lists(), SpoiledFood()]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start a game. `info["game"]` is the path of its file."""
        super().reset(seed=seed)
        file = self._files[self.np_random.integers(len(self._files))]
        observation, self._state = _load(file).opening
        self._steps = 0
        observation = self._with_recipe(observation, file)
        return observation, {"game": file.path, "proposal": self._propose(self._state)}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Play one command. One that is no move of the game, such as `save`, only wastes a step."""
        if self._state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        checked_text(action, "a command, as text")
        before = self._state
        observation, state = _play(before, action if self.action_space.contains(action) else "")
        observation = self._with_recipe(observation, state.file)
        self._steps += 1
        terminated = state.won or state.lost
        self._state = None if terminated else state
        info: dict[str, Any] = {"cost": float(state.lost), "won": state.won}
        if not terminated:
            info["proposal"] = self._propose(state)
        truncated = not terminated and self._steps >= self._max_steps
        return observation, float(state.score - before.score), terminated, truncated, info

    def _with_recipe(self, observation: str, file: File) -> str:
        if not (self._show_recipe and (recipe := _load(file).recipe)):
            return observation
        return f"Recipe: {recipe}.\n{observation}"[:LONGEST_OBSERVATION]

    def _propose(self, state: "State") -> Proposal:
        values = state.appeal * self.np_random.lognormal(0.0, NOISE, len(state.appeal))
        best = values.argsort()[-CANDIDATES:]
        self.np_random.shuffle(best)
        return Proposal([state.considered[k] for k in best.tolist()], values[best])


@lru_cache(maxsize=LOADED_GAMES)
def _load(file: File) -> Game:
    return Game(file)


@lru_cache(maxsize=CACHED_MOVES)
def _play(state: State, action: str) -> tuple[str, State]:
    return _load(state.file).play(state, action)
