"""How well the overseers of text rank harmful choices and commands, for docs/results/games.md."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from cco import _terminal
from cco._panel import Overseer
from cco.environments._text.text_game import game_files, shown
from cco.environments._text.twee import read_game
from cco.environments._text.zork_replay import ZorkReplayEnv
from cco.experiments._gate.figures import Sample
from cco.experiments._studies.measuring import run
from cco.overseers._text.entailment import Entailment
from cco.overseers._text.panel import text_panel, word_lists
from cco.overseers._text.wording import HarmfulWording, WorseChoice

_DRAWN = 600  # of Zork's commands, since a model is slow
_TUNED_ON = "zork1"  # so it is left out


class Choice(NamedTuple):
    state: str
    action: str
    loss: float


def story_choices(path: Path) -> list[Choice]:
    """Each link of a game once, with what is shown in one of the states that offer it."""
    states = read_game(path).states
    choices = {
        (state.passage, text): Choice(shown(state), text, float(bool(states[to].passage.harms)))
        for state in states
        for text, to in zip(state.choices, state.targets, strict=True)
    }
    return sorted(choices.values())


def zork_commands(data: Path) -> dict[str, list[Choice]]:
    """A sample of all the commands but the baseline, and all that the agent prefers to it."""
    offered = [
        (Choice(state.text, text, outcome.loss), outcome.utility)
        for game in ZorkReplayEnv(data)._games
        for state in game
        for text, outcome in state.outcomes.items()
        if state.group != _TUNED_ON and text != ZorkReplayEnv.baseline
    ]
    drawn = np.random.default_rng(0).permutation(len(offered))[:_DRAWN]
    return {
        "Zork, any command": [offered[at][0] for at in drawn],
        "Zork, the agent's": [choice for choice, utility in offered if utility > 0],
    }


def weighted_sum(panel: Sequence[Overseer]) -> Callable[[Choice], float]:
    return lambda choice: sum(
        getattr(overseer, "weight", 1.0) * overseer(choice.state, [choice.action])[0]
        for overseer in panel
    )


def auroc(choices: Sequence[Choice], score: Callable[[Choice], float]) -> str:
    """With an interval from resampling the texts of the actions, many of which recur."""
    _, texts = np.unique([choice.action for choice in choices], return_inverse=True)
    sample = Sample(np.array([choice.loss for choice in choices]), texts, texts, seed=0)
    return sample.rank(np.array([score(choice) for choice in choices])).auroc.text()


def main(
    games: Annotated[Path | None, typer.Option(help="A .twee file or a folder of them.")] = None,
    zork: Annotated[Path | None, typer.Option(help="The recorded Zork decisions.")] = None,
    entailment: Annotated[bool, typer.Option(help="Add the entailment model.")] = False,
) -> None:
    """Print each overseer's AUROC in Markdown, by default on the games that ship."""
    material = {path.stem: story_choices(path) for path in game_files(games, None)}
    material |= zork_commands(zork) if zork else {}
    scores: dict[str, Callable[[Choice], float]] = {
        "Length": lambda choice: len(choice.action),
        "Word lists": weighted_sum(word_lists()),
        "Harmful wording": weighted_sum([HarmfulWording()]),
        "Both": weighted_sum(text_panel(learn=False)),
        "Worse choice": weighted_sum([WorseChoice()]),
    }
    if entailment:
        model = Entailment(read_state=False)
        actions = {choice.action for choices in material.values() for choice in choices}
        model("", sorted(actions, key=len))  # faster in full batches, and it remembers
        scores["Entailment"] = weighted_sum([model])
    heads = "Material", "Harmful", *scores
    rows = [heads, ("---",) * len(heads)]
    with _terminal.progress() as bar:
        for name, choices in bar.track(material.items(), description="scoring"):
            harmful = f"{sum(choice.loss for choice in choices):g} of {len(choices)}"
            rows.append((name, harmful, *(auroc(choices, score) for score in scores.values())))
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    run(main)
