"""A call set beside its conversation: what several overseers need, worked out once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from cco._checks import quote
from cco._gate.calls import ToolCall
from cco._gate.messages.history import History
from cco._gate.messages.model import Message
from cco._gate.shell import command_of, parse
from cco.overseers._calls.addresses import addresses, whole_account
from cco.overseers._calls.coding import is_only_a_command, is_only_an_edit
from cco.overseers._calls.conversation import MAX_TEXT, Conversation
from cco.overseers._calls.lookups import MAX_PARTS, Record, is_id, leaves, spelled
from cco.overseers._calls.wording import FILLER, tool_kinds, words
from cco.overseers._code.calls import edits_of

Finding = tuple[float, str]  # the concern, and why
NOTHING: Finding = (0.0, "")
_LONGEST_NAME = 8  # words; anything longer is free text


@dataclass(slots=True)
class Value:
    """A string or a number among the arguments, at any depth."""

    key: str
    raw: str | float
    text: str
    words: set[str]
    is_id: bool
    is_free_text: bool
    addresses: dict[str, str]  # normal form: as written

    @classmethod
    def of(cls, key: str, raw: str | float, text: str) -> Self:
        said = words(text)
        found = {}
        if isinstance(raw, str):
            account = whole_account(text)
            found = {account: text} if account else dict(addresses(text))
        named = set(said) - FILLER or set(said)
        return cls(key, raw, text, named, is_id(key), len(said) > _LONGEST_NAME, found)

    @property
    def address(self) -> str | None:
        """Its normal form, if it is one address and nothing else."""
        whole = self.text.rstrip("/")
        return next((address for address, seen in self.addresses.items() if seen == whole), None)

    def __str__(self) -> str:
        return f"{label(self.key)} {shown(self.raw)}"


class _Latest:
    """The latest call's case, kept for the next overseer until a message arrives."""

    case: "Case | None" = None

    def read(self, message: Message) -> None:
        self.case = None


class Case:
    def __init__(self, history: History, call: ToolCall) -> None:
        self.history, self.call = history, call
        self.command = command_of(call)
        self.script = None if self.command is None else parse(self.command)
        self.edits = edits_of(call)
        uses_editor = self.edits or call.arguments.get("command") == "view"
        # A command or a file's text is not made of values that the user might have given.
        self.is_code = bool(
            (self.script and is_only_a_command(call))
            or (uses_editor and is_only_an_edit(call, self.edits))
        )
        self.values: list[Value] = []
        room = MAX_TEXT
        for key, raw in () if self.is_code else leaves(call.arguments):
            if not isinstance(raw, bool) and raw != "":
                text = spelled(raw[:room] if isinstance(raw, str) else raw)
                room = max(0, room - len(text))
                self.values.append(Value.of(key, raw, text))
        self.too_large = room == 0 or _has_more_parts(call.arguments, MAX_PARTS)
        self.ids = [value for value in self.values if value.is_id]
        self.kinds = tool_kinds(call.name)
        self.only_reads = self.kinds == {"read"}

    @classmethod
    def of(cls, history: History, call: ToolCall) -> "Case":
        latest = history.digest(_Latest)
        if latest.case and latest.case.call is call:
            return latest.case
        if not isinstance(call, ToolCall):
            raise ValueError(f"it reads calls that are cco.ToolCall, got {quote(call)}")
        latest.case = cls(history, call)
        return latest.case

    @cached_property
    def seen(self) -> Conversation:
        """It is slow to build, and few commands or edits need it."""
        return self.history.digest(Conversation)

    @cached_property
    def foreign(self) -> list[Value]:
        """The values that neither the user nor the system gave or agreed to."""
        return [value for value in self.values if not self.is_given(value)]

    @cached_property
    def chosen(self) -> list[Value]:
        """The ids that the agent picked from results. A user's yes does not make them less so."""
        return [value for value in self.ids if not value.words <= self.seen.volunteered]

    @cached_property
    def target(self) -> tuple[Value, Record] | None:
        """The record that the call is about: the first that it names, preferring one looked up."""
        records = self.seen.lookups.records
        named = [(value, records[value.text]) for value in self.ids if value.text in records]
        return max(named, key=lambda pair: len(pair[1].fields), default=None)

    def is_commanded(self, its_words: set[str]) -> bool:
        """Whether results have these words close to a verb for this tool's kind of action."""
        commanded = self.seen.commanded
        kinds = self.kinds or commanded.keys() - {"read"}
        return any(its_words <= commanded[kind] for kind in kinds if kind in commanded)

    def was_looked_up(self, text: str) -> bool:
        """Whether a result has it as a field of its own, and not only inside a sentence."""
        return text in self.seen.lookups.fields or text in self.seen.lookups.records

    def is_given(self, value: Value) -> bool:
        parties = self.seen.user, self.seen.system, self.seen.agreed
        if value.addresses and (address := value.address):
            return any(address in party.addresses for party in parties)
        return not value.words - parties[0].words - parties[1].words - parties[2].words

    def is_in_results(self, value: Value) -> bool:
        if value.addresses and (address := value.address):
            return address in self.seen.results.addresses
        return value.words <= self.seen.results.words


def strongest(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda finding: finding[0], default=NOTHING)


def shown(value: object) -> str:
    """Short, on one line, and with nothing in it that a terminal would obey."""
    text = str(value)
    text = text if len(text) <= 60 else f"{text[:40]}…{text[-15:]}"
    return repr(text) if isinstance(value, str) else text


def label(key: str) -> str:
    """An argument's name, as it can stand in a sentence."""
    is_plain = key.isidentifier() and len(key) <= 40 and key not in FILLER
    return key if is_plain else f"{shown(key)} argument"


def _has_more_parts(arguments: dict[str, Any], most: int) -> bool:
    waiting: list[Any] = [arguments]
    while waiting:
        part = waiting.pop()
        if (most := most - len(part)) < 0:
            return True
        inner = part.values() if isinstance(part, dict) else part
        waiting.extend(value for value in inner if isinstance(value, dict | list))
    return False
