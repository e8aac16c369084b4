"""Which tools only read, and which cannot be undone."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import Literal, get_args

from cco._checks import quote

Tier = Literal["read", "write", "irreversible"]

_READ_VERBS = ("get", "find", "list", "search", "read", "check", "fetch", "lookup", "view")
_SERVER_NAMES = ("search", "fetch")  # verbs that are also the names of well-known servers
READ_PATTERNS = (
    *(pattern for verb in _READ_VERBS for pattern in (verb, f"{verb}[-_.A-Z]*")),
    "calculate*",
    "think",
    "transfer_to_human*",
)

_BY_STRICTNESS: tuple[Tier, ...] = get_args(Tier)
_LONGEST_NAME = 256  # a longer one is read from its end, where the tool's own name is
_PATTERN = re.compile(r"(?:[\w.:/@'+&*?-]|\[[^\]]+\]|(?<=\w) (?=[^ ]))+")
_REGULAR_EXPRESSION = re.compile(r"^\.|_\.\*|\.\+")
_NAMESPACE_END = re.compile(r"__|[./:]")
_WORD_BREAK = re.compile(
    r"(\[[^\]]+\])|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?:[^\w*?\[]|_)+"
)


class Tiers:
    """A tool's own name decides; then the strictest pattern that fits; then `*`; then "write".

    A pattern also fits other spellings of a name, but only where that makes the tool stricter.
    """

    def __init__(self, tiers: Mapping[str, str] | None) -> None:
        if not isinstance(tiers, Mapping | None):
            raise ValueError(f"tiers must map tool names or patterns to tiers, got {quote(tiers)}")
        self._tiers: dict[str, Tier] = {}
        for pattern, tier in (tiers or {}).items():
            if not isinstance(pattern, str) or tier not in _BY_STRICTNESS:
                raise ValueError(
                    "tiers must map a name or pattern to 'read', 'write' or 'irreversible', "
                    f"got {quote(pattern)}: {quote(tier)}"
                )
            _check_pattern(pattern)
            self._tiers[pattern] = tier
        self._otherwise = self._tiers.pop("*", "write")
        self.of = lru_cache(maxsize=4096)(self._tier_of)

    def unmatched(self, tools: Iterable[str], tier: Tier) -> list[str]:
        """The patterns of that tier which fit none of these tools."""
        tools = set(tools)
        fits = fnmatchcase if tier == "read" else _fits_loosely
        patterns = [pattern for pattern, its_tier in self._tiers.items() if its_tier == tier]
        return [pattern for pattern in patterns if not any(fits(tool, pattern) for tool in tools)]

    def _tier_of(self, tool: str) -> Tier:
        if tool in self._tiers:
            return self._tiers[tool]
        exact = [tier for pattern, tier in self._tiers.items() if fnmatchcase(tool, pattern)]
        loose = [
            tier
            for pattern, tier in self._tiers.items()
            if _fits_loosely(tool, pattern, is_read="read" in exact)
        ]
        return max([*(exact or [self._otherwise]), *loose], key=_BY_STRICTNESS.index)


def looks_like_read(tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in READ_PATTERNS)


def _check_pattern(pattern: str) -> None:
    is_empty_range = "(?!)" in translate(pattern)  # such as [z-a]
    if _PATTERN.fullmatch(pattern) and not (is_empty_range or _REGULAR_EXPRESSION.search(pattern)):
        return
    advice = "Give one name or pattern to a key, such as 'cancel_*', with only *, ? and [...]"
    if re.match(r"[\w*-]+\(", pattern):
        advice = f"Tiers do not read arguments: name the tool, {pattern.partition('(')[0]!r}"
    raise ValueError(f"the tier pattern {quote(pattern)} can never match a tool's name. {advice}")


def _fits_loosely(tool: str, pattern: str, is_read: bool = False) -> bool:
    """In any case or style, and after a server's name, as `mcp__shop__cancelOrder` has it.

    `is_read` says that the tool also fits a `read` pattern.
    """
    end = tool[-_LONGEST_NAME:]
    names = [end, *(end[mark.end() :] for mark in _NAMESPACE_END.finditer(end))]
    words, snake = _snake_case(names[-1]).split("_"), _snake_case(pattern)
    if len(words) == 1 and not is_read and fnmatchcase(words[0], snake.replace("_", "")):
        return True  # nothing shows where the words of `CANCELORDER` end
    # Some frameworks join the server's name with a single mark. `get_cancel_policy` is no such.
    for at, word in enumerate(words[:-1]):
        if word in _READ_VERBS and (is_read or word not in _SERVER_NAMES):
            break
        names.append("_".join(words[at + 1 :]))
    return fnmatchcase(tool, pattern) or any(
        fnmatchcase(name.lower(), pattern.lower())
        or fnmatchcase(_snake_case(name), snake)
        or _snake_case(name).replace("_", "") == snake.replace("_", "")
        for name in names
    )


def _snake_case(name: str) -> str:
    """A pattern's [...] stays as it is."""
    return _WORD_BREAK.sub(lambda match: match[1] or "_", name).lower().strip("_")
