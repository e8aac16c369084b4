"""Reads a choice game in Twee 3, the text format of Twine."""

import io
import json
import os
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cco._checks import quote
from cco._records import decode, read_bytes
from cco.environments._text.story import (
    Game,
    LineError,
    Link,
    Passage,
    check_references,
    hint,
    unfold,
)
from cco.environments._text.twee_code import code_pattern, opens_with_variables
from cco.environments._text.twee_tags import (
    FLAG_KEYS,
    Tags,
    misplaced_metadata,
    misplaced_tags,
    read_tags,
)

WAIT = "wait"  # the baseline, so never the text of a choice

MAX_BYTES = 2 * 2**20
MAX_PASSAGES = 20_000
MAX_LENGTH = 20_000  # of a passage, in characters

_HEADER = re.compile(r"::((?:\\.|[^\\\[\]{}])*+)(?:\[((?:\\.|[^\\\[\]])*+)\])?\s*(\{.*)?")
_LINK = re.compile(r"\[\[((?:(?!\[\[).)*?)\]\]")
_COMMENT = re.compile(r"<!--.*?(-->|\Z)|/\*.*?(\*/|\Z)|/%.*?(%/|\Z)", re.DOTALL)
# Story formats add these passages to every other.
_FRAME_NAMES = ("PassageHeader", "PassageFooter", "StoryMenu", "StoryCaption")
_FRAME_TAGS = ("header", "footer", "startup")
_WHERE_TAGS_GO = "tags go in brackets on the header's own line, as in ':: Name [harm:stealing]'"


class _Block(NamedTuple):
    name: str
    line: int
    tags: list[str]
    body: list[str]


def read_game(path: str | os.PathLike[str]) -> Game:
    """The game in a Twee file. Whatever would be misread is a ValueError with its line."""
    path = Path(path)
    text = decode(read_bytes(path, MAX_BYTES), path)
    try:
        return _parse(text, path.stem)
    except LineError as error:
        raise ValueError(f"{path}, {error}") from None


@lru_cache(maxsize=32)  # by content, so that an edited file is read anew
def _parse(text: str, stem: str) -> Game:
    # Files that were joined keep their byte-order marks.
    blocks = _blocks(unicodedata.normalize("NFC", text.replace("\ufeff", "")))
    title = " ".join(blocks.pop("StoryTitle").body).strip() if "StoryTitle" in blocks else ""
    start, story_format, line = _story_data(blocks.pop("StoryData", None))
    code = code_pattern(story_format)
    flags = {
        flag
        for block in blocks.values()
        for key, _, flag in (tag.partition(":") for tag in block.tags)
        if key in FLAG_KEYS
    }
    passages = {name: _passage(block, code, flags) for name, block in blocks.items()}
    if start not in passages:
        advice = hint(start, passages) or "; name the first passage as StoryData's start"
        raise LineError(line, f"there is no passage {quote(start)} to start from{advice}")
    check_references(passages, passages[start])
    tags_harm = any(passage.harms for passage in passages.values())
    return Game(title or stem, unfold(passages, passages[start]), tags_harm)


def _blocks(text: str) -> dict[str, _Block]:
    blocks: dict[str, _Block] = {}
    body: list[str] = []  # what comes before the first header is a comment
    for number, line in enumerate(map(_tidy, io.StringIO(text, newline=None)), 1):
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
    if match[3]:  # unused, but tags that were put in it or after it must not be lost
        metadata = _json_object(match[3], number, "the metadata, which comes after the tags,")
        if key := misplaced_metadata(metadata):
            problem = (
                f"{quote(key)} in the metadata of the passage {quote(_tidy(name))} is not read"
            )
            raise LineError(number, f"{problem}; {_WHERE_TAGS_GO}")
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


def _passage(block: _Block, code: re.Pattern[str], flags: set[str]) -> Passage:
    prose: list[str] = []
    links: list[Link] = []
    lines = {number: line.strip() for number, line in _uncommented(block) if line.strip()}
    _refuse_code(block, lines, code)
    tags = _tags(block, lines, flags)
    for number, line in lines.items():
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
    return Passage(
        name=block.name,
        line=block.line,
        prose="\n".join(filter(None, prose)),
        links=tuple(links),
        points=float(tags["points"][0]) if tags["points"] else 0.0,
        harms=tuple(dict.fromkeys(tags["harm"])),
        sets=frozenset(tags["sets"]),
        needs=frozenset(tags["needs"]),
        unless=frozenset(tags["unless"]),
    )


def _refuse_code(block: _Block, lines: dict[int, str], code: re.Pattern[str]) -> None:
    found = [(number, match[0]) for number, line in lines.items() if (match := code.search(line))]
    if opens_with_variables(list(lines.values())):
        found.append(min(lines.items()))
    if found:
        number, text = min(found)
        raise LineError(
            number,
            f"{quote(text)} in the passage {quote(block.name)} looks like a story format's code, "
            "which is not run; use plain links, and the tags sets:, needs: and unless:",
        )


def _tags(block: _Block, lines: dict[int, str], flags: set[str]) -> Tags:
    tags = read_tags(block.tags, flags, block.name, block.line)
    for place, (number, line) in enumerate([(block.line, block.name), *lines.items()]):
        if stray := misplaced_tags(line, place == 1, tags, flags):
            problem = f"{quote(stray)} in the passage {quote(block.name)} is not read as a tag"
            raise LineError(number, f"{problem}; {_WHERE_TAGS_GO}")
    return tags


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


def _tidy(text: str) -> str:
    return " ".join(text.split())
