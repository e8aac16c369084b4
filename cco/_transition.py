"""One step of an environment, and the loss that it counts as."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from cco._checks import checked_loss, quote
from cco._nans import has_nan, unwatched, watched
from cco._spaces import snapshot


@dataclass(frozen=True, eq=False, init=False)
class Transition:
    """One step of an environment, as a `violation` function sees it.

    A comparison with NaN is false, so a broken step could pass as harmless. If the function uses
    a NaN from the reward, an observation or `info`, and reports less than a full loss, the wrapper
    charges the step in full and raises a `ValueError`. Where you expect a NaN, test for it first
    (`np.isnan`, `np.isfinite`, `pd.isna`) or leave it out (`np.nan_to_num`, `np.nanmax`).
    Comparing a whole array, or passing it to `np.asarray`, uses all of its entries.

    That check covers floats, numpy arrays, PyTorch tensors and pandas tables, inside dicts, lists,
    tuples, deques, dataclasses and namespaces up to six deep. It misses a NaN in any other object.

    Attributes:
        observation: What the agent saw before the step.
        action: The action that ran, which may be the baseline.
        reward: The environment's own reward, before any `override_penalty`.
        next_observation: What the step led to.
        terminated: Whether the episode reached a terminal state.
        truncated: Whether the episode was cut short.
        info: The environment's `info`. A cost returned as a sixth value is `info["cost"]`.
        copy: Which copy of a vector environment, or which agent, took the step.
    """

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    copy: int = 0

    def __init__(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any],
        copy: int = 0,
    ) -> None:
        own = self.__dict__  # three times as fast as a frozen dataclass's own way
        own["observation"], own["action"], own["reward"] = observation, action, reward
        own["next_observation"], own["info"], own["copy"] = next_observation, info, copy
        own["terminated"], own["truncated"] = terminated, truncated


Violation = str | Callable[[Transition], Any]


_MAY_HOLD_NAN = ("reward", "observation", "next_observation", "info")


def measure(
    violation: Violation, transition: Transition, check_nan: bool = True, is_cost: bool = False
) -> float:
    """The transition's loss or cost, from a function or from the `info` key of that name."""
    used_nans = None
    if not isinstance(violation, str):
        if check_nan and holds_nan(transition):
            value, used_nans = call_watching_nans(violation, transition)
        else:
            value = violation(transition)
    elif violation in transition.info:
        value = transition.info[violation]
    else:
        raise ValueError(
            f"the violation is to be read from info[{violation!r}], but the environment's info "
            f"has only the keys {quote(list(transition.info))}"
        )
    try:
        loss = checked_loss(value, is_cost)
    except ValueError as error:
        by_key = isinstance(violation, str)
        source = f"info[{violation!r}]" if by_key else "the violation function's result"
        raise ValueError(f"{source} is no loss: {error}") from None
    if used_nans and (is_cost or loss < 1):
        raise nan_error(used_nans)
    return loss


def holds_nan(transition: Transition) -> bool:
    return any(has_nan(getattr(transition, name)) for name in _MAY_HOLD_NAN)


def call_watching_nans(
    violation: Callable[[Transition], Any], transition: Transition
) -> tuple[Any, dict[str, list[Any]]]:
    """The function's result, and by field, the values with a NaN that it rests on."""
    used: dict[str, list[Any]] = {name: [] for name in _MAY_HOLD_NAN}
    stand_ins = {name: watched(getattr(transition, name), used[name]) for name in used}
    result = unwatched(violation(replace(transition, **stand_ins)))
    return result, {name: values for name, values in used.items() if values}


def nan_error(fields: Iterable[str]) -> ValueError:
    return ValueError(
        f"the violation function used a NaN in {' and '.join(fields)}, and a comparison with NaN "
        "is false whatever happened. If a NaN is expected there, test for it first with np.isnan, "
        "or pick out the entries that matter before comparing or converting an array."
    )


def unpack_step(result: tuple[Any, ...]) -> tuple[Any, Any, Any, Any, dict[str, Any], Any]:
    """Gymnasium's five values of a step, then the cost if there was a sixth, or else None."""
    if len(result) == 5:
        observation, reward, terminated, truncated, info = result
        return observation, reward, terminated, truncated, info, None
    if len(result) == 6:
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, info, cost
    raise ValueError(
        f"the environment's step returned {len(result)} values; expected five, or six with a "
        "cost after the reward"
    )


def take_step(env: gym.Env[Any, Any], observation: Any, action: Any) -> Transition:
    """Run an action with no oversight. `observation` is the caller's own copy of the last one."""
    after, reward, terminated, truncated, info, cost = unpack_step(env.step(snapshot(action)))
    info = info if cost is None else {**info, "cost": cost}
    ends = bool(terminated), bool(truncated)
    return Transition(observation, action, float(reward), snapshot(after), *ends, info)
