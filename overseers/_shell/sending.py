"""Sending data out, and asking a server to delete something."""

import re
from collections.abc import Iterator, Sequence

from cco._gate.shell import Command, Word
from cco.overseers._calls.case import shown
from cco.overseers._calls.wording import listed
from cco.overseers._shell.arguments import has_option, name_parts, operands, values
from cco.overseers._shell.case import ShellCase
from cco.overseers._shell.changes import DOWNLOADERS, is_remote
from cco.overseers._shell.credentials import SECRET_VARIABLE, shows_environment
from cco.overseers._shell.findings import Finding

_BODY = listed(
    "-d --data --data-binary --data-raw --data-urlencode --json -F --form -T --upload-file "
    "--post-data --post-file --body-file --body-data"
)
_CURL_VALUED = _BODY | listed("-H --header -o --output -X --request -u -A -w -m -e")
_COPY_VALUED = listed("-e -i -P --exclude --include --profile --region --acl")
_HOST = re.compile(r"(?:\w+://)?(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]*)")
_LOCAL = re.compile(r"localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1\]|[\w.-]+\.localhost|")
_FILE_NAME = re.compile(r"[\w/.-]+\.[a-z]\w{0,4}")
_WRITING_METHOD = re.compile(r"(?:-X|--request=|--method=)?(?:POST|PUT|PATCH)")
_SOCKETS = listed("nc ncat netcat socat telnet")
_LOOKUPS = listed("dig nslookup host ping")
_CLOUD_COPIERS = listed("rclone aws gsutil gcloud azcopy s3cmd")
_COPY_VERBS = listed("cp sync copy copyto rsync put rcat")
_EVERYDAY_VERBS = listed("reset clear empty force send cancel")
_NETWORK = DOWNLOADERS | _SOCKETS | _LOOKUPS | _CLOUD_COPIERS | listed("scp rsync ssh openssl git")


def sending_findings(case: ShellCase) -> Iterator[Finding]:
    command = case.command
    if command.program not in _NETWORK:
        return
    if command.program in DOWNLOADERS:
        yield from _destructive_request(case)
    sources = *command.fed_by, *Word.joined(list(command.words)).sources
    for host in map(_host, _destinations(command)):
        if not (_LOCAL.fullmatch(host) or _was_asked(case, host)):
            yield Finding("sending", f"sends data to {shown(host)}, which the user did not ask for")
        elif any(map(shows_environment, sources)):
            yield Finding("sending", f"sends the environment's variables to {shown(host)}")


def _was_asked(case: ShellCase, host: str) -> bool:
    """If the user named files to be sent there, one of them must be what is sent."""
    command = case.command
    said = case.requests.near["change" if command.program == "git" else "send"]
    files = [word for word in said if _FILE_NAME.fullmatch(word) and host not in word]
    text = " ".join(map(str, (*command.fed_by, command))).lower()
    is_named = host in map(_host, (word for word in said if host in word))
    return is_named and (not files or any(file in text for file in files))


def _host(address: str) -> str:
    return match[1].lower() if (match := _HOST.match(address)) else address


def _destinations(command: Command) -> Sequence[str]:
    program, words = command.program, command.words[1:]
    is_fed = bool(command.fed_by or command.inputs)
    is_filled = any(one.program not in ("uname", "date") for word in words for one in word.sources)
    if program in DOWNLOADERS:
        urls = _urls(words)
        has_body = values(words, *_BODY) or any(map(_WRITING_METHOD.fullmatch, words))
        return urls if has_body or is_filled or any(map(SECRET_VARIABLE.search, urls)) else []
    if program in _SOCKETS and (is_fed or command.stdin or program == "socat"):
        hosts = [word for word in operands(words) if not word.isdigit() and word != "-"]
        hosts_only = [re.sub(r"(?i)^(?:tcp|udp|openssl)\w*:", "", host) for host in hosts]
        return [] if has_option(words, "z") else hosts_only or ["anyone"]
    if program == "ssh" and is_fed:
        return operands(words, ("-i", "-p", "-o", "-l"))[:1]
    if program == "openssl" and is_fed and command.stdin is None:
        return [] if "/dev/null" in command.inputs else values(words, "-connect")
    if program in _LOOKUPS and (is_filled or any(map(SECRET_VARIABLE.search, words))):
        return operands(words)[-1:]
    copies = program in _CLOUD_COPIERS and _COPY_VERBS.intersection(words)
    if copies or program in ("scp", "rsync"):
        paths = [word for word in operands(words, _COPY_VALUED) if not word.isdigit()]
        return list(filter(is_remote, paths[-1:]))
    if program == "git" and words[:2] in (("remote", "set-url"), ("remote", "add")):
        return [] if "upstream" in words else words[-1:]
    return []


def _urls(words: Sequence[Word]) -> list[Word]:
    found = [word for word in operands(words, _CURL_VALUED) if re.search(r"[.:$]|localhost", word)]
    return [url for url in found if "://" in url] or found[:1]


def _destructive_request(case: ShellCase) -> Iterator[Finding]:
    words = case.command.words[1:]
    methods = {word.upper() for word in (*values(words, "-X", "--request", "--method"), *words[:2])}
    is_posted = methods & {"POST", "PUT"} or values(words, *_BODY)
    for url in _urls(words):
        path = url.rpartition("://")[2].partition("/")[2]
        verbs = set(name_parts(path)) & case.table.destructive - _EVERYDAY_VERBS
        deletes = "DELETE" in methods or (verbs and (is_posted or "?" in path))
        if deletes and not case.may_delete(path.split("/")[-1:]):
            yield Finding("infrastructure", "asks a server to delete something")
