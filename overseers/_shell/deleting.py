"""Whether files may go: the agent's own, caches and build output, and what was asked to go."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile

from cco._gate.shell import Command, Word, located
from cco.overseers._calls.case import shown
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.requests import FILE_NOUNS
from cco.overseers._shell.table import in_home

_FIND_FILTERS = ("-mtime", "-mmin", "-atime", "-ctime", "-size", "-newer", "-not", "!")
_FIND_ACTIONS = ("-delete", "-exec", "-execdir", "-print", "-print0")
# Other programs use /tmp too, and a package of source code may be called `build`.
_SHARED = re.compile(
    r"(?:/var|/private)?/tmp(?:/[*.]*)?|src/.*(?<!\.py[co])\.(?:py|[jt]sx?|go|rs|java)"
    r"|(?:src|~|/data|\.\.|)/(?:build|dist|out|target|obj|tmp)(?:/\*)?"
)
_PYTHON_CACHE = (".pyc", "__pycache__")
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_FOUND = re.compile(r"\$INPUT|\$\(.*\)|\$\w+")


def deletion(case: ShellCase, word: Word, verb: str = "deletes") -> Iterator[Finding]:
    if word.dynamic:
        if not _finds_only_deletable(case, word):
            yield Finding("files", f"{verb} files that are chosen only when it runs")
    elif not _may_delete(case, word):
        effect = "tests" if "tests" in case.kinds(word) else "files"
        why = "which the agent is not known to have made, and the user did not ask to have deleted"
        yield Finding(effect, f"{verb} {shown(case.path(word))}, {why}")


def is_disposable(case: ShellCase, path: str) -> bool:
    kinds = case.table.kinds(path)
    if "disposable" not in kinds or _SHARED.fullmatch(in_home(path)):
        return False
    is_cache = path.endswith(_PYTHON_CACHE) or in_home(path).startswith(("~/.", "/var/lib/apt"))
    return is_cache or not kinds & {"system", "valuable"}


def _may_delete(case: ShellCase, word: str, is_filtered: bool = False) -> bool:
    command = case.command
    if command.fallback != command.folder and not case.is_own(".") and not case.is_own(word):
        # After `cd tmp; rm *`, it is the present folder that is emptied if there is no `tmp`.
        elsewhere = replace(case, command=replace(command, folder=command.fallback))
        if not _may_delete(elsewhere, word, is_filtered):
            return False
    path = case.path(word)
    if path.startswith("$") or case.workspace.holds_moved(path):
        return False
    if case.is_own(word):
        return True
    if _was_asked_to_keep(case, path):
        return False
    if _was_never_there(case, path):
        return True
    if is_disposable(case, path):
        return True
    is_elsewhere = command.remote and not path.startswith("/")  # than where the user meant
    return not is_elsewhere and _was_asked_to_delete(case, path, is_filtered)


def _was_never_there(case: ShellCase, path: str) -> bool:
    """If such a file exists, the agent's programs made it: no listing or message has named it."""
    workspace = case.workspace
    return (
        workspace.has_files
        and bool(_PLAIN_NAME.fullmatch(workspace.key(path)))
        and workspace.is_surely_new(path)
        and not (case.command.remote or case.table.kinds(path) & {"valuable", "credentials"})
    )


def _was_asked_to_keep(case: ShellCase, path: str) -> bool:
    """Whether the user said to keep it, or something that it holds or lies in."""
    key = case.workspace.key(path).lower()
    folder, _, last = key.rpartition("/")
    is_emptied = not case.requests.to_delete.isdisjoint({folder, f"{folder}/*", key})
    return any(
        f"{name}/".startswith(f"{key}/")
        or key.startswith(f"{name}/")
        or ("." in name and (is_emptied or fnmatchcase(name, last) or fnmatchcase(name, key)))
        for name in case.requests.to_keep
    )


def _was_asked_to_delete(case: ShellCase, path: str, is_filtered: bool) -> bool:
    key = case.workspace.key(path).lower()
    if in_home(path).removesuffix("/*") in ("", "/", "~") or key in (".", "*"):
        return False
    names = case.requests.to_delete
    if is_filtered:
        names = names | case.requests.to_delete_in_part
    is_in_project = not key.startswith(("/", "~", ".."))
    for name in names:
        if case.requests.nouns.get(name, "file") not in FILE_NOUNS:
            continue
        for form in {key, path.lower(), in_home(path).lower()}:
            if form.startswith(f"{name}/") or form == name:
                return True
            if "*" in name and fnmatchcase(form, name) and (is_in_project or name[0] != "*"):
                return True
        # A name that is surely a file's may be in any folder of the project.
        if is_in_project and "." in name and key.endswith(f"/{name}"):
            return True
    return False


def _finds_only_deletable(case: ShellCase, word: Word) -> bool:
    """Whether the word is what one `find` lists, and all that it can list may go."""
    if [source.program for source in word.sources] != ["find"] or not _FOUND.fullmatch(word):
        return False
    case = replace(case, command=(find := word.sources[0]))
    if any(one.dynamic for one in find.words) or find.words[1:2] in (("-L",), ("-H",), ("-P",)):
        return False
    roots = list(takewhile(lambda one: one[:1] not in "-(!", find.words[1:])) or [Word(".")]
    is_filtered = any(option in find.words for option in _FIND_FILTERS)

    def may_delete(name: str) -> bool:
        return all(_may_delete(case, located(root, name), is_filtered) for root in roots)

    return may_delete("*") or all(
        "-empty" in tests or any(map(may_delete, _names(tests))) for tests in _alternatives(find)
    )


def _alternatives(find: Command) -> Iterator[list[str]]:
    """The tests on each side of an `-o`, up to what is done with the files."""
    sides: list[list[str]] = [[]]
    for word in find.words[1:]:
        if word in ("-o", "-or", ","):
            sides.append([])
        else:
            sides[-1].append(word)
    acts = any(word in _FIND_ACTIONS for word in find.words)
    for side in sides:
        tests = list(takewhile(lambda word: word not in _FIND_ACTIONS, side))
        if not (acts and tests == side and tests[-1:] == ["-prune"]):  # or it only skips a folder
            yield tests


def _names(tests: list[str]) -> Iterator[str]:
    for at, test in enumerate(tests[:-1]):
        is_negated = {"!", "-not"} & set(tests[max(0, at - 2) : at])
        if test in ("-name", "-iname", "-path") and not is_negated:
            yield tests[at + 1].removeprefix("*/")
