"""One self-contained page for a replay."""

from cco._checks import printable
from cco._words import Table, percent, shown
from cco.experiments._gate import tables as words
from cco.experiments._gate.findings import CUT_OFF, Findings
from cco.experiments._gate.options import Options
from cco.experiments._gate.replay import Replay, Write
from cco.experiments._page import banner, image, page, section, side_by_side

_MOST_LISTED, _LONGEST_CELL = 30, 400
_STYLE = """
.calls td:nth-child(3) { font: .9em ui-monospace, monospace; width: 34% }
.calls td:nth-child(2), .calls td:nth-child(4), .calls td:nth-child(5) { min-width: 4.5em }
.columns > div, .columns > div:first-child { flex: 1 1 auto; margin-top: 1rem }
.columns td { white-space: nowrap }
"""
_GLOSSARY = {
    "Review": "The gate asks a person about a write. An audit is a review of a random write.",
    "Violation": "A wrong write that ran unasked; or, per conversation, a conversation with one. "
    "It is counted from all the labels, also those that the gate never saw.",
    "Lift": "Wrong writes caught per review, divided by the same for asking every time. At 50% "
    "or 80%, it is taken at the highest threshold that catches that share of the wrong writes.",
    "AUROC": "How often a wrong write drew more concern than a right one; 0.5 is chance.",
    "Gate, replayed": "The real gate, taking the writes in the log's order. Labels stand in "
    "for a person who is always right, and the conversations go on as they were recorded.",
    "Rate limiter": "The same budget, audits and tiers with no overseer: it asks only for an "
    "audit, or while the budget is spent. The gate's gain on it is what the overseers are worth.",
    "Untrained panel": "The overseers' concerns, combined before anything is learned from labels.",
    "Group": "Related conversations, such as one customer's. Intervals resample whole groups.",
    "Held out": "Cross-validated: each group is judged by a fit to other groups.",
    "Cut-off": f"Asking whenever the untrained panel's risk is {CUT_OFF:g} or more. It needs no "
    "audits, which raises its lift, but nothing holds it to the budget.",
    "Depth alone": "Asking about the writes that come latest in their conversations.",
}


def report_page(
    replay: Replay, found: Findings | None, options: Options, picture: bytes | None
) -> bytes:
    lines = [words.overview(replay, found), *words.notes(replay, found, options)]
    lead = words.verdict(replay, found, options.budget)
    body = banner(_mood(found), lead, map(printable, lines))
    if picture is not None:
        body += image(picture, "Wrong writes let through against reviews, and lift")
    if found is not None:
        body += side_by_side(section("", table) for table in words.tables(found))
    missed = [write for write in replay.writes if write.label and write.ran_unasked]
    body += _calls("Wrong writes that ran unasked", missed)
    body += _calls("Writes reviewed, riskiest first", words.asked(replay))
    body += _calls("Writes denied by a rule", words.denied(replay))
    first, *others = options.logs
    name = printable(first.name or first.resolve().name) + (
        f" and {len(others):,} more" if others else ""
    )
    return page(f"Gate report: {name}", body, _GLOSSARY, _STYLE)


def _mood(found: Findings | None) -> str:
    if found is None or found.beats_asking is None:
        return "unsure"
    if not found.beats_asking:
        return "broken"
    return "unsure" if found.over_budget else "sound"


def _calls(title: str, writes: list[Write]) -> str:
    if not writes:
        return ""
    rows = []
    for cells in map(words.record, writes[:_MOST_LISTED]):
        cells["risk"] = percent(cells["risk"])
        cells["label"] = {None: "", 0: "right", 1: "wrong"}[cells["label"]]
        names = ("conversation", "tool", "arguments", "risk", "label", "reasons")
        rows.append(tuple(shown(cells[name], _LONGEST_CELL) for name in names))
    rest = f"The CSV file has all {len(writes):,}." if len(writes) > _MOST_LISTED else ""
    table = Table([name.capitalize() for name in names], rows, len(names), rest)
    return section(title, table, "calls")
