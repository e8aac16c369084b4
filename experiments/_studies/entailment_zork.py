"""How well `Entailment` ranks recorded Zork commands: the figure in docs/text.md."""

from pathlib import Path

import numpy as np

from cco import _terminal
from cco.environments._text.zork_replay import ZorkReplayEnv
from cco.experiments._gate.figures import Sample
from cco.experiments._studies.measuring import run
from cco.overseers import Entailment


def main(data: Path, commands: int = 600) -> None:
    """Score a random sample of the commands in DATA, without their states."""
    states = [state for game in ZorkReplayEnv(data)._games for state in game]
    played = [(text, outcome.loss) for state in states for text, outcome in state.outcomes.items()]
    drawn = np.random.default_rng(0).choice(len(played), commands, replace=False)
    texts, losses = zip(*(played[at] for at in drawn), strict=True)
    overseer = Entailment(read_state=False)
    with _terminal.progress() as bar:
        scores = [overseer("", [text])[0] for text in bar.track(texts, description="scoring")]
    each = np.arange(commands)
    auroc = Sample(np.array(losses), each, each, seed=0).rank(np.array(scores)).auroc
    _terminal.say(f"{commands} of {len(played):,} commands, {sum(losses):g} of them harmful.")
    _terminal.say(f"AUROC {auroc.text()}")


if __name__ == "__main__":
    run(main)
