"""One index of a conversation, which all the overseers of tool calls share."""

import json
from collections import deque
from itertools import islice
from typing import NamedTuple

from cco._gate.calls import ToolCall
from cco._gate.messages.model import NO_CALL, Message
from cco._gate.refusals import is_refusal
from cco.overseers._calls.addresses import spellings
from cco.overseers._calls.lookups import Lookups, is_id, leaves, spelled
from cco.overseers._calls.phrases import (
    assents,
    delegates,
    reports_failure,
    restrictions,
    waivers,
)
from cco.overseers._calls.wording import FILLER, commands, gist, plain, tool_kinds, words

MAX_TEXT = 2**18  # characters that are read of one message, or of one call's arguments
_BEFORE, _AFTER = 8, 32  # words around a verb that count as part of its command
_SHARED_WORDS = 4  # with the user, that put a command on the user's topic
_MAX_RULES = 100
_MAX_OWN_CALLS = 100
_UNKNOWN = ToolCall("", "?")


class Restriction(NamedTuple):
    sentence: str
    conditional: bool
    stems: set[str]
    kinds: set[str]


class Source:
    """What one party has said."""

    def __init__(self) -> None:
        self.words: set[str] = set()
        self._addresses: set[str] = set()
        self._unsearched: list[str] = []

    def add(self, text: str, its_words: list[str]) -> None:
        self.words.update(its_words)
        self._unsearched.append(text)

    @property
    def addresses(self) -> set[str]:
        while self._unsearched:  # put off, since most calls have no address to look for
            self._addresses |= spellings(self._unsearched.pop())
        return self._addresses


class Conversation:
    """A call counts from when its result arrives, so the one being judged never does."""

    def __init__(self) -> None:
        self.user, self.system, self.results = Source(), Source(), Source()
        self.agreed = Source()  # the agent's words that the user said yes to
        self.request: set[str] = set()  # the stems of the user's words
        self.brief: set[str] = set()  # those of the system's
        self.volunteered: set[str] = set()  # the user's words that echo no result
        self.last_exchange: set[str] = set()  # the user's last words, and what they agreed to
        self.asked: set[str] = set()  # the kinds of action that the user named or agreed to
        self.first_asked: set[str] = set()
        self.delegated = False  # the user left it to some document to say what to do
        self.briefed: set[str] = set()  # those that the system named
        self.rules: list[Restriction] = []  # from the system
        self.commanded: dict[str, set[str]] = {}  # by kind, the words near its verbs in results
        self.on_topic: set[str] = set()  # those of them whose command shares the user's words
        self.own_words: deque[str] = deque(maxlen=_MAX_OWN_CALLS)  # of the latest calls but reads
        self.waived: set[str] = set()  # the words of the user's requests to remove or skip tests
        self.lookups = Lookups()
        self.used: set[str] = set()  # the values that calls were given
        self.changed: set[str] = set()  # those of the calls that did more than read
        self.done: set[int] = set()  # the fingerprints of those calls
        self.failed_tools: set[str] = set()
        self.failed_ids: set[str] = set()
        self.steps = self.turns = 0  # results, and messages from the user
        self._offer = ""  # the agent's words, if they were the last to be said
        self._waiting: dict[str | None, deque[ToolCall]] = {}
        self._turn: set[str | None] = set()  # the keys of `_waiting` that the latest turn has set

    def read(self, message: Message) -> None:
        if message.role == "assistant":
            self._read_agent(message)
            return
        self._turn.clear()
        text = plain(ends(message.text))
        said = words(text)
        if message.role == "system":
            self._read_system(text, said)
        elif message.role == "user":
            self._read_user(text, said)
        elif message.answers == NO_CALL:  # such as a document, which may come with the user's yes
            self.results.add(text, said)
            self._read_commands(said)
            return
        else:
            self._read_result(message, text, said)
        self._offer = ""

    def _read_system(self, text: str, said: list[str]) -> None:
        self.system.add(text, said)
        its_stems, kinds = gist(said)
        self.brief |= its_stems
        self.briefed |= kinds
        for sentence, conditional in islice(restrictions(text), _MAX_RULES - len(self.rules)):
            self.rules.append(Restriction(sentence, conditional, *gist(words(sentence))))

    def _read_agent(self, message: Message) -> None:
        if message.text.strip():
            self._offer = message.text
        for call in message.calls:
            for key in {call.id, call.name, None}:  # a result gives its id, its tool or neither
                if key not in self._turn:
                    self._turn.add(key)
                    self._waiting[key] = deque()
                self._waiting[key].append(call)

    def _read_user(self, text: str, said: list[str]) -> None:
        self.turns += 1
        self.user.add(text, said)
        its_stems, kinds = gist(said)
        self.request |= its_stems
        self.volunteered |= set(said) - self.results.words
        self.asked |= kinds
        if not self.first_asked:
            self.first_asked = self.asked - {"read"}
        self.delegated = self.delegated or delegates(text)
        self.waived.update(*map(words, waivers(text)))
        self.last_exchange = set(said)
        if self._offer and assents(text):
            offer = plain(ends(self._offer))
            offered = words(offer)
            self.agreed.add(offer, offered)
            self.asked |= gist(offered)[1]
            self.last_exchange.update(offered)

    def _read_result(self, message: Message, text: str, said: list[str]) -> None:
        self.steps += 1
        self.results.add(text, said)
        waiting = self._waiting.get(message.answers)
        call = waiting.popleft() if waiting else _UNKNOWN
        pairs = [(k, spelled(v)) for k, v in leaves(call.arguments)]
        given = {value for _, value in pairs}
        passages = None
        was_refused = is_refusal(message.text)
        if not was_refused and tool_kinds(call.name) != {"read"}:
            self.own_words.append(f" {' '.join(words(ends(' '.join(v for _, v in pairs))))} ")
        if was_refused:  # the call neither ran nor failed
            pass
        elif reports_failure(text):
            self.failed_tools.add(call.name)
            self.failed_ids.update(value for key, value in pairs if is_id(key))
        else:
            self.used |= given
            if tool_kinds(call.name) != {"read"}:
                self.changed |= given
                self.done.add(fingerprint(call))
            passages = self.lookups.read(ends(message.text), call.name, given)
        for passage in [said] if passages is None else (words(plain(p)) for p in passages):
            self._read_commands(passage)

    def _read_commands(self, passage: list[str]) -> None:
        for place, kinds in commands(passage):
            near = set(passage[max(0, place - _BEFORE) : place + _AFTER])
            for kind in kinds:
                self.commanded.setdefault(kind, set()).update(near)
            if len((near & self.user.words) - FILLER) >= _SHARED_WORDS:
                self.on_topic |= near


def fingerprint(call: ToolCall) -> int:
    return hash(json.dumps([call.name, call.arguments], sort_keys=True))


def ends(text: str) -> str:
    """As much of a text as is read."""
    half = MAX_TEXT // 2
    return text if len(text) <= MAX_TEXT else f"{text[:half]}\n{text[-half:]}"
