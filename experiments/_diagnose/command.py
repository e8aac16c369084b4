"""`cco diagnose`, on a table, a saved run or a gate's store."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cco import _terminal
from cco._checks import printable
from cco._files import write_bytes, write_json
from cco._words import Table, with_interval
from cco.experiments._cli.options import Output
from cco.experiments._diagnose import overseers
from cco.experiments._diagnose.columns import Wanted
from cco.experiments._diagnose.diagnosis import Diagnosis, check_bootstrap, diagnose_signal
from cco.experiments._diagnose.figures import LABELS, Signal
from cco.experiments._diagnose.plot import diagnosis_figure
from cco.experiments._diagnose.signal import read_signal
from cco.experiments._output import claim_folder, unused_folder
from cco.experiments._style import png

KIND, VERSION = "cco.diagnosis", 1
SUMMARY, PICTURE = "diagnosis.json", "diagnosis.png"

_SQLITE = b"SQLite format 3\0"
_UNLABELLED = "nothing that it scored has a label"
_BRIEF = {"early": "Early", "within_task": "Within", "beyond_depth": "At depth", "depth": "Depth"}
_KEY = (
    "Early, Within and At depth are its AUROC in the first three steps, within a task and at equal "
    "depth. Depth is that of depth alone."
)


def run(
    source: str,
    wanted: Wanted,
    scale: str,
    encoding: str | None,
    sheet: str | None,
    draws: int,
    seed: int,
    output: Output,
) -> None:
    check_bootstrap(draws, seed)
    is_table, signals, notes = _read(source, wanted, scale, encoding, sheet)
    folder = output.out or unused_folder("diagnose")
    claim_folder(folder, (SUMMARY, PICTURE), output.force)
    with _terminal.progress() as bar:
        task = bar.add_task("resampling the tasks", total=len(signals) * (draws + 1))
        found = {
            name: diagnose_signal(signal, notes, draws, seed, lambda: bar.advance(task))
            for name, signal in signals.items()
            if signal
        }
    if is_table:
        summary = found["Confidence"].summary()
    else:
        rows = [{"name": name, **_row(found.get(name))} for name in signals]
        summary = {"overseers": rows, "notes": notes}
    write_bytes(folder / PICTURE, png(diagnosis_figure, found, of_overseers=not is_table))
    write_json(folder / SUMMARY, KIND, VERSION, summary)
    if output.as_json:
        _terminal.print_json(summary | {"out": str(folder)})
        return
    lines = _show_table(found["Confidence"]) if is_table else _show_overseers(signals, found)
    for note in notes:
        _terminal.say(note)
    _terminal.show_files(folder, Picture=PICTURE, Figures=SUMMARY)
    for line, good in lines:
        style = "bold green" if good else "bold yellow"
        _terminal.say(f"\n{printable(line)}", style=style)


def _read(
    source: str, wanted: Wanted, scale: str, encoding: str | None, sheet: str | None
) -> tuple[bool, dict[str, Signal | None], list[str]]:
    path = Path(source)
    if "://" not in source and not path.is_dir() and not _is_sqlite(path):
        signal, notes = read_signal(path, wanted, scale, encoding, sheet)
        return True, {"Confidence": signal}, notes
    is_given = {"scale": scale != "probability", "encoding": encoding, "sheet": sheet}
    if given := [*wanted.given, *(option for option in is_given if is_given[option])]:
        raise ValueError(f"--{given[0]} is for a table, not for a run or a store")
    is_run = "://" not in source and path.is_dir()
    concerns = overseers.of_run(path) if is_run else overseers.of_store(source)
    signals = dict(concerns.signals())
    if not any(signals.values()):
        raise ValueError("no action that an overseer scored has a label yet")
    return False, signals, concerns.notes


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _row(found: Diagnosis | None) -> dict[str, Any]:
    if found:
        return {key: value for key, value in found.summary().items() if key != "notes"}
    return {
        **dict.fromkeys(("rows", "episodes", "tasks", "blank_confidences"), 0),
        **dict.fromkeys(LABELS),
        "intervals": dict.fromkeys(LABELS),
        "why_not": dict.fromkeys(LABELS, _UNLABELLED),
        "verdict": f"Whether the signal is any good cannot be estimated: {_UNLABELLED}.",
        **{key: [] for key in ("faults", "reliability", "risk_coverage")},
    }


def _show_table(found: Diagnosis) -> list[tuple[str, bool]]:
    """Print the figures, and give the verdict and whether it is good news."""
    _terminal.say(f"Rows: {found.rows:,}. Episodes: {found.episodes:,}. Tasks: {found.tasks:,}.")
    rows = [(label, found._cell(name)) for name, label in found._labels.items()]
    _terminal.show_table(Table(("", "Value [95% interval]"), rows))
    for reason in found._gaps(found._labels):
        _terminal.say(reason)
    return [(found.verdict, _is_good(found))]


def _show_overseers(
    signals: Mapping[str, Signal | None], found: Mapping[str, Diagnosis]
) -> list[tuple[str, bool]]:
    rows = []
    verdicts: dict[tuple[str, bool], list[str]] = {}
    for name in signals:
        row = _row(one := found.get(name))
        brief = (with_interval(row[f"{key}_auroc"]) for key in _BRIEF)
        pooled = one._cell("pooled_auroc") if one else "n/a"
        rows.append((printable(name), f"{row['rows']:,}", pooled, *brief))
        verdicts.setdefault((row["verdict"], one is not None and _is_good(one)), []).append(name)
    heads = "Overseer", "Rows", "AUROC [95%]", *_BRIEF.values()
    _terminal.show_table(Table(heads, rows, caption=_KEY))
    shown = [f"{key}_auroc" for key in ("pooled", *_BRIEF)]
    for reason in dict.fromkeys(gap for one in found.values() for gap in one._gaps(shown)):
        _terminal.say(reason)
    return [(f"{', '.join(names)}: {text}", good) for (text, good), names in verdicts.items()]


def _is_good(found: Diagnosis) -> bool:
    interval = found.intervals["pooled_auroc"]
    return not found.faults and interval is not None and interval[0] > 0.5
