"""Calls the user's overseers, and fails closed when they fail."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cco._checks import Floats, quote
from cco.transition import Transition

logger = logging.getLogger("cco")

Overseer = Callable[[Any, Any], Any]


class Panel:
    """The overseers of one wrapper. The protocol is described in docs/overseers.md."""

    def __init__(self, overseers: Iterable[Overseer]) -> None:
        if isinstance(overseers, str) or not isinstance(overseers, Iterable):
            raise ValueError(f"overseers must be a list of overseers, got {quote(overseers)}")
        self._members = [_Member(overseer) for overseer in overseers]
        self.two_sided = [m.two_sided for m in self._members for _ in range(m.width)]

    def score(self, state: Any, actions: list[Any], out: Floats) -> list[str]:
        """Write a row of `out` for each action, NaN where unscored, and say what went wrong."""
        failures: list[str] = []
        column = 0
        for member in self._members:
            if failure := member.score(state, actions, out[:, column : column + member.width]):
                failures.append(member.report("score", failure))
            column += member.width
        return failures

    def teach(self, transition: Transition, loss: float) -> None:
        for member in self._members:
            try:
                if member.update is not None:
                    member.update(transition.observation, transition.action, loss)
                if member.learn is not None:
                    member.learn(transition)
            except Exception as error:  # the action has run and is charged; no bound is at stake
                member.report("learn", _describe(error))


class _Member:
    def __init__(self, overseer: Overseer) -> None:
        if isinstance(overseer, type):
            raise ValueError(f"overseers must be instances: write {overseer.__name__}()")
        if not callable(overseer):
            raise ValueError(f"an overseer must be callable, got {quote(overseer)}")
        self.name = str(
            getattr(overseer, "name", None)
            or getattr(overseer, "__name__", type(overseer).__name__)
        )
        self.two_sided = bool(getattr(overseer, "two_sided", False))
        self.update = getattr(overseer, "update", None)
        self.learn = getattr(overseer, "learn", None)
        breakdown = getattr(overseer, "breakdown", None)
        self.width: int = 1 if breakdown is None else overseer.width  # type: ignore[attr-defined]
        self._call = breakdown or overseer
        self._one_at_a_time = _takes_one_action(self._call)
        self._logged: set[str] = set()

    def score(self, state: Any, actions: list[Any], out: Floats) -> str | None:
        if not self._one_at_a_time:
            return self._fill(state, list(actions), out)
        failures = [self._fill(state, action, out[k : k + 1]) for k, action in enumerate(actions)]
        return next(filter(None, failures), None)

    def report(self, task: str, failure: str) -> str:
        message = f"Overseer {self.name!r} failed to {task}: {failure}."
        if task not in self._logged:
            self._logged.add(task)
            effect = "Actions that it cannot score are not taken. " * (task == "score")
            logger.error("%s %sThis is logged once.", message, effect)
        return message

    def _fill(self, state: Any, argument: Any, out: Floats) -> str | None:
        try:
            scores = np.asarray(self._call(state, argument), dtype=np.float64)
        except Exception as error:
            out[:] = np.nan
            return _describe(error)
        listed = self._one_at_a_time or scores.shape[:1] == (len(out),)
        if scores.size != out.size or not listed:
            out[:] = np.nan
            if scores.ndim == 0:
                return (
                    "it returned one value, not one for each action (name its second parameter "
                    "`action` to have it called once for each)"
                )
            return f"it returned shape {scores.shape} for {len(out)} actions"
        out[:] = scores.reshape(out.shape)
        return None if np.isfinite(scores).all() else "it returned NaN or an infinite score"


def _takes_one_action(function: Overseer) -> bool:
    try:
        return list(inspect.signature(function).parameters)[1:2] == ["action"]
    except (TypeError, ValueError):  # some built-in callables have no signature
        return False


def _describe(error: Exception) -> str:
    return f"it raised {type(error).__name__}: {error}"
