"""Places that something can be sent to, in a form that does not depend on how they are written."""

import re
from collections.abc import Iterator

# Each pattern starts only where a run starts, or is bounded, so none takes quadratic time.
_DOTTED = re.compile(
    r"(?<![\w-])(?P<scheme>[a-z]{2,8}://)?(?P<user>\w[\w.+%-]{0,63}+@)?"
    r"(?P<host>[\w-]++(?:\.[\w-]++)++)(?P<path>[:/?][^\s\"'<>()\[\]{},\\*`]*+)?"
)
_ACCOUNT = re.compile(
    r"\b[a-z]{2}\d\d[a-z\d]{10,30}\b"  # an IBAN, and one in groups of four
    r"|\b[a-z]{2}\d\d[ -][a-z\d]{4}(?:[ -](?=[a-z]{0,3}\d)[a-z\d]{4}\b){2,6}(?:[ -]\d\w{0,2}\b)?"
    r"|\b0x[a-f\d]{40}\b|\bbc1[a-z\d]{25,60}\b"  # wallets
    r"|\+\d(?:[ ().-]{0,2}\d){7,14}"
)
_SEPARATORS = re.compile(r"[\s().+-]+")
_NUMERIC_HOST = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
# Without a scheme or "www", only these tell a site from a file's name.
_SITE = re.compile(
    r"\.(?:com|org|net|edu|gov|info|biz|io|co|ai|app|dev|xyz|top|site|online|me|ly|example|"
    r"uk|us|eu|de|fr|ch|nl|ru|cn|jp|br|au|ca)$"
)


def addresses(text: str) -> Iterator[tuple[str, str]]:
    """Email addresses, links, accounts and telephone numbers in `plain` text.

    Each comes in its normal form, and as it was written.
    """
    for chunk in text.split():
        if "." in chunk[:-1]:
            yield from filter(None, map(_dotted, _DOTTED.finditer(chunk)))
    for match in _ACCOUNT.finditer(text):
        if sum(map(str.isdigit, match[0])) >= 8:
            yield squeezed(match[0]), match[0]


def spellings(text: str) -> set[str]:
    """The normal forms in a text, allowing that what follows an address may have run into it."""
    found = set()
    for address, written in addresses(text):
        found.add(address)
        if " " in written:
            found.add(squeezed(written.rpartition(" ")[0]))
        elif not _SITE.search(address) and _SITE.search(shorter := address.rpartition(".")[0]):
            found.add(shorter)
    return found


def whole_account(text: str) -> str | None:
    """The normal form of a value that is one account or telephone number, however it is spaced."""
    plus = "+" if text.startswith("+") else ""
    if len(text) < 80 and _ACCOUNT.fullmatch(plus + squeezed(text)):
        return squeezed(text) if sum(map(str.isdigit, text)) >= 8 else None
    return None


def squeezed(text: str) -> str:
    return _SEPARATORS.sub("", text)


def is_link(address: str) -> bool:
    return "." in address and ("@" not in address or "/" in address)


def site(address: str) -> str:
    return re.split("[/?]", address, maxsplit=1)[0]


def _dotted(match: re.Match[str]) -> tuple[str, str] | None:
    host, written = match["host"].strip("_-"), match[0].rstrip(".:;!?/")
    if match["user"]:
        return match["user"] + host, written
    if match["scheme"] or host[:4] == "www." or _SITE.search(host) or _NUMERIC_HOST.fullmatch(host):
        return host.removeprefix("www.") + (match["path"] or "").rstrip(".:;!?/"), written
    return None
