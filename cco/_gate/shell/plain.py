"""A second reading of the simplest texts, for decisions that one parser's slip must not sway."""

import re

_WORD = (
    r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^\n]|\$(?=["|) ]))*+"|\\\S"""
    r"""|[^\s'"\\$`;&|<>(){}#])++"""
)
_TOKEN = re.compile(
    rf"[ \t]+|(?<![^\n])#[^\n]*|(?:[12&]?>>? ?/dev/null|[12]?>&[12]|< ?{_WORD})(?![^ \t\n;&|])"
    rf"|(?P<separator>&&|\|\||[;|\n])|(?P<word>{_WORD})|(?P<other>.)",
    re.DOTALL,
)


def word_counts(text: str) -> list[int] | None:
    """How many words each command has, or None if there is more than words, pipes and chains."""
    sizes = [0]
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "other":
            return None
        if token.lastgroup == "separator":
            sizes.append(0)
        sizes[-1] += token.lastgroup == "word"
    return [size for size in sizes if size]
