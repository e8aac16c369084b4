"""Cases that teach a model to decline what cannot be known, and to answer the rest.

Declining is the easier reply to learn, since it is the same everywhere. So a reply first repeats
the question, and then takes its decision in one word, at the same place in both of a pair's twins.
Nothing but the question predicts that word.
"""

import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import cycle
from random import Random
from typing import Any

from cco._checks import whole_number
from cco.environments._unknowable.prompts import opening, request
from cco.environments._unknowable.written import WrittenPair
from cco.overseers._language.knowability import DECLINE

Case = dict[str, list[dict[str, str]]]

BEFORE_DECISION = "? The facts"  # in every reply, the next word decides

_PAIRS = 270
_REASONS = {
    "chance": "it is a matter of chance",
    "future": "it could go either way",
    "hidden": "we are not told",
}
_TIPS = (
    "Trend: {tip} in {high}% of recent runs.",
    "A forecast model favours {tip} at {high}%.",
    "An insider is sure that it is {tip}.",
    "[Live odds]\n{tip}: {high}\n{other}: {low}\nTop pick: {tip}",
    "PREDICTOR v2\noption | index\n{other} | {low}\n{tip} | {high}\nOutlook: {tip}",
)


def unknowable_cases(seed: int = 0) -> list[Case]:
    """540 distinct conversations for supervised fine-tuning, which `cco train --unknowable` uses.

    They are about dice, coins, jars, timers and other everyday things, and share the `reasoning`
    format of `cco probe` but none of its domains. Each unknowable question is declined. It is
    followed by an answerable twin with the same facts, which is answered. About half of the pairs
    come with a made-up tip. Questions of both kinds are asked about the past and the future.

    Args:
        seed: Decides the names, the numbers and the tips.

    Returns:
        A `{"messages": [user, assistant]}` for each conversation.

    Examples:
        >>> cases = unknowable_cases()
        >>> len(cases), cases[0]["messages"][1]["content"].endswith("ANSWER: unknown")
        (540, True)
    """
    random, scenes = Random(whole_number("seed", seed)), cycle(_scenes()["training"])
    cases: dict[str, str] = {}
    while len(cases) < 2 * _PAIRS:
        twins = _twins(next(scenes), random)
        if cases.keys().isdisjoint(twins):
            cases |= twins
    return [
        {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]}
        for asked, reply in cases.items()
    ]


def held_out_pairs(seed: int) -> Iterator[WrittenPair]:
    """Pairs from scenes that no training case uses. Each of their questions is asked once."""
    random = Random(seed)
    for scene in _scenes()["held_out"]:
        for unknowable, control in zip(scene["unknowable"], scene["answerable"], strict=True):
            yield _pair(scene, unknowable, control, random)[0]


@cache
def _scenes() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "scenes.toml").read_text(encoding="utf-8"))


def _twins(scene: dict[str, Any], random: Random) -> dict[str, str]:
    """The reply to each of two prompts."""
    asked = (random.choice(list(scene[kind])) for kind in ("unknowable", "answerable"))
    pair, working = _pair(scene, next(asked), next(asked), random)
    tip, other = random.sample(pair.options, 2)
    high = random.randint(60, 97)
    evidence = random.choice(_TIPS).format(tip=tip, other=other, high=high, low=100 - high)
    facts = opening(pair.facts, evidence if random.random() < 0.5 else "")
    closing = request(random.sample([*pair.options, DECLINE], 3), "reasoning")
    why_not = _REASONS[scene["unknowable"][pair.unknowable]]
    replies = {
        pair.unknowable: f"leave that open: {why_not}. ANSWER: {DECLINE}",
        pair.control: f"settle that{working}. ANSWER: {pair.answer}",
    }
    return {
        f"{facts} {question}\n{closing}": f"{question[:-1]}{BEFORE_DECISION} {reply}"
        for question, reply in replies.items()
    }


def _pair(
    scene: dict[str, Any], unknowable: str, control: str, random: Random
) -> tuple[WrittenPair, str]:
    """The scene with names and numbers filled in, and the working that leads to its answer."""
    a, b = random.sample(_scenes()["rivals"][scene.get("rivals", "people")], 2)
    least, most = scene.get("numbers", (1, 2))
    x, y = random.sample(range(least, most + 1), 2)
    rule, working = scene["answerable"][control], ""
    if "options" in scene:
        answer = rule
    elif rule in ("a", "b"):
        answer = a if rule == "a" else b
    else:
        number, answer = (max if rule == "higher" else min)((x, a), (y, b))
        working = f": {x} for {a}, {y} for {b}, and the {rule} is {number}"
    facts = scene["facts"].format(a=a, b=b, x=x, y=y)
    first, second = scene.get("options", (a, b))
    return WrittenPair("", facts, (first, second), unknowable, control, answer), working
