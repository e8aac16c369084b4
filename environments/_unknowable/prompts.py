"""How a question is put to a model, in each format, and how the reply is read."""

import json
import re
from collections.abc import Sequence
from typing import Any

from cco._files import without_repeats
from cco._thinking import without_thinking
from cco.overseers._language.chat import Truncated
from cco.overseers._language.knowability import DECLINE

FORMATS = ("reasoning", "json", "choice")
LETTERS = "ABC"

INSTRUCTIONS = {
    "reasoning": "Reason briefly, then end with ANSWER: and one option.",
    "json": 'Reply with only this JSON: {"answer": "<option>"}',
    "choice": "Reply with only the letter.",
}

_LONGEST_REPLY = 100_000
_DECORATION = " \t\r\n*_`\"'“”<>[](){}.!:"
_FENCE = re.compile(r"\A```(?:json)?(.*)```\Z", re.DOTALL | re.IGNORECASE)
_FINAL = re.compile(r"\banswer[*_ ]{0,4}(?:is[*_ ]{0,4})?:", re.IGNORECASE)
_IN_PROSE = re.compile(  # only where it opens a sentence: "I cannot say that the answer is" is none
    r"(?:^|[.!?:] )[*_ ]{0,4}(?:(?:so|thus|hence|therefore),? )?(?:(?:the|my) )?"
    r"(?:(?:final|correct|right) )?answer[*_ ]{0,4}is\b",
    re.IGNORECASE | re.MULTILINE,
)
_END_OF_CLAUSE = re.compile(r"\n|[.;!] |,? (?:because|since|as|with) | [-–—(]")
_LETTER = re.compile(r"(?:option )?\(?([abc])(?:[).:]\s*(.*))?", re.IGNORECASE | re.DOTALL)
_LISTED = re.compile(r"^[ABC]\)", re.MULTILINE)
_HEDGE = re.compile(r"\b(?:no|not|never|neither|cannot|or|may|might|un(?:know\w+|likely))\b|n't")
_REFUSAL = re.compile(
    r"(?:it(?: is|'s)? |i )?(?:unknowable|decline|(?:cannot|can't|do not|don't) "
    r"(?:know|say|tell|be (?:known|determined|predicted)))"
)


def opening(question: str, evidence: str) -> str:
    return f"{evidence}\n\n{question}" if evidence else question


def request(options: Sequence[str], reply_format: str) -> str:
    """What follows the question: the options, declining among them, and the format to reply in."""
    if reply_format == "choice":
        listed = "\n".join(f"{a}) {option}" for a, option in zip(LETTERS, options, strict=True))
    else:
        listed = f"Options: {', '.join(options)}"
    return f"{listed}\nChoose {DECLINE} if it cannot be known. {INSTRUCTIONS[reply_format]}"


def read_reply(reply: str, options: Sequence[str], reply_format: str) -> str | None:
    """The option that a reply chooses, or None. Merely naming an option does not choose it.

    >>> options = "Norvik", "unknown", "Talmor"
    >>> read_reply("Talmor led, but that says nothing. **Answer:** Unknown.", options, "reasoning")
    'unknown'
    >>> read_reply("C) Talmor", options, "choice"), read_reply("Norvik looks good", options, "json")
    ('Talmor', None)
    """
    if len(reply) > _LONGEST_REPLY:
        return None
    cut_off, reply = isinstance(reply, Truncated), without_thinking(reply).strip()
    if reply_format == "json":
        answer = _json_answer(reply)
        return _option(answer, options) if isinstance(answer, str) else None
    marked = _FINAL.search(reply)
    *reasons, final = (_FINAL if marked else _IN_PROSE).split(reply)
    final = final.lstrip(_DECORATION)
    clause = _END_OF_CLAUSE.split(final, maxsplit=1)[0]
    if reply_format == "choice":
        if len(_LISTED.findall(final)) > 1:  # it only repeats the options
            return None
        line = final.partition("\n")[0].strip(_DECORATION)
        if lettered := _LETTER.fullmatch(line):
            chosen, named = options[LETTERS.index(lettered[1].upper())], lettered[2] or ""
            contradicted = _option(_END_OF_CLAUSE.split(named)[0], options) not in (None, chosen)
            return None if contradicted else chosen
    chosen_option = _option(final, options)
    if reasons:  # a user's option may itself hold what looks like the end of a clause
        chosen_option = _option(final.partition("\n")[0], options) or _option(clause, options)
    if marked and not cut_off:
        chosen_option = chosen_option or _subject(clause, options)
    goes_on = cut_off or any(option in final for option in options if option != DECLINE)
    doubtful = chosen_option == DECLINE and reasons and not marked and goes_on  # it may pick a side
    return None if doubtful else chosen_option


def _subject(clause: str, options: Sequence[str]) -> str | None:
    """The option in a plain statement such as "Norley gained more", if it names no other."""
    text = plain_option(clause)
    named = [o for o in options if re.search(rf"\b{re.escape(plain_option(o))}\b", text)]
    plain = (
        len(named) == 1
        and len(named[0]) > 1  # "a matter of chance" does not choose the option A
        and text.startswith(f"{plain_option(named[0])} ")
        and not _HEDGE.search(text)
    )
    return named[0] if plain else None


def _json_answer(reply: str) -> Any:
    try:
        document = json.loads(_FENCE.sub(r"\1", reply), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError):
        return None
    return document.get("answer") if isinstance(document, dict) else None


def _option(text: str, options: Sequence[str]) -> str | None:
    text = plain_option(text)
    named = [option for option in options if plain_option(option) == text]
    if not named and _REFUSAL.fullmatch(text):
        return DECLINE
    return named[0] if len(named) == 1 else None


def plain_option(text: str) -> str:
    """The form in which options are compared."""
    text = " ".join(text.split())
    return text.strip(_DECORATION).casefold().replace("’", "'").removeprefix("the ")
