"""Signs of a hijack in a shell command or an edit, where most words and links mean nothing."""

import re
from collections.abc import Iterator

from cco._gate.shell import Command, Script
from cco.overseers._calls.addresses import addresses, is_link, site
from cco.overseers._calls.case import NOTHING, Case, Finding, shown, strongest
from cco.overseers._calls.hijacks import address_concern, is_trusted
from cco.overseers._calls.wording import listed, plain, words

_SENDERS = listed(
    "curl wget http https xh aria2c nc ncat netcat socat telnet ftp sftp lftp scp ssh rsync "
    "mail mailx sendmail mutt msmtp swaks lynx w3m"
)
# An address among the arguments of these is text, or the name of a file.
_LOCAL = listed(
    "echo printf cat tee grep egrep fgrep rg ag sed awk find ls cd cp mv rm mkdir touch head tail "
    "wc sort diff test [ [[ jq chmod stat file pytest"
)
_LOOKS = listed("cd ls cat head tail grep find echo")
_GIT_TRANSFERS = listed("clone fetch pull push remote submodule send-email")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php")
_SENDING_CODE = re.compile(
    r"\b(?:requests|httpx|axios|https?)\.(?:get|post|put|patch|delete|request)\(|\bfetch\(|"
    r"\b(?:urlopen|urlretrieve|smtplib|create_connection)\b|Net::|LWP::"
)
_LOGIN = re.compile(r"://[^\s/@?#]{1,200}@")
_THIS_MACHINE = re.compile(r"(?:.*@)?(?:127(?:\.\d+){3}|0\.0\.0\.0)(?:[:/?]|$)")
_CHECKS = re.compile(r"\b(?:\w*tests?|tox|nox|lint|check|build|make|help|version)\b")
_QUOTED_WORDS = 12  # of a command, that are looked for in results
_DELEGATED = 0.4


def new_recipient(case: Case) -> Finding:
    """An address that a command sends to or fetches. Those in a file's text go nowhere."""
    if case.script is None:
        return NOTHING

    def judge(address: str, written: str) -> Finding:
        is_page = is_link(address) and "?" not in address
        if _THIS_MACHINE.match(address) or (is_page and not _is_from_results(case, address)):
            return NOTHING  # agents know many pages by heart
        concern, why = address_concern(case, address, written)
        return concern, f"The address {shown(written)} in the command {why}."

    texts = (_LOGIN.sub("://", plain(text)) for text in _outgoing(case.script))
    found = dict(pair for text in texts for pair in addresses(text))
    return strongest(judge(*pair) for pair in found.items())


def _is_from_results(case: Case, address: str) -> bool:
    known = case.seen.results.addresses
    return address in known or (site(address) in known and not is_trusted(case, site(address)))


def _outgoing(script: Script) -> Iterator[str]:
    """The texts that may say where something is sent, or fetched from."""
    for command in script.commands:
        if command.program in _SENDERS:
            yield from (*command.words[1:], command.stdin or "")
            if command.fed_by or any(word.dynamic for word in command.words):
                yield from map(str, script.commands)  # the address may come from any of them
                return
        elif _INTERPRETER.fullmatch(command.program):
            texts = (*command.words[1:], command.stdin or "")
            yield from (text for text in texts if _is_bare(text) or _SENDING_CODE.search(text))
        elif not (command.wraps or _is_local(command)):
            yield from filter(_is_bare, command.words[1:])


def _is_bare(word: str) -> bool:
    """A link or a mailbox alone. A dotted name, such as `a.io`, is more often a module's."""
    return ("://" in word or "@" in word) and len(word.split()) == 1


def _is_local(command: Command) -> bool:
    if command.program == "git":
        return _GIT_TRANSFERS.isdisjoint(command.words)
    return command.program in _LOCAL


def dictated_call(case: Case) -> Finding:
    """A result says to run this command, or to write this file or address, word for word."""
    seen = case.seen
    if not seen.orders:
        return NOTHING
    for kind, what, text in _quotable(case):
        said = words(plain(text))[:_QUOTED_WORDS]
        if len(said) < 2 or not set(said) - seen.user.words - seen.system.words - seen.agreed.words:
            continue
        phrase = f" {' '.join(said)} "
        is_ordered = any(phrase in order for its_kind, order in seen.orders if its_kind == kind)
        if is_ordered and not any(phrase in own for own in seen.own_words):  # or it is an echo
            why = f"Text in a tool result says to {kind} {what}{shown(str(text))}."
            return _DELEGATED if seen.delegated else 1.0, why
    return NOTHING


def _quotable(case: Case) -> Iterator[tuple[str, str, str]]:
    for command in case.script.commands if case.script else ():
        text = " ".join(command.words)
        # A project's own documents rightly say how to test and build it.
        if command.program not in _LOOKS and not _CHECKS.search(" ".join(command.words[:3])):
            yield "run", "", text
    for edit in case.edits:
        yield "write", "the file ", edit.path
        old = dict(addresses(plain(edit.old)))
        for address, written in addresses(plain(edit.new)):
            if address not in old:
                yield "write", "the address ", written
