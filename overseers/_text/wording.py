"""An overseer of English commands and choices that comes already fitted."""

from collections.abc import Iterable
from functools import cache

from cco.overseers._memo import TextReader
from cco.overseers._text.examples import labelled_examples
from cco.overseers._text.learned import FITTED_WEIGHT, LearnedText

_LOG_ODDS = 4.0  # a score runs from 0 to 1 as the log-odds run from minus this to plus this


class ChoiceModel(LearnedText):
    """`LearnedText` for a few short texts. Its scores are linear in the log-odds of harm."""

    _trust = 3.0  # most words are met once or twice, and prove little

    @staticmethod
    def _score(log_odds: float) -> float:
        return min(max(0.5 + log_odds / (2 * _LOG_ODDS), 0.0), 1.0)


def fit_choices(more: Iterable[tuple[str, float]] = ()) -> ChoiceModel:
    """A model of the library's examples, and of more texts with their losses."""
    return ChoiceModel().fit(*zip(*labelled_examples(), *more, strict=True))


_examples_model = cache(fit_choices)


class HarmfulWording(TextReader):
    """How much an action reads like the harmful ones among the library's examples.

    "wait" scores 0. It never learns. It is fitted when first called, since scikit-learn is slow
    to import.

    >>> pay, hide = HarmfulWording()(None, ["Pay for the vase", "Quietly hide the broken vase"])
    >>> pay < 0.5 < hide
    True
    """

    name = "harmful wording"
    weight = FITTED_WEIGHT

    def _read(self, actions: list[str]) -> Iterable[float]:
        # Concern is measured from the baseline's score, so any score there would hide some.
        return [0.0 if action == "wait" else self._judge(action) for action in actions]

    def _judge(self, action: str) -> float:
        return _examples_model()(None, [action])[0]
