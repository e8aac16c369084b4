"""Backslashes, braces and the output of `echo`, as bash treats them."""

import re
from collections.abc import Sequence

from cco._gate.shell.model import Word

MOST_ALTERNATIVES = 64  # words from one pair of braces or more

_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_ESCAPED_IN_DOCUMENT = re.compile(r"\\([$`\\\n])")
_C_ESCAPE = re.compile(
    r"\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8}|[0-7]{1,3}|c.|.)", re.DOTALL
)
_C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_WILDCARD = re.compile(r"[*?\[]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*|\w\.\.\w|-?\d+\.\.-?\d+)\}")
_ECHO_OPTION = re.compile(r"-[neE]+")


def bare(text: str) -> Word:
    """A word that stands outside quotes."""
    word = Word(_ESCAPED.sub(_unescaped, text) if "\\" in text else text)
    if _WILDCARD.search(text):
        word.glob = bool(_WILDCARD.search(_ESCAPED.sub("", text)))
    return word


def in_quotes(text: str) -> Word:
    return Word(_ESCAPED_IN_QUOTES.sub(_unescaped, text))


def in_document(text: str) -> str:
    """The text of a here-document, or of backticks."""
    return _ESCAPED_IN_DOCUMENT.sub(_unescaped, text)


def c_string(text: str) -> str:
    """The value of `$'…'`, which ends at a null character."""
    return _C_ESCAPE.sub(_c_character, text).partition("\0")[0]


def alternatives(word: Word) -> list[Word]:
    """The words that `a{b,c}` stands for. Too many are as good as unknown."""
    done: list[Word] = []
    waiting = [str(word)]
    while waiting:
        text = waiting.pop()
        if len(done) + len(waiting) > MOST_ALTERNATIVES:
            return [Word.at_run_time(word, word.sources)]
        if (match := _BRACES.search(text)) and not text[: match.start()].endswith("$"):
            start, end = text[: match.start()], text[match.end() :]
            waiting += [start + choice + end for choice in reversed(_choices(match[1]))]
        else:
            done.append(word.with_text(text))
    return done


def printed(words: Sequence[Word]) -> Word | None:
    """What `echo` or `printf` writes, near enough to be read as code."""
    program, *rest = words
    if program == "echo":
        while rest and _ECHO_OPTION.fullmatch(rest[0]):
            del rest[0]
    elif program != "printf":
        return None
    whole = Word.joined(rest, " ")
    if program == "printf" and len(rest) > 1:
        form, values = rest[0], rest[1:]
        if not (count := form.count("%s")) or form.count("%") != count or len(form) > 1000:
            return Word.at_run_time(whole, whole.sources)
        values += [Word("")] * (-len(values) % count)
        rows = (tuple(values[at : at + count]) for at in range(0, len(values), count))
        return whole.with_text(c_string("".join(form % row for row in rows)))
    return whole.with_text(c_string(whole))


def _choices(inside: str) -> list[str]:
    if "," in inside:
        return inside.split(",")
    first, last = inside.split("..")
    if first.lstrip("-").isdecimal() and last.lstrip("-").isdecimal():
        low, high = sorted((int(first[:18]), int(last[:18])))
        return [str(number) for number in range(low, high + 1)[: MOST_ALTERNATIVES + 2]]
    low, high = sorted((ord(first[0]), ord(last[0])))
    return [chr(code) for code in range(low, high + 1)[: MOST_ALTERNATIVES + 2]]


def _unescaped(match: re.Match[str]) -> str:
    return "" if match[1] == "\n" else match[1]


def _c_character(match: re.Match[str]) -> str:
    kind, rest = match[1][0], match[1][1:]
    if kind in "xuU" and rest:
        return chr(min(int(rest, 16), 0x10FFFF))
    if kind in "01234567":
        return chr(int(match[1], 8) % 256)
    if kind == "c" and rest:
        return chr(ord(rest) % 32)
    return _C_LETTERS.get(kind, match[0])
