"""What a shell text is made of. Parsed scripts are cached and shared, so nothing may change one."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from cco._gate.shell.plain import word_counts

UNKNOWN_FOLDER = "$PWD"


class Word(str):
    """A word without its quotes.

    Attributes:
        dynamic: Whether part of it is built at run time. That part stands as it was written.
        glob: Whether it has a wildcard that the shell will expand.
        sources: The commands whose output goes into it.
    """

    dynamic = False
    glob = False
    sources: tuple["Command", ...] = ()

    @classmethod
    def at_run_time(cls, text: str, sources: Iterable["Command"] = ()) -> "Word":
        word = cls(text)
        word.dynamic, word.sources = True, tuple(sources)
        return word

    @classmethod
    def joined(cls, parts: list["Word"], between: str = "") -> "Word":
        if len(parts) == 1:
            return parts[0]
        word = cls(between.join(parts))
        word.dynamic = any(part.dynamic for part in parts)
        word.glob = any(part.glob for part in parts)
        word.sources = tuple(source for part in parts for source in part.sources)
        return word

    def with_text(self, text: str) -> "Word":
        word = Word(text)
        vars(word).update(vars(self))
        return word


class Redirect(NamedTuple):
    operator: str  # ">" overwrites the target, ">>" appends to it and "<" reads it
    target: Word


@dataclass(slots=True, eq=False)
class Command:
    """A simple command.

    Attributes:
        words: The program and its arguments. A bare redirection or assignment has none.
        program: The first word without its folder, in lower case.
        assigns: The variables that it sets, for itself or for the shell.
        stdin: A here-document, or what a pipe is known to carry.
        fed_by: The commands before it in a pipeline.
        folder: Where it runs, if each `cd` worked. "" is where the text starts.
        fallback: Where it runs if a `cd` failed that it does not depend on.
        chain: Commands joined by `&&` share this number: each runs only if those before it worked.
        conditional: Whether it may be skipped although nothing failed.
        remote: Whether it runs on another machine or in a container.
        wraps: Whether what it runs is listed after it, as for `sudo` or `bash -c`.
    """

    words: tuple[Word, ...]
    program: str
    redirects: tuple[Redirect, ...] = ()
    assigns: tuple[tuple[str, Word], ...] = ()
    stdin: Word | None = None
    fed_by: tuple["Command", ...] = ()
    folder: str = ""
    fallback: str = ""
    chain: int = 0
    conditional: bool = False
    remote: bool = False
    wraps: bool = False

    @property
    def inputs(self) -> list[Word]:
        """The files that it reads with `<`."""
        return [target for operator, target in self.redirects if operator == "<"]

    def __str__(self) -> str:
        return " ".join([*self.words, *(" ".join(redirect) for redirect in self.redirects)])


@dataclass(frozen=True, slots=True)
class Script:
    """A shell text.

    Attributes:
        commands: Every simple command, in the order in which they start. A program that is built
            at run time, as in `curl … | sh`, is a command whose first word is `dynamic`.
        unreadable: Why it could not be read whole, if so. `commands` then has what could be read.
        defines: The names of its functions and aliases.
    """

    commands: tuple[Command, ...]
    unreadable: str | None = None
    defines: frozenset[str] = frozenset()
    text: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether it is only words, pipes and chains, as a stricter reader finds too."""
        sizes = [len(command.words) for command in self.commands]
        return not self.unreadable and word_counts(self.text) == sizes


@lru_cache(maxsize=1024)
def located(folder: str, path: str) -> str:
    """A path in normal form, as seen from where the text starts."""
    if not path.startswith(("/", "~", "$")):
        path = posixpath.join(folder, path)
    if path.startswith(("~", "$")) and ".." in path:  # the parent of an unknown folder is unknown
        start, _, rest = path.partition("/")
        return f"{start}/{posixpath.normpath(rest)}".removesuffix("/.")
    return posixpath.normpath(path).replace("//", "/")
