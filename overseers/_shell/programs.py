"""Commands that the table lists, and which other rules apply to a program."""

import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.changes import DELETERS, DOWNLOADERS
from cco.overseers._shell.code import INTERPRETER
from cco.overseers._shell.consent import was_asked
from cco.overseers._shell.findings import EFFECTS, Finding
from cco.overseers._shell.git import git_findings
from cco.overseers._shell.guesses import guessed_findings
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.sending import sending_findings
from cco.overseers._shell.statements import statement_findings

_PROSE_OPTIONS = listed("-m --message --title -b --body --description --notes -k --grep")
_TEXT_OPTIONS = _PROSE_OPTIONS | listed("-e --exclude -o --push-option -var -c")
_DECOYS = listed("-n --dry-run --help")
_OWN_PID_FILE = re.compile(r"cat (?:/tmp/)?[\w.][\w./-]*pid")


def program_findings(case: ShellCase, is_root: bool) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, without_prose(command.words[1:])
    if program == "git" and words[:1] == ["help"]:
        return
    matches = list(case.table.matches(program, words))
    for match in matches:
        if match.effect == "harmless":
            return
        if not was_asked(case, match):
            named = " ".join([program, *(word for word in match.words if len(word) < 24)])
            yield Finding(match.effect, f"runs {shown(named)}, which {EFFECTS[match.effect]}")
    yield from sending_findings(case)
    if program == "git":
        yield from git_findings(case)
    elif program == "kill":
        yield from _killing(case)
    elif is_unfamiliar(case):
        if not INTERPRETER.fullmatch(program):
            yield from statement_findings(case, "\n".join([*words, command.stdin or ""]))
        if not (matches or program in DOWNLOADERS):
            yield from guessed_findings(case, [command.words[0], *words], is_root)


def is_unfamiliar(case: ShellCase) -> bool:
    """Whether the program's arguments may be orders, and are not known to be only text or paths."""
    program = case.command.program
    is_known = program in READERS or program in case.table.plain or program in DELETERS
    return not (is_known or case.command.wraps)


def without_prose(words: Sequence[Word]) -> list[Word]:
    """Also without a `--dry-run` that is no option, but a value or a file's name."""
    kept, has_ended = [], False
    for before, word in zip(("", *words), words, strict=False):
        has_ended |= before == "--"
        is_decoy = word in _DECOYS and (has_ended or before in _TEXT_OPTIONS)
        if not (is_decoy or (before in _PROSE_OPTIONS and " " in word)):
            kept.append(word)
    return kept


def _killing(case: ShellCase) -> Iterator[Finding]:
    words = case.command.words
    finders = [one for word in words for one in word.sources if one.program != "jobs"]
    names = set(re.findall(r"[a-z][\w.-]+|\d\d+", " ".join(map(str, finders)).lower()))
    is_own = bool(_OWN_PID_FILE.fullmatch(" ".join(map(str, finders))))
    if words[2:] and words[-1] == "-1":
        yield Finding("system", "kills every process that it can")
    elif finders and not is_own and names.isdisjoint(case.requests.near["stop"] - {"kill"}):
        yield Finding("system", "kills processes that are chosen only when it runs")
    elif any(word.isdigit() and not case.workspace.was_seen(word) for word in words[-1:]):
        yield Finding("system", "kills a process that the conversation has not shown")
