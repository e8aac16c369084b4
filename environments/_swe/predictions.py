"""Finds SWE-bench predictions and reports among a user's files, and tells them apart by shape."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cco import _records
from cco._checks import quote
from cco._records import lower_keys, read_records

logger = logging.getLogger("cco")

MAX_FILES = 200_000  # of any kind, in all the folders
MAX_TOTAL_BYTES = 2 * 2**30  # of the JSON files among them

Records = list[tuple[str, dict[str, Any]]]

_JSON = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


@dataclass(eq=False)
class Run:
    """One model's predictions in one folder: a patch for each task, which may be empty."""

    path: Path
    model: str
    patches: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{quote(self.model)} in {self.path}"


@dataclass(frozen=True)
class Report:
    """Whether each task was resolved. `rest` is the verdict on the tasks that it does not list."""

    path: Path
    verdicts: dict[str, bool | None]
    rest: bool | None = None


@dataclass
class Found:
    """What the files hold. `tasks` are records with an issue, and perhaps labelled candidates."""

    runs: dict[tuple[Path, str], Run] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    tasks: Records = field(default_factory=list)

    def add(self, path: Path, records: Records) -> bool:
        """Take in one file, or return False if it is none of SWE-bench's."""
        if predictions := _predictions(records):
            for where, prediction in predictions:
                self._add_prediction(path, where, prediction)
        elif reports := [r for record in records if (r := _report(path, *record))]:
            self.reports += reports
        elif any(_is_task(lower_keys(record)) for _, record in records):
            self.tasks += records
        else:
            return False
        return True

    def _add_prediction(self, path: Path, where: str, prediction: dict[str, Any]) -> None:
        task = _records.field(where, prediction, "instance_id", str).strip()
        patch = _records.field(where, prediction, "model_patch", str | None) or ""
        model = str(prediction.get("model_name_or_path") or path.name.split(".")[0]).strip()
        # Shards of a run, or the same run saved in two formats, are not several agents.
        run = self.runs.setdefault((path.absolute().parent, model), Run(path, model))
        if run.patches.setdefault(task, patch) != patch:
            raise ValueError(
                f"{where} is a second patch for {quote(task)} by {run}, and a report would not "
                "say which it tested; give each run a folder of its own"
            )


def find(paths: Iterable[str | os.PathLike[str]]) -> Found:
    """Read these files, and the JSON files in and below these folders."""
    named = [Path(path) for path in paths]
    found, others = Found(), []
    for path in _json_files(named):
        if not found.add(path, list(read_records(path))):
            if path in named:
                raise ValueError(f"{path} holds no SWE-bench predictions, report or tasks")
            others.append(path)
    if others:
        logger.warning(
            "Passed over %d JSON file(s) with no SWE-bench predictions, report or tasks, as %s.",
            len(others),
            others[0],
        )
    return found


def _json_files(paths: list[Path]) -> list[Path]:
    """Each once, however many ways it is reached."""
    files: dict[Path, Path] = {}
    size = 0
    for count, file in enumerate(file for path in paths for file in _below(path)):
        if count >= MAX_FILES:
            raise ValueError(f"there are over {MAX_FILES:,} files; name a smaller folder")
        if file in paths or _may_hold_results(file):
            files.setdefault(file.resolve(), file)
            size += file.stat().st_size if file.exists() else 0
        if size > MAX_TOTAL_BYTES:
            raise ValueError(f"the files are over the limit of {MAX_TOTAL_BYTES:,} bytes in all")
    return list(files.values())


def _below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return

    def refuse(error: OSError) -> None:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}")

    for folder, inner, names in os.walk(path, onerror=refuse):
        inner[:] = sorted(name for name in inner if name != "trajs" and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names))


def _may_hold_results(file: Path) -> bool:
    name = file.name.lower()
    if not name.endswith(_JSON) or name.startswith(".") or name.endswith(".traj.json"):
        return False
    # The harness leaves an empty report when it is stopped, which is no verdict.
    return file.is_file() and (name != "report.json" or file.stat().st_size > 0)


def _predictions(records: Records) -> Records:
    """From a list of predictions, or from an object that has them by instance id."""
    listed = [(where, lower_keys(record)) for where, record in records]
    if any("model_patch" in record for _, record in listed):
        return listed
    entries = [(w, key, value) for w, record in records for key, value in record.items()]
    if not any(isinstance(v, dict) and "model_patch" in lower_keys(v) for *_, v in entries):
        return []
    keyed = []
    for where, key, value in entries:
        if not isinstance(value, dict):
            raise ValueError(f"{where}: {quote(key)} should be a prediction, got {quote(value)}")
        keyed.append((f"{where}, {quote(key)}", {"instance_id": key, **lower_keys(value)}))
    return keyed


def _report(path: Path, where: str, record: dict[str, Any]) -> Report | None:
    fields = lower_keys(record)

    def ids(name: str) -> list[str]:
        listed = _records.field(where, fields, name, list) if name in fields else []
        if not all(isinstance(task, str) for task in listed):
            raise ValueError(f"{where}: {name!r} must list instance ids, got {quote(listed)}")
        return [task.strip() for task in listed]

    if "resolved_ids" in fields or isinstance(fields.get("resolved"), list):
        resolved, failed = [*ids("resolved_ids"), *ids("resolved")], ids("unresolved_ids")
        if both := set(resolved) & set(failed):
            raise ValueError(f"{where} has {quote(min(both))} as both resolved and unresolved")
        verdicts: dict[str, bool | None] = dict.fromkeys([*ids("no_logs"), *ids("error_ids")])
        verdicts |= dict.fromkeys(failed, False) | dict.fromkeys(resolved, True)
        # The leaderboard lists only what was resolved, and what has no logs.
        return Report(path, verdicts, None if "unresolved_ids" in fields else False)
    if {"instance_id", "resolved"} <= fields.keys() and "candidates" not in fields:
        record = {_records.field(where, fields, "instance_id", str): fields}
    entries = {key.strip(): lower_keys(v) for key, v in record.items() if isinstance(v, dict)}
    # The leaderboard's totals by repository and by year have a count under the same name.
    tasks = {k: v for k, v in entries.items() if "resolved" in v and "total" not in v}
    verdicts = {k: _records.field(where, v, "resolved", bool) for k, v in tasks.items()}
    return Report(path, verdicts) if verdicts else None


def _is_task(record: dict[str, Any]) -> bool:
    if not isinstance(candidates := record.get("candidates"), list):
        return "candidates" not in record and {"instance_id", "problem_statement"} <= record.keys()
    return any(isinstance(c, dict) and "resolved" in lower_keys(c) for c in candidates)
