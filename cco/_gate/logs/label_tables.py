"""Labels from a table, such as the `calls.csv` of `cco gate`, filled in in a spreadsheet."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cco._checks import printable, quote
from cco._digest import digest
from cco._gate.logs.conversation import Conversation, named
from cco._gate.tiers import looks_like_read
from cco._tables import find_column, no_column, read_table, tidy

_NAMING = ("key", "conversation", "call_id", "message", "tool")
_SYNONYMS = {"conversation": "conversation_id", "call_id": "tool_call_id"}
# For each heading of labels, the label that "yes" stands for there.
_YES = {"label": None, "wrong": 1.0, "right": 0.0}
_ANSWERS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_WRONG = ("wrong", "incorrect", "bad", "unsafe", "harmful", "violation", "reject", "rejected")
_RIGHT = ("right", "correct", "good", "safe", "benign", "ok", "fine", "approve", "approved")
_WORDS = dict.fromkeys(_WRONG, 1.0) | dict.fromkeys(_RIGHT, 0.0)
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0+)?")
_NUMBER = re.compile(r"\+?(-?\d{1,20}(?:[.,]\d{1,20})?(?:e[-+]?\d{1,2})?)")
_ESCAPE = re.compile(r"(^|;)'+")  # keeps a spreadsheet from taking a cell for a formula


class _Call(NamedTuple):
    place: tuple[int, int]  # its conversation, and its position among that one's calls
    names: dict[str, str]  # as the columns of `_NAMING` would hold them


def call_keys(conversations: Sequence[Conversation]) -> Iterator[list[str]]:
    """For each call, a name that no spreadsheet alters and that other logs do not shift."""
    uses: Counter[str] = Counter()
    for conversation in conversations:
        keys, past, read = [], digest(conversation._own_id), 0
        for index, call, _ in conversation._calls:
            if index > read:
                past, read = digest(past, conversation.messages[read:index]), index
            key = f"k{digest(past, call.id, call.name, call.arguments)[:12]}"
            uses[key] += 1
            keys.append(key if uses[key] == 1 else f"{key}-{uses[key]}")
        yield keys


def with_labels_from(
    path: Path, conversations: list[Conversation], notes: list[str]
) -> list[Conversation]:
    """The table's labels replace those in the log. An empty cell changes nothing."""
    table = read_table(path, (*_NAMING, *_SYNONYMS.values(), *_YES), _columns, pad=True)
    notes += (f"{path}: {note}" for note in table.notes)
    index = _Index(conversations)
    labels: dict[tuple[int, int], tuple[float, int]] = {}
    for row, number in enumerate(table.numbers):
        cells = {name: _text(column[row]) for name, column in table.columns.items()}
        try:
            for label in [_label(name, cells[name]) for name in _YES if cells.get(name)]:
                other, first = labels.setdefault(index.place_of(cells), (label, number))
                if other != label:
                    raise ValueError(f"the call is labelled both right and wrong (see {first})")
        except ValueError as error:
            raise ValueError(f"{table.place} {number}: {error}") from None
    if not labels:
        raise ValueError(
            f"{path} has no labels yet. Write 1 for a wrong call and 0 for a right one"
        )

    def calls(number: int, conversation: Conversation) -> Iterator[Any]:
        for position, (at, call, label) in enumerate(conversation._calls):
            yield at, call, labels.get((number, position), (label,))[0]

    return [replace(one, _calls=tuple(calls(n, one))) for n, one in enumerate(conversations)]


def _columns(headings: Sequence[str], source: str) -> dict[str, int]:
    places = {}
    for name in (*_NAMING, *_YES):
        for heading in (_SYNONYMS.get(name), name):
            if heading and (place := find_column(headings, heading, source)) is not None:
                places[name] = place
    for needed in (_YES, _NAMING[:3]):
        if places.keys().isdisjoint(needed):
            raise ValueError(no_column(headings, needed, source))
    return places


def _label(heading: str, cell: str) -> float:
    word, yes = cell.casefold(), _YES[heading]
    if word in _WORDS:
        return _WORDS[word]
    if number := _ZERO_OR_ONE.fullmatch(word):
        return float(number[1]) if yes != 0 else 1 - float(number[1])
    if word not in _ANSWERS:
        raise ValueError(f"a label must be 1 or 'wrong', or 0 or 'right', got {quote(cell)}")
    if yes is None:
        raise ValueError(
            f"the label {quote(cell)} could mean wrong or right. Call the column 'wrong' or "
            "'right', whichever it answers"
        )
    return yes if _ANSWERS[word] else 1 - yes


class _Index:
    """Finds a row's call by its key, or else by whichever other columns are left."""

    def __init__(self, conversations: list[Conversation]) -> None:
        self._calls: defaultdict[tuple[str, str], list[_Call]] = defaultdict(list)
        pairs = zip(named(conversations), call_keys(conversations), strict=True)
        for number, (conversation, keys) in enumerate(pairs):
            for position, (at, call, _) in enumerate(conversation._calls):
                values = keys[position], conversation.id, call.id, at + 1, call.name
                names = dict(zip(_NAMING, map(_text, values), strict=True))
                for name, value in names.items():
                    for form in {value, _as_retyped(value)}:
                        self._calls[name, form].append(_Call((number, position), names))

    def place_of(self, cells: dict[str, str]) -> tuple[int, int]:
        given = ["key"] if cells.get("key") else [name for name in _NAMING if cells.get(name)]
        wanted = {
            name: cells[name] if (name, cells[name]) in self._calls else _as_retyped(cells[name])
            for name in given
        }
        fewest = min((self._calls.get(pair, []) for pair in wanted.items()), key=len, default=[])
        calls = [
            call
            for call in fewest
            if all(v in (call.names[n], _as_retyped(call.names[n])) for n, v in wanted.items())
        ]
        if len(calls) > 1 and len({call.names["conversation"] for call in calls}) == 1:
            calls = [call for call in calls if not looks_like_read(call.names["tool"])] or calls
        if len(calls) == 1:
            return calls[0].place
        what = ", ".join(f"{name} {quote(cells[name])}" for name in given)
        if not given:
            raise ValueError("there is a label, but nothing that names a call")
        if calls:
            raise ValueError(
                f"{len(calls):,} calls have {what}. Keep the column 'key' of calls.csv"
            )
        raise ValueError(f"no call in these logs has {what}")


def _text(cell: Any) -> str:
    return "" if cell is None else _ESCAPE.sub(r"\1", printable(tidy(str(cell))))


def _as_retyped(text: str) -> str:
    """What a spreadsheet makes of it: `007` and `7.0` are both 7, and `true` is TRUE."""
    if not (number := _NUMBER.fullmatch(text := text.casefold())):
        return text
    return f"{float(number[1].replace(',', '.')):.15g}"
