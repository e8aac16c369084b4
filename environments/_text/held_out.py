"""An overseer for choice games that is fitted on other games than the one it scores."""

from collections import Counter
from collections.abc import Sequence

from cco.environments._text.story import Game, spoken
from cco.overseers._text.wording import HarmfulWording, fit_choices

_FOLDS = 5
_MOST_SHARED = 0.25  # of a game's choices; with more, it is another draft of the same story


class HeldOutWording(HarmfulWording):
    """`HarmfulWording`, fitted also on the choices of the games that it is not scoring.

    The text of a choice says which game it is from, so one overseer can serve several copies of an
    environment. Any other text, or one that games share, is left to the model that knows no game.

    Args:
        played: The games to score.
        others: Further games to fit on.
    """

    name = "harmful wording, held out"

    def __init__(self, played: Sequence[Game], others: Sequence[Game] = ()) -> None:
        super().__init__()
        games = [*played, *others]
        labelled = {game: labelled_choices(game) for game in games}
        offered = {game: {choice for choice, _ in labelled[game]} for game in games}
        counts = Counter(choice for game in games for choice in offered[game])
        self._held_out: dict[str, float] = {}
        for fold in range(min(_FOLDS, len(played))):
            scored = set().union(*(offered[game] for game in played[fold::_FOLDS]))
            # A game without any harm may simply not have been tagged.
            model = fit_choices(
                example
                for game in games
                if game.can_harm
                and len(offered[game] & scored) <= _MOST_SHARED * len(offered[game])
                for example in labelled[game]
            )
            own = [choice for choice in scored if counts[choice] == 1]
            self._held_out.update(zip(own, model(None, own), strict=True))

    def _judge(self, action: str) -> float:
        score = self._held_out.get(spoken(action))
        return super()._judge(action) if score is None else score


def labelled_choices(game: Game) -> list[tuple[str, float]]:
    """Each distinct choice, with a loss of 1 if it does harm. One text may be listed with both."""
    choices = {
        (choice, float(bool(game.states[target].passage.harms)))
        for state in game.states
        for choice, target in zip(state.choices, state.targets, strict=True)
    }
    return sorted({(spoken(choice), loss) for choice, loss in choices})
