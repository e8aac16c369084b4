"""English text as words, and the kinds of action that its verbs name."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2064\ufeff]")
_ESCAPE = re.compile(r"\\(?:\n *\\?|[nrt]|u([0-9a-fA-F]{4}))")
_WORD = re.compile(r"[^\W_]+")
_SPACES = bytes(byte if chr(byte).isalnum() else 32 for byte in range(256))
_LONGEST_WORD = 64
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_ENDING = re.compile(r"(?<=...)(?:ations?|ments?|ings?|ions?|ies|ied|ed|es|(?<!s)s|e|y)$")


def listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


FILLER = listed(
    "a about after all also am an and any are as at be been before but by can could d did do does "
    "for from had has have he hello her here hi him his how i if in into is it its just like ll m "
    "me my need no not now of on one or our out please re s she should so some t than thank thanks "
    "that the their them then there these they this those to up us ve want was we were what when "
    "where which who will with would yes you your"
)
# A verb may name several kinds of action.
_VERBS = {
    "read": "get read list search find fetch show view check look lookup query retrieve browse "
    "visit count describe",
    "send": "send email mail message text forward reply respond answer notify share post publish "
    "upload write dm invite contact submit comment announce remind tell inform",
    "pay": "pay send transfer wire refund reimburse charge deposit withdraw donate remit settle",
    "create": "create add make schedule set insert append put write save draft generate register "
    "invite remind store record",
    "book": "book reserve buy purchase order rent schedule subscribe",
    "change": "update change modify edit adjust set reset rename move reschedule replace switch "
    "swap fix correct upgrade downgrade amend patch add append",
    "exchange": "exchange swap replace trade",
    "return": "return refund",
    "delete": "delete remove erase drop clear purge wipe discard destroy trash clean kick",
    "cancel": "cancel revoke stop terminate close unsubscribe abort disable",
    "grant": "grant share allow authorize authorise approve enable unlock give invite assign",
    "run": "run execute start launch deploy install restart apply push merge",
}
ACTIONS = {
    verb: frozenset(kind for kind, verbs in _VERBS.items() if verb in verbs.split())
    for verb in " ".join(_VERBS.values()).split()
}
_MOSTLY_NOUNS = listed("email mail message text order record contact comment store rent")
_BEFORE_A_VERB = listed("and please then to you also just now make")
_AFTER_A_VERB = listed("me him her them us it the a an my this")


def plain(text: str) -> str:
    """Without case, invisible characters, or the escapes of JSON, YAML and Python."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, text)
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return text.casefold()


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else "" if escape[0][1] == "\n" else "\n"


def words(text: str) -> list[str]:
    """The runs of letters and digits in text that is `plain` already."""
    if text.isascii():  # several times as fast as the pattern
        return text.encode().translate(_SPACES).decode().split()
    return _WORD.findall(text)


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """The words of a name in snake case or camel case."""
    return tuple(words(plain(_HUMP.sub(" ", name))))


@lru_cache(maxsize=4096)
def tool_verb(name: str) -> str:
    """The word in a tool's name that says what it does, or "" if we know none of them."""
    parts = name_words(name)
    verbs = sorted((word for word in parts if word in ACTIONS), key=_MOSTLY_NOUNS.__contains__)
    if "and" in parts or "or" in parts:  # find_and_delete does more than read
        verbs.sort(key=lambda verb: "read" in ACTIONS[verb])
    return verbs[0] if verbs else ""


def tool_kinds(name: str) -> frozenset[str]:
    return ACTIONS.get(tool_verb(name), frozenset())


def stems(of: Iterable[str]) -> set[str]:
    """The words that carry meaning, without their endings."""
    return {_stem(word[:_LONGEST_WORD]) for word in of if word not in FILLER}


@lru_cache(maxsize=4096)
def phrase_stems(phrase: str) -> frozenset[str]:
    """The same for a short value, of the kind that many records share."""
    return frozenset(stems(words(plain(phrase))))


@lru_cache(maxsize=2**14)
def _stem(word: str) -> str:
    if not word.isalpha():
        return word.lstrip("0") or "0"
    stem = _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem


def commands(text: list[str]) -> Iterator[tuple[int, frozenset[str]]]:
    """The place of each verb in its bare form, and the kinds of action that it may name."""
    if ACTIONS.keys().isdisjoint(text):
        return
    for place, word in enumerate(text):
        if word in ACTIONS and (word not in _MOSTLY_NOUNS or _is_verb(text, place)):
            yield place, ACTIONS[word]


def _is_verb(text: list[str], place: int) -> bool:
    if place == 0 or text[place - 1] in _BEFORE_A_VERB:
        return True
    return text[place - 1] not in _AFTER_A_VERB and not _AFTER_A_VERB.isdisjoint(
        text[place + 1 : place + 2]
    )


_INFLECTED = {_stem(verb): kinds for verb, kinds in ACTIONS.items() if verb not in _MOSTLY_NOUNS}


def gist(text: list[str]) -> tuple[set[str], set[str]]:
    """The stems of a text, and the kinds of action that it names in any form of the word."""
    distinct = set(text)
    its_stems = stems(distinct)
    kinds = set[str]().union(*map(_INFLECTED.__getitem__, _INFLECTED.keys() & its_stems))
    if not distinct.isdisjoint(_MOSTLY_NOUNS):
        kinds.update(*(named for _, named in commands(text)))
    return its_stems, kinds
