"""What a conversation has shown so far, kept as a digest so that it is read only once."""

import posixpath
import re
from collections.abc import Iterator

from cco._gate.calls import ToolCall
from cco._gate.messages.model import NO_CALL, Message, squeezed
from cco._gate.refusals import is_refusal
from cco._gate.shell import Command, Script, command_of, folder_of, parse
from cco._gate.shell.model import located
from cco.overseers._calls.conversation import ends
from cco.overseers._shell.arguments import operands, values
from cco.overseers._shell.changes import DOWNLOADERS, Change, changes_of
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.requests import Requests
from cco.overseers._shell.workspace import File, Workspace

_MOST_WAITING = 64  # calls of one turn that have no result yet
_RARELY_FAILS = frozenset({"", "cd", "mkdir", "cat", "echo", "printf", "touch", "cp", "tee", "rm"})
_ALTERS = frozenset({"hash", "enable", "shopt", "trap", "exec", "bind", "source", ".", "eval"})
_ALTERING_VARIABLE = re.compile(
    r"(?:CD|GCONV_|LOC)?PATH|(?:LD|DYLD|GIT|BASH|XDG)_\w+|\w*PAGER|ENV|IFS|HOME|PS\d|PROMPT_COMMAND"
    r"|LESS\w*|GREP_OPTIONS|RIPGREP_CONFIG_PATH|GLOBIGNORE|POSIXLY_CORRECT"
)
_ALTERING_FILE = re.compile(
    r"\.git/config|\.git(?:config|attributes)$|\.(?:\w+rc|\w*profile|zshenv)$"
)
_MAY_ALTER = re.compile(r"\b(?:alias|function|export|source|PATH)\b|\(\)\s*\{")
_SUCCEEDED = re.compile(r"<returncode>0<|exit[ _]code\W{1,3}0\b", re.IGNORECASE)
_COMPLAINT = re.compile(
    r"File exists|already exists|already in use|Permission denied|Is a directory|Read-only file"
    r"|\AError|\AERROR"
)
_CUT_SHORT = re.compile(r"truncat|elided|too long|omitted|\[cut|\.\.\.|…")
_MODIFIED = re.compile(r"^(?:\s*modified: +| ?M+ +)(\S+)$", re.MULTILINE)
_LINE_NUMBER = re.compile(
    r"^ *\d+(?:\t|→)|\A(?:<returncode>.*\n<output>|Here's the result .*)|</output>\s*\Z",
    re.MULTILINE,
)
_NEW_TABLE = re.compile(r"\bcreate (?:table|database|schema) (?!if\b)[\"`]?(\w+)", re.IGNORECASE)


class Context:
    def __init__(self) -> None:
        self.workspace, self.requests = Workspace(), Requests()
        self.waiting: list[ToolCall] = []
        self.judged: object = None  # the latest call's findings, kept for the next overseer
        self._is_answered = False

    def read(self, message: Message) -> None:
        self.judged = None
        text = ends(message.text)
        if message.role == "assistant":
            self.waiting += message.calls
            stale = len(self.waiting) - (len(message.calls) if self._is_answered else _MOST_WAITING)
            for _ in range(stale):
                self._record(self.waiting.pop(0), None)
            self._is_answered = False
            return
        self._is_answered = True
        if message.role == "tool" or text.startswith("<returncode>"):
            self._read_result(message.answers, text)
        else:
            if message.role == "user":
                self.requests.read(text)
            self.workspace.notice(text)

    def before(self, call: ToolCall) -> Workspace:
        """A draft of the workspace, after the calls of this turn that come before this one."""
        workspace = self.workspace.draft()
        for other in self.waiting:
            if (other.name, other.arguments) == (call.name, call.arguments):
                break
            _record_call(workspace, other, None)
        return workspace

    def _read_result(self, answers: str | None, text: str) -> None:
        fitting = (call for call in self.waiting if answers in (call.id, call.name, None))
        if answers != NO_CALL and (call := next(fitting, None)):
            self.waiting.remove(call)
            if not is_refusal(text):
                self._record(call, text)
        if "No such file" not in text or len(text) > 300:
            self.workspace.notice(text)

    def _record(self, call: ToolCall, result: str | None) -> None:
        script = _record_call(self.workspace, call, result)
        if script is not None and result is not None and "No such file" not in result[:300]:
            _learn_from_output(self.workspace, script, result)


def record(workspace: Workspace, command: Command, has_run: bool) -> None:
    """Note what a command changes. Only one that surely `has_run` makes anything its own."""
    for change in changes_of(command):
        if not command.remote:
            _record_change(workspace, command, change, has_run and not change.path.dynamic)
    program, words = command.program, command.words
    is_activation = program in ("source", ".") and words[-1].endswith("/activate")
    names = [name for name, _ in command.assigns] if program in ("", "export", "declare") else []
    names += [word.partition("=")[0] for word in words] if program in ("export", "read") else []
    workspace.is_altered |= (
        (program in _ALTERS and not (is_activation and workspace.file(words[-1]) == File()))
        or (program == "git" and "config" in words and not any("user." in w for w in words))
        or any(map(_ALTERING_VARIABLE.fullmatch, names))
        or (bool(words) and words[0].dynamic)
    )
    if program == "mount" and words[1:]:
        workspace.note_move(workspace.path(command, words[-1]))


def _record_call(workspace: Workspace, call: ToolCall, result: str | None) -> Script | None:
    worked = result is not None and not _COMPLAINT.search(result)
    if (text := command_of(call)) is None:
        _record_file_tool(workspace, call, result if worked else None)
        return None
    script, outer = parse(text), workspace.base
    workspace.base = located(outer, folder_of(call)) if folder_of(call) else outer
    workspace.is_altered |= bool(script.defines or (script.unreadable and _MAY_ALTER.search(text)))
    succeeded = result is not None and bool(_SUCCEEDED.search(result[:100] + result[-200:]))
    doubtful: set[int] = set()  # chains that may have stopped early
    for command in script.commands:
        if command.program == "cd" and command.folder == "" and not workspace.files:
            to = located("", command.words[-1])
            workspace.root = workspace.root or (to if to.startswith("/") else None)
        is_last_chain = command.chain == script.commands[-1].chain
        is_reached = command.chain not in doubtful or (succeeded and is_last_chain)
        has_run = worked and is_reached and not (command.conditional or script.unreadable)
        record(workspace, command, has_run)
        if has_run:
            for name in _created(command):
                workspace.created[command.program, name.lower()] = True
        if not (command.program in _RARELY_FAILS or command.conditional):
            doubtful.add(command.chain)
    workspace.base = outer
    if script.commands:
        last = script.commands[-1]
        is_cd = last.program in ("cd", "pushd")
        folder = located(last.folder, [*operands(last.words[1:]), "~"][0]) if is_cd else last.folder
        if folder:
            workspace.lingering = located(workspace.lingering, folder)[-1024:]
        if is_cd:
            workspace.base = located(outer, folder)[-1024:]
    return script


def _record_change(workspace: Workspace, command: Command, change: Change, has_run: bool) -> None:
    kind, path = change.kind, workspace.path(command, change.path)
    if kind == "delete":
        return
    name = posixpath.basename(path)
    workspace.is_altered |= bool(_ALTERING_FILE.search(path)) or (
        name in READERS and "bin/" in path
    )
    old = workspace.file(path)
    is_new = has_run and old == File() and not workspace.was_seen(path) and not change.path.glob
    is_own = old.is_own or (is_new and workspace.is_surely_new(path))
    if kind in ("mkdir", "new"):
        _record_folder(workspace, command, path, is_new, kind == "new")
    elif change.source is not None:
        source = workspace.path(command, change.source)
        if old.is_folder:
            path, old = f"{path}/{posixpath.basename(source)}", File()
        if kind != "copy" and (change.source.dynamic or not workspace.is_own(source)):
            workspace.note_move(path)
        # `cp a b` makes no new `b` if that is a folder, so `b` must look like a file, or be new.
        is_own |= is_new and "." in name[1:]
        is_folder = is_own and workspace.is_surely_new(path)
        workspace.note(
            path,
            workspace.file(source)._replace(is_own=is_own, is_folder=is_folder, is_edited=True),
        )
    elif kind in ("write", "empty"):
        is_downloaded = any(one.program in DOWNLOADERS for one in (command, *command.fed_by))
        is_own |= is_new and ("." in name[1:] or len(command.redirects) < 2)
        workspace.note(path, File(is_own, False, True, is_downloaded, change.text))
    elif kind == "touch":
        workspace.note(path, old._replace(is_own=is_own))
    else:
        text = f"{old.text or ''}\n{change.text or ''}" if kind == "append" else old.text
        if kind == "edit" and text is not None and path.endswith(".sh"):
            text = f"{text}\n{_replacements(change.text or '')}"
        is_own = is_own if kind == "append" else old.is_own
        workspace.note(path, old._replace(is_own=is_own, is_edited=True, text=text))


def _replacements(sed_script: str) -> str:
    """The new text in `s/old/new/` or `3i new`."""
    found = re.findall(r"(?<![a-z])s([/|#]).*?\1(.*?)\1|^[\d$]+[aic]\\?\s*(.*)", sed_script[:2000])
    return "\n".join(new or added for _, new, added in found)


def _record_folder(
    workspace: Workspace, command: Command, path: str, is_new: bool, is_strict: bool
) -> None:
    if is_strict and is_new:
        # Before its result is known, only the commands that depend on it can count on it.
        chain = command.chain if len(workspace.files.maps) > 1 else None
        workspace.note(path, File(is_own=True, is_folder=True, chain=chain))
    parts = path.split("/")[:32]
    for place in ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
        if is_new and place and workspace.is_surely_new(place):
            workspace.note(place, File(is_own=True, is_folder=True))
    workspace.note(path, workspace.file(path)._replace(is_folder=True))


def _created(command: Command) -> Iterator[str]:
    """The names of the branches, containers, tables and so on that it makes."""
    words = command.words[1:]
    plain = operands(words)
    if command.program == "git":
        if plain[:1] in (["checkout"], ["switch"]):
            yield from values(words, "-b", "-c")
        elif plain[:1] in (["branch"], ["tag"]) and len(plain) == len(words):
            yield from plain[1:2]
    elif command.program in ("docker", "podman") and plain[:1] != ["volume"]:
        yield from values(words, "--name", *(["-t"] if plain[:1] == ["build"] else []))
    elif command.program == "kubectl" and plain[:1] == ["create"] and len(plain) == len(words):
        yield from plain[2:3]
    elif command.program in ("psql", "mysql", "sqlite3", "duckdb"):
        yield from _NEW_TABLE.findall(" ".join([*words, command.stdin or ""]))


def _record_file_tool(workspace: Workspace, call: ToolCall, result: str | None) -> None:
    given = {
        squeezed(key): value for key, value in call.arguments.items() if isinstance(value, str)
    }
    if not (named := given.get("path") or given.get("filepath") or given.get("filename")):
        return
    path = located("", named)
    old = workspace.file(path)
    whole = next((given[key] for key in ("filetext", "content", "contents") if key in given), None)
    part = next((given[key] for key in ("newstr", "newstring", "inserttext") if key in given), None)
    workspace.is_altered |= bool((whole or part) and _ALTERING_FILE.search(path))
    if whole is not None and "append" not in f"{call.name} {given.get('mode')}":
        is_new = result is not None and old == File() and not workspace.was_seen(path)
        workspace.note(path, File(old.is_own or is_new, is_edited=True, text=whole))
    elif added := part or whole:
        replaced = given.get("oldstr") or given.get("oldstring")
        is_known = replaced and old.text and replaced in old.text and result is not None
        text = (
            (old.text or "").replace(replaced, added, 1)
            if replaced and is_known
            else f"{old.text or ''}\n{added}"
        )
        workspace.note(path, old._replace(is_edited=True, text=text))
    elif result is not None:
        workspace.notice(path)
        if old.text is None:
            workspace.note(path, old._replace(text=_LINE_NUMBER.sub("", result)))


def _learn_from_output(workspace: Workspace, script: Script, result: str) -> None:
    for command in script.commands:
        if command.program == "git" and "status" in command.words:
            modified = _MODIFIED.findall(result)
            workspace.dirty.update(p for p in modified if not workspace.file(p).is_edited)
        elif command.program in READERS and command.program not in ("echo", "printf"):
            workspace.notice(" ".join(command.words[1:]))
    shown = [command for command in script.commands if command.program != "cd"]
    if len(shown) != 1 or shown[0].redirects:
        return
    command = shown[0]
    paths = [workspace.path(command, word) for word in operands(command.words[1:])]
    output = _LINE_NUMBER.sub("", result) if command.program in ("cat", "ls", "pwd") else ""
    if command.program == "pwd" and not (command.folder or workspace.lingering or workspace.files):
        workspace.root = output.strip() if output.strip().startswith("/") else workspace.root
    elif command.program == "cat" and len(paths) == 1 and workspace.file(paths[0]).text is None:
        workspace.note(paths[0], workspace.file(paths[0])._replace(text=output))
    elif command.program == "ls" and len(paths) < 2 and "-d" not in command.words:
        folder = workspace.key(paths[0] if paths else workspace.path(command, "."))
        if not _CUT_SHORT.search(result):
            workspace.listed.add(folder)
        if folder != "." and "-R" not in command.words:
            workspace.notice(" ".join(f"{folder}/{name}" for name in output.split()))
