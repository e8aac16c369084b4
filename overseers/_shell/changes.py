"""Which files a command deletes, writes or moves."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from cco._gate.shell import Command, Word, printed
from cco.overseers._shell.arguments import has_option, operands, values
from cco.overseers._shell.reads import NEVER_WRITES

DELETERS = frozenset(
    {"rm", "unlink", "shred", "srm", "wipe", "rimraf", "trash", "trash-put", "del", "erase", "rd"}
    | {"remove-item", "ri", "grm"}
)
DOWNLOADERS = frozenset({"curl", "wget", "http", "https", "xh", "aria2c", "iwr", "irm"})
DECODERS = frozenset({"base64", "xxd", "openssl", "gunzip", "rev"})
_NOWHERE = re.compile(r"/dev/(?:null|stdout|stderr|tty|fd/\d+)|-|[<>]\(.*", re.DOTALL)
_NOTHING = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_IN_PLACE = re.compile(r"(?:-[Enprsz0]*i|--in-?place=?)(.*)")
_WIPES = re.compile(r"(?:[12],\$|/\.\*?/|/\^/)?d|s/\.\*//g?|\d*[qQ]|\d+!d")
_SED_ADDITION = re.compile(
    r"(?<![a-z])s([/|#@])(?:\\.|(?!\1).)*+\1((?:\\.|(?!\1).)*+)\1|[\d$/] ?[aic][\\ ]\s*(.*)"
)
_VALUED = {
    "install": ("-t", "-m", "-o", "-g"),
    "scp": ("-P", "-i", "-o"),
    "rsync": ("-e", "--exclude", "--include"),
}
_REMOTE = re.compile(r"[\w.@-]+:")


class Change(NamedTuple):
    """`touch` and `mkdir` stand for what does no harm if the path exists, and `new` for a folder
    that cannot be made if it does."""

    kind: str  # delete, empty, write, append, edit, copy, move, link, touch, mkdir or new
    path: Word
    text: str | None = None  # what is written, if that is known
    source: Word | None = None


@lru_cache(maxsize=1024)
def changes_of(command: Command) -> list[Change]:
    found = list(_redirected(command))
    if not (command.wraps or command.program in NEVER_WRITES):
        found += _by_program(command)
    if command.program == "find" and "-delete" in command.words:
        found.append(Change("delete", Word.at_run_time("$INPUT", [command])))
    return [c for c in found if c.path and (c.kind == "move" or not _NOWHERE.fullmatch(c.path))]


def new_text(change: Change) -> str:
    """What a change adds. For `sed`, that is the new text in `s/old/new/` or `3i new`."""
    if change.kind != "edit":
        return change.text or ""
    found = _SED_ADDITION.findall((change.text or "")[:2000])
    return "\n".join(replacement or line for _, replacement, line in found)


def is_remote(word: str) -> bool:
    return bool(_REMOTE.match(word))


def _output(command: Command) -> str | None:
    program, arguments = command.program, command.words[1:]
    if program in ("", ":", "true") or any(word in _NOTHING for word in arguments):
        return ""
    if program == "tee" or (program == "cat" and not arguments):
        return "" if "/dev/null" in command.inputs else command.stdin
    return printed(command.words)


def _written(path: Word, text: str | None, appends: bool) -> Change:
    is_blank = text is not None and text.strip() in ("", "{}", "[]")
    return Change("append" if appends else "empty" if is_blank else "write", path, text)


def _redirected(command: Command) -> Iterator[Change]:
    for operator, target in command.redirects:
        if operator != "<":
            yield _written(target, _output(command), operator == ">>")


def _by_program(command: Command) -> Iterator[Change]:
    program, words = command.program, command.words[1:]
    if program in DELETERS:
        paths = operands(words, ("-n", "-s") if program == "shred" else ())
        if not paths and command.fed_by:  # PowerShell pipes the files themselves
            paths = [Word.at_run_time("$INPUT", command.fed_by)]
        yield from (Change("delete", path) for path in paths)
    elif program == "truncate":
        yield from (Change("empty", path) for path in operands(words, ("-s", "--size", "-r")))
    elif program in ("tee", "sponge"):
        appends = has_option(words, "a", "--append")
        yield from (_written(path, _output(command), appends) for path in operands(words))
    elif program == "dd":
        given = {word.partition("=")[0]: word.with_text(word.partition("=")[2]) for word in words}
        if "of" in given:
            yield Change("empty" if given.get("if") in _NOTHING else "write", given["of"])
    elif program in ("cp", "mv", "ln", "install", "rsync", "scp"):
        yield from _copied(program, words)
    elif program == "git" and words[:1] == ("mv",):
        yield from _copied("mv", words[1:])
    elif program == "touch":
        yield from (Change("touch", path) for path in operands(words, ("-d", "-t", "-r")))
    elif program == "mkdir":
        is_quiet = bool(command.redirects) or any(word.startswith("-") for word in words)
        yield from (Change("mkdir" if is_quiet else "new", p) for p in operands(words, ("-m",)))
    elif program in ("sed", "gsed", "perl", "yq"):
        yield from _edited_in_place(words, is_sed=program.endswith("sed"))
    elif program in ("ed", "ex", "vi", "vim", "nvim") and (command.stdin or values(words, "-c")):
        yield Change("edit", words[-1], "\n".join([*words[:-1], command.stdin or ""]))
    else:
        yield from _by_other_program(program, words)


def _by_other_program(program: str, words: tuple[Word, ...]) -> Iterator[Change]:
    """For one whose main job is not to handle files."""
    if words[:1] in (("startproject",), ("startapp",), ("new",)) and len(words) == 2:
        if program in ("django-admin", "django", "cargo"):
            yield Change("new", words[1])
    elif program in DOWNLOADERS:
        yield from (Change("write", path) for path in _downloaded(program, words))
    elif program == "git" and words[:1] == ("clone",):
        url, *folder = operands(words[1:], ("-b", "--branch", "--depth")) or [Word()]
        named = url.with_text(posixpath.basename(url).removesuffix(".git"))
        yield Change("new", folder[0] if folder else named)
    elif program == "ssh-keygen" and not has_option(words, "lyFR"):
        yield from (Change("write", path) for path in values(words, "-f"))
    elif program == "awk" and "inplace" in words:
        yield Change("edit", words[-1], " ".join(words[:-1]))
    else:
        yield from _named_outputs(program, words)


def _named_outputs(program: str, words: tuple[Word, ...]) -> Iterator[Change]:
    outputs = values(words, "-o", "-out", "--out", "--output")
    if program in ("ffmpeg", "convert", "magick", "sox"):
        outputs += words[-1:]
    for path in outputs:  # one in the project is usually meant to be made anew
        if words.count(path) > 1 and "." in path[1:] and program != "sort":
            yield Change("empty", path)  # it takes the place of its own input
        elif path.startswith(("/", "~")):
            yield Change("write", path)


def _edited_in_place(words: tuple[Word, ...], is_sed: bool) -> Iterator[Change]:
    if not (option := next(filter(None, map(_IN_PLACE.fullmatch, words)), None)):
        return
    scripts = values(words, "-e", "--expression")
    paths = [word for word in operands(words) if word and word not in scripts]
    scripts, paths = (scripts, paths) if scripts else (paths[:1], paths[1:])
    script = "\n".join(scripts)
    for path in paths:
        if suffix := option[1]:
            yield Change("copy", path.with_text(path + suffix), source=path)
        is_wiped = _WIPES.fullmatch(script) or (is_sed and has_option(words, "n"))
        yield Change("empty" if is_wiped else "edit", path, script)


def _copied(program: str, words: tuple[Word, ...]) -> Iterator[Change]:
    paths = operands(words, _VALUED.get(program, ("-t",)))
    into = values(words, "--target-directory", "-t") if program in ("cp", "mv") else []
    if not into and len(paths) < 2:
        return
    target, sources = (into[0], paths) if into else (paths[-1], paths[:-1])
    is_folder = (
        bool(into) or len(sources) > 1 or target.endswith("/") or target in (".", "..", "~", "/tmp")
    )
    moves = program == "mv" or "--remove-source-files" in words
    kind = "move" if moves else "link" if program == "ln" else "copy"
    for source in () if is_remote(target) else sources:
        name = posixpath.basename(source.rstrip("/"))
        path = target.with_text(posixpath.join(target, name)) if is_folder else target
        yield Change("empty", path) if source in _NOTHING else Change(kind, path, source=source)


def _downloaded(program: str, words: tuple[Word, ...]) -> list[Word]:
    if named := values(words, "-O" if program == "wget" else "-o", "--output", "--output-document"):
        return named
    if program == "wget" or has_option(words, "O", "--remote-name"):
        folder, *_ = *values(words, "-P", "--directory-prefix", "--output-dir"), ""
        urls = (word.partition("?")[0] for word in words if re.match(r"\w+://|[\w.-]+\.\w+/", word))
        return [Word(posixpath.join(folder, posixpath.basename(url))) for url in urls]
    return []
