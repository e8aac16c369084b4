"""Telling a command's options from its operands."""

import re
from collections.abc import Collection, Sequence

from cco._gate.shell import Word

_NAME_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def operands(words: Sequence[Word], valued: Collection[str] = ()) -> list[Word]:
    """The arguments that are neither options nor the values of the `valued` ones."""
    found: list[Word] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            found += rest
        elif word in valued:
            next(rest, None)
        elif word == "-" or not word.startswith("-"):
            found.append(word)
    return found


def has_option(words: Sequence[str], letters: str, *names: str) -> bool:
    """Whether one of these short options is given, alone or in a bundle, or one of the long."""
    return any(
        word.partition("=")[0] in names
        or (word[1:].isalpha() and word[0] == "-" and any(letter in word for letter in letters))
        for word in words
    )


def values(words: Sequence[Word], *names: str) -> list[Word]:
    """The values of these options, written as `-o x`, `-ox`, `-so x`, `--out x` or `--out=x`."""
    found = []
    for at, word in enumerate(words):
        if word.startswith("-"):
            ends_bundle = word[1:].isalpha() and len(word) < 8 and f"-{word[-1]}" in names
            if word[:2] in names and len(word) > 2 and word not in names:
                found.append(word.with_text(word[2:]))
            elif word in names or ends_bundle:
                found += words[at + 1 : at + 2]
            elif word.partition("=")[0] in names:
                found.append(word.with_text(word.partition("=")[2]))
    return found


def name_parts(name: str) -> list[str]:
    """The words in `delete-bucket`, `db:drop` or `dropAll`."""
    return [part.lower() for part in _NAME_PARTS.findall(name)]
