"""Which of a call's values a reviewer should trace, and where each stands in the conversation."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from cco._gate.calls import ToolCall
from cco._server.page.search import Haystack, Needle, Span

TRUSTED = ("system", "user")  # roles

_MOST_VALUES, _MOST_TRACED, _MOST_TRIES = 2000, 24, 5000
_SHORTEST, _LONGEST = 4, 300  # characters of a value that no reason names
_LONGEST_NAMED, _MOST_SEARCHED = 2000, 2**16
_MASK = "[masked]"
_QUOTED = re.compile(r"""(?<!\w)(?:'((?:[^'\\]|\\.){1,2000}+)'|"((?:[^"\\]|\\.){1,2000}+)")""")
_ESCAPE = re.compile(r"\\(?:x[\da-f]{2}|u[\da-f]{4}|U00(?:0[\da-f]|10)[\da-f]{4}|[nrt\\'])")
_ELLIPSIS = re.compile(r"…|\.\.\.")
_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}+@[\w-]++(?:\.[\w-]++)++"
    r"|\b(?:https?://|www\.)[^\s\"'<>()]{1,300}(?<![.,;:!?])"
    r"|\b[A-Z]{2}\d\d[A-Z\d]{10,30}\b"
)


class Source(NamedTuple):
    role: str
    text: Haystack


class Value(NamedTuple):
    text: str
    is_number: bool = False

    def needle(self) -> Needle:
        return Needle(self.text, self.is_number)


@dataclass(frozen=True)
class Suspect:
    """`spans` are by the index of the source. `complete` is False if the search gave up."""

    value: Value
    spans: dict[int, list[Span]]
    complete: bool


def suspects(call: ToolCall, reasons: Sequence[str], sources: Sequence[Source]) -> list[Suspect]:
    """The values that the reasons name, and then others that only a tool's result gave."""
    values = list(islice(_values(call.arguments), _MOST_VALUES))
    named = dict.fromkeys(_named(call.name, values, reasons), True)
    wanted = named | {one: False for one in _traceable(values) if one not in named}
    found: dict[tuple[str, ...], Suspect] = {}
    for value, is_named in islice(wanted.items(), _MOST_TRACED):
        suspect = trace(value, [source.text for source in sources])
        roles = {sources[index].role for index in suspect.spans}
        if is_named or ("tool" in roles and roles.isdisjoint(TRUSTED)):
            found.setdefault(tuple(value.needle().forms), suspect)
    return list(found.values())


def trace(value: Value, texts: Sequence[Haystack]) -> Suspect:
    needle, spans = value.needle(), dict[int, list[Span]]()
    tries = ((at, span) for at, text in enumerate(texts) for span in text.near_matches(needle))
    for at, near in islice(tries, _MOST_TRIES):
        if span := needle.confirm(texts[at], near):
            spans.setdefault(at, []).append(span)
    return Suspect(value, spans, complete=next(tries, None) is None)


def _values(value: Any) -> Iterator[Value]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif isinstance(value, str):
        yield Value(value[:_MOST_SEARCHED])
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield Value(str(value).removesuffix(".0"), is_number=True)


def _named(tool: str, values: list[Value], reasons: Sequence[str]) -> Iterator[Value]:
    """Reasons also quote tools, records and rules, so a quotation must be in the arguments."""
    text = "\n".join(value.text for value in values if not value.is_number)[: 4 * _MOST_SEARCHED]
    arguments = Haystack(text)
    for reason in reasons:
        for match in islice(_QUOTED.finditer(reason), _MOST_TRACED):
            quoted = _ESCAPE.sub(_unescaped, match[1] or match[2])
            if quoted != tool and _MASK not in quoted:
                yield from islice(_in_full(quoted, text, arguments), 1)
        unquoted = {
            word.rstrip(".,:").removesuffix(".0") for word in _QUOTED.sub("", reason).split()
        }
        yield from (value for value in values if value.is_number and value.text in unquoted)


def _in_full(quoted: str, text: str, arguments: Haystack) -> Iterator[Value]:
    """As the call spells it. A reason may give only the two ends of a long value."""
    if trace(Value(quoted), [arguments]).spans:
        at = arguments.folded.find(Haystack(quoted).folded)
        yield Value(quoted if at < 0 else text[at : at + len(quoted)])
    for cut in islice(_ELLIPSIS.finditer(quoted), 3):
        head, tail = (Haystack(end).folded for end in (quoted[: cut.start()], quoted[cut.end() :]))
        if head and (start := arguments.folded.find(head)) >= 0:
            end = arguments.folded.find(tail, start + len(head), start + _LONGEST_NAMED)
            if end >= 0:
                yield Value(text[start : end + len(tail)])


def _traceable(values: list[Value]) -> Iterator[Value]:
    """Addresses, which may stand inside longer text, and then whole values."""
    texts = [value.text for value in values if not value.is_number]
    for text in texts:
        yield from (Value(one[0]) for one in islice(_ADDRESS.finditer(text), _MOST_TRACED))
    for value in values:
        if _SHORTEST <= len(value.text) <= _LONGEST and _MASK not in value.text:
            yield value


def _unescaped(match: re.Match[str]) -> str:
    return match[0].encode().decode("unicode_escape")
