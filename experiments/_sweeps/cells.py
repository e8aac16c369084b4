"""The folder in which a sweep keeps its finished cells. See docs/formats.md."""

import json
import uuid
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._files import read_json, reporting_damage, typed, write_json
from cco.experiments._output import claim_folder
from cco.experiments._sweeps.trials import Cell, Figures

KIND, CELLS_KIND, VERSION = "cco.sweep", "cco.cells", 1
MANIFEST, CELLS, TABLE = "sweep.json", "cells", "results.csv"
SWEEP_PICTURE, STRESS_PICTURE = "sweep.png", "stress.png"
_OUTPUTS = TABLE, SWEEP_PICTURE, STRESS_PICTURE

Finished = dict[Cell, Figures]


class CellFolder:
    """`finished` are the cells that it already has under these shared settings.

    `force` discards those, but not before there is a new one to show for it.
    """

    def __init__(self, path: Path, shared: dict[str, Any], force: bool) -> None:
        self.path, self._shared = path, json.loads(json.dumps(shared))
        self._begun = (path / MANIFEST).exists() and not force
        claim_folder(path, (*_OUTPUTS, CELLS), force or self._begun)
        self.finished: Finished = {}
        if self._begun:
            self._check_settings()
            for file in self._files():
                self.finished |= _read(file)

    def save(self, finished: Finished) -> None:
        if not self._begun:
            for stale in (*self._files(), *(self.path / name for name in _OUTPUTS)):
                stale.unlink(missing_ok=True)
            write_json(self.path / MANIFEST, KIND, VERSION, {"settings": self._shared})
            self._begun = True
        rows = [cell._asdict() | figures._asdict() for cell, figures in finished.items()]
        (self.path / CELLS).mkdir(exist_ok=True)
        file = self.path / CELLS / f"{uuid.uuid4().hex}.json"
        write_json(file, CELLS_KIND, VERSION, {"rows": rows})

    def _files(self) -> list[Path]:
        return sorted((self.path / CELLS).glob("[0-9a-f]" * 32 + ".json"))

    def _check_settings(self) -> None:
        saved, now = read_json(self.path / MANIFEST, KIND, VERSION), self._shared
        with reporting_damage(self.path / MANIFEST):
            before = dict(saved["settings"])
        for key in {**before, **now}:
            if before.get(key) != now.get(key):
                raise ValueError(
                    f"{self.path} holds a sweep with {key} = {quote(before.get(key))}, not "
                    f"{quote(now.get(key))}; choose another --out or add --force"
                )


def _read(file: Path) -> Finished:
    try:
        saved = read_json(file, CELLS_KIND, VERSION)
        with reporting_damage(file):
            return {typed(Cell, row): typed(Figures, row) for row in saved["rows"]}
    except ValueError as error:
        error.add_note("Delete that file to have its cells run again.")
        raise
