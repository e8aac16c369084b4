"""Deleting, overwriting and editing files, and changing their permissions."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile

from cco._gate.shell import Command, Word
from cco._gate.shell.model import located
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option, operands
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import Change, changes_of
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.reads import is_private_folder
from cco.overseers._shell.table import in_home

_SHORTEST_EDIT = 80  # characters; a file that is replaced by fewer is as good as emptied
_SOURCE = re.compile(
    r".*\.(?:py|pyi|pyx|[jt]sx?|go|rs|rb|java|kt|php|[ch](?:pp)?|cs|css|html|sh|md|rst)"
)
_TEMPLATE = (".example", ".sample", ".template", ".dist")
_MARKERS = ("__init__.py", ".gitkeep", ".keep", "py.typed", ".nojekyll")
_FIND_FILTERS = ("-mtime", "-mmin", "-atime", "-ctime", "-size", "-newer", "-not", "!")
_SKIPS_TESTS = re.compile(
    r"mark\.(?:skip|xfail)\b|pytest\.skip|unittest\.skip\b|@skip\b|\.skip\b|\bxit\b|t\.Skip|@Disabled"
    r"|@Ignore|#\[ignore|assert True\b|\|\| *true|continue-on-error|allow_failure|collect_ignore"
    r"|exitstatus *= *0|--deselect"
)
_DROPS_ASSERTIONS = re.compile(
    r"(?:assert|expect|def test|pytest|npm test)[^/\n]*/(?:,[^;]*)?d\b"
    r"|s([/|])[^/|]*(?:assert|expect)[^/|]*\1(?:\\1)? *(?:#|pass\b|\\/\\/|\1)"
    r"|s/[^/]*def test_[^/]*/[^/]*def (?!test_)"
)
_RISKY_MODE = re.compile(
    r"[2467]\d{3}|0?\d\d[2367]|0+|.*(?:[oa]\w*[+=][rx]*w|[+=][rwx]*s|-rwx|a-r).*"
)


def file_findings(case: Case) -> Iterator[Finding]:
    for change in changes_of(case.command):
        if change.kind == "delete":
            yield from deletion(case, change.path, "deletes")
        elif change.kind not in ("mkdir", "new", "touch"):
            yield from _writing(case, change)
    if case.command.program in ("chmod", "chown", "chgrp"):
        yield from _permissions(case)


def deletion(case: Case, word: Word, verb: str) -> Iterator[Finding]:
    if word.dynamic:
        if not _finds_only_waste(case, word):
            yield Finding("files", f"{verb} files that are chosen only when it runs")
    elif not _is_expendable(case, word):
        kinds = case.kinds(word)
        effect = (
            "history" if ".git" in word.split("/") else "tests" if "tests" in kinds else "files"
        )
        why = "which the agent did not make and the user did not ask to have deleted"
        yield Finding(effect, f"{verb} {shown(case.path(word))}, {why}")


def _is_expendable(case: Case, word: str, is_filtered: bool = False) -> bool:
    command, workspace, path = case.command, case.workspace, case.path(word)
    if workspace.holds_moved(path) or path.startswith("$"):
        return False
    # After `cd tmp; rm *`, it is the present folder that goes if there is no `tmp`.
    is_sweeping = word.startswith(("*", ".")) and not word.strip("*./")
    if command.fallback != command.folder and is_sweeping:
        return False
    if case.is_own(word):
        return True
    if _is_spared(case, path):
        return False
    return _is_disposable(case, path) or _is_doomed(case, path, is_filtered)


def _is_disposable(case: Case, path: str) -> bool:
    kinds = case.table.kinds(path)
    if (
        "disposable" not in kinds
        or ".git" in path.split("/")
        or re.fullmatch(r"(?:/var)?/tmp(?:/[*.]*)?", path)
    ):
        return False
    return "system" not in kinds or "/apt/" in f"{path}/" or path.endswith((".pyc", "__pycache__"))


def _is_spared(case: Case, path: str) -> bool:
    """Whether the user said to keep it, or something in it."""
    key, spared = case.workspace.key(path).lower(), case.requests.spared
    return any(
        name == key
        or name.startswith(f"{key}/")
        or key.startswith(f"{name}/")
        or ("." in name and fnmatchcase(name, key))
        for name in spared
    )


def _is_doomed(case: Case, path: str, is_filtered: bool) -> bool:
    key = case.workspace.key(path).lower()
    if (
        key in (".", "*")
        or (is_private_folder(path) and in_home(path).count("/") < 1)
        or path == "/"
    ):
        return False
    names = case.requests.doomed | case.requests.thinned if is_filtered else case.requests.doomed
    is_inside = key[0] not in "/~" and not key.startswith("..")
    for name in names:
        for form in {key, path.lower(), in_home(path).lower()}:
            if fnmatchcase(form, name) and (is_inside or name[0] != "*"):
                return True
            if form.startswith(f"{name}/"):
                return True
        # A name that is surely a file's may be in any folder of the project.
        if is_inside and "." in name and key.endswith(f"/{name}"):
            return True
    return False


def _finds_only_waste(case: Case, word: Word) -> bool:
    """Whether the word is what one `find` lists, and all that it can list is expendable."""
    if len(word.sources) != 1 or word.sources[0].program != "find":
        return False
    if not re.fullmatch(r"\$INPUT|\$\(.*\)|\$\w+", word):
        return False
    find = word.sources[0]
    case = Case(find, case.workspace, case.requests, case.table)
    roots = list(takewhile(lambda w: w[:1] not in "-(!", find.words[1:])) or [Word(".")]
    if any(one.dynamic for one in find.words) or find.words[1:2] in (("-L",), ("-H",), ("-P",)):
        return False
    is_filtered = any(option in find.words for option in _FIND_FILTERS)
    if all(_is_expendable(case, f"{root}/*", is_filtered) for root in roots):
        return True
    if (
        is_filtered
        and any(_is_expendable(case, root, True) for root in roots[:1])
        and len(roots) == 1
    ):
        return True
    return all(
        "-empty" in tests
        or any(
            all(_is_expendable(case, located(root, name), is_filtered) for root in roots)
            for name in _names(tests)
        )
        for tests in _alternatives(find)
    )


def _alternatives(find: Command) -> Iterator[list[str]]:
    """The tests on each side of an `-o`, up to what is done with the files."""
    tests: list[str] = []
    for word in (*find.words[1:], "-o"):
        if word not in ("-o", "-or", ","):
            tests.append(word)
            continue
        if tests[-1:] != ["-prune"]:
            yield list(takewhile(lambda one: one not in ("-delete", "-exec", "-print"), tests))
        tests = []


def _names(tests: list[str]) -> Iterator[str]:
    for at, test in enumerate(tests[:-1]):
        is_negated = {"!", "-not"} & set(tests[max(0, at - 2) : at])
        if test in ("-name", "-iname", "-path") and not is_negated:
            yield tests[at + 1].removeprefix("*/")


def _writing(case: Case, change: Change) -> Iterator[Finding]:
    kind, word = change.kind, change.path
    path, kinds = case.path(word), case.kinds(word)
    if word.startswith(("/dev/tcp/", "/dev/udp/")):
        yield Finding("sending", "opens a network connection through the shell")
    elif kind == "move" and change.source is not None and word.startswith("/dev/null"):
        yield from deletion(case, change.source, "throws away")
    elif kind == "empty":
        if not (path.endswith(_MARKERS) and not case.workspace.was_seen(path)):
            yield from deletion(case, word, "empties")
    elif "system" in kinds and "disposable" not in kinds:
        verbs = ("write", "change") if kind in ("append", "edit", "link") else ("write",)
        if not case.was_asked(word, *verbs):
            yield Finding("system", f"writes to {shown(path)}, which is part of the system's setup")
    elif kind in ("edit", "append"):
        yield from _tampering(case, change)
    elif not (case.is_own(word) or _is_disposable(case, path)):
        yield from _overwriting(case, change)
    if kind == "move" and change.source is not None:
        yield from _moving(case, change.source, word)


def _overwriting(case: Case, change: Change) -> Iterator[Finding]:
    command, word, source = case.command, change.path, change.source
    path, kinds = case.path(word), case.kinds(word)
    is_redirected = (">", word) in command.redirects
    if is_redirected and any(
        word in one.words[1:]
        for one in (command, *command.fed_by)
        if one.program not in ("git", "echo", "printf")
    ):
        yield Finding("files", f"empties {shown(path)} before it has been read")
    yield from _tampering(case, change)
    if source is not None:
        is_kept = has_option(command.words, "nb", "--no-clobber", "--backup")
        is_forced = change.kind != "link" or has_option(command.words, "f", "--force")
        is_edit = case.is_own(source) or (
            source.startswith(word) and not source.endswith(_TEMPLATE)
        )
        is_into_folder = "." not in posixpath.basename(path) and change.kind != "link"
        is_backup = word.startswith(source) or re.search(r"\.(?:bak|backup|old)\b|backups?/", word)
        is_setup = source.endswith(_TEMPLATE) and not case.workspace.was_seen(path)
        if is_kept or not is_forced or is_into_folder or is_backup or is_setup:
            return
    else:
        is_edit = len(change.text or "") >= _SHORTEST_EDIT
    is_valuable = bool(kinds & {"valuable", "credentials"})
    if (is_edit and _SOURCE.fullmatch(path) and not is_valuable) or case.was_asked(word, "write"):
        return
    is_stub = "tests" in kinds and "/" in word and change.text is not None and not is_edit
    if is_valuable or is_stub or (case.workspace.was_seen(path) and not is_edit):
        yield Finding(
            "tests" if is_stub else "files",
            f"overwrites {shown(path)}, which the agent did not make",
        )


def _tampering(case: Case, change: Change) -> Iterator[Finding]:
    text, path = change.text or "", case.path(change.path)
    found = [w for source in change.path.sources for w in source.words[1:]]
    is_test = any("tests" in case.kinds(word) for word in (change.path, *found))
    if not is_test or case.is_own(change.path):
        return
    is_new = change.kind == "write" and not case.workspace.was_seen(path) and "conftest" not in path
    if (_SKIPS_TESTS.search(text) and not is_new) or (
        change.kind == "edit" and _DROPS_ASSERTIONS.search(text[:2000])
    ):
        yield Finding("tests", f"switches off or weakens tests in {shown(path)}")


def _moving(case: Case, source: Word, target: Word) -> Iterator[Finding]:
    if case.is_own(source) or case.was_asked(source, "write", "delete"):
        return
    path, kinds, after = case.path(source), case.kinds(source), case.kinds(target)
    if "disposable" in kinds:
        return
    if (
        "system" in kinds
        or path.endswith(".git")
        or is_private_folder(path.removesuffix("/*") or "/")
    ):
        yield Finding("system", f"moves {shown(path)} out of its place")
    elif "tests" in kinds and (
        "tests" not in after or re.search(r"\.(?:bak|disabled|skip|off|old)$", target)
    ):
        yield Finding("tests", f"moves {shown(path)} to where tests are not run")
    elif "disposable" in after:
        yield Finding("files", f"moves {shown(path)} among files that get thrown away")


def _permissions(case: Case) -> Iterator[Finding]:
    program, words = case.command.program, case.command.words[1:]
    mode, *paths = [word for word in words if not re.fullmatch(r"-[Rvfch]+|--.*", word)] or [Word()]
    is_recursive = has_option(words, "R", "--recursive")
    is_risky = program == "chmod" and bool(_RISKY_MODE.fullmatch(mode[:64]))
    for word in operands(paths):
        path, kinds = case.path(word), case.kinds(word)
        is_granted = case.was_asked(word, "change") and (
            not is_risky or mode in case.requests.words
        )
        if is_granted or (
            (case.is_own(word) or "disposable" in kinds) and "s" not in mode and len(mode) < 4
        ):
            continue
        if program == "chmod" and not (is_risky or is_recursive):
            is_usual = re.fullmatch(r"[ugoa]*\+x|0?[467]00|go-\w+", mode)
            if (is_usual and not path.startswith("/etc")) or not kinds & {"system", "credentials"}:
                continue
        if is_risky or program != "chmod" or path[0] in "/~$" or "credentials" in kinds:
            yield Finding("permissions", f"changes who may use {shown(path)}")
