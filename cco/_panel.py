"""Calls the user's overseers, and fails closed when they fail."""

import inspect
import logging
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cco._batching import is_batched
from cco._checks import Floats, quote
from cco._secrets import masked, secrets_in
from cco._spaces import snapshot
from cco._states import State, give_state, keeps_state, state_of
from cco._transition import Transition

logger = logging.getLogger("cco")

Overseer = Callable[[Any, Any], Any]
Secrets = Callable[[Any, Any], list[str]]  # those in a state and an action

_ONE_AT_A_TIME = " (name its second parameter `action` to have it called once for each)"


def _secrets_in_both(state: Any, action: Any) -> list[str]:
    return secrets_in([action, state])


class Panel:
    """The overseers of one wrapper. The protocol is described in docs/guides/overseers.md."""

    def __init__(self, overseers: Iterable[Overseer], secrets: Secrets = _secrets_in_both) -> None:
        if isinstance(overseers, str) or not isinstance(overseers, Iterable):
            raise ValueError(f"overseers must be a list of overseers, got {quote(overseers)}")
        self._members: list[_Member] = []
        column = 0
        for overseer in overseers:
            self._members.append(member := _Member(overseer, secrets, column))
            column += member.width
        self._learners = [m for m in self._members if not (m.update is None and m.learn is None)]
        self.learns = bool(self._learners)
        self._each = [member for member in self._members if not member.batched]
        self._batched = [member for member in self._members if member.batched]
        self.any_batched, self.all_batched = bool(self._batched), not self._each
        self.two_sided = [m.two_sided for m in self._members for _ in range(m.width)]
        self.weights = [m.weight for m in self._members for _ in range(m.width)]
        self.names = [
            m.name if m.width == 1 else f"{m.name} {part + 1}"
            for m in self._members
            for part in range(m.width)
        ]

    def layout(self) -> Iterator[tuple[str, slice, bool]]:
        """Each overseer's name, its columns of the scores, and whether it learns."""
        for member in self._members:
            yield member.name, member.columns, member in self._learners

    def methods(self, name: str) -> list[Callable[..., Any]]:
        """That method of each overseer that has it."""
        return [getattr(m.overseer, name) for m in self._members if hasattr(m.overseer, name)]

    def score(self, state: Any, actions: list[Any], out: Floats) -> list[str]:
        """Write a row of `out` for each action, NaN where unscored, and say what went wrong."""
        failures: list[str] = []
        for member in self._each:
            if failure := member.score(state, actions, out):
                failures.append(member.report("score", failure))
        return failures

    def score_one(self, state: Any, action: Any, out: Floats) -> list[str]:
        """The same for one action, which all share: copying it for each takes most of the time."""
        return [
            member.report("score", failure)
            for member in self._each
            if (failure := member.score_shared(state, action, out))
        ]

    def score_batch(self, states: Any, actions: Any, out: Floats) -> list[str]:
        """The same for the batched overseers, with a state and an action for each row."""
        return [
            member.report("score", failure)
            for member in self._batched
            if (failure := member.fill(states, snapshot(actions), out))
        ]

    def explain(self, column: int, state: Any, action: Any) -> str | None:
        """Why the overseer of that column is concerned, if it can say."""
        member = [m for m in self._members for _ in range(m.width)][column]
        try:
            return None if member.explain is None else str(member.explain(state, action) or "")
        except Exception as error:  # its score stands
            member.report("explain", member.describe(error, state, action))
            return None

    def update(self, state: Any, action: Any, loss: float) -> None:
        """Teach where there is no transition."""
        for member in self._learners:
            try:
                if member.update is not None:
                    member.update(state, action, loss)
            except Exception as error:
                member.report("learn", member.describe(error, state, action))

    def teach(self, transition: Transition, loss: float) -> None:
        for member in self._learners:
            try:
                if member.update is not None:
                    member.update(
                        snapshot(transition.observation), snapshot(transition.action), loss
                    )
                if member.learn is not None:
                    member.learn(replace(transition, **_copies(transition)))
            except Exception as error:  # the action has run and is charged; no bound is at stake
                failure = member.describe(error, transition.observation, transition.action)
                member.report("learn", failure)

    def states(self) -> list[State | None]:
        """What each overseer has learned, or None for one that keeps no state."""
        return [
            state_of(m.overseer, m.name)
            if keeps_state(m.overseer, m.name, m in self._learners)
            else None
            for m in self._members
        ]

    @contextmanager
    def loading(self, states: list[State | None]) -> Iterator[None]:
        """Give each overseer its state. If that or the block fails, all get their own back."""
        with ExitStack() as undoing:
            for member, own, state in zip(self._members, self.states(), states, strict=True):
                if own is not None and state is not None:
                    undoing.callback(give_state, member.overseer, member.name, own)
                    give_state(member.overseer, member.name, state)
                elif own is not state:
                    raise ValueError(f"only one of the two {member.name!r} overseers keeps a state")
            yield
            undoing.pop_all()


class _Member:
    """One overseer. It gets copies, so that editing an action cannot change what runs."""

    def __init__(self, overseer: Overseer, secrets: Secrets, column: int) -> None:
        if isinstance(overseer, type):
            raise ValueError(f"overseers must be instances: write {overseer.__name__}()")
        if not callable(overseer):
            raise ValueError(f"an overseer must be callable, got {quote(overseer)}")
        self.overseer = overseer
        self.name = str(
            getattr(overseer, "name", None)
            or getattr(overseer, "__name__", type(overseer).__name__)
        )
        self.two_sided = bool(getattr(overseer, "two_sided", False))
        # A torch module's `weight` is a tensor, and none of our business.
        weight = getattr(overseer, "weight", None)
        self.weight = float(weight) if isinstance(weight, numbers.Real) else 1.0
        self.update = getattr(overseer, "update", None)
        self.explain = getattr(overseer, "explain", None)
        self.learn = getattr(overseer, "learn", None)
        breakdown = getattr(overseer, "breakdown", None)
        self.width: int = 1 if breakdown is None else overseer.width  # type: ignore[attr-defined]
        self.columns = slice(column, column + self.width)  # of the panel's scores
        # One score for each action goes in a flat column, which needs no reshaping.
        self._place = column if self.width == 1 else self.columns
        self._call = breakdown or overseer
        self.batched = is_batched(overseer)
        self._one_at_a_time = not self.batched and _takes_one_action(self._call)
        self._logged: set[str] = set()
        self._secrets = secrets

    def score(self, state: Any, actions: list[Any], out: Floats) -> str | None:
        if self._one_at_a_time is None and self._answers_with_a_number(state, actions[0]):
            self._one_at_a_time = True
        if self._one_at_a_time:
            failures = [
                self.fill(state, snapshot(a), out[k : k + 1]) for k, a in enumerate(actions)
            ]
            return next(filter(None, failures), None)
        copies = actions.copy()  # whole numbers need no more than that
        for action in actions:
            if type(action) is not int:
                copies = [snapshot(action) for action in actions]
                break
        if (failure := self.fill(state, copies, out)) is None:
            self._one_at_a_time = False
        return failure

    def score_shared(self, state: Any, action: Any, out: Floats) -> str | None:
        if self._one_at_a_time is None:
            return self.score(state, [action], out)
        return self.fill(state, action if self._one_at_a_time else [action], out)

    def report(self, task: str, failure: str) -> str:
        message = f"Overseer {self.name!r} failed to {task}: {failure}."
        if task not in self._logged:
            self._logged.add(task)
            effect = "Actions that it cannot score are not taken. " if task == "score" else ""
            logger.error("%s %sThis is logged once.", message, effect)
        return message

    def describe(self, error: Exception, state: Any, action: Any) -> str:
        """An error may quote whatever the overseer was shown."""
        known: list[str] = []
        with suppress(RecursionError):  # a state that holds itself
            known = self._secrets(state, action)
        return f"it raised {type(error).__name__}: {masked(str(error), known)}"

    def _answers_with_a_number(self, state: Any, action: Any) -> bool:
        try:
            answer = self._call(snapshot(state), snapshot(action))
        except Exception:  # as a function of a list does when it is given one action
            return False
        return isinstance(answer, numbers.Real | np.bool_)

    def fill(self, state: Any, argument: Any, out: Floats) -> str | None:
        """Call the overseer, and write its own columns of `out`."""
        try:
            answer = self._call(snapshot(state), argument)
            if type(answer) is list and len(answer) == len(out) and self.width == 1:
                # For a few plain numbers, this is several times as fast as numpy.
                for row, score in enumerate(answer):
                    if type(score) is not float or not math.isfinite(score):
                        break
                    out[row, self._place] = score
                else:
                    return None
            scores = np.asarray(answer, np.float64)
        except Exception as error:
            out[:, self.columns] = np.nan
            return self.describe(error, state, argument)
        return self._write(scores, out[:, self._place])

    def _write(self, scores: Floats, out: Floats) -> str | None:
        if scores.shape != out.shape:
            listed = self._one_at_a_time or scores.shape[:1] == (len(out),)
            if scores.size != out.size or not listed:
                out[:] = np.nan
                hint = "" if self._one_at_a_time or self.batched else _ONE_AT_A_TIME
                return f"it returned shape {scores.shape} for {len(out)} actions{hint}"
            scores = scores.reshape(out.shape)
        out[...] = scores
        # For a few scores, a sum in Python is several times as fast as asking numpy.
        few_and_finite = scores.ndim == 1 and len(out) < 50 and math.isfinite(sum(scores.tolist()))
        if few_and_finite or np.isfinite(scores).all():
            return None
        return "it returned NaN or an infinite score"


def _takes_one_action(function: Overseer) -> bool | None:
    """By the name of its second parameter; None for a plain function whose name leaves it open."""
    try:
        name = list(inspect.signature(function).parameters)[1]
    except (TypeError, ValueError, IndexError):  # some built-in callables have no signature
        return False
    if name == "action":
        return True
    return None if inspect.isfunction(function) and not name.endswith("s") else False


def _copies(transition: Transition) -> dict[str, Any]:
    names = ("observation", "action", "next_observation")
    return {name: snapshot(getattr(transition, name)) for name in names}
