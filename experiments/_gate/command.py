"""What `cco gate` does, once its options are read."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from cco import _terminal
from cco._checks import printable
from cco._files import write_bytes
from cco._gate.logs.reading import read_with_notes
from cco._words import percent, shown
from cco.experiments._gate import tables as words
from cco.experiments._gate.findings import Findings, as_json
from cco.experiments._gate.options import Options
from cco.experiments._gate.plot import tradeoff_png
from cco.experiments._gate.replay import Replay, Replayer
from cco.experiments._gate.report import report_page
from cco.experiments._output import claim_folder, unused_folder
from cco.experiments._page import PAGE

PICTURE, CALLS, PANEL = "gate.png", "calls.csv", "panel.json"

_MOST_LISTED = 20
_NEED_LABELS = ("wrong", "auroc", "lift_at_50", "lift_at_80", "violation_rate", "lift")


def run(options: Options, out: Path | None, force: bool, json: bool) -> None:
    folder, errors = out or unused_folder("gate"), _terminal.console(stderr=True)
    with _terminal.keeping_stdout_clear(json):
        with errors.status("reading the logs"):
            replayer = Replayer(*read_with_notes(options.logs, options.labels), options)
        if options.labels and options.labels.resolve() == (folder / CALLS).resolve():
            raise ValueError(f"this would write over your labels in {options.labels}; change --out")
        names = PICTURE, PAGE, CALLS
        claim_folder(folder, (*names, PANEL) if options.fit else names, force)
        with _terminal.progress() as bar:
            task = bar.add_task("replaying the writes", total=replayer.total)
            replay = replayer.run(lambda: bar.advance(task))
        with errors.status("working out the figures"):
            found = Findings.of(replay.writes, replay.scored, options) if replay.scored else None
            files = _save(replay, found, options, folder)
    if json:
        _terminal.print_json(_summary(replay, found, options, folder))
    else:
        _show(replay, found, options)
        _terminal.show_files(folder, **files)
        good = found and found.beats_asking and not found.over_budget
        style = "bold green" if good else "bold yellow"
        verdict = words.verdict(replay, found, options.budget)
        _terminal.say(f"\n{verdict}", style=style)


def _save(replay: Replay, found: Findings | None, options: Options, folder: Path) -> dict[str, str]:
    """Write the files, and give their names by what they are."""
    picture = None if found is None else tradeoff_png(found, options.budget)
    files = {
        "Picture": (PICTURE, picture),
        "Report": (PAGE, report_page(replay, found, options, picture)),
        "Calls": (CALLS, words.as_csv(replay.writes)),
    }
    names = {}
    for label, (name, content) in files.items():
        if content is None:  # an earlier replay's must not pass for this one's
            (folder / name).unlink(missing_ok=True)
            continue
        write_bytes(folder / name, content, private=name != PICTURE)
        names[label] = name
    if found and found.fit:
        found.fit.panel.save(folder / PANEL)
        names["Panel"] = PANEL
    return names


def _show(replay: Replay, found: Findings | None, options: Options) -> None:
    _terminal.say(words.overview(replay, found))
    if found is None:
        asked = words.denied(replay) + words.asked(replay)
        for cells in map(words.record, asked[:_MOST_LISTED]):
            place, tool, arguments = (
                shown(cells[name], 120) for name in ("conversation", "tool", "arguments")
            )
            fate = "denied" if cells["action"] == "deny" else f"risk {percent(cells['risk'])}"
            heading = f"\n{place}: {tool} {arguments}, {fate}"
            _terminal.say(heading, style="bold")
            _terminal.say(f"  {shown(cells['reasons'], 600)}")
        rest = len(asked) - _MOST_LISTED
        _terminal.say(f"\n{rest:,} more are in {CALLS}." if rest > 0 else "")
    else:
        _terminal.show_table(*words.tables(found))
    for note in words.notes(replay, found, options):
        _terminal.say(printable(note))


def _summary(
    replay: Replay, found: Findings | None, options: Options, folder: Path
) -> dict[str, Any]:
    asked = words.asked(replay)
    summary: dict[str, Any] = {"conversations": replay.conversations, "writes": len(replay.writes)}
    if found is None:
        summary |= dict.fromkeys((*_NEED_LABELS, "fit"))
        summary |= {
            "ask_rate": len(asked) / len(replay.writes),
            "intervals": {},
            "why_not": dict.fromkeys(_NEED_LABELS, "the log has no labels"),
            "would_ask": [words.record(write) for write in asked],
        }
    else:
        summary |= {"wrong": found.wrong, "groups": found.groups}
        summary |= as_json(found.untrained, found.gate)
        summary |= {"depth": as_json(found.depth), "cut_off": as_json(found.cut_off), "fit": None}
        summary["rate_limiter"] = as_json(found.limiter)
        if fit := found.fit:
            summary["fit"] = as_json(fit.ranking, *[fit.threshold] if fit.threshold else []) | {
                "folds": fit.folds,
                "threshold": fit.panel.threshold,
                "panel": str(folder / PANEL),
            }
    return summary | {
        "causes": words.causes(replay),
        "denied": len(words.denied(replay)),
        "budget": options.budget.rate,
        "per": options.budget.per,
        "certificate": replay.certificate and asdict(replay.certificate),
        "beats_asking": found and found.beats_asking,
        "verdict": words.verdict(replay, found, options.budget),
        "notes": words.notes(replay, found, options),
        "out": str(folder),
    }
