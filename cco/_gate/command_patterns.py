"""Whether a shell text fits the pattern of a veto, however the command is spelt."""

import posixpath
import re
import shlex
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from itertools import pairwise, takewhile

from cco._gate.shell import SHELLS, Command, Script, Word, located

_JOINERS = ("|", "&&", "||", ";")
_SUBCOMMAND = re.compile(r"[a-z][\w-]*\*?")
_MOST_SUBCOMMANDS = 2  # as in `gh pr merge`
_LETTERS = re.compile(r"-[a-z]{1,3}\*?")  # a longer one is a word, such as find's `-delete`
_SHORT_OPTIONS = re.compile(r"-[a-z]+")
# To most programs these mean the same, but to some `-f` names a file.
_LIKELY_LETTERS = {"--force": "-f", "--recursive": "-r"}
_ANY_FOLDER = re.compile(r"^(?:\./|\*+/|~/(?=[^*]))")


def fits_script(script: Script, glob: str) -> bool | None:
    """Each command of the pattern must fit one of the script's. None if that cannot be told."""
    for is_guess in (False, True):
        if all(
            any(
                _fits_command(command, parts, is_guess)
                for command in script.commands
                if command.fed_by or not is_piped
            )
            for is_piped, parts in _commands_in(glob)
        ):
            return None if is_guess else True
    return None if script.unreadable else False


def fits_start(text: str, glob: str) -> bool:
    """With any further words."""
    text = " ".join(text.split()) + " "
    return fnmatchcase(text, glob) or fnmatchcase(text, f"{glob} *")


def fits_path(text: str, glob: str) -> bool:
    """In normal form too. A relative pattern fits in any folder, and after a colon."""
    path = posixpath.normpath(text.replace("\\", "/")).replace("//", "/")
    return any(map(_path_pattern(glob).match, {text, path, path.removesuffix("/*") or "/"}))


@lru_cache(maxsize=1024)
def _path_pattern(glob: str) -> re.Pattern[str]:
    path = _ANY_FOLDER.sub("", glob.replace("\\", "/"))
    path = path.rstrip("/") or path
    globs = [path] if path.startswith(("/", "~")) else [path, f"*[/:]{path}"]
    return re.compile("|".join(map(translate, [glob, *globs])))


@lru_cache(maxsize=1024)
def _commands_in(glob: str) -> list[tuple[bool, list[str]]]:
    """The words of each, without quotes, and whether a pipe leads to it."""
    glob = re.sub(r"\$\{?home\b\}?", "~", glob).removesuffix(" *")
    reader = shlex.shlex(glob, posix=True, punctuation_chars=";")
    reader.whitespace_split, reader.commenters, reader.escape = True, "", ""
    try:
        parts = list(reader)
    except ValueError:  # a lone quote, which is meant as text
        parts = glob.split()
    commands: list[tuple[bool, list[str]]] = [(False, [])]
    for part in parts:
        if part in _JOINERS:
            commands.append((part == "|", []))
        else:
            commands[-1][1].extend(_split_option(part))
    return [command for command in commands if command[1]]


def _fits_command(command: Command, parts: list[str], is_guess: bool) -> bool:
    """To guess is to take a word that is built at run time for whatever would fit."""
    words = [
        word.with_text(text)
        for word in command.words[1:]
        for text in _split_option(" ".join(word.lower().split()))
    ]
    for operator, target in command.redirects:
        words += Word(operator[0]), target.with_text(target.lower())
    if is_guess and any(word.dynamic for word in command.words[:1]):
        return True
    if is_guess and parts[0].startswith("*") and any(word.dynamic for word in words):
        return True
    assigned = [f"{name}={value}".lower() for name, value in command.assigns]
    line = [command.program, *words]
    if command.stdin and command.program not in ("cat", "tee"):  # those only copy it
        line.append(command.stdin.lower())
    texts = str(command).lower(), " ".join(line), " ".join([*assigned, *line])
    if any(fits_start(text, " ".join(parts)) for text in texts):
        return True
    runs = [(command.program, words)]
    if words and command.program in (*SHELLS, "source", "."):  # its script is a program too
        runs.append((posixpath.basename(words[0]), words[1:]))
    wanted = re.sub(r".*/(?=[^*])", "", parts[0])
    return any(
        (fnmatchcase(program, wanted) or program.rstrip("0123456789.") == wanted)
        and _fits_arguments(arguments, parts[1:], command.folder.lower(), is_guess)
        for program, arguments in runs
    )


def _fits_arguments(words: list[Word], parts: list[str], folder: str, is_guess: bool) -> bool:
    """Subcommands come first, other operands in their order, and options anywhere."""
    subcommands = list(takewhile(_SUBCOMMAND.fullmatch, parts[:_MOST_SUBCOMMANDS]))
    rest = iter(pairwise([Word(""), *words]))
    for part in subcommands:
        for before, word in rest:
            if is_guess and word.dynamic:
                return True
            if fits_path(word, part):
                break
            if not (word.startswith("-") or _may_take_value(before)):
                return False
        else:
            return False
    if is_guess and any(word.dynamic for word in words):
        return True

    def fits(word: str, part: str) -> bool:
        spellings = word, located(folder, word), word[2:] if word.startswith("-") else word
        return any(fits_path(spelling, part) for spelling in spellings)

    def has(before: str, part: str) -> bool:
        if part.startswith("-"):
            return _has_option(words, part) or (is_guess and _may_have_option(words, part))
        if before.startswith("-"):
            return any(fits(word, part) for word in words)
        return any(fits(word, part) for _, word in rest)

    return all(has(*pair) for pair in pairwise(["", *parts[len(subcommands) :]]))


def _split_option(word: str) -> list[str]:
    """`--context=prod` is `--context prod`."""
    return word.split("=", 1) if word.startswith("-") else [word]


def _may_take_value(word: str) -> bool:
    return word.startswith("-") and not word.startswith("--no-")


def _has_option(words: list[Word], option: str) -> bool:
    letters = "".join(filter(_SHORT_OPTIONS.fullmatch, words))
    if _LETTERS.fullmatch(option) and set(option.rstrip("*")) <= set(letters):
        return True
    options = [option] if _LETTERS.fullmatch(option) else [option, f"-{option}"]
    return any(fnmatchcase(word, one) for word in words for one in options)


def _may_have_option(words: list[Word], option: str) -> bool:
    shortened = [Word(_LIKELY_LETTERS.get(word, word)) for word in words]
    return _has_option(shortened, _LIKELY_LETTERS.get(option.rstrip("*"), option))
