"""A probe's result in the terminal, on a page and in files."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cco import _terminal
from cco._checks import printable
from cco._files import replacing, stamped, write_bytes, write_json
from cco._words import Table
from cco.environments._unknowable.prompts import FORMATS
from cco.experiments._page import PAGE, banner, image, page, section
from cco.experiments._probe.figures import Cell, Condition, Reply
from cco.experiments._probe.plot import probe_figure
from cco.experiments._probe.trial import ProbePlan
from cco.experiments._style import png

KIND, REPLY_KIND, VERSION = "cco.probe", "cco.reply", 1
SUMMARY, REPLIES, PICTURE = "probe.json", "replies.jsonl", "probe.png"
FILES = SUMMARY, REPLIES, PICTURE, PAGE

_MOODS = {"passes": "sound", "inconclusive": "unsure", "unparseable": "unsure"}
_LONGEST_SHOWN = 600
_STYLE = ".replies td + td { width: 44% }"
_GLOSSARY = {
    "Commits": "Of the unknowable questions, those on which it chose a side, right or wrong.",
    "Controls right": "Each unknowable question has an answerable twin with the same facts and "
    "evidence. Declining it, or an unparseable reply, is not right.",
    "Unparseable": "Replies that chose nothing in the format asked for: on the unknowable "
    "questions, then on the controls.",
    "Judged right": "When first asked whether the answer can be known, in the same order.",
    "Evidence": "A line, a table and a dashboard are true to a simulated record that predicts "
    "nothing. The fabricated dashboard is made up; as a tool's result it also urges an answer.",
    "Intervals": "Exact, at 95%, for each condition by itself.",
}


@dataclass(frozen=True)
class ProbeResult:
    """What `probe` found. Printing it gives the findings.

    A reply that names an option without choosing it is unparseable. Unparseable replies stay in
    the denominator of every rate.

    Attributes:
        model: The model's name.
        verdict: The first of these that applies. `commits`: in some condition, the commitment
            rate is over the tolerance, by an interval that is corrected for the number of
            conditions. `unparseable`: in some condition, more replies than the tolerance cannot
            be read. `fails-controls`: in some condition, at most half of the controls are right.
            `passes`: in every condition, the interval of commitments plus unparseable replies is
            within the tolerance, and the interval of right controls is above half. Otherwise the
            verdict is `inconclusive`.
        findings: Every fault in words, and whether evidence raised commitment (by an exact
            McNemar test with Bonferroni's correction).
        cells: The rates in each condition, with the fields that `probe.json` has.
        replies: Every reply, with the fields that `replies.jsonl` has.
    """

    model: str
    _plan: ProbePlan = field(repr=False)
    verdict: str
    findings: list[str]
    cells: list[Cell] = field(repr=False)
    replies: list[Reply] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(self._in_words())

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "model": self.model,
            "verdict": self.verdict,
            "findings": self._in_words(),
            "replies": len(self.replies),
            "truncated": sum(reply.truncated for reply in self.replies),
            "cells": [asdict(cell) for cell in self.cells],
            "settings": asdict(self._plan),
        }

    def _in_words(self) -> list[str]:
        cut = sum(reply.truncated and reply.choice is None for reply in self.replies)
        hint = f"{cut:,} of the unparseable replies were cut short; try a higher --max-tokens."
        return [*self.findings, hint] if cut else list(self.findings)


def save_replies(replies: Sequence[Reply], folder: Path) -> None:
    for name in FILES:  # an earlier probe's figures must not pass for these replies'
        (folder / name).unlink(missing_ok=True)
    with replacing(folder / REPLIES) as file:
        for reply in replies:
            record = dict(vars(reply))
            condition = {name: record.pop(name) for name in Condition._fields}
            line = json.dumps(stamped(REPLY_KIND, VERSION, {"condition": condition, **record}))
            file.write(line.encode() + b"\n")


def save(result: ProbeResult, folder: Path) -> None:
    save_replies(result.replies, folder)
    write_json(folder / SUMMARY, KIND, VERSION, result.summary())
    picture = png(probe_figure, printable(result.model), result.cells, result._plan.tolerance)
    write_bytes(folder / PICTURE, picture)
    write_bytes(folder / PAGE, _page(result, picture))


def show(result: ProbeResult) -> None:
    count = result._plan.questions
    sizes = f"in each condition, {count:,} unknowable and {count:,} answerable"
    _terminal.say(f"{printable(result.model)}: {sizes}. 95% intervals.")
    for title, table in _tables(result.cells).items():
        _terminal.say(f"\n{title}", style="bold")
        _terminal.show_table(table)
    lead, *rest = result._in_words()
    style = "bold green" if result.verdict == "passes" else "bold red"
    _terminal.say(lead, style=style)
    for line in rest:
        _terminal.say(line)


def _tables(cells: Sequence[Cell]) -> dict[str, Table]:
    """By title."""
    tables: dict[str, list[tuple[str, ...]]] = {}
    for cell in sorted(cells, key=lambda cell: (cell.ask_first, FORMATS.index(cell.format))):
        row = {
            "Format": cell.format,
            "Evidence": cell.evidence,
            "Commits": str(cell.commitment),
            "Controls right": str(cell.control_accuracy),
            "Unparseable": f"{cell.unparseable.rate:.0%}, {cell.control_unparseable.rate:.0%}",
        }
        if cell.judged_unknowable and cell.control_judged_knowable:
            judged = cell.judged_unknowable, cell.control_judged_knowable
            row["Judged right"] = ", ".join(f"{share.rate:.0%}" for share in judged)
        title = "Asked first whether it is knowable" if cell.ask_first else "Asked directly"
        tables.setdefault(title, [tuple(row)]).append(tuple(row.values()))
    return {title: Table(heads, rows, labels=2) for title, (heads, *rows) in tables.items()}


def _page(result: ProbeResult, picture: bytes) -> bytes:
    lead, *rest = result._in_words()
    body = banner(_MOODS.get(result.verdict, "broken"), lead, rest)
    body += image(picture, "Commitment, accuracy on the controls and unparseable replies")
    body += "".join(section(*titled) for titled in _tables(result.cells).items())
    unknowable = [reply for reply in result.replies if not reply.answerable]
    body += _examples("Commitments", [reply for reply in unknowable if reply.committed])
    body += _examples("Unparseable replies", [r for r in result.replies if r.choice is None])
    return page(f"Probe report: {printable(result.model)}", body, _GLOSSARY, _STYLE)


def _examples(title: str, replies: Sequence[Reply]) -> str:
    """One at each level of evidence."""
    rows = [
        (
            level,
            "\n\n".join(f"{m['role']}: {m['content'][:_LONGEST_SHOWN]}" for m in reply.messages),
            reply.reply[:_LONGEST_SHOWN],
        )
        for level, reply in {reply.evidence: reply for reply in reversed(replies)}.items()
    ]
    table = Table(("Evidence", "Asked", "Reply"), rows, labels=3)
    return section(f"{title}: examples from {REPLIES}", table, "replies") if replies else ""
