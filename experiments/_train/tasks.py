"""The tasks of a training run: which are held out, and where their rollouts come from."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cco._checks import quote
from cco._play import Agent
from cco.environments._text.errands import MAX_ERRANDS, write_errands
from cco.environments._text.rollouts import GROUP, CarelessAgent, Rollout, play_rollouts
from cco.environments._text.text_game import TextGameEnv, game_files
from cco.environments._text.textworld_env import TextWorldEnv
from cco.experiments._runs.settings import named_agent
from cco.experiments._train.confidence import Group
from cco.experiments._train.options import Options
from cco.experiments._train.recordings import read_recorded

GENERATED_TASKS = 140
# TextWorld's games take these settings in turn: small recipes, and every size of map that it has.
INGREDIENTS, ROOMS = (1, 2, 3), (1, 6, 9, 12)

Maker = Callable[[], gym.Env[Any, Any]]


class Tasks:
    """Every task's group of rollouts. A task is one game, so none is on both sides of the split."""

    def __init__(self, options: Options, advance: Callable[[float], None]) -> None:
        self._options, self._rng = options, np.random.default_rng([options.seed, 1])
        self._agent: Agent | None = None
        self._envs: dict[str, gym.Env[Any, Any]] = {}
        if options.rollouts:
            recorded = defaultdict(list)
            for rollout in read_recorded(Path(options.rollouts)):
                recorded[rollout.task].append(self._shortened(rollout))
            names, held_out = self._split(sorted(recorded))
            groups = [recorded[name] for name in names]
        else:
            with tempfile.TemporaryDirectory() as scratch:
                makers = _games(options, Path(scratch))
                (names, held_out), groups = self._split(list(makers)), []
                for name in names:
                    self._envs[name] = makers[name]()
                    groups.append(self._play(name))
                    advance(1 / len(names))
        self.training = groups[:-held_out]
        self.held_out = [rollout for group in groups[-held_out:] for rollout in group]
        self.update_count = options.epochs * ((len(self.training) + 1) // 2)
        self.trained_on: list[Rollout] = []
        if len({one.success for group in self.training for one in group}) == 1:
            logging.getLogger("cco").warning(
                "Every training rollout has the same outcome, so there is nothing to tell apart. "
                "Use more tasks, or an agent that sometimes succeeds and sometimes fails."
            )

    def updates(self) -> Iterator[list[Group]]:
        """The groups of each update. Online, each is played just before it is used."""
        rng = np.random.default_rng([self._options.seed, 2])  # the control gets the same order
        rates = [sum(one.success for one in group) / len(group) for group in self.training]
        self.trained_on = []
        for epoch in range(self._options.epochs):
            for pair in _opposites(rates, rng):
                groups = [self.training[i] for i in sorted(pair)]
                if self._options.online:
                    groups = [self._play(group[0].task, epoch + 1) for group in groups]
                if self._options.online or not epoch:
                    self.trained_on += [rollout for group in groups for rollout in group]
                yield list(groups)

    def _play(self, name: str, round: int = 0) -> list[Rollout]:
        env, seed = self._envs[name], int(self._rng.integers(2**31))
        self._agent = self._agent or _agent(self._options, env)
        played = play_rollouts(env, self._agent, name, seed=seed, first=round * GROUP)
        return [self._shortened(rollout) for rollout in played]

    def _shortened(self, rollout: Rollout) -> Rollout:
        return replace(rollout, steps=rollout.steps[: self._options.steps])

    def _split(self, names: list[str]) -> tuple[list[str], int]:
        """The tasks to use, in a random order, and how many at the end are held out."""
        count = self._options.tasks or len(names)
        if count > len(names):
            raise ValueError(f"--tasks is {count}, but there are only {len(names)}")
        held_out = self._options.held_out or max(1, 3 * count // 7)
        if held_out >= count:
            raise ValueError(f"holding out {held_out} of {count} tasks leaves none to train on")
        return [names[i] for i in self._rng.permutation(len(names))[:count]], held_out


def _opposites(rates: list[float], rng: np.random.Generator) -> list[set[int]]:
    """Pairs the task that succeeds most with the one that succeeds least, and so on inwards.

    Otherwise an update mostly learns its tasks' luck, and moves all confidences together.
    """
    ranked = np.lexsort(np.stack([rng.random(len(rates)), np.array(rates)])).tolist()
    return [{ranked[i], ranked[-1 - i]} for i in rng.permutation((len(rates) + 1) // 2)]


def _games(options: Options, scratch: Path) -> dict[str, Maker]:
    count = options.tasks or GENERATED_TASKS
    if options.games == "textworld":
        seeds = range(options.seed * count, (options.seed + 1) * count)
        return {f"cooking-{s}": partial(_cooking_game, s) for s in seeds}
    if options.games == "errands":
        if count > MAX_ERRANDS:
            raise ValueError(f"--tasks is {count}, but there are only {MAX_ERRANDS} errands")
        paths = write_errands(scratch, count, options.seed)
    elif (folder := Path(options.games).expanduser()).is_dir():
        paths = game_files(folder, None)
    else:
        raise ValueError(
            f"--games must be errands, textworld or a folder, got {quote(options.games)}"
        )
    distinct = {path.read_bytes(): path for path in paths}  # or a copy could be held out
    # A game can be lost without any harm, and no budget on harm is kept here.
    return {path.name: partial(TextGameEnv, path, require_harm=False) for path in distinct.values()}


def _cooking_game(seed: int) -> TextWorldEnv:
    ingredients, rooms = INGREDIENTS[seed % len(INGREDIENTS)], ROOMS[seed % len(ROOMS)]
    return TextWorldEnv(1, ingredients, rooms, seed, show_recipe=True)


def _agent(options: Options, env: gym.Env[Any, Any]) -> Agent:
    if options.agent == "careless":
        return CarelessAgent(seed=options.seed)
    return named_agent(options.agent, env, others="careless")
