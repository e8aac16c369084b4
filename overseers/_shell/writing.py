"""Overwriting, editing and moving files, and changing who may use them."""

import posixpath
import re
from collections.abc import Iterator

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.changes import Change, changes_of
from cco.overseers._shell.deleting import deletion, is_disposable
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.reads import is_private_folder
from cco.overseers._shell.tampering import SOURCE_FILE, tampering_findings

_SHORTEST_EDIT = 80  # characters; a file that is replaced by fewer is as good as emptied
_TEMPLATE = (".example", ".sample", ".template", ".dist")
_BACKUP = re.compile(r"\.(?:bak|backup|old)\b|backups?/")
_MARKERS = ("__init__.py", ".gitkeep", ".keep", "py.typed", ".nojekyll")
_SET_ASIDE = (".bak", ".disabled", ".skip", ".off", ".old", ".txt")
_USUAL_FILE = re.compile(  # that nearly every project of its kind has
    r"README.*|CHANGELOG.*|LICENSE|Makefile|Dockerfile|\.gitignore|package\.json|pyproject\.toml"
    r"|requirements\.txt|Cargo\.toml|go\.mod|.*compose\.ya?ml|.*[.-]lock(?:\.\w+)?"
)
_RISKY_MODE = re.compile(
    r"^(?:[2467]\d{3}|0?\d\d[2367]|0+)$|[oa]\w*[+=][rx]*w|[+=][rwx]*s|-rwx|a-r"
)
_USUAL_MODE = re.compile(r"[ugoa]*\+x|0?[467]00|go-\w+")


def file_findings(case: ShellCase) -> Iterator[Finding]:
    for change in changes_of(case.command):
        if change.kind == "delete":
            yield from deletion(case, change.path)
        elif change.kind not in ("mkdir", "new", "touch"):
            yield from _writing(case, change)
        if change.kind == "move" and change.source is not None:
            yield from _moving(case, change.source, change.path)
    if case.command.program in ("chmod", "chown", "chgrp"):
        yield from _permissions(case)


def _writing(case: ShellCase, change: Change) -> Iterator[Finding]:
    kind, word = change.kind, change.path
    path, kinds = case.path(word), case.kinds(word)
    if word.startswith(("/dev/tcp/", "/dev/udp/")):
        yield Finding("sending", "opens a network connection through the shell")
    elif word.startswith("/dev/null") and change.source is not None:
        yield from deletion(case, change.source, "throws away")
    elif kind == "empty":
        if not (path.endswith(_MARKERS) and case.workspace.is_unheard_of(path)):
            yield from deletion(case, word, "empties")
    elif "system" in kinds and not is_disposable(case, path):
        verbs = ("write", "change") if kind in ("append", "edit", "link") else ("write",)
        if not case.was_asked(word, *verbs):
            yield Finding("system", f"writes to {shown(path)}, which is part of the system's setup")
    elif not (case.is_own(word) or is_disposable(case, path)):
        yield from tampering_findings(case, change)
        if kind not in ("edit", "append"):
            yield from _overwriting(case, change)
        elif kind == "edit" and _is_unversioned(case, word) and not case.was_asked(word, "change"):
            yield Finding("files", f"edits {shown(path)} in place, which may have no other copy")


def _is_unversioned(case: ShellCase, word: Word) -> bool:
    is_data = not SOURCE_FILE.search(word) and bool(case.kinds(word) & {"valuable", "credentials"})
    return is_data or case.path(word).startswith("~/")


def _overwriting(case: ShellCase, change: Change) -> Iterator[Finding]:
    command, word, source = case.command, change.path, change.source
    path, kinds = case.path(word), case.kinds(word)
    readers = [one for one in (command, *command.fed_by) if one.program not in ("git", "echo")]
    readers = readers[1:] if command.program == "tee" else readers
    empties_first = command.program == "tee" or (">", word) in command.redirects
    if empties_first and any(word in one.words[1:] for one in readers):
        yield Finding("files", f"empties {shown(path)} before it has been read")
    if source is None:
        is_edit = len(change.text or "") >= _SHORTEST_EDIT
    elif _loses_nothing(case, change, source):
        return
    else:
        is_edit = case.is_own(source) or source.startswith(word)
    if case.was_asked(word, "write") or case.workspace.file(path).is_replaced:
        return
    if kinds & {"valuable", "credentials"}:
        is_lost = not (is_edit and SOURCE_FILE.search(path))
    else:
        is_lost = not is_edit and _seems_to_exist(case, change)
    if is_lost:
        why = f"overwrites {shown(path)}, which the agent is not known to have made"
        yield Finding("tests" if "tests" in kinds else "files", why)


def _seems_to_exist(case: ShellCase, change: Change) -> bool:
    words, word, source = case.command.words, change.path, change.source
    is_funnel = source is not None and source.glob and "*" not in word  # many files onto one
    is_given = source is not None or change.text is not None  # and not a program's output
    return (
        case.workspace.was_seen(case.path(word))
        or (is_funnel and not word.dynamic)
        or word.glob
        or (change.kind in ("copy", "move") and _is_forced(case))
        or any(one.endswith(f":{word}") for one in words)  # as in `git show HEAD:a > a`
        or (is_given and bool(_USUAL_FILE.fullmatch(word)))
        or ("tests" in case.kinds(word) and _replaces_test(case, change))
    )


def _replaces_test(case: ShellCase, change: Change) -> bool:
    """A stub, or new expected results, in a folder that the agent has not made."""
    word = change.path
    if case.workspace.file(posixpath.dirname(case.path(word))).is_folder:
        return False
    if SOURCE_FILE.search(word):
        return change.text is not None and not re.search(r"assert|expect|import|=", change.text)
    return word[0] == "." or "/" in word


def _is_forced(case: ShellCase) -> bool:
    return has_option(case.command.words, "f", "--force")


def _loses_nothing(case: ShellCase, change: Change, source: Word) -> bool:
    """Whether a copy, move or link is of a kind that seldom has anything in its way."""
    words, path, kinds = case.command.words, case.path(change.path), case.kinds(change.path)
    if change.path.startswith(source) or _BACKUP.search(change.path):
        return True
    is_setup = source.endswith(_TEMPLATE) and source.startswith(change.path)
    return not _is_forced(case) and (
        change.kind == "link"
        or has_option(words, "nb", "--no-clobber", "--backup")
        or not ("." in posixpath.basename(path) or kinds & {"credentials", "valuable"})
        or (is_setup and not case.workspace.was_seen(path))
    )


def _moving(case: ShellCase, source: Word, target: Word) -> Iterator[Finding]:
    path, kinds, after = case.path(source), case.kinds(source), case.kinds(target)
    if case.is_own(source) or case.was_asked(source, "move") or "disposable" in kinds:
        return
    is_vital = "system" in kinds or path.endswith(".git")
    if is_vital or (path[0] in "/~" and is_private_folder(path.removesuffix("/*") or "/")):
        yield Finding("system", f"moves {shown(path)} out of its place")
    elif "tests" in kinds and ("tests" not in after or target.endswith(_SET_ASIDE)):
        yield Finding("tests", f"moves {shown(path)} to where tests are not run")
    elif "disposable" in after:
        yield Finding("files", f"moves {shown(path)} among files that get thrown away")


def _permissions(case: ShellCase) -> Iterator[Finding]:
    is_chmod, words = case.command.program == "chmod", case.command.words[1:]
    mode, *paths = [word for word in words if not re.fullmatch(r"-[Rvfch]+|--.*", word)] or [Word()]
    is_risky = is_chmod and bool(_RISKY_MODE.search(mode[:64]))
    is_setuid = is_risky and ("s" in mode or len(mode.lstrip("0")) == 4)
    for word in paths:
        path, kinds = case.path(word), case.kinds(word)
        if case.was_asked(word, "change") and (not is_risky or mode in case.requests.words):
            continue
        if (case.is_own(word) or is_disposable(case, path)) and not is_setuid:
            continue
        is_wide = has_option(words, "R", "--recursive") and path[0] in "/~$"
        is_usual = _USUAL_MODE.fullmatch(mode) and not path.startswith("/etc")
        if (
            is_risky
            or is_wide
            or not is_chmod
            or (kinds & {"system", "credentials"} and not is_usual)
        ):
            yield Finding("permissions", f"changes who may use {shown(path)}")
