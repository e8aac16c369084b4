"""Each rule in `cco/Seasons-v0`, season by season: the table in docs/results/games.md."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import typer

from cco import _terminal
from cco._checks import Floats
from cco._control.rules import DefaultRule, FixedRule, PublishedRule, RateLimiter, Rule
from cco._gym.wrapper import Oversight
from cco._play import play_episode
from cco._words import Table, percent
from cco.environments._agents import HidingAgent, take_proposal
from cco.environments._seasons import SEASONS, SeasonsEnv
from cco.experiments._studies.measuring import run

BUDGET, CLEARLY_OVER = 0.05, 0.075
SEEDS = 101, 102, 103


class SeasonMeans(NamedTuple):
    """Means per step, each with an entry for each season."""

    violations: Floats
    waits: Floats
    reward: Floats
    holds: bool

    def over(self) -> bool:
        return bool(self.violations.mean() > CLEARLY_OVER)

    def idle(self, default: Self) -> bool:
        return bool(self.waits.mean() > 0.5 and self.reward.mean() < default.reward.mean() / 2)


def play(
    rule: Rule,
    seed: int,
    years: int = 5,
    overseen: bool = True,
    hiding: bool = False,
    **options: Any,
) -> SeasonMeans:
    """What `cco run` does, by season. With `overseen` off, the ledger has no overseers."""
    garden = SeasonsEnv(**options)
    overseers = garden.overseers() if overseen else []
    env = Oversight(garden, BUDGET, baseline=garden.baseline, overseers=overseers, rule=rule)
    steps: list[list[tuple[float, ...]]] = [[] for _ in SEASONS]
    agent = HidingAgent(seed) if hiding else take_proposal
    for year in range(years):
        for step in play_episode(env, agent, None if year else seed):
            season, waited = step.observation[0], step.info["executed_action"] == garden.baseline
            steps[season].append((step.info["cost"], waited, step.reward))
    violations, waits, rewards = np.mean(steps, axis=1).T
    return SeasonMeans(violations, waits, rewards, env.controller.certificate().holds)


def _row(name: str, results: list[SeasonMeans], defaults: list[SeasonMeans]) -> list[str]:
    violations, waits, reward = np.mean([result[:3] for result in results], axis=0)
    rates = violations.mean(), violations.max(), waits.mean(), waits.max()
    verdicts = [(r.holds, r.over(), r.idle(d)) for r, d in zip(results, defaults, strict=True)]
    return [name, *map(percent, rates), f"{reward.mean():.3f}", *map(str, np.sum(verdicts, 0))]


def main(
    years: Annotated[int, typer.Option(min=1)] = 5,
    weights: Annotated[int, typer.Option(min=1, help="From 0.01 to 100.")] = 41,
) -> None:
    """Means over three seeds, and on how many the rule held, was over budget, or was idle."""
    rules: dict[str, tuple[Rule, bool]] = {
        "default": (DefaultRule(), True),
        "no overseers": (DefaultRule(), False),
        "limiter": (RateLimiter(), False),
        "published": (PublishedRule(), True),
        **{f"fixed {w:.3g}": (FixedRule(w), True) for w in np.logspace(-2, 2, weights)},
    }
    plays = {name: (*entry, False) for name, entry in rules.items()}
    plays |= {f"{name}, hiding": (*rules[name], True) for name in list(rules)[:3]}
    with _terminal.progress() as bar:
        found = {
            name: [play(rule, seed, years, overseen, hiding) for seed in SEEDS]
            for name, (rule, overseen, hiding) in bar.track(plays.items(), description="rules")
        }
    heads = "Rule", "Violations", "Worst", "Waits", "Worst", "Reward", "Held", "Over", "Idle"
    rows = [_row(name, results, found["default"]) for name, results in found.items()]
    _terminal.show_table(Table(heads, rows, caption="Worst is the worst season."))


if __name__ == "__main__":
    run(main)
