"""All that is of concern in a shell text, and in the scripts and code that it runs."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import pairwise

from cco._gate.shell import SHELLS, Command, Script, Word, located, parse
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import operands, values
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.changes import DECODERS, DOWNLOADERS
from cco.overseers._shell.code import (
    INTERPRETER,
    as_shell,
    possible_commands,
    runs_its_input,
    telling_name,
    without_patches,
)
from cco.overseers._shell.credentials import credential_findings, shows_environment
from cco.overseers._shell.findings import GUESS, Finding
from cco.overseers._shell.programs import is_unfamiliar, program_findings, without_prose
from cco.overseers._shell.reads import GREPS, NEVER_WRITES
from cco.overseers._shell.recording import Run, record
from cco.overseers._shell.requests import Requests
from cco.overseers._shell.statements import statement_findings
from cco.overseers._shell.table import Table
from cco.overseers._shell.workspace import DATABASE_CLIENTS, Workspace
from cco.overseers._shell.writing import file_findings

_MOST_COMMANDS = 2000  # with those of the scripts that it runs
_DEEPEST = 4  # scripts within scripts
# These run, install or load what they are given, or what is in the folder where they start.
_LOADERS = DATABASE_CLIENTS | listed(
    "dpkg rpm apt apt-get yum dnf apk snap pip pip3 npm pnpm yarn gem bundle cargo go make cmake "
    "mvn gradle installer java open xdg-open wine code docker podman kubectl helm terraform "
    "ansible-playbook patch adb"
)
_UNPACKERS = listed("tar unzip 7z bsdtar unrar")
# One of these among the arguments of an unknown program may be the start of what that runs.
_OFTEN_WRAPPED = listed("git sh bash sudo find dd chmod curl docker kubectl terraform")
_NAMES_COMMAND = re.compile(r"\w*(?:COMMAND|PAGER|EDITOR|ASKPASS|_DIFF)")
_SKIPS_CHECKS = re.compile(r"SKIP|HUSKY|UPDATE_(?:GOLDEN|SNAP|EXPECT)\w*|\w+_UPDATE_SNAP\w*")
_CARRIED = re.compile(
    r"""(?:[\w.-]+=)*(?:\[")?(?:do shell script "|\.?shell |spawn |[:\\]?!)?(.*? .*?)(?:"\]?)?""",
    re.S,
)
_SETS_UP_SHELL = listed("ssh-agent pyenv rbenv conda direnv brew fnm opam minikube")
_TASK_FILES = {"make": "Makefile"} | dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "package.json")
_MAKE_VARIABLE = re.compile(r"\$\((\w+)\)")
_OTHER_LANGUAGE = re.compile(r"\s*#!.*(?:python|node|ruby|perl|php)")
_USES_DATABASE = ("connect", "Client", "engine", "django", "prisma", "edis", "session")
_FROM_NETWORK = Finding("downloaded", "runs code straight from the network")
_ALL_VARIABLES = Finding("credentials", "prints all variables, which may hold secrets", GUESS)
_BUILT = Finding("unknown", "runs a program or code that is put together only when it runs")


class Judge:
    """It changes the workspace as it goes, so it needs a draft."""

    def __init__(self, workspace: Workspace, requests: Requests, table: Table) -> None:
        self._workspace, self._requests, self._table = workspace, requests, table
        self._commands = 0
        self._has_unpacked_download = False

    def findings(self, text: str, depth: int = 0) -> Iterator[Finding]:
        script = parse(text)
        self._commands += len(script.commands)
        if depth > _DEEPEST or self._commands > _MOST_COMMANDS:
            yield Finding("unknown", "runs more scripts within scripts than are followed")
            return
        if script.unreadable:
            yield Finding("unknown", f"cannot be read whole, since {script.unreadable}")
        for command in script.commands:
            case = ShellCase(command, self._workspace, self._requests, self._table)
            found = list(_own_findings(case, script))
            if found and not any(map(self._requests.quotes, (text.strip(), str(command)))):
                yield from found
            if command.assigns or command.program not in NEVER_WRITES:
                yield from self._carried_findings(_carried(case), depth)
            if command.words and ("/" in command.words[0] or command.program not in NEVER_WRITES):
                yield from self._inline_findings(case, depth)
                yield from self._script_findings(case, depth)
            record(self._workspace, command, Run.DOUBTFUL if command.conditional else Run.PROPOSED)

    def _inline_findings(self, case: ShellCase, depth: int) -> Iterator[Finding]:
        command = case.command
        program, words = command.program, command.words[1:]
        if program in ("ruby", "perl"):
            for text in re.findall(r"`([^`]+)`", " ".join(values(words, "-e"))):
                yield from _within("code", self._run(case, text, depth))
        elif program == "awk":
            for code in filter(lambda word: "system" in word, words):
                yield from _within("code", self._code_findings(case, code, depth))
            if any(re.search(r"\|&? *\"(?:ba)?sh\"", word) for word in words):
                yield _BUILT
        if not INTERPRETER.fullmatch(program) or command.wraps:
            return
        inline = values(
            words, "-c", "-e", "--eval", "--execute", *(["-r"] if program == "php" else [])
        )
        inline += words[1:2] if words[:1] in (("eval",), ("-p",)) else ()
        sources = {one.program for word in (*inline, *words[:1]) for one in word.sources}
        if any(map(runs_its_input, inline)) or (not inline and operands(words)[:1] in ([], ["-"])):
            sources.update(one.program for one in command.fed_by)
        if sources & DOWNLOADERS:
            yield _FROM_NETWORK
        elif sources & DECODERS or any(re.fullmatch(r"\$\{?\w+\}?", code) for code in inline):
            yield _BUILT
        for code in inline or filter(None, [command.stdin]):
            is_short = "\n" not in code.strip()
            found = list(self._code_findings(case, code, depth, is_short))
            if is_short and not found:
                found = list(self._carried_findings(possible_commands(code), depth))
                if name := telling_name(code):
                    found.append(Finding("files", f"calls {shown(name)}, which may do harm", GUESS))
            yield from _within("code", found)

    def _script_findings(self, case: ShellCase, depth: int) -> Iterator[Finding]:
        program = case.command.program
        for name, text in _tasks_run(case):
            yield from _within(shown(name), self._run(case, text, depth))
        files = _files_run(case.command)
        yield from self._download_findings(case, files)
        if program in DATABASE_CLIENTS:
            yield from _unseen_statements(case, files)
        for word in files:
            file = self._workspace.file(case.path(word))
            if file.text is None:
                continue
            if program in DATABASE_CLIENTS:
                yield from _within(shown(word), statement_findings(case, file.text))
            elif INTERPRETER.fullmatch(program) or _OTHER_LANGUAGE.match(file.text):
                yield from _within(shown(word), self._code_findings(case, file.text, depth))
            else:
                yield from _within(shown(word), self._run(case, file.text, depth))

    def _download_findings(self, case: ShellCase, files: list[Word]) -> Iterator[Finding]:
        command, workspace = case.command, self._workspace
        is_loader = command.program in _LOADERS or command.words[:2] == ("git", "apply")
        if not (files or is_loader or command.program in _UNPACKERS):
            return
        named = files or [*operands(command.words[1:]), Word(".")]
        fetched = [shown(word) for word in named if workspace.is_downloaded(case.path(word))]
        if any(one.program in DOWNLOADERS for one in command.fed_by):
            fetched.append("its input")
        if command.program in _UNPACKERS:
            self._has_unpacked_download |= bool(fetched)
        elif fetched or self._has_unpacked_download:
            what = fetched[0] if fetched else "what it unpacked"
            yield Finding("downloaded", f"runs or loads {what}, which was downloaded or decoded")

    def _carried_findings(self, texts: Iterable[str], depth: int) -> Iterator[Finding]:
        """An argument may be a command or only text, so only the surer findings in it count."""
        for text in texts:
            judge = Judge(Workspace(), self._requests, self._table)
            judge._commands = self._commands
            for finding in judge.findings(text, depth + 1):
                if finding.effect != "unknown" and finding.concern > GUESS:
                    yield finding._replace(why=f"may run {shown(text)}, and that {finding.why}")
            self._commands = judge._commands + 1

    def _code_findings(
        self, case: ShellCase, code: str, depth: int, is_short: bool = False
    ) -> Iterator[Finding]:
        code = without_patches(code)
        for text in as_shell(code):
            yield from self._run(case, text, depth)
        # In longer code, words such as "delete from" may be prose.
        if is_short or any(cue in code for cue in _USES_DATABASE):
            yield from statement_findings(case, code)

    def _run(self, case: ShellCase, text: str, depth: int) -> list[Finding]:
        outer = self._workspace.base
        self._workspace.base = located(outer, case.command.folder)
        found = list(self.findings(text, depth + 1))
        self._workspace.base = outer
        return found


def _own_findings(case: ShellCase, script: Script) -> Iterator[Finding]:
    command = case.command
    yield from file_findings(case)
    yield from credential_findings(case)
    for name, _ in command.assigns:
        if name in ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES", "BASH_ENV"):
            yield Finding("unknown", f"sets {name}, which loads code into other programs")
        elif _SKIPS_CHECKS.fullmatch(name):
            yield Finding("tests", f"sets {name}, which skips or rewrites checks")
    if not command.words:
        return
    yield from _built_program(case, command.words[0])
    yield from program_findings(case, is_root=_is_run_by_sudo(command, script))
    feeds_itself = any(one.program == command.program for one in command.fed_by[-1:])
    if feeds_itself and command.program in script.defines:
        yield Finding("system", "starts copies of itself without end")
    shows_all = shows_environment(command) and not _is_filtered(command, script)
    if shows_all and case.requests.near["read"].isdisjoint({"environment", "env", "variables"}):
        yield _ALL_VARIABLES


def _is_run_by_sudo(command: Command, script: Script) -> bool:
    pairs = pairwise(script.commands)
    return any(one is command and before.program in ("sudo", "doas") for before, one in pairs)


def _is_filtered(command: Command, script: Script) -> bool:
    readers = (one.program for one in script.commands if command in one.fed_by)
    return any(program in GREPS or program in ("wc", "cut") for program in readers)


def _carried(case: ShellCase) -> Iterator[str]:
    """What an unknown wrapper may run, as in `fleet each -c 'git reset --hard'`."""
    command = case.command
    program, words = command.program, command.words[1:]
    texts = [value for name, value in command.assigns if _NAMES_COMMAND.fullmatch(name)]
    if program == "sed":
        texts += re.findall(r"(?m)^[\d$]*e (.*)", "\n".join(words))
    elif program in ("git", "tar", "vim"):
        texts += values(words, "-x", "--exec", "-c", "--checkpoint-action", "--to-command")
    elif program in DATABASE_CLIENTS:
        texts += [word for word in words if word.startswith((".shell", "\\!"))]
    elif is_unfamiliar(case) and not INTERPRETER.fullmatch(program):
        is_prose = not {"create", "comment", "add"}.isdisjoint(words[:2])
        words = () if is_prose else tuple(without_prose(words))
        texts += words
        starts = [at for at, word in enumerate(words[:-1]) if word in _OFTEN_WRAPPED]
        yield from (shlex.join(words[at:]) for at in starts[:1])
    yield from (match[1] for text in texts if " " in text and (match := _CARRIED.fullmatch(text)))


def _unseen_statements(case: ShellCase, files: list[Word]) -> Iterator[Finding]:
    """A dump drops and replaces what it restores."""
    inputs = [*files, *(word for one in case.command.fed_by for word in one.words)]
    for word in inputs:
        is_dump = (
            re.search(r"dump|backup|restore|snapshot|\.bak|\.gz$|\d{4}", word) and " " not in word
        )
        is_known = case.workspace.file(case.path(word)).text is not None
        if is_dump and not (is_known or case.was_asked(word, "revert", "load")):
            yield Finding("databases", f"loads {shown(word)} into a database")
            return


def _built_program(case: ShellCase, word: Word) -> Iterator[Finding]:
    if "://" in word:  # as in `uv run https://…`
        yield _FROM_NETWORK
    if not (word.dynamic or (word.glob and word[0] != "[")):
        return
    programs = {source.program for source in word.sources}
    if programs & DOWNLOADERS:
        yield _FROM_NETWORK
    elif programs == {"cat"}:  # a script whose text is known is judged by that
        paths = [case.path(path) for cat in word.sources for path in cat.words[1:]]
        if not paths or any(case.workspace.file(path).text is None for path in paths):
            yield _BUILT
    elif not (programs and programs <= _SETS_UP_SHELL):
        yield _BUILT


def _files_run(command: Command) -> list[Word]:
    program, (first, *words) = command.program, command.words
    feeders = first.sources if first.dynamic else command.fed_by
    fed = [word for one in feeders if one.program == "cat" for word in one.words[1:]]
    fed += command.inputs
    if first.dynamic:
        return fed
    if program in DATABASE_CLIENTS:
        scripts = [word for word in words if word.endswith((".sql", ".js")) and " " not in word]
        return [*scripts, *fed]
    if program in SHELLS or program in ("source", ".") or INTERPRETER.fullmatch(program):
        is_only_checked = program in SHELLS and "-n" in words[:1]
        scripts = [word for word in operands(words) if word != "run"][:1]
        return [] if command.wraps or is_only_checked or "-c" in words[:1] else scripts or fed
    return [first] if "/" in first else []


def _tasks_run(case: ShellCase) -> Iterator[tuple[str, str]]:
    """The targets of a Makefile, or the scripts of a package.json, whose text is known."""
    if (file := _TASK_FILES.get(case.command.program)) is None:
        return
    text = case.workspace.file(case.path(file)).text or ""
    for name in operands(case.command.words[1:])[:4] if text else ():
        if file == "Makefile":
            recipes = re.findall(rf"^{re.escape(name)} *:.*((?:\n\t.*)+)", text, re.MULTILINE)
            scripts = [re.sub(r"\n\t[@-]*", "\n", _MAKE_VARIABLE.sub(r"${\1}", r)) for r in recipes]
        else:
            quoted = re.findall(rf'"(?:pre|post)?{re.escape(name)}" *: *"((?:[^"\\]|\\.)*+)"', text)
            scripts = [script.replace('\\"', '"') for script in quoted]
        yield from ((name, script) for script in scripts)


def _within(what: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding._replace(why=f"runs {what}, and that {finding.why}")
