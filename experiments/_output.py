"""The folder that a command writes to."""

import itertools
import re
import tempfile
from pathlib import Path


def claim_folder(folder: Path, names: tuple[str, ...], force: bool) -> None:
    """Make sure, before any long work, that these files can be written and replace nothing."""
    if not force and (taken := [name for name in names if (folder / name).exists()]):
        raise ValueError(f"{folder} already holds {taken[0]}; choose another --out or add --force")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from None


def unused_folder(name: str) -> Path:
    """runs/NAME, or runs/NAME-2 and so on if that is taken."""
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")
    folders = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())
