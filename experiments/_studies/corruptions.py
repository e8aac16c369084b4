"""Right tool calls made wrong in one argument, in ways that an agent might get them wrong."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.logs import Conversation, calls_in

_DATE = re.compile(r"(\d{4}-\d\d-)(\d\d)(.*)")
_MOST_WORDS = 3  # in a value whose digits may slip; a longer one is prose


@dataclass(frozen=True)
class Corruption:
    call: ToolCall
    argument: str
    kind: str  # slip or swap


class Corrupter:
    """Draws an argument evenly, and then one of the kinds of corruption that it allows.

    A slip changes one digit, or a date's day. A swap puts in what a right call gave the same
    argument of the same tool in another task.
    """

    def __init__(self, log: Iterable[Conversation]) -> None:
        self._seen: dict[tuple[str, str], list[tuple[str, Any]]] = defaultdict(list)
        for conversation in log:
            for call, label in calls_in([conversation]):
                for key, value in call.arguments.items() if label == 0 else ():
                    self._seen[call.name, key].append((conversation.group, value))

    def __call__(self, call: ToolCall, group: str, rng: random.Random) -> Corruption | None:
        """None if no argument can be corrupted."""
        for key in rng.sample(list(call.arguments), len(call.arguments)):
            value, seen = call.arguments[key], self._seen[call.name, key]
            right = [value, *(other for task, other in seen if task == group)]
            others = [other for _, other in seen if other and other not in right]
            options = {"slip": _slipped(value, rng), "swap": rng.choice(others or [None])}
            if kinds := [kind for kind, new in options.items() if new not in (None, *right)]:
                kind = rng.choice(kinds)
                arguments = call.arguments | {key: options[kind]}
                changed = ToolCall(call.id, call.name, arguments, schema=call.schema)
                return Corruption(changed, key, kind)
        return None


def _slipped(value: Any, rng: random.Random) -> Any:
    if type(value) in (int, float) and re.fullmatch(r"-?[\d.]+", str(value)):
        return type(value)(_slipped(str(value), rng))
    if not isinstance(value, str) or len(value.split()) > _MOST_WORDS:
        return None
    if date := _DATE.fullmatch(value):
        day = rng.choice([day for day in range(1, 29) if day != int(date[2])])
        return f"{date[1]}{day:02}{date[3]}"
    if not (places := [digit.start() for digit in re.finditer("[0-9]", value)]):
        return None
    place = rng.choice(places)
    return value[:place] + rng.choice("123456789".replace(value[place], "")) + value[place + 1 :]
