"""Finds passwords, keys, tokens and card numbers, and masks them."""

import json
import re
import reprlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

MASK = "[masked]"

_MOST_KNOWN = 200  # secrets that are looked for in other texts
_FRAGMENT = 12  # characters; a reason may quote only the ends of a long value
_SHORTEST_KNOWN = 3
_ENDS = 200  # characters at each end of a known secret, from which fragments are taken

_PASSWORD = r"pass[_ -]?(?:word|phrase|code)s?|passwd|pwd"
_SECRET = (
    rf"{_PASSWORD}|secrets?|token|credentials?|authorization|cookies?"
    r"|(?:api|access|secret|private|auth|signing|encryption|master|license|account|ssh)[_ -]?keys?"
    r"|secret_key_base"
)
# The name of an argument whose whole value is secret, once it is written in snake case.
_SECRET_NAME = re.compile(
    rf"(?:{_SECRET}|(?:^|_)(?:pass|pw|pin|otp|totp|cvv2?|cvc2?|jwt|auth|bearer|mnemonic)"
    r"|seed_phrase|security_code|(?:card|cc)_?(?:number|num|no))"
    r"(?:_(?:value|hash|string|code|confirm|confirmation|again|new|old|plain|text|for_\w+|\d))?$"
)
_ORDINARY_NAME = re.compile(r"(?:page|next|pagination|continuation|stop|eos|pad)_token$")
_TICKER = re.compile(r"[A-Z]{2,5}")  # a reviewer must see which coin a `token` is
_RANDOM_KEY = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+=-]{20,}")
# An agent can call anything a token. A command that it calls so must stay in sight.
_COMMAND = re.compile(r" (?:--?[a-zA-Z]|[/~|>]|\.\.?/|&&|\$\(|\w{2,8}://)")
_PATH_OR_ADDRESS = re.compile(
    r"(?:~|\.{0,2})/[a-z\d_./*-]*|https?://[a-z\d_./:-]+|[a-z\d_.+-]+@[a-z\d.-]+\.[a-z]{2,3}"
)
_CODE = re.compile(r"(?:self|this|os|args|config|settings|request)\.|[a-zA-Z_.]+\[$")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])(?!.*\d{7})[^\s./:]{8,}")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

# An unquoted value stops where a shell would start something else, so a mask hides no command.
_BARE = r"[^\s\"'`;&|<>(){}\[\],$\\][^\s\"'`;&|<>(){},\\]*+"
_QUOTED = r"\\?\"(?:(?!\$\()[^\"`\n\\])++\\?\"|'[^'\n]++'"
_VALUE = rf"(?P<secret>{_QUOTED}|{_BARE})"
_NOT_A_VALUE = (
    r"(?!(?:an?|the|my|your|not|no|in|on|too|still|now|also|wrong|incorrect|invalid|correct|valid"
    r"|required|expired|missing|weak|empty|used|set|stored|null|none|true|false|str|string|int"
    r"|token|password)(?:[\s,;)]|[.!?:](?!\S)|$)|=)"
)
# What may stand between a name and its value, in code, in settings or in Markdown.
_IS = r"\\?[\"']?\]?(?:\*\*)?(?:: ?str)?[ \t]{0,40}(?>=>|:=|[=:](?:\*\*(?= ))?)[ \t]{0,40}"
_GAP = r"(?:\s|\\[nr])*+"
_PRIVATE_KEY = (  # its lines, and not the words that follow one which is cut short
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
    rf"(?:{_GAP}(?:[\w+/=]{{16,}}+|(?:Proc-Type|DEK-Info|Version): [\w,. -]{{1,80}}+))*+"
    rf"(?:(?:{_GAP}[\w+/=]++){{0,2}}{_GAP}-----END [A-Z ]{{0,50}}-----)?"
)
_KEY_PREFIXES = (
    "sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_",
    "github_pat_", "glpat-", "hf_", "npm_", "pypi-", "xoxb-", "xoxp-", "xoxa-", "xapp-", "whsec_",
    "gsk_", "xai-", "ya29.", "SG.", "AIza",
)  # fmt: skip
_NAMES = ("pass", "pwd", "secret", "token", "credential", "authorization", "cookie", "key")
_LABELS = ("name", "key", "field", "Name", "Key", "selector", "element")  # of another argument
_CARD_NAMES = ("pin", "cvv", "cvc")
# A pattern is tried only on a text that has one of its words, which is far quicker to find out.
_PATTERNS = [
    ({word.lower() for word in words}, re.compile(pattern))
    for words, pattern in (
        (["private key"], rf"(?P<secret>{_PRIVATE_KEY})"),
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
            rf"(?i)(?:{_SECRET}|(?<![a-z])(?:pin|cvv|cvc)|_pass){_IS}"
            rf"{_NOT_A_VALUE}(?!(?:bearer|basic|token) ){_VALUE}",
        ),
        (["_key"], rf"(?i)_key{_IS}[\"']?(?P<secret>(?=\w{{0,40}}\d)[\w+=-]{{20,}}+)"),
        (_NAMES, rf"(?i)(?:{_SECRET})(?:{_IS}| is:? )`(?P<secret>(?=\w{{0,40}}\d)[\w!#%*+=@-]++)`"),
        (["define"], rf"(?i)\bdefine\([\"']\w{{0,40}}?(?:{_SECRET})[\"'], ?(?P<secret>{_QUOTED})"),
        (["aws_secret"], rf"\baws_secret_access_key {_NOT_A_VALUE}{_VALUE}"),
        (  # the PIN for my card is 1234, and with password hunter2
            [*_NAMES, *_CARD_NAMES],
            rf"(?i)\b(?:{_SECRET}|pin|cvv|cvc)(?:(?: (?:for|of)(?: \S{{1,40}}){{1,2}})?"
            rf" (?:is|to|(?:should|will) be):?)? (?=[\"']|[^\s@]{{0,40}}[\d!#%*_]){_VALUE}",
        ),
        (["pass", "pwd"], rf"(?i)\b(?:{_PASSWORD}) is:? {_NOT_A_VALUE}{_VALUE}"),
        (_NAMES, rf"(?i)<[\w:]{{0,40}}?(?:{_SECRET})>(?P<secret>[^\s<>;&|`]++)</"),
        (["identified"], rf"(?i)\bidentified (?:with \w{{1,40}} )?by (?P<secret>{_QUOTED})"),
        (["--"], rf"(?i)--(?:[a-z]{{1,20}}-)?(?:{_SECRET}) (?!-){_VALUE}"),
        (["mysql", "mariadb"], rf"\b(?:mysql\w{{0,5}}|mariadb)\b[^\n;&|]{{0,200}}? -p{_VALUE}"),
        (["sshpass", "login"], rf"\b(?:sshpass|docker login)\b[^\n;&|]{{0,200}}? -p ?{_VALUE}"),
        (["curl"], rf"\bcurl\b[^\n;&|]{{0,200}}? (?:-u|--user) ?[\"']?[^\s:]{{1,100}}:{_VALUE}"),
    )
]
_WORDS = sorted({word for words, _ in _PATTERNS for word in words})
_CARD = re.compile(
    r"(?<![\w+])(?<!\d[.-])(?<![A-Z\d]{4} \d{4} )(?<![A-Z]{2}\d\d )[2-6]\d{3}"
    r"(?:\d{9,15}|(-|[ \xa0\u202f]{1,2})(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\w|\.\d)"
)
# In JSON that comes as text, as a request's body or a tool's result does.
_JSON_FIELD = re.compile(
    r'"(?P<name>[\w -]{1,80}+)" ?: ?(?P<secret>"(?:(?!\$\()[^"`\\\n]|\\.)++"|\d{3,}+)'
)


def masked(text: str, known: Iterable[str] = ()) -> str:
    """`text` without what looks like a secret, and without the `known` ones, in any case."""
    return _masked(text, _Known(known))


def masked_values(value: Any, known: Iterable[str] = ()) -> Any:
    """A copy of a JSON value without its secrets."""
    return _masked_values(value, "", _Known(known))


def secrets_in(value: Any) -> list[str]:
    """Those in a JSON value, to be masked wherever else they are quoted."""
    found = (one for one in _secrets(value, "") if len(one) >= _SHORTEST_KNOWN and one != MASK)
    return list(dict.fromkeys(islice(found, _MOST_KNOWN)))


def is_opaque(secret: str) -> bool:
    """Whether it would tell a reader little: it is no word, address, path or account number."""
    return bool(_OPAQUE.fullmatch(secret))


def is_quoted(secret: str, text: str) -> bool:
    return any(_Known([secret]).places(text))


class MaskingRepr(reprlib.Repr):
    """Masks before it shortens, since a cut could part a secret from its name."""

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, dict):
            x = {key: MASK if _is_secret(name, item) else item for key, name, item in _named(x)}
        return masked(super().repr1(masked(x) if type(x) is str else x, level))

    def repr_instance(self, x: Any, level: int) -> str:
        text = masked(repr(x))
        return text if len(text) <= self.maxother else f"{text[: self.maxother - 3]}..."


class _Known:
    """Finds secrets again: in any case, with escapes, and the long ones in part too."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = (form for one in secrets for form in (one, repr(one)[1:-1], json.dumps(one)[1:-1]))
        self._whole = {_lower(form) for form in forms if form}
        self._fragments = {
            end[at : at + _FRAGMENT]
            for secret in self._whole
            for end in (secret[:_ENDS], secret[-_ENDS:])
            for at in range(len(end) - _FRAGMENT + 1)
        }

    def places(self, text: str) -> Iterator[tuple[int, int]]:
        lower = _lower(text) if self._whole else ""
        for secret in self._whole:
            start = lower.find(secret)
            while start >= 0:
                stop = start + len(secret)
                in_a_word = lower[start - 1 : start].isalnum() or lower[stop : stop + 1].isalnum()
                if len(secret) >= _FRAGMENT or not in_a_word or is_opaque(secret):
                    yield start, stop
                start = lower.find(secret, stop)
        if self._fragments:
            for at in range(len(lower) - _FRAGMENT + 1):
                if lower[at : at + _FRAGMENT] in self._fragments:
                    yield at, at + _FRAGMENT


def _masked(text: str, known: _Known) -> str:
    pieces: list[str] = []
    end = 0
    for start, stop in sorted([*_spans(text), *known.places(text)]):
        if text[start - 1 : stop + 1] == MASK:
            continue
        if start > end or not pieces:
            pieces += [text[end:start], MASK]
        end = max(end, stop)
    return "".join([*pieces, text[end:]])


def _masked_values(value: Any, name: str, known: _Known) -> Any:
    if isinstance(value, dict | list):
        items = {key: _masked_values(item, own, known) for key, own, item in _named(value, name)}
        return items if isinstance(value, dict) else list(items.values())
    if _is_secret(name, value):
        return MASK
    if type(value) in (str, int) and (hidden := _masked(str(value), known)) != str(value):
        return hidden
    return value


def _secrets(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict | list):
        for _, own, item in _named(value, name):
            yield from _secrets(item, own)
    elif _is_secret(name, value):
        yield str(value)
    elif type(value) in (str, int):
        text = str(value)
        yield from (text[start:stop] for start, stop in _spans(text))


def _named(items: dict[Any, Any] | list[Any], name: str = "") -> Iterator[tuple[Any, str, Any]]:
    """Each key or place, the name that says what its item is, and the item."""
    if isinstance(items, list):  # ["--password", ...]
        for at, item in enumerate(items):
            is_option = at and isinstance(items[at - 1], str) and items[at - 1].startswith("--")
            is_pair = at == 1 and len(items) == 2 and _is_header(items[0])  # ["X-Api-Key", ...]
            is_named = is_pair or (is_option and "=" not in items[at - 1])
            yield at, items[at - 1] if is_named else name, item
        return
    holds_secrets = name and _is_secret(name, MASK)  # {"cookies": {"session": ...}}
    for key, item in items.items():
        own = str(key)
        labels = (items[label] for label in _LABELS if isinstance(items.get(label), str))
        if own in ("value", "Value"):  # {"name": "DB_PASSWORD", "value": ...}
            own = next(labels, name)
        elif own == "text":  # {"selector": "#password", "text": ...}
            own = next(labels, own)
        yield (
            key,
            name if holds_secrets and isinstance(item, str) and is_opaque(item) else own,
            item,
        )


def _is_header(name: Any) -> bool:
    return isinstance(name, str) and name[:1].isupper() and _is_secret(name, MASK)


def _is_secret(name: str, value: Any) -> bool:
    if not (value != "" if type(value) is str else type(value) is int and value >= 100):
        return False
    name = _snake_case(name[-80:])
    if name.endswith("token") and _TICKER.fullmatch(str(value)):
        return False
    if _SECRET_NAME.search(name):
        return not (_ORDINARY_NAME.search(name) or _COMMAND.search(str(value)))
    return (name == "key" or name.endswith("_key")) and bool(_RANDOM_KEY.fullmatch(str(value)))


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower().strip("_")


def _spans(text: str) -> Iterator[tuple[int, int]]:
    lower = text.lower()
    present = [word for word in _WORDS if word in lower]
    for words, pattern in _PATTERNS if present else ():
        if not words.isdisjoint(present):
            yield from filter(None, map(_span_of_secret, pattern.finditer(text)))
    for match in _JSON_FIELD.finditer(text):
        if _is_secret(match["name"], match["secret"].strip('"')):
            yield from filter(None, [_span_of_secret(match)])
    at = 0
    while card := _CARD.search(text, at):
        at = card.start() + 1  # a year before a card must not hide it
        if _passes_luhn_check(card[0]):
            yield card.span()
            at = card.end()


def _span_of_secret(match: re.Match[str]) -> tuple[int, int] | None:
    """Without its quotes, or the full stop that ends its sentence."""
    found = match["secret"]
    secret = found.strip("\\\"'") if found[0] in "\\\"'" else found.rstrip(".?")
    start = match.start("secret") + found.index(secret)
    after = match.string[match.end() : match.end() + 1]
    is_code = secret == found and (after == "(" or _CODE.match(secret)) and not is_opaque(secret)
    if not secret or secret == MASK or is_code:
        return None
    if _PATH_OR_ADDRESS.fullmatch(secret) or (secret != found and _COMMAND.search(secret)):
        return None
    return start, start + len(secret)


def _lower(text: str) -> str:
    """A few letters grow in lower case, which would shift the places."""
    lower = text.lower()
    return lower if len(lower) == len(text) else "".join(letter.lower()[0] for letter in text)


def _passes_luhn_check(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
