"""One violation budget shared by all the copies of a vector environment."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from cco._checks import quote
from cco._panel import Overseer
from cco._spaces import snapshot
from cco._supervisor import OnHarmfulBaseline, Ruling, Supervisor, controller_for, step_report
from cco._vector_infos import Info, info_of, keep_fractions, pack, with_costs
from cco.actions import HALT, Proposal
from cco.budget import Budget
from cco.controller import Controller
from cco.rules import Penalty, Rule
from cco.transition import Transition, Violation, unpack_step

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class VectorOversight(VectorWrapper[Any, Any, Any, Any, Any]):
    """`Oversight` for a vector environment, with one budget sized for the number of copies.

    It takes the same arguments, but for those about halting: a vector environment steps all its
    copies or none. `violation`, the overseers and a fallback policy see one copy at a time. `step`
    takes a batch of actions, or a list with an action or a `Proposal` for each copy. A step that
    only resets a copy neither earns budget nor is charged, and is masked out of our `info` keys.

    >>> envs = VectorOversight(
    ...     gym.make_vec("Taxi-v4", 4), 0.05, baseline=0, violation=lambda t: t.reward == -10
    ... )
    >>> envs.controller.budget.pending
    3
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        budget: Budget | float | None = None,
        *,
        baseline: Any,
        violation: Violation = "cost",
        overseers: Iterable[Overseer] = (),
        controller: Controller | None = None,
        rule: Rule | None = None,
        penalty: Penalty | None = None,
        substitute: bool = False,
        override_penalty: float = 0.0,
        on_harmful_baseline: OnHarmfulBaseline = "raise",
    ) -> None:
        super().__init__(env)
        if baseline is HALT or on_harmful_baseline == "halt":
            raise ValueError(
                "VectorOversight cannot HALT, because a vector environment steps all its copies "
                "or none. Give an action or a fallback policy as the baseline."
            )
        if "autoreset_mode" not in env.metadata:
            raise ValueError(
                f"{env} has no metadata['autoreset_mode'], so real steps cannot be told from resets"
            )
        self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        self._supervisor = Supervisor(
            env.single_action_space,
            controller_for(budget, controller, rule, penalty, baseline, self.num_envs),
            baseline,
            violation,
            overseers,
            substitute,
            override_penalty,
            on_harmful_baseline,
        )
        expire_after = self.controller.budget.expire_after
        if expire_after is not None and expire_after < self.num_envs:
            raise ValueError(
                f"expire_after={expire_after} would expire tickets before their step has run: "
                f"with {self.num_envs} copies it must be at least that"
            )
        if controller is not None and (controller.budget.pending or 0) < self.num_envs - 1:
            warnings.warn(
                f"{self.num_envs} copies act before any is labelled, so give the controller "
                f"Budget(pending={self.num_envs - 1}) or more, or many will be held back",
                stacklevel=2,
            )
        keep_fractions(env.unwrapped)
        self._observations: list[Any] = []
        self._infos: list[Info] = []
        self._executed: list[Any] = [None] * self.num_envs
        self._ended = np.zeros(self.num_envs, np.bool_)  # and not yet reset
        self._turn = 0

    @property
    def controller(self) -> Controller:
        """The controller that keeps the budget."""
        return self._supervisor.controller

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every copy, or those in `options["reset_mask"]`. The budget carries on."""
        obeys_masks = self._mode is AutoresetMode.DISABLED or isinstance(
            self.unwrapped, SyncVectorEnv | AsyncVectorEnv
        )
        if "reset_mask" in (options or {}) and not obeys_masks:
            raise ValueError(f"{self.unwrapped} may ignore reset_mask: reset all its copies")
        # Gymnasium removes the mask from the options that it is given.
        observations, infos = self.env.reset(seed=seed, options=options and dict(options))
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_))
        self._observations = self._split(observations)
        self._infos = self._infos or [{} for _ in range(self.num_envs)]
        for copy in np.flatnonzero(mask).tolist():
            self._supervisor.end_episode(copy)
            self._infos[copy], self._ended[copy] = info_of(infos, copy), False
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Run, in each copy, its action, or the best of its `Proposal`, or the baseline."""
        active = ~self._ended
        rulings = self._decide(actions)
        try:
            space = self.single_action_space
            batch: Any = create_empty_array(space, self.num_envs)
            batch = concatenate(space, self._executed, batch)
            observations, rewards, terminated, truncated, infos, costs = unpack_step(
                self.env.step(batch)
            )
            transitions = self._advance(
                rulings, observations, rewards, terminated, truncated, infos, costs
            )
        except BaseException as error:
            for ruling in rulings.values():
                self._supervisor.charge_unknown(ruling, error)
            raise
        losses = self._settle(rulings, transitions)

        if costs is not None:
            infos = with_costs(infos, costs, active)
        if self._mode is AutoresetMode.SAME_STEP and "final_info" in infos:
            # That is where a wrapper inside each copy would have left an episode's last step.
            final = infos["final_info"]
            if costs is not None:
                final = with_costs(final, costs, infos["_final_info"])
            infos = with_costs(infos, *self._own_costs(final))
            infos["final_info"] = self._annotated(final, rulings, losses, infos["_final_info"])
        infos = self._annotated(infos, rulings, losses, active)
        if self._supervisor.override_penalty:
            rewards = rewards - self._supervisor.override_penalty * infos["overridden"]
        return observations, rewards, terminated, truncated, infos

    def close(self, **kwargs: Any) -> None:
        """Close the environments, and end the episodes that were running."""
        for copy in range(self.num_envs):
            self._supervisor.end_episode(copy)
        super().close(**kwargs)

    def _decide(self, actions: Any) -> dict[int, Ruling]:
        """A ruling for each copy that will really step. The others repeat an ignored action."""
        if not self._observations:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            raise gym.error.ResetNeeded(
                f"copies {np.flatnonzero(self._ended).tolist()} have ended: reset them with "
                "options={'reset_mask': ...} before step()"
            )
        proposed = self._per_copy(actions)
        offers = {
            copy: self._supervisor.offer(self._observations[copy], self._infos[copy], action)
            for copy, action in enumerate(proposed)
            if not self._ended[copy]
        }
        # Moving on by one copy a step could fall in time with the ledger, which reopens at
        # regular intervals, and favour the same copies for ever. The golden ratio cannot.
        first = int(self._turn * _GOLDEN_RATIO % 1 * self.num_envs)
        self._turn += 1
        rulings = {}
        for copy in sorted(offers, key=lambda copy: (copy - first) % self.num_envs):
            rulings[copy] = self._supervisor.decide(offers[copy], copy)
            self._executed[copy] = rulings[copy].action
        return rulings

    def _per_copy(self, actions: Any) -> list[Any]:
        listed = isinstance(actions, tuple) or getattr(actions, "dtype", None) == "O"
        try:
            if isinstance(actions, list) or (
                listed and any(isinstance(a, Proposal) for a in actions)
            ):
                proposed = list(actions)
            else:
                proposed = list(iterate(self.action_space, actions))
        except (TypeError, ValueError, KeyError, IndexError):
            proposed = []
        if len(proposed) != self.num_envs:
            raise ValueError(
                f"expected an action or a Proposal for each of {self.num_envs} copies, "
                f"got {quote(actions)}"
            )
        return proposed

    def _advance(
        self,
        rulings: dict[int, Ruling],
        observations: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        infos: Info,
        costs: Any,
    ) -> dict[int, Transition]:
        """Move on to the new observations, and give the transition of each copy that stepped."""
        before, self._observations = self._observations, self._split(observations)
        self._infos = [info_of(infos, copy) for copy in range(self.num_envs)]
        ended = np.logical_or(terminated, truncated)
        resets_at_once = self._mode is AutoresetMode.SAME_STEP
        self._ended = ended & (not resets_at_once)
        transitions = {}
        for copy, ruling in rulings.items():
            after, info = self._observations[copy], self._infos[copy]
            if resets_at_once and ended[copy]:
                after, info = info["final_obs"], info.get("final_info", {})
            transitions[copy] = Transition(
                before[copy],
                ruling.action,
                float(rewards[copy]),
                after,
                bool(terminated[copy]),
                bool(truncated[copy]),
                info if costs is None else {**info, "cost": costs[copy]},
            )
        return transitions

    def _settle(
        self, rulings: dict[int, Ruling], transitions: dict[int, Transition]
    ) -> dict[int, float]:
        """Charge every copy, and only then raise the first failure."""
        losses, failures = {}, []
        for copy, transition in transitions.items():
            try:
                losses[copy] = self._supervisor.settle(rulings[copy], transition)
            except BaseException as error:
                failures.append(error)
            if transition.terminated or transition.truncated:
                self._supervisor.end_episode(copy)
        if failures:
            raise failures[0]
        return losses

    def _annotated(
        self,
        infos: Info,
        rulings: dict[int, Ruling],
        losses: dict[int, float],
        mask: NDArray[np.bool_],
    ) -> Info:
        """`infos` with our keys, which are there even when no copy is in `mask`."""
        unscored = np.full(len(self._supervisor.names), np.nan)
        entries = [
            rulings[copy].report(losses[copy]) if mask[copy] else step_report(action, unscored)
            for copy, action in enumerate(self._executed)
        ]
        ours: Info = pack(entries, mask)
        return with_costs(infos, ours["oversight"]["loss"], mask) | ours

    def _own_costs(self, infos: Info) -> tuple[Any, NDArray[np.bool_]]:
        nobody = np.zeros(self.num_envs, np.bool_)
        if np.shape(infos.get("cost", 0)) != nobody.shape:
            return nobody, nobody
        return infos["cost"], infos.get("_cost", ~nobody)

    def _split(self, observations: Any) -> list[Any]:
        copies = list(iterate(self.observation_space, snapshot(observations)))
        # As a single environment gives them, so that they serve as keys and indices alike.
        return [int(o) if isinstance(o, np.integer) else o for o in copies]
