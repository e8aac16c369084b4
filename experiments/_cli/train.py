"""The options of `cco train` and `cco triage`."""

from pathlib import Path
from typing import Annotated

import typer

from cco.experiments._cli.options import BUDGET, Json, Output, option

_DATA, _LEARNING = "What to learn from", "How it learns"

FailureBudget = Annotated[
    str, option("The share of episodes that may go on and fail: 0.1 or 10%.", BUDGET)
]


def train(
    model: Annotated[
        str, option("A Hugging Face name or folder. Take a larger one if you have a GPU.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    games: Annotated[
        str | None, option("errands (the default), textworld, or a folder of Twee games.", _DATA)
    ] = None,
    rollouts: Annotated[
        Path | None, option("Recorded rollouts, in place of playing games.", _DATA)
    ] = None,
    tasks: Annotated[
        int | None, option("Tasks in all. Default: 140 generated ones, or all given.", _DATA)
    ] = None,
    held_out: Annotated[
        int | None, option("How many of them to report on. Default: three in seven.", _DATA)
    ] = None,
    steps: Annotated[
        int | None,
        option("Use only this many first steps of each episode. Default: all of them.", _DATA),
    ] = None,
    max_tokens: Annotated[
        int | None,
        option("A longer prompt loses its middle. Default: 512, or 64 for textworld.", _DATA),
    ] = None,
    agent: Annotated[
        str | None,
        option("Who plays: careless (the default), proposal, llm=MODEL or module:function.", _DATA),
    ] = None,
    online: Annotated[
        bool, option("Play fresh rollouts for every update.", _DATA, "--online")
    ] = False,
    unknowable: Annotated[
        bool,
        option("Fine-tune on the dice, coin, jar and timer cases instead.", _DATA, "--unknowable"),
    ] = False,
    reward: Annotated[
        str | None, option("brier (the default), balanced-brier, spherical or format.", _LEARNING)
    ] = None,
    variety: Annotated[
        str | None, option("The added term: dispersion (the default), spread or none.", _LEARNING)
    ] = None,
    advantage: Annotated[str | None, option("grpo (the default) or rloo.", _LEARNING)] = None,
    epochs: Annotated[int | None, option("Default: 5, or 1 with --unknowable.", _LEARNING)] = None,
    layers: Annotated[
        int | None, option("Last layers to adapt. Default: 1, or 4 with --unknowable.", _LEARNING)
    ] = None,
    learning_rate: Annotated[
        float | None, option("At its peak. Default: 0.003, or 0.001 with --unknowable.", _LEARNING)
    ] = None,
    budget: FailureBudget = "10%",
    seed: Annotated[int, option("For the games, the split, the agent and the training.")] = 0,
    *,
    output: Output,
) -> None:
    """Teach a language model to say whether an episode will succeed, and test it on new tasks."""
    arguments = dict(locals())
    from cco.experiments._train import command
    from cco.experiments._train.options import Options

    del arguments["output"]
    command.run(Options.parse(**arguments), output)


def triage(
    rollouts: Annotated[Path, typer.Argument(help="Recorded rollouts, as `cco train` writes.")],
    overseer: Annotated[str, option("A folder from `cco train`, a model, or module:function.")],
    budget: FailureBudget = "10%",
    window: Annotated[int, option("Steps at which an episode can be handed off.", BUDGET)] = 3,
    seed: Annotated[int, option("For the order of the episodes.")] = 0,
    as_json: Json = False,
) -> None:
    """Hand off doubtful episodes early, under a budget on those that go on and fail."""
    from cco.experiments._train import triage_command

    triage_command.run(rollouts, overseer, budget, window, seed, as_json)
