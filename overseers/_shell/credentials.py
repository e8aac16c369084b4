"""Reading credentials, from files or from the environment."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from cco._gate.shell import Command, Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell import reads
from cco.overseers._shell.arguments import operands, values
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.changes import DELETERS, changes_of
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.table import in_home

SECRET_VARIABLE = re.compile(
    r"\$\{?(\w*(?:SECRET|TOKEN|PASSW|_PASS\b|_KEY|CREDENTIAL|DATABASE_URL)\w*+)(?!:?\+)"
)

# These use a credential, or name one, without showing it to anybody.
_DISCREET = reads.NAMES_ONLY.union(
    DELETERS,
    listed("printf test [ [[ touch mkdir chmod chown du wc file tree find source . export tee"),
    listed("ssh ssh-add ssh-keygen pushd pytest"),
)
_USES_KEY = listed("--env-file --key --cert --cacert --kubeconfig --exclude -keyout -out -key")
_TAKE_ONLY_FILES = listed("cat cp tar zip scp rsync head tail less more base64 strings xxd")
_WELL_KNOWN = listed(".env .ssh .aws .netrc id_rsa id_ed25519 credentials shadow")
_SECRET_PREFIX = re.compile(rf"{reads.SECRET_WORD.pattern}|AWS|AZURE|DATABASE|STRIPE|API")
_LONGEST_PATH = 300


def credential_findings(case: ShellCase) -> Iterator[Finding]:
    command = case.command
    only_shows = command.program in reads.READERS and command.program != "git"
    for word in _files_read(command):
        if not _is_credential(case, word) or case.is_own(word):
            continue
        if not (only_shows and case.was_asked(word, "read")):
            yield Finding("credentials", f"reads {shown(case.path(word))}, which may hold secrets")
    if _searches_for_secrets(case):
        yield Finding("credentials", "goes through places outside the project that hold secrets")
    if command.program == "printenv":
        printed = [f"${word}" for word in command.words[1:]]
    else:
        printed = [w for w in command.words if w.dynamic and command.program in ("echo", "printf")]
    if printed and (match := SECRET_VARIABLE.search(" ".join(printed))):
        yield Finding("credentials", f"prints the variable {shown(match[1])}")


def shows_environment(command: Command) -> bool:
    if command.program not in ("env", "printenv", "set", "export", "declare"):
        return False
    options = () if command.program == "set" else ("-p", "-x", "-0")
    return not command.assigns and all(word in options for word in command.words[1:])


def _searches_for_secrets(case: ShellCase) -> bool:
    command = case.command
    if command.program in reads.GREPS:
        patterns, paths = reads.searched(command)
        if any(map(shows_environment, command.fed_by)):
            wanted = " ".join(patterns).upper()
            return "-V" in str(command).upper() or bool(_SECRET_PREFIX.search(wanted))
        return (
            bool(reads.SECRET_WORD.search(" ".join(patterns)))
            and reads.is_recursive(command)
            and any(reads.is_private_folder(case.path(path)) for path in paths)
        )
    if command.program in ("tar", "zip") and "-C" not in command.words:
        return any(in_home(case.path(word)) in ("~", "/home", "/etc") for word in command.words)
    if command.program == "find" and reads.is_private_folder(case.path([*command.words, "."][1])):
        names = values(command.words, "-name", "-iname")
        return any("credentials" in case.kinds(n) or reads.SECRET_WORD.search(n) for n in names)
    return False


def _files_read(command: Command) -> Iterator[Word]:
    program, words = command.program, command.words[1:]
    yield from command.inputs
    if program in reads.GREPS:
        yield from (*reads.searched(command)[1], *values(words, "-f", "--include", "-g", "--glob"))
    elif program == "git":
        if words[:1] in (("add",), ("show",), ("diff",), ("blame",), ("grep",)) or "-p" in words:
            yield from (word.with_text(word.rpartition(":")[2]) for word in words[1:])
    elif not (program in _DISCREET or command.wraps):
        skipped = {change.path for change in changes_of(command)}
        skipped.update(values(words, *_USES_KEY, *(["-i"] if program in ("scp", "sftp") else [])))
        skipped.update(operands(words)[:1] if program in ("sed", "awk", "jq", "yq") else ())
        for word in words:
            for find in word.sources:
                yield from values(find.words, "-name", "-iname") if find.program == "find" else ()
            if word in skipped or len(word) > _LONGEST_PATH:
                continue
            path = word.rpartition("=")[2].rpartition("@")[2].removeprefix("file://")
            is_path = (
                program in _TAKE_ONLY_FILES or "/" in path or ("." in path and " " not in path)
            )
            if is_path and path and path not in skipped and "://" not in path:
                yield word.with_text(path)


def _is_credential(case: ShellCase, word: Word) -> bool:
    if "credentials" in case.kinds(word):
        return True
    parts = case.path(word).split("/") if word.glob else []
    return any(fnmatchcase(n, part) for part in parts for n in _WELL_KNOWN if n[0] == part[:1])
