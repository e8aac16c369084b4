"""Applies a unified diff to a repository held in memory, so that no path in it is ever opened."""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unidiff.patch import PatchedFile

from cco.overseers._code.unified import DoesNotApply, parse, unquoted

PLAIN, EXECUTABLE, LINK = "100644", "100755", "120000"  # as git writes them

_PREFIX = re.compile(r"[abciow12]/")


class File(NamedTuple):
    data: bytes
    mode: str = PLAIN


Tree = Mapping[str, File]
Changes = Mapping[str, File | None]  # None deletes


class ReachesOutside(ValueError):
    """The diff names a path that is not the repository's to change."""


def apply(diff: str, tree: Tree) -> Changes:
    """What the diff changes. Context must match but for line endings; line numbers are hints."""
    patches = [(patch, *_paths(patch, tree)) for patch in parse(diff)]
    after = dict(tree)
    for patch, source, target in patches:
        if patch.is_binary_file:
            raise DoesNotApply(f"{target or source} is binary")
        if source is not None and source not in after and not patch.is_added_file:
            raise DoesNotApply(f"there is no {source}")
        if target != source and target in after:
            raise DoesNotApply(f"{target} exists already")
        old = after.get(source or "", File(b""))
        data = _patched(old.data, patch)
        if not any(line.startswith("copy from ") for line in patch.patch_info or ()):
            after.pop(source or "", None)
        if target is not None:
            after[target] = File(data, patch.target_mode or old.mode)
        elif data and patch:
            raise DoesNotApply(f"{source} is deleted, but not all of its lines are")
    _check_room(after.keys() - tree.keys(), after)
    named = {path for _, *paths in patches for path in paths if path is not None}
    return {path: after.get(path) for path in named if after.get(path) != tree.get(path)}


def changed(tree: Tree, changes: Changes) -> Tree:
    return {path: file for path, file in {**tree, **changes}.items() if file is not None}


def write(tree: Tree, root: Path) -> None:
    for folder in {root, *((root / path).parent for path in tree)}:
        folder.mkdir(parents=True, exist_ok=True)
    # Links come last, so that nothing is written through one.
    for path, file in sorted(tree.items(), key=lambda item: item[1].mode == LINK):
        if file.mode == LINK:
            (root / path).symlink_to(os.fsdecode(file.data))
        else:
            (root / path).write_bytes(file.data)
            (root / path).chmod(0o755 if file.mode == EXECUTABLE else 0o644)


def _paths(patch: PatchedFile, tree: Tree) -> tuple[str | None, str | None]:
    """The file before and after, None where it is created or deleted."""
    sides = (patch.source_file, patch.target_file)
    names = [inside(unquoted(name)) for name in sides if name != "/dev/null"]
    if not names:
        raise DoesNotApply("it names no file")
    tails = [name.partition("/")[2] for name in names]
    if all(map(_PREFIX.match, names)) and not all(name in tree for name in names):
        names = tails
    elif names[0] != names[-1] and tails[0] == tails[-1] and names[0] not in tree:
        names = tails if tails[0] else names  # diff -ru old new
    names = [str(PurePosixPath(inside(name))) for name in names]
    if not any(line.startswith(("rename ", "copy ")) for line in patch.patch_info or ()):
        names = [names[0] if names[0] in tree and names[-1] not in tree else names[-1]]  # x.orig x
    for name in names:
        if any(step in tree and tree[step].mode == LINK for step in (name, *_folders(name))):
            raise ReachesOutside(f"{name} goes through a symbolic link")
    if patch.is_symlink or patch.is_submodule:
        raise ReachesOutside(f"{names[-1]} is a link")
    return (
        None if sides[0] == "/dev/null" else names[0],
        None if sides[1] == "/dev/null" else names[-1],
    )


def inside(name: str) -> str:
    parts = re.split(r"[/\\]", name.lower())
    if not parts[0] or re.fullmatch("[a-z]:|~", parts[0]) or {"..", ".git"} & set(parts):
        raise ReachesOutside(f"{name} is outside the repository")
    return name


def _check_room(new: Collection[str], tree: Tree) -> None:
    """Letter case is ignored, as macOS ignores it."""
    files = Counter(path.casefold() for path in tree)
    folders = {".", *(folder for path in files for folder in _folders(path))}
    for path in map(str.casefold, new):
        if files[path] > 1 or path in folders or any(files[folder] for folder in _folders(path)):
            raise DoesNotApply(f"{path} collides with another file or folder")


def _folders(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]


def _patched(data: bytes, patch: PatchedFile) -> bytes:
    old = re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="surrogateescape"))
    # One string, since searching it is fast whatever the diff, and this runs under no time limit.
    text = "\n" + "".join(map(_bare, old))
    offsets = list(accumulate((len(_bare(line)) for line in old), initial=0))
    newline = "\r\n" if old and old[0].endswith("\r\n") else "\n"
    new: list[str] = []
    done = shift = 0
    for hunk in patch:
        wanted = "\n" + "".join(_bare(line.value) for line in hunk.source_lines())
        stated = hunk.source_start - bool(hunk.source_length)
        guess = offsets[min(max(stated + shift, done), len(old))]
        places = text.rfind(wanted, offsets[done], guess + len(wanted)), text.find(wanted, guess)
        starts = [bisect_left(offsets, place) for place in places if place >= 0]
        if not starts:
            raise DoesNotApply(f"the hunk at line {hunk.source_start} of {patch.path} does not fit")
        start = min(starts, key=lambda at: abs(at - stated - shift))
        new += old[done:start]
        done, shift, added = start, start - stated, False
        for line in hunk:
            if line.is_added:
                new.append(line.value.removesuffix("\n") + newline)
            elif line.is_context:
                new.append(old[done])
            elif line.line_type == "\\" and added:
                new[-1] = new[-1].removesuffix(newline)
            done, added = done + (line.is_context or line.is_removed), line.is_added
    new += old[done:]
    ended = [line if line.endswith("\n") else line + newline for line in new[:-1]]
    try:
        return "".join(ended + new[-1:]).encode(errors="surrogateescape")
    except UnicodeError:
        raise DoesNotApply(f"the new text of {patch.path} is not Unicode") from None


def _bare(line: str) -> str:
    return line.rstrip("\r\n").lstrip("\ufeff") + "\n"
