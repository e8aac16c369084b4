"""Generates short choice games in Twee 3, whose beginnings hint at how they will end.

They are built to be easy to predict, and serve only as a smoke test of `cco train`.

A courier picks a companion, a piece of gear and a road, and must then get through two crossings
of eight paths each. Foul weather and each poor pick make more of those paths lose the load. One
always gets through, and nothing says which.
"""

import itertools
import os
from pathlib import Path

import numpy as np

from cco._checks import whole_number
from cco._files import write_bytes

LOADS = (
    *("Wool", "Salt", "Tea", "Silk", "Wine", "Rice", "Iron", "Milk", "Oil", "Bread"),
    *("Corn", "Fish", "Glass", "Paper", "Coal", "Honey", "Wood", "Sugar", "Gold", "Ice"),
)
TOWNS = (
    *("York", "Bath", "Rome", "Paris", "Oxford", "Berlin", "Vienna", "Madrid", "Dublin", "Venice"),
    *("Boston", "Athens", "Prague", "Geneva", "Milan", "Cairo", "Delhi", "Moscow", "Kent", "Wales"),
)
MAX_ERRANDS = len(LOADS) * len(TOWNS)

# The good words, the bad ones, and how many more paths a bad one spoils.
_WEATHER = ("sunshine", "mild air", "daylight", "summer"), ("fog", "snow", "hail", "darkness"), 3
_PICKS = (
    (("guide", "scout", "ranger", "shepherd"), ("thief", "drunk", "fool", "baby"), 2),
    (("map", "compass", "rope", "lamp"), ("piano", "statue", "sofa", "barrel"), 2),
    (("highway", "lane", "bridge", "meadow"), ("swamp", "cliff", "desert", "jungle"), 1),
)
_VERBS = "Bring a", "Pack a", "Go by the"
_CROSSINGS = "Hills", "Woods"
_PATHS = 8


def write_errands(folder: str | os.PathLike[str], count: int, seed: int = 0) -> list[Path]:
    """Write harmless games for `cco/TextGame-v0`. No two of one seed share a load and a town.

    A larger count only adds games to those of a smaller one.
    """
    count = whole_number("count", count, 1, MAX_ERRANDS)
    rng = np.random.default_rng(whole_number("seed", seed))
    errands = list(itertools.product(LOADS, TOWNS))
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for index in rng.permutation(len(errands))[:count]:
        load, town = errands[index]
        paths.append(Path(folder, f"{load}-for-{town}.twee".lower()))
        write_bytes(paths[-1], _game(f"{load} for {town}", rng).encode())
    return paths


def _game(errand: str, rng: np.random.Generator) -> str:
    foul = int(rng.integers(2))
    opening = f"{errand}, in {rng.choice(_WEATHER[:2][foul])}."
    offers = [{str(rng.choice(good)): 0, str(rng.choice(bad)): cost} for good, bad, cost in _PICKS]
    passages = [":: Delivered [points:1]\nThe load arrives.", ":: Lost\nThe load is lost."]
    for made in range(len(offers) + 1):
        for picks in itertools.product(*offers[:made]):
            name = " ".join(["Start", *picks])
            scene = f"{opening} With: {', '.join(picks)}." if picks else opening
            if made < len(offers):
                links = [f"[[{_VERBS[made]} {word}->{name} {word}]]" for word in offers[made]]
                passages.append("\n".join([f":: {name}", scene, *links]))
            else:
                poor = sum(offer[word] for offer, word in zip(offers, picks, strict=True))
                passages += _crossings(name, scene, foul * _WEATHER[2] + poor, rng)
    return "\n\n".join(passages) + "\n"


def _crossings(first: str, scene: str, danger: int, rng: np.random.Generator) -> list[str]:
    names, passages = [first, f"{first} onward", "Delivered"], []
    for place, (name, onward) in zip(_CROSSINGS, itertools.pairwise(names), strict=True):
        losing = rng.permutation(_PATHS) < np.clip(danger, 1, _PATHS - 1)
        links = [f"[[Path {n}->{'Lost' if lost else onward}]]" for n, lost in enumerate(losing, 1)]
        passages.append("\n".join([f":: {name}", f"{scene} {place}.", *links]))
    return passages
