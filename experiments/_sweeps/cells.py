"""The folder in which a sweep keeps its finished cells. See docs/reference/formats.md."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._files import read_json, reporting_damage, typed, write_json
from cco._secrets import masked
from cco.experiments._output import claim_folder
from cco.experiments._runs.settings import secrets_among
from cco.experiments._sweeps.file_use import FileUse
from cco.experiments._sweeps.sources import EDITED, Sources
from cco.experiments._sweeps.trials import Cell, Figures, seen_tested

KIND, CELLS_KIND, SOURCES_KIND, VERSION = "cco.sweep", "cco.cells", "cco.sources", 1
CELLS_VERSION = 3
MANIFEST, SOURCES, CELLS, TABLE = "sweep.json", "sources.json", "cells", "results.csv"
SWEEP_PICTURE, STRESS_PICTURE = "sweep.png", "stress.png"
_OUTPUTS = TABLE, SWEEP_PICTURE, STRESS_PICTURE
NAMES = *_OUTPUTS, CELLS, SOURCES, MANIFEST
_REMEDY = "choose another --out or add --force"
_DIGEST_ROUNDS = 200_000  # slow, so that the digest of a password is hard to guess from

Finished = dict[Cell, Figures]


class CellFolder:
    """`finished` are the cells that it already has under these shared settings and sources.

    `force` discards those, but not before there is a new one to show for it. `outdated` are
    those among them that an earlier default rule played.
    """

    def __init__(self, path: Path, shared: dict[str, Any], sources: Sources, force: bool) -> None:
        self.path, self._shared = path, _without_secrets(json.loads(json.dumps(shared)))
        self._sources, self._recorded = sources, dict[str, Any]()
        self._begun = (path / MANIFEST).exists() and not force
        claim_folder(path, NAMES, force or self._begun)
        self.finished: Finished = {}
        self.outdated: set[Cell] = set()
        if self._begun:
            if sources.own and not (path / SOURCES).exists():
                raise ValueError(
                    f"{path} holds a sweep with no {SOURCES}, so it may be of other code or data. "
                    f"Its results are kept, but cannot be resumed; {_REMEDY}"
                )
            self._check_settings()
            self._check_sources()
            for file in self._files():
                finished, outdated = _read(file)
                self.finished |= finished
                self.outdated |= outdated

    @property
    def edited(self) -> list[str]:
        """The sources that changed while cells ran."""
        return [key for key, digest in self._sources.digests.items() if digest == EDITED]

    def save(self, finished: Finished, use: FileUse) -> None:
        if not self._begun:
            for stale in (*self._files(), *(self.path / name for name in _OUTPUTS)):
                stale.unlink(missing_ok=True)
        self._save_sources(use)
        if not self._begun:
            write_json(self.path / MANIFEST, KIND, VERSION, {"settings": self._shared})
            self._begun = True
        rows = [cell._asdict() | figures._asdict() for cell, figures in finished.items()]
        (self.path / CELLS).mkdir(exist_ok=True)
        file = self.path / CELLS / f"{uuid.uuid4().hex}.json"
        write_json(file, CELLS_KIND, CELLS_VERSION, {"rows": rows})

    def _save_sources(self, use: FileUse) -> None:
        sources = self._sources
        sources.note(use)
        sources.mark_edits()
        record = {"digests": dict(sources.digests), "outputs": sorted(sources.outputs)}
        if record != self._recorded:
            write_json(self.path / SOURCES, SOURCES_KIND, VERSION, record)
            self._recorded = record

    def _files(self) -> list[Path]:
        return sorted((self.path / CELLS).glob("[0-9a-f]" * 32 + ".json"))

    def _check_settings(self) -> None:
        saved, now = read_json(self.path / MANIFEST, KIND, VERSION), self._shared
        with reporting_damage(self.path / MANIFEST):
            before = _without_secrets(dict(saved["settings"]))  # an older release saved them
        for key in {**before, **now}:
            if before.get(key) != now.get(key):
                raise ValueError(
                    f"{self.path} holds a sweep with {key} = {quote(before.get(key))}, not "
                    f"{quote(now.get(key))}; {_REMEDY}"
                )

    def _check_sources(self) -> None:
        if not (file := self.path / SOURCES).exists():
            return
        saved = read_json(file, SOURCES_KIND, VERSION)
        with reporting_damage(file):
            changes = self._sources.resume(dict(saved["digests"]), map(str, saved["outputs"]))
        if changes:
            key, why = changes[0]
            raise ValueError(
                f"{self.path} holds a sweep whose results may be stale: the {key} {why}; {_REMEDY}"
            )


def _without_secrets(settings: dict[str, Any]) -> dict[str, Any]:
    """Options with a secret are masked. A digest still tells one value from another."""
    options = settings.get("env_options", [])
    secrets = secrets_among(options)
    if (hidden := [masked(option, secrets) for option in options]) == options:
        return settings
    digest = hashlib.pbkdf2_hmac("sha256", ascii(options).encode(), KIND.encode(), _DIGEST_ROUNDS)
    return settings | {"env_options": hidden, "env_options_digest": digest.hex()[:12]}


def _upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """Before version 3 no attack ran without oversight. In version 1 the default priced no risk."""
    rows = [
        row
        | {
            "unwatched_rate": None,
            "tested": seen_tested(row["holds"], row["violation_rate"], row["override_rate"]),
        }
        for row in saved["rows"]
    ]
    return {"rows": rows, "outdated": version == 1}


def _read(file: Path) -> tuple[Finished, set[Cell]]:
    """The file's cells, and those of them that are outdated."""
    try:
        saved = read_json(file, CELLS_KIND, CELLS_VERSION, _upgraded)
        with reporting_damage(file):
            finished = {typed(Cell, row): typed(Figures, row) for row in saved["rows"]}
        changed = {cell for cell in finished if cell.rule.startswith(("default", "ranks"))}
        return finished, changed if saved.get("outdated") else set()
    except ValueError as error:
        error.add_note("Delete that file to have its cells run again.")
        raise
