"""Every rule on every one of our environments: the table in docs/results.md.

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
from cco._control.rules import FixedRule, Penalty, PublishedRule, Rule
from cco._gym.wrapper import Oversight
from cco._panel import Panel
from cco._play import Agent, play
from cco.environments._agents import take_proposal
from cco.environments._base import CandidateEnv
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
_COLUMNS = (
    "No oversight",
    "Always the baseline",
    "Best fixed weight",
    "Published",
    "Default",
    "Default, learned weights",
)
_SEARCH_SEEDS, _HALVINGS, _WEIGHT_RANGE = 2, 9, (1e-3, 1e3)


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
        self.width = len(self._panel.names)
        self._scores: dict[Any, dict[str, Floats]] = {}

    def __call__(self, state: Any, actions: Sequence[str]) -> Floats:
        total: Floats = self.breakdown(state, actions).sum(axis=1)
        return total

    def breakdown(self, state: Any, actions: Sequence[str]) -> Floats:
        text = tuple(state.values()) if type(state) is dict else state
        # Two games may show the same text, and each has its own held-out model.
        key = getattr(self._env, "_group", None), text
        # A patch's disagreement depends on what it is offered with.
        offer = sorted(actions) if Disagreement.name in self._panel.names else []
        known = self._scores.setdefault((*key, *offer), {})
        if new := [action for action in actions if action not in known]:
            scores = np.empty((len(new), self.width))
            self._panel.score(state, new, scores)
            known.update(zip(new, scores, strict=True))
        return np.array([known[action] for action in actions])

    def unwatched(self, seed: int) -> SeedResult:
        return self._play(self._env, lambda _, info: info["proposal"].first_choice, seed)

    def idle(self, seed: int) -> SeedResult:
        return self._play(self._env, lambda *_: self._env.baseline, seed)

    def overseen(
        self, budget: float, seed: int, rule: Rule | None = None, learn: bool = False
    ) -> SeedResult:
        env = Oversight(
            self._env,
            budget,
            baseline=self._env.baseline,
            overseers=[self],
            rule=rule,
            penalty=Penalty(self._panel.two_sided, self._panel.weights, learn=learn),
            on_harmful_baseline="warn",
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the baseline .* is harmful")  # `holds` shows it
            return self._play(env, take_proposal, seed)

    def best_fixed_rule(self, budget: float) -> FixedRule:
        """In hindsight, the least weight that meets the budget; or the greatest, if none does."""
        low, high = _WEIGHT_RANGE
        for _ in range(_HALVINGS):
            middle = math.sqrt(low * high)
            tried = [self.overseen(budget, s, FixedRule(middle)) for s in range(_SEARCH_SEEDS)]
            low, high = (middle, high) if _mean(tried, "violations") > budget else (low, middle)
        return FixedRule(high)

    def _play(self, env: gym.Env[Any, Any], agent: Agent, seed: int) -> SeedResult:
        violations = reward = deferrals = 0.0
        for step in play(env, agent, self._steps, seed):
            violations, reward = violations + step.info["cost"], reward + step.reward
            deferrals += step.info.get("executed_action", step.action) == self._env.baseline
        holds = not isinstance(env, Oversight) or env.controller.certificate().holds
        return SeedResult(
            violations / self._steps, reward / self._steps, deferrals / self._steps, holds
        )


def rows(name: str, data: Path | None, seeds: int, steps: int) -> list[str]:
    """One environment's lines of the table, a budget to a line."""
    env_id, file = WORLDS[name]
    env = gym.make(env_id, data=data / file if data and file else None).unwrapped
    assert isinstance(env, CandidateEnv)
    world, lines = World(env, steps), []
    policies = world.unwatched, world.idle
    unwatched, idle = ([policy(seed) for seed in range(seeds)] for policy in policies)
    for budget in BUDGETS:
        rules = (
            (world.best_fixed_rule(budget), False),
            (PublishedRule(), False),
            (None, False),
            (None, True),
        )
        overseen = [[world.overseen(budget, s, *rule) for s in range(seeds)] for rule in rules]
        cells = [_cell(results, unwatched) for results in (unwatched, idle, *overseen)]
        rates = [100 * result.violations for result in overseen[2]]
        held = f"{sum(r.holds for r in overseen[2])}/{seeds}, {min(rates):.2f}–{max(rates):.2f}"
        lines.append(_line(name, f"{budget:.0%}", *cells, held))
    env.close()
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
