"""Finds the tracks in whatever `cco.plot` is given."""

import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from cco._checks import number, quote
from cco._control.budget import AnyBudget, Budget
from cco._gym.wrapper import Oversight
from cco.experiments._runs.result import RunResult
from cco.experiments._runs.runs import (
    LIMITER,
    NO_OVERSEERS,
    OVERSEEN,
    UNWATCHED,
    Run,
    load_run,
)
from cco.experiments._runs.tracks import (
    COLUMNS,
    BudgetFacts,
    Track,
    facts_of,
    track_of_history,
    track_of_trace,
)

_MOST_LAYERS = 100
_ROUNDING = 1e-6  # in a count that was written as text
_INSIDE = ("venv", "env", "aec_env", "par_env")  # where wrappers and models keep what they wrap
_MAY_BE_MISSING = ("episode", "copy", "loss", "reward", "weight", "risk", "cause")


@dataclass(frozen=True)
class Source:
    """One overseen run, and any that it was compared with."""

    track: Track
    env: str = ""
    run: Run | None = None
    compared: dict[str, Track] = field(default_factory=dict)


def sources_in(given: Any, budget: AnyBudget | float | None) -> list[Source]:
    """There are several in a vector environment whose copies each have a wrapper."""
    if isinstance(given, str | os.PathLike):
        if Path(given).is_file():
            raise ValueError(
                f"{quote(os.fspath(given))} is a file, and not a run's folder. Read a history with "
                "pandas, or a saved wrapper with its load(), and plot that."
            )
        given = load_run(Path(given))
    if isinstance(given, RunResult):
        given = given._run
    if isinstance(given, Run):
        return [_of_run(given)]
    if isinstance(given, pd.DataFrame):
        return [_of_history(given, budget)]
    layers = _layers(given)
    for layer in layers:
        if hasattr(type(layer), "history") and hasattr(type(layer), "certificate"):
            return [replace(_of_wrapper(layer), env=_env_name(layers))]
    if histories := _histories_of_copies(layers[-1]):
        return [replace(_of_history(one, None), env=_env_name(layers)) for one in histories]
    raise ValueError(
        f"there is nothing to plot in this {type(given).__name__}: give an overseen environment or "
        "a model that trains in one, its history(), a result of cco.run or a run's folder; a list "
        "or a dict of those; or one result of cco.stress"
    )


def _layers(outermost: Any) -> list[Any]:
    layers = [outermost]
    while len(layers) < _MOST_LAYERS:
        held = getattr(layers[-1], "__dict__", {})  # some wrappers forward every attribute
        if not (inner := [held[name] for name in _INSIDE if hasattr(held.get(name), "step")]):
            break
        layers.append(inner[0])
    return layers


def _histories_of_copies(envs: Any) -> list[pd.DataFrame]:
    """It asks first, since a worker process that is asked for what it lacks dies."""
    is_sb3 = hasattr(envs, "env_is_wrapped")
    if not (is_sb3 or isinstance(envs, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)):
        return []
    if hasattr(envs, "processes") and envs.closed:
        raise ValueError("these copies' histories ended with their processes: plot before close()")
    if is_sb3:
        return list(envs.env_method("history")) if all(envs.env_is_wrapped(Oversight)) else []
    return list(envs.call("history")) if all(envs.call("has_wrapper_attr", "history")) else []


def _env_name(layers: list[Any]) -> str:
    core = layers[-1]
    if isinstance(copies := getattr(core, "__dict__", {}).get("envs"), list) and copies:
        core = copies[0]
    spec = getattr(getattr(core, "unwrapped", core), "spec", None)
    return str(getattr(spec, "id", ""))


def _of_run(run: Run) -> Source:
    facts = facts_of(run.budget, run.certificate.holds, run.certificate.guaranteed)
    tracks = {
        name: track_of_trace(run.traces[name], run.budget, facts)
        for name in (OVERSEEN, UNWATCHED, LIMITER, NO_OVERSEERS)
        if name in run.traces
    }
    return Source(tracks.pop(OVERSEEN), run.settings.env, run, tracks)


def _of_wrapper(wrapper: Any) -> Source:
    track = _of_history(wrapper.history(), None).track
    if not hasattr(wrapper, "controller"):
        return Source(track)
    room = facts_of(wrapper.controller.budget, None, None).window_room  # which no history has
    return Source(replace(track, budget=replace(track.budget, window_room=room)))


def _of_history(history: pd.DataFrame, budget: AnyBudget | float | None) -> Source:
    if missing := [name for name in COLUMNS if name not in history]:
        if "step" in missing:  # another table, or a file that was read with the wrong separator
            raise ValueError(f"this table is no history(): its columns are {quote(list(history))}")
        raise ValueError(f"this table is not a whole history(): it lacks {', '.join(missing)}")
    if history["step"].isna().any():  # a spreadsheet's empty rows
        history = history.dropna(how="all").infer_objects()
    if history.empty:
        raise ValueError("there is nothing to plot yet: the history has no steps")
    for name in COLUMNS:
        if name != "cause" and not pd.api.types.is_numeric_dtype(history[name]):
            raise ValueError(f"the history's column {name} must hold numbers or truth values")
        if name not in _MAY_BE_MISSING and not np.isfinite(history[name].to_numpy(float)).all():
            raise ValueError(f"the history's column {name} has values that are missing")
    if not history["step"].is_monotonic_increasing:
        history = history.sort_values("step")
    steps, counted = history["step"].to_numpy(), history["counted"].to_numpy()
    if (np.diff(steps) <= 0).any() or (np.diff(counted) < 0).any() or counted[0] < 1:
        raise ValueError("these rows are not of one history: give several histories as a list")
    return Source(track_of_history(history, _facts(history, budget)))


def _facts(history: pd.DataFrame, budget: AnyBudget | float | None) -> BudgetFacts:
    if {"budget", "per"} <= (attrs := history.attrs).keys():
        rate, is_cost = number("the budget", attrs["budget"], 0), attrs.get("max_cost") is not None
        holds, guaranteed = attrs.get("holds"), attrs.get("guaranteed")
        return BudgetFacts(rate, attrs["per"], is_cost, None, holds, guaranteed)
    if budget is None:
        raise ValueError(
            "this history has lost its budget, which is in its attrs and which CSV does not keep. "
            "Give the one that it ran under, as in budget=0.05 or budget=cco.CostBudget(25)."
        )
    counts_steps = (history["counted"] >= history["step"]).all()
    if not isinstance(budget, AnyBudget):
        budget = Budget(budget, per="step" if counts_steps else "episode")
    if budget.per == "step" and not counts_steps:
        raise ValueError("this history's budget counted episodes: give one with per='episode'")
    one_each = history["counted"].iloc[-1] == history["step"].iloc[-1]
    if budget.per == "episode" and one_each and history["episode"].dropna().duplicated().any():
        raise ValueError("this history's budget counted steps: give one with per='step'")
    gained, counts = np.diff(history["limit"]), np.diff(history["counted"])
    if counts.any():
        rate = float(np.median(gained[counts > 0] / counts[counts > 0]))
        if not math.isclose(rate, budget.rate, rel_tol=1e-3):
            raise ValueError(f"this history ran under a budget of {rate:.4g}, not {budget.rate:g}")
    broken = (history["violations"] > history["limit"] + _ROUNDING).any()
    return replace(facts_of(budget, False if broken else None, None), window_room=None)
