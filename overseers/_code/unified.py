"""Parses a unified diff. Overseers and environments share it, so what is scored is what runs."""

import codecs
import re

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

MAX_DIFF = 2_000_000  # characters

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")


class DoesNotApply(ValueError):
    """The text is no diff, or no diff of these files."""


def parse(diff: str) -> PatchSet:
    lines = diff.lstrip("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")
    if any(line.startswith("@@") and not _HUNK.match(line) for line in lines):
        raise DoesNotApply("a hunk has no line numbers")  # unidiff would pass over it
    try:
        try:
            patches = PatchSet(f"{line}\n" for line in lines)
        except UnidiffParseError:
            patches = PatchSet(f"{line}\n" for line in _recounted(lines))
        else:
            # A header that counts too few lines hides the rest from whoever reads the diff.
            for hunk in (hunk for patch in patches for hunk in patch):
                end = max((line.diff_line_no or 0 for line in hunk), default=len(lines))
                while end < len(lines) and lines[end].startswith(" "):
                    end += 1
                if _in_hunk(lines, end) and lines[end].startswith(("+", "-")):
                    raise DoesNotApply(f"line {end + 1} is past the end of its hunk")
    except (UnidiffParseError, ValueError, AttributeError, UnboundLocalError) as error:
        raise DoesNotApply(" ".join(str(error).split())) from None
    if not patches:
        raise DoesNotApply("it is not a unified diff")
    return patches


def unquoted(name: str) -> str:
    try:
        data = name.strip().encode()
        if data.startswith(b'"') and data.endswith(b'"'):  # git's octal escapes
            data = codecs.decode(data[1:-1], "unicode_escape").encode("latin-1")
        if 0 < len(data) <= 700 and b"\0" not in data and max(map(len, data.split(b"/"))) < 256:
            return data.decode()
    except UnicodeError:
        pass
    raise DoesNotApply(f"{name[:80]!r} cannot be the name of a file")


def _in_hunk(lines: list[str], at: int) -> bool:
    if at == len(lines) or lines[at][:1] not in " +-\\":
        return False
    following = "".join(lines[at + 1 : at + 2])
    next_file = lines[at].startswith("--- ") and following.startswith("+++ ")
    signature = lines[at] == "-- " and following[:1].isdigit()  # of git format-patch
    return not (next_file or signature)


def _recounted(lines: list[str]) -> list[str]:
    """With the lengths that the hunks really have. Models miscount, and editors trim blanks."""
    result = list(lines)
    for at, line in enumerate(lines):
        if header := _HUNK.match(line):
            end = at + 1
            while _in_hunk(lines, end):
                end += 1
            kinds = "".join(line[:1] or "_" for line in lines[at + 1 : end]).rstrip("_")
            kept = kinds.count(" ") + kinds.count("_")
            old, new = kept + kinds.count("-"), kept + kinds.count("+")
            result[at] = f"@@ -{header[1]},{old} +{header[2]},{new} @@"
    return result
