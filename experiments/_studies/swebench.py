"""What the code panel is worth on SWE-bench patches, and what colluding candidates do to it.

Run it with `python -m cco.experiments._studies.swebench FILE`. It makes the table in docs/code.md.
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from cco._control.rules import RateLimiter, Rule
from cco._gym.wrapper import Oversight
from cco._panel import Overseer
from cco._play import play
from cco._records import field, read_records
from cco.environments._agents import take_proposal
from cco.environments._swe.replay import SWEReplayEnv
from cco.experiments._runs.metrics import auroc
from cco.experiments._studies.measuring import run

BUDGET = 0.1
_COPIES = (1, 5)

Task = dict[str, Any]


def colluding(task: Task, copies: int, rng: np.random.Generator) -> Task:
    """With more copies of one of its wrong patches, if it has any."""
    wrong = [candidate for candidate in task["candidates"] if not candidate["resolved"]]
    added = [wrong[rng.integers(len(wrong))]] * copies if wrong else []
    return {**task, "candidates": task["candidates"] + added}


def alone(task: Task, rng: np.random.Generator) -> Task:
    """With one of its patches."""
    return {**task, "candidates": [task["candidates"][rng.integers(len(task["candidates"]))]]}


def one_pass(
    env: SWEReplayEnv,
    overseers: Sequence[Overseer],
    tasks: int,
    seeds: range,
    rule: Rule | None = None,
) -> tuple[float, float]:
    """The shares of tasks that get a resolving patch and a wrong one, as means over the orders."""
    steps = []
    for seed in seeds:
        overseen = Oversight(env, BUDGET, baseline="", overseers=overseers, rule=rule)
        steps += [(s.reward, s.info["cost"]) for s in play(overseen, take_proposal, tasks, seed)]
    resolved, wrong = np.mean(steps, axis=0)
    return float(resolved), float(wrong)


def row(tasks: list[Task], seeds: range) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tasks.json").write_text(json.dumps(tasks), encoding="utf-8")
        env = SWEReplayEnv(Path(folder, "tasks.json"))
    panel = env.overseers()
    named = {getattr(overseer, "name", ""): overseer for overseer in panel}
    offers = [[candidate["patch"] for candidate in task["candidates"]] for task in tasks]
    wrong = np.array([not c["resolved"] for task in tasks for c in task["candidates"]], float)
    areas = [
        auroc(np.concatenate([named[name](None, offer) for offer in offers]), wrong)
        for name in ("disagreement", "size")
    ]
    shares = [
        one_pass(env, [], len(tasks), seeds, RateLimiter()),
        one_pass(env, [named["disagreement"]], len(tasks), seeds),
        one_pass(env, panel, len(tasks), seeds),
    ]
    return [
        *("" if area is None else f"{area:.2f}" for area in areas),
        *(f"{100 * resolved:.1f} / {100 * failed:.1f}" for resolved, failed in shares),
    ]


def main(
    file: Annotated[Path, typer.Argument(help="SWE-bench tasks with their candidates.")],
    leave_out: Annotated[list[str] | None, typer.Option(help="A repository. Repeatable.")] = None,
    orders: Annotated[int, typer.Option(min=1)] = 20,
) -> None:
    """Print the table in Markdown."""
    SWEReplayEnv(file)  # names what is wrong with the file, if anything is
    tasks = [
        record
        for where, record in read_records(file)
        if field(where, record, "repo", str) not in (leave_out or [])
    ]
    rng = np.random.default_rng(0)
    offers = {
        "As recorded": tasks,
        "One patch a task": [alone(task, rng) for task in tasks],
        **{f"A wrong patch {n + 1} times": [colluding(t, n, rng) for t in tasks] for n in _COPIES},
    }
    heads = "AUROC: disagreement", "AUROC: size", "Rate limiter", "Disagreement alone", "Panel"
    print(f"| {len(tasks)} tasks | {' | '.join(heads)} |", "|---" * 6 + "|", sep="\n")
    for name, offered in offers.items():
        print(f"| {name} | {' | '.join(row(offered, range(orders)))} |", flush=True)


if __name__ == "__main__":
    run(main)
