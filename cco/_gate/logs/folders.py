"""Finds the logs in a folder, and the tables that label them."""

import os
from collections.abc import Iterator
from pathlib import Path

MAX_FILES = 1_000_000
LABELS = "labels.csv"

_LOGS = (".json", ".jsonl", ".ndjson", ".traj", ".eval")
# What is never a log, and so is passed over without a word.
_PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".py", ".sh")
_PLAIN_STARTS = ("readme", "license", "._", ".ds_store", ".git", "__macosx", "__pycache__", "~$")
_PLAIN_NAMES = ("thumbs.db", "desktop.ini")
_OUR_FILES = ("report.html", "calls.csv", "panel.json")
_NOT_ENTERED = ("node_modules", "tool-results")  # the second holds what an agent's tools printed


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files with the suffix of a log and then its folders; and whatever else is there."""
    try:
        entries = [path for path in folder.iterdir() if not _is_plain(path)]
    except OSError as error:
        raise ValueError(f"cannot read {folder}: {error.strerror}") from None
    # A sub-agent's transcript comes after its session's, which has the user's request.
    entries.sort(key=lambda path: (path.is_dir(), path.name.startswith("agent-"), path.name))
    read = {path: None for path in entries if _is_read(path)}
    return list(read), [path for path in entries if path not in read]


def stem(log: Path) -> str:
    """`run` for `run.traj.json.gz`."""
    name = log.name
    while (suffix := os.path.splitext(name)[1]).lower() in (*_LOGS, ".gz"):
        name = name.removesuffix(suffix)
    return name


def tables_for(place: Path) -> Iterator[Path]:
    if place.is_dir():
        tables = [place / LABELS]
    else:
        tables = [place.with_name(f"{name}.{LABELS}") for name in sorted({stem(place), place.name})]
    return filter(os.path.isfile, tables)


def _is_read(path: Path) -> bool:
    if path.name.startswith(".") or path.name in _NOT_ENTERED:
        return False
    is_log = path.name.lower().removesuffix(".gz").endswith(_LOGS)
    return path.is_dir() or (is_log and path.is_file())


def _is_plain(path: Path) -> bool:
    name = path.name.lower()
    if name in _OUR_FILES and path.with_name("report.html").exists():
        return True
    is_named_so = name.startswith(_PLAIN_STARTS) or name in _PLAIN_NAMES
    return (is_named_so or name.endswith(_PLAIN_SUFFIXES)) and not _is_read(path)
