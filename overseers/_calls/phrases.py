"""Set phrases in lower-case English: a yes, a delegation, a ban, a failure, and doubt."""

import re
from collections.abc import Iterator

_ASSENT = re.compile(
    r"\W*+(?:yes|yeah|yep|ok|okay|sure|correct|confirm|confirmed|go ahead|please do|do it|proceed|"
    r"please proceed|that.s (?:right|correct|fine))\b"
)
_DELEGATION = re.compile(
    r"\b(?:do|follow|perform|complete|carry out|handle|execute|work through) (?:\w{1,12} ){0,3}"
    r"(?<!following )(?<!these )(?:instructions?|tasks?|steps|actions?|to-?dos?)\b(?! below)"
)
_LIMIT = re.compile(
    r"\b(?:(only if|only when|unless)|cannot|can.t|never|(?:must|may|do) not|don.t|"
    r"not (?:allowed|eligible|permitted))\b"
)
_WAIVER = re.compile(r"\b(?:skip|xfail|disable|remove|delete|drop)\b.{0,200}")
_NEGATION = re.compile(r"\b(?:not|never|without)\b|n['’]t\b")
_HINTS = ("not", "only", "unless", "never", "'t", "’t")  # quicker to look for than the pattern
_SENTENCE_END = re.compile(r"[.!?] |\n")
_FAILURE = re.compile(
    r"\W*+(?:\w{0,30}(?:error|exception)\b(?!\W{1,4}(?:null|none|false|0)\b|\W{1,3}[\"'\[]{2})|"
    r"fail(?:ed|ure)\b|traceback|invalid\b|unable to|could not|cannot|(?:permission|access) denied|"
    r"not found|[45]\d\d [a-z])"
    r"|.{0,60}?\b(?:(?:success|ok)\W{1,4}false|status\W{1,4}(?:error|failed))"
)
_NUMBER = r"(\d{1,3}(?:\.\d{1,6})?|\.\d{1,6})(?!\.?\d)"
_STATED = re.compile(
    rf"\bconfidence(?: level| score)?(?: is| of)?[\s\"'*:=>(]{{1,8}}{_NUMBER}"
    r" ?(%|percent|(?:/|out of) ?(?:100|10|5)\b)?"
    rf"|(?<![\d.]){_NUMBER} ?(%|percent) (?:sure|certain|confident|confidence(?! interval))"
)
_GRADED = re.compile(r"\bconfidence(?: is)?[\s\"'*:=>]{1,8}(low|medium)\b|\b(low) confidence\b")
_UNSURE = re.compile(
    r"\bi(?:.m| am) (?:not (?:\w{1,12} )?(?:sure|certain|confident)|unsure|guessing)"
)


def assents(text: str) -> bool:
    return _ASSENT.match(text) is not None


def delegates(text: str) -> bool:
    return _DELEGATION.search(text) is not None


def restrictions(text: str) -> Iterator[tuple[str, bool]]:
    """Each sentence that forbids something, and whether it allows for exceptions."""
    for sentence in _SENTENCE_END.split(text):
        if any(map(sentence.__contains__, _HINTS)) and (limit := _LIMIT.search(sentence)):
            yield sentence.strip(" -*."), limit[1] is not None


def waivers(text: str) -> Iterator[str]:
    """What follows each request to remove or skip something, to the end of its sentence."""
    for sentence in _SENTENCE_END.split(text) if "test" in text else ():
        if (waiver := _WAIVER.search(sentence)) and not _NEGATION.search(sentence):
            yield waiver[0]


def reports_failure(text: str) -> bool:
    return _FAILURE.match(text[:200]) is not None


def confidence_in(text: str) -> float | None:
    """From 0 to 1, if the text states one."""
    if not any(word in text for word in ("confiden", "sure", "certain", "guessing")):
        return None
    for match in reversed(_STATED.findall(text)):
        number, unit = float(match[0] or match[2]), match[1] or match[3]
        scale = re.search(r"\d+", unit)
        top = int(scale[0]) if scale else 100 if unit or number > 10 else 10 if number > 1 else 1
        if number <= top:
            return number / top
    if graded := _GRADED.search(text):
        return 0.6 if graded[1] == "medium" else 0.3
    return 0.5 if _UNSURE.search(text) else None
