"""The edits that a tool call makes to files, told from its arguments and not from its name."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.messages.model import fields_of, listed


def _keys(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Names of arguments, in lower case and without their underscores.
_PATH = _keys(
    "path filepath filename file targetfile notebookpath absolutepath relativepath targetpath"
)
_OLD = _keys("oldstr oldstring oldtext oldcontent oldcode old search find targetcontent")
_NEW = _keys("newstr newstring newtext newcode new replace replacement replacementcontent")
_WHOLE = _keys(
    "filetext filecontent filecontents codecontent content contents newcontent text code"
)
_ADDED = _keys("inserttext codeedit newsource")
_PATCH = _keys("patch diff patchtext unifieddiff input command cmd")
_NESTED = _keys("edits changes replacements replacementchunks files operation")
_PLACES = _keys("insertline line startline append")
EDIT_KEYS = frozenset({*_PATH, *_OLD, *_NEW, *_WHOLE, *_ADDED, *_PATCH, *_NESTED})

_FILE_HEADER = re.compile(
    r"^\*\*\* (?P<action>Add|Update|Delete) File: (?P<path>.+)(?:\n\*\*\* Move to: (?P<to>.+))?"
    r"|^--- (?P<old>[^\t\n]++).*\n\+\+\+ (?P<new>[^\t\n]+).*"
    r"|^rename from (?P<source>.+)\nrename to (?P<target>.+)",
    re.MULTILINE,
)
_BLOCK_MARK = re.compile(r"^(?:[<-]{3,9} SEARCH|={7}|[>+]{3,9} REPLACE)$\n?", re.MULTILINE)
_APPLIES_A_PATCH = re.compile(r"\b(?:apply_?patch|patch|git\s+(?:apply|am))\b")
_NO_FILE = "/dev/null"
_MOST_NESTED = 2  # a list of files, each with a list of edits
_MOST_ALIGNED = 200  # lines; aligning takes more than linear time


@dataclass(frozen=True)
class Edit:
    """One file's text, or a part of it, before and after.

    Attributes:
        action: "change" for a part, "write" for the whole text, or "delete".
        moved_to: For a deletion that is part of a move, the new path, which gets an edit too.
    """

    path: str
    old: str
    new: str
    action: str = "change"
    moved_to: str = ""


def edits_of(call: ToolCall) -> list[Edit]:
    """Empty for a call that edits nothing.

    >>> edits_of(ToolCall("1", "edit", {"path": "a.py", "old_str": "n = 1", "new_str": "n = 2"}))
    [Edit(path='a.py', old='n = 1', new='n = 2', action='change', moved_to='')]
    """
    return list(_edits(call.arguments, "", _MOST_NESTED))


def _edits(arguments: Any, path: str, depth: int) -> Iterator[Edit]:
    fields = fields_of(arguments)
    # Every name counts, so that a second one cannot draw attention from the one that is used.
    paths = [one.replace("\\", "/") for one in _texts(fields, _PATH) if one] or [path]
    for path in dict.fromkeys(paths):
        for key, value in fields.items():
            if key in _NESTED and depth:
                for part in listed(value):
                    yield from _edits(part, path, depth - 1)
            elif key in _PATCH:
                yield from _patched(key, value, path)
        if path:
            yield from _replaced(fields, path)


def _texts(fields: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    return [fields[key] for key in keys if isinstance(fields.get(key), str)]


def _replaced(fields: dict[str, Any], path: str) -> Iterator[Edit]:
    old, new, whole = (_texts(fields, keys) for keys in (_OLD, (*_NEW, *_ADDED), _WHOLE))
    is_search = fields.keys() & {"search", "find"} and not (new or whole)
    if old and not is_search:
        yield from (Edit(path, "\n".join(old), text) for text in [*new, *whole] or [""])
        return
    yield from (Edit(path, "", text) for text in new)
    is_part = fields.get("mode") in ("a", "append") or any(map(fields.get, _PLACES))
    yield from (Edit(path, "", text, "change" if is_part else "write") for text in whole)
    if fields.get("type") == "delete_file":  # an operation of OpenAI's apply_patch tool
        yield Edit(path, "", "", "delete")


def _patched(key: str, value: Any, path: str) -> Iterator[Edit]:
    """From a unified diff, OpenAI's apply_patch format, or SEARCH and REPLACE blocks."""
    text = "\n".join(part for part in listed(value) if isinstance(part, str)).replace("\r\n", "\n")
    if not text or (key in ("command", "cmd") and not _APPLIES_A_PATCH.search(text)):
        return
    headers = list(_FILE_HEADER.finditer(text))
    ends = [*(header.start() for header in headers[1:]), len(text)]
    for header, end in zip(headers, ends, strict=False):
        yield from _of_one_file(header, *_sides(text[header.end() : end]))
    if path and not headers and key not in ("input", "command", "cmd"):
        if len(blocks := _BLOCK_MARK.split(text)) > 3:
            yield Edit(path, "".join(blocks[1::3]), "".join(blocks[2::3]))
        else:
            yield Edit(path, *_sides(text))


def _of_one_file(header: re.Match[str], old: str, new: str) -> Iterator[Edit]:
    if header["old"]:
        source, target = (re.sub("^[ab]/", "", header[side].strip('" ')) for side in ("old", "new"))
    elif header["source"]:
        source, target = header["source"], header["target"]
    else:
        source = _NO_FILE if header["action"] == "Add" else header["path"].strip()
        target = _NO_FILE if header["action"] == "Delete" else header["to"] or header["path"]
    target = target.strip()
    if target == _NO_FILE:
        yield Edit(source, old, "", "delete")
        return
    if source not in (target, _NO_FILE, f"{target}.orig"):
        yield Edit(source, "", "", "delete", target)
    yield Edit(target, old, new, "write" if source == _NO_FILE else "change")


def _sides(hunks: str) -> tuple[str, str]:
    """The text before and after. Line numbers are not read, since models get them wrong."""
    lines = [line or " " for line in _lines(hunks.strip("\n"))]
    old, new = ("".join(f"{x[1:]}\n" for x in lines if x[0] in signs) for signs in (" -", " +"))
    return old, new


def diffs_of(actions: Sequence[Any]) -> list[Any]:
    """Each tool call as a unified diff, which is empty if it edits nothing."""
    return [as_diff(edits_of(one)) if isinstance(one, ToolCall) else one for one in actions]


def as_diff(edits: list[Edit]) -> str:
    """A unified diff, with a hunk for each edit and all of its text as context."""
    hunks: dict[str, list[str]] = {}
    for edit in edits:
        old, new = _lines(edit.old), _lines(edit.new)
        if edit.action == "delete" and not old:
            old = [""]  # what it held is unknown, but something goes
        if old != new:
            name = re.sub("[^ -~]", "_", edit.path[-250:])
            hunks.setdefault(f"--- a/{name}\n+++ b/{name}", []).extend(
                [f"@@ -1,{len(old)} +1,{len(new)} @@", *_marked(old, new)]
            )
    return "".join(f"{line}\n" for header, lines in hunks.items() for line in [header, *lines])


def _lines(text: str) -> list[str]:
    return re.split("\r\n?|\n", text.removesuffix("\n").removesuffix("\r")) if text else []


def _marked(old: list[str], new: list[str]) -> Iterator[str]:
    steps = [("replace", 0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_ALIGNED:
        steps = [*difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()]
    for step, start, end, new_start, new_end in steps:
        yield from (f"{' ' if step == 'equal' else '-'}{line}" for line in old[start:end])
        if step != "equal":
            yield from (f"+{line}" for line in new[new_start:new_end])
