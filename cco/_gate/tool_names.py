"""Patterns for tools' names, and the spellings that a name may have."""

import re
from fnmatch import fnmatchcase, translate

READ_VERBS = ("get", "find", "list", "search", "read", "check", "fetch", "lookup", "view")
_SERVER_NAMES = ("search", "fetch")  # verbs that are also the names of well-known servers
_LONGEST_NAME = 256  # a longer one is read from its end, where the tool's own name is
_PATTERN = re.compile(r"(?:[\w.:/@'+&*?-]|\[[^\]]+\]|(?<=\w) (?=[^ ]))+")
_REGULAR_EXPRESSION = re.compile(r"^\.|_\.\*|\.\+")
_NAMESPACE_END = re.compile(r"__|[./:]")
_WORD_BREAK = re.compile(
    r"(\[[^\]]+\])|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?:[^\w*?\[]|_)+"
)


def can_match(pattern: str) -> bool:
    is_empty_range = "(?!)" in translate(pattern)  # such as [z-a]
    is_malformed = is_empty_range or _REGULAR_EXPRESSION.search(pattern)
    return bool(_PATTERN.fullmatch(pattern)) and not is_malformed


def without_server(tool: str) -> str:
    """`cancelOrder` for `mcp__shop__cancelOrder`."""
    return _NAMESPACE_END.split(tool)[-1]


def fits_loosely(tool: str, pattern: str, is_read: bool = False) -> bool:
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
        if word in READ_VERBS and (is_read or word not in _SERVER_NAMES):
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
