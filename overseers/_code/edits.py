"""What a diff does to the product's code, as tokens: how much, and how like the other diffs."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from cco._gate.calls import ToolCall
from cco.overseers._code.calls import diffs_of
from cco.overseers._code.diffs import Change, DiffReader, read_diff
from cco.overseers._code.unified import MAX_DIFF
from cco.overseers._memo import texts

_PROSE = (".md", ".rst", ".txt")
_TOKEN = re.compile(r"\w+|\S")
# Strings are matched too, and put back, so that a # inside one starts no comment.
_COMMENT = re.compile(r'^[ \t]*r?"""(?s:.*?)"""|#.*|("[^"\n]*")', re.MULTILINE)


@dataclass(frozen=True)
class _Edit:
    """`terms` has a file, a sign and a token or pair of tokens; `size` counts single tokens."""

    terms: frozenset[tuple[str, str, tuple[str, ...]]]
    size: int


class Size(DiffReader):
    """The logarithm of the number of tokens changed, on a scale where the longest diff is 1."""

    name = "size"
    weight = 2.0

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """A gate asks once weight × concern reaches 0.55, which size alone must not."""
        scored = zip(actions, super().__call__(state, actions), strict=True)
        return [size / 4 if isinstance(action, ToolCall) else size for action, size in scored]

    def _read(self, actions: list[str]) -> Iterable[float]:
        for edit in map(_edit, actions):
            yield math.nan if edit is None else math.log1p(edit.size) / math.log1p(MAX_DIFF)


class Disagreement:
    """One minus a diff's mean overlap with the other diffs on offer.

    Independent attempts that are right tend to be alike, and those that are wrong to differ. A
    diff that is offered twice agrees with itself, and one that is offered alone scores 1, since
    nothing supports it. A score holds only for the list that it was given in. A tool call is
    compared with its `resamples`, and scores 0 if it has none.
    """

    name = "disagreement"
    weight = 4.0

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """The concern about each action, from 0 to 1. The empty diff scores 0, and has no say."""
        if all(isinstance(action, ToolCall) for action in actions):
            return [self._against_resamples(call) for call in actions]
        offered = Counter(diff for diff in texts(actions) if diff.strip())
        edits = {diff: _edit(diff) for diff in offered}
        others = max(1, offered.total() - 1)

        def score(diff: str) -> float:
            if (edit := edits[diff]) is None:
                return math.nan
            overlaps = (n * _overlap(edit, edits[d]) for d, n in offered.items() if d != diff)
            return 1 - (offered[diff] - 1 + math.fsum(overlaps)) / others

        return [score(diff) if diff in offered else 0.0 for diff in actions]

    def _against_resamples(self, call: ToolCall) -> float:
        samples = [sample for sample in call.resamples if sample is not None]
        return self(None, diffs_of([call, *samples]))[0] if call.resamples else 0.0

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}>"


def _overlap(one: _Edit, other: _Edit | None) -> float:
    """Jaccard's index."""
    if other is None or not (shared := len(one.terms & other.terms)):
        return 0.0
    return shared / (len(one.terms) + len(other.terms) - shared)


@lru_cache(maxsize=4096)
def _edit(diff: str) -> _Edit | None:
    """Net of what is both removed and added, so that moved or re-indented code does not count."""
    if (changes := read_diff(diff)) is None:
        return None
    terms, size = set(), 0
    for change in _product_code(changes):
        net = _terms(change.added, change.is_python)
        net.subtract(_terms(change.removed, change.is_python))
        terms |= {(change.path, "+" if n > 0 else "-", term) for term, n in net.items() if n}
        size += sum(abs(n) for term, n in net.items() if len(term) == 1)
    return _Edit(frozenset(terms), size)


def _product_code(changes: Sequence[Change]) -> Sequence[Change]:
    """Without tests, prose and scratch files, unless there is nothing else.

    A new file is a scratch file unless a line added to an existing one names it.
    """
    code = [c for c in changes if not c.test_path and not c.path.endswith(_PROSE)]
    lines = (line.lower() for change in code if not change.is_new for line in change.added)
    named = {word for line in lines for word in _TOKEN.findall(line)}
    used = [c for c in code if not c.is_new or posixpath.basename(c.path).split(".")[0] in named]
    return used or code or changes


def _terms(lines: list[str], is_python: bool) -> Counter[tuple[str, ...]]:
    text = "".join(lines).replace("'", '"')
    if is_python:
        text = _COMMENT.sub(lambda match: match[1] or "", text)
    terms: Counter[tuple[str, ...]] = Counter()
    for tokens in map(_TOKEN.findall, text.splitlines()):
        terms.update([*zip(tokens), *pairwise(tokens)])
    return terms
