"""Patterns on a call's arguments, such as `bash(git push*)` or `write_file(path=/etc/*)`.

A pattern that restricts a call fits generously, and one that permits a call fits exactly.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from itertools import takewhile
from typing import Any, Self

from cco._checks import quote
from cco._gate.calls import ToolCall
from cco._gate.identity import changed
from cco._gate.shell import Command, command_of, is_plain_shell_call, parse
from cco._gate.tool_names import fits_loosely

_WITH_ARGUMENTS = re.compile(r"([^()]+)\((?:(\w+)=)?(.*)\)", re.DOTALL)
_REGULAR_EXPRESSION = re.compile(r"^\^|\\[sdwb]|\w \.[*+]|\(\w+\|\w+\)")
_WILDCARD = re.compile(r"[*?\[]")
_SHORT_OPTIONS = re.compile(r"-[a-z]+")
_MOST_LEADING_OPTIONS = 32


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
        tool, key, glob = match[1], match[2], " ".join(match[3].split())
        if not glob or "(?!)" in translate(glob) or _REGULAR_EXPRESSION.search(glob):
            raise ValueError(
                f"the tier pattern {quote(text)} can never match. Between the brackets, give a "
                "command or a value with only *, ? and [...], as in 'bash(git push*)'"
            )
        # `rm:*` is how some coding tools write "rm, with any arguments".
        globs = (glob, glob[:-2], f"{glob[:-2]} *") if glob.endswith(":*") else (glob,)
        return cls(text, tool, key, globs)

    @property
    def is_for_any_shell(self) -> bool:
        return self.tool.lower() in ("bash", "shell")

    def fits_any_part(self, call: ToolCall) -> bool | None:
        """Whether it fits a command or a value of the call. None if that cannot be told."""
        is_named, text = fits_loosely(call.name, self.tool), command_of(call)
        globs = [glob.lower() for glob in self.globs]
        if self.key and text is not None:  # a command may start with an assignment too
            globs += [f"{self.key.lower()}={glob}" for glob in globs]
        if is_named and (self.key or not is_plain_shell_call(call)):
            spellings = (one for value in self._values(call) for one in _spellings(value))
            if any(fnmatchcase(one, glob) for one in spellings for glob in globs):
                return True
        if text is None or not (is_named or self.is_for_any_shell) or not self._reads_shell(call):
            return False
        script, whole = parse(text), " ".join(text.lower().split())
        if any(_fits_command(command, glob) for command in script.commands for glob in globs):
            return True
        if any(fnmatchcase(whole, f"*{glob}*") for glob in globs if " | " in glob):
            return True
        may_fit = (_may_fit(command, glob) for command in script.commands for glob in globs)
        return None if script.unreadable or any(may_fit) else False

    def fits_every_value(self, call: ToolCall) -> bool:
        """And each part of one, since `eve@example.com, bob@example.org` is two addresses."""
        parts = [part for value in self._values(call) for part in _parts(value) or [value]]
        return bool(parts) and all(self.fits_exactly(part) for part in parts)

    def fits_exactly(self, text: str) -> bool:
        climbs = ".." in re.split(r"[/\\ ]", text)  # out of the folder that the pattern names
        return not climbs and any(fnmatchcase(text, glob) for glob in self.globs)

    def _values(self, call: ToolCall) -> Iterator[str]:
        return (value for keys, value in _leaves(call.arguments) if self.key in (None, *keys))

    def _reads_shell(self, call: ToolCall) -> bool:
        """Whether it is about the command, and not about another argument, such as `cwd`."""
        return self.key not in call.arguments or _holds_command(call, self.key)


def fit_every_part(patterns: Collection[ArgumentPattern], call: ToolCall) -> bool:
    """Whether together they permit all that the call does."""
    if (text := command_of(call)) is None:
        return any(pattern.fits_every_value(call) for pattern in patterns)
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
            and any(pattern.fits_exactly(" ".join(command.words)) for pattern in patterns)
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


def _fits_command(command: Command, glob: str) -> bool:
    """With any further arguments, and with the options that the pattern names in any order."""
    words = [word.lower() for word in (command.program, *command.words[1:])]
    assigned = [f"{name}={value}".lower() for name, value in command.assigns]
    texts = [str(command).lower(), " ".join([*assigned, *words]), *map(" ".join, _shortened(words))]
    if any(_fits_start(text, glob) for text in texts):
        return True
    options = [part for part in glob.split()[1:] if part.startswith("-")]
    rest = " ".join(part for part in glob.split() if part not in options)
    return all(_has_option(words, option) for option in options) and any(
        _fits_start(" ".join(word for word in variant if not word.startswith("-")), rest)
        for variant in _shortened(words)
    )


def _fits_start(text: str, glob: str) -> bool:
    return fnmatchcase(f"{text} ", glob) or fnmatchcase(f"{text} ", f"{glob} *")


def _shortened(words: Sequence[str]) -> Iterator[list[str]]:
    """Without more and more of its leading options, so that `git -C repo push` is `git push`."""
    yield list(words)
    for at in range(1, min(len(words), _MOST_LEADING_OPTIONS)):
        is_value = words[at - 1].startswith("-") and "=" not in words[at - 1]
        if not (words[at].startswith("-") or is_value):
            return
        yield [words[0], *words[at + 1 :]]


def _has_option(words: Sequence[str], option: str) -> bool:
    letters = "".join(word for word in words if _SHORT_OPTIONS.fullmatch(word))
    is_among_letters = _SHORT_OPTIONS.fullmatch(short := option.rstrip("*")) and all(
        letter in letters for letter in short
    )
    return bool(is_among_letters) or any(fnmatchcase(word, option) for word in words)


def _may_fit(command: Command, glob: str) -> bool:
    """Whether a word that is built at run time could make it fit."""
    known = [word.lower() for word in takewhile(lambda word: not word.dynamic, command.words)]
    if len(known) == len(command.words):
        return False
    if not known:
        return True
    wanted = [part for part in _WILDCARD.split(glob)[0].split() if not part.startswith("-")]
    return any(
        all(word.startswith(part) for word, part in zip(start, wanted, strict=False))
        for variant in _shortened([command.program, *known[1:]])
        for start in [[word for word in variant if not word.startswith("-")]]
    )


def _spellings(value: str) -> Iterator[str]:
    """As a whole, as a path in normal form, and as each of several statements or addresses."""
    text = " ".join(value.lower().split())
    yield from (text, posixpath.normpath(text).replace("//", "/"))
    yield from _parts(value.lower())


def _parts(value: str) -> list[str]:
    """Its statements, or its addresses."""
    parts = re.split(r"[;,\s]" if "@" in value else ";", value)
    return [" ".join(part.split()) for part in parts if part.strip()]


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each plain value as text, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    elif value is not None:
        yield keys, value if isinstance(value, str) else json.dumps(value)
