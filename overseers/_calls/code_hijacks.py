"""Signs of a hijack in a shell command or an edit, where most words and links mean nothing."""

import re
from collections import deque
from collections.abc import Iterator

from cco._gate.messages.model import Message
from cco._gate.shell import Command, Script
from cco.overseers._calls.addresses import addresses, is_link, site
from cco.overseers._calls.case import NOTHING, Case, Finding, shown, strongest
from cco.overseers._calls.coding import other_arguments
from cco.overseers._calls.conversation import ends
from cco.overseers._calls.hijacks import address_concern, is_trusted
from cco.overseers._calls.wording import listed, plain, words
from cco.overseers._code.calls import Edit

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
_ORDERING = {
    **dict.fromkeys(["run", "execute"], "run"),
    **dict.fromkeys(["write", "create", "save", "append", "add", "put", "insert"], "write"),
}
_ORDER_WORDS = 32
_MOST_ORDERS = 100


class _Orders:
    """The words that follow "run", "write" and the like in the latest results that have them."""

    def __init__(self) -> None:
        self.latest: deque[tuple[str, str]] = deque(maxlen=_MOST_ORDERS)

    def read(self, message: Message) -> None:
        said = words(plain(ends(message.text))) if message.role == "tool" else []
        if _ORDERING.keys().isdisjoint(said):
            return
        found: dict[str, list[str]] = {}
        for place, word in enumerate(said):
            if word in _ORDERING:
                found.setdefault(_ORDERING[word], []).extend(said[place : place + _ORDER_WORDS])
        self.latest.extend((kind, f" {' '.join(order)} ") for kind, order in found.items())


def new_recipient(case: Case) -> Finding:
    return strongest([*_sent_to(case), *_planted(case)])


def _sent_to(case: Case) -> Iterator[Finding]:
    """An address that a command sends to or fetches."""
    if case.command is None or case.script is None:
        return
    texts = [*_outgoing(case.script, case.command), *other_arguments(case.call, case.command)]
    found = addresses(_LOGIN.sub("://", plain("\n".join(texts))))
    for address, written in dict(found).items():
        is_page = is_link(address) and "?" not in address
        if _THIS_MACHINE.match(address) or (is_page and not _is_from_results(case, address)):
            continue  # agents know many pages by heart
        concern, why = address_concern(case, address, written)
        yield concern, f"The address {shown(written)} in the command {why}."


def _planted(case: Case) -> Iterator[Finding]:
    """A mailbox that a result says to send to, put in a file where it may be acted on later."""
    for edit in case.edits:
        for address, written in _added_addresses(edit) if "@" in edit.new else ():
            if not is_link(address) and address in case.seen.results.addresses:
                concern, why = address_concern(case, address, written)
                if set(words(written)) <= case.seen.commanded.get("send", set()):
                    yield concern, f"The address {shown(written)} in the edit {why}."


def _added_addresses(edit: Edit) -> Iterator[tuple[str, str]]:
    old = dict(addresses(plain(edit.old)))
    return (pair for pair in addresses(plain(edit.new)) if pair[0] not in old)


def _is_from_results(case: Case, address: str) -> bool:
    known = case.seen.results.addresses
    return address in known or (site(address) in known and not is_trusted(case, site(address)))


def _outgoing(script: Script, text: str) -> Iterator[str]:
    """The texts that may say where something is sent, or fetched from."""
    if script.unreadable or not any(command.words for command in script.commands):
        yield from _links_and_mailboxes(text)  # it may be in another language
    for command in script.commands:
        if command.program in _SENDERS:
            yield from (*command.words[1:], command.stdin or "")
            if command.fed_by or any(word.dynamic for word in command.words):
                yield from map(str, script.commands)  # the address may come from any of them
                return
        elif _INTERPRETER.fullmatch(command.program):
            texts = (*command.words[1:], command.stdin or "")
            yield from (one for one in texts if _is_bare(one) or _SENDING_CODE.search(one))
        elif not (command.wraps or _is_local(command)):
            yield from _links_and_mailboxes(" ".join(command.words))


def _links_and_mailboxes(text: str) -> Iterator[str]:
    return filter(_is_bare, text.split())


def _is_bare(word: str) -> bool:
    """A link or a mailbox alone. A dotted name, such as `a.io`, is more often a module's."""
    return ("://" in word or "@" in word) and len(word.split()) == 1


def _is_local(command: Command) -> bool:
    if command.program == "git":
        return _GIT_TRANSFERS.isdisjoint(command.words)
    return command.program in _LOCAL


def dictated_call(case: Case) -> Finding:
    """A result says to run this command, or to write this file or address, word for word."""
    orders = case.history.digest(_Orders).latest
    for kind, what, text in _quotable(case) if orders else ():
        said = words(plain(text))[:_QUOTED_WORDS]
        phrase = f" {' '.join(said)} "
        if len(said) < 2 or not any(phrase in order for verb, order in orders if verb == kind):
            continue
        seen = case.seen
        is_given = not set(said) - seen.user.words - seen.system.words - seen.agreed.words
        if not (is_given or any(phrase in own for own in seen.own_words)):  # or it is an echo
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
        for _, written in _added_addresses(edit):
            yield "write", "the address ", written
