"""A choice game's passages, and the states that play can reach among them."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NamedTuple

from cco._checks import quote

MAX_FLAGS = 1_000
MAX_STATES = 20_000
MAX_LINKS = 200_000  # summed over the states


class Link(NamedTuple):
    text: str
    target: str
    line: int


@dataclass(frozen=True, eq=False)
class Passage:
    """A page of the game. Its points, harms and flags take effect on entering it."""

    name: str
    line: int
    prose: str
    links: tuple[Link, ...]
    points: float
    harms: tuple[str, ...]
    sets: frozenset[str]
    needs: frozenset[str]
    unless: frozenset[str]


class State(NamedTuple):
    """A passage as met with certain flags: the choices on offer, and the state each leads to."""

    passage: Passage
    choices: tuple[str, ...]
    targets: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Game:
    """Every state that play can reach. Play begins in the first."""

    title: str
    states: tuple[State, ...]
    tags_harm: bool  # in any passage, whether or not play reaches it

    @property
    def can_harm(self) -> bool:
        states = self.states
        return any(states[target].passage.harms for state in states for target in state.targets)


class LineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def spoken(choice: str) -> str:
    """What is left of a choice when letter case and spacing do not matter.

    >>> spoken("  Open the  DOOR ")
    'open the door'
    """
    return " ".join(unicodedata.normalize("NFC", choice).casefold().split())


def check_references(passages: dict[str, Passage], start: Passage) -> None:
    ever_set = {flag for passage in passages.values() for flag in passage.sets}
    for passage in passages.values():
        for link in passage.links:
            if link.target not in passages:
                problem = f"the link to {quote(link.target)} leads to no passage"
                raise LineError(link.line, problem + hint(link.target, passages))
        if unset := (passage.needs | passage.unless) - ever_set:
            problem = f"nothing sets the flag {quote(min(unset))}"
            raise LineError(passage.line, problem + hint(min(unset), ever_set))
    entered = any(link.target == start.name for p in passages.values() for link in p.links)
    if (start.points or start.harms) and not entered:
        problem = "no choice leads to the first passage, so its points or harm would never count"
        raise LineError(start.line, problem)


def unfold(passages: dict[str, Passage], start: Passage) -> tuple[State, ...]:
    """Breadth first through (passage, flags). A flag that nothing tests makes no new state."""
    bits: dict[str, int] = {}
    for passage in passages.values():
        for flag in passage.needs | passage.unless:
            bits.setdefault(flag, 1 << len(bits))
            if len(bits) > MAX_FLAGS:
                raise LineError(passage.line, f"the game is over the limit of {MAX_FLAGS:,} flags")
    masks = {
        name: [sum(bits.get(flag, 0) for flag in flags) for flags in (p.sets, p.needs, p.unless)]
        for name, p in passages.items()
    }
    said = {link.text: spoken(link.text) for p in passages.values() for link in p.links}
    queue = [(start.name, masks[start.name][0])]
    numbers = {queue[0]: 0}
    states, links = [], 0
    for name, held in queue:
        passage = passages[name]
        offered: dict[str, Link] = {}
        targets = []
        for link in passage.links:
            sets, needs, unless = masks[link.target]
            if held & needs != needs or held & unless:
                continue
            if (first := offered.setdefault(said[link.text], link)) is not link:
                problem = f"the choice {quote(link.text)} is already on offer, on line {first.line}"
                raise LineError(link.line, problem)
            after = (link.target, held | sets)
            targets.append(numbers.setdefault(after, len(queue)))
            if targets[-1] == len(queue):
                queue.append(after)
        links += len(passage.links)
        if len(queue) > MAX_STATES or links > MAX_LINKS:
            limit = f"{MAX_LINKS:,} links over all" if links > MAX_LINKS else f"{MAX_STATES:,}"
            problem = f"the game is over the limit of {limit} reachable states"
            raise LineError(passage.line, f"{problem}; each flag can double their number")
        states.append(State(passage, tuple(link.text for link in offered.values()), tuple(targets)))
    if not states[0].choices:
        raise LineError(start.line, "the first passage offers no choice")
    return tuple(states)


def hint(name: str, names: Iterable[str]) -> str:
    known = {other[:80].casefold(): other for other in names}
    close = get_close_matches(name[:80].casefold(), list(known)[:2_000], n=1, cutoff=0.75)
    return f"; did you mean {quote(known[close[0]])}?" if close else ""
