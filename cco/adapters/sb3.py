"""One budget over a Stable-Baselines3 `VecEnv`, and a log of it. Needs the extra `sb3`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from cco._control.budget import AnyBudget
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._extras import require
from cco._gym.actions import HALT
from cco._gym.supervisor import check_kind
from cco._gym.vector import VectorOversight
from cco._gym.vector_infos import Info, info_of
from cco._gym.wrapper import Oversight

require("stable_baselines3", "sb3")

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

from cco.adapters._sb3_vector import as_gymnasium

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["OversightCallback", "VecOversight"]


class VecOversight(VecEnvWrapper):
    """`Oversight` for a Stable-Baselines3 `VecEnv`, with one budget that all its copies share.

    It adds the keys of `Oversight.step` to each copy's `info`. `violation` and the overseers see
    what the wrapped `VecEnv` gives. So put `VecNormalize` outside this wrapper, unless they are
    meant to see normalised observations and rewards.

    Halting needs a `DummyVecEnv` or a `SubprocVecEnv`, under any wrappers. A halt is a last step
    like any other: it has a `terminal_observation`, it sets `TimeLimit.truncated` unless
    `halt_terminates` is on, and `Monitor` records its episode with `halt_reward` as the last
    reward.

    A `Monitor` in each copy does not see `override_penalty`, but a `VecMonitor` outside does. On
    a halt, the `info_keywords` of a `Monitor` are NaN. Those of a `VecMonitor` must be keys that a
    halt has too, such as `cost`.

    Args:
        venv: The environments to oversee.
        budget: A `Budget`, a `CostBudget` or a rate, sized as in `VectorOversight`.
        **options: The other arguments of `Oversight`.

    Examples:
        >>> poles = make_vec_env("CartPole-v1", 4)
        >>> envs = VecOversight(poles, 0.05, violation=lambda t: t.terminated)
        >>> model = PPO("MlpPolicy", envs).learn(10_000, callback=OversightCallback())
    """

    def __init__(
        self, venv: VecEnv, budget: AnyBudget | float | None = None, **options: Any
    ) -> None:
        check_kind(venv, VecEnv)
        super().__init__(venv)
        self._inner = as_gymnasium(venv, unwrap_vec_wrapper(venv, VecOversight) is not None)
        self._overseen = VectorOversight(self._inner, budget, **options)
        self._normalizer = unwrap_vec_normalize(venv)
        self._actions: Any = None

    @property
    def controller(self) -> Controller:
        """The controller that keeps the budget."""
        return self._overseen.controller

    def certificate(self) -> Certificate:
        """Whether the budget has held so far, and whether it was guaranteed to."""
        return self._overseen.certificate()

    def history(self) -> "pd.DataFrame":
        """As `VectorOversight.history`."""
        return self._overseen.history()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller, the history and what the overseers have learned to one file."""
        self._overseen.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume, in new episodes, from a file that a wrapper with the same settings saved."""
        self._overseen.load(path)

    def reset(self) -> Any:
        """Reset every copy. The budget carries on."""
        observations, _ = self._overseen.reset()
        self.reset_infos = self.unwrapped.reset_infos
        return observations

    def step_async(self, actions: Any) -> None:
        """Keep the actions. Nothing is decided or run before `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[Info]]:
        """Run, in each copy, its action, or the best of its `Proposal`, or the baseline."""
        observations, rewards, _, _, report = self._overseen.step(self._actions)
        _, own_rewards, dones, infos = self._inner.last_step
        self.reset_infos = self.unwrapped.reset_infos
        if self._normalizer is not None and rewards is not own_rewards:
            # A replay buffer takes its rewards from there, and would miss the override penalty.
            self._normalizer.old_reward = self._normalizer.old_reward + (rewards - own_rewards)
        infos = [
            {"cost": ours["oversight"]["loss"], **info, **ours}
            for info, ours in zip(infos, _split_report(report), strict=True)
        ]
        return observations, rewards.astype(own_rewards.dtype, copy=False), dones, infos

    def close(self) -> None:
        """Close the environments, and end the episodes that were running."""
        self._overseen.close()


def _split_report(report: Info) -> list[Info]:
    """Our keys of a vector info, as `Oversight` would have given them to each copy."""
    columns = {
        key: values if values.ndim > 1 else values.tolist()
        for key, values in report["oversight"].items()
        if not key.startswith("_")
    }
    actions, halted = {"action": report["executed_action"]}, report.get("halted")
    return [
        {
            "executed_action": (
                HALT if halted is not None and halted[copy] else info_of(actions, copy)["action"]
            ),
            "overridden": overridden,
            "oversight": {key: values[copy] for key, values in columns.items()},
        }
        for copy, overridden in enumerate(report["overridden"].tolist())
    ]


class OversightCallback(BaseCallback):
    """Adds the state of the budget to a model's log, and so to TensorBoard or a CSV file.

    | Key | Meaning |
    |---|---|
    | `oversight/rate` | The violations, or the cost, for each step or episode that was counted |
    | `oversight/limit` | The most that this rate may be by now |
    | `oversight/overrides` | The share of steps overridden since the log was last written |
    | `oversight/weight` | The mean weight over those steps |

    It works with a `VecOversight`, or with copies that are each in an `Oversight`, whose budgets
    are then added up. Wrap such a copy inside the function that you give to `make_vec_env`. With
    `wrapper_class=`, `Monitor` would sit inside the wrapper and miss the halts.
    """

    def _init_callback(self) -> None:
        env = self.training_env
        self._shared = unwrap_vec_wrapper(env, VecOversight)
        if self._shared is None and not all(env.env_is_wrapped(Oversight)):
            raise ValueError(
                "OversightCallback found no budget: wrap the VecEnv in VecOversight, or each of "
                "its environments in cco.Oversight"
            )
        # These write the log at the end of an episode, and have a rollout every few steps.
        self._off_policy = isinstance(self.model, OffPolicyAlgorithm)

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            self.logger.record_mean("oversight/overrides", float(info["overridden"]))
            self.logger.record_mean("oversight/weight", info["oversight"]["weight"])
        if self._off_policy and np.any(self.locals["dones"]):
            self._record_budget()
        return True

    def _on_rollout_end(self) -> None:
        if not self._off_policy:
            self._record_budget()

    def _record_budget(self) -> None:
        certificates = self._certificates()
        steps = max(1, sum(c.steps for c in certificates))
        self.logger.record("oversight/rate", sum(c.violations for c in certificates) / steps)
        self.logger.record("oversight/limit", sum(c.limit for c in certificates) / steps)

    def _certificates(self) -> list[Certificate]:
        env = self.training_env
        if self._shared is not None:
            return [self._shared.certificate()]
        if isinstance(env.unwrapped, DummyVecEnv):  # whose copies may share a controller
            return [one.certificate() for one in dict.fromkeys(env.get_attr("controller"))]
        return env.env_method("certificate")
