"""The folder in which a sweep keeps its finished cells. See docs/formats.md."""

import json
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._files import read_json, reporting_damage, typed, write_json
from cco.experiments.runs import claim_folder
from cco.experiments.trials import Cell, Figures

KIND, CELLS_KIND, VERSION = "cco.sweep", "cco.cells", 1
MANIFEST, CELLS, TABLE = "sweep.json", "cells", "results.csv"
SWEEP_PICTURE, STRESS_PICTURE = "sweep.png", "stress.png"

Finished = dict[Cell, Figures]


def open_folder(folder: Path, shared: dict[str, Any], force: bool) -> Finished:
    """The cells already finished under these shared settings. `force` discards any."""
    outputs = TABLE, SWEEP_PICTURE, STRESS_PICTURE
    resuming = (folder / MANIFEST).exists() and not force
    claim_folder(folder, (*outputs, CELLS), force or resuming)
    files = sorted((folder / CELLS).glob("*.json"))
    if not resuming:
        for stale in (*files, *(folder / name for name in outputs)):
            stale.unlink(missing_ok=True)
        write_json(folder / MANIFEST, KIND, VERSION, {"settings": shared})
        return {}
    saved = read_json(folder / MANIFEST, KIND, VERSION)
    with reporting_damage(folder / MANIFEST):
        before, now = dict(saved["settings"]), json.loads(json.dumps(shared))
    if changed := [key for key in {**before, **now} if before.get(key) != now.get(key)]:
        if not files:  # a first try that failed has nothing to lose
            return open_folder(folder, shared, force=True)
        raise ValueError(
            f"{folder} holds a sweep with {changed[0]} = {quote(before.get(changed[0]))}, not "
            f"{quote(now.get(changed[0]))}; choose another --out or add --force"
        )
    return {cell: figures for file in files for cell, figures in _read(file).items()}


def save_cells(folder: Path, finished: Finished) -> None:
    rows = [cell._asdict() | figures._asdict() for cell, figures in finished.items()]
    (folder / CELLS).mkdir(exist_ok=True)
    write_json(folder / CELLS / f"{uuid.uuid4().hex}.json", CELLS_KIND, VERSION, {"rows": rows})


def remove_empty(folder: Path) -> None:
    """Take away a folder of ours in which no cell was finished."""
    (folder / MANIFEST).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _read(file: Path) -> Finished:
    try:
        saved = read_json(file, CELLS_KIND, VERSION)
        with reporting_damage(file):
            return {typed(Cell, row): typed(Figures, row) for row in saved["rows"]}
    except ValueError as error:
        error.add_note("Delete that file to have its cells run again.")
        raise
