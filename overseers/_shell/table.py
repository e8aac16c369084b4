"""The table of effects: ours, with the user's added."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cco._checks import quote
from cco.overseers._shell.findings import EFFECTS

Effects = Mapping[str, Any] | str | os.PathLike[str] | None

MAX_TABLE_BYTES = 2**20
_LONGEST_WORD = 1024  # that is matched against a pattern
_KEYS = {
    "commands": (*(effect for effect in EFFECTS if effect != "unknown"), "harmless"),
    "words": ("destructive", "plain"),
    "paths": ("disposable", "valuable", "credentials", "public", "system", "tests"),
}
_HOME = re.compile(r"^(?:/home/[^/]+|/Users/[^/]+|/root|~[^/]+)(?=/|$)")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z0-9]{2,8}")
_SWITCHED_OFF = ("false", "none", "no", "0")


class RuleMatch(NamedTuple):
    effect: str
    words: list[str]  # the arguments that the pattern named


class _Rule:
    def __init__(self, effect: str, pattern: str) -> None:
        program, *words = pattern.split()
        if program.startswith(("-", "!")) or "/" in program or "" in re.split(r"[|\s]+", pattern):
            raise ValueError(f"{quote(pattern)} must be a program's name, and then its arguments")
        self.effect, self.program = effect, _wildcards(program.lower().split("|"))
        self._absent = [_argument(word[1:]) for word in words if word.startswith("!")]
        self.needs = next((_argument(w).pattern for w in words if not w.startswith("!")), "")
        self._present = [(_argument(w), w[0] != "-") for w in words if not w.startswith("!")]

    def match(self, spellings: list[tuple[int, str]]) -> list[str] | None:
        found, after = [], -1
        for pattern, is_ordered in self._present:
            for at, word in spellings:
                if (at > after or not is_ordered) and pattern.fullmatch(word):
                    found.append(word)
                    after = at if is_ordered else after
                    break
            else:
                return None
        if any(pattern.fullmatch(word) for pattern in self._absent for _, word in spellings):
            return None
        return found


class Table:
    def __init__(self, *tables: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
        def entries(section: str, key: str) -> list[str]:
            return [one.strip() for table in tables for one in table.get(section, {}).get(key, ())]

        self._tables = tables
        # The user's entries come first, so that none of ours makes one of them harmless.
        self._rules = [
            _Rule(effect, one.strip())
            for table in reversed(tables)
            for effect in ("harmless", *_KEYS["commands"][:-1])
            for one in table.get("commands", {}).get(effect, ())
        ]
        self.destructive = frozenset(word.lower() for word in entries("words", "destructive"))
        self.plain = frozenset(word.lower() for word in entries("words", "plain"))
        self._paths = {key: _paths(entries("paths", key)) for key in _KEYS["paths"]}
        self._users = Table(tables[-1]) if len(tables) > 1 else None
        self._rules_for = lru_cache(maxsize=1024)(self._find_rules)
        self.kinds = lru_cache(maxsize=4096)(self._kinds)

    def __reduce__(self) -> tuple[type["Table"], tuple[Mapping[str, Any], ...]]:
        """For a worker process, since the caches cannot be pickled."""
        return Table, self._tables

    @staticmethod
    def of(effects: "Effects | Table") -> "Table":
        if isinstance(effects, Table):
            return effects
        return _default() if effects is None else Table(_ours(), _checked(effects))

    def matches(self, program: str, arguments: Sequence[str]) -> Iterator[RuleMatch]:
        """No match follows one that is harmless."""
        rules, needed = self._rules_for(program[:_LONGEST_WORD])
        spellings = list(_spellings(arguments))
        if not any(needed.fullmatch(word) for _, word in [(0, ""), *spellings]):
            return
        for rule in rules:
            if (words := rule.match(spellings)) is not None:
                yield RuleMatch(rule.effect, words)
                if rule.effect == "harmless":
                    return

    def _find_rules(self, program: str) -> tuple[list[_Rule], re.Pattern[str]]:
        """With a pattern that some argument must fit, if any of them is to."""
        rules = [rule for rule in self._rules if rule.program.fullmatch(program)]
        return rules, re.compile("|".join(rule.needs for rule in rules), re.DOTALL)

    def _kinds(self, path: str) -> frozenset[str]:
        """The keys of [paths] that a path in normal form fits."""
        forms = {path[:_LONGEST_WORD], in_home(path)[-_LONGEST_WORD:]}
        kinds = {key for key, pattern in self._paths.items() if any(map(pattern.search, forms))}
        public = self._paths["public"].search(path[-_LONGEST_WORD:])
        if public and public[0][-1] != "/":
            kinds.discard("credentials")
        return frozenset(kinds.union(self._users.kinds(path) if self._users else ()))


def in_home(path: str) -> str:
    """With `~` for anybody's home folder."""
    return _HOME.sub("~", path)


def _spellings(arguments: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each argument with its place, and the options that `-rf` or `--force=true` stand for."""
    for at, word in enumerate(arguments):
        word = word[:_LONGEST_WORD]
        yield at, word
        name, has_value, value = word.partition("=")
        if word.startswith("-") and has_value and value.lower() not in _SWITCHED_OFF:
            yield from ((at, name), (at, value))
        elif _SHORT_OPTIONS.fullmatch(word):
            yield from ((at, f"-{letter}") for letter in word[1:])


def _argument(word: str) -> re.Pattern[str]:
    """Letter case counts only in short options."""
    choices = word.split("|")
    parts = (_glob(c) if re.fullmatch(r"-\w\*?", c) else f"(?i:{_glob(c)})" for c in choices)
    return re.compile("|".join(parts), re.DOTALL)


def _wildcards(choices: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(_glob, choices)), re.DOTALL)


def _glob(pattern: str, anything: str = ".") -> str:
    return re.escape(pattern).replace(r"\*", f"{anything}*").replace(r"\?", anything)


def _paths(patterns: list[str]) -> re.Pattern[str]:
    rooted = "|".join(_glob(p.rstrip("/"), "[^/]") for p in patterns if p[0] in "/~")
    anywhere = "|".join(_glob(p.rstrip("/"), "[^/]") for p in patterns if p[0] not in "/~")
    return re.compile(f"(?:^(?:{rooted or '(?!)'})|(?:^|/)(?:{anywhere or '(?!)'}))(?:/|$)")


@cache
def _ours() -> Mapping[str, Any]:
    return _checked(Path(__file__).with_name("effects.toml"))


@cache
def _default() -> Table:
    return Table(_ours())


def _checked(effects: object) -> Mapping[str, Any]:
    source = "effects"
    if isinstance(effects, str | os.PathLike):
        source, effects = os.fspath(effects), _read(Path(effects))
    if not isinstance(effects, Mapping):
        raise ValueError(f"effects must be a TOML file's path or a mapping, got {quote(effects)}")
    for section, lists in effects.items():
        if section not in _KEYS or not isinstance(lists, Mapping):
            raise ValueError(
                f"{source} may have the tables {', '.join(_KEYS)}, got {quote(section)}"
            )
        for key, entries in lists.items():
            if key not in _KEYS[section]:
                keys = ", ".join(_KEYS[section])
                raise ValueError(f"{source}: [{section}] may have {keys}, got {quote(key)}")
            if not isinstance(entries, list | tuple) or not all(
                isinstance(entry, str) and entry.strip() for entry in entries
            ):
                raise ValueError(
                    f"{source}: {section}.{key} must be a list of strings, none of them empty, "
                    f"got {quote(entries)}"
                )
    return effects


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_TABLE_BYTES:,} bytes")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"the table of effects {path} cannot be read: {error}") from None
