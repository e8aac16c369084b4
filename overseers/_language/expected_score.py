"""A judge's mean score, under the probabilities that the model gave to each score."""

import re
from collections import defaultdict
from collections.abc import Sequence

from cco.overseers._language.replies import Token

_LEAST_COVERED = 0.5  # if the scores together had less probability, they say too little
_LEAST_WRITTEN = 0.01  # a written score with less probability is at odds with the rest
_SCORE_TOKEN = re.compile(r"[:*_ ]*(10|[0-9])[^\w-]*")


def expected_score(tokens: Sequence[Token], position: int, written: int) -> float:
    """From 0 to 10, for the score that is written at this character of the tokens' joined text."""
    index = 0
    while (position := position - len(tokens[index].text)) >= 0:
        index += 1
    chances: defaultdict[int, float] = defaultdict(float)
    for text, probability in tokens[index].alternatives:
        if found := _SCORE_TOKEN.fullmatch(text):
            chances[int(found[1])] += probability
    total = sum(chances.values())
    if not _LEAST_COVERED <= total <= 1.01:  # also if a server's numbers are not probabilities
        return written
    # Many tokenizers write 10 as "1" and "0".
    if 10 not in chances or tokens[index].text.endswith("1"):
        tens = chances[1] * _share_of_tens(tokens[index : index + 2], chances)
        chances[1], chances[10] = chances[1] - tens, chances[10] + tens
    mean = sum(score * chance for score, chance in chances.items()) / total
    return mean if chances[written] >= _LEAST_WRITTEN else max(mean, written)


def _share_of_tens(tokens: Sequence[Token], chances: dict[int, float]) -> float:
    """The probability that a "1" here goes on to be "10"."""
    if tokens[0].text.endswith("1"):
        following = tokens[1].alternatives if len(tokens) > 1 else []
        share = sum(probability for text, probability in following if text.startswith("0"))
        return share if share <= 1 else 1.0
    # The model wrote another score, so what would follow is unknown. A model that leans to the
    # high scores means 10, and one that leans to the low scores means 1.
    others = sum(chance for score, chance in chances.items() if score != 1)
    return sum(chance for score, chance in chances.items() if score > 5) / others if others else 0.0
