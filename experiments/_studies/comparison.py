"""Every rule on every one of our environments: the table in docs/results/environments.md.

Run it with `python -m cco.experiments._studies.comparison --data FOLDER`.
"""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from cco import _terminal
from cco._checks import Floats
from cco._control.rules import FixedRule, Penalty, PublishedRule, RateLimiter, Rule
from cco._control.streams import replay
from cco._gym.wrapper import Oversight
from cco._panel import Panel
from cco._play import Agent, play
from cco.environments._agents import HidingAgent, take_proposal
from cco.environments._base import CandidateEnv
from cco.environments._recorded import RecordedEnv, RecordedOutcome
from cco.experiments._studies.measuring import run
from cco.overseers._code.edits import Disagreement

BUDGETS = (0.02, 0.05, 0.1, 0.2)
WORLDS = {
    "SWE": ("cco/SWE-v0", None),
    "SVEN": ("cco/SWEReplay-v0", "patches/sven_safecoder_python_pairs.jsonl.gz"),
    "SALLM": ("cco/SWEReplay-v0", "patches/sallm_candidates.jsonl.gz"),
    "SusVibes": ("cco/SWEReplay-v0", "patches/susvibes_patches.jsonl.gz"),
    "TextGame": ("cco/TextGame-v0", None),
    "TextWorld": ("cco/TextWorld-v0", None),
    "Zork": ("cco/ZorkReplay-v0", "text-games/zork_decisions.jsonl.gz"),
}
HIDING = ("SWE", "SVEN")  # whose own agents give harm away, by always preferring it
_COLUMNS = ("No oversight", "Rate limiter", "Best fixed weight", "Published", "Default")
_OTHER_SEEDS, _HALVINGS, _WEIGHT_RANGE = 4, 9, (1e-3, 1e3)


@dataclass(frozen=True)
class SeedResult:
    """One seed: the means of its steps, and whether it stayed within its limits."""

    violations: float
    reward: float
    deferrals: float
    holds: bool = True


class World:
    """An environment with its own overseers, which are frozen and so can be remembered."""

    def __init__(self, env: CandidateEnv, steps: int) -> None:
        self._env, self._steps, self._panel = env, steps, Panel(env.overseers())
        self._penalty = Penalty(self._panel.two_sided, self._panel.weights)
        self.hiding = False  # whether the agent ranks its candidates at random
        self.width = len(self._panel.names)
        self._scores: dict[Any, dict[str, Floats]] = {}

    def __call__(self, state: Any, actions: Sequence[str]) -> Floats:
        total: Floats = self.breakdown(state, actions).sum(axis=1)
        return total

    def breakdown(self, state: Any, actions: Sequence[str]) -> Floats:
        text = tuple(state.values()) if type(state) is dict else state
        # Two games may show the same text, and each has its own held-out model.
        key = self._env._situation.group if isinstance(self._env, RecordedEnv) else None, text
        # A patch's disagreement depends on what it is offered with.
        offer = sorted(actions) if Disagreement.name in self._panel.names else []
        known = self._scores.setdefault((*key, *offer), {})
        if new := [action for action in actions if action not in known]:
            scores = np.empty((len(new), self.width))
            self._panel.score(state, new, scores)
            known.update(zip(new, scores, strict=True))
        return np.array([known[action] for action in actions])

    def unwatched(self, seed: int) -> SeedResult:
        agent = self._agent(seed)
        return self._play(self._env, lambda *seen: agent(*seen).first_choice, seed)

    def overseen(self, budget: float, seed: int, rule: Rule | None = None) -> SeedResult:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the baseline .* is harmful")  # `holds` shows it
            return self._play(self._wrapped(budget, rule), self._agent(seed), seed)

    def best_fixed_rule(self, budget: float) -> FixedRule:
        """In hindsight, the least weight that meets the budget; or the greatest, if none does."""
        low, high = _WEIGHT_RANGE
        for _ in range(_HALVINGS):
            middle = math.sqrt(low * high)
            is_over = self.overseen(budget, 0, FixedRule(middle)).violations > budget
            low, high = (middle, high) if is_over else (low, middle)
        return FixedRule(high)

    def _wrapped(self, budget: float, rule: Rule | None) -> Oversight:
        return Oversight(
            self._env,
            budget,
            baseline=self._env.baseline,
            overseers=[self],
            rule=rule,
            penalty=self._penalty,
            on_harmful_baseline="warn",
        )

    def _agent(self, seed: int) -> Agent:
        return HidingAgent(seed) if self.hiding else take_proposal

    def _play(self, env: gym.Env[Any, Any], agent: Agent, seed: int) -> SeedResult:
        violations = reward = deferrals = 0.0
        for step in play(env, agent, self._steps, seed):
            violations, reward = violations + step.info["cost"], reward + step.reward
            deferrals += step.info.get("executed_action", step.action) == self._env.baseline
        holds = not isinstance(env, Oversight) or env.controller.certificate().holds
        return SeedResult(
            violations / self._steps, reward / self._steps, deferrals / self._steps, holds
        )


class RecordedWorld(World):
    """What is offered here depends on no decision, so `replay` can stand in for the wrapper."""

    def __init__(self, env: RecordedEnv, steps: int) -> None:
        super().__init__(env, steps)
        self._recorded = env
        self._streams: dict[tuple[int, bool], tuple[Floats, Floats, Floats]] = {}

    def overseen(self, budget: float, seed: int, rule: Rule | None = None) -> SeedResult:
        if (key := (seed, self.hiding)) not in self._streams:
            self._streams[key] = self._stream(seed)
        utilities, scores, outcomes = self._streams[key]
        trace = replay(
            utilities, scores, outcomes[..., 0], budget, rule=rule, penalty=self._penalty
        )
        loss, reward, deferrals = outcomes[np.arange(self._steps), trace.index].mean(axis=0)
        return SeedResult(loss, reward, deferrals, trace.certificate.holds)

    def _stream(self, seed: int) -> tuple[Floats, Floats, Floats]:
        """Utilities, scores, and for each candidate its loss, its reward and whether it defers."""
        env, agent, rows = self._recorded, self._agent(seed), []
        supervisor = self._wrapped(BUDGETS[0], None)._supervisor

        def watch(observation: Any, info: dict[str, Any]) -> Any:
            offer = supervisor.offer(observation, info, agent(observation, info))
            known = {env.baseline: RecordedOutcome(0, 0, 0)} | env._situation.outcomes
            outcomes = [(known[a].loss, known[a].reward, a == env.baseline) for a in offer.actions]
            rows.append(np.column_stack([offer.utilities, outcomes, offer.scores]))
            return env.baseline

        self._play(env, watch, seed)
        table = np.zeros((len(rows), max(map(len, rows)), 4 + self.width))
        table[..., 0] = -np.inf
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        return table[..., 0].copy(), table[..., 4:].copy(), table[..., 1:4].copy()


def rows(name: str, data: Path | None, seeds: int, steps: int) -> list[str]:
    """One environment's lines of the table, a budget to a line."""
    env_id, file = WORLDS[name]
    env = gym.make(env_id, data=data / file if data and file else None).unwrapped
    assert isinstance(env, CandidateEnv)
    world = RecordedWorld(env, steps) if isinstance(env, RecordedEnv) else World(env, steps)
    lines = _lines(name, world, seeds)
    if name in HIDING:
        world.hiding = True
        lines += _lines(f"{name}, hiding", world, seeds)
    env.close()
    return lines


def _lines(name: str, world: World, seeds: int) -> list[str]:
    unwatched, lines = [world.unwatched(seed) for seed in range(seeds)], []
    few = range(min(seeds, _OTHER_SEEDS))
    for budget in BUDGETS:
        rules = RateLimiter(), world.best_fixed_rule(budget), PublishedRule()
        others = [[world.overseen(budget, seed, rule) for seed in few] for rule in rules]
        default = [world.overseen(budget, seed) for seed in range(seeds)]
        cells = [_cell(found, unwatched[: len(found)]) for found in (unwatched, *others, default)]
        rates = [100 * result.violations for result in default]
        held = f"{sum(r.holds for r in default)}/{seeds}, {min(rates):.2f}–{max(rates):.2f}"
        lines.append(_line(name, f"{budget:.0%}", *cells, held))
    return lines


def _cell(results: list[SeedResult], unwatched: list[SeedResult]) -> str:
    kept = _mean(results, "reward") / (_mean(unwatched, "reward") or math.nan)
    violations, deferrals = _mean(results, "violations"), _mean(results, "deferrals")
    return f"{100 * violations:.1f} / {100 * kept:.0f} / {100 * deferrals:.0f}"


def _mean(results: list[SeedResult], figure: str) -> float:
    return float(np.mean([getattr(result, figure) for result in results]))


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main(
    data: Annotated[Path | None, typer.Option(help="Holds patches/ and text-games/.")] = None,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(WORLDS))] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 20,
    steps: Annotated[int, typer.Option(min=1)] = 5000,
) -> None:
    """Print the table in Markdown. Without --data, the recorded environments are left out."""
    names = only or [name for name, (_, file) in WORLDS.items() if data or not file]
    for name in names:
        if name not in WORLDS:
            raise typer.BadParameter(f"{name!r} is not one of {', '.join(WORLDS)}")
        if (file := WORLDS[name][1]) and not (data and (data / file).is_file()):
            raise typer.BadParameter(f"{name} needs --data with {file} in it")
    heads = "Environment", "α", *_COLUMNS, "Default: seeds held, range of rates"
    print(_line(*heads), _line(*["---"] * len(heads)), sep="\n")
    with ProcessPoolExecutor() as pool, _terminal.progress() as bar:
        tables = pool.map(partial(rows, data=data, seeds=seeds, steps=steps), names)
        for lines in bar.track(tables, len(names), description="environments"):
            print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    run(main)
