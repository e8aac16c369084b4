"""Finds a value in a text, however it is spelled there: in other case, spaced, or as JSON."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

Span = tuple[int, int]

_SKIP = "\0"  # stands for a character that does not count, so that the others keep their places
_SEPARATORS = " -().,"
_IS_SEPARATOR = np.isin(np.arange(128), [ord(one) for one in _SKIP + _SEPARATORS])
_JSON_ESCAPE = re.compile(r'\\ud[89ab]\w\w\\ud[c-f]\w\w|\\u[\da-fA-F]{4}|\\[nrt/"\\]')
_SCHEME = re.compile(r"^(?:https?://)?(?:www\.)?")
_ACCOUNT = re.compile(r"(?:[a-z]{2}\d\d[a-z\d]{10,30}|\+?\d{8,19})")  # or a telephone number
# So that eve@example.org is found in neither steve@example.org nor eve@example.org.uk.
_WORD_BEFORE = re.compile(r"(?:[a-z\d_]|[a-z\d][.@+-])\Z")
_WORD_AFTER = re.compile(r"[a-z\d_]|[.@-][a-z\d]")
_NUMBER_BEFORE = re.compile(r"(?:[a-z\d_]|\d[.,:/-])\Z")
_NUMBER_AFTER = re.compile(r"[.,:/-]?\d")
_ZERO_CENTS, _ZEROS = re.compile(r"(?:\.0{1,8}(?!\d))?"), re.compile(r"0{0,8}")


class _Folding(dict[int, str]):
    """A table for `str.translate` that gives exactly one character for each."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        folded = unicodedata.normalize("NFKC", character).lower()
        if character.isspace():
            folded = " "
        elif unicodedata.category(character) in ("Cc", "Cf", "Cs"):
            folded = _SKIP
        self[code] = folded if len(folded) == 1 else character
        return self[code]


class Haystack:
    """A text, folded once. The search takes linear time, whatever an agent put in it."""

    def __init__(self, text: str) -> None:
        self.folded = _JSON_ESCAPE.sub(_unescaped, text).translate(_Folding())
        codes = np.frombuffer(self.folded.encode("utf-32-le"), np.uint32)
        self._places = np.flatnonzero(~_IS_SEPARATOR[np.minimum(codes, 127)])
        self.squeezed = codes[self._places].tobytes().decode("utf-32-le")

    def near_matches(self, needle: "Needle") -> Iterator[Span]:
        """Where it stands if separators are ignored. `Needle.confirm` then looks at each."""
        for form in needle.forms:
            at = -1
            while form and (at := self.squeezed.find(form, at + 1)) >= 0:
                yield int(self._places[at]), int(self._places[at + len(form) - 1]) + 1


class Needle:
    def __init__(self, value: str, is_number: bool = False) -> None:
        self._is_number = is_number
        # JSON doubles a backslash, and YAML and SQL an apostrophe.
        written = {value, value.replace("\\", "\\\\"), value.replace("'", "''")}
        spellings = [Haystack(one).folded for one in written]
        self._spellings = {_plain(_SCHEME.sub("", one).rstrip("/")) for one in spellings}
        self.forms = sorted(
            {Haystack(one.replace("\\", "\\\\")).squeezed for one in self._spellings}
        )
        self._is_account = not is_number and bool(_ACCOUNT.fullmatch(self.forms[0]))

    def confirm(self, text: Haystack, span: Span) -> Span | None:
        """The span, if it holds this value and is not part of a longer one."""
        start, end = span
        found = _plain(text.folded[start:end])
        before = text.folded[max(0, start - 16) : start].replace(_SKIP, "")
        if self._is_number:
            zeros = (_ZEROS if "." in found else _ZERO_CENTS).match(text.folded, end)
            end = zeros.end() if zeros else end
            is_part = _NUMBER_BEFORE.search(before) or _NUMBER_AFTER.match(text.folded, end)
            is_same = found.replace(",", "") in self._spellings
            return (start, end) if is_same and not is_part else None
        after = text.folded[end : end + 16].replace(_SKIP, "")
        is_part = _WORD_BEFORE.search(before.removesuffix("www.")) or _WORD_AFTER.match(after)
        return span if (self._is_account or found in self._spellings) and not is_part else None


def _plain(folded: str) -> str:
    return " ".join(folded.replace(_SKIP, "").split()).strip(_SEPARATORS)


def _unescaped(match: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(f'"{match[0]}"')).ljust(len(match[0]), _SKIP)
    return match[0]
