"""A second reading of the simplest texts, for decisions that one parser's slip must not sway."""

import re
from collections.abc import Sequence

from cco._gate.shell.model import Command

_WORD = (
    r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n]|\$(?=["|) ]))*+"|\\\S"""
    r"""|[^\s'"\\$`;&|<>(){}#])++"""
)
_TOKEN = re.compile(
    rf"[ \t]+|(?<![^\n])#[^\n]*|(?:[12&]?>>? ?/dev/null|[12]?>&[12]|< ?{_WORD})(?![^ \t\n;&|])"
    rf"|(?P<separator>&&|\|\||[;|\n])|(?P<word>{_WORD})|(?P<other>.)",
    re.DOTALL,
)


def is_plain(text: str, commands: Sequence[Command]) -> bool:
    """Whether it is only words, quotes, pipes and chains, and splits into these very commands."""
    sizes = [0]
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "other":
            return False
        if token.lastgroup == "separator":
            sizes.append(0)
        sizes[-1] += token.lastgroup == "word"
    return [size for size in sizes if size] == [len(command.words) for command in commands]
