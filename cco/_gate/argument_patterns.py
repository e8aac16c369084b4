"""Patterns on a call's arguments, such as `bash(git push*)` or `write_file(path=/etc/*)`.

A pattern that restricts a call fits generously, and one that permits a call fits exactly.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from typing import Any, Self

from cco._checks import quote
from cco._gate.calls import ToolCall
from cco._gate.command_patterns import fits_path, fits_script, fits_start
from cco._gate.identity import changed
from cco._gate.messages.model import fields_of
from cco._gate.shell import Command, command_of, is_plain_shell_call, parse
from cco._gate.tool_names import fits_loosely

_WITH_ARGUMENTS = re.compile(r"([^()]+)\(\s*(?:(?:\w+\.)*(\w[\w-]*) ?=(?!=))?(.*)\)", re.DOTALL)
_QUOTED = re.compile(r"""^(["'])((?:(?!\1).)*)\1$""")
_OTHER_SYNTAX = re.compile(
    r"^\^|\\[sdw][+*]|\\b(?!\w)|\w \.[*+]|[\w*]\|[\w*]"  # a regular expression
    r"|^\w+ ?(?:[!=]=|[<>]=? ?-?\d)"  # a comparison
    r"|\*, |, \w+="  # a list
    r"|^(?:domain|command|path):(?!\*$)"  # another tool's way to name an argument
)
_HOST = re.compile(r"://([^/?#\\]*)")


@dataclass(frozen=True)
class ArgumentPattern:
    text: str  # as the user wrote it
    tool: str
    key: str | None  # the argument that it is about, if it names one
    globs: tuple[str, ...]

    @classmethod
    def read(cls, text: str) -> Self | None:
        """None for a pattern on a name alone."""
        if not (match := _WITH_ARGUMENTS.fullmatch(text)):
            return None
        tool, key, glob = match[1], match[2], _QUOTED.sub(r"\2", " ".join(match[3].split()))
        if not glob.strip("|&; ") or "(?!)" in translate(glob) or _OTHER_SYNTAX.search(glob):
            raise ValueError(
                f"the tier pattern {quote(text)} can never match. Between the brackets, give one "
                "command or value with only *, ? and [...], as in 'bash(git push*)' or "
                "'write_file(path=/etc/*)'. For anything else, give a function"
            )
        # `rm:*` is how some coding tools write "rm, with any arguments".
        globs = (glob, glob[:-2], f"{glob[:-2]} *") if glob.endswith(":*") else (glob,)
        return cls(text, tool, key, tuple(filter(None, globs)))

    @property
    def is_for_any_shell(self) -> bool:
        return self.tool.lower() in ("bash", "shell")

    def fits_any_part(self, call: ToolCall) -> bool | None:
        """Whether it fits a command or a value of the call. None if that cannot be told."""
        is_named, text = fits_loosely(call.name, self.tool), command_of(call)
        globs = [glob.lower() for glob in self.globs]
        is_command = text is not None and (self.is_for_any_shell or is_plain_shell_call(call))
        if is_named and (self.key or not is_command):
            leaves = list(_leaves(call.arguments))
            meant = [value for keys, value in leaves if self._is_about(keys)]
            if _fits_some_part(meant, globs):
                return True
            # The rule may have the argument's name wrong, as `path` for `filename`.
            known = fields_of((call.schema or {}).get("properties"))
            may_be_misnamed = not (meant or text or self._is_about(known))
            telling = [glob for glob in globs if may_be_misnamed and "*" in glob and glob != "*"]
            if _fits_some_part((value for _, value in leaves), telling):
                return None
        if text is None or not (is_named or self.is_for_any_shell) or not self._reads_shell(call):
            return False
        if self.key:  # a command may start with an assignment too
            globs += [f"{self.key.lower()}={glob}" for glob in globs]
        fits = {fits_script(parse(text), glob) for glob in globs}
        return True if True in fits else None if None in fits else False

    def permits_values(self, call: ToolCall) -> bool:
        """And each part of one, since `eve@example.com, bob@example.org` is two addresses."""
        values = (value for keys, value in _leaves(call.arguments) if self.key in (None, *keys))
        parts = [part for value in values for part in _parts(value, self.globs[0]) or [value]]
        return bool(parts) and all(
            any(_fits_exactly(part, glob) for glob in self.globs) for part in parts
        )

    def permits_command(self, words: Sequence[str]) -> bool:
        """`rm /tmp/*` does not permit `rm /tmp/a /etc/b`: a path's `*` stays within its word."""
        operands = [word for word in words if not word.startswith("-")]
        return any(
            _fits_exactly(" ".join(words), glob)
            and (
                "/" not in glob.partition(" ")[2]
                or all(any(fnmatchcase(word, part) for part in glob.split()) for word in operands)
            )
            for glob in self.globs
        )

    def _is_about(self, keys: Iterable[str]) -> bool:
        return self.key is None or any(fits_loosely(key, self.key) for key in keys)

    def _reads_shell(self, call: ToolCall) -> bool:
        """Whether it is about the command, and not about another argument, such as `cwd`."""
        return self.key not in call.arguments or _holds_command(call, self.key)


def fit_every_part(patterns: Collection[ArgumentPattern], call: ToolCall) -> bool:
    """Whether together they permit all that the call does."""
    if (text := command_of(call)) is None:
        return any(pattern.permits_values(call) for pattern in patterns)
    script = parse(text)
    # The user's pattern names the tool, so only the call's other arguments are in doubt.
    is_plain = is_plain_shell_call(changed(call, name="bash")) and script.is_plain
    patterns = [one for one in patterns if one.key is None or _holds_command(call, one.key)]
    return (
        is_plain
        and bool(script.commands)
        and not script.defines
        and all(
            _does_only_what_it_says(command)
            and any(pattern.permits_command(command.words) for pattern in patterns)
            for command in script.commands
        )
    )


def _holds_command(call: ToolCall, key: str) -> bool:
    return command_of(changed(call, arguments={key: call.arguments.get(key)})) is not None


def _does_only_what_it_says(command: Command) -> bool:
    return not (
        command.assigns
        or any(word.dynamic for word in command.words)
        or any(target != "/dev/null" for _, target in command.redirects)
    )


def _fits_exactly(text: str, glob: str) -> bool:
    if ".." in re.split(r"[/\\ ]", text):  # it climbs out of the folder that the pattern names
        return False
    host = _HOST.search(glob)
    if host and not all(fnmatchcase(one, host[1]) for one in _HOST.findall(text)[:1]):
        return False
    return fnmatchcase(text, glob) or f"{text} *" == glob


def _fits_some_part(values: Iterable[str], globs: list[str]) -> bool:
    return any(_fits_value(value.lower(), glob) for value in values for glob in globs)


def _fits_value(value: str, glob: str) -> bool:
    """A pattern of several words is a statement, which may follow a comment or go on."""
    parts = [value, *_parts(value, glob)]
    if " " in glob:
        parts += re.split(r"[;\n]|\*/", value)
        if any(fits_start(part, glob) for part in parts):
            return True
    return any(fits_path(part.strip("<>"), glob) for part in parts)


def _parts(value: str, glob: str) -> list[str]:
    """Its statements, or its addresses."""
    parts = re.split(r"[;,\s]" if "@" in value and " " not in glob else ";", value)
    return [" ".join(part.split()) for part in parts if part.strip()]


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each plain value as text, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    elif isinstance(value, float) and value.is_integer():
        yield keys, str(int(value))
    elif value is not None:
        yield keys, value if isinstance(value, str) else json.dumps(value)
