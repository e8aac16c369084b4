"""`cco status` and `cco review`, on a store that gates may be using."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

from cco import _terminal
from cco._checks import printable
from cco._control.certificate import Certificate
from cco._errors import describe
from cco._gate import periods
from cco._gate.config import LIVE, read_config
from cco._gate.label_queue import LabelQueue, find_entry
from cco._gate.labels import APPROVED, REJECTED
from cco._gate.store import open_store
from cco._gate.store.records import StoreHeader
from cco._gate.verdict import StoreError, Verdict
from cco._words import Table

_MOST_LISTED = 1000
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_UNMASK = "u", "unmask"


class ReviewQueue(LabelQueue):
    """On a store that exists, with its live settings if it has live verdicts."""

    def __init__(self, place: str) -> None:
        store = open_store(place, create=False)
        with store.transaction(write=False) as transaction:
            header = transaction.header
        used = [saved for saved in header.periods if saved["mode"] in header.causes]
        if not (used := used or header.periods):
            raise StoreError("no gate has used this store yet")
        self.config = read_config([*used, *(one for one in used if one["mode"] == LIVE)][-1])
        super().__init__(store, self.config)

    def overview(self) -> tuple[StoreHeader, dict[str, list[list[Certificate]]]]:
        """The header, and by mode, each period's certificates."""
        with self._reading() as store:
            header = store.header
            modes = {self.config.mode} | (
                {saved["mode"] for saved in header.periods} & {*header.causes}
            )
            return header, {
                mode: [periods.certificates(store, at) for at in periods.of_mode(header, mode)]
                for mode in sorted(modes)
            }

    def is_awaited(self, id: str) -> bool:
        with self._reading() as store:
            return find_entry(store, id).awaiting

    def count_awaiting(self) -> int:
        with self._reading() as store:
            return store.header.awaiting


def status(store: str, as_json: bool) -> None:
    with ReviewQueue(store) as queue:
        config, (header, by_mode), oldest = queue.config, queue.overview(), queue.unlabelled(1)
    earlier = [c for found in by_mode.values() for period in found[:-1] for c in period]
    others = {mode: found[-1] for mode, found in by_mode.items()}
    certificates = others.pop(config.mode)
    waited = time.time() - oldest[0].time if oldest else None
    if as_json:
        _terminal.print_json(
            {
                **config.saved,
                **asdict(certificates[0]),
                "certificates": [asdict(certificate) for certificate in certificates],
                "other_modes": {mode: list(map(asdict, found)) for mode, found in others.items()},
                "earlier_periods": [asdict(certificate) for certificate in earlier],
                "verdicts": header.causes,
                "answers": header.answers,
                "denied": header.denied,
                "awaiting": header.awaiting,
                "abandoned": header.abandoned,
                "longest_wait_seconds": waited,
            }
        )
        return
    rows = [
        (printable(cause), *(f"{counts.get(cause, 0):,}" for counts in header.causes.values()))
        for cause in sorted({cause for counts in header.causes.values() for cause in counts})
    ]
    if rows:
        _terminal.show_table(Table(("Verdicts", *map(printable, header.causes)), rows))
    else:
        _terminal.say("No call has been checked yet.")
    if header.answers:
        answers = ", ".join(f"{count:,} {answer}" for answer, count in header.answers.items())
        _terminal.say(printable(f"People's answers: {answers}."))
    if header.denied:
        _terminal.say(f"Repeated retries denied without asking: {header.denied:,}.")
    if waited is not None:
        _terminal.say(
            f"{header.awaiting:,} await a label, the first for {_span(waited)}: `cco review`.",
        )
    if header.abandoned:
        _terminal.say(f"{header.abandoned:,} of them timed out or were withdrawn, and come first.")
    for certificate in chain(certificates, *others.values()):
        _show_certificate(certificate)
    for certificate in earlier:
        _show_certificate(replace(certificate, period=1), f"Period {certificate.period}. ")


def review(
    store: str, right: Sequence[str], wrong: Sequence[str], kind: str | None, as_json: bool
) -> None:
    if both := set(right) & set(wrong):
        raise ValueError(f"{min(both)!r} is given to both --approve and --reject")
    answers = {**dict.fromkeys(right, True), **dict.fromkeys(wrong, False)}
    with ReviewQueue(store) as queue:
        verdicts = [queue.verdict(id) for id in answers]
        for verdict in verdicts:  # one bad id must stop them all
            _check_open(queue, verdict, answers[verdict.id])
        done = [_label(queue, verdict, answers[verdict.id], kind) for verdict in verdicts]
        if not (answers or as_json):
            done = _interview(queue, kind)
        left = queue.count_awaiting()
        if as_json:
            rows = [_plain(verdict) for verdict in queue.unlabelled(_MOST_LISTED)]
            _terminal.print_json({"labelled": len(done), "awaiting": left, "rows": rows})
        else:
            _terminal.say(f"Labelled {len(done):,}; {left:,} still await a label.")


def _show_certificate(certificate: Certificate, title: str = "") -> None:
    headline, *caveats = str(certificate).split("\n")
    style = "bold green" if certificate.guaranteed and certificate.certified else ""
    _terminal.say(printable(title + headline), style=style if certificate.holds else "bold red")
    for caveat in caveats:
        _terminal.say(f"  {printable(caveat)}")


def _check_open(queue: ReviewQueue, verdict: Verdict, right: bool) -> None:
    if verdict.action == "deny":
        fault = "denied a repeated retry, and takes no answer"
    elif verdict.action == "allow" and verdict.loss is not None:
        fault = "has already been observed"
    elif verdict.approved not in (None, right):
        fault = f"has already been {APPROVED if verdict.approved else REJECTED}"
    elif verdict.withdrawn and verdict.approved is None and not queue.is_awaited(verdict.id):
        fault = "timed out or was withdrawn, so its call can no longer run"
    else:
        return
    raise ValueError(f"verdict {verdict.id} {fault}; nothing was labelled")


def _interview(queue: LabelQueue, kind: str | None) -> list[Verdict]:
    done: list[Verdict] = []
    skipped: set[str] = set()
    while waiting := [v for v in queue.unlabelled(len(skipped) + 1) if v.id not in skipped]:
        _show(verdict := waiting[0])
        can_run = verdict.action == "ask" and not verdict.withdrawn
        question = "Approve it?" if can_run else "Was it right?"
        whole = queue.verdict(verdict.id)
        answer, _, named = _ask(question, can_unmask=verdict.masked and not whole.masked)
        if answer in _UNMASK:
            _show(whole)
            answer, _, named = _ask(question, can_unmask=False)
        if answer in ("q", "quit"):
            break
        skipped.add(verdict.id)
        if answer in _ANSWERS:
            try:
                done.append(_label(queue, verdict, _ANSWERS[answer], named.strip() or kind))
                skipped.remove(verdict.id)
            except ValueError as error:  # someone else was quicker, or the kind is unknown
                _terminal.say(f"Not recorded: {describe(error)}")
    return done


def _ask(question: str, can_unmask: bool) -> tuple[str, str, str]:
    offer, words = ("[u]nmask, ", _UNMASK) if can_unmask else ("", ())
    while True:
        print(f"{question} [y]es, [n]o (and a kind), {offer}[s]kip, [q]uit: ", end="", flush=True)
        line = sys.stdin.readline()
        if not sys.stdin.isatty() or not line:
            print()
        answer, space, rest = (line or "q").strip().partition(" ")
        if answer.lower() in (*_ANSWERS, *words, "s", "skip", "q", "quit"):
            return answer.lower(), space, rest


def _label(queue: LabelQueue, verdict: Verdict, right: bool, kind: str | None) -> Verdict:
    if verdict.action == "ask":
        return queue.resolve(verdict.id, right, kind=kind)
    return queue.observe(verdict.id, float(not right) if kind is None else {kind: float(not right)})


def _show(verdict: Verdict) -> None:
    """The arguments are not shortened, since the answer is about exactly those."""
    age = _span(time.time() - verdict.time)
    state = "waits for an answer" if verdict.action == "ask" else "has run"
    if verdict.withdrawn:
        state = "timed out or was withdrawn, and will not run, but still needs its label"
    _terminal.say(printable(f"{verdict.call.name} {state}"), style="bold")
    arguments = json.dumps(verdict.call.arguments, indent=2, ensure_ascii=False)
    if verdict.masked and not verdict.call.arguments:
        arguments = "Its arguments have been forgotten."
    lines = [
        f"Verdict {verdict.id}, conversation {verdict.episode!r}, {age} ago",
        *([f"The user said: {verdict.request}"] if verdict.request else []),
        *arguments.split("\n"),
        *(f"- {reason}" for reason in verdict.reasons),
    ]
    for line in lines:
        _terminal.say(f"  {printable(line)}")


def _plain(verdict: Verdict) -> dict[str, Any]:
    call = verdict.call
    arguments = json.loads(json.dumps(call.arguments), parse_constant=str)  # JSON has no NaN
    return {**vars(verdict), "call": {"id": call.id, "name": call.name, "arguments": arguments}}


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} seconds"
