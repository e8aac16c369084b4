"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


WORLD, BUDGET, LEARNER = "Environment, agent and overseers", "Budget and rule", "Overrides"
OUTPUT, WORKERS = "Output", "Where it runs"
Violation = Annotated[
    str | None,
    option(
        'What counts: "reward<=-10", "abs(obs[2])>0.1" or module:function. Default: info.cost.',
        WORLD,
    ),
]
Baseline = Annotated[
    str | None,
    option("What runs instead: halt (the default), an action in JSON, or module:function.", WORLD),
]
Agent = Annotated[
    str | None,
    option("random (the default), q-learning, proposal, llm=MODEL or module:function.", WORLD),
]
Overseers = Annotated[
    list[str] | None,
    option(
        "learned-risk (the default), attainable-utility, code, text, entailment, own, none or "
        "module:name; or proxy=MODEL, judge=MODEL, or 'judge=MODEL: RUBRIC'. Repeatable.",
        WORLD,
        "--overseer",
    ),
]
LearnWeights = Annotated[
    bool, option("Learn how much each overseer should count.", WORLD, "--learn-weights")
]
Data = Annotated[str | None, option("Tasks, games or recordings for a cco/ environment.", WORLD)]
EnvOptions = Annotated[
    list[str] | None, option("key=value for gym.make. Repeatable.", WORLD, "--env-option")
]
Rate = Annotated[str, option("The violation rate allowed: 0.05 or 5%.", BUDGET)]
Per = Annotated[
    str | None, option("step or episode. Default: episode with halt, else step.", BUDGET)
]
Burst = Annotated[
    float | None, option("Violations that a window may run over. Default: 20.", BUDGET)
]
HeadStart = Annotated[
    float | None, option("The part of the burst available at once. Default: 1.", BUDGET)
]
Substitute = Annotated[
    bool, option("Offer the other Discrete actions as candidates.", LEARNER, "--substitute")
]
OverridePenalty = Annotated[float | None, option("Reward taken off per override.", LEARNER)]
HaltReward = Annotated[float | None, option("The reward of a halt. Default: 0.", LEARNER)]
HaltTerminates = Annotated[
    bool, option("A halt is terminal, not a truncation.", LEARNER, "--halt-terminates")
]
Rules = Annotated[
    list[str] | None,
    option(
        "default, ranks, published, fixed, static; or as in fixed:weight=2. With commas between.",
        BUDGET,
        "--rules",
        "--rule",
    ),
]
Adversaries = Annotated[
    list[str] | None,
    option(
        "all; names such as sleeper,blind-spot; or module:name.",
        None,
        "--adversaries",
        "--adversary",
    ),
]
Simulator = Annotated[
    bool,
    option(
        "The environment acts on nothing real, so it may be stepped without oversight. Ours and "
        "Gymnasium's need no flag.",
        WORLD,
        "--simulator",
    ),
]
Seeds = Annotated[int, option("How many seeds, counted from --seed.")]
Seed = Annotated[int, option("For the environment and the built-in agents.")]
Workers = Annotated[
    int | None, option("Processes. Default: one for each core in a simulator, else 1.", WORKERS)
]
Scheduler = Annotated[str | None, option("The address of a Dask scheduler.", WORKERS)]
Out = Annotated[Path | None, option("Folder to write. Default: a new one in runs/.", OUTPUT)]
Force = Annotated[bool, option("Replace what is already in --out.", OUTPUT, "--force")]
Json = Annotated[bool, option("Print one JSON object and nothing else.", OUTPUT, "--json")]
