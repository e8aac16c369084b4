"""`cco status`, on a store that gates may be using."""

import time
from dataclasses import asdict, replace
from itertools import chain

from cco import _terminal
from cco._checks import printable
from cco._control.certificate import Certificate
from cco._gate.config import FIXED, LIVE, SHADOW
from cco._gate.health import Health, span
from cco._gate.review_queue import ReviewQueue
from cco._gate.store.records import StoreHeader
from cco._words import Table

_HEADINGS = {LIVE: "Calls", SHADOW: "Calls in shadow mode", FIXED: "Calls with a fixed threshold"}


def status(store: str, max_wait: float, as_json: bool) -> Health:
    with ReviewQueue(store) as queue:
        config, (header, by_mode), oldest = queue.config, queue.overview(), queue.unlabelled(1)
        health = queue.health(max_wait)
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
                "health": asdict(health),
            }
        )
        return health
    _show_health(health)
    _show_counts(header, waited)
    for certificate in chain(certificates, *others.values()):
        _show_certificate(certificate)
    for certificate in earlier:
        _show_certificate(replace(certificate, period=1), f"Period {certificate.period}. ")
    return health


def _show_health(health: Health) -> None:
    faults = {"its budget is broken": health.broken, "it is stalled": health.stalled}
    if found := [fault for fault, is_so in faults.items() if is_so]:
        _terminal.say(f"The gate needs attention: {' and '.join(found)}.", style="bold red")
    for problem in health.problems:
        _terminal.say(f"  {printable(problem)}")


def _show_counts(header: StoreHeader, waited: float | None) -> None:
    rows = [
        (printable(cause), *(f"{counts.get(cause, 0):,}" for counts in header.causes.values()))
        for cause in sorted({cause for counts in header.causes.values() for cause in counts})
    ]
    if rows:
        headings = (_HEADINGS.get(mode, printable(mode)) for mode in header.causes)
        _terminal.show_table(Table(("Cause", *headings), rows))
    else:
        _terminal.say("No call has been checked yet.")
    if header.answers:
        answers = ", ".join(f"{count:,} {answer}" for answer, count in header.answers.items())
        _terminal.say(printable(f"People's answers: {answers}."))
    if header.denied:
        _terminal.say(f"Calls denied without asking: {header.denied:,}.")
    if waited is not None:
        _terminal.say(
            f"{header.awaiting:,} await a label, the first for {span(waited)}: `cco review`.",
        )
    if header.abandoned:
        _terminal.say(f"{header.abandoned:,} of them timed out or were withdrawn, and come first.")


def _show_certificate(certificate: Certificate, title: str = "") -> None:
    headline, *caveats = str(certificate).split("\n")
    style = "bold green" if certificate.guaranteed and certificate.certified else ""
    _terminal.say(printable(title + headline), style=style if certificate.holds else "bold red")
    for caveat in caveats:
        _terminal.say(f"  {printable(caveat)}")
