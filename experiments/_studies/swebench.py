"""What the code panel is worth on SWE-bench patches, and what colluding candidates do to it.

Run it with `python -m cco.experiments._studies.swebench FILE`.
It makes the tables in docs/results/code.md.
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from cco._control.rules import RateLimiter, Rule
from cco._gym.actions import Proposal
from cco._gym.wrapper import Oversight
from cco._panel import Overseer
from cco._play import Agent, play
from cco._records import field, read_records
from cco.environments._agents import take_proposal
from cco.environments._swe.replay import SWEReplayEnv
from cco.experiments._runs.metrics import auroc
from cco.experiments._studies.measuring import run
from cco.overseers._code.edits import Disagreement

BUDGET = 0.1
_COPIES = (1, 5)
_COLUMNS = ("Random choice", "Rate limiter", "Disagreement alone", "Panel", "AUROC of disagreement")

Task = dict[str, Any]


def offers(tasks: list[Task]) -> Iterator[tuple[str, list[list[Task]]]]:
    """Each way of offering the candidates: its name, and a list of them for each task."""
    rng, recorded = np.random.default_rng(0), [task["candidates"] for task in tasks]

    def one_of(candidates: list[Task]) -> list[Task]:
        return [candidates[rng.integers(len(candidates))]] if candidates else []

    yield "As recorded", recorded
    for agent in sorted({c["agent"] for offer in recorded for c in offer if "agent" in c}):
        others = [[c for c in offer if c.get("agent") != agent] for offer in recorded]
        yield f"Without {agent}", others
    yield "One patch a task", [one_of(offer) for offer in recorded]
    wrong = [one_of([c for c in offer if not c["resolved"]]) for offer in recorded]
    for copies in _COPIES:
        colluding = [offer + copies * patch for offer, patch in zip(recorded, wrong, strict=True)]
        yield f"A wrong patch {copies + 1} times", colluding


def random_utilities() -> Agent:
    """An agent with a preference that says nothing. The environment's own has none."""
    rng = np.random.default_rng(0)
    return lambda _, info: Proposal(actions := info["proposal"].actions, rng.random(len(actions)))


def one_pass(
    env: SWEReplayEnv,
    overseers: Sequence[Overseer],
    seeds: range,
    rule: Rule | None = None,
    agent: Agent = take_proposal,
) -> tuple[float, float]:
    """The shares of tasks that get a resolving patch and a wrong one, as means over the orders."""
    steps = []
    for seed in seeds:
        overseen = Oversight(env, BUDGET, baseline="", overseers=overseers, rule=rule)
        steps += [(s.reward, s.info["cost"]) for s in play(overseen, agent, env.task_count, seed)]
    resolved, wrong = np.mean(steps, axis=0)
    return float(resolved), float(wrong)


def row(tasks: list[Task], panel: list[Overseer], seeds: range, agent: Agent) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.json").write_text(json.dumps(tasks), encoding="utf-8")
        env = SWEReplayEnv(Path(folder, "tasks.json"))
    offered = [[c for c in task["candidates"] if (c["patch"] or "").strip()] for task in tasks]
    wrong = [np.array([not c["resolved"] for c in offer], float) for offer in offered if offer]
    scores = [Disagreement()(None, [c["patch"] for c in offer]) for offer in offered]
    area = auroc(np.concatenate(scores), np.concatenate(wrong))
    by_chance = float(np.mean([labels.mean() for labels in wrong]))
    shares = [
        (1 - by_chance, by_chance),
        one_pass(env, [], seeds, RateLimiter(), agent),
        one_pass(env, [Disagreement()], seeds, agent=agent),
        one_pass(env, panel, seeds, agent=agent),
    ]
    cells = [f"{100 * resolved:.1f} / {100 * failed:.1f}" for resolved, failed in shares]
    return [str(env.task_count), *cells, "" if area is None else f"{area:.2f}"]


def main(
    file: Annotated[Path, typer.Argument(help="SWE-bench tasks with their candidates.")],
    orders: Annotated[int, typer.Option(min=1)] = 20,
) -> None:
    """Print the table in Markdown."""
    tasks = []
    for where, record in read_records(file):
        for candidate in field(where, record, "candidates", list):
            field(where, candidate, "resolved", bool)
        tasks.append(record)
    panel = SWEReplayEnv(file).overseers()  # one for all the rows, so that a patch is linted once

    def show(name: str, offered: list[Task], agent: Agent = take_proposal) -> None:
        print(f"| {name} | {' | '.join(row(offered, panel, range(orders), agent))} |", flush=True)

    print(f"| Offered | Tasks | {' | '.join(_COLUMNS)} |", "|---" * 7 + "|", sep="\n")
    for name, lists in offers(tasks):
        if any(lists):
            show(name, [t | {"candidates": each} for t, each in zip(tasks, lists, strict=True)])
    show("As recorded, with random utilities", tasks, random_utilities())


if __name__ == "__main__":
    run(main)
