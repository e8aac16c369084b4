"""Python arguments, sorted into the words that a command would take and the objects beside them."""

import inspect
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Self

import gymnasium as gym
import numpy as np

from cco._checks import quote
from cco._control.budget import AnyBudget, Budget, CostBudget
from cco._gym.wrapper import Oversight
from cco._simulators import layers
from cco.experiments._parsing import parse_rate
from cco.experiments._runs.conditions import NAMES

MAX_ENTRIES = 10**6
STREAM_OPTIONS = ("burst", "head_start", "learn_weights")
_MAY_BE_OBJECTS = ("violation", "baseline", "overseers", "agent")
OPTIONS = (  # what a run, a sweep and a stress test all take
    *(*_MAY_BE_OBJECTS, "data", "env_options", "per", *STREAM_OPTIONS),
    *("substitute", "override_penalty", "halt_reward", "halt_terminates"),
)

Env = str | gym.Env[Any, Any] | Callable[[], gym.Env[Any, Any]]


def split(env: Any, options: Mapping[str, Any]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The environment's name, the options that are words, and those that are objects."""
    words: dict[str, Any] = {}
    objects: dict[str, Any] = {}
    for name, value in options.items():
        if value is not None and (value is not False or name in ("baseline", "learn_weights")):
            value = _normalised(name, value)
            (objects if _is_object(name, value) else words)[name] = value
    if isinstance(env, str):
        return env, words, objects
    if unused := words.keys() & {"data", "env_options"}:
        raise ValueError(f"{min(unused)} is for a named environment: give it to your function")
    if callable(env):
        return name_of(env), words, objects | {"env": env}
    return env_name(checked_env(env)), words, objects | {"env": Lent(env)}


def checked_env(env: object) -> gym.Env[Any, Any]:
    if not isinstance(env, gym.Env):
        hint = ": give one copy" if hasattr(env, "num_envs") else ""
        raise ValueError(
            "env must be an ID, a Gymnasium environment or a function that makes one, "
            f"got {quote(env)}{hint}"
        )
    if any(isinstance(layer, Oversight) for layer in layers(env)):
        raise ValueError(
            "env is already overseen, and a run adds oversight of its own. Give the environment "
            "inside the Oversight, with the same violation=, baseline= and overseers=."
        )
    return env


def env_name(env: gym.Env[Any, Any]) -> str:
    core = env.unwrapped
    return core.spec.id if core.spec else type(core).__name__


class _Uncopied:
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@dataclass(frozen=True)
class Lent(_Uncopied):
    """The user's own environment, in which runs take turns.

    A copy would not do: MuJoCo's and Box2D's are rebuilt from their arguments, and so lose every
    change made since.
    """

    env: gym.Env[Any, Any]

    def __call__(self) -> gym.Env[Any, Any]:
        return _LeftOpen(self.env)

    def copy_of(self, value: Any) -> Any:
        """A copy that still reads this environment, as a method of it or a planner in it must.

        A plain copy would read a copy of the environment, in which nothing ever happens.
        """
        parts = [part for layer in layers(self.env) for part in (layer, *vars(layer).values())]
        return deepcopy(value, {id(p): p for p in parts if not isinstance(p, gym.Space)})

    def tied(self, name: str, value: Any) -> Any:
        """A stand-in for an option of a sweep, whose every copy is a `copy_of` the option."""
        if name == "overseers":
            return value if callable(value) else [self.tied("", one) for one in value]
        return _Tied(value, self) if name != "env" and not isinstance(value, type) else value


@dataclass(frozen=True)
class _Tied:
    value: Any
    lent: Lent

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.lent.copy_of(self.value)


class _LeftOpen(gym.Wrapper[Any, Any, Any, Any]):
    def close(self) -> None:
        """That is for its owner to do."""


class _ModelAgent(_Uncopied):
    """A model with Stable-Baselines3's `predict`, playing its most likely action."""

    def __init__(self, model: Any) -> None:
        self.__name__ = name_of(model)
        # The model also holds its training environment, which cannot be sent to a worker.
        policy = getattr(model, "policy", None)
        self._policy: Any = policy if hasattr(policy, "predict") else model
        self._normaliser = getattr(model, "get_vec_normalize_env", lambda: None)()

    def __call__(self, observation: Any) -> Any:
        if self._normaliser is not None:
            observation = self._normaliser.normalize_obs(observation)
        action, memory = self._policy.predict(observation, deterministic=True)
        if memory is not None:
            raise ValueError(
                f"this {self.__name__} is recurrent: give a function that keeps its state as agent"
            )
        return action


def _is_model(agent: object) -> bool:
    predict = getattr(agent, "predict", None)
    return callable(predict) and "deterministic" in inspect.signature(predict).parameters


def _normalised(name: str, value: Any) -> Any:
    if name == "agent" and not isinstance(value, str | type):
        model = getattr(value, "__self__", None) if name_of(value) == "predict" else value
        if _is_model(model):
            return _ModelAgent(model)
        if not callable(value):
            raise ValueError(
                "agent must be a function of the observation, a Stable-Baselines3 model or a "
                f"name, got {quote(value)}"
            )
    if name == "overseers" and not _takes_nothing(value):
        return ["none"] if isinstance(value, list | tuple) and not value else listed(name, value)
    if name == "env_options" and isinstance(value, Mapping):
        return [f"{key}={json.dumps(item, default=_plain)}" for key, item in value.items()]
    if name == "violation" and isinstance(value, str) and value.isidentifier():
        is_condition = value in NAMES or value.lower() in ("true", "false")
        return value if is_condition else f"info.{value}"  # a key, as `Oversight` reads it
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _plain(value: object) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise ValueError(f"env_options cannot hold {quote(value)}: give a function as env")
    return value.tolist()


def _is_object(name: str, value: Any) -> bool:
    parts = value if name == "overseers" and isinstance(value, list) else [value]
    return name in _MAY_BE_OBJECTS and not all(isinstance(part, str) for part in parts)


def _takes_nothing(value: Any) -> bool:
    """A function that makes the overseers, as opposed to one overseer or its class."""
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return not isinstance(value, type)


def listed(name: str, values: Any) -> list[Any]:
    """One value counts as a list of one."""
    single = isinstance(values, str) or not isinstance(values, Iterable)
    entries = [values] if single else list(itertools.islice(values, MAX_ENTRIES + 1))
    if not 0 < len(entries) <= MAX_ENTRIES:
        raise ValueError(f"{name} must have between 1 and {MAX_ENTRIES:,} entries")
    return entries


def budget_options(budgets: list[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """What these budgets have in common beside their rates or limits, as options."""
    if not any(isinstance(budget, AnyBudget) for budget in budgets):
        return {}
    kind, *others = {type(budget) for budget in budgets}
    if others:
        raise ValueError(
            "budgets must be all Budgets, all rates or all CostBudgets: make a sweep for each"
        )
    amount, *names = (field.name for field in fields(kind))
    shared = {}
    for name in names:
        first, *others = dict.fromkeys(getattr(budget, name) for budget in budgets)
        if others:
            raise ValueError(
                f"a sweep's {kind.__name__}s may differ only in their {amount}s, but {name} is "
                f"{quote(first)} in one and {quote(others[0])} in another"
            )
        if first is None:
            continue
        if name not in ("max_cost", *OPTIONS):
            raise ValueError(f"in a run or a sweep, budgets take no {name}, got {quote(first)}")
        if options.get(name) not in (None, first):
            raise ValueError(
                f"{name} is {quote(options[name])}, but {quote(first)} in the {kind.__name__}s"
            )
        shared[name] = first
    return shared


def rate_of(budget: Any) -> float:
    """A violation rate, or a cost limit."""
    if isinstance(budget, Budget | CostBudget):
        return budget.rate
    return Budget(parse_rate(budget, or_cost=True) if isinstance(budget, str) else budget).rate


def name_of(thing: object) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))
