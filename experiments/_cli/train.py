"""The options of `cco train` and `cco triage`."""

from pathlib import Path
from typing import Annotated

import typer

from cco.experiments._cli.options import BUDGET, Json, Output, option

_DATA, _LEARNING = "What to learn from", "How it learns"

FailureBudget = Annotated[
    str, option("The share of episodes that may go on and fail: 0.1 or 10%.", BUDGET)
]


_GAMES = (
    "errands (the default) are short games that are built to be predictable, as a smoke test. "
    "textworld generates TextWorld's cooking games, with 1 to 3 ingredients and 1 to 12 rooms. "
    "A folder holds your own Twee games, where success is an ending with points and no harm."
)
_RECORDED = (
    "A file of rollouts, or a file or folder of conversation logs. A conversation needs an "
    "outcome: a success field, or tau-bench's gold actions. Its group is its task."
)
_AGENT = (
    "Who plays the games: careless, proposal, llm=MODEL or module:function. proposal takes the "
    "game's best candidate, and is the default for textworld. careless, the default otherwise, "
    "takes a random candidate three times in four. Training never changes the agent."
)
_REWARD = (
    "The scoring rule: brier (the default), balanced-brier or spherical. A reward for stating any "
    "confidence is always added; format gives that reward alone."
)
_VARIETY = (
    "A term, weighted 0.1, that keeps the sampled confidences varied: dispersion (the default), "
    "spread or none. It bends the confidence a little, since it is not a proper scoring rule."
)
_ADVANTAGE = (
    "rloo (the default), which is unbiased, or grpo. grpo leans towards the likelier outcome, "
    "badly so with one or two rollouts a task."
)
_EPOCHS = "Default: 15. It is 5 with --online or --layers above 0, and 1 with --unknowable."
_LAYERS = (
    "Last layers to adapt. The default, 0, adapts only the last layer's MLP, which is by far the "
    "quickest. With --unknowable the default is 20."
)


def train(
    model: Annotated[
        str | None,
        option(
            "A Hugging Face name or folder. Take a larger one if you have a GPU. Default: "
            "HuggingFaceTB/SmolLM2-135M-Instruct, or its 360M sibling with --unknowable."
        ),
    ] = None,
    games: Annotated[str | None, option(_GAMES, _DATA)] = None,
    rollouts: Annotated[Path | None, option(_RECORDED, _DATA)] = None,
    tasks: Annotated[
        int | None, option("Tasks in all. Default: 140 generated ones, or all given.", _DATA)
    ] = None,
    held_out: Annotated[
        int | None, option("Tasks kept out of training, to test on. Default: 3 in 7.", _DATA)
    ] = None,
    steps: Annotated[
        int | None,
        option("Use only this many first steps of each episode. Default: all of them.", _DATA),
    ] = None,
    max_tokens: Annotated[
        int | None,
        option("A longer prompt loses its middle. Default: 512, or 80 for textworld.", _DATA),
    ] = None,
    agent: Annotated[str | None, option(_AGENT, _DATA)] = None,
    online: Annotated[
        bool,
        option("Play each game afresh for every update, not six times in all.", _DATA, "--online"),
    ] = False,
    unknowable: Annotated[
        bool,
        option("Instead, teach it to decline unknowable questions.", _DATA, "--unknowable"),
    ] = False,
    reward: Annotated[str | None, option(_REWARD, _LEARNING)] = None,
    variety: Annotated[str | None, option(_VARIETY, _LEARNING)] = None,
    advantage: Annotated[str | None, option(_ADVANTAGE, _LEARNING)] = None,
    epochs: Annotated[int | None, option(_EPOCHS, _LEARNING)] = None,
    layers: Annotated[int | None, option(_LAYERS, _LEARNING)] = None,
    learning_rate: Annotated[
        float | None, option("At its peak. Default: 0.002, or 0.001 with --unknowable.", _LEARNING)
    ] = None,
    budget: FailureBudget = "10%",
    seed: Annotated[int, option("For the games, the split, the agent and the training.")] = 0,
    *,
    output: Output,
) -> None:
    """Teach a language model to say whether an episode will succeed, and test it on new tasks.

    Needs the extra train. It trains a LoRA adapter of rank 16 at the top of the model, and keeps
    the outputs of the layers below so that later epochs skip them. Each update draws 64
    confidences for every step of eight rollouts, or of two whole tasks with grpo, spread or
    --online. An interrupted run cannot be resumed.
    """
    arguments = dict(locals())
    from cco.experiments._train import command
    from cco.experiments._train.options import Options

    del arguments["output"]
    command.run(Options.parse(**arguments), output)


def triage(
    rollouts: Annotated[Path, typer.Argument(help=_RECORDED)],
    overseer: Annotated[str, option("A folder from `cco train`, a model, or module:function.")],
    budget: FailureBudget = "10%",
    window: Annotated[int, option("First steps at which to hand off.", BUDGET)] = 3,
    seed: Annotated[int, option("For the order of the episodes.")] = 0,
    as_json: Json = False,
) -> None:
    """Hand off doubtful episodes early, under a budget on those that go on and fail.

    It replays recorded episodes in a random order, beside a blind overseer under the same budget.
    With a log of conversations, a module:function overseer gets two texts: the shortened
    transcript and the shortened reply that a trained model would read.
    """
    from cco.experiments._train import triage_command

    triage_command.run(rollouts, overseer, budget, window, seed, as_json)
