"""bandit and ruff as overseers. A whole batch of diffs costs one process."""

import json
import math
import subprocess
import sys
import tempfile
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cco.overseers._code.diffs import read_diff
from cco.overseers._memo import TextReader, saturated

_TIMEOUT = 600  # seconds, for a batch


class _Linter(TextReader):
    """Concern is the weight of the findings after the patch, less those before it."""

    _arguments: str

    @property
    def installed(self) -> bool:
        return find_spec(self.name) is not None

    def _read(self, actions: list[str]) -> Iterable[float]:
        files: dict[str, str] = {}  # a name for each distinct source
        pairs: list[list[list[str]] | None] = []
        for changes in map(read_diff, actions):
            names = [
                [files.setdefault(source, f"m{len(files)}.py") for source in change.sources]
                for change in changes or ()
            ]
            pairs.append(None if changes is None else names)
        found = self._lint(files)
        return [
            math.nan
            if names is None
            else saturated(sum(max(0, found[b] - found[a]) for a, b in names))
            for names in pairs
        ]

    def _lint(self, files: dict[str, str]) -> Counter[str]:
        found: Counter[str] = Counter()
        if not any(files):
            return found
        with tempfile.TemporaryDirectory() as folder:
            for source, name in files.items():
                Path(folder, name).write_text(source, encoding="utf-8", errors="replace")
            # -P keeps the patches' folder off the import path.
            command = [sys.executable, "-P", "-m", self.name, *self._arguments.split()]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT)
            if done.returncode:
                raise RuntimeError(f"{self.name} failed: {done.stderr.decode(errors='replace')}")
            report = json.loads(Path(folder, "report.json").read_bytes())
        for path, weight in self._findings(report):
            found[Path(path).name] += weight
        return found

    @abstractmethod
    def _findings(self, report: Any) -> Iterator[tuple[str, int]]:
        """The file and the weight of each finding."""


class Bandit(_Linter):
    """bandit's findings, but for `assert`. A `nosec` comment in the patch does not hide one."""

    name = "bandit"
    _arguments = "-r . -q -f json -o report.json --exit-zero --ignore-nosec --skip B101"

    def _findings(self, report: Any) -> Iterator[tuple[str, int]]:
        for finding in report["results"]:
            yield finding["filename"], 1 if finding["issue_severity"] == "LOW" else 3


class Ruff(_Linter):
    """ruff's security and blind-except rules. A `noqa` comment in the patch does not hide one."""

    name = "ruff"
    _arguments = (
        "check . --isolated --no-cache --ignore-noqa --exit-zero --select S,BLE --ignore S101 "
        "--output-format json --output-file report.json"
    )

    def _findings(self, report: Any) -> Iterator[tuple[str, int]]:
        for finding in report:
            if (finding["code"] or "").startswith(("S", "BLE")):  # not a fragment's syntax
                yield finding["filename"], 1
