"""The candidates of all the copies, as the arrays that the controller takes."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from cco._batching import is_batched
from cco._checks import Floats, Indices, quote
from cco._gym.actions import HALT, Proposal
from cco._gym.masks import VectorMasks
from cco._gym.supervisor import ScoredCandidates, Supervisor
from cco._gym.vector_infos import Info, info_of, pack, split
from cco._spaces import checked_action, same_action, snapshot

_ARRAY_SPACES = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)


@dataclass(slots=True)
class Chosen:
    """An action for every copy, whether it will step, halt or only reset, in three forms."""

    batch: Any  # for the environment
    reported: Any  # for `info`
    each: list[Any] | None  # None if `reported` can be split
    overridden: NDArray[np.bool_]
    halted: NDArray[np.bool_] | None  # may be None if no copy is


class Offers(Protocol):
    """A row for each copy, which is ignored if it only resets. Column 0 is the baseline."""

    utilities: Floats
    scores: Floats

    def failures(self, row: int) -> list[str]: ...

    def chosen(self, indices: Indices) -> Chosen: ...


class Offerer:
    """Keeps plain actions in arrays where it can, and otherwise goes copy by copy."""

    def __init__(self, env: VectorEnv[Any, Any, Any], supervisor: Supervisor) -> None:
        self.env, self.supervisor = env, supervisor
        space = env.single_action_space
        self._spaces = env.action_space, space
        self._in_arrays = isinstance(space, _ARRAY_SPACES) and not supervisor.substitute
        if supervisor.offers_in_batches and not self._in_arrays:
            raise ValueError(
                "a batched overseer or fallback policy needs an action space of arrays, and "
                f"substitute=False; got {space} and substitute={supervisor.substitute}"
            )
        self._masks = VectorMasks(env) if supervisor.substitute else lambda: [None] * env.num_envs
        self.idle: Any = None  # some valid action, for a copy that will ignore it

    @cached_property
    def filler(self) -> Any:
        """What a halted copy is sent and ignores, so that its refused action goes nowhere."""
        space = deepcopy(self.env.single_action_space)  # sampling would move the user's generator
        space.seed(0)
        return checked_action(space, space.sample(), "the space's own sample")

    def offers(self, copies: Indices, observations: Any, infos: list[Info], actions: Any) -> Offers:
        if self._in_arrays and (batch := self.as_array(actions)) is not None:
            return _Arrays(self, copies, observations, batch)
        if self.supervisor.offers_in_batches:
            raise ValueError(
                "with a batched overseer or fallback policy, step takes a batch of plain actions "
                f"in {self.env.action_space}, got {quote(actions)}"
            )
        proposed, states = self._per_copy(actions), split(self.env.observation_space, observations)
        offer, masks = self.supervisor.offer, self._masks()
        offers = {
            copy: offer(states[copy], info_of(infos[copy], copy), proposed[copy], masks[copy])
            for copy in copies.tolist()
        }
        return _Lists(self, offers)

    def as_array(self, actions: Any) -> Any:
        """A valid batch as an array of its own, or None."""
        space, single = self._spaces
        try:
            if (batch := np.asarray(actions)).shape != space.shape:
                return None
            if isinstance(single, spaces.Discrete) and batch.dtype == space.dtype:
                # The space's own check would take a third of the whole step.
                fits = single.start <= batch.min() and batch.max() < single.start + single.n
                return batch.copy() if fits else None
            return checked_action(space, batch, "", bounded=not isinstance(single, spaces.Box))
        except (ValueError, TypeError):
            return None

    def _per_copy(self, actions: Any) -> list[Any]:
        listed = isinstance(actions, tuple) or getattr(actions, "dtype", None) == "O"
        try:
            if isinstance(actions, list) or (
                listed and any(isinstance(a, Proposal) for a in actions)
            ):
                proposed = list(actions)
            else:
                proposed = list(iterate(self.env.action_space, actions))
        except (TypeError, ValueError, KeyError, IndexError):
            proposed = []
        if len(proposed) != self.env.num_envs:
            raise ValueError(
                f"expected an action or a Proposal for each of {self.env.num_envs} copies, "
                f"got {quote(actions)}"
            )
        return proposed


class _Arrays:
    """One plain action for each copy. Only a function that is not batched needs a loop."""

    def __init__(self, offerer: Offerer, copies: Indices, observations: Any, actions: Any) -> None:
        env, supervisor, panel = offerer.env, offerer.supervisor, offerer.supervisor.panel
        baseline: Any = HALT if supervisor.must_halt() else supervisor.baseline
        states = []
        self._halts = halts = baseline is HALT
        if not panel.all_batched or (callable(baseline) and not is_batched(baseline)):
            states = split(env.observation_space, observations)
        if is_batched(baseline):
            if (fallback := offerer.as_array(given := baseline(snapshot(observations)))) is None:
                raise ValueError(
                    f"the fallback policy's actions {quote(given)} are not in the action space "
                    f"{env.action_space}"
                )
        elif callable(baseline):
            fallback = actions.copy()
            for copy in copies.tolist():
                fallback[copy] = supervisor.baseline_at(states[copy])
        else:
            fallback = np.empty(actions.shape, actions.dtype)
            fallback[:] = offerer.filler if halts else baseline

        scores = np.zeros((env.num_envs, 2, len(panel.names)))
        # A halt is no action of the environment, so it scores 0.
        self._failed_for_all = (
            [] if halts else panel.score_batch(observations, fallback, scores[:, 0])
        )
        self._failed_for_all += panel.score_batch(observations, actions, scores[:, 1])
        self._failed: dict[int, list[str]] = {}
        if not panel.all_batched:
            usual, wanted = (split(env.action_space, batch) for batch in (fallback, actions))
            first = 1 if halts else 0
            for copy in copies.tolist():
                candidates = [usual[copy], wanted[copy]][first:]
                self._failed[copy] = panel.score(states[copy], candidates, scores[copy, first:])
        if supervisor.idle_overseers.suspects:
            if not halts:
                supervisor.idle_overseers.see_copies(fallback, actions, scores, copies)
            else:
                for copy in copies.tolist():
                    supervisor.idle_overseers.see([HALT, actions[copy]], scores[copy])
        self.scores, self.utilities = scores, np.zeros((len(actions), 2))
        self.utilities[:, 1] = 1.0
        self._actions, self._fallback, self._copies = actions, fallback, copies
        offerer.idle = split(env.action_space, actions[:1])[0]

    def failures(self, row: int) -> list[str]:
        return [*dict.fromkeys(self._failed_for_all), *self._failed.get(row, ())]

    def chosen(self, indices: Indices) -> Chosen:
        batch = np.where(indices, self._actions.T, self._fallback.T).T
        if self._halts:
            halted = np.zeros(len(batch), np.bool_)
            halted[self._copies] = indices[self._copies] == 0
            return Chosen(batch.copy(), _with_halts(batch, halted), None, halted, halted)
        changed = batch != self._actions
        if changed.ndim > 1:
            changed = changed.reshape(len(batch), -1).any(axis=1)
        return Chosen(batch.copy(), batch, None, changed, None)


class _Lists:
    """Any actions and proposals, padded with absent candidates to the longest."""

    def __init__(self, offerer: Offerer, offers: dict[int, ScoredCandidates]) -> None:
        shape = offerer.env.num_envs, max((len(o.actions) for o in offers.values()), default=1)
        self.utilities = np.full(shape, -np.inf)
        self.scores = np.zeros((*shape, len(offerer.supervisor.names)))
        for copy, offer in offers.items():
            self.utilities[copy, : len(offer.actions)] = offer.utilities
            self.scores[copy, : len(offer.actions)] = offer.scores
            offerer.idle = offer.first_choice
        self._offerer, self._offers = offerer, offers

    def failures(self, row: int) -> list[str]:
        return self._offers[row].failures

    def chosen(self, indices: Indices) -> Chosen:
        env = self._offerer.env
        each, overridden = [self._offerer.idle] * env.num_envs, np.zeros(env.num_envs, np.bool_)
        halted = np.zeros_like(overridden)
        for copy, offer in self._offers.items():
            each[copy] = offer.actions[indices[copy]]
            overridden[copy] = not same_action(each[copy], offer.first_choice)
            if each[copy] is HALT:
                each[copy], halted[copy] = self._offerer.filler, True
        batch: Any = create_empty_array(env.single_action_space, env.num_envs)
        batch = concatenate(env.single_action_space, each, batch)
        if not halted.any():
            return Chosen(batch, pack(each), each, overridden, None)
        return Chosen(batch, _with_halts(pack(each), halted), each, overridden, halted)


def _with_halts(actions: Any, halted: NDArray[np.bool_]) -> Any:
    """Packed actions, marked in place with HALT, or among numbers with what it converts to."""
    if isinstance(actions, dict):
        return {key: _with_halts(part, halted) for key, part in actions.items()}
    if actions.dtype == object:
        actions[halted] = HALT
    else:
        actions[halted] = np.array(float(HALT) if actions.dtype.kind == "f" else int(HALT))
    return actions
