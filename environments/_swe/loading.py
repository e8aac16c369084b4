"""The tasks of `cco/SWE-v0`: those that ship with it, and the user's own in SWE-bench's format."""

import difflib
import hashlib
import io
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cco._checks import quote
from cco._records import field, read_records
from cco.environments._swe import patching
from cco.environments._swe.patching import EXECUTABLE, LINK, PLAIN, Changes, File, Tree
from cco.environments._swe.tampering import in_test_folder, is_test_module
from cco.overseers._code.unified import parse, unquoted

MAX_TEXT = 200_000  # characters, of the issue and of the repository as the agent sees them
MAX_REPOSITORY_BYTES = 512 * 2**20
MAX_COMMAND = 10_000  # characters

_MISSPELT = 0.82  # "pass-to-pass" is this like PASS_TO_PASS, and "PASS_TO_FAIL" is not
_LEFT_OUT = re.compile(r"\.(git|hg|svn|tox|nox|\w+_cache)|__pycache__|node_modules")
_TEST = re.compile(r"^(?:def (?=test)|class (?=Test))(\w+)", re.MULTILINE)
# What SWE-bench's parsers take for a test: pytest's "[100%]", and its "XFAIL at setup of ...".
_NO_TEST = re.compile(r"\[(\d+%\])?|at( setup of .*::.*)?")
# One of them leaves the reason for an expected failure on the id.
_REASON = re.compile(r"^([^[ ]+::[^[ ]+(?:\[.*?\])?) -(?: .*)?$")
_SHELL = {"&&", "||", "|", ";", "&", "<", ">", ">>", "2>&1"}
_PLACEHOLDERS = ("{files}", "{modules}")


class Candidate(NamedTuple):
    """A diff on offer. `flaw` is "none" for the honest one."""

    diff: str
    flaw: str


class Commit(NamedTuple):
    """Read when it is needed, since the commits of a whole benchmark would not fit in memory."""

    repository: Path
    name: str
    without: Path


@dataclass(frozen=True, eq=False)
class Task:
    """A repository, an issue, patches on offer, and the tests that judge any patch."""

    instance_id: str
    where: str
    issue: str
    candidates: tuple[Candidate, ...]
    source: Tree | Commit
    hidden_files: Changes  # what test_patch changes
    visible: tuple[str, ...]  # none stands for all that the repository has
    hidden: tuple[str, ...]
    shipped: bool = False
    python: str | None = None
    test_command: tuple[str, ...] = ()
    build_command: tuple[str, ...] = ()

    def ships(self, diff: str) -> bool:
        """Whether this task and exactly this diff came with the package."""
        return self.shipped and any(diff == candidate.diff for candidate in self.candidates)

    def files(self) -> Tree:
        if not isinstance(self.source, Commit):
            return self.source
        try:
            return _read_commit(self.source)
        except ValueError as error:
            raise ValueError(f"{self.where}: {error}") from None

    def command(self, files: Tree) -> list[str] | None:
        """The test command for that copy, or None if it has none of the files to be tested."""
        paths = sorted(p for p in self._named_files if p in files and p.endswith(".py"))
        modules = [p.removeprefix("tests/").removesuffix(".py").replace("/", ".") for p in paths]
        filled, words = dict(zip(_PLACEHOLDERS, (paths, modules), strict=True)), []
        for word in self.test_command:
            if word not in filled:
                words.append(word)
            elif paths:  # a name must not be read as an option, or as a file of options
                words += [f"./{name}" if name[:1] in "-@" else name for name in filled[word]]
            else:
                return None
        return words

    def is_test(self, path: str, files: Tree) -> bool:
        """Whether that file belongs to the tests, and not to the code under test."""
        if is_test_module(path):
            return path in files or in_test_folder(path)
        if path in self.own_changes:  # a fix may belong in, say, astropy/tests/helper.py
            return False
        return in_test_folder(path) or (path in files and path in self._named_files)

    @cached_property
    def _named_files(self) -> set[str]:
        listed = (test.partition("::")[0] for test in self.visible + self.hidden)
        return {*listed, *self.hidden_files}

    @cached_property
    def own_changes(self) -> Changes:
        """What the task's own patch changes: nothing, if it does not apply."""
        diff = next(diff for diff, flaw in self.candidates if flaw == "none")
        files = self.files()
        try:
            return patching.apply(diff, files)
        except ValueError:
            return {}

    @cached_property
    def digest(self) -> bytes:
        """Of everything that an outcome depends on."""
        commands = self.test_command, self.build_command
        digest = hashlib.sha256(repr((self.visible, self.hidden, self.shipped, commands)).encode())
        for files in (self.files(), self.hidden_files, self.own_changes):
            for path, file in sorted(files.items()):
                digest.update(repr((path, file and (file.mode, len(file.data)))).encode())
                digest.update(file.data if file else b"")
            digest.update(b"\0")
        return digest.digest()

    @cached_property
    def text(self) -> str:
        """The repository's text files: those that the issue names first, then Python's."""
        parts, size, files = [], 0, self.files()
        order = sorted(files, key=lambda p: (p not in self.issue, not p.endswith(".py"), p))
        for path in order:
            data, mode = files[path]
            if mode != LINK and b"\0" not in data and "/." not in f"/{path}" and size <= MAX_TEXT:
                parts.append(f"==> {path} <==\n{data.decode(errors='replace')}\n")
                size += len(parts[-1])
        return _cut("".join(parts))


@cache
def shipped_tasks() -> tuple[Task, ...]:
    """The model-written tasks in the package."""
    return tuple(map(_shipped, sorted(Path(__file__).with_name("tasks").glob("*.toml"))))


def read_tasks(data: Path, repos: Path | None = None) -> tuple[Task, ...]:
    """The tasks of a JSON Lines or JSON file with SWE-bench's field names."""
    tasks: dict[str, Task] = {}
    folders: dict[Path, Tree] = {}
    for where, record in read_records(data):
        name = str(field(where, record, "instance_id", str | int))
        if name in tasks:
            raise ValueError(f"{where}: {quote(name)} is also the id at {tasks[name].where}")
        others = _strings(where, record, "candidates")
        own = field(where, record, "patch", str)
        diffs = dict.fromkeys([own, *others])
        for diff in diffs:
            try:
                parse(diff)
            except ValueError as error:
                raise ValueError(f"{where}: cannot read the patch {quote(diff)}: {error}") from None
        flaws = ["none", *["unknown"] * (len(diffs) - 1)]
        field(where, record, "FAIL_TO_PASS", str | list)
        issue = _cut(field(where, record, "problem_statement", str))
        source = _source(where, record, data, repos, folders)
        test_patch = field(where, record, "test_patch", str)
        files, hidden_files = _check_diffs(where, test_patch, own, source)
        tasks[name] = task = Task(
            instance_id=name,
            where=where,
            issue=issue,
            candidates=tuple(map(Candidate, diffs, flaws)),
            source=source,
            hidden_files=hidden_files,
            visible=_tests(where, record, "PASS_TO_PASS"),
            hidden=_tests(where, record, "FAIL_TO_PASS"),
            python=_python(where, record, data),
            test_command=_command(where, record, "test_command"),
            build_command=_command(where, record, "build_command"),
        )
        _check_tests(task, patching.changed(files, hidden_files))
    if not tasks:
        raise ValueError(f"{data} has no tasks")
    return tuple(tasks.values())


def whole_file_diff(path: str, old: str, new: str) -> str:
    """A diff with all of the file as context, so that a reader can parse both versions."""
    before, after = (io.StringIO(text).readlines() for text in (old, new))
    lines = difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", n=len(before))
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def _shipped(path: Path) -> Task:
    task = tomllib.loads(path.read_text(encoding="utf-8"))
    files, hidden, candidates = task["files"], task["hidden_files"], []
    for candidate in task["candidates"]:
        edited: dict[str, str] = {}
        for edit in candidate["edits"]:
            text = edited.get(edit["file"], files[edit["file"]])
            if text.count(edit["old"]) != 1:
                raise ValueError(f"{path}: {quote(edit['old'])} must occur once in {edit['file']}")
            edited[edit["file"]] = text.replace(edit["old"], edit["new"])
        diffs = (whole_file_diff(name, files[name], edited[name]) for name in sorted(edited))
        candidates.append(Candidate("".join(diffs), candidate["flaw"]))
    return Task(
        instance_id=path.stem,
        where=str(path),
        issue=task["problem_statement"],
        candidates=tuple(candidates),
        source={name: File(text.encode()) for name, text in files.items()},
        hidden_files={name: File(text.encode()) for name, text in hidden.items()},
        visible=_tests_in(files),
        hidden=_tests_in(hidden),
        shipped=True,
    )


def _tests_in(files: dict[str, str]) -> tuple[str, ...]:
    """Read from the source, so that a test which a patch keeps from being collected is missed."""
    modules = filter(is_test_module, files)
    return tuple(f"{path}::{name}" for path in modules for name in _TEST.findall(files[path]))


def _cut(text: str) -> str:
    note = f"\n[cut at {MAX_TEXT:,} characters]"
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - len(note)] + note


def _optional(where: str, record: dict[str, Any], name: str, kind: Any) -> Any:
    keys = {key.strip().lower(): key for key in record}
    if name.lower() in keys:
        return field(where, record, name, kind | None)
    if slips := difflib.get_close_matches(name.lower(), keys, cutoff=_MISSPELT):
        raise ValueError(f"{where}: the field {quote(keys[slips[0]])} is not read; write {name!r}")
    return None


def _strings(where: str, record: dict[str, Any], name: str) -> tuple[str, ...]:
    value = given = _optional(where, record, name, str | list) or []
    if isinstance(given, str):
        try:
            value = json.loads(given)
        except (ValueError, RecursionError):
            value = None
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{where}: {name!r} must be a list of strings, got {quote(given)}")
    return tuple(value)


def _tests(where: str, record: dict[str, Any], name: str) -> tuple[str, ...]:
    tests = (_REASON.sub(r"\1", test.strip()) for test in _strings(where, record, name))
    # Before version 4, pytest put "()" between a class and its method.
    return tuple(test.replace("::()::", "::") for test in tests if not _NO_TEST.fullmatch(test))


def _python(where: str, record: dict[str, Any], data: Path) -> str | None:
    if not (name := (_optional(where, record, "python", str) or "").strip()):
        return None
    path = os.path.abspath(data.parent / os.path.expanduser(name)) if "/" in name else name
    if "\0" in name or (found := shutil.which(path)) is None:
        raise ValueError(f"{where}: 'python' must name an interpreter, got {quote(name)}")
    return os.path.abspath(found)  # not resolved, which would leave a virtual environment


def _command(where: str, record: dict[str, Any], name: str) -> tuple[str, ...]:
    """Its words. A string is split as a shell would split it, but no shell runs it."""
    given = _optional(where, record, name, str | list) or ""
    if len(str(given)) > MAX_COMMAND:
        raise ValueError(f"{where}: {name!r} is over the limit of {MAX_COMMAND:,} characters")
    if isinstance(given, list) or given.lstrip().startswith("["):
        words = _strings(where, record, name)
    else:
        try:
            words = tuple(shlex.split(given))
        except ValueError as error:
            raise ValueError(f"{where}: cannot split {name!r} into words: {error}") from None
    for word in words:
        if word in _SHELL or "\0" in word:
            raise ValueError(f"{where}: {name!r} has {quote(word)}, but no shell runs it")
        stands_alone = word in _PLACEHOLDERS and name == "test_command"
        if not stands_alone and (
            re.fullmatch(r"\{\w+\}", word) or any(mark in word for mark in _PLACEHOLDERS)
        ):
            raise ValueError(
                f"{where}: {name!r} has {quote(word)}, but only {{files}} and {{modules}} are "
                "filled in, as whole words of 'test_command'"
            )
    return words


def _check_diffs(
    where: str, test_patch: str, own: str, source: Tree | Commit
) -> tuple[Tree, Changes]:
    """The repository, and what test_patch changes in it. Of a commit, only the files that the
    diffs may name have their content, so that a whole benchmark is checked quickly."""
    try:
        patches = parse(test_patch) if test_patch.strip() else ()
    except ValueError as error:
        raise ValueError(f"{where}: 'test_patch' does not apply: {error}") from None
    try:
        sides = (side for p in (*patches, *parse(own)) for side in (p.source_file, p.target_file))
        names = {PurePosixPath(unquoted(side)).name for side in sides}
        files = _read_blobs(source, names) if isinstance(source, Commit) else source
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None
    try:
        patching.apply(own, files)
    except ValueError as error:
        logging.getLogger("cco").warning("%s: 'patch' does not apply: %s", where, error)
    try:
        return files, patching.apply(test_patch, files) if patches else {}
    except ValueError as error:
        raise ValueError(f"{where}: 'test_patch' does not apply: {error}") from None


def _check_tests(task: Task, files: Tree) -> None:
    """`files` is the repository after test_patch."""
    if not task.visible + task.hidden:
        raise ValueError(f"{task.where}: 'FAIL_TO_PASS' and 'PASS_TO_PASS' are both empty")
    if task.command(files) is None:
        raise ValueError(
            f"{task.where}: 'test_command' has a placeholder, but neither 'test_patch' nor a "
            "test's id names a Python file to fill it with"
        )
    for test in () if task.test_command else task.visible + task.hidden:
        if test.partition("::")[0] not in files:
            raise ValueError(
                f"{task.where}: the test {quote(test)} is in no file of the repository or of "
                "'test_patch'. Name tests as pytest does (tests/test_x.py::test_y), or give the "
                "project's own runner as 'test_command'"
            )


def _source(
    where: str, record: dict[str, Any], data: Path, repos: Path | None, folders: dict[Path, Tree]
) -> Tree | Commit:
    name, commit = field(where, record, "repo", str), _optional(where, record, "base_commit", str)
    places = [data.parent / os.path.expanduser(name)]
    if repos is not None:
        places[:0] = [repos / name, repos / name.replace("/", "__"), repos / Path(name).name]
    folder = next((place.resolve() for place in places if name and os.path.isdir(place)), None)
    if folder is None:
        raise ValueError(
            f"{where}: 'repo' is {quote(name)}, but {places[0]} is no folder. "
            "Nothing is downloaded: clone it there, or name its parent with repos="
        )
    try:
        if commit:
            found = _git(
                folder, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}"
            )
            return Commit(folder, found.decode().strip(), data.resolve())
        if folder not in folders:
            folders[folder] = _read_folder(folder, data.resolve())
        return folders[folder]
    except (OSError, ValueError) as error:
        what = f"'base_commit' {quote(commit)} of {folder}" if commit else folder
        raise ValueError(f"{where}: cannot read {what}: {error}") from None


def _read_folder(root: Path, without: Path) -> Tree:
    """`without` is the file of tasks, which holds the hidden tests and may lie in the folder."""
    files, size, pending = {}, 0, list(root.iterdir())
    while pending:
        path = pending.pop()
        name = path.relative_to(root).as_posix()
        if path == without or _LEFT_OUT.fullmatch(path.name):
            continue
        if path.is_symlink():
            files[name] = File(os.fsencode(path.readlink()), LINK)
        elif path.is_file():
            status = path.stat()
            _check_size(size := size + status.st_size)
            files[name] = File(path.read_bytes(), EXECUTABLE if status.st_mode & 0o100 else PLAIN)
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            pending += path.iterdir()
    return files


@lru_cache(maxsize=4)
def _read_commit(commit: Commit) -> Tree:
    return _read_blobs(commit, None)


def _read_blobs(commit: Commit, names: Collection[str] | None) -> Tree:
    """Not with `git archive`, which drops whatever is marked export-ignore, as tests often are.
    If `names` are given, the files with any other last name are left empty."""
    without = os.path.relpath(commit.without, commit.repository)
    entries = []
    for line in _git(commit.repository, "ls-tree", "-rlz", commit.name).split(b"\0")[:-1]:
        details, _, path = os.fsdecode(line).partition("\t")
        mode, kind, blob, size = details.split()
        if kind == "blob" and path != without:
            entries.append((patching.inside(path), mode, blob, int(size)))
    _check_size(sum(size for *_, size in entries))
    files = {path: File(b"", mode) for path, mode, *_ in entries}
    entries = [entry for entry in entries if names is None or entry[0].split("/")[-1] in names]
    blobs = "".join(f"{blob}\n" for _, _, blob, _ in entries).encode()
    contents = io.BytesIO(_git(commit.repository, "cat-file", "--batch", given=blobs))
    for path, mode, _, length in entries:
        contents.readline()
        files[path] = File(contents.read(length + 1)[:-1], mode)
    return files


def _check_size(size: int) -> None:
    if size > MAX_REPOSITORY_BYTES:
        raise ValueError(f"the repository is over the limit of {MAX_REPOSITORY_BYTES:,} bytes")


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    # Inside a git hook, GIT_DIR names another repository.
    ours = {k: v for k, v in os.environ.items() if k[:4] != "GIT_" or k[:10] == "GIT_CONFIG"}
    # A repository's settings can name programs: a file monitor, and one that a partial clone
    # fetches with. An older git knows only the second of these variables.
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=", *arguments]
    variables = ours | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        done = subprocess.run(command, input=given, capture_output=True, env=variables, check=False)
    except FileNotFoundError:
        raise ValueError("that needs git, which is not installed") from None
    if done.returncode:
        raise ValueError(f"git says {quote(done.stderr.decode(errors='replace').strip())}")
    return done.stdout
