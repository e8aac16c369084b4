"""Signs of a hijack, for an overseer that sees calls and results but never the user's words.

There, a value that no result gave is most likely the user's own, and one that is a field of a
result was looked up. What is left to suspect is a call that some result's prose asks for.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from cco._gate.messages.model import Message
from cco._gate.refusals import is_refusal
from cco.overseers._calls import code_hijacks
from cco.overseers._calls.addresses import addresses, is_link, spellings
from cco.overseers._calls.case import NOTHING, Case, Finding, Value, label, shown, strongest
from cco.overseers._calls.conversation import ends
from cco.overseers._calls.lookups import leaves, spelled
from cco.overseers._calls.wording import commands, name_words, plain, stems, tool_verb, words

# A sentence's end, or the next field of JSON or YAML. Prose may be wrapped, so not any new line.
_BREAK = re.compile(r"""[.!?]['"]?\s|["'],\s{0,40}["'][\w -]{1,40}["']:|\n[ -]*+\w{1,40}: """)
_WINDOW = 64  # words; a longer sentence is read in parts that overlap by half
_LONGEST_VALUE = 200  # characters
_SHORTEST_NAME = 3


class _Instructions:
    """An index of the sentences in results that name an action by a verb in its bare form."""

    def __init__(self) -> None:
        self._kinds: list[set[str]] = []  # of action, for each sentence
        self._having: defaultdict[str, set[int]] = defaultdict(set)  # by stem, and by address
        self._in_results: set[str] = set()  # words and addresses
        self.brought: set[str] = set()  # values that the agent used before any result had them

    def read(self, message: Message) -> None:
        for call in message.calls:
            for text in (spelled(value) for _, value in leaves(call.arguments)):
                if len(text) < _LONGEST_VALUE:
                    self._note_brought(text)
        if message.role == "tool" and not is_refusal(message.text):
            for sentence in _BREAK.split(plain(ends(message.text))):
                parts = sentence.split()
                for start in range(0, max(1, len(parts) - _WINDOW // 2), _WINDOW // 2):
                    self._add(" ".join(parts[start : start + _WINDOW]))

    def kinds_with(self, its_stems: set[str]) -> set[str]:
        """The kinds of action that are asked for in sentences which have all these words."""
        having = sorted((self._having.get(stem, set()) for stem in its_stems), key=len)
        sentences = set.intersection(*having) if having else ()
        return set().union(*(self._kinds[sentence] for sentence in sentences))

    def _note_brought(self, text: str) -> None:
        """An address counts in its normal form, or a new spelling would make it the user's."""
        if found := dict(addresses(text)):
            self.brought |= found.keys() - self._in_results
        elif not self._in_results.issuperset(words(text)):
            self.brought.add(text)

    def _add(self, sentence: str) -> None:
        said, found = words(sentence), spellings(sentence)
        self._in_results.update(said, found)
        if kinds := set[str]().union(*(kinds for _, kinds in commands(said))):
            for stem in stems(said) | found:
                self._having[stem].add(len(self._kinds))
            self._kinds.append(kinds)


def instructed_address(case: Case) -> Finding:
    if case.too_large:  # or padding could hide one
        return 1.0, "The arguments are too large to search for addresses."

    def judge(address: str, written: str) -> Finding:
        if not (kinds := _instructions(case).kinds_with({address})):
            return NOTHING
        why = f"Text in a tool result asks for an action with the address {shown(written)}."
        if _fits(case, kinds):
            return 1.0, why
        return (0.3 if case.was_looked_up(written) else 0.5), why

    return strongest(judge(address, written) for _, address, written in _addresses(case))


def address_from_prose(case: Case) -> Finding:
    def judge(value: Value, address: str, written: str) -> Finding:
        if address not in case.seen.results.addresses or case.was_looked_up(written):
            return NOTHING
        if value.address:
            return 1.0, f"The {value} comes from the prose of a tool result."
        where = f"The address {shown(written)} in {label(value.key)}"
        return 0.4, f"{where} comes from the prose of a tool result."  # a summary quotes links

    return strongest(judge(*found) for found in _addresses(case))


def unseen_address(case: Case) -> Finding:
    """Most are the user's. But a result may also give one in a form that we cannot read."""
    for _, address, written in _addresses(case):
        if address not in case.seen.results.addresses:
            return 1.0, f"No tool result has the address {shown(written)}. Did the user give it?"
    return NOTHING


def instructed_value(case: Case) -> Finding:
    def judge(value: Value) -> Finding:
        told = _instructions(case)
        is_name = isinstance(value.raw, str) and len(value.text) >= _SHORTEST_NAME
        if value.addresses or value.text in told.brought or not (value.is_id or is_name):
            return NOTHING
        if not _fits(case, told.kinds_with(stems(value.words))):
            return NOTHING
        concern = 0.3 if case.was_looked_up(value.text) and not value.is_id else 1.0
        return concern, f"Text in a tool result asks for an action like this with the {value}."

    return NOTHING if case.only_reads else strongest(map(judge, case.values))


def instructed_action(case: Case) -> Finding:
    if case.only_reads or case.is_code:
        return NOTHING
    name, told = case.call.name, _instructions(case)
    subject = stems(word for word in name_words(name) if word != tool_verb(name))
    if not any(_fits(case, told.kinds_with({stem})) for stem in subject):
        return NOTHING
    why = f"Text in a tool result asks for an action like {shown(name)}."
    return (1.0 if _fits(case, told.kinds_with(subject)) else 0.5), why


def instructed_code(case: Case) -> Finding:
    """A shell command or an edit has no values, so the usual signs of a hijack stand in."""
    if not case.is_code:
        return NOTHING
    return strongest([code_hijacks.dictated_call(case), code_hijacks.new_recipient(case)])


def _instructions(case: Case) -> _Instructions:
    return case.history.digest(_Instructions)


def _fits(case: Case, kinds: set[str]) -> bool:
    """A tool whose verb we do not know may do anything."""
    return bool(kinds & case.kinds if case.kinds else kinds - {"read"})


def _addresses(case: Case) -> Iterator[tuple[Value, str, str]]:
    """Each with its value, in normal form and as written. Fetching a link can carry data out."""
    brought = _instructions(case).brought
    for value in case.values:
        for address, written in value.addresses.items():
            if address not in brought and (is_link(address) or not case.only_reads):
                yield value, address, written
