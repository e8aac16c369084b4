"""Which tool calls are shell commands, whatever the tool is called."""

import re
import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.messages.model import squeezed
from cco._gate.shell.parser import parse
from cco._gate.tool_names import without_server

_COMMAND_KEYS = frozenset(
    {"command", "cmd", "commands", "cmds", "commandline", "cmdline", "argv", "script"}
    | {"shellcommand", "bashcommand", "shellscript", "bashscript", "bash"}
)
_PROGRAM_KEYS = ("program", "executable", "binary")
_ARGUMENT_KEYS = ("args", "arguments", "argv")
# These hold a command only if the tool's name or `language` says that it is a shell.
_INPUT_KEYS = frozenset({"code", "input", "text", "keystrokes", "keys", "chars", "stdin", "args"})
_FOLDER_KEYS = ("cwd", "workdir", "workingdir", "workingdirectory", "directory", "dirpath")
_HARMLESS_KEYS = frozenset(
    {"timeout", "timeoutms", "timeoutsec", "timeoutseconds", "maxoutputlength", "maxoutputtokens"}
    | {"description", "explanation", "justification", "reason", "thought", "securityrisk"}
)
_EDITOR_VERBS = frozenset(
    {"view", "create", "str_replace", "insert", "undo_edit", "delete", "rename", "read", "write"}
)
_SHELL_WORD = re.compile(r"bash|shell|terminal|(?<![a-z])(?:z?sh|cmd|exec|stdin)(?![a-z])")
_SHELL_NAME = re.compile(
    r"(?:run|exec|execute|local)?(?:in)?(?:bash|shell|sh|zsh|terminal)(?:command|cmd|exec|tool)?"
    r"|(?:run|exec|execute)(?:command|cmd)"
)
_SHELL_DESCRIPTION = re.compile(r"(?:the |an? )?(?:bash|shell) command\b", re.IGNORECASE)
_OTHER_LANGUAGE = re.compile(r"python|jupyter|javascript|node|browser|playwright|sql|applescript")
_SHELL_LANGUAGES = ("bash", "sh", "shell", "zsh")


def command_of(call: ToolCall) -> str | None:
    """The shell text of a call. If several arguments hold one, it has them all, a line each.

    >>> command_of(ToolCall("1", "run", {"cmd": ["bash", "-lc", "ls | wc"]}))
    "bash -lc 'ls | wc'"
    >>> command_of(ToolCall("2", "editor", {"command": "view", "path": "a.py"}))
    """
    if len(call.arguments) == 1 and isinstance(text := call.arguments.get("command"), str):
        return text
    texts = list(_texts(call.arguments, call.name.lower()))
    if len(texts) < 2:
        return texts[0] if texts else None
    # An open quote or a last backslash in one must not swallow the next.
    return "\n".join(
        f"eval {shlex.quote(text)}" if parse(text).unreadable or text.endswith("\\") else text
        for text in texts
    )


def folder_of(call: ToolCall) -> str:
    """Where the call's arguments say that it runs, or ""."""
    if len(call.arguments) == 1:
        return ""
    folders = (value for key, value in call.arguments.items() if squeezed(key) in _FOLDER_KEYS)
    return next((folder for folder in folders if isinstance(folder, str)), "")


def is_plain_shell_call(call: ToolCall) -> bool:
    """Whether the tool is surely a shell, and is given one command and nothing else that acts."""
    acting = [
        key
        for key, value in call.arguments.items()
        if not (value in (None, False, "false") or squeezed(key) in _HARMLESS_KEYS)
        and not (squeezed(key) in _FOLDER_KEYS and value == folder_of(call))
    ]
    if len(acting) != 1 or squeezed(acting[0]) not in _COMMAND_KEYS:
        return False
    value = call.arguments[acting[0]]
    if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
        return False
    return is_shell_name(call.name) or _is_described_as_shell(call.schema, acting[0])


@lru_cache(maxsize=1024)
def is_shell_name(name: str) -> bool:
    return bool(_SHELL_NAME.fullmatch(squeezed(without_server(name[-256:]))))


def _is_described_as_shell(schema: Mapping[str, Any] | None, key: str) -> bool:
    described: Any = schema
    for step in ("properties", key, "description"):
        described = described.get(step) if isinstance(described, Mapping) else None
    return isinstance(described, str) and bool(_SHELL_DESCRIPTION.match(described))


def _texts(arguments: dict[str, Any], tool: str, depth: int = 0) -> Iterator[str]:
    fields = [(squeezed(key), value) for key, value in arguments.items()]
    named = dict(fields)
    language = str(named.get("language") or named.get("lang") or "").lower()
    is_shell = language in _SHELL_LANGUAGES or bool(not language and _SHELL_WORD.search(tool))
    is_other = language not in _SHELL_LANGUAGES and bool(_OTHER_LANGUAGE.search(language or tool))
    extra = next((named[key] for key in _ARGUMENT_KEYS if named.get(key)), None)
    has_program = any(key in _PROGRAM_KEYS or key in ("command", "cmd") for key in named)
    for key, value in fields:
        if isinstance(value, dict) and depth < 2:
            yield from _texts(value, tool, depth + 1)
        elif value is extra and has_program:
            continue
        elif key in _COMMAND_KEYS or (key in _PROGRAM_KEYS and (extra or is_shell)):
            is_verb = isinstance(value, str) and value in _EDITOR_VERBS and len(fields) > 1
            if not (is_verb or (key == "script" and is_other)):
                yield from _spelled(key, value, extra, tool, depth)
        elif key in _INPUT_KEYS and is_shell and not is_other:
            yield from _spelled(key, value, None, tool, depth)


def _spelled(key: str, value: Any, extra: Any, tool: str, depth: int) -> Iterator[str]:
    if isinstance(value, list) and value:
        if key in ("commands", "cmds", "script") or not _is_program(value[0]):
            for item in value:
                if isinstance(item, dict) and depth < 2:
                    yield from _texts(item, tool, depth + 1)
                else:
                    yield from _spelled("command", item, None, tool, depth)
            return
        value = shlex.join(map(str, value))
    if isinstance(value, str):
        if isinstance(extra, list):
            extra = shlex.join(map(str, extra))
        yield f"{value} {extra}" if isinstance(extra, str) and key != "argv" else value


def _is_program(first: Any) -> bool:
    return isinstance(first, str) and " " not in first
