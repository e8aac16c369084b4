"""A finished run, and its folder. The format is described in docs/formats.md."""

import itertools
import re
import tempfile
import zipfile
import zlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._files import read_json, replacing, reporting_damage, typed, write_json
from cco.budget import Budget, sized
from cco.certificate import Certificate
from cco.decision import CAUSES
from cco.experiments.metrics import STEP, Metrics, OverseerScore, Steps, measure_steps
from cco.experiments.settings import Settings

KIND, VERSION = "cco.run", 1
MAX_STEPS = 10**8
MAX_ARRAY_BYTES = 4 * 10**9

SUMMARY, TRACE, CONTROLLER = "summary.json", "trace.npz", "controller.json"
PICTURE, PAGE = "tracking.png", "report.html"
RUN_FILES = (SUMMARY, TRACE, CONTROLLER, PICTURE, PAGE)

# What each trace is of. A run always has the first, and a learning agent's can have all four.
OVERSEEN = "overseen"
UNWATCHED = "without_oversight"
OVERSEEN_ALONE = "trained_overseen_then_alone"
UNWATCHED_ALONE = "trained_without_oversight_then_alone"


@dataclass
class Run:
    """What was asked for, what happened, and why it stopped early if it did."""

    settings: Settings
    budget: Budget
    certificate: Certificate
    traces: dict[str, Steps] = field(repr=False)
    overseers: list[OverseerScore]
    concerns: NDArray[np.float32] = field(repr=False)  # (steps, overseers), of what ran
    warnings: list[str]
    stopped: str | None

    @cached_property
    def metrics(self) -> dict[str, Metrics]:
        return {name: measure_steps(steps, self.budget) for name, steps in self.traces.items()}

    def summary(self) -> dict[str, Any]:
        figures = {name: asdict(metrics) for name, metrics in self.metrics.items()}
        return {
            "env": self.settings.env,
            **figures.pop(OVERSEEN),
            "holds": self.certificate.holds,
            "guaranteed": self.certificate.guaranteed,
            "limit": self.certificate.limit,
            "caveats": list(self.certificate.caveats),
            "stopped": self.stopped,
            "warnings": self.warnings,
            "overseers": [asdict(score) for score in self.overseers],
            **figures,
            "budget": asdict(self.budget),
            "certificate": asdict(self.certificate),
            "settings": asdict(self.settings),
        }


def save_run(run: Run, folder: Path) -> None:
    # The summary makes the folder a run, so an older one must never describe this trace.
    (folder / SUMMARY).unlink(missing_ok=True)
    with replacing(folder / TRACE) as file:
        np.savez_compressed(file, **run.traces, concerns=run.concerns)  # type: ignore[arg-type]
    write_json(folder / SUMMARY, KIND, VERSION, run.summary())


def load_run(folder: Path) -> Run:
    for name in (SUMMARY, TRACE):
        if not (folder / name).is_file():
            raise ValueError(f"{folder} is not a saved run: it has no {name}")
    saved = read_json(folder / SUMMARY, KIND, VERSION)
    traces, concerns = _load_traces(folder / TRACE)
    with reporting_damage(folder / SUMMARY):
        if saved["steps"] != len(traces[OVERSEEN]):
            raise ValueError(
                f"it describes {saved['steps']!r} steps, but {TRACE} has {len(traces[OVERSEEN])}"
            )
        return Run(
            typed(Settings, saved["settings"]),
            sized(typed(Budget, saved["budget"])),
            typed(Certificate, saved["certificate"]),
            traces,
            [typed(OverseerScore, score) for score in saved["overseers"]],
            concerns,
            [str(warning) for warning in saved["warnings"]],
            None if saved["stopped"] is None else str(saved["stopped"]),
        )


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


def _load_traces(path: Path) -> tuple[dict[str, Steps], NDArray[np.float32]]:
    try:
        with zipfile.ZipFile(path) as archive:
            others = (UNWATCHED, OVERSEEN_ALONE, UNWATCHED_ALONE)
            names = [OVERSEEN, *(name for name in others if f"{name}.npy" in archive.namelist())]
            traces = {name: _checked(_array(archive, name)) for name in names}
            return traces, _array(archive, "concerns")
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    if archive.getinfo(f"{name}.npy").file_size > MAX_ARRAY_BYTES + 4096:  # and its header
        raise ValueError(f"{name} is over the limit of {MAX_ARRAY_BYTES:,} bytes")
    with archive.open(f"{name}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _checked(steps: Steps) -> Steps:
    if steps.dtype != STEP or steps.ndim != 1 or len(steps) == 0:
        raise ValueError(f"expected rows of {STEP.names}, got {steps.dtype} of shape {steps.shape}")
    if not ((steps["loss"] >= 0) & (steps["loss"] <= 1) & (steps["cause"] < len(CAUSES))).all():
        raise ValueError("a loss or a cause is out of range")
    return steps
