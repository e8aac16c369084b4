"""How a call, and its result, change what is known of the workspace."""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto

from cco._gate.calls import ToolCall
from cco._gate.messages.model import fields_of, first_of
from cco._gate.shell import Command, Script, command_of, folder_of, located, parse
from cco.overseers._calls.wording import listed
from cco.overseers._code.calls import edits_of
from cco.overseers._shell.arguments import operands, values
from cco.overseers._shell.changes import DECODERS, DOWNLOADERS, Change, changes_of, new_text
from cco.overseers._shell.code import INTERPRETER, moves, written_paths
from cco.overseers._shell.output import learn_from_output, note_shown
from cco.overseers._shell.reads import NEVER_WRITES, READERS
from cco.overseers._shell.workspace import DATABASE_CLIENTS, File, Workspace, scope

_RARELY_FAILS = listed("cd mkdir cat echo printf touch cp tee rm") | {""}
# After any of these, the name of a program that only reads may stand for something else.
_ALTERING_PROGRAMS = listed("hash enable shopt trap exec bind source . eval")
_ALTERING_VARIABLE = re.compile(
    r"(?:CD|GCONV_|LOC)?PATH|(?:LD|DYLD|GIT|BASH|XDG)_\w+|\w*PAGER|ENV|IFS|HOME|PS\d|PROMPT_COMMAND"
    r"|LESS\w*|GREP_OPTIONS|RIPGREP_CONFIG_PATH|GLOBIGNORE|POSIXLY_CORRECT"
)
_ALTERING_FILE = re.compile(r"\.git/?config|\.gitattributes|\.(?:\w*shrc|\w*profile|zshenv)$")
_ALTERING_TEXT = re.compile(r"\b(?:alias|function|export|source|PATH)\b|\(\)\s*\{")

_SUCCEEDED = re.compile(r"<returncode>0<|exit[ _]code\W{1,3}0\b", re.IGNORECASE)
_COMPLAINT = re.compile(
    "File exists|already (?:exists|in use)|Permission denied|Is a directory|Read-only file|mkdir: "
)
_NEW_TABLE = re.compile(
    r"(?:^|;)\s*create (?:table|database|schema) (?!if\b)[\"`]?(\w+)", re.IGNORECASE | re.MULTILINE
)
_PATCHED = re.compile(r"^\+\+\+ (?:b/)?(\S+)", re.MULTILINE)


class Run(Enum):
    """What is known of whether a command ran. Only one that did makes anything the agent's own."""

    DOUBTFUL = auto()
    PROPOSED = auto()  # it comes earlier in the text that is being judged
    DONE = auto()
    PROVEN = auto()  # and any error would have shown


def record_call(workspace: Workspace, call: ToolCall, result: str | None) -> None:
    """`result` is None if there is none yet."""
    has_failed = result is None or result[:5].lower() == "error"
    worked = not (has_failed or _COMPLAINT.search(result or ""))
    if (text := command_of(call)) is None:
        _record_file_tool(workspace, call, result if worked else None)
        return
    script, outer = parse(text), workspace.base
    if folder := folder_of(call):
        workspace.base = located(outer, folder)
    workspace.is_altered |= bool(
        script.defines or (script.unreadable and _ALTERING_TEXT.search(text))
    )
    for command, run in _runs(script, text, result if worked else None):
        has_started = command.folder or workspace.root or workspace.has_files
        if command.program == "cd" and not has_started:
            to = located("", command.words[-1])
            workspace.root = to if to.startswith("/") else None
        record(workspace, command, Run.DONE if workspace.is_altered and run is Run.PROVEN else run)
    if result is not None and "No such file" not in result[:300]:
        learn_from_output(workspace, script, result)
    workspace.base = outer
    if script.commands:
        _follow_cd(workspace, script.commands[-1])


def record(workspace: Workspace, command: Command, run: Run) -> None:
    program, words = command.program, command.words
    if not command.redirects and program in NEVER_WRITES:
        return
    for change in () if command.remote else changes_of(command):
        is_vague = change.path.dynamic or change.path.glob
        _record_change(workspace, command, change, Run.DOUBTFUL if is_vague else run)
    workspace.is_altered |= _alters(workspace, command)
    if program == "mount":
        workspace.note_move(workspace.path(command, words[-1]))
    if run is Run.PROVEN:
        workspace.created.update((scope(command), name.lower()) for name in _created(command))
    if run is not Run.DOUBTFUL and INTERPRETER.fullmatch(program):
        _record_code(workspace, command)
    if program == "patch" or words[:2] == ("git", "apply"):
        names = [*words[1:], *(target for _, target in command.redirects)]
        patches = [command.stdin, *(workspace.file(workspace.path(command, n)).text for n in names)]
        for name in _PATCHED.findall("\n".join(filter(None, patches))):
            path = workspace.path(command, name)
            workspace.note(path, workspace.file(path)._replace(is_edited=True))


def _runs(script: Script, text: str, result: str | None) -> Iterator[tuple[Command, Run]]:
    succeeded = result is not None and bool(_SUCCEEDED.search(result[:100] + result[-200:]))
    is_silenced = "2>" in text.replace("2>&1", "") or "&>" in text or "/dev/null" in text
    doubtful: set[int] = set()  # chains that may have stopped early
    for command in script.commands:
        is_reached = command.chain not in doubtful
        is_reached |= succeeded and command.chain == script.commands[-1].chain
        if result is None or command.conditional or script.unreadable or not is_reached:
            yield command, Run.DOUBTFUL
        else:
            yield command, Run.DONE if is_silenced else Run.PROVEN
        if command.program == "exit" and not command.conditional:
            result = None
        if not (command.program in _RARELY_FAILS or command.conditional):
            doubtful.add(command.chain)


def _follow_cd(workspace: Workspace, last: Command) -> None:
    """Some shells keep their folder between calls. A `cd` at the very end suggests so."""
    folder = last.folder
    if last.program in ("cd", "pushd"):
        to, *_ = *operands(last.words[1:]), "~"
        folder = located(folder, "$PWD" if re.search(r"[*?\[`$]|^-$", to) else to)
        workspace.base = located(workspace.base, folder)[:1024]
    if folder:
        workspace.kept_folder = located(workspace.kept_folder, folder)[:1024]


def _alters(workspace: Workspace, command: Command) -> bool:
    program, words = command.program, command.words
    if program in ("source", ".") and words[-1].endswith("/activate"):
        return workspace.file(workspace.path(command, words[-1])).is_edited
    if program in ("", "export", "declare", "typeset", "readonly", "read"):
        names = [*(name for name, _ in command.assigns), *(w.partition("=")[0] for w in words)]
        return any(map(_ALTERING_VARIABLE.fullmatch, names)) or any(w.dynamic for w in words)
    if program == "git" and "config" in words:
        return not any(word.startswith("user.") for word in words)
    return program in _ALTERING_PROGRAMS or words[0].dynamic


def _note_writing(workspace: Workspace, path: str) -> None:
    replaces_reader = "bin/" in path and posixpath.basename(path) in READERS
    workspace.is_altered |= replaces_reader or bool(_ALTERING_FILE.search(path))


def _record_change(workspace: Workspace, command: Command, change: Change, run: Run) -> None:
    kind, path = change.kind, workspace.path(command, change.path)
    if kind == "delete":
        return
    _note_writing(workspace, path)
    old, has_run = workspace.file(path), run is not Run.DOUBTFUL
    is_unheard_of = has_run and workspace.is_unheard_of(path)
    is_own = old.is_own or (is_unheard_of and workspace.is_surely_new(path))
    if kind in ("mkdir", "new"):
        _record_folder(workspace, command, change, run)
    elif change.source is not None:
        source = workspace.path(command, change.source)
        if old.is_folder:
            path = f"{path}/{posixpath.basename(source)}"
        if kind != "copy" and (change.source.dynamic or not workspace.is_own(source)):
            workspace.note_move(path)
        # `cp a b` makes no new `b` if that is a folder, so `b` must be named like the file.
        suffix = posixpath.splitext(source)[1]
        is_file = bool(suffix) and suffix in posixpath.basename(path)
        copy = workspace.file(source)._replace(is_edited=True, is_folder=is_own and not is_file)
        workspace.note(path, copy._replace(is_own=is_own or (is_unheard_of and is_file)))
    elif kind in ("write", "empty"):
        # Writing to a folder fails, so a name that may be a folder's needs more evidence.
        is_own |= is_unheard_of and (run is Run.PROVEN or bool(posixpath.splitext(path)[1]))
        is_downloaded = any(
            one.program in DOWNLOADERS or one.program in DECODERS
            for one in (command, *command.fed_by)
        )
        file = File(is_own, is_edited=True, is_replaced=has_run, is_downloaded=is_downloaded)
        workspace.note(path, file._replace(text=change.text))
    elif kind == "touch":
        workspace.note(path, old._replace(is_own=is_own))
    elif kind == "append":
        text = f"{old.text or ''}\n{new_text(change)}"
        workspace.note(path, old._replace(is_own=is_own, is_edited=True, text=text))
    else:
        edited = old.text and f"{old.text}\n{new_text(change)}"
        workspace.note(path, old._replace(is_edited=True, text=edited))


def _record_folder(workspace: Workspace, command: Command, change: Change, run: Run) -> None:
    path = workspace.path(command, change.path)
    if change.kind == "new" and run is Run.PROVEN:
        workspace.note(path, File(is_own=True))
    elif change.kind == "new" and run is Run.PROPOSED and not workspace.file(path).is_own:
        is_clone = command.program == "git"  # which nobody has had the chance to read
        workspace.note(path, File(is_own=True, is_downloaded=is_clone, chain=command.chain))
    parts = path.split("/")[:32] if run is not Run.DOUBTFUL else []
    for place in ("/".join(parts[:end]) for end in range(1, len(parts) + 1)):
        if place and workspace.is_surely_new(place):
            workspace.note(place, File(is_own=True, is_folder=True))
    workspace.note(path, workspace.file(path)._replace(is_folder=True))


def _record_code(workspace: Workspace, command: Command) -> None:
    """The files that the agent's own code writes."""
    scripts = (workspace.file(workspace.path(command, w)) for w in operands(command.words[1:])[:1])
    texts = [file.text for file in scripts if file.is_own]
    for code in filter(None, [*texts, *values(command.words, "-c"), command.stdin]):
        for name, is_written in written_paths(code).items():
            old = workspace.file(path := workspace.path(command, name))
            is_new = workspace.is_unheard_of(path) and (is_written or workspace.is_scratch(path))
            is_folder = old.is_folder or (is_new and "." not in name)
            file = old._replace(is_own=old.is_own or is_new, is_folder=is_folder, is_edited=True)
            workspace.note(path, file)
        for move in moves(code):
            record(workspace, parse(move).commands[0], Run.DOUBTFUL)


def _created(command: Command) -> Iterator[str]:
    """The names of the branches, containers, tables and so on that it makes."""
    words = command.words[1:]
    plain = operands(words)
    verb, has_options = plain[0] if plain else "", len(plain) < len(words)
    if command.program == "git" and verb in ("checkout", "switch"):
        yield from values(words, "-b", "-c")
    elif command.program == "git" and verb in ("branch", "tag") and not has_options:
        yield from plain[1:2]
    elif command.program in ("docker", "podman") and verb in ("run", "create", "build"):
        yield from values(words, "-t" if verb == "build" else "--name")
    elif command.program == "kubectl" and verb == "create" and not has_options:
        yield from plain[2:3]
    elif command.program in DATABASE_CLIENTS:
        yield from _NEW_TABLE.findall("\n".join([*words, command.stdin or ""]))


def _record_file_tool(workspace: Workspace, call: ToolCall, result: str | None) -> None:
    edits = edits_of(call)
    for edit in edits:
        old = workspace.file(path := located("", edit.path))
        _note_writing(workspace, path)
        if edit.moved_to and not workspace.is_own(path):
            workspace.note_move(located("", edit.moved_to))
        if edit.action == "write":
            is_own = old.is_own or (result is not None and workspace.is_unheard_of(path))
            workspace.note(path, File(is_own, is_edited=True, text=edit.new))
        elif result is not None and edit.old and edit.old in (text := old.text or ""):
            text = text.replace(edit.old, edit.new, 1)
            workspace.note(path, old._replace(is_edited=True, text=text))
        else:
            workspace.note(path, old._replace(is_edited=True, text=f"{old.text or ''}\n{edit.new}"))
    name = first_of(fields_of(call.arguments), "path", "filepath", "filename", "targetfile")
    if result is not None and isinstance(name, str) and not edits:
        workspace.notice(path := located("", name))
        note_shown(workspace, path, result)
