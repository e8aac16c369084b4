"""`cco review`, on a store that gates may be using."""

import getpass
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from cco import _terminal
from cco._checks import printable
from cco._errors import describe
from cco._gate.health import span
from cco._gate.label_queue import describe_answer, is_same_answer
from cco._gate.messages.history import History
from cco._gate.messages.model import Chat
from cco._gate.review_queue import ReviewQueue
from cco._gate.verdict import Verdict

_MOST_LISTED = 1000
_ANSWERS = {"y": True, "n": False}
_CHOICES = {word[0]: word for word in ("yes", "no", "unmask", "messages", "back", "skip", "quit")}


@dataclass(frozen=True)
class Details:
    """What goes with an answer."""

    reviewer: str | None
    kind: str | None
    comment: str | None
    corrects: bool


class _Reply(NamedTuple):
    letter: str
    kind: str
    comment: str


def review(
    store: str,
    right: Sequence[str],
    wrong: Sequence[str],
    details: Details,
    filters: dict[str, Any],
    as_json: bool,
) -> None:
    if both := set(right) & set(wrong):
        raise ValueError(f"{min(both)!r} is given to both --approve and --reject")
    answers = {**dict.fromkeys(right, True), **dict.fromkeys(wrong, False)}
    if not answers and (details.corrects or details.comment is not None):
        raise ValueError("--correct and --comment go with --approve or --reject")
    if details.reviewer is None:
        details = replace(details, reviewer=_login_name())
    with ReviewQueue(store) as queue:
        verdicts = [queue.verdict(id) for id in answers]
        for verdict in verdicts:  # one bad id must stop them all
            if fault := _fault(queue, verdict, answers[verdict.id], details):
                raise ValueError(f"verdict {verdict.id} {fault}; nothing was labelled")
        done = [_label(queue, verdict, answers[verdict.id], details) for verdict in verdicts]
        if not (answers or as_json):
            done = _interview(queue, details, filters)
        left = queue.count_unlabelled(**filters)
        if as_json:
            rows = [_plain(verdict) for verdict in queue.unlabelled(_MOST_LISTED, **filters)]
            _terminal.print_json({"labelled": len(done), "awaiting": left, "rows": rows})
            return
    for verdict in done:
        if verdict.earlier_answers and verdict.approved and verdict.withdrawn:
            _terminal.say(f"The call of {verdict.id} now counts as right, but can no longer run.")
    _terminal.say(f"Labelled {len(done):,}; {left:,} still await a label.")


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        return None


def _fault(queue: ReviewQueue, verdict: Verdict, right: bool, details: Details) -> str | None:
    if verdict.action == "deny":
        return "denied its call, and takes no answer"
    if details.corrects:
        if verdict.approved is None:
            return "has no answer to correct"
        return "has had its call started" if verdict.claimed or verdict.loss is not None else None
    if verdict.action == "allow" and verdict.loss is not None:
        return "has already been observed"
    if verdict.approved is not None:
        is_repeat = is_same_answer(verdict, right, details.reviewer)
        return None if is_repeat else f"has already been {describe_answer(verdict)} (see --correct)"
    if verdict.withdrawn and not queue.is_awaited(verdict.id):
        return "timed out or was withdrawn, so its call can no longer run"
    return None


def _label(queue: ReviewQueue, verdict: Verdict, right: bool, details: Details) -> Verdict:
    reviewer, kind, comment = details.reviewer, details.kind, details.comment
    if verdict.action == "ask":
        give = queue.correct if details.corrects else queue.resolve
        return give(verdict.id, right, kind=kind, reviewer=reviewer, comment=comment)
    loss = float(not right)
    return queue.observe(verdict.id, loss if kind is None else {kind: loss}, reviewer=reviewer)


def _interview(queue: ReviewQueue, details: Details, filters: dict[str, Any]) -> list[Verdict]:
    done: dict[str, Verdict] = {}
    skipped: set[str] = set()
    last: Verdict | None = None  # the latest answer, which `back` shows again
    is_back = False
    while True:
        waiting = (v for v in queue.unlabelled(len(skipped) + 1, **filters) if v.id not in skipped)
        if (verdict := last if is_back else next(waiting, None)) is None:
            break
        reply = _question(queue, verdict, can_go_back=last is not None and not is_back)
        if reply.letter == "q":
            break
        if reply.letter in _ANSWERS:
            own = Details(details.reviewer, reply.kind or details.kind, reply.comment, is_back)
            try:
                done[verdict.id] = _label(queue, verdict, _ANSWERS[reply.letter], own)
                last = queue.verdict(verdict.id, masked=True) if verdict.action == "ask" else None
            except ValueError as error:  # someone else was quicker, or the kind is unknown
                _terminal.say(printable(f"Not recorded: {describe(error)}"))
                skipped.add(verdict.id)
        elif reply.letter == "s":
            skipped.add(verdict.id)
        is_back = reply.letter == "b"
    return list(done.values())


def _question(queue: ReviewQueue, verdict: Verdict, can_go_back: bool) -> _Reply:
    _show(verdict)
    whole, messages = queue.verdict(verdict.id), queue.conversation(verdict.id)
    offers = {"u": verdict.masked and not whole.masked, "m": bool(messages), "b": can_go_back}
    letters = [letter for letter in _CHOICES if offers.get(letter, True)]
    can_run = verdict.action == "ask" and not verdict.withdrawn
    kinds = sorted({budget.kind for budget in queue.config.budgets if budget.kind})
    while True:
        reply = _read_reply("Approve it?" if can_run else "Was it right?", letters, kinds)
        if reply.letter == "u":
            _show(whole)
        elif reply.letter == "m":
            _show_messages(messages or [])
        else:
            return reply
        letters.remove(reply.letter)


def _read_reply(question: str, letters: list[str], kinds: list[str]) -> _Reply:
    """A line such as "n privacy: Ask the customer first." """
    words = [f"[{letter}]{_CHOICES[letter][1:]}" for letter in letters]
    with_kind = f"n KIND: COMMENT, where KIND is {printable(' or '.join(kinds))}"
    words[1] += f" (or {with_kind if kinds else 'n: COMMENT'})"
    while True:
        print(f"{question} {', '.join(words)}: ", end="", flush=True)
        line = sys.stdin.readline()
        if not sys.stdin.isatty() or not line:
            print()
        start, _, comment = (line or "q").partition(":")
        word, _, kind = start.strip().partition(" ")
        for letter in letters:
            if word.lower() in (letter, _CHOICES[letter]):
                return _Reply(letter, kind.strip(), comment.strip())


def _show(verdict: Verdict) -> None:
    """The arguments are not shortened, since the answer is about exactly those."""
    age = span(time.time() - verdict.time)
    state = "waits for an answer" if verdict.action == "ask" else "has run"
    if verdict.approved is not None:
        state = f"was {describe_answer(verdict)}"
    elif verdict.withdrawn:
        state = "timed out or was withdrawn, and will not run, but still needs its label"
    _terminal.say(printable(f"{verdict.call.name} {state}"), style="bold")
    arguments = json.dumps(verdict.call.arguments, indent=2, ensure_ascii=False)
    if verdict.masked and not verdict.call.arguments:
        arguments = "Its arguments have been forgotten."
    group = "" if verdict.group is None else f", group {verdict.group!r}"
    lines = [
        f"Verdict {verdict.id}, conversation {verdict.episode!r}{group}, {age} ago",
        *([f"The user said: {verdict.request}"] if verdict.request else []),
        *arguments.split("\n"),
        *(f"- {reason}" for reason in verdict.reasons),
    ]
    for line in lines:
        _terminal.say(f"  {printable(line)}")


def _show_messages(messages: list[Chat]) -> None:
    """Line breaks are escaped, so that no text can pass for another speaker's."""
    for message in History(messages).parsed:
        calls = (f"calls {call.name} {json.dumps(call.arguments)}" for call in message.calls)
        said = " ".join(filter(None, [message.text, *calls]))
        _terminal.say(f"  {printable(f'{message.role}: {said}')}")


def _plain(verdict: Verdict) -> dict[str, Any]:
    call = verdict.call
    arguments = json.loads(json.dumps(call.arguments), parse_constant=str)  # JSON has no NaN
    return {
        **vars(verdict),
        "call": {"id": call.id, "name": call.name, "arguments": arguments},
        "earlier_answers": [asdict(answer) for answer in verdict.earlier_answers],
    }
