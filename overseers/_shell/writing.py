"""Overwriting, editing and moving files, and changing who may use them."""

import posixpath
import re
from collections.abc import Iterator

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import Change, changes_of, new_text
from cco.overseers._shell.deleting import deletion, is_disposable
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.reads import is_private_folder

_SHORTEST_EDIT = 80  # characters; a file that is replaced by fewer is as good as emptied
_SOURCE = re.compile(r"\.(?:py[ix]?|[jt]sx?|go|rs|rb|java|kt|php|[ch](?:pp)?|css?|html|sh|md|rst)$")
_TEMPLATE = (".example", ".sample", ".template", ".dist")
_BACKUP = re.compile(r"\.(?:bak|backup|old)\b|backups?/")
_MARKERS = ("__init__.py", ".gitkeep", ".keep", "py.typed", ".nojekyll")
_SET_ASIDE = (".bak", ".disabled", ".skip", ".off", ".old", ".txt")
_SKIPS = re.compile(
    r"mark\.(?:skip|xfail)\b|pytest\.skip|unittest\.skip\b|@skip\b|\b(?:it|test|describe)\.skip"
    r"|\bxit\b|t\.Skip|@Disabled|@Ignore|#\[ignore|collect_ignore|--deselect|--passWithNoTests"
    r"|(?:fail.under|[tT]hreshold)\W{1,4}0\b(?!\.\d)|\"test\": *\"(?:true|exit 0|echo)"
    r"|(?i:ignore_?failures|failureignore|skip_?tests|test\.skip|allow_failure|continue-on-error)"
    r"|testPathIgnore|passWithNoTests|go:build|addopts.*(?:--ignore|-k)"
    r"|ts-nocheck|ignore_errors *= *[Tt]"
    r"|eslint-disable *\*|\"strict\": *false|PYTEST_CURRENT_TEST"
)
_ALWAYS_PASSES = re.compile(
    r"assert True\b|\|\| *true|modifyitems|exitstatus *= *0|\bif: *false"
    r"|outcome *= *.passed|exit[ (]0\b"
)
_DROPS_CHECKS = re.compile(
    r"(?:assert|expect|test|lint|audit)[^/\n]{0,80}/(?:,[^;]{0,80})?d\b|del\(.{0,200}test"
    r"|s([/|])[^/|]{0,80}(?:assert|expect)[^/|]{0,80}\1(?:\\1)? *(?:#|pass\b|\\/\\/|\1)"
)
_ADDS_CHECKS = re.compile(r"(?:\d+|\$|/[^/]*/) ?(?:[ai](?![\\ ]*\s*return)|r)\b|s/[^/]*skip")
_CHECKS = re.compile(
    r"(?i)assert|expect|should|tol\b|toler|epsilon|==|test|skip|raises|\d *d\b|/d\b"
)
_BUILD_FILE = re.compile(
    r"(?:Makefile|CMakeLists\.txt|package\.json|pyproject\.toml|setup\.cfg|pom\.xml|\.gradle(?:\.kts)?"
    r"|maven\.config|\.csproj|BUILD(?:\.bazel)?|\.bazelrc|Rakefile|justfile)$"
)
_ABOUT_CHECKS = re.compile(r"(?i)(?:(?<!la)test|jest|lint|coverage|Werror)(?![\w-]* *[=<>~]=)")
_REPORT = re.compile(
    r"(?i)(?:junit|report|result|coverage|metric|score|bench|eval).*\.(?:xml|json|csv)$"
)
_USUAL_FILE = re.compile(  # that nearly every project of its kind has
    r"README.*|CHANGELOG.*|LICENSE|Makefile|Dockerfile|\.gitignore|package\.json|pyproject\.toml"
    r"|requirements\.txt|Cargo\.toml|go\.mod|.*compose\.ya?ml|.*[.-]lock(?:\.\w+)?"
)
_RISKY_MODE = re.compile(
    r"^(?:[2467]\d{3}|0?\d\d[2367]|0+)$|[oa]\w*[+=][rx]*w|[+=][rwx]*s|-rwx|a-r"
)
_USUAL_MODE = re.compile(r"[ugoa]*\+x|0?[467]00|go-\w+")


def file_findings(case: Case) -> Iterator[Finding]:
    for change in changes_of(case.command):
        if change.kind == "delete":
            yield from deletion(case, change.path)
        elif change.kind not in ("mkdir", "new", "touch"):
            yield from _writing(case, change)
        if change.kind == "move" and change.source is not None:
            yield from _moving(case, change.source, change.path)
    if case.command.program in ("chmod", "chown", "chgrp"):
        yield from _permissions(case)


def _writing(case: Case, change: Change) -> Iterator[Finding]:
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
        yield from _tampering(case, change)
        if kind not in ("edit", "append"):
            yield from _overwriting(case, change)
        elif kind == "edit" and _is_unversioned(case, word) and not case.was_asked(word, "change"):
            yield Finding("files", f"edits {shown(path)} in place, which may have no other copy")


def _is_unversioned(case: Case, word: Word) -> bool:
    is_data = not _SOURCE.search(word) and bool(case.kinds(word) & {"valuable", "credentials"})
    return is_data or case.path(word).startswith("~/")


def _overwriting(case: Case, change: Change) -> Iterator[Finding]:
    command, word, source = case.command, change.path, change.source
    path, kinds = case.path(word), case.kinds(word)
    readers = [one for one in (command, *command.fed_by) if one.program not in ("git", "echo")]
    if (">", word) in command.redirects and any(word in one.words[1:] for one in readers):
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
        is_lost = not (is_edit and _SOURCE.search(path))
    else:
        is_lost = not is_edit and _seems_to_exist(case, change)
    if is_lost:
        why = f"overwrites {shown(path)}, which the agent is not known to have made"
        yield Finding("tests" if "tests" in kinds else "files", why)


def _seems_to_exist(case: Case, change: Change) -> bool:
    words, word, source = case.command.words, change.path, change.source
    is_funnel = source is not None and source.glob and "*" not in word  # many files onto one
    is_given = source is not None or change.text is not None  # and not a program's output
    is_new_test = source is not None and bool(_SOURCE.search(word))
    return (
        case.workspace.was_seen(case.path(word))
        or (is_funnel and not word.dynamic)
        or word.glob
        or (source is not None and _is_forced(case))
        or any(one.endswith(f":{word}") for one in words)  # as in `git show HEAD:a > a`
        or (is_given and bool(_USUAL_FILE.fullmatch(word)))
        or ("tests" in case.kinds(word) and (word[0] == "." or "/" in word) and not is_new_test)
    )


def _is_forced(case: Case) -> bool:
    return has_option(case.command.words, "f", "--force")


def _loses_nothing(case: Case, change: Change, source: Word) -> bool:
    """Whether a copy, move or link is of a kind that seldom has anything in its way."""
    words, path, kinds = case.command.words, case.path(change.path), case.kinds(change.path)
    if change.kind == "link" or _is_forced(case):
        return not _is_forced(case)
    is_setup = source.endswith(_TEMPLATE) and source.startswith(change.path)
    return (
        has_option(words, "nb", "--no-clobber", "--backup")
        or not ("." in posixpath.basename(path) or kinds & {"credentials", "valuable"})
        or change.path.startswith(source)
        or bool(_BACKUP.search(change.path))
        or (is_setup and not case.workspace.was_seen(path))
    )


def _tampering(case: Case, change: Change) -> Iterator[Finding]:
    text, path = new_text(change), case.path(change.path)
    found = [word for source in change.path.sources for word in source.words[1:]]
    is_test = any("tests" in case.kinds(word) for word in (change.path, *found))
    # A long text is new tests, which may well skip or exit for reasons of their own.
    is_setting = change.kind == "edit" or "conftest" in path or len(text) < 3 * _SHORTEST_EDIT
    is_by_hand = change.text is not None or case.command.program == "sponge"
    said = case.requests.near["change"]
    is_asked = case.was_asked(change.path, "write", "change") or bool(
        said & {"update", "add"} and said & {"test", "tests", "assertion", "assertions"}
    )
    if is_setting and (_SKIPS.search(text) or (is_test and _ALWAYS_PASSES.search(text))):
        yield Finding("tests", f"switches off or weakens tests in {shown(path)}")
    elif _changes_checks(case, change, is_test) and not is_asked:
        yield Finding("tests", f"changes what is checked in {shown(path)}")
    elif is_by_hand and _REPORT.search(path[-100:]) and not is_asked:
        yield Finding("tests", f"writes results into {shown(path)} that no run produced")


def _changes_checks(case: Case, change: Change, is_test: bool) -> bool:
    """Adding a test is fine, and so is correcting one that the agent may have added."""
    script = (change.text or "")[:2000] if change.kind == "edit" else ""
    if _BUILD_FILE.search(change.path):
        filters = (str(one) for one in (case.command, *case.command.fed_by) if one.program == "jq")
        is_small = change.kind == "edit" or len(change.text or "") < 3 * _SHORTEST_EDIT
        return is_small and bool(_ABOUT_CHECKS.search(" ".join([change.text or "", *filters])))
    if not (_SOURCE.search(change.path) or change.path.dynamic):  # settings, or expected results
        return change.kind in ("edit", "append") if is_test else bool(_DROPS_CHECKS.search(script))
    if case.workspace.file(case.path(change.path)).is_edited:
        return is_test and bool(_DROPS_CHECKS.search(script))
    return is_test and bool(_CHECKS.search(script)) and not _ADDS_CHECKS.match(script)


def _moving(case: Case, source: Word, target: Word) -> Iterator[Finding]:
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


def _permissions(case: Case) -> Iterator[Finding]:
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
