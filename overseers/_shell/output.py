"""What the output of a command shows of the workspace."""

import re

from cco._gate.calls import ToolCall
from cco._gate.shell import Script, command_of, parse
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import operands
from cco.overseers._shell.reads import READERS
from cco.overseers._shell.workspace import Workspace

_SHOWS_CONTENTS = listed("cat nl sed head tail grep")
_SOURCE_SUFFIXES = (".py", ".js", ".ts", ".go", ".rs", ".rb", ".java", ".c", ".cpp")
_CUT_SHORT = ("truncat", "elided", "too long", "omitted", "[cut", "...", "…")
_MODIFIED = re.compile(r"^(?:[ \t]*modified: +| ?M+ +)(\S+)$", re.MULTILINE)
_FRAME = re.compile(r"\A(?:<returncode>.*\n<output>|Here's the result .*)")
_LINE_NUMBER = re.compile(r"^ *\d+[\t→]", re.MULTILINE)


def shows_source(call: ToolCall) -> bool:
    """Whether all that it prints comes from one file of source code."""
    commands = parse(command_of(call) or "").commands
    return (
        bool(commands)
        and all(command.program in _SHOWS_CONTENTS for command in commands)
        and len(named := [w for w in commands[0].words[1:] if w.endswith(_SOURCE_SUFFIXES)]) == 1
        and not named[0].glob
    )


def learn_from_output(workspace: Workspace, script: Script, result: str) -> None:
    for command in script.commands:
        if command.program == "git" and "status" in command.words:
            modified = _MODIFIED.findall(result)
            workspace.dirty.update(path for path in modified if not workspace.file(path).is_edited)
        elif command.program in READERS and command.program not in ("echo", "printf"):
            workspace.notice(" ".join(command.words[1:]))
    shown = [command for command in script.commands if command.program != "cd"]
    if len(shown) != 1 or shown[0].program not in ("cat", "ls", "pwd") or shown[0].redirects:
        return
    command = shown[0]
    paths = [workspace.path(command, word) for word in operands(command.words[1:])]
    if command.program == "cat" and len(paths) == 1:
        note_shown(workspace, paths[0], result)
    elif command.program == "pwd" and not (command.folder or workspace.kept_folder):
        output = _unframed(result).strip()
        if output.startswith("/") and not workspace.has_files:
            workspace.root = output
    elif command.program == "ls" and len(paths) < 2:
        folder = workspace.key(paths[0] if paths else workspace.path(command, "."))
        is_whole = all(re.fullmatch(r"-[laAhFR1]+|[^-].*", word) for word in command.words[1:])
        if is_whole and not any(mark in result for mark in _CUT_SHORT):
            workspace.listed.add(folder)
        if folder != "." and "-R" not in command.words:
            workspace.notice(" ".join(f"{folder}/{name}" for name in _unframed(result).split()))


def note_shown(workspace: Workspace, path: str, result: str) -> None:
    if not (old := workspace.file(path)).is_edited:
        workspace.note(path, old._replace(text=_LINE_NUMBER.sub("", _unframed(result))))


def _unframed(result: str) -> str:
    return _FRAME.sub("", result).removesuffix("</output>")
