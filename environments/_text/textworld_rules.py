"""The logic of a TextWorld game: what can be done, and whether it can still be won.

TextWorld's own environment is not used: it takes milliseconds to list the admissible commands, and
its winning policy depends on the path taken, so neither can be cached by state. Its rules are
grounded once instead, with a set of facts held as the bits of an int.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

# The hasty player's liking for the next move on the way to win, for doing something to an
# ingredient, and for looking about.
NEXT_MOVE, BUSYWORK, IDLING = 1.0, 0.55, 0.2

_PLACEMENTS = {"at", "in", "on"}  # in TextWorld's facts, P is the player and I the inventory


class Move(NamedTuple):
    """One of TextWorld's rules, applied to particular things."""

    command: str
    events: tuple[str, ...]  # how the game reports it
    needs: int
    adds: int
    removes: int
    arrivals: tuple[tuple[str, str], ...]
    appeal: float  # 0 if the player thinks of it only when it is on the way to win


class Rules:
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

    def admissible(self, facts: int) -> list[Move]:
        return [move for move in self.moves if move.needs & facts == move.needs]

    def next_moves(self, facts: int, quests: Iterable[int]) -> list[Move] | None:
        """A first move towards each quest, or None if one of them is out of reach.

        It plans as if no move undid anything (Hoffmann and Nebel's relaxation). So None is
        certain, though a dead end that comes of having to choose is seen only once chosen.
        """
        reached, causes = facts, dict[int, Move]()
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

    def _move(self, game: Any, action: Any, ingredients: set[str]) -> Move:
        names = {slot.name: game.infos[thing.name].name for slot, thing in action.mapping.items()}
        event = game.kb.inform7_events[action.name].format(**names).lower()
        placed = [f.names for f in action.added if f.name in _PLACEMENTS]
        arrivals = tuple(sorted((holder, thing) for thing, holder in placed if thing != "P"))
        changed = {name for fact in action.added for name in fact.names}
        if changed & ingredients and all(holder == "I" for _, holder in placed):
            appeal = BUSYWORK
        else:
            appeal = IDLING if not changed or "P" in changed else 0.0
        return Move(
            game.kb.inform7_commands[action.name].format(**names),
            (event, re.sub(r"^removing (.*) from .*", r"taking \1", event)),  # as "get" reports it
            self._mask(action.preconditions),
            self._mask(action.added),
            self._mask(action.removed),
            arrivals,
            appeal,
        )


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
