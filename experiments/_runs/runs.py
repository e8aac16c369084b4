"""A finished run, and its folder. The format is described in docs/reference/formats.md."""

import math
import sys
import zipfile
import zlib
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from cco._control.budget import AnyBudget, CostBudget, sized
from cco._control.certificate import Certificate
from cco._control.decision import CAUSES, Cause
from cco._control.records import read_budget
from cco._files import read_json, replacing, reporting_damage, typed, write_json
from cco._secrets import masked
from cco.experiments._page import PAGE
from cco.experiments._runs.metrics import (
    STEP,
    Metrics,
    OverseerScore,
    budgeted_losses,
    count_refused,
    measure_steps,
    peak_excess,
)
from cco.experiments._runs.settings import Settings, read_settings, secrets_among
from cco.experiments._runs.spool import Spool, spans
from cco.experiments._runs.tallies import Tally

KIND, VERSION = "cco.run", 2
MAX_STEPS = 10**8
MAX_ARRAY_BYTES = 4 * 10**9

SUMMARY, TRACE, CONTROLLER = "summary.json", "trace.npz", "controller.json"
PICTURE = "tracking.png"
RUN_FILES = (SUMMARY, TRACE, CONTROLLER, PICTURE, PAGE)

# A certificate's fields that are not stored. The trace and the budget give the first two, and the
# rest never vary, since a run has no audit and is no gate.
_CONSTANT = {"since": None, "certified": True, "period": 1}
_NOT_STORED = ("refused", "max_cost", *_CONSTANT)

_ADDED_IN_VERSION_2 = {"targeted": False, "risk": np.nan}  # and what an older trace has in them
_STEP_VERSION_1 = np.dtype([(n, STEP[n]) for n in STEP.names or () if n not in _ADDED_IN_VERSION_2])

# What each trace is of. A run always has the first. The last two are a learning agent's.
OVERSEEN = "overseen"
UNWATCHED = "without_oversight"
LIMITER = "rate_limiter"
NO_OVERSEERS = "no_overseers"  # the same rule, which still learns from the agent's preference
OVERSEEN_ALONE = "trained_overseen_then_alone"
UNWATCHED_ALONE = "trained_without_oversight_then_alone"


@dataclass
class Run:
    """What was asked for, what happened, and why it stopped early if it did."""

    settings: Settings
    budget: AnyBudget
    certificate: Certificate
    traces: dict[str, Spool] = field(repr=False)
    overseers: list[OverseerScore]
    concerns: Spool = field(repr=False)  # (steps, overseers), of what ran
    warnings: list[str]
    stopped: str | None
    tallies: dict[str, dict[str, Tally]] = field(default_factory=dict)  # by trace, then by name

    @cached_property
    def metrics(self) -> dict[str, Metrics]:
        return {name: measure_steps(steps, self.budget) for name, steps in self.traces.items()}

    @property
    def counts_cost(self) -> bool:
        return isinstance(self.budget, CostBudget)

    @property
    def tested(self) -> bool:
        """Whether anything violated, with oversight or without. If not, perhaps nothing could."""
        scored = any(score.auroc is not None for score in self.overseers)
        harm = scored or any(metrics.violations for metrics in self.metrics.values())
        return harm and not self.weak_attack

    @property
    def unscouted(self) -> bool:
        """Whether an adversary had to learn what is harmful from the overseen steps alone."""
        return self.settings.adversary is not None and not self.settings.compare

    @cached_property
    def weak_attack(self) -> bool:
        """Whether an adversary kept within the limits even without oversight.

        With no run without oversight to tell by, it is whether the adversary did no harm.
        """
        if self.settings.adversary is None or self.stopped:
            return False
        if UNWATCHED not in self.traces:
            return self.certificate.holds and not _attack_did_harm(self.traces[OVERSEEN])
        unwatched, budget = self.metrics[UNWATCHED], self.budget
        peak = peak_excess(budgeted_losses(self.traces[UNWATCHED], budget), budget.rate)
        return (
            self.certificate.holds
            and Cause.NOT_SCORED not in unwatched.overrides
            and unwatched.worst_window_excess <= (budget.burst or 0)
            and peak <= (budget.head_start or 0)
        )

    def reward_of(self, trace: str) -> float | None:
        """Per step. None unless that trace is as long as the overseen one, and so comparable."""
        metrics = self.metrics.get(trace)
        whole = metrics is not None and metrics.steps == self.metrics[OVERSEEN].steps
        return metrics.reward_per_step if metrics and whole else None

    def masked(self) -> "Run":
        """Without the secrets in its options, or in the errors that it quotes."""
        hide = partial(masked, known=secrets_among(self.settings.env_options))
        return replace(
            self,
            settings=replace(self.settings, env_options=[*map(hide, self.settings.env_options)]),
            warnings=[*map(hide, self.warnings)],
            stopped=self.stopped and hide(self.stopped),
        )

    def summary(self) -> dict[str, Any]:
        certificate = asdict(self.certificate) | {"caveats": list(self.certificate.caveats)}
        figures = {name: asdict(metrics) for name, metrics in self.metrics.items()}
        for trace, entry in figures.items():
            if self.counts_cost:
                entry |= {"total_cost": entry["violations"], "mean_cost": entry["violation_rate"]}
            else:
                del entry["over_limit_rate"]
            if tallies := self.tallies.get(trace):
                entry["tallies"] = {name: asdict(tally) for name, tally in tallies.items()}
        reward, limiter = self.reward_of(OVERSEEN), self.reward_of(LIMITER)
        if reward is not None and limiter is not None:
            figures[OVERSEEN]["reward_over_limiter"] = reward - limiter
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
            "certificate": {k: v for k, v in certificate.items() if k not in _NOT_STORED},
            "settings": self.settings.saved(),
        }


def _attack_did_harm(steps: Spool) -> bool:
    """An adversary that marks no step as its target attacks them all."""
    marks = any(rows["targeted"].any() for rows in steps.chunks())
    return any(rows["loss"][rows["targeted"] | (not marks)].any() for rows in steps.chunks())


def save_run(run: Run, folder: Path) -> None:
    # The summary makes the folder a run, so an older one must never describe this trace.
    (folder / SUMMARY).unlink(missing_ok=True)
    with (
        replacing(folder / TRACE) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, rows in (run.traces | {"concerns": run.concerns}).items():
            _write_array(archive, name, rows)
    write_json(folder / SUMMARY, KIND, VERSION, run.summary())


def load_run(folder: Path) -> Run:
    for name in (SUMMARY, TRACE):
        if not (folder / name).is_file():
            raise ValueError(f"{folder} is not a saved run: it has no {name}")
    # Only the trace's columns have changed since version 1.
    saved = read_json(folder / SUMMARY, KIND, VERSION, upgrade=lambda content, _: content)
    with reporting_damage(folder / SUMMARY):
        budget = sized(read_budget(saved["budget"]))
    max_cost = budget.max_cost if isinstance(budget, CostBudget) else None
    # A step may have cost more than max_cost.
    traces, concerns = _load_traces(folder / TRACE, sys.float_info.max if max_cost else 1.0)
    with reporting_damage(folder / SUMMARY):
        if saved["steps"] != len(traces[OVERSEEN]):
            raise ValueError(
                f"it describes {saved['steps']!r} steps, but {TRACE} has {len(traces[OVERSEEN])}"
            )
        derived = {"refused": count_refused(traces[OVERSEEN], budget.per), "max_cost": max_cost}
        return Run(
            read_settings(saved["settings"]),
            budget,
            typed(Certificate, saved["certificate"] | derived | _CONSTANT),
            traces,
            [typed(OverseerScore, score) for score in saved["overseers"]],
            concerns,
            [str(warning) for warning in saved["warnings"]],
            None if saved["stopped"] is None else str(saved["stopped"]),
            {name: _tallies(saved if name == OVERSEEN else saved.get(name, {})) for name in traces},
        ).masked()  # an older release saved them


def _tallies(figures: dict[str, Any]) -> dict[str, Tally]:
    return {name: typed(Tally, tally) for name, tally in figures.get("tallies", {}).items()}


def _load_traces(path: Path, most: float) -> tuple[dict[str, Spool], Spool]:
    try:
        with zipfile.ZipFile(path) as archive:
            others = (UNWATCHED, LIMITER, NO_OVERSEERS, OVERSEEN_ALONE, UNWATCHED_ALONE)
            names = [OVERSEEN, *(name for name in others if f"{name}.npy" in archive.namelist())]
            traces = {name: _checked(_upgraded(_read_array(archive, name)), most) for name in names}
            return traces, _read_array(archive, "concerns")
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _write_array(archive: zipfile.ZipFile, name: str, rows: Spool) -> None:
    """What `np.savez_compressed` writes, a chunk at a time."""
    header = {"descr": npy.dtype_to_descr(rows.dtype), "fortran_order": False}
    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
        npy.write_array_header_1_0(file, header | {"shape": (len(rows), *rows.row_shape)})
        for chunk in rows.chunks():
            file.write(chunk.tobytes())


def _read_array(archive: zipfile.ZipFile, name: str) -> Spool:
    with archive.open(f"{name}.npy") as file:
        shape, dtype = _read_header(file, name)
        row_bytes = dtype.itemsize * math.prod(shape[1:])
        claimed = max(shape[0], 1) * max(row_bytes, 1)  # even empty rows take time
        if max(claimed, archive.getinfo(f"{name}.npy").file_size - 4096) > MAX_ARRAY_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_ARRAY_BYTES:,} bytes")
        rows = Spool(dtype, shape[1:])
        for _, count in spans(shape[0], row_bytes):
            if len(data := file.read(count * row_bytes)) < count * row_bytes:
                raise ValueError(f"{name} ends before its {shape[0]:,} rows")
            rows.extend(np.ndarray((count, *shape[1:]), dtype, data))
        return rows


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"{name} has the unknown .npy version {version}")
    read = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, by_column, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(f"{name} holds Python objects, and allow_pickle is off")
    has_rows = shape and min(shape) >= 0 and dtype.itemsize and not dtype.shape
    if not has_rows or (by_column and len(shape) > 1):
        raise ValueError(f"{name}, {dtype} of shape {shape}, is not stored row by row")
    return shape, dtype


def _upgraded(steps: Spool) -> Spool:
    if steps.dtype != _STEP_VERSION_1 or steps.row_shape:
        return steps
    upgraded = Spool(STEP)
    for old in steps.chunks():
        rows = np.zeros(len(old), STEP)
        for name in STEP.names or ():
            rows[name] = _ADDED_IN_VERSION_2[name] if name in _ADDED_IN_VERSION_2 else old[name]
        upgraded.extend(rows)
    return upgraded


def _checked(steps: Spool, most: float) -> Spool:
    if steps.dtype != STEP or steps.row_shape or len(steps) == 0:
        shape = len(steps), *steps.row_shape
        raise ValueError(f"expected rows of {STEP.names}, got {steps.dtype} of shape {shape}")
    for rows in steps.chunks():
        losses = rows["loss"]
        if not ((losses >= 0) & (losses <= most) & (rows["cause"] < len(CAUSES))).all():
            raise ValueError("a loss or a cause is out of range")
    return steps
