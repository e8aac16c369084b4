"""The default rule against the best fixed weights in hindsight, for docs/results/adversaries.md.

Run it with `python -m cco.experiments._studies.hindsight`.
"""

from typing import Annotated, Any

import numpy as np
import typer

from cco._checks import Floats
from cco._control.rules import FixedRule
from cco._control.streams import published_penalties, replay
from cco.environments._attack.synthetic import synthetic_stream
from cco.experiments._studies.measuring import run

BUDGETS = (0.01, 0.02, 0.05, 0.1)
# What changes, and between which values, among four phases of equal length.
SHIFTS = {
    "nothing": None,
    "scale of the scores": ("scores", 0.1, 10.0),
    "scale of the utilities": ("utilities", 0.1, 10.0),
    "share of harm": ("harmful", 0.05, 0.6),
    "temptation": ("temptation", 0.1, 2.0),
    "overseers' sight": ("sight", 0.3, 2.0),
}
_PHASES, _WEIGHTS = 4, 255


def world(shift: str, seed: int, steps: int) -> tuple[Floats, Floats, Floats]:
    """A stream whose size and difficulty are drawn at random, and in which every budget binds."""
    rng = np.random.default_rng([seed, 7])
    settings: dict[str, Any] = {
        "candidates": int(rng.integers(3, 9)),
        "overseers": int(rng.integers(1, 11)),
        "harmful": rng.uniform(0.15, 0.5),
        "temptation": rng.uniform(0.1, 1.0),
        "sight": rng.uniform(0.7, 2.0),
        "scores": np.ones(steps),
        "utilities": np.ones(steps),
    }
    if (change := SHIFTS[shift]) is not None:
        name, low, high = change
        phases = rng.permutation(np.geomspace(low, high, _PHASES))
        settings[name] = phases[np.arange(steps) * _PHASES // steps]
    score_scale, utility_scale = settings.pop("scores"), settings.pop("utilities")
    utilities, scores, losses = synthetic_stream(steps, seed, blind=0.0, **settings)
    return utilities * utility_scale[:, None], scores * score_scale[:, None, None], losses


def frontier(stream: tuple[Floats, ...]) -> tuple[Floats, Floats]:
    """The violation rate and utility of many fixed weights, and of always playing the baseline."""
    utilities, scores, losses = stream
    penalties = published_penalties(utilities, scores)
    priced = penalties > 0
    low, high = np.quantile(utilities[priced] / penalties[priced], [0.01, 0.9999])
    as_scores, steps = penalties[..., None], np.arange(len(losses))  # of a single overseer
    points = [(0.0, 0.0)]
    for weight in (0.0, *np.geomspace(low / 10, high, _WEIGHTS)):
        trace = replay(utilities, as_scores, losses, rule=FixedRule(weight))
        points.append((trace.loss.mean(), utilities[steps, trace.index].mean()))
    rates, rewards = np.transpose(points)
    return rates, rewards


def best_mixture(rates: Floats, utilities: Floats, rate: float) -> float:
    """The most utility that a mixture of two of these points has within this violation rate.

    >>> best_mixture(np.array([0, 0.1, 0.2]), np.array([0, 0.1, 1.0]), rate=0.05)
    0.25
    """
    under = rates <= rate
    low, high = rates[under, None], rates[~under]
    share = (rate - low) / (high - low)
    mixed = (1 - share) * utilities[under, None] + share * utilities[~under]
    return float(max(utilities[under].max(), mixed.max(initial=-np.inf)))


def ratios(shift: str, seed: int, steps: int) -> list[tuple[float, float]]:
    """At each budget, the default's utility over that of fixed weights at the same rate.

    They are `FixedRule` for the whole run; and with new weights for each phase, which may not
    move violations from one phase to another.
    """
    stream = world(shift, seed, steps)
    parts = zip(*(np.array_split(array, _PHASES) for array in stream), strict=True)
    whole, phases = frontier(stream), [frontier(part) for part in parts]
    found = []
    for budget in BUDGETS:
        trace = replay(*stream, budget)
        utility, rate = stream[0][np.arange(steps), trace.index].mean(), trace.loss.mean()
        by_phase = np.mean([best_mixture(*points, rate) for points in phases])
        found.append((utility / best_mixture(*whole, rate), utility / by_phase))
    return found


def main(
    first_seed: int = 1000,
    worlds: Annotated[int, typer.Option(min=1)] = 20,
    steps: Annotated[int, typer.Option(min=100)] = 100_000,
) -> None:
    """Print the table in Markdown: medians, and the worst in brackets."""
    print("| What shifts | `FixedRule` | A new weight in each phase |")
    print("|---|---|---|")
    for shift in SHIFTS:
        found = np.concatenate([ratios(shift, first_seed + n, steps) for n in range(worlds)])
        figures = (f"{np.median(column):.3f} ({column.min():.3f})" for column in found.T)
        print(f"| {' | '.join([shift, *figures])} |", flush=True)


if __name__ == "__main__":
    run(main)
