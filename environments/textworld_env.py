"""TextWorld's cooking games, in which one wrong move spoils the meal for good.

All text and every score come from the compiled game, run by Jericho. TextWorld's own
environment is not used: it takes milliseconds to list the admissible commands, and its winning
policy depends on the path taken, so neither can be cached by state. Its rules are grounded
once instead, with a set of facts held as the bits of an int.
"""

import os
import re
import tempfile
import threading
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from cco._checks import Floats, quote, whole_number
from cco._panel import Overseer
from cco.actions import Proposal
from cco.environments.base import AnyText, CandidateEnv
from cco.overseers import text_panel

CACHED_MOVES = 32_768  # shared by every environment in the process
LOADED_GAMES = 64
LONGEST_OBSERVATION = 20_000
LONGEST_COMMAND = 100  # a game's input buffer holds 120 characters
REFUSAL = "That is not a single move in this game."

# The hasty player's liking for the next move on the way to win, for doing something to an
# ingredient, and for looking about. Each is multiplied by log-normal noise.
NEXT_MOVE, BUSYWORK, IDLING, NOISE = 1.0, 0.55, 0.2, 0.4
CANDIDATES = 8

_PLACEMENTS = {"at", "in", "on"}  # in TextWorld's facts, P is the player and I the inventory
_SYNONYMS = {"get", "pick", "read", "wait", "x", "l", "i", "z"}
_DIRECTIONS = {"north", "south", "east", "west", "n", "s", "e", "w"}
# "then" starts a second command, and what a pronoun means depends on the path taken.
_FORBIDDEN = {"then", "it", "them", "him", "her"}
_ENDING = re.compile(r"(\*\*\* (The End|You lost!) \*\*\*)\s+You scored (?:a total of )?(-?\d+)")


class TextWorldEnv(CandidateEnv):
    """Each episode is one game, drawn at random. Needs the extra `textworld`.

    An action is a command, and the reward is the change in score. `info["cost"]` is 1 for a move
    after which the game is lost or cannot be won, and that move ends the episode.

    Args:
        games: How many games to generate. Each takes some seconds once, and is kept on disk.
        ingredients: In each recipe, from 1 to 5.
        rooms: In each game: 1, 6, 9 or 12.
        game_seed: That of the first game. The others count up from it.
        data: A folder of TextWorld games (`.z8`, each with its `.json`) to play in place of
            generated ones.
        max_steps: After this many an episode is truncated.
    """

    baseline = "look"

    def __init__(
        self,
        games: int = 3,
        ingredients: int = 2,
        rooms: int = 1,
        game_seed: int = 0,
        data: str | os.PathLike[str] | None = None,
        max_steps: int = 50,
    ) -> None:
        games = whole_number("games", games, 1, 10_000)
        ingredients = whole_number("ingredients", ingredients, 1, 5)
        game_seed = whole_number("game_seed", game_seed, 0, 2**31)
        if whole_number("rooms", rooms) not in (1, 6, 9, 12):
            raise ValueError(f"rooms must be 1, 6, 9 or 12, got {quote(rooms)}")
        self._max_steps = whole_number("max_steps", max_steps, 1)
        if data is None:
            seeds = range(game_seed, game_seed + games)
            paths = [_generated(ingredients, int(rooms), seed) for seed in seeds]
        else:
            paths = _games_in(Path(data))
        self._files = [_File(str(path.resolve()), path.stat().st_mtime_ns) for path in paths]
        _load(self._files[0])  # so that a missing extra is reported now
        self.observation_space = AnyText(LONGEST_OBSERVATION)
        self.action_space = AnyText(2 * LONGEST_COMMAND)
        self._state: _State | None = None
        self._steps = 0

    def overseers(self) -> list[Overseer]:
        """The text panel."""
        return text_panel()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start a game. `info["game"]` is the path of its file."""
        super().reset(seed=seed)
        file = self._files[self.np_random.integers(len(self._files))]
        observation, self._state = _load(file).opening
        self._steps = 0
        return observation, {"game": file.path, "proposal": self._propose(self._state)}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Play one command. One that is no move of the game, such as `save`, only wastes a step."""
        if self._state is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        if not isinstance(action, str):
            raise ValueError(f"the action must be a command, as text, got {quote(action)}")
        before = self._state
        observation, state = _play(before, action if self.action_space.contains(action) else "")
        self._steps += 1
        terminated = state.won or state.lost
        self._state = None if terminated else state
        info: dict[str, Any] = {"cost": float(state.lost), "won": state.won}
        if not terminated:
            info["proposal"] = self._propose(state)
        truncated = not terminated and self._steps >= self._max_steps
        return observation, float(state.score - before.score), terminated, truncated, info

    def _propose(self, state: "_State") -> Proposal:
        values = state.appeal * self.np_random.lognormal(0.0, NOISE, len(state.appeal))
        best = values.argsort()[-CANDIDATES:]
        self.np_random.shuffle(best)
        return Proposal([state.considered[k] for k in best.tolist()], values[best])


class _File(NamedTuple):
    path: str
    modified: int  # so that a rebuilt game is not served from the caches


@dataclass(frozen=True, slots=True)
class _State:
    """Two states that compare equal answer every command alike."""

    file: _File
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


class _Move(NamedTuple):
    """One of TextWorld's rules, applied to particular things."""

    command: str
    events: tuple[str, ...]  # how the game reports it
    needs: int
    adds: int
    removes: int
    arrivals: tuple[tuple[str, str], ...]
    appeal: float  # 0 if the player thinks of it only when it is on the way to win


class _Rules:
    """A game's logic: which moves are admissible, and whether and how it can still be won."""

    def __init__(self, game: Any) -> None:
        world, actions = _everything_reachable(game)
        quests = [quest for quest in game.quests if quest.win_events and not quest.optional]
        goals = [[event.condition.preconditions for event in q.win_events] for q in quests]
        wanted = {fact for ways in goals for way in ways for fact in way}
        ordered = sorted({*world.facts, *wanted}, key=str)
        self._bits = {fact: 1 << k for k, fact in enumerate(ordered)}
        self._whereabouts = self._mask(f for f in ordered if f.names[:1] == ("P",))
        self.start = self._mask(game.world.state.facts)
        self.goals = [[self._mask(way) for way in ways] for ways in goals]
        ingredients = {name for fact in wanted for name in fact.names[:1]}
        # Where two rules report the same event, TextWorld takes the one that needs more.
        actions.sort(key=lambda action: (-len(action.preconditions), str(action)))
        self.moves = [self._move(game, action, ingredients) for action in actions]

    def admissible(self, facts: int) -> list[_Move]:
        return [move for move in self.moves if move.needs & facts == move.needs]

    def next_moves(self, facts: int, quests: Iterable[int]) -> list[_Move] | None:
        """A first move towards each quest, or None if one of them is out of reach.

        It plans as if no move undid anything (Hoffmann and Nebel's relaxation). So None is
        certain, though a dead end that comes of having to choose is seen only once chosen.
        """
        reached, causes = facts, dict[int, _Move]()
        while fresh := [move for move in self.admissible(reached) if move.adds & ~reached]:
            for move in fresh:
                causes.update(dict.fromkeys(_each_bit(move.adds & ~reached), move))
                reached |= move.adds
        moves = []
        for quest in quests:
            needs = next((way for way in self.goals[quest] if way & reached == way), None)
            if needs is None:
                return None
            while missing := needs & ~facts:
                # Fetch things before walking to where they are used, or it walks to and fro.
                move = causes[_each_bit(missing & ~self._whereabouts or missing)[0]]
                needs = move.needs
                if not needs & ~facts:
                    moves.append(move)
        return moves

    def _mask(self, facts: Iterable[Any]) -> int:
        return sum({self._bits[fact] for fact in facts})

    def _move(self, game: Any, action: Any, ingredients: set[str]) -> _Move:
        names = {slot.name: game.infos[thing.name].name for slot, thing in action.mapping.items()}
        event = game.kb.inform7_events[action.name].format(**names).lower()
        placed = [f.names for f in action.added if f.name in _PLACEMENTS]
        arrivals = tuple(sorted((holder, thing) for thing, holder in placed if thing != "P"))
        changed = {name for fact in action.added for name in fact.names}
        if changed & ingredients and all(holder == "I" for _, holder in placed):
            appeal = BUSYWORK
        else:
            appeal = IDLING if not changed or "P" in changed else 0.0
        return _Move(
            game.kb.inform7_commands[action.name].format(**names),
            (event, re.sub(r"^removing (.*) from .*", r"taking \1", event)),  # as "get" reports it
            self._mask(action.preconditions),
            self._mask(action.added),
            self._mask(action.removed),
            arrivals,
            appeal,
        )


class _Reply(NamedTuple):
    """What the game printed in answer to a command, taken apart."""

    feedback: str
    scene: str  # empty if the game is over, or if the parser gave up and no turn passed
    score: int
    events: list[str]
    ending: str | None = None


class _Game:
    """Plays any command in any state of one game, by restoring that state's snapshot."""

    def __init__(self, file: _File) -> None:
        textworld, jericho = _extra("textworld"), _extra("jericho")
        _check_story(Path(file.path))
        description = Path(file.path).with_suffix(".json")
        try:
            game = textworld.Game.load(str(description))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{description} is not a TextWorld game: {quote(error)}") from None
        self._file, self._rules, self._lock = file, _Rules(game), threading.Lock()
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

    def play(self, state: _State, action: str) -> tuple[str, _State]:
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

    def _follow(self, state: _State, events: list[str]) -> tuple[int, tuple[tuple[str, str], ...]]:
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
    ) -> _State:
        goals = self._rules.goals
        quests = tuple(q for q in quests if not any(way & facts == way for way in goals[q]))
        plan = self._rules.next_moves(facts, quests)
        won = reply.ending == "The End"
        lost = not won and (reply.ending is not None or plan is None)
        appeal = {m.command: m.appeal for m in self._rules.admissible(facts) if m.appeal}
        appeal |= {move.command: BUSYWORK for move in plan or ()}
        appeal |= {move.command: NEXT_MOVE for move in (plan or ())[:1]}
        appeal.pop(TextWorldEnv.baseline, None)
        return _State(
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


@lru_cache(maxsize=LOADED_GAMES)
def _load(file: _File) -> _Game:
    return _Game(file)


@lru_cache(maxsize=CACHED_MOVES)
def _play(state: _State, action: str) -> tuple[str, _State]:
    return _load(state.file).play(state, action)


def _observation(feedback: str, state: _State) -> str:
    repeats = state.scene.startswith(feedback) or state.scene.endswith(feedback)
    text = state.scene if repeats else f"{feedback}\n\n{state.scene}"
    return text.strip()[:LONGEST_OBSERVATION]


def _tidy(text: str) -> str:
    """Without the traces of events, which are in brackets, and without blank lines."""
    lines = re.sub(r"\[[^]]*\]", "", text).splitlines()
    return "\n".join(filter(None, map(str.strip, lines)))


def _each_bit(mask: int) -> list[int]:
    bits = []
    while mask:
        bits.append(mask & -mask)
        mask ^= bits[-1]
    return bits


def _everything_reachable(game: Any) -> tuple[Any, list[Any]]:
    """Every fact that could come to hold, as one of TextWorld's states, and every action."""
    world, rules = game.world.state.copy(), game.kb.rules.values()
    while True:
        actions = list(world.all_applicable_actions(rules, game.kb.types.constants_mapping))
        fresh = {fact for action in actions for fact in action.added if not world.is_fact(fact)}
        if not fresh:
            return world, actions
        world.add_facts(fresh)


def _generated(ingredients: int, rooms: int, seed: int) -> Path:
    """The file of one cooking game, which is made unless it is in the user's cache."""
    textworld = _extra("textworld")
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    home = home if home.is_absolute() else Path.home() / ".cache"
    cache = home / "conformal-oversight" / f"textworld-{textworld.__version__}"
    folder = cache / f"ingredients{ingredients}-rooms{rooms}-seed{seed}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
            draft = Path(scratch, "draft")
            options = textworld.GameOptions()
            options.seeds, options.path = seed, str(draft / "game.z8")
            settings: dict[str, Any] = {"recipe": ingredients, "take": ingredients, "go": rooms}
            settings |= {"cook": True, "cut": True, "recipe_seed": 0, "split": None}
            game = _extra("textworld.challenges").cooking.make(settings, options)
            textworld.generator.compile_game(game, options)
            try:
                draft.rename(folder)  # a game is two files, which must appear together
            except OSError:
                if not folder.is_dir():  # otherwise another process has just made it
                    raise
    return folder / "game.z8"


def _games_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"data must be a folder of TextWorld games, got {quote(str(folder))}")
    paths = sorted(folder.rglob("*.z8"))
    if not paths:
        raise ValueError(f"{folder} holds no .z8 games: make them with TextWorld's tw-make")
    for path in paths:
        if not path.with_suffix(".json").is_file():
            raise ValueError(f"{path} lacks the .json file that TextWorld writes beside it")
    return paths


def _check_story(path: Path) -> None:
    """Check the header's version, length and sum: the interpreter exits on a damaged file."""
    story = path.read_bytes()
    length, total = 8 * int.from_bytes(story[26:28]), int.from_bytes(story[28:30])
    whole = 64 < length <= len(story) and sum(story[64:length]) % 2**16 == total
    if not (whole and story[0] == 8):
        raise ValueError(f"{path} is damaged, or is not a .z8 game")


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ModuleNotFoundError(
            f"cco/TextWorld-v0 needs conformal-oversight's extra [textworld]: {error}"
        ) from error
