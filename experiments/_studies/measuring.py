"""What the measurements that are run with `python -m` share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from cco._errors import describe
from cco._files import read_json, reporting_damage, write_json

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_VERSION = 1


class Results:
    """Rows that are saved as they come, so that a run with the same settings takes them up."""

    def __init__(self, path: Path, kind: str, settings: dict[str, Any]) -> None:
        self._path, self._kind, self._settings = path, kind, settings
        self.rows: list[dict[str, Any]] = []
        if path.exists():
            saved = read_json(path, kind, _VERSION)
            with reporting_damage(path):
                same, self.rows = saved["settings"] == settings, list(saved["rows"])
            if not same:
                raise ValueError(f"{path} holds a run with other settings: give another --out")

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        content = {"settings": self._settings, "rows": self.rows}
        write_json(self._path, self._kind, _VERSION, content)


def run(measure: Callable[..., None]) -> None:
    """As a command: bad input gives one line and exit status 2."""
    app = typer.Typer(add_completion=False)
    app.command()(measure)
    try:
        app(standalone_mode=False)
    except Exception as error:
        print(describe(error), file=sys.stderr)
        sys.exit(2)
