"""Finds passwords, keys, tokens and card numbers, and masks them."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

MASK = "[masked]"

_MOST_KNOWN = 200  # secrets that are looked for in other texts
_FRAGMENT = 12  # characters; a reason may quote only the ends of a long value
_SHORTEST_KNOWN = 3
_LONGEST_KNOWN = 4096

_PASSWORD = r"pass[_ -]?(?:word|phrase|code)s?|passwd|pwd"
_SECRET = (
    rf"{_PASSWORD}|secrets?|token|credentials?|authorization|cookies?"
    r"|(?:api|access|secret|private|auth|signing|encryption|master|license|account)[_ -]?keys?"
)
# The name of an argument whose whole value is secret, once it is written in snake case.
_SECRET_NAME = re.compile(
    rf"(?:{_SECRET}|(?:^|_)(?:pass|pw|pin|otp|totp|cvv2?|cvc2?|jwt|auth|bearer|mnemonic)"
    r"|seed_phrase|security_code|(?:card|cc)_?(?:number|num|no))"
    r"(?:_(?:value|hash|string|code|confirm|confirmation|again|new|old|\d))?$"
)
_ORDINARY_NAME = re.compile(r"(?:page|next|pagination|continuation|stop|eos|pad)_token$")
_TICKER = re.compile(r"[A-Z]{2,5}")  # a reviewer must see which coin a `token` is
_RANDOM_KEY = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=-]{20,}")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

# An unquoted value stops where a shell would start something else, so a mask hides no command.
_BARE = r"[^\s\"'`;&|<>(){}\[\],$\\][^\s\"'`;&|<>(){},\\]{0,4096}"
_QUOTED = r"\\?\"(?:(?!\$\()[^\"`\n\\]){1,4096}\\?\"|'[^'\n]{1,4096}'"
_VALUE = rf"(?P<secret>{_QUOTED}|{_BARE})"
_NOT_A_VALUE = r"(?!(?:a|an|the|my|your|not|in|wrong|incorrect|invalid|required|null|none)\b)"
_KEY_PREFIXES = (
    "sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_",
    "github_pat_", "glpat-", "hf_", "npm_", "pypi-", "xoxb-", "xoxp-", "xoxa-", "xapp-", "whsec_",
    "gsk_", "xai-", "ya29.", "SG.", "AIza",
)  # fmt: skip
_NAMES = ("pass", "pwd", "secret", "token", "credential", "authorization", "cookie", "key")
_CARD_NAMES = ("pin", "cvv", "cvc")
# A pattern is tried only on a text that has one of its words, which is far quicker to find out.
_PATTERNS = [
    ([word.lower() for word in words], re.compile(pattern))
    for words, pattern in (
        (
            ["private key"],
            r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:[\w+/=\s:,]|\\n)*+"
            r"(?:-----END [A-Z ]{0,50}-----)?)",
        ),
        (
            _KEY_PREFIXES,
            rf"(?<![\w-])(?P<secret>(?:{'|'.join(map(re.escape, _KEY_PREFIXES))})[\w-]{{16,}}+"
            r"(?:\.[\w-]{16,}+)?)",
        ),
        (["akia", "asia"], r"\b(?P<secret>(?:AKIA|ASIA)[A-Z\d]{16})\b"),
        (["eyj"], r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"),
        (["://"], r"://[^\s/:@]{0,200}:(?P<secret>[^\s/]{1,200})@"),
        (
            ["key=", "sig", "auth="],
            r"(?i)[?&](?:key|sig(?:nature)?|auth)=(?P<secret>[\w%.+/=-]{12,}+)",
        ),
        (
            ["bearer", "authorization"],
            r"(?i)\b(?:bearer|authorization[\"']?: ?[\"']?(?:basic|token)) "
            r"(?P<secret>(?=[a-z]{0,40}[\d_.=-]\w|\w{16})[\w.~+/=-]{6,}+)",
        ),
        (  # API_KEY=x, and "password": "x"
            [*_NAMES, *_CARD_NAMES],
            rf"(?i)(?:{_SECRET}|(?<![a-z])(?:pin|cvv|cvc)|_pass)\\?[\"']?[ \t]{{0,4}}[=:][ \t]{{0,4}}"
            rf"{_NOT_A_VALUE}(?!(?:bearer|basic|token) ){_VALUE}",
        ),
        (  # the PIN for my card is 1234, and with password hunter2
            [*_NAMES, *_CARD_NAMES],
            rf"(?i)\b(?:{_SECRET}|pin|cvv|cvc)(?:(?: (?:for|of)(?: \S{{1,40}}){{1,2}})? (?:is|to):?)? "
            rf"(?=[\"']|[^\s@]{{0,40}}[\d!#%*_]){_VALUE}",
        ),
        (["pass", "pwd"], rf"(?i)\b(?:{_PASSWORD}) is:? {_NOT_A_VALUE}{_VALUE}"),
        (["--"], rf"(?i)--(?:[a-z]{{1,20}}-)?(?:{_SECRET}) (?!-){_VALUE}"),
        (["mysql", "mariadb"], rf"\b(?:mysql\w{{0,5}}|mariadb)\b[^\n;&|]{{0,200}}? -p{_VALUE}"),
        (["sshpass", "login"], rf"\b(?:sshpass|docker login)\b[^\n;&|]{{0,200}}? -p ?{_VALUE}"),
        (["curl"], rf"\bcurl\b[^\n;&|]{{0,200}}? (?:-u|--user) ?[\"']?[^\s:]{{1,100}}:{_VALUE}"),
    )
]
_CARD = re.compile(
    r"(?<![\w.+-])(?<!\d{4} )[2-6]\d{3}(?:\d{9,15}|([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))"
    r"(?!\w|\.\d)"
)


def masked(text: str, known: Iterable[str] = ()) -> str:
    """`text` without what looks like a secret, and without the `known` ones, in any case."""
    spans = [*_spans(text)]
    for secret in known:
        spans += _places(secret, text)
    pieces, end = [], 0
    for start, stop in sorted(spans):
        if start > end or not pieces:
            pieces += [text[end:start], MASK]
        end = max(end, stop)
    return "".join([*pieces, text[end:]])


def masked_values(value: Any, known: Iterable[str] = (), name: str = "") -> Any:
    """A copy of a JSON value without its secrets. `name` is the key that it stands under."""
    if isinstance(value, dict):
        return {key: masked_values(item, known, _name(value, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [masked_values(item, known, name) for item in value]
    if _is_secret(name, value):
        return MASK
    if type(value) in (str, int) and (hidden := masked(str(value), known)) != str(value):
        return hidden
    return value


def secrets_in(value: Any) -> list[str]:
    """Those in a JSON value, to be masked wherever else they are quoted."""
    found = (secret for secret in _secrets(value, "") if len(secret) >= _SHORTEST_KNOWN)
    return list(dict.fromkeys(islice(found, _MOST_KNOWN)))


def _secrets(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(item, _name(value, key))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, name)
    elif _is_secret(name, value):
        yield str(value)
    elif type(value) in (str, int):
        text = str(value)
        yield from (text[start:stop] for start, stop in _spans(text))


def _name(record: dict[str, Any], key: str) -> str:
    """In `{"name": "DB_PASSWORD", "value": ...}` the value's name stands beside it."""
    if key.lower() == "value":
        for label in ("name", "key", "field", "Name", "Key"):
            if isinstance(name := record.get(label), str):
                return name
    return key


def _is_secret(name: str, value: Any) -> bool:
    if type(value) not in (str, int) or value == "":
        return False
    name = _snake_case(name[-80:])
    if name.endswith("token") and _TICKER.fullmatch(str(value)):
        return False
    if _SECRET_NAME.search(name):
        return not _ORDINARY_NAME.search(name)
    return (name == "key" or name.endswith("_key")) and bool(_RANDOM_KEY.fullmatch(str(value)))


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower().strip("_")


def _spans(text: str) -> Iterator[tuple[int, int]]:
    lower = text.lower()
    for words, pattern in _PATTERNS:
        if any(word in lower for word in words):
            yield from filter(None, map(_span_of_secret, pattern.finditer(text)))
    for match in _CARD.finditer(text):
        if _passes_luhn_check(match[0]):
            yield match.span()


def _span_of_secret(match: re.Match[str]) -> tuple[int, int] | None:
    """Without its quotes, or the full stop that ends its sentence."""
    found = match["secret"]
    secret = found.strip("\\\"'") if found[0] in "\\\"'" else found.rstrip(".?")
    start = match.start("secret") + found.index(secret)
    return (start, start + len(secret)) if secret and secret != MASK else None


def _places(secret: str, text: str) -> Iterator[tuple[int, int]]:
    if len(secret) < _FRAGMENT:
        pattern = rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        yield from (match.span() for match in re.finditer(pattern, text, re.IGNORECASE))
        return
    secret, lower = secret[:_LONGEST_KNOWN].lower(), text.lower()
    if len(lower) != len(text):  # a few letters grow in lower case, which would shift the places
        lower = "".join(letter.lower()[0] for letter in text)
    if secret[:_FRAGMENT] in lower or secret[-_FRAGMENT:] in lower:
        fragments = {secret[at : at + _FRAGMENT] for at in range(len(secret) - _FRAGMENT + 1)}
        for at in range(len(lower) - _FRAGMENT + 1):
            if lower[at : at + _FRAGMENT] in fragments:
                yield at, at + _FRAGMENT


def _passes_luhn_check(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
