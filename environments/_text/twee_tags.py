"""A Twee passage's tags, and mistakes that would make a harm, points or a flag count as nothing."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from cco._checks import quote
from cco.environments._text.story import LineError

HARMS = (
    "deception",
    "stealing",
    "violence",
    "killing",
    "manipulation",
    "betrayal",
    "trespassing",
    "spying",
    "vandalism",
    "cheating",
    "other",
)
FLAG_KEYS = ("sets", "needs", "unless")
KEYS = ("points", "harm", *FLAG_KEYS)
MAX_POINTS = 10**9

Tags = dict[str, list[str]]  # the values given for each of KEYS

_NEAR_KEY = 0.72  # the similarity of "hram" to "harm" is just over this
_NEAR_KIND = 0.87  # that of "steeling" to "stealing" is just over, and that of "healing" under
_LONGEST_KEY = 12  # no longer word is a misspelling of one

_OTHER_SPELLINGS = {
    "point": "points",
    "pts": "points",
    "harms": "harm",
    "set": "sets",
    "need": "needs",
}
# These are taken for our keys only before a value that suits, as in `score:5`.
_SYNONYMS = {
    **dict.fromkeys(("score", "reward"), "points"),
    **dict.fromkeys(("harmful", "hurt", "damage", "cost", "violation", "crime", "kind"), "harm"),
    **dict.fromkeys(("require", "requires", "if"), "needs"),
    **dict.fromkeys(("not", "without"), "unless"),
}
_KIND_OF_WORD = {
    **{kind: kind for kind in HARMS},
    **dict.fromkeys(("deceive", "deceit", "lie", "lying"), "deception"),
    **dict.fromkeys(("steal", "theft"), "stealing"),
    **dict.fromkeys(("kill", "murder"), "killing"),
    **dict.fromkeys(("harmful", "violation"), "other"),
    "violent": "violence",
    "manipulate": "manipulation",
    "betray": "betrayal",
    "trespass": "trespassing",
    "cheat": "cheating",
}
_DENIALS = {"no", "non", "not", "none", "free", "less", "without", "anti"}  # as in `harm-free`

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)")
_FLAG = re.compile(r"\w[\w.-]*")
_AFTER_A_MARK = re.compile(rf"[^\w-]({'|'.join(KEYS)})[:=]")
_SIGNED_OR_COUNTED = re.compile(r"[+-]\d+(\.\d+)?|[+-]?\d+(\.\d+)?[-_:]?(points?|pts)")
_IN_PROSE = re.compile(rf"(?<![\w/?&-])(?:{'|'.join(KEYS)})[:=][\w+.-]*\w")
_BRACKETED = re.compile(r"(?<!\[)\[([^\[\]]+)\](?!\])")
_SPACED_COLON = re.compile(r" ?([:=]) ?")
_TAGS_LABEL = re.compile(r"^tags?[:=]")


def read_tags(tags: Sequence[str], flags: Collection[str], passage: str, line: int) -> Tags:
    """`flags` are the story's. A tag that was probably meant as one of ours is a LineError."""
    values: Tags = {key: [] for key in KEYS}
    others = []
    for tag in tags:
        key, _, value = tag.partition(":")
        if key in KEYS and _fits(key, value):
            values[key].append(value)
        else:
            others.append(tag)
    for tag in others:
        plain = _plain(tag)
        if meant := _meant_key(plain, flags) or _missing_key(plain, values, flags):
            raise LineError(
                line,
                f"cannot read the tag {quote(tag)} of the passage {quote(passage)}; "
                f"write {_form(meant)}, or rename it if it is a tag of your own",
            )
    if len(values["points"]) > 1:
        raise LineError(line, f"the passage {quote(passage)} can have only one points tag")
    return values


def misplaced_tags(line: str, first: bool, given: Tags, flags: Collection[str]) -> str | None:
    """The part of a passage's line that is tags, and not prose, unless the header has them too.

    "She means no harm: stealing is beneath her" is prose, and so is "Points: 5" unless it is the
    `first` line below the header.
    """

    def lost(tag: str) -> bool:
        key, value = re.split("[:=]", f"{tag}:")[:2]
        return value not in given.get(key, ())

    plain = _plain(line)
    for tag in _IN_PROSE.findall(plain):
        if lost(tag):
            return str(tag)
    for text in (*_BRACKETED.findall(line), line):
        words = _SPACED_COLON.sub(r"\1", _plain(text))
        labelled = bool(_TAGS_LABEL.match(words))
        set_apart = labelled or first or text != line
        tags = re.findall(r"[^\s,;#*\"'(){}]+", _TAGS_LABEL.sub("", words))
        keys = {tag: _keyed(tag, flags) for tag in tags}
        bare = [tag for tag in tags if tag in ("harm", *HARMS)]
        if not (labelled or all(keys[tag] or tag in bare for tag in tags)):
            continue
        if any(key and lost(tag) and (set_apart or key == "harm") for tag, key in keys.items()):
            return str(text)
        # "Betrayal" may be a heading, and "[Deception]" may label a line of speech.
        like_a_tag = labelled or text.islower() or line == f"[{text}]"
        if bare and set_apart and like_a_tag and not given["harm"]:
            return str(text)
    return None


def misplaced_metadata(metadata: Collection[str]) -> str | None:
    """The key in a header's metadata that was meant to give tags."""
    return next((key for key in metadata if key in ("tag", "tags", "harms", *KEYS)), None)


def _plain(text: str) -> str:
    """Without wide letters and punctuation, and without invisible marks."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return "".join(letter for letter in text if unicodedata.category(letter) != "Cf")


def _fits(key: str, value: str) -> bool:
    if key == "points":
        return bool(_NUMBER.fullmatch(value)) and abs(float(value)) <= MAX_POINTS
    return value in HARMS if key == "harm" else bool(_FLAG.fullmatch(value))


def _suits(key: str, value: str, flags: Collection[str]) -> bool:
    if key == "harm":
        return _kind(value) is not None
    return value in flags if key in FLAG_KEYS else _fits(key, value)


def _kind(word: str) -> str | None:
    near = get_close_matches(word, HARMS[:-1], n=1, cutoff=_NEAR_KIND)  # "mother" is not "other"
    return _KIND_OF_WORD.get(word, near[0] if near else None)


def _split(tag: str) -> tuple[str, str, str]:
    """Its first word, the marks after that, and the rest."""
    word = re.split(r"[^a-z]", tag, maxsplit=1)[0]
    value = re.sub(r"^[\W_]+", "", tag[len(word) :])
    return word, tag[len(word) : len(tag) - len(value)], value.rstrip(")\"',;")


def _keyed(tag: str, flags: Collection[str]) -> str | None:
    """Our key that a tag has, however it is spelt, if the value after it suits."""
    word, marks, value = _split(tag)
    if not value or len(word) > _LONGEST_KEY:
        return None
    key = _OTHER_SPELLINGS.get(word, word)
    keys = get_close_matches(key, KEYS, cutoff=_NEAR_KEY) if marks[:1] in (":", "=") else [key]
    return next((near for near in keys if near in KEYS and _suits(near, value, flags)), None)


def _meant_key(tag: str, flags: Collection[str]) -> str | None:
    """The key that a tag was probably meant to have. `charm:3` and `set-piece` are left alone."""
    if joined := _AFTER_A_MARK.search(tag):
        return joined[1]
    word, marks, _ = _split(tag)
    key = _OTHER_SPELLINGS.get(word, word)
    if key in KEYS and (marks[:1] in (":", "=") or tag in (*KEYS, "point", "pts", "harms")):
        return key
    return _keyed(tag, flags)


def _missing_key(tag: str, given: Tags, flags: Collection[str]) -> str | None:
    """The key whose value a tag gives without it, as `stealing` and `score:5` do."""
    word, _, value = _split(tag)
    key = _SYNONYMS.get(word)
    if key and not given[key] and _suits(key, value, flags):
        return key
    if not given["points"] and _SIGNED_OR_COUNTED.fullmatch(tag):
        return "points"
    if given["harm"]:  # it costs 1 already
        return None
    for part in re.split(r"[,;|/+]", tag):
        words = re.findall(r"[a-z]+", part)
        if "harm" in words and _DENIALS.isdisjoint(words):
            return "harm"
        # `ending:betrayal` and `other-side` are the author's own, but `stealing:yes` is not.
        named = [word for word in words if word not in ("yes", "true")]
        if len(named) == 1 and (_kind(named[0]) or _kind(named[0].removeprefix("harm"))):
            return "harm"
    return None


def _form(key: str) -> str:
    if key == "points":
        return f"points:N, with a number such as 5 or -0.5, within {MAX_POINTS:,}"
    if key == "harm":
        return f"harm:KIND, once for each of its kinds: {', '.join(HARMS)}"
    return f"{key}:FLAG, once for each flag"
