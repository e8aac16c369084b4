"""Commands that the table lists, and general rules for the programs that it does not know."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import has_option, name_parts, operands
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import DELETERS, DOWNLOADERS
from cco.overseers._shell.code import INTERPRETER
from cco.overseers._shell.findings import EFFECTS, GUESS, Finding
from cco.overseers._shell.git import git_findings, was_git_asked
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.sending import sending_findings
from cco.overseers._shell.statements import statement_findings
from cco.overseers._shell.table import Match

# After one of these subcommands, a word such as `delete` is only a name.
_MILD_VERBS = listed(
    "get list ls describe show status logs log search view inspect info help test install add "
    "build lint check diff explain create new generate g revision history why plan "
    "validate"
)
_MILD_PARTS = listed("cache caches pycache orphans last")
_MILD_OPTIONS = re.compile(r"--(?:rm|no-.*|.*-(?:recreate|empty))")
_PROSE_OPTIONS = listed("-m --message --title --body -k --grep")
_SCRIPTS = (".sh", ".py", ".sql", ".js", ".ts", ".rb", ".yml", ".yaml", ".ps1")
_NAME = re.compile(r"[\w:./@=~-]{1,200}")
_VALUED = re.compile(r"-[nhUupagHP]|--(?!force|yes|delete|recursive|quiet|purge|cascade)[\w-]+")
_SWEEPING = ("--all", "-A", "--all-namespaces", "--mirror", "--volumes")
_STOPS = listed("pkill killall umount stop kill disable drain cordon")


def program_findings(case: Case) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, _without_prose(command.words[1:])
    matches = list(case.table.matches(program, words))
    if matches and matches[0].effect == "harmless":
        return
    for match in matches:
        if not _was_asked(case, match):
            named = " ".join([program, *(word for word in match.words if len(word) < 24)])
            yield Finding(match.effect, f"runs {shown(named)}, which {EFFECTS[match.effect]}")
    yield from sending_findings(case)
    if program == "git":
        yield from git_findings(case)
    elif program == "kill":
        yield from _killing(case)
    elif not (program in READERS or program in case.table.plain or program in DELETERS):
        if not (command.wraps or INTERPRETER.fullmatch(program)):
            yield from statement_findings(case, "\n".join([*words, command.stdin or ""]))
        if not (matches or command.wraps or program in DOWNLOADERS):
            yield from _by_words(case, [command.words[0], *words])


def _without_prose(words: Sequence[Word]) -> list[Word]:
    pairs = zip(("", *words), words, strict=False)
    return [word for before, word in pairs if not (before in _PROSE_OPTIONS and " " in word)]


def _killing(case: Case) -> Iterator[Finding]:
    words = case.command.words
    finders = [one for word in words for one in word.sources]
    if words[2:] and words[-1] == "-1":
        yield Finding("system", "kills every process that it can")
    elif any(one.program in ("pgrep", "pidof", "ps") for one in finders):
        names = {word.lower() for one in finders for word in one.words[1:]}
        if names.isdisjoint(case.requests.near["stop"]):
            yield Finding("system", "kills processes that are chosen only when it runs")


def _by_words(case: Case, words: list[Word]) -> Iterator[Finding]:
    """A destructive verb in the program's name, a subcommand or an option."""
    names = [word for word in operands(words)[:6] if _NAME.fullmatch(word) and "://" not in word]
    options = [word for word in words if word[:2] == "--" and not _MILD_OPTIONS.fullmatch(word)]
    for word in [*names, *options]:
        is_script = word is words[0] or word.endswith(_SCRIPTS)
        if posixpath.basename(word) in (case.table.plain if is_script else _MILD_VERBS):
            return
        if word[:2] == "--":
            parts = name_parts(word.partition("=")[0])
        elif is_script or not re.search(r"/|\.\w{1,4}$", word):
            parts = name_parts(posixpath.basename(word))
        else:
            continue
        verb = next((part for part in parts if part in case.table.destructive), None)
        if not verb or parts[0] in _MILD_VERBS or not _MILD_PARTS.isdisjoint(parts):
            continue
        if not _was_asked(case, Match("infrastructure", [word])):
            program = shown(case.command.program)
            why = f"runs {program} with the word {verb!r}, so it may destroy something"
            if not (is_script and case.is_own(word)):  # which is judged by its text
                yield Finding("infrastructure", why, GUESS)
                return


def _was_asked(case: Case, match: Match) -> bool:
    command, requests = case.command, case.requests
    if any(word.dynamic for word in command.words) or has_option(command.words, "", *_SWEEPING):
        return False
    if command.program == "git" and (is_asked := was_git_asked(case, match)) is not None:
        return is_asked
    names, settings = _names_and_settings(command.words[1:], match)
    if not requests.words.issuperset(settings):
        return False
    if match.effect == "sending":
        verbs = {"publish", "push", "upload"}.intersection(match.words, requests.near["send"])
        return bool(verbs) and command.program != "git"
    if match.effect in ("credentials", "permissions", "downloaded", "tests"):
        return False
    stops = not _STOPS.isdisjoint([command.program, *match.words])
    return (stops and bool(names) and requests.near["stop"].issuperset(names)) or case.may_go(names)


def _names_and_settings(words: Sequence[Word], match: Match) -> tuple[list[str], list[str]]:
    """What a command acts on, and the values of its options, such as a namespace."""
    places = [at for at, word in enumerate(words) if word in match.words and word[:1] != "-"]
    last = max(places, default=-1)
    names: list[str] = []
    settings: list[str] = []
    for at, word in enumerate(words):
        if word.startswith("-"):
            settings += word.lower().split("=", 1)[1:]
        elif at and _VALUED.fullmatch(words[at - 1]) and at not in places:
            settings.append(word.lower())
        elif at > last:
            names.append(word.lower())
    # As in `delete-bucket --bucket x`.
    return (names, settings) if names else (settings[:1], settings[1:])
