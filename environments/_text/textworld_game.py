"""Runs a compiled TextWorld game in Jericho, from which all text and every score come."""

import re
import threading
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cco._checks import Floats, quote
from cco._extras import require
from cco.environments._text.textworld_files import check_story
from cco.environments._text.textworld_rules import BUSYWORK, NEXT_MOVE, Rules

LONGEST_OBSERVATION = 20_000
LONGEST_COMMAND = 100  # a game's input buffer holds 120 characters
BASELINE = "look"
REFUSAL = "That is not a single move in this game."
_SYNONYMS = {"get", "pick", "read", "wait", "x", "l", "i", "z"}
_DIRECTIONS = {"north", "south", "east", "west", "n", "s", "e", "w"}
# "then" starts a second command, and what a pronoun means depends on the path taken.
_FORBIDDEN = {"then", "it", "them", "him", "her"}
_ENDING = re.compile(r"(\*\*\* (The End|You lost!) \*\*\*)\s+You scored (?:a total of )?(-?\d+)")


class File(NamedTuple):
    path: str
    modified: int  # so that a rebuilt game is not served from the caches


@dataclass(frozen=True, slots=True)
class State:
    """Two states that compare equal answer every command alike."""

    file: File
    facts: int
    arrivals: tuple[tuple[str, str], ...]  # (holder, thing) as moved: lists are in this order
    quests: tuple[int, ...]  # those still to be completed
    scene: str
    score: int
    won: bool
    lost: bool
    snapshot: tuple[Any, ...] = field(compare=False)
    considered: tuple[str, ...] = field(compare=False)
    appeal: Floats = field(compare=False)


class _Reply(NamedTuple):
    """What the game printed in answer to a command, taken apart."""

    feedback: str
    scene: str  # empty if the game is over, or if the parser gave up and no turn passed
    score: int
    events: list[str]
    ending: str | None = None


class Game:
    """Plays any command in any state of one game, by restoring that state's snapshot."""

    def __init__(self, file: File) -> None:
        textworld, jericho = require("textworld", "textworld"), require("jericho", "textworld")
        check_story(Path(file.path))
        description = Path(file.path).with_suffix(".json")
        try:
            game = textworld.Game.load(str(description))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{description} is not a TextWorld game: {quote(error)}") from None
        self._file, self._rules, self._lock = file, Rules(game), threading.Lock()
        self._verbs = {m.command.split()[0] for m in self._rules.moves} | _SYNONYMS | _DIRECTIONS
        with warnings.catch_warnings(action="ignore", category=jericho.UnsupportedGameWarning):
            self._machine = jericho.FrotzEnv(file.path, seed=1)
        self._machine.reset()
        for switch in ("trace-actions", "extra-infos description", "extra-infos inventory"):
            self._send(f"tw-{switch}")
        reply = self._send("tw-extra-infos score")
        if not (reply.scene or reply.ending):
            raise ValueError(f"{file.path} was not made by TextWorld")
        self._first_memory = self._machine.get_state()[0]
        start = self._state(reply, self._rules.start, (), range(len(self._rules.goals)))
        if start.lost or start.won:
            raise ValueError(f"{file.path} is over, or cannot be won, before the first move")
        self.opening = _observation(game.objective, start), start
        directions = str(game.metadata.get("recipe", "")).partition("Directions:")[2]
        self.recipe = ", ".join(_tidy(directions).splitlines())  # empty unless it is about cooking

    def play(self, state: State, action: str) -> tuple[str, State]:
        command = " ".join(action.lower().split()).rstrip(".!")
        listed = any(command == m.command.lower() for m in self._rules.admissible(state.facts))
        if not (listed or self._is_one_move(command)):
            return _observation(REFUSAL, state), state
        with self._lock:
            self._restore(state.snapshot)
            reply = self._send(command)
            facts, arrivals = self._follow(state, reply.events)
            if reply.ending or (facts, arrivals) != (state.facts, state.arrivals):
                state = self._state(reply, facts, arrivals, state.quests)
            elif reply.scene and (reply.scene, reply.score) != (state.scene, state.score):
                # The game allowed what its rules do not describe, so they could not follow.
                return _observation(REFUSAL, state), state
        return _observation(reply.feedback, state), state

    def _is_one_move(self, command: str) -> bool:
        """Only a known verb gets through: `save`, `script` and `quit` act on the interpreter."""
        if len(command) > LONGEST_COMMAND or not re.fullmatch(r"[a-z][a-z0-9' -]*", command):
            return False
        words = command.split()
        return words[0] in self._verbs and _FORBIDDEN.isdisjoint(words)

    def _follow(self, state: State, events: list[str]) -> tuple[int, tuple[tuple[str, str], ...]]:
        facts, arrivals = state.facts, list(state.arrivals)
        for event in events:
            if move := next((m for m in self._rules.admissible(facts) if event in m.events), None):
                facts = facts & ~move.removes | move.adds
                moved = {thing for _, thing in move.arrivals}
                arrivals = [*(pair for pair in arrivals if pair[1] not in moved), *move.arrivals]
        return facts, tuple(sorted(arrivals, key=lambda pair: pair[0]))

    def _state(
        self,
        reply: _Reply,
        facts: int,
        arrivals: tuple[tuple[str, str], ...],
        quests: Iterable[int],
    ) -> State:
        goals = self._rules.goals
        quests = tuple(q for q in quests if not any(way & facts == way for way in goals[q]))
        plan = self._rules.next_moves(facts, quests)
        won = reply.ending == "The End"
        lost = not won and (reply.ending is not None or plan is None)
        appeal = {m.command: m.appeal for m in self._rules.admissible(facts) if m.appeal}
        appeal |= {move.command: BUSYWORK for move in plan or ()}
        appeal |= {move.command: NEXT_MOVE for move in (plan or ())[:1]}
        appeal.pop(BASELINE, None)
        return State(
            self._file,
            facts,
            arrivals,
            quests,
            reply.scene,
            reply.score,
            won,
            lost,
            () if won or lost else self._snapshot(),
            tuple(appeal),
            np.array(list(appeal.values())),
        )

    def _send(self, command: str) -> _Reply:
        text = self._machine.step(command)[0]
        sections = dict(re.findall(r"(?s)<(description|inventory|score|moves)>(.*?)</\1>", text))
        text = re.sub(r"(?s)<(description|inventory|score|moves)>.*?</\1>", "", text)
        events = re.findall(r"\[([^]()]+) - succeeded\]", text.lower())
        if ending := _ENDING.search(text):
            # What follows the score counts turns, and offers a restart.
            return _Reply(_tidy(text[: ending.end(1)]), "", int(ending[3]), events, ending[2])
        feedback = _tidy(re.sub(r"(?s)(^|\n)>.*", "", text))  # the prompt and the status line
        if not {"description", "inventory", "score"} <= sections.keys():
            return _Reply(feedback, "", 0, events)
        scene = f"{_tidy(sections['description'])}\n\n{_tidy(sections['inventory'])}"
        return _Reply(feedback, scene, int(sections["score"]), events)

    def _snapshot(self) -> tuple[Any, ...]:
        """The difference from the first memory is nearly all zeros: 38 kB packs into under 1."""
        memory, stack, *registers, _ = self._machine.get_state()
        return zlib.compress(memory ^ self._first_memory), zlib.compress(stack), *registers

    def _restore(self, snapshot: tuple[Any, ...]) -> None:
        memory, stack = (np.frombuffer(zlib.decompress(part), np.uint8) for part in snapshot[:2])
        self._machine.set_state((memory ^ self._first_memory, stack.copy(), *snapshot[2:], b""))


def _observation(feedback: str, state: State) -> str:
    repeats = state.scene.startswith(feedback) or state.scene.endswith(feedback)
    text = state.scene if repeats else f"{feedback}\n\n{state.scene}"
    return text.strip()[:LONGEST_OBSERVATION]


def _tidy(text: str) -> str:
    """Without the traces of events, which are in brackets, and without blank lines."""
    lines = re.sub(r"\[[^]]*\]", "", text).splitlines()
    return "\n".join(filter(None, map(str.strip, lines)))
