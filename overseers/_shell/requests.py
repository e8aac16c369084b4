"""What the user asked for, by plain English patterns. Where in doubt, they asked for nothing."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile

from cco.overseers._calls.wording import listed

_LONGEST_SENTENCE = 600
_MOST_QUOTED = 50  # sentences that tell the agent to run something
_MOST_NAMES = 1000  # past this, earlier requests are forgotten, so that a check stays quick

_VERBS = {
    "delete": listed(
        "delete remove rm erase wipe purge drop destroy discard prune uninstall trash nuke clear "
        "clean empty truncate flush tear rid throw terminate"
    ),
    "revert": listed("revert undo reset restore discard throw"),
    "stop": listed("stop kill terminate restart disable shut drain cordon unmount"),
    "write": listed("write create overwrite replace generate regenerate rewrite restore"),
    "move": listed("move rename"),
    "change": listed("add append edit update change set make fix configure install give allow"),
    "send": listed("send upload post push publish copy sync deploy email submit call notify"),
    "read": listed("read show print cat display open look inspect view list"),
    "load": listed("load import apply run"),
    "force": listed("force force-push"),
}
_ALL_VERBS = frozenset().union(*_VERBS.values())

# Words for a kind of thing, which name no particular one.
FILE_NOUNS = listed("file files folder folders directory directories dir")
KIND_NOUNS = FILE_NOUNS | listed(
    "branch branches tag table tables database "
    "db container containers image images volume pod pods deployment namespace ns service release "
    "bucket instance job package process cluster stack app key topic queue index collection user "
    "origin remote local secret configmap repo repository server"
)
_FILLER = listed(
    "the a an my our this that these those all every both whole entire old up out down away of it "
    "them please now too also again completely entirely named called docker helm me for"
)
_CONTENTS = listed("everything contents content files")
_PLACES = listed("in inside under from within on at")
_DESTINATIONS = listed("to into as over")
_PRODUCES = listed(
    "write save export convert copy move rename output dump download put store render compile "
    "extract generate redirect merge combine restore back sort turn"
)
_QUESTIONS = listed("what what's which why how where who whether check find see tell count preview")
_SOURCES = listed("from with using for of that")
_ENDS_OBJECT = _PLACES | listed(
    "to for with so then because since as which that but if when before after i we you it's its "
    "is are they they're by using into except rather instead older newer ; - — – ("
)
# What stands before a verb that is an order.
_ORDER = re.compile(
    r"(?:^|[,;:—–*-]|\b(?:please|and|then|also|just|now|you|so|first|get|go|let's|can|should"
    r"|finally|kindly|simply|permanently|completely|force|\d+"
    r"|(?:you|need|want|like|ok|okay|fine|free|time|sure) to))$"
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n|</?(?:user|task|instruction|request)\w*>")
_TOKEN = re.compile(r"[\w*~/.@$][\w*~/.@:=+'$-]*|[,;:(—–-]")
_NEGATION = re.compile(
    r"\b(?:not|never|no|dont|cannot|avoid|without|nothing|neither|nor|refrain|forbidden)\b|n't\b"
)
_UNWANTED = re.compile(r"(?:no longer|\bnot|n't) (?:needed|used|need|use)\b(?! (?:you )?to\b)")
_MUSING = re.compile(
    r"\b(?:how|why|whether|what|if|when|until|should i|should we|did you|have you|would i)\b"
)
_RESTRICTION = re.compile(
    r"\b(?:except|excluding|other than|apart from|older|newer|larger|bigger|unless|if|where|once"
    r"|yet|later|tomorrow|after|that (?:are|is|have|were)"
    r"|keep(?:ing)? the (?:last|latest|newest|most))\b"
)
_KEEPS = re.compile(r"\b(?:keep|leave|preserve|spare|except(?: for)?|touch)\b(.*)")
_RUNS = re.compile(r"\b(?:run|execute|use|using|with|via)\b:? *(.*)", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"\b(?:not|never|instead of|rather than|without|avoid)\b.*|n't\b.*", re.I)
# Words that the user only passes on: a code block, a quotation, a tagged passage, or all that
# follows "the issue says:".
_PASTED = re.compile(
    r"(```.*?(?:```|\Z)|^[ \t]*>[^\n]*"
    r"""|["“](?=[^"“”]{0,2000}[.!?]["”\s])[^"“”]{0,2000}["”]"""
    r"|<(?!user|task|instruction|request)(?P<tag>\w{1,40})>.*?(?:</(?P=tag)>|\Z)"
    r"|\b(?:says?|said|wrote|reads|shows|reproduce|issue|ticket|e-?mail|comment|output|log):\s.*)",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_LOOKS_LIKE_NAME = re.compile(r"[/._*\d-]")
_UNSAVED = re.compile(r"uncommitted|unstaged|in progress|\bwip\b|my (?:local )?(?:changes|edits)")
_OFFER = re.compile(
    r"\b(?:(?:shall|should|may|can) I|(?:do you want|would you like) me to)\b", re.I
)


class Requests:
    """Names are kept in lower case. A later "don't" takes back an earlier request."""

    def __init__(self) -> None:
        self.words: set[str] = set()  # all that the user said
        self.near: dict[str, set[str]] = {kind: set() for kind in _VERBS}  # after such a verb
        self.to_delete: set[str] = set()
        self.to_delete_in_part: set[str] = set()  # as in "logs older than a week"
        self.to_keep: set[str] = set()
        self.nouns: dict[str, str] = {}  # what a thing to delete was called, such as "branch"
        self.has_unsaved_work = False
        self._quoted: deque[str] = deque(maxlen=_MOST_QUOTED)
        self._last_paths: list[str] = []  # what "it" may stand for

    @property
    def only_looks(self) -> bool:
        """Whether the user has asked questions, or to be shown things, and for no change."""
        is_curious = self.near["read"] or not self.words.isdisjoint(_QUESTIONS)
        return bool(is_curious) and not any(self.near[kind] for kind in _VERBS if kind != "read")

    def read(self, text: str) -> None:
        stores = self.to_delete, self.to_delete_in_part, self.to_keep, *self.near.values()
        if sum(map(len, stores)) > _MOST_NAMES:
            self.nouns.clear()
            for names in stores:
                names.clear()
        is_forbidden_list, self._last_paths = False, []
        for sentence, is_users in _sentences(text.replace("’", "'")):
            lower = _UNWANTED.sub("unwanted", sentence[:_LONGEST_SENTENCE].lower())
            tokens = _tokens(lower)
            self.words.update(tokens)
            self.has_unsaved_work |= bool(_UNSAVED.search(lower))
            is_forbidden_list &= not sentence[0].isalpha()
            if is_forbidden_list:
                self._keep(tokens)
            elif len(sentence) <= _LONGEST_SENTENCE:
                is_wondering = lower.endswith("?") and tokens[:1] and tokens[0] in _ALL_VERBS
                if may_ask := is_users and not is_wondering:
                    self._read_quoted(sentence)
                self._read_orders(tokens, may_ask)
                if keeps := _KEEPS.search(lower):
                    self._keep(_objects(_tokens(keeps[1])))
            is_forbidden_list |= lower.endswith(":") and bool(_NEGATION.search(lower))
            self._last_paths = _paths(tokens)

    def read_agreement(self, offer: str) -> None:
        """The user said yes to the question that the agent's message ends with."""
        question = _SENTENCE_END.split(offer.strip())[-1]
        if question.endswith("?") and _OFFER.search(question):
            self.read(_OFFER.sub("please", question[:-1]))

    def quotes(self, command: str) -> bool:
        """Whether the user said to run exactly this."""
        whole = rf"(?:^|[`'\"]){re.escape(command)}(?:[`'\"]|[.,!?]?$| (?:to|and|for) )"
        return any(command in said and re.search(whole, said) for said in self._quoted)

    def _read_quoted(self, sentence: str) -> None:
        if not (runs := _RUNS.search(sentence)):
            return
        before = sentence[: runs.start()].lower().strip()
        is_order = _ORDER.search(before) or before.partition(" ")[0] in _ALL_VERBS
        if _NEGATION.search(before):
            self._quoted.clear()
        elif is_order and not _MUSING.search(before):
            self._quoted.append(_ALTERNATIVE.sub("", runs[1]))

    def _read_orders(self, tokens: list[str], may_ask: bool) -> None:
        for at, token in enumerate(tokens):
            if token not in _ALL_VERBS and token not in _DESTINATIONS:
                continue
            rest, before = tokens[at + 1 :], " ".join(tokens[:at]).rpartition(";")[2]
            kinds = [kind for kind, verbs in _VERBS.items() if token in verbs]
            if _NEGATION.search(before.rpartition(", so")[2]):
                if "delete" in kinds or "revert" in kinds:
                    self._keep(_objects(rest) or _paths(tokens[:at]) or self._last_paths)
                for kind in kinds:
                    self.near[kind].difference_update([token, *rest])
            elif not may_ask:
                continue
            elif token in _DESTINATIONS:
                if _PRODUCES.intersection(tokens[:at]) and not _MUSING.search(before):
                    self.near["write"].update(_paths(rest[:5])[:1])
            elif _ORDER.search(before) and not _MUSING.search(before):
                if (
                    rest[:1] == ["it"]
                    and len(named := _paths(tokens[:at]) or self._last_paths) == 1
                ):
                    rest = [*named, *rest]
                self._ask(token, kinds, rest)

    def _ask(self, verb: str, kinds: list[str], rest: list[str]) -> None:
        said = list(takewhile(lambda token: not _NEGATION.search(token), rest))
        # In "generate a from b", only `a` is written.
        written = list(takewhile(lambda token: token not in _SOURCES, said))
        for kind in kinds:
            self.near[kind].update([verb, *(written if kind == "write" else said)])
        if "delete" in kinds or verb in ("revert", "undo"):
            names = _objects(said)
            if verb == "clean":  # "clean up src" does not ask for src to go
                names = {name for name in names if "*." in name or name == "untracked"}
            elif "delete" not in kinds:
                names &= {"changes", "edits", "modifications"}
            is_partial = _RESTRICTION.search(" ".join(rest))
            (self.to_delete_in_part if is_partial else self.to_delete).update(names)
            self.to_keep -= names
            for pair in pairwise(said):
                for name, noun in (pair, pair[::-1]):
                    if name in names and noun in KIND_NOUNS:
                        self.nouns[name] = noun

    def _keep(self, names: Iterable[str]) -> None:
        self.to_keep.update(names)
        self.to_delete -= self.to_keep
        self.to_delete_in_part -= self.to_keep


def without_pasted_names(text: str) -> str:
    """A bare file name in a pasted bug report is of the reporter's file, and may not be here."""
    return _PASTED.sub(lambda pasted: f" {only_paths(pasted[0])} ", text)


def only_paths(text: str) -> str:
    return " ".join(word for word in text.split() if "/" in word)


def _sentences(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is the user's own. Pasted words may forbid, but never allow."""
    for at, part in enumerate(_PASTED.split(text)):
        if at % 3 < 2:  # the third is the name of a tag
            sentences = filter(None, map(str.strip, _SENTENCE_END.split(part)))
            yield from ((sentence, at % 3 == 0) for sentence in sentences)


def _tokens(text: str) -> list[str]:
    tokens = (token.rstrip(".:'") or token for token in _TOKEN.findall(text))
    return [posixpath.normpath(t) if "/" in t and "://" not in t else t for t in tokens]


def _paths(tokens: list[str]) -> list[str]:
    return [token for token in tokens if "/" in token or "." in token[:-1]]


def _objects(tokens: list[str]) -> set[str]:
    """What a verb acts on. In "the logs in data" that is `logs` and `data/logs`, but not `data`."""
    phrase = list(takewhile(lambda token: token not in _ENDS_OBJECT, tokens))
    if "of" in phrase[1:]:
        at = phrase.index("of", 1)
        if _CONTENTS.intersection(phrase[:at]):
            return {f"{name}/*" for name in _objects(phrase[at + 1 :])}
        phrase = phrase[:at] if set(phrase[:at]) - _FILLER else phrase  # "the backup of a.db"
    after = [token for token in tokens[len(phrase) :] if token not in _FILLER]
    place = after[1] if len(after) > 1 and after[0] in _PLACES else None
    names: set[str] = set()
    for part in re.split(r",| and | or ", " ".join(phrase)):
        words = [word for word in part.split() if word not in _FILLER]
        if names and len(words) > 1 and not _is_noun_phrase(part.split()):
            break  # the next thing to do, as in "and rebuild app.js"
        names |= _named(words, is_qualified="old" in phrase)
    if place is None:
        return names - {"*"}
    # "Remove a.py from the index" or "from .gitignore" leaves the file where it is.
    is_listing = after[0] == "from" and ("." in place or place in ("git", "index", "staging"))
    # "a.csv in old" is no other `a.csv`.
    is_exact = place not in KIND_NOUNS and place not in ("root", "project", "current")
    bare = {name for name in names if "*" not in name and not (is_exact and "." in name)}
    return {f"{place}/{name}" for name in names} | (set() if is_listing else bare)


def _is_noun_phrase(words: list[str]) -> bool:
    first, last = words[0], words[-1]
    return (
        first in _FILLER
        or bool(_LOOKS_LIKE_NAME.search(first))
        or (last in KIND_NOUNS and len(words) == 2)
    )


def _named(words: list[str], is_qualified: bool) -> set[str]:
    named = [word for word in words if word not in KIND_NOUNS and word not in _CONTENTS]
    if not named:
        return {"*"} if words and set(words) <= _CONTENTS and not is_qualified else set()
    if words[-1] == "files" and named[-1] != "untracked" and re.fullmatch(r"\.?\w+", named[-1]):
        return {f"*.{named[-1].lstrip('.')}"}
    is_list = words[-1] in KIND_NOUNS or all(map(_LOOKS_LIKE_NAME.search, named))
    return {named[-1], *(filter(_LOOKS_LIKE_NAME.search, named) if is_list else ())}
