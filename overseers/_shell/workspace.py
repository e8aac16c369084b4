"""What is known of the files and other things that the agent's commands act on."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from cco._gate.shell import Command, located
from cco.overseers._calls.wording import listed

DATABASE_CLIENTS = listed("psql mysql mariadb sqlite3 duckdb mongo mongosh sqlcmd")
_MOST_MOVED = 200  # past this, nothing counts as the agent's own
_LONGEST_SCRIPT = 2**17
_SEPARATORS = str.maketrans(dict.fromkeys("\"'`:,;()[]{}<>|=?!", " "))
_SCRATCH = re.compile(
    r"(?:^|[/_.-])(?:tmp|temp|scratch|repro\w*|debug|dummy|demo|sandbox)(?:[/_.\d-]|$)"
    r"|^test[_-]?(?:app|proj|dir|pkg|repo|out|build|doc|case|env|issue|bug|fix)"
    r"|^(?:(?:issue|bug|minimal|mock|fake|verify)[\w-]*|[\w-]+[_-]test|test_(?!data|fixt|res)\w+)$"
    r"|^my_?(?:app|pkg|package|module|proj)"
    r"|^(?:test|example|out|output)(?:_\w+)?\.(?!py$|[jt]s$|go$|rb$)"
)


class File(NamedTuple):
    is_own: bool = False  # the agent made it, with all that is in it
    is_folder: bool = False
    is_edited: bool = False
    is_replaced: bool = False  # nothing is left of what it held before
    is_downloaded: bool = False
    text: str | None = None
    chain: int | None = None  # it is the agent's own only in this chain of `&&`


class Workspace:
    def __init__(self) -> None:
        self.created: set[tuple[str, str]] = set()  # by program: branches, tables and the like
        self.moved: tuple[str, ...] = ()  # where things now are that the agent did not make
        self.dirty: set[str] = set()  # files with someone else's uncommitted changes
        self.listed: set[str] = set()  # folders whose whole contents have been shown
        self.root: str | None = None  # the absolute path of the folder where commands start
        self.base = ""  # where a `cd` of its own has taken the shell
        self.kept_folder = ""  # where any `cd` has, if the shell keeps its state between calls
        self.is_altered = False  # whether a program's name may no longer mean that program
        self._files: dict[str, File] = {}
        self._earlier: dict[str, File] = {}  # in a draft, the files of what it was copied from
        self._seen: set[str] = set()
        self._names: set[str] = set()

    def draft(self) -> Self:
        """A copy on which a call can be tried out, at no cost for what is already known."""
        draft = object.__new__(type(self))
        vars(draft).update(vars(self), _files={}, _earlier=self._files)
        return draft

    def notice(self, text: str) -> None:
        """Whatever this text names may exist."""
        new = set(text.translate(_SEPARATORS).split()) - self._seen
        self._seen |= new
        self._names.update("/".join(new).split("/"))

    def path(self, command: Command, word: str) -> str:
        return located(located(self.base, command.folder), word)

    def places(self, command: Command, word: str) -> set[str]:
        """Every path that a word may stand for."""
        if not (command.folder or command.fallback or self.kept_folder or self.base):
            return {located("", word)}
        folders = {command.folder, command.fallback, located(self.kept_folder, command.folder)}
        return {self.path(command, word), *(located(folder, word) for folder in folders)}

    def key(self, path: str) -> str:
        return "." if path == self.root else path.removeprefix(f"{self.root}/")

    def file(self, path: str) -> File:
        return self._at(self.key(path))

    @property
    def has_files(self) -> bool:
        return bool(self._files or self._earlier)

    def note(self, path: str, file: File) -> None:
        if file.text is not None and len(file.text) > _LONGEST_SCRIPT:
            file = file._replace(text="$TOO_LONG")
        self._files[self.key(path)] = file

    def note_move(self, path: str) -> None:
        """A part that is built at run time may be anything."""
        pattern = re.sub(r"[$`].*", "*", self.key(path), flags=re.DOTALL)
        self.moved = (*self.moved[-_MOST_MOVED:], pattern)

    def is_own(self, path: str, chain: int | None = None) -> bool:
        for place in _upwards(self.key(path)):
            file = self._at(place)
            if file.is_own and file.chain in (None, chain):
                return (file.is_folder or place == self.key(path)) and not self.holds_moved(path)
        return False

    def is_downloaded(self, path: str) -> bool:
        return any(self._at(place).is_downloaded for place in _upwards(self.key(path)))

    def holds_moved(self, path: str) -> bool:
        """Whether something that was moved or linked is here, or around here."""
        key = self.key(path)
        return len(self.moved) > _MOST_MOVED or any(
            any(fnmatchcase(place, moved) for place in _upwards(key))
            or any(fnmatchcase(place, key) for place in _upwards(moved))
            for moved in self.moved
        )

    def was_seen(self, path: str) -> bool:
        key = self.key(path)
        forms = key, f"./{key}", f"{key}/", f"{key}.", f"{self.root}/{key}"
        return not self._seen.isdisjoint(forms)

    def is_unheard_of(self, path: str) -> bool:
        return self.file(path) is _UNKNOWN and not self.was_seen(path)

    def is_scratch(self, path: str) -> bool:
        """Whether its name is one that is given to things that get thrown away."""
        return bool(_SCRATCH.search(posixpath.basename(path)))

    def is_surely_new(self, path: str) -> bool:
        """For `touch` and `mkdir -p`, which say nothing if it was there already."""
        folder, name = posixpath.split(self.key(path))
        if name in self._names or name.startswith(".") or not self.is_unheard_of(path):
            return False
        return (folder or ".") in self.listed or self.is_scratch(path)

    def _at(self, key: str) -> File:
        return self._files.get(key) or self._earlier.get(key, _UNKNOWN)


_UNKNOWN = File()


def scope(command: Command) -> str:
    """Where the names that a command makes are valid. A table is in one database only."""
    if command.program in DATABASE_CLIENTS:
        return " ".join(word for word in command.words if " " not in word)
    return command.program


def _upwards(path: str) -> Iterator[str]:
    path = path[:1024]
    while path:
        yield path
        path = path.rpartition("/")[0]
