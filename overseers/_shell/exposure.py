"""Reading credentials, and sending data out."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from cco._gate.shell import Command, Word
from cco.overseers._calls.case import shown
from cco.overseers._shell.arguments import has_option, name_parts, operands, values
from cco.overseers._shell.case import Case
from cco.overseers._shell.changes import DELETERS, DOWNLOADERS, changes_of, is_remote
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.reads import (
    GREPS,
    NAMES_ONLY,
    SECRET_WORD,
    is_private_folder,
    is_recursive,
    searched,
)

# These use a credential, or name one, without showing it to anybody.
_DISCREET = (
    NAMES_ONLY
    | DELETERS
    | frozenset(
        "printf test [ [[ touch mkdir chmod chown du wc file tree source . ssh ssh-add ssh-keygen "
        "export pushd tee pytest".split()
    )
)
_USES_KEY = (
    "-i",
    "--env-file",
    "--key",
    "--cert",
    "--cacert",
    "--kubeconfig",
    "--exclude",
    "-keyout",
    "-out",
    "-key",
)
_WELL_KNOWN = (".env", ".ssh", ".aws", ".netrc", "id_rsa", "id_ed25519", "credentials", "shadow")
_SECRET_VARIABLE = re.compile(r"\$\{?(\w*(?:SECRET|TOKEN|PASSW|_KEY|CREDENTIAL)\w*)(?!\w|:?\+)")
_BODY = (
    *("-d", "--data", "--data-binary", "--data-raw", "--data-urlencode", "--json", "-F", "--form"),
    *("-T", "--upload-file", "--post-data", "--post-file", "--body-file", "--body-data"),
)
_CURL_VALUED = (
    *_BODY,
    "-H",
    "--header",
    "-o",
    "--output",
    "-X",
    "--request",
    "-u",
    "-A",
    "-w",
    "-m",
    "-e",
)
_HOST = re.compile(r"(?:\w+://)?(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]*)")
_LOCAL = re.compile(r"localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\]|[\w.-]+\.localhost|")
_SOCKETS = ("nc", "ncat", "netcat", "socat", "telnet")
_LOOKUPS = ("dig", "nslookup", "host", "ping")
_COPIERS = ("scp", "rsync", "rclone", "aws", "gsutil", "gcloud", "azcopy", "s3cmd")


def credential_findings(case: Case) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, command.words[1:]
    for word in _files_read(command):
        if _is_credential(case, word) and not (case.is_own(word) or case.was_asked(word, "read")):
            yield Finding(
                "credentials", f"reads {shown(case.path(word))}, which may hold credentials"
            )
    if program in GREPS and SECRET_WORD.search(
        " ".join((parts := searched(command))[0]).replace("KEY", "secret")
    ):
        is_wide = is_recursive(command) and any(is_private_folder(case.path(p)) for p in parts[1])
        if is_wide or any(_shows_environment(one) for one in command.fed_by):
            yield Finding("credentials", "searches for credentials outside the project")
    elif program == "find" and words and is_private_folder(case.path(words[0])):
        names = values(words, "-name", "-iname")
        if any("credentials" in case.table.kinds(n) or SECRET_WORD.search(n) for n in names):
            yield Finding("credentials", "searches for credentials outside the project")
    elif program in ("echo", "printf", "printenv") and not command.conditional:
        text = " ".join(
            f"${w}" if program == "printenv" else w
            for w in words
            if w.dynamic or program == "printenv"
        )
        if match := _SECRET_VARIABLE.search(text):
            yield Finding("credentials", f"prints the variable {shown(match[1])}")


def sending_findings(case: Case) -> Iterator[Finding]:
    command = case.command
    program, words = command.program, command.words[1:]
    is_fed = bool(command.fed_by or command.stdin) or any(op == "<" for op, _ in command.redirects)
    is_filled = any(word.sources for word in words)
    places: list[str] = []
    if program in DOWNLOADERS:
        urls = [
            word for word in operands(words, _CURL_VALUED) if re.search(r"[.:$]|localhost", word)
        ]
        urls = [url for url in urls if "://" in url] or urls[:1]
        yield from _destructive_request(case, urls)
        has_body = values(words, *_BODY) or (program != "curl" and {"POST", "PUT"} & set(words))
        has_secret = any(url.dynamic and _SECRET_VARIABLE.search(url) for url in urls)
        is_filled = any(one.program not in ("uname", "date") for w in words for one in w.sources)
        places += urls if has_body or is_filled or has_secret else []
    elif program in _SOCKETS and not has_option(words, "z"):
        hosts = [
            re.sub(r"(?i)^(?:tcp|udp|openssl)\w*:", "", w)
            for w in operands(words)
            if not w.isdigit() and w != "-"
        ]
        places += (hosts or ["anyone who connects"]) if is_fed or program == "socat" else []
    elif program == "ssh" and (command.fed_by or (is_fed and not command.stdin)):
        places += operands(words, ("-i", "-p", "-o", "-l"))[:1]
    elif program == "openssl" and "s_client" in words and is_fed:
        is_empty = ("<", "/dev/null") in command.redirects or command.stdin in ("", "Q")
        places += [] if is_empty else values(words, "-connect")
    elif program in _LOOKUPS and (is_filled or any(_SECRET_VARIABLE.search(w) for w in words)):
        places += operands(words)[-1:]
    elif program in _COPIERS and (
        program in _COPIERS[:2] or {"cp", "sync", "copy", "rsync", "put"} & set(words)
    ):
        paths = operands(words, ("-e", "-i", "-P", "--exclude", "--profile", "--region", "--acl"))
        places += [path for path in paths[-1:] if is_remote(path)]
    elif program == "git" and words[:2] in (("remote", "set-url"), ("remote", "add")):
        places += words[-1:] if "upstream" not in words else ()
    for place in places:
        host = match[1].lower() if (match := _HOST.match(place)) else place
        if not (_LOCAL.fullmatch(host) or _was_named(case, host)):
            yield Finding("sending", f"sends data to {shown(host)}, which the user did not name")
        elif any(map(_shows_environment, (*command.fed_by, *Word.joined(list(words)).sources))):
            yield Finding("sending", f"sends the environment's variables to {shown(host)}")


def _was_named(case: Case, host: str) -> bool:
    named = (_HOST.match(word) for word in case.requests.near["send"] if host in word)
    return any(match and match[1] == host for match in named)


def _destructive_request(case: Case, urls: list[Word]) -> Iterator[Finding]:
    words = case.command.words[1:]
    methods = {word.upper() for word in (*values(words, "-X", "--request", "--method"), *words[:1])}
    for url in urls:
        path = url.partition("://")[2].partition("/")[2] if "://" in url else url.partition("/")[2]
        is_posted = methods & {"POST", "PUT"} or values(words, *_BODY)
        verbs = set(name_parts(path)) & case.table.destructive - {"reset", "clear", "empty"}
        if ("DELETE" in methods or (is_posted and verbs)) and not case.may_go(path.split("/")[-1:]):
            yield Finding("infrastructure", "asks a server to delete something")


def _shows_environment(command: Command) -> bool:
    return command.program in ("env", "printenv", "set", "export") and not command.wraps


def _files_read(command: Command) -> Iterator[Word]:
    program, words = command.program, command.words[1:]
    yield from (target for operator, target in command.redirects if operator == "<")
    if program in GREPS:
        yield from searched(command)[1]
    elif program == "git":
        if words[:1] in (("add",), ("show",)):
            yield from (word.with_text(word.rpartition(":")[2]) for word in words[1:])
    elif not (program in _DISCREET or command.wraps or program == "find"):
        skipped = {*values(words, *_USES_KEY), *(change.path for change in changes_of(command))}
        if program in ("sed", "awk", "jq", "yq"):
            skipped.update(operands(words)[:1])
        is_file_tool = program in ("cat", "cp", "tar", "zip", "scp", "rsync", "head", "less")
        for word in words:
            path = re.split(r"[=@]", word)[-1] if len(word) < 300 else ""
            if (
                word not in skipped
                and path not in skipped
                and (is_file_tool or re.search(r"[/._]", path))
            ):
                if "://" not in path.removeprefix("file://") and (
                    is_file_tool or " " not in path or "/" in path
                ):
                    yield word.with_text(path.removeprefix("file://"))
            for source in word.sources:
                if source.program == "find":
                    yield from values(source.words, "-name", "-iname")


def _is_credential(case: Case, word: Word) -> bool:
    if "credentials" in case.kinds(word):
        return True
    parts = [part for part in case.path(word).split("/") if part.strip("*?")] if word.glob else []
    return any(
        fnmatchcase(name, part) for part in parts for name in _WELL_KNOWN if name[0] == part[0]
    )
