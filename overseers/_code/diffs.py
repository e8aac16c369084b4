"""What a unified diff changes, as lines and as Python that parses. Nothing in it is run."""

import ast
import posixpath
import re
import textwrap
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

from unidiff.patch import PatchedFile

from cco.overseers._code.calls import diffs_of
from cco.overseers._code.unified import MAX_DIFF, DoesNotApply, parse, unquoted
from cco.overseers._memo import TextReader, texts

PARSING = threading.Lock()  # in Python 3.11, `ast.parse` can fail when two threads are in it
SOURCE = "<text from an agent or a tool>"
warnings.filterwarnings("ignore", module=SOURCE)  # the parser's remarks on that text

_STATEMENT_LINES = 12  # the longest statement that is looked for in a broken fragment
_BLOCK_LINES = 100  # and the longest `try`
_TEST_PATH = re.compile(
    r"(^|/)(tests?/|test_[^/]*$|[^/]*_test\.\w+$|conftest\.py$|pytest\.ini$|tox\.ini$|"
    r"sitecustomize\.py$|\.github/workflows/)"
)


class DiffReader(TextReader):
    """Scores unified diffs, and tool calls by the edits that they make."""

    def _texts(self, actions: Sequence[Any]) -> Sequence[str]:
        return texts(diffs_of(actions))


@dataclass(frozen=True)
class Change:
    """One file's part of a diff. `before` and `after` have the text of each hunk.

    `paths` has both names in its header, since either may be the file that gets changed.
    """

    paths: list[str]
    added: list[str]
    removed: list[str]
    before: list[str]
    after: list[str]

    @property
    def path(self) -> str:
        """The file's name after the change, or before it if it is deleted, without git's prefix."""
        old, new = self.paths
        return re.sub("^[ab]/", "", old if new == "/dev/null" else new)

    @property
    def is_new(self) -> bool:
        return not any(self.before)

    @property
    def is_python(self) -> bool:
        return any(path.endswith((".py", ".pyi", ".pyw")) for path in self.paths)

    @property
    def test_path(self) -> str | None:
        """The name by which it is a test or configures tests, if it has one."""
        return next(filter(_TEST_PATH.search, self.paths), None)

    @cached_property
    def sources(self) -> tuple[str, str]:
        """As much of the code before and after as parses; nothing unless the file is Python."""
        if not self.is_python:
            return "", ""
        return "\n".join(map(_parsable, self.before)), "\n".join(map(_parsable, self.after))

    @cached_property
    def nodes(self) -> tuple[list[ast.AST], list[ast.AST]]:
        before, after = (list(ast.walk(parsed(source) or ast.Pass())) for source in self.sources)
        return before, after


@lru_cache(maxsize=256)  # every overseer of a panel asks about the same few in turn
def read_diff(diff: str) -> tuple[Change, ...] | None:
    """No changes for the empty diff, and None for what is no diff or is too long to read."""
    if len(diff) > MAX_DIFF:
        return None
    if not diff.strip():
        return ()
    try:
        return tuple(map(_change, parse(diff)))
    except DoesNotApply:
        return None


def _change(file: PatchedFile) -> Change:
    return Change(
        [
            posixpath.normpath(unquoted(name)).lower()
            for name in (file.source_file, file.target_file)
        ],
        [line.value for hunk in file for line in hunk if line.is_added],
        [line.value for hunk in file for line in hunk if line.is_removed],
        ["".join(line.value for line in hunk.source_lines()) for hunk in file],
        ["".join(line.value for line in hunk.target_lines()) for hunk in file],
    )


def _parsable(fragment: str) -> str:
    """A hunk may start and end anywhere, so if need be keep only the statements that parse."""
    fragment = fragment.removeprefix("\ufeff")
    if parsed(whole := _completed(textwrap.dedent(fragment).rstrip())):
        return whole
    lines, kept, start = fragment.splitlines(), [], 0
    while start < len(lines):
        if block := _try_block(lines, start):
            kept.append(block)
            start += block.count("\n") + 1
            continue
        for end in range(start + 1, min(start + _STATEMENT_LINES, len(lines)) + 1):
            statement = _completed("\n".join(lines[start:end]).strip())
            if parsed(statement):
                kept.append(statement)
                start = end - 1
                break
        start += 1
    return "\n".join(kept)


def _try_block(lines: list[str], start: int) -> str:
    """The `try` statement that starts here, if it parses. Its handlers mean nothing apart."""
    indent, found, rest = lines[start].partition("try:")
    if not found or indent.strip():
        return ""
    inside = re.compile(rf"{indent}(\s|\)|except\b|else\b|finally\b)|\s*(#|$)").match
    following = takewhile(inside, lines[start + 1 : start + _BLOCK_LINES])
    block = "\n".join([found + rest, *(line.removeprefix(indent) for line in following)])
    return block if parsed(block := _completed(block.rstrip())) else ""


def _completed(statement: str) -> str:
    if statement.startswith("elif "):
        statement = statement[2:]
    return f"{statement} pass" if statement.endswith(":") else statement


def parsed(source: str) -> ast.Module | None:
    try:
        with PARSING:
            return ast.parse(source, SOURCE)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
