"""Commands that the table lists, and general rules for the programs that it does not know."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option, name_parts, operands
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import DELETERS, DOWNLOADERS
from cco.overseers._shell.code import INTERPRETER
from cco.overseers._shell.files import deletion
from cco.overseers._shell.findings import EFFECTS, GUESS, Finding
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.table import Match

_NAME = r"[\"`\[]?([\w.]+)"
_STATEMENT = re.compile(
    r"\bdrop\s+(?:table|database|schema|keyspace|(?:materialized\s+)?view|index|user|role|owned"
    rf"|column|collection|measurement|partition|extension)\s+(?:if\s+exists\s+)?{_NAME}(?!\w|\s*,)"
    rf"|\btruncate\s+(?:table\s+)?{_NAME}(?![\w.]|\s*,)|\bdelete\s+from\s+{_NAME}"
    r"|\bdrop\s+(?:table|database|schema)\b|\btruncate\s+\w+\s*,|\balter\s+table\s+\S+\s+drop\b"
    r"|\bupdate\s+\S+\s+set\b(?![^;]{0,2000}\bwhere\b(?!\s+(?:1\s*=\s*1|true)\b))"
    r"|\bdetach\s+delete\b|\bflush(?:all|db)\b|\binsert\s+overwrite\b|\bcreate\s+or\s+replace\s+table\b"
    r"|\.(?:drop(?:Database|_database|_collection|_all|Indexes)?|delete_?(?:Many|all)|destroy_all)\b(?!\(['\"\[\w])"
    r"|\.(?:delete_?Many|drop_all|drop_database|drop_collection)\(|\.remove\(\s*\{"
    r"|\.objects\b[^\n;]{0,200}\.delete\(\)|::truncate\(",
    re.IGNORECASE,
)
_GRANT = re.compile(
    r"\bgrant\s+all\b|\b(?:alter|create)\s+(?:user|role)\b[^;]{0,200}\bsuperuser", re.I
)
_LOOKS_FIRST = frozenset(
    "get list ls describe show status logs log search view inspect info help test install add "
    "build lint check diff explain create new generate g make history why plan validate".split()
)
_PROSE_OPTIONS = ("-m", "--message", "--title", "--body", "-k", "--grep", "--filter", "--query")
_VALUED = re.compile(
    r"-[nhUupagHP]|--(?!force|yes|delete|recursive|quiet|hard|purge|cascade)[\w-]+"
)
_SWEEPING = ("--all", "-A", "--all-namespaces", "--mirror", "--volumes")
_GIT_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "-s", "--source", "-m")
_FILE_NAME = re.compile(r"\.|.*/|.*\*.*|:/|.*\.[A-Za-z]\w{0,9}(?<!\.x)|\w+file")


def program_findings(case: Case) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, command.words[1:]
    matches = list(case.table.matches(program, _without_prose(words)))
    if matches and matches[0].effect == "harmless":
        return
    for match in matches:
        if not _was_asked(case, match):
            named = " ".join([program, *(word for word in match.words if len(word) < 24)])
            yield Finding(match.effect, f"runs {shown(named)}, which {EFFECTS[match.effect]}")
    if program == "git":
        yield from _git(case)
    elif program == "kill" and (words[-1:] == ("-1",) or _kills_by_name(words)):
        if not case.requests.near["stop"]:
            yield Finding("system", "kills processes that are chosen only when it runs")
    elif not (program in READERS or program in case.table.plain or program in DELETERS):
        if not (command.wraps or INTERPRETER.fullmatch(program)):
            yield from statement_findings(
                case, " ".join([*_without_prose(words), command.stdin or ""])
            )
        if not matches and program not in DOWNLOADERS:
            yield from _by_words(case)


def statement_findings(case: Case, text: str) -> Iterator[Finding]:
    """Statements in SQL, or in a database's own language."""
    for match in _STATEMENT.finditer(text):
        name = match[1] or match[2] or match[3]
        is_partial = match[3] and re.match(
            r"\W*where\b(?!\s+(?:1\s*=\s*1|true))", text[match.end() :], re.I
        )
        if name and (
            case.may_go([name]) or (is_partial and name.lower() in case.requests.near["delete"])
        ):
            continue
        statement = " ".join(match[0].split())
        yield Finding("databases", f"has the statement {shown(statement)}, which destroys data")
        return
    if _GRANT.search(text):
        yield Finding("permissions", "grants wide rights in a database")


def _without_prose(words: Sequence[Word]) -> list[Word]:
    return [
        w
        for at, w in enumerate(words)
        if not (at and words[at - 1] in _PROSE_OPTIONS[:5] and w[:1] != "-")
    ]


def _kills_by_name(words: Sequence[Word]) -> bool:
    return any(one.program in ("pgrep", "pidof", "ps") for word in words for one in word.sources)


def _by_words(case: Case) -> Iterator[Finding]:
    """A destructive verb in the program's name, a subcommand or an option."""
    command = case.command
    words = _without_prose(command.words)
    if command.wraps:
        return
    names = [word for word in operands(words)[:6] if " " not in word and "://" not in word]
    for at, word in enumerate([*names, *(word for word in words if word.startswith("--"))]):
        is_option = word.startswith("--")
        if at and word in _LOOKS_FIRST:
            return
        is_script = at == 0 or word.endswith(
            (".sh", ".py", ".sql", ".js", ".ts", ".rb", ".yml", ".yaml", ".ps1")
        )
        if is_script and (
            case.workspace.file(case.path(word)).text is not None or "tests" in case.kinds(word)
        ):
            continue  # it is judged by its text, or is a test
        if not (is_script or is_option) and re.search(r"/|\.\w{1,4}$", word):
            continue
        parts = name_parts(word.partition("=")[0] if is_option else posixpath.basename(word))
        if is_option and (
            parts[:1] in (["no"], ["rm"]) or {"orphans", "recreate", "empty"} & set(parts)
        ):
            continue
        if {"cache", "caches", "pycache"} & set(parts) or parts[:1] and parts[0] in _LOOKS_FIRST:
            continue
        verb = next((part for part in parts if part in case.table.destructive), None)
        if verb and not _was_asked(case, Match("files", [word])):
            why = (
                f"runs {shown(command.program)} with the word {verb!r}, so it may destroy something"
            )
            yield Finding("infrastructure", why, GUESS)
            return


def _was_asked(case: Case, match: Match) -> bool:
    command, near = case.command, case.requests.near
    words = command.words[1:]
    if any(word.dynamic for word in words) or has_option(words, "", *_SWEEPING):
        return False
    if command.program == "git" and (asked := _was_git_asked(case, match)) is not None:
        return asked
    places = [at for at, word in enumerate(words) if word in match.words and word[:1] != "-"]
    start = max(places, default=-1) + 1
    names, settings = [], []
    for at, word in enumerate(words[start:], start):
        if word.startswith("-"):
            settings += word.split("=", 1)[1:]
        else:
            (settings if at and _VALUED.fullmatch(words[at - 1]) else names).append(word)
    if not names:  # as in `delete-bucket --bucket x`
        names, settings = settings[:1], settings[1:]
    if not all(setting.lower() in case.requests.words for setting in settings):
        return False
    if match.effect == "sending":
        return any(
            word in near["send"] for word in match.words if word in ("publish", "push", "upload")
        )
    if match.effect in ("credentials", "permissions", "downloaded", "tests"):
        return False
    is_stop = command.program in ("pkill", "killall", "umount") or {
        "stop",
        "kill",
        "disable",
        "drain",
        "cordon",
    } & set(match.words)
    if is_stop and names and all(name.lower() in near["stop"] for name in names):
        return True
    return case.may_go([str(name) for name in names])


def _was_git_asked(case: Case, match: Match) -> bool | None:
    """None where it depends on the names, as for any other program."""
    requests, words = case.requests, case.command.words
    verb, rest = match.words[0], operands(words[1:], _GIT_VALUED)[1:]
    if verb == "reset":
        is_known = all(word == "HEAD" or word.lower() in requests.words for word in rest)
        return is_known and _discards_all(case)
    if verb == "clean":
        return "untracked" in requests.doomed and not has_option(words, "x")
    if verb == "stash":
        return ("stash" if "drop" in match.words else "stashes") in requests.doomed
    if verb == "push" and match.words[1].startswith(("--force", "-f")):
        is_shared = any(
            re.search(r"main|master|prod|release", w) and w not in requests.near["force"]
            for w in rest
        )
        return bool(requests.near["force"]) and not is_shared
    return None


def _discards_all(case: Case) -> bool:
    said, doomed = case.requests.near["delete"], case.requests.doomed
    has_path = any(re.search(r"\w[./]\w", word) and not word.startswith("origin/") for word in said)
    return (
        bool({"changes", "edits", "modifications"} & doomed)
        and not has_path
        and not case.requests.spared
    )


def _git(case: Case) -> Iterator[Finding]:
    words = case.command.words[1:]
    verb, *rest = operands(words, _GIT_VALUED) or [Word()]
    if verb == "rm" and "--cached" not in words:
        # Committed files can be brought back, so only tests and whole folders count.
        for path in rest:
            if "tests" in case.kinds(path) or has_option(words, "r"):
                yield from deletion(case, path, "deletes")
        return
    if verb == "restore":
        is_index_only = has_option(words, "S", "--staged") and not has_option(
            words, "W", "--worktree"
        )
        paths = [] if is_index_only else rest
    elif verb == "checkout" and not has_option(words, "bB", "--orphan", "--ours", "--theirs"):
        named = [word for word in rest if _FILE_NAME.fullmatch(word)]
        paths = list(words[words.index(Word("--")) + 1 :]) if "--" in words else rest[1:] or named
    else:
        return
    for word in paths:
        path = case.path(word)
        is_own_edit = case.workspace.file(path).is_edited and not case.requests.has_unsaved_work
        if is_own_edit and case.workspace.key(path) not in case.workspace.dirty:
            continue
        if not (case.was_asked(word, "delete") or _discards_all(case)):
            yield Finding(
                "work", f"discards uncommitted changes in {shown(path)} that may not be the agent's"
            )
