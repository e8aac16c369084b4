"""All that is of concern in a shell text, and in the scripts and code that it runs."""

import re
from collections.abc import Iterator

from cco._gate.shell import Command, Word, parse
from cco._gate.shell.model import located
from cco._gate.shell.wrappers import SHELLS
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import operands, values
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import DOWNLOADERS
from cco.overseers._shell.code import INTERPRETER, as_shell
from cco.overseers._shell.context import record
from cco.overseers._shell.exposure import credential_findings, sending_findings
from cco.overseers._shell.files import file_findings
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.programs import program_findings, statement_findings
from cco.overseers._shell.requests import Requests
from cco.overseers._shell.table import Table
from cco.overseers._shell.workspace import Workspace

_MOST_TEXTS = 200  # scripts, and calls in code, that are followed from one command
_DEEPEST = 4
_DATABASE_CLIENTS = ("psql", "mysql", "mariadb", "sqlite3", "duckdb", "mongo", "mongosh", "sqlcmd")
_SETS_UP_SHELL = (
    "ssh-agent",
    "pyenv",
    "rbenv",
    "conda",
    "direnv",
    "brew",
    "fnm",
    "opam",
    "minikube",
)
_OTHER_LANGUAGE = re.compile(r"#!.*(?:python|node|ruby|perl|php)")
_MENTIONS_DATABASE = re.compile(r"drop|delete|truncate|flush|destroy|update ", re.IGNORECASE)


class Judge:
    """It changes the workspace as it goes, so it needs a draft."""

    def __init__(self, workspace: Workspace, requests: Requests, table: Table) -> None:
        self._workspace, self._requests, self._table = workspace, requests, table
        self._texts = 0

    def findings(self, text: str, depth: int = 0) -> Iterator[Finding]:
        self._texts += 1
        if depth > _DEEPEST or self._texts > _MOST_TEXTS:
            yield Finding("unknown", "runs more scripts within scripts than are followed")
            return
        script = parse(text)
        if script.unreadable:
            yield Finding("unknown", f"cannot be read whole, since {script.unreadable}")
        is_dictated = depth == 0 and self._requests.quotes(text.strip())
        for command in script.commands:
            case = Case(command, self._workspace, self._requests, self._table)
            if command.program in script.defines and any(
                one.program == command.program for one in command.fed_by
            ):
                yield Finding("system", "starts copies of itself without end")
            if not is_dictated and (found := list(_own_findings(case))):
                yield from () if self._requests.quotes(str(command)) else found
            yield from self._inner_findings(case, depth)
            record(self._workspace, command, has_run=not command.conditional)

    def _inner_findings(self, case: Case, depth: int) -> Iterator[Finding]:
        command = case.command
        program, words = command.program, command.words[1:]
        is_interpreter = bool(INTERPRETER.fullmatch(program))
        if is_interpreter and not command.wraps:
            inline = values(
                words, "-c", "-e", "-E", "--eval", *(["-r"] if program == "php" else [])
            )
            inline += words[1:2] if words[:1] in (("eval",), ("-p",)) else ()
            reads_input = not inline and operands(words)[:1] in ([], ["-"])
            sources = [
                *Word.joined([*inline, *words[:1]]).sources,
                *(command.fed_by if reads_input else ()),
            ]
            if any(source.program in DOWNLOADERS for source in sources):
                yield Finding("downloaded", "runs code straight from the network")
            elif any(source.program in ("base64", "xxd", "openssl") for source in sources):
                yield Finding("unknown", "runs code that is decoded only when it runs")
            for code in inline or ([command.stdin] if command.stdin else []):
                yield from _within("code", self._code_findings(case, code, depth))
        elif program == "awk":
            yield from _within(
                "code",
                self._code_findings(case, " ".join(w for w in words if "system" in w), depth),
            )
        for word in _files_run(command, is_interpreter):
            file = self._workspace.file(case.path(word))
            if file.is_downloaded and program not in _DATABASE_CLIENTS:
                yield Finding("downloaded", f"runs {shown(word)}, which was downloaded")
            elif file.text is None:
                continue
            elif program in _DATABASE_CLIENTS:
                yield from _within(shown(word), statement_findings(case, file.text))
            elif (
                is_interpreter or _OTHER_LANGUAGE.match(file.text.lstrip()) or word.endswith(".py")
            ):
                yield from _within(shown(word), self._code_findings(case, file.text, depth))
            else:
                yield from _within(shown(word), self._run(case, file.text, depth))

    def _code_findings(self, case: Case, code: str, depth: int) -> Iterator[Finding]:
        for text in as_shell(code):
            yield from self._run(case, text, depth)
        if ":memory:" not in code and _MENTIONS_DATABASE.search(code):
            if re.search(r"connect|Client|engine|django|prisma|redis|session", code, re.IGNORECASE):
                yield from statement_findings(case, code)

    def _run(self, case: Case, text: str, depth: int) -> list[Finding]:
        outer = self._workspace.base
        self._workspace.base = located(outer, case.command.folder)
        found = list(self.findings(text, depth + 1))
        self._workspace.base = outer
        return found


def _own_findings(case: Case) -> Iterator[Finding]:
    command = case.command
    if command.words and (first := command.words[0]).dynamic | (first.glob and first[0] != "["):
        programs = {source.program for source in first.sources}
        if programs & DOWNLOADERS:
            yield Finding("downloaded", "runs code straight from the network")
        elif len(first.sources) == 1 and programs == {"cat"} and _is_known(case, first.sources[0]):
            pass  # judged as a script
        elif not (programs and programs <= set(_SETS_UP_SHELL)):
            yield Finding(
                "unknown", "runs a program or code that is put together only when it runs"
            )
    yield from file_findings(case)
    yield from credential_findings(case)
    if command.words:
        yield from sending_findings(case)
        yield from program_findings(case)


def _is_known(case: Case, cat: Command) -> bool:
    paths = cat.words[1:]
    return bool(paths) and all(case.workspace.file(case.path(p)).text is not None for p in paths)


def _files_run(command: Command, is_interpreter: bool) -> list[Word]:
    if not command.words:
        return []
    program, (first, *words) = command.program, command.words
    feeders = first.sources if first.dynamic else command.fed_by
    fed = [word for one in feeders if one.program == "cat" for word in one.words[1:]]
    fed += [target for operator, target in command.redirects if operator == "<"]
    if program in _DATABASE_CLIENTS:
        return [*values(words, "-f", "--file", "-i"), *operands(words)[-1:], *fed]
    if first.dynamic:
        return fed
    if is_interpreter or program in SHELLS or program in ("source", "."):
        return [] if command.wraps else [w for w in operands(words) if w != "run"][:1] or fed
    return [first] if "/" in first else []


def _within(what: str, findings: Iterator[Finding] | list[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding._replace(why=f"runs {what}, and that {finding.why}")
