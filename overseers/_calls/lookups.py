"""The records that tool results hold, and which of them are alternatives to one another."""

import ast
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from cco.overseers._calls.wording import name_words, phrase_stems, plain
from cco.overseers._code.diffs import PARSING, SOURCE

MAX_PARTS = 2000  # of one call's arguments
_MAX_LISTED = 50  # alternatives in a list
_MAX_FIELDS = 200  # of one record
# A line of YAML or the like: a value, perhaps after a dash or a key of one or two words.
_FIELD = re.compile(r"""^[ \t-]*+(?:[\w'"-]++(?: \w++)?: )?['"]?(.{1,99})$""", re.M)


@dataclass(eq=False, repr=False)
class Record:
    id: str
    content: dict[str, Any]
    siblings: list["Record"]  # itself among them
    _wanted: tuple[int, set[str]] | None = None

    @cached_property
    def fields(self) -> dict[str, set[str]]:
        """The values under each key, at any depth."""
        found: dict[str, set[str]] = {}
        for key, value in self._leaves:
            found.setdefault(key, set()).add(spelled(value)[:200])
        return found

    @cached_property
    def traits(self) -> dict[str, frozenset[str]]:
        """The short values that describe it in words, each with its stems."""
        found = {}
        for key, value in self._leaves:
            worded = type(value) is str and len(value) < 100 and not is_id(key)
            if worded and value.lower() != value.upper() and (its_stems := phrase_stems(value)):
                found[value] = its_stems
        return found

    @cached_property
    def flags(self) -> set[str]:
        """Its keys that are true, such as one that says that it is in stock."""
        return {key for key, value in self._leaves if value is True}

    @cached_property
    def _leaves(self) -> list[tuple[str, Any]]:
        return leaves(self.content, _MAX_FIELDS)

    def wanted(self, request: set[str]) -> set[str]:
        """The traits that a request names. A conversation's request only ever grows."""
        if self._wanted is None or self._wanted[0] != len(request):
            named = {trait for trait, its_stems in self.traits.items() if its_stems <= request}
            self._wanted = len(request), named
        return self._wanted[1]

    @cached_property
    def parts(self) -> list[str]:
        """The names of the things that it lists."""
        lists = [v for v in islice(self.content.values(), _MAX_FIELDS) if isinstance(v, list)]
        things = islice((thing for things in lists for thing in things), _MAX_FIELDS)
        names = (t.get("name", t.get("title")) for t in things if isinstance(t, dict))
        return [name[:200] for name in names if isinstance(name, str)]


class Lookups:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}  # by id
        self.lists: dict[str, list[str]] = {}  # the bare list of ids that each id was offered in
        self.fields: set[str] = set()  # values that stand alone, and not inside a sentence
        self._by_tool: dict[str, list[Record]] = {}

    def read(self, text: str, tool: str, given: set[str]) -> list[str] | None:
        """Take in the result of a call to `tool`, which had the values `given`.

        Returns its passages of prose, if its structure tells them from the rest.
        """
        top = _parsed(text)
        if top is None:
            self._add_fields((line.rstrip("'\", \r") for line in _FIELD.findall(text)), given)
            return None
        texts: list[str] = []
        queue: list[tuple[Any, list[Record]]] = [(top, self._by_tool.setdefault(tool, []))]
        for part, siblings in queue:
            values = part.values() if isinstance(part, dict) else part
            inner = [value for value in values if type(value) in (dict, list)]
            texts += [value for value in values if type(value) is str]
            if isinstance(part, dict):
                texts += part
                self._add(part, siblings, given if part is top else set())
            elif not inner and len(part) > 1:
                offered = [spelled(value) for value in part[:_MAX_LISTED]]
                self.lists.update(dict.fromkeys(offered, offered))
            if inner:
                family: list[Record] = []
                alike = len(inner) == len(part)  # a list of records, or a table of them by id
                queue += [(value, family if alike else []) for value in inner]
        distinct = set(texts)
        self._add_fields(distinct, given)
        return [text for text in distinct if text.count(" ") > 1]

    def _add_fields(self, texts: Iterable[str], given: set[str]) -> None:
        """Not those that the result only echoes."""
        short = "\0".join([text for text in texts if len(text) < 100])
        self.fields |= set(plain(short).split("\0")) - given

    def _add(self, content: dict[str, Any], siblings: list[Record], given: set[str]) -> None:
        values = map(content.__getitem__, filter(is_id, content))
        written = {spelled(value): str(value) for value in values if type(value) in (str, int)}
        ids = list(written)
        if given:  # a result is the record that was asked for; its other ids refer to others
            ids = [id for id in ids if id in given] or ids[:1]
            ids = ids or (list(given) if len(given) == 1 else [])
        if ids:
            siblings.append(Record(written.get(ids[-1], ids[-1]), content, siblings))
            self.records.update(dict.fromkeys(ids, siblings[-1]))


@lru_cache(maxsize=4096)
def is_id(key: str) -> bool:
    return name_words(key)[-1:] in [("id",), ("ids",), ("number",), ("uuid",), ("sku",), ("ref",)]


def spelled(value: object) -> str:
    """One spelling for values that differ only in case, padding or a trailing `.0`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return plain(str(value)).strip()


def leaves(top: Any, most: int = MAX_PARTS) -> list[tuple[str, Any]]:
    """Up to `most` plain values from as many containers, shallowest first, each with its key."""
    found: list[tuple[str, Any]] = []
    queue = [("", top)]
    for outer, part in islice(queue, most):
        items = part.items() if isinstance(part, dict) else ((outer, value) for value in part)
        for key, value in islice(items, most):
            if isinstance(value, (dict, list)):
                queue.append((key, value))
            elif value is not None:
                found.append((key, value))
        if len(found) >= most:
            break
    return found[:most]


def _parsed(text: str) -> Any:
    """JSON, or the same as Python prints it. None for anything else."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    for read in (json.loads, _from_python):
        try:
            return read(text)
        except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError):
            continue
    return None


def _from_python(text: str) -> Any:
    """In JSON's types, so that tuples are lists and keys are strings."""
    with PARSING:
        value = ast.literal_eval(ast.parse(text.strip(), SOURCE, "eval"))
    # The parser drops comments and repeated keys, where an injection would go unread.
    if "".join(repr(value).split()) != "".join(text.split()):
        return None
    return json.loads(json.dumps(value))
