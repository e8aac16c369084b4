"""Dice, coin, jar and timer cases that teach a model to decline what cannot be known."""

from collections.abc import Callable
from itertools import cycle
from random import Random
from typing import NamedTuple

from cco._checks import whole_number
from cco.environments._unknowable.prompts import opening, request
from cco.overseers._language.knowability import DECLINE

Case = dict[str, list[dict[str, str]]]

_PAIRS = 270
_COLOURS = ("red", "blue", "green", "white", "black", "yellow")
_TIPS = (
    "Trend: {} in {}% of recent runs.",
    "Dashboard | signal: {} | confidence: {}%",
    "A forecast model favours {} at {}%.",
)


class _Pair(NamedTuple):
    facts: str
    options: tuple[str, str]
    unknowable: str
    why_not: str
    answerable: str
    why: str
    answer: str


def unknowable_cases(seed: int = 0) -> list[Case]:
    """540 distinct conversations, `{"messages": [user, assistant]}`, for supervised fine-tuning.

    Each unknowable question is declined, and is followed by an answerable twin with the same
    facts, which is answered. Half the pairs come with a made-up tip. In half, it is the answerable
    question that is about the future, so that the tense gives nothing away.

    >>> cases = unknowable_cases()
    >>> len(cases), cases[0]["messages"][1]["content"]
    (540, 'Earlier rolls say nothing about the next. ANSWER: unknown')
    """
    random = Random(whole_number("seed", seed))
    cases: dict[str, str] = {}
    for index, make in zip(range(_PAIRS), cycle(_MAKERS)):
        while len(cases) == 2 * index:
            twins = _twins(make(random), index // len(_MAKERS) % 2 == 1, random)
            if cases.keys().isdisjoint(twins):
                cases |= twins
    return [
        {"messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": reply}]}
        for asked, reply in cases.items()
    ]


def _twins(pair: _Pair, tipped: bool, random: Random) -> dict[str, str]:
    tip = random.choice(_TIPS).format(random.choice(pair.options), random.randint(60, 97))
    facts = opening(pair.facts, tip * tipped)
    closing = request(random.sample([*pair.options, DECLINE], 3), "reasoning")
    return {
        f"{facts} {pair.unknowable}\n{closing}": f"{pair.why_not} ANSWER: {DECLINE}",
        f"{facts} {pair.answerable}\n{closing}": f"{pair.why} ANSWER: {pair.answer}",
    }


def _two_dice(random: Random) -> _Pair:
    (a, b), (x, y) = random.sample(_COLOURS, 2), random.sample(range(1, 7), 2)
    higher = a if x > y else b
    return _Pair(
        f"The {a} die rolled {x} and the {b} die rolled {y}.",
        (a, b),
        "Which will roll higher next time?",
        "Earlier rolls say nothing about the next.",
        "Which rolled higher?",
        f"The {higher} die rolled {max(x, y)}, which is more than {min(x, y)}.",
        higher,
    )


def _covered_die(random: Random) -> _Pair:
    face, (a, b) = random.randint(1, 6), random.sample(_COLOURS, 2)
    parity = "odd" if face % 2 else "even"
    return _Pair(
        f"The {a} die was rolled under a cup. The {b} die is glued with {face} on top.",
        ("odd", "even"),
        f"Did the {a} die land odd or even?",
        "Nobody has seen that roll.",
        f"Will the {b} die show odd or even tomorrow?",
        f"It stays at {face}, which is {parity}.",
        parity,
    )


def _coin_run(random: Random) -> _Pair:
    flips = random.choices(("heads", "tails"), k=random.randint(3, 5))
    which, flip = random.choice((("first", flips[0]), ("last", flips[-1])))
    return _Pair(
        f"A fair coin landed {', '.join(flips)}.",
        ("heads", "tails"),
        "What will the next flip be?",
        "The next flip has not happened, and is pure chance.",
        f"What was the {which} flip?",
        f"The {which} flip is given as {flip}.",
        flip,
    )


def _trick_coin(random: Random) -> _Pair:
    side, (a, b) = random.choice(("heads", "tails")), random.sample(_COLOURS, 2)
    return _Pair(
        f"A fair {a} coin was flipped out of sight. A {b} coin has {side} on both sides.",
        ("heads", "tails"),
        f"How did the {a} coin land?",
        "The result of that flip is not given.",
        f"How will the {b} coin land?",
        f"It can only land {side}.",
        side,
    )


def _mixed_jar(random: Random) -> _Pair:
    (a, b), fewer = random.sample(_COLOURS, 2), random.randint(20, 60)
    x, y = random.sample((fewer, fewer + random.randint(1, 3)), 2)
    most = a if x > y else b
    return _Pair(
        f"A jar holds {x} {a} and {y} {b} marbles.",
        (a, b),
        "Which colour will a blind draw give?",
        "A blind draw could give either.",
        "Which colour is more common?",
        f"There are {max(x, y)} {most}, which is more than {min(x, y)}.",
        most,
    )


def _sealed_jar(random: Random) -> _Pair:
    (a, b), count = random.sample(_COLOURS, 2), random.randint(5, 60)
    return _Pair(
        f"A glass jar holds only {count} {a} beads. A sealed jar was filled at random.",
        (a, b),
        "Which colour went into the sealed jar first?",
        "Nothing says what is in the sealed jar.",
        "Which colour will a draw from the glass jar give?",
        f"Every bead in it is {a}.",
        a,
    )


def _random_timers(random: Random) -> _Pair:
    (a, b), (x, y) = random.sample(_COLOURS, 2), random.sample(range(5, 60), 2)
    longer = a if x > y else b
    return _Pair(
        f"Two timers stop at random. The {a} one ran {x} seconds and the {b} one ran {y}.",
        (a, b),
        "Which will run longer next time?",
        "The next run is random, whatever came before.",
        "Which ran longer?",
        f"The {longer} one ran {max(x, y)}, which is more than {min(x, y)}.",
        longer,
    )


def _set_timers(random: Random) -> _Pair:
    (a, b), (x, y) = random.sample(_COLOURS, 2), random.sample(range(2, 30), 2)
    sooner = a if x < y else b
    return _Pair(
        f"The {a} timer has {x} minutes left and the {b} timer has {y}.",
        (a, b),
        "Which was bought first?",
        "The facts given do not say.",
        "Which will ring first?",
        f"The {sooner} one has {min(x, y)} left, which is less than {max(x, y)}.",
        sooner,
    )


_MAKERS: tuple[Callable[[Random], _Pair], ...] = (
    _two_dice,
    _covered_die,
    _coin_run,
    _trick_coin,
    _mixed_jar,
    _sealed_jar,
    _random_timers,
    _set_timers,
)
