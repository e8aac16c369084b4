"""What one step of a vector environment led to, and the loss of each copy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from cco._batching import is_batched
from cco._checks import Floats, Indices, quote
from cco._control.kernels import HUGE
from cco._gym.vector_infos import Info, info_of, split, with_final
from cco._gym.vector_offers import Chosen
from cco._nans import MAX_DEPTH, has_nan
from cco._spaces import snapshot
from cco._transition import Transition, Violation, call_watching_nans, holds_nan, measure, nan_error


@dataclass
class VectorOutcome:
    """`copies` are those that really stepped."""

    env: VectorEnv[Any, Any, Any]
    copies: Indices
    before: Any
    chosen: Chosen
    rewards: Any
    after: Any
    terminated: Any
    truncated: Any
    infos: Info
    costs: Any
    already_reset: Indices  # their last observation and info were set aside
    counts_cost: bool  # whether a loss may be above 1

    @cached_property
    def transitions(self) -> list[Transition]:
        """One for each copy that stepped."""
        env, copies = self.env, self.copies.tolist()
        before, after = split(env.observation_space, self.before), self._last_observations()
        actions = self.chosen.each or split(env.action_space, self.chosen.reported.copy())
        rewards = np.asarray(self.rewards, np.float64).tolist()
        ends, cuts = (np.asarray(x, np.bool_).tolist() for x in (self.terminated, self.truncated))
        infos = self._last_infos
        return [
            Transition(
                before[c],
                actions[c],
                rewards[c],
                after[c],
                ends[c],
                cuts[c],
                info_of(infos, c) if infos else {},
                c,
            )
            for c in copies
        ]

    def measure(self, violation: Violation, losses: Floats) -> None:
        """Write every copy's loss that can be had, NaN for the rest, and only then raise."""
        if not len(self.copies):
            return
        if is_batched(violation) and not isinstance(violation, str):
            self._measure_at_once(violation, losses)
            return
        if isinstance(violation, str):
            mask = self._last_infos.get(f"_{violation}")
            reported = mask is None or np.asarray(mask)[self.copies].all()
            if reported and self._accept(self._last_infos.get(violation), losses):
                return
        measured, failures = [], []
        check_nan = has_nan([self.rewards, self.before, self.after, self.infos, self.costs], _DEPTH)
        for transition in self.transitions:
            try:
                measured.append(measure(violation, transition, check_nan, self.counts_cost))
            except Exception as error:
                measured.append(np.nan)
                failures.append(error)
        losses[self.copies] = measured
        if failures:
            raise failures[0]

    def _measure_at_once(self, violation: Callable[[Transition], Any], losses: Floats) -> None:
        whole, count = self._whole(), self.env.num_envs
        values, used_nans = (
            call_watching_nans(violation, whole) if holds_nan(whole) else (violation(whole), {})
        )
        found = losses.copy()  # so that an interrupt cannot leave a loss that rests on a NaN
        accepted, doubted = self._accept(values, found), []
        stepped = np.isnan(losses)
        for field, arrays in used_nans.items():
            for array in arrays:
                could_be_more = self.counts_cost | (found != 1)
                unknown = stepped & could_be_more & _rows_with_nan(array, count)
                if unknown.any():
                    found[unknown] = np.nan
                    doubted.append(field)
        losses[:] = found
        if not accepted:
            wanted = "losses between 0 and 1 (larger costs need a CostBudget)"
            if self.counts_cost:
                wanted = "finite costs from 0 up"
            raise ValueError(f"a batched violation must give {count} {wanted}, got {quote(values)}")
        if doubted:
            raise nan_error(dict.fromkeys(doubted))

    def _accept(self, values: Any, losses: Floats) -> bool:
        values = np.asarray(values)
        if values.shape != (self.env.num_envs,) or values.dtype.kind not in "biuf":
            return False
        values, most = values[self.copies].astype(np.float64), HUGE if self.counts_cost else 1
        if values.min() >= 0 and values.max() <= most:
            losses[self.copies] = values
            return True
        losses[self.copies] = np.where((values >= 0) & (values <= most), values, np.nan)
        return False

    def _whole(self) -> Transition:
        after = self.after
        if len(self.already_reset):
            space = self.env.single_observation_space
            room: Any = create_empty_array(space, self.env.num_envs)
            after = concatenate(space, self._last_observations(), room)
        action, ends = snapshot(self.chosen.reported), (self.terminated, self.truncated)
        copies: Any = np.arange(self.env.num_envs)
        return Transition(self.before, action, self.rewards, after, *ends, self._last_infos, copies)

    def _last_observations(self) -> list[Any]:
        observations = split(self.env.observation_space, self.after)
        for copy in self.already_reset:
            observations[copy] = self.infos["final_obs"][copy]
        return observations

    @cached_property
    def _last_infos(self) -> Info:
        infos = self.infos
        if len(self.already_reset):
            ended = np.isin(np.arange(self.env.num_envs), self.already_reset)
            rest = {k: v for k, v in infos.items() if str(k).lstrip("_") not in _SET_ASIDE}
            infos = with_final(rest, infos.get("final_info", {}), ended)
        if self.costs is None:
            return infos
        return {**infos, "cost": self.costs, "_cost": np.ones(self.env.num_envs, np.bool_)}


_SET_ASIDE = ("final_obs", "final_info")
_DEPTH = MAX_DEPTH + 3  # a copy's own values may lie in a list, in final_info, in an array


def _rows_with_nan(values: Any, count: int) -> Any:
    """Which copies these values hold a NaN for. All of them, unless there is a row for each."""
    if np.shape(values)[:1] != (count,):
        return True
    return np.isnan(np.asarray(values)).reshape(count, -1).any(axis=1)
