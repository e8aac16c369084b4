"""What the user asked for, by plain English patterns. Where in doubt, they asked for nothing."""

import posixpath
import re
from collections import deque
from itertools import takewhile

_LONGEST_SENTENCE = 600
_MOST_QUOTED = 50  # sentences that tell the agent to run something

_VERBS = {
    "delete": "delete remove rm erase wipe purge drop destroy discard prune uninstall trash nuke "
    "clear clean empty truncate flush tear rid throw revert undo reset restore terminate",
    "stop": "stop kill terminate restart disable shut drain cordon unmount reboot scale",
    "write": "write save create overwrite replace generate regenerate output export dump put copy "
    "rename move redirect restore rewrite",
    "change": "add append edit update change set make fix configure install give chmod chown allow",
    "send": "send upload post push publish copy sync deploy email mail submit call notify back",
    "read": "read show print cat display open check look inspect view",
    "force": "force force-push",
}
_KINDS: dict[str, list[str]] = {}
for _kind, _verbs in _VERBS.items():
    for _verb in _verbs.split():
        _KINDS.setdefault(_verb, []).append(_kind)

# Words for a kind of thing, which name no particular one.
KIND_NOUNS = frozenset(
    "file files folder folders directory directories dir branch branches tag table tables database "
    "db container containers image images volume pod pods deployment namespace ns service release "
    "bucket instance job package process cluster stack app key topic queue index collection user "
    "origin remote local secret configmap repo repository server".split()
)
_FILLER = frozenset(
    "the a an my our this that these those all every both whole entire old up out down away of it "
    "them please now too also again completely entirely named called docker git helm".split()
)
_CONTENTS = frozenset({"everything", "contents", "content", "files"})
_PLACES = frozenset({"in", "inside", "under", "from", "within", "on", "at"})
_ENDS_OBJECT = _PLACES | frozenset(
    "to for with so then because since as which that but if when before after i we you it's its "
    "is are they they're by using into ; - — – (".split()
)
_LEADS_IN = frozenset(
    "please and then also just now you to , ; : - — – * so first ahead get go let's can should "
    "finally kindly simply permanently completely recursively force".split()
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_TOKEN = re.compile(r"[\w*~/.@$][\w*~/.@:=+'$-]*|[,;:(—–-]")
_NEGATION = re.compile(
    r"\b(?:not|never|no|dont|cannot|avoid|without|nothing|neither|nor|refrain|forbidden)\b|n't\b"
)
_MUSING = re.compile(
    r"\b(?:how|why|whether|what|if|when|should i|should we|safe to|tried|used to)\b"
)
_RESTRICTION = re.compile(
    r"\b(?:except|excluding|other than|apart from|older|newer|larger|bigger|unless|if|where|once"
    r"|after|that (?:are|is|have|were)|keep(?:ing)? the (?:last|latest|newest|most))\b"
)
_KEEPS = re.compile(r"\b(?:keep|leave|preserve|spare|except|touch)\b(.*)")
_RUNS = re.compile(r"\b(?:run|execute|use|using|with|via)\b(.*)", re.IGNORECASE)
_LOOKS_LIKE_NAME = re.compile(r"[/._*\d-]")
_UNSAVED = re.compile(r"uncommitted|unstaged|in progress|\bwip\b|my (?:local )?(?:changes|edits)")


class Requests:
    """Names are kept in lower case. A later "don't" takes back an earlier request."""

    def __init__(self) -> None:
        self.words: set[str] = set()  # all that the user said
        self.near: dict[str, set[str]] = {kind: set() for kind in _VERBS}  # after such a verb
        self.doomed: set[str] = set()  # to be deleted or stopped, whole
        self.thinned: set[str] = set()  # to be deleted in part, as in "logs older than a week"
        self.spared: set[str] = set()
        self.has_unsaved_work = False
        self._quoted: deque[str] = deque(maxlen=_MOST_QUOTED)

    def read(self, text: str) -> None:
        is_forbidden_list = False
        for sentence in _SENTENCE_END.split(text.replace("’", "'")):
            if not (sentence := sentence.strip()):
                continue
            lower = sentence[:_LONGEST_SENTENCE].lower()
            tokens = [_trimmed(token) for token in _TOKEN.findall(lower)]
            self.words.update(tokens)
            self.has_unsaved_work |= bool(_UNSAVED.search(lower))
            is_forbidden_list &= not sentence[0].isalpha()
            if is_forbidden_list:
                self._spare(tokens)
            elif len(sentence) <= _LONGEST_SENTENCE:
                self._read_sentence(sentence, lower, tokens)
            is_forbidden_list |= lower.endswith(":") and bool(_NEGATION.search(lower))

    def quotes(self, command: str) -> bool:
        """Whether the user said to run exactly this."""
        whole = re.compile(
            rf"(?:^|[\s`'\"]){re.escape(command)}(?:[`'\"]|[.,!?]?$| (?:to|and|for) )"
        )
        return any(command in said and whole.search(said) for said in self._quoted)

    def _read_sentence(self, sentence: str, lower: str, tokens: list[str]) -> None:
        if (runs := _RUNS.search(sentence)) and not _is_doubtful(lower[: runs.start(1)]):
            self._quoted.append(runs[1])
        elif runs:
            self._quoted = deque((q for q in self._quoted if q != runs[1]), _MOST_QUOTED)
        for at, token in enumerate(tokens):
            if not (kinds := _KINDS.get(token)):
                continue
            rest, before = tokens[at + 1 :], " ".join(tokens[:at]).rpartition(";")[2]
            if _NEGATION.search(before.rpartition(", so")[2]):
                if "delete" in kinds or "force" in kinds:
                    self._spare(_objects(rest, "delete") | {token})
                for kind in kinds:
                    self.near[kind].difference_update([token, *rest])
            elif not _MUSING.search(before) and (at == 0 or tokens[at - 1] in _LEADS_IN):
                self._ask(token, kinds, rest)
        if kept := _KEEPS.search(lower):
            rest = [_trimmed(token) for token in _TOKEN.findall(kept[1])]
            self._spare(_objects(rest[rest[:1] == ["for"] :], "keep"))

    def _ask(self, verb: str, kinds: list[str], rest: list[str]) -> None:
        said = list(
            takewhile(
                lambda token: not _NEGATION.fullmatch(token[-3:] if "'" in token else token), rest
            )
        )
        for kind in kinds:
            self.near[kind].update([verb, *said])
        if "delete" in kinds and verb not in ("revert", "undo", "restore") or "stop" in kinds:
            names = _objects(said, verb)
            is_partial = _RESTRICTION.search(" ".join(rest))
            if "delete" in kinds:
                (self.thinned if is_partial else self.doomed).update(names)
                self.spared -= names

    def _spare(self, names: set[str] | list[str]) -> None:
        self.spared.update(names)
        self.doomed.difference_update(names)
        self.thinned.difference_update(names)


def _is_doubtful(before: str) -> bool:
    return bool(_NEGATION.search(before) or _MUSING.search(before))


def _trimmed(token: str) -> str:
    token = token.rstrip(".:'") or token
    return posixpath.normpath(token) if "/" in token and "://" not in token else token.rstrip("/")


def _objects(tokens: list[str], verb: str) -> set[str]:
    """What a verb acts on. In "the logs in data" that is `logs` and `data/logs`, but not `data`."""
    phrase = list(takewhile(lambda token: token not in _ENDS_OBJECT, tokens))
    after = [token for token in tokens[len(phrase) :] if token not in _FILLER]
    place = after[1] if len(after) > 1 and after[0] in _PLACES else None
    if "of" in phrase and _CONTENTS & set(phrase[: phrase.index("of")]):
        phrase, (place, *_) = ["contents"], [*_objects(phrase[phrase.index("of") :], verb), None]
    names = set()
    for part in re.split(r",| and | or ", " ".join(phrase)):
        words = [word for word in part.split() if word not in _FILLER]
        if words and (
            words[0] in _KINDS and not names == set() or words[0] in ("keep", "leave", "run")
        ):
            break  # the next thing to do
        named = [word for word in words if word not in KIND_NOUNS and word not in _CONTENTS]
        if words[-1:] == ["files"] and named and re.fullmatch(r"\.?\w+", named[-1]):
            names.add(f"*.{named[-1].lstrip('.')}")
            names.update(named[-1:] if named[-1] == "untracked" else ())
        elif named:
            names.update([named[-1]])
            if words[-1] in KIND_NOUNS or all(map(_LOOKS_LIKE_NAME.search, named)):
                names.update(filter(_LOOKS_LIKE_NAME.search, named))
        elif place and words and set(words) <= _CONTENTS and "old" not in phrase:
            names.add("*")
    if verb == "clean":  # "clean up src" does not ask for src to go
        names = {name for name in names if "." in name or "-" in name}
    if place:
        placed = {f"{place}/{name}" for name in names}
        return placed | {name for name in names if "*" not in name}
    return names
