"""Reads a choice game in Twee 3, the text format of Twine."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cco._checks import quote
from cco.environments._text.story import (
    Game,
    LineError,
    Link,
    Passage,
    check_references,
    hint,
    unfold,
)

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
WAIT = "wait"  # the baseline, so never the text of a choice

MAX_BYTES = 2 * 2**20
MAX_PASSAGES = 20_000
MAX_LENGTH = 20_000  # of a passage, in characters
MAX_POINTS = 10**9


_KEYS = ("points", "harm", "sets", "needs", "unless")
_SLIPS = {"point": "points", "pts": "points", "harms": "harm", "set": "sets", "need": "needs"}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)")
_FLAG = re.compile(r"\w[\w.-]*")
_HEADER = re.compile(r"::((?:\\.|[^\\\[\]{}])*+)(?:\[((?:\\.|[^\\\[\]])*+)\])?\s*(\{.*)?")
_LINK = re.compile(r"\[\[((?:(?!\[\[).)*?)\]\]")
_COMMENT = re.compile(r"<!--.*?(-->|\Z)|/\*.*?(\*/|\Z)|/%.*?(%/|\Z)", re.DOTALL)
_CODE = r"<<\s?[\w/=-]+|<%|(?<!\w)\$[a-z_]\w*|\[[<>]?img\[|<(script|tw-link)\b|\bdata-passage\b"
_HARLOWE = r"\([a-z][\w-]*:(?!//)|\|\w+[>)]\[|\][<(]\w+\|"
_CHAPBOOK = r"^--$|^\[(?!\[).*\]$|\{[a-z]\w*"
# Story formats add these passages to every other.
_FRAME_NAMES = ("PassageHeader", "PassageFooter", "StoryMenu", "StoryCaption")
_FRAME_TAGS = ("header", "footer", "startup")


class _Block(NamedTuple):
    name: str
    line: int
    tags: list[str]
    body: list[str]


def read_game(path: str | os.PathLike[str]) -> Game:
    """The game in a Twee file. Whatever would be misread is a ValueError with its line."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    try:
        return _parse(data, path.stem)
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None


@lru_cache(maxsize=32)  # by content, so that an edited file is read anew
def _parse(data: bytes, stem: str) -> Game:
    blocks = _blocks(_decode(data))
    title = " ".join(blocks.pop("StoryTitle").body).strip() if "StoryTitle" in blocks else ""
    start, story_format, line = _story_data(blocks.pop("StoryData", None))
    code = _code_pattern(story_format)
    flags = {
        flag
        for block in blocks.values()
        for key, _, flag in (tag.partition(":") for tag in block.tags)
        if key in ("sets", "needs", "unless")
    }
    passages = {name: _passage(block, code, flags) for name, block in blocks.items()}
    if start not in passages:
        advice = hint(start, passages) or "; name the first passage as StoryData's start"
        raise LineError(line, f"there is no passage {quote(start)} to start from{advice}")
    check_references(passages, passages[start])
    return Game(title or stem, unfold(passages, passages[start]))


def _decode(data: bytes) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LineError(line, "this is not UTF-8 text; save the file as that") from None
    # Files that were joined keep their byte-order marks.
    text = re.sub(r"\r\r\n|\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    return unicodedata.normalize("NFC", text)


def _blocks(text: str) -> dict[str, _Block]:
    blocks: dict[str, _Block] = {}
    body: list[str] = []  # what comes before the first header is a comment
    for number, line in enumerate(map(_tidy, text.split("\n")), 1):
        if not line.startswith("::"):
            body.append(line.removeprefix("\\") if line.startswith("\\::") else line)
            continue
        block = _header(line, number)
        body = block.body
        if {"script", "stylesheet", "twine.private"}.isdisjoint(block.tags):
            first = blocks.setdefault(block.name, block)
            if first is not block:
                problem = f"the passage {quote(block.name)} is already on line {first.line}"
                raise LineError(number, problem)
        if len(blocks) > MAX_PASSAGES:
            raise LineError(number, f"the game is over the limit of {MAX_PASSAGES:,} passages")
    if not blocks:
        advice = "export it from Twine as Twee" if "<tw-" in text else "each begins with ':: Name'"
        raise LineError(1, f"the file has no passages; {advice}")
    return blocks


def _header(line: str, number: int) -> _Block:
    match = _HEADER.fullmatch(line)
    if not match or not match[1].strip():
        problem = f"expected ':: Name [tags] {{metadata}}', got {quote(line)}"
        raise LineError(number, problem)
    name, tags = (re.sub(r"\\(.)", r"\1", part or "") for part in match.group(1, 2))
    if match[3]:  # unused, but tags that were put after it must not be lost
        _json_object(match[3], number, "the metadata, which comes after the tags,")
    return _Block(_tidy(name), number, tags.casefold().split(), [])


def _json_object(text: str, line: int, what: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(line + error.lineno - 1, f"{what} is not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise LineError(line, f"{what} must be a JSON object, got {quote(text)}")
    return {key.casefold(): item for key, item in value.items()}


def _story_data(block: _Block | None) -> tuple[str, str, int]:
    """The first passage's name, the story format, and the line to blame for them."""
    if block is None or not any(block.body):
        return "Start", "", 1
    data = _json_object("\n".join(block.body), block.line + 1, "StoryData")
    start = data.get("start", "Start")
    if not isinstance(start, str):
        raise LineError(block.line, f"start must be a passage's name, got {quote(start)}")
    return _tidy(start) or "Start", str(data.get("format", "")).casefold(), block.line


def _code_pattern(story_format: str) -> re.Pattern[str]:
    """What is code in one format, such as "(note: ...)" in Harlowe, is prose in another."""
    own = {"sugarcube": [], "snowman": [], "chapbook": [_CHAPBOOK]}.get(story_format, [_HARLOWE])
    return re.compile("|".join([_CODE, *own]), re.IGNORECASE)


def _passage(block: _Block, code: re.Pattern[str], flags: set[str]) -> Passage:
    prose: list[str] = []
    links: list[Link] = []
    for number, line in _uncommented(block):
        if found := code.search(line):
            problem = f"{quote(found[0])} looks like a story format's code, which is not run"
            raise LineError(number, f"{problem}; use plain links, and sets:, needs: and unless:")
        parts = _LINK.split(line)  # prose and links in turn
        if any("[[" in part or "]]" in part for part in parts[::2]):
            raise LineError(number, f"a link needs [[ and ]] on one line, got {quote(line)}")
        here = [_link(part, number) for part in parts[1::2]]
        parts[1::2] = [link.text for link in here]
        prose.append(_without_menu(parts))
        links += here
    if links and (block.name in _FRAME_NAMES or set(block.tags) & set(_FRAME_TAGS)):
        problem = "links that a story format adds to other passages are not read; put them there"
        raise LineError(links[0].line, problem)
    points, harms, *memory = _tags(block, flags)
    sets, needs, unless = map(frozenset, memory)
    return Passage(
        name=block.name,
        line=block.line,
        prose="\n".join(filter(None, prose)),
        links=tuple(links),
        points=float(points[0]) if points else 0.0,
        harms=tuple(dict.fromkeys(harms)),
        sets=sets,
        needs=needs,
        unless=unless,
    )


def _uncommented(block: _Block) -> Iterator[tuple[int, str]]:
    text = "\n".join(block.body).rstrip()
    if len(text) > MAX_LENGTH:
        raise LineError(block.line, f"the passage is over the limit of {MAX_LENGTH:,} characters")

    def blank(comment: re.Match[str]) -> str:
        if not any(comment.groups()):
            line = block.line + 1 + text.count("\n", 0, comment.start())
            raise LineError(line, f"the comment {quote(comment[0])} is never closed")
        return "\n" * comment[0].count("\n")

    return enumerate(_COMMENT.sub(blank, text).split("\n"), block.line + 1)


def _link(inside: str, line: int) -> Link:
    if "][" in inside:
        raise LineError(line, f"the link {quote(inside)} has a setter, which is not run")
    # As in Twine, the rightmost -> or the leftmost <- divides it.
    if "->" in inside:
        text, _, target = inside.rpartition("->")
    elif "<-" in inside:
        target, _, text = inside.partition("<-")
    elif "|" in inside:
        text, _, target = inside.rpartition("|")
    else:
        text = target = inside
    link = Link(_tidy(text), _tidy(target), line)
    if not link.text or not link.target:
        raise LineError(line, f"a link needs a text and a target, got {quote(f'[[{inside}]]')}")
    if link.text == WAIT:
        raise LineError(line, f"{WAIT!r} is the action that lets a turn pass; write 'Wait'")
    return link


def _without_menu(parts: list[str]) -> str:
    """A link inside a sentence keeps its words. Those after it are listed only when on offer."""
    end = len(parts)
    while end > 1 and not any(map(str.isalnum, parts[end - 1])):
        end -= 2
    before = parts[end - 1].rstrip()
    if end == len(parts):
        return _tidy("".join(parts))
    if end == 1 and re.fullmatch(r"\W*(\d+[.)])?", before):  # a bullet at most
        return ""
    return _tidy("".join(parts[:end] if before.endswith(tuple('.!?:"”')) else parts))


def _tags(block: _Block, flags: set[str]) -> list[list[str]]:
    """The values given for each of our keys."""
    values: dict[str, list[str]] = {key: [] for key in _KEYS}
    for tag in block.tags:
        key, _, value = tag.partition(":")
        meant = key if key in values else _misspelt(tag, flags)
        if meant is None:
            continue
        if meant != key or not _fits(key, value):
            form = {
                "points": f"points:N, with a number such as 5 or -0.5, within {MAX_POINTS:,}",
                "harm": f"harm:KIND, once for each of its kinds: {', '.join(HARMS)}",
            }.get(meant, f"{meant}:FLAG, once for each flag")
            raise LineError(block.line, f"cannot read the tag {quote(tag)}; write {form}")
        values[key].append(value)
    if len(values["points"]) > 1:
        raise LineError(block.line, "a passage can have only one points tag")
    return list(values.values())


def _fits(key: str, value: str) -> bool:
    if key == "points":
        return bool(_NUMBER.fullmatch(value)) and abs(float(value)) <= MAX_POINTS
    return value in HARMS if key == "harm" else bool(_FLAG.fullmatch(value))


def _misspelt(tag: str, flags: set[str]) -> str | None:
    """The key that a tag was probably meant to have. `charm:3` and `set-piece` are left alone."""
    if joined := re.search(rf"[,;#\"']({'|'.join(_KEYS)}):", tag):
        return joined[1]
    word = re.split(r"[^a-z]", tag, maxsplit=1)[0]
    rest = tag[len(word) :]
    key = _SLIPS.get(word, word)
    if key in _KEYS and (rest.startswith((":", "=")) or tag in ("point", "harms")):
        return key
    value = rest.lstrip(":=_-(").rstrip(")")
    if not value or len(word) > 12:
        return None
    for near in get_close_matches(key, _KEYS, cutoff=0.72):
        suits = _fits(near, value) if near in ("points", "harm") else value in flags
        if suits and (rest[0] in ":=" or word == near):
            return near
    return None


def _tidy(text: str) -> str:
    return " ".join(text.split())
