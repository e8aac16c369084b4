"""One violation budget shared by all the copies of a vector environment."""

import math
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from cco._checks import Floats, Indices, number, quote
from cco._control.budget import AnyBudget
from cco._control.certificate import Certificate
from cco._control.client import OpenStep
from cco._control.controller import Controller
from cco._control.decision import CAUSES, REASONS, Batch
from cco._control.kernels import UNSCORED
from cco._control.ledgers import Totals
from cco._control.rules import Penalty, Rule
from cco._gym.actions import HALT
from cco._gym.supervisor import (
    OnHarmfulBaseline,
    Supervisor,
    check_kind,
    controller_for,
    step_report,
)
from cco._gym.vector_halts import Ending, Halts, SeparateCopies
from cco._gym.vector_infos import Info, keep_fractions, masked, with_costs
from cco._gym.vector_offers import Chosen, Offerer, Offers
from cco._gym.vector_outcome import VectorOutcome
from cco._jit import kernel
from cco._panel import Overseer
from cco._spaces import snapshot
from cco._transition import Violation, unpack_step

if TYPE_CHECKING:
    import pandas as pd

_CAUSES = np.fromiter(CAUSES, object)
_REASONS = np.array([*(REASONS[cause] for cause in CAUSES), ""], object)
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class VectorOversight(VectorWrapper[Any, Any, Any, Any, Any]):
    """`Oversight` for a Gymnasium vector environment, with one budget that all copies share.

    It takes the arguments of `Oversight`. `violation`, the overseers and a baseline function see
    one copy at a time, unless they are `batched`. All N copies act before any is labelled, so a
    `Budget` defaults to `pending` = N − 1 and `burst` = max(20, 6·rate·N). The copies take turns
    at being served first.

    A step that only resets a copy neither earns budget nor is charged, and is masked out of the
    wrapper's `info` keys. In the autoreset mode `SAME_STEP`, an episode's last step is judged on
    `final_obs` and `final_info`, and the wrapper's keys are in `final_info` too. An `info` array
    is widened to fit every copy's value, so that costs of 0 and 0.7 do not become two zeros.

    Halting needs a `SyncVectorEnv` or an `AsyncVectorEnv`. A halted copy runs nothing, is marked
    in `info["halted"]`, and is reset like any other copy whose episode has ended. Of a copy's own
    wrappers, only `RecordEpisodeStatistics` and Stable-Baselines3's `Monitor` see the halt. If one
    overseen vector environment wraps another, only the inner one can halt. To duplicate a copy,
    use `copy.deepcopy`, since a shallow copy would step the original.

    Examples:
        >>> envs = VectorOversight(
        ...     gym.make_vec("Taxi-v4", 4), 0.05, baseline=0, violation=lambda t: t.reward == -10
        ... )
        >>> envs.controller.budget.pending
        3
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        budget: AnyBudget | float | None = None,
        *,
        baseline: Any = HALT,
        violation: Violation = "cost",
        overseers: Iterable[Overseer] = (),
        controller: Controller | None = None,
        rule: Rule | None = None,
        penalty: Penalty | None = None,
        substitute: bool = False,
        override_penalty: float = 0.0,
        halt_reward: float = 0.0,
        halt_terminates: bool = False,
        on_harmful_baseline: OnHarmfulBaseline = "raise",
    ) -> None:
        check_kind(env, VectorEnv)
        super().__init__(env)
        ending = Ending(number("halt_reward", halt_reward), bool(halt_terminates))
        if "autoreset_mode" not in env.metadata:
            raise ValueError(
                f"{env} has no metadata['autoreset_mode'], so real steps cannot be told from resets"
            )
        self._mode = AutoresetMode(env.metadata["autoreset_mode"])
        may_halt = baseline is HALT or on_harmful_baseline == "halt"
        if may_halt and _is_overseen(env):
            raise ValueError(
                "this environment is already overseen, and the inner wrapper would take a halt for "
                "an action. Only the innermost can HALT: give this one an action or a fallback "
                "policy as its baseline, or use one wrapper whose violation covers both harms."
            )
        self._halts = Halts(env, ending) if may_halt else None
        self._supervisor = Supervisor(
            env.single_action_space,
            controller_for(budget, controller, rule, penalty, baseline, self.num_envs),
            baseline,
            violation,
            overseers,
            substitute,
            override_penalty,
            on_harmful_baseline,
            self.num_envs,
        )
        check_room(self.controller, self.num_envs, is_given=controller is not None)
        keep_fractions(env.unwrapped)
        self._offerer = Offerer(env, self._supervisor)
        self._observations: Any = None
        self._infos: list[Info] = []  # for each copy, the vector info that last spoke of it
        self._nobody = np.zeros(self.num_envs, np.bool_)  # never written to
        self._ended = self._nobody  # and not yet reset

    @property
    def controller(self) -> Controller:
        """The controller that keeps the budget."""
        return self._supervisor.controller

    def certificate(self) -> Certificate:
        """Whether the budget has held so far, and whether it was guaranteed to."""
        return self.controller.certificate()

    def history(self) -> "pd.DataFrame":
        """As `Oversight.history`, with a row for each copy that stepped or was halted.

        The rows of one vector step all have the totals from after it.
        """
        return self._supervisor.table()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller, the history and what the overseers have learned to one file."""
        self._supervisor.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume, in new episodes, from a file that a wrapper with the same settings saved."""
        self._supervisor.load(path)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset every copy, or those in `options["reset_mask"]`. The budget carries on."""
        obeys_masks = self._mode is AutoresetMode.DISABLED or isinstance(
            self.unwrapped, SyncVectorEnv | AsyncVectorEnv
        )
        if "reset_mask" in (options or {}) and not obeys_masks:
            raise ValueError(f"{self.unwrapped} may ignore reset_mask: reset all its copies")
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, np.bool_)))
        if mask.shape != (self.num_envs,) or mask.dtype != np.bool_:
            raise ValueError(f"reset_mask must be {self.num_envs} truth values, got {quote(mask)}")
        copies = np.flatnonzero(mask).tolist()
        # First, or after an interrupt a real step could pass for one that only resets.
        self._supervisor.end_episodes(copies)
        if not _forgets_resets(self.unwrapped):
            self._ended = self._ended & ~mask
        if self._halts:
            self._halts.attach()
        # Gymnasium removes the mask from the options that it is given.
        observations, infos = self.env.reset(seed=seed, options=options and dict(options))
        self._observations = snapshot(observations)
        self._infos = self._infos or [{} for _ in range(self.num_envs)]
        for copy in copies:
            self._infos[copy] = dict(infos)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """Run, in each copy, its action, the best candidate of its `Proposal`, or the baseline.

        Args:
            actions: A batch of actions, or a list with an action or a `Proposal` for each copy.
        """
        self._check_ready()
        supervisor, active = self._supervisor, ~self._ended
        copies = decided = active.nonzero()[0]
        offers = self._offerer.offers(decided, self._observations, self._infos, actions)
        halted, rewards = self._nobody, np.nan  # for the history, should the step fail
        try:
            order = in_turn(decided, supervisor)
            step = supervisor.client.decide_rows(offers.utilities, offers.scores, order)
            batch, losses = step.made, step.loss
            chosen = offers.chosen(batch.indices)
            step.overridden = chosen.overridden & active
            halted = self._nobody if chosen.halted is None else chosen.halted
            if self._halts:
                losses[halted] = 0.0
                (copies,) = (active & ~halted).nonzero()
                self._halts.prepare(halted)
            # If this step's result is lost, the next is overseen in every copy, to be safe.
            self._ended = self._nobody
            observations, rewards, terminated, truncated, infos, costs = unpack_step(
                self.env.step(chosen.batch)
            )
            step.ended = ended = np.logical_or(terminated, truncated)
            before, self._observations = self._observations, snapshot(observations)
            self._infos = [dict(infos)] * self.num_envs
            self._ended = ended & (self._mode is not AutoresetMode.SAME_STEP)
            already_reset = (ended ^ self._ended).nonzero()[0]
            result = rewards, self._observations, terminated, truncated, infos, costs
            outcome = VectorOutcome(
                self.env, copies, before, chosen, *result, already_reset, supervisor.counts_cost
            )
            if self._halts:
                self._halts.confirm(halted, ended, losses)
            outcome.measure(supervisor.violation, losses)
            totals = supervisor.client.settle()
            self._record(decided, step, totals, losses, rewards, halted)
            self._teach(outcome, losses)
        except BaseException as error:
            if isinstance(failed := supervisor.client.abandon(error), OpenStep):
                totals, charged = supervisor.client.totals(), supervisor.charged(failed.loss)
                self._record(failed.made.decided(), failed, totals, charged, rewards, halted)
            raise
        report = _report(active, offers, batch, chosen, losses)
        if self._halts:
            report["halted"] = halted.copy()
        infos = self._with_report(infos, report, costs, active)
        if supervisor.override_penalty:
            rewards = rewards - supervisor.override_penalty * report["overridden"]
        return observations, rewards, terminated, truncated, infos

    def close(self, **kwargs: Any) -> None:
        """Close the environments, and end the episodes that were running."""
        self._supervisor.end_episodes(list(range(self.num_envs)))
        super().close(**kwargs)

    def _check_ready(self) -> None:
        if not self._infos:
            raise gym.error.ResetNeeded("call reset() before step()")
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            raise gym.error.ResetNeeded(
                f"copies {np.flatnonzero(self._ended).tolist()} have ended: reset them with "
                "options={'reset_mask': ...} before step()"
            )

    def _record(
        self,
        decided: Indices,
        step: OpenStep,
        totals: Totals,
        losses: Floats,
        rewards: Any,
        halted: Any,
    ) -> None:
        """Add a settled step to the history."""
        batch = step.made
        self._supervisor.history.extend(
            decided,
            totals,
            loss=losses,
            reward=np.where(halted, 0.0, rewards) if self._halts else rewards,
            weight=batch.weights,
            risk=batch.risks,
            cause=batch.causes,
            overridden=step.overridden,
            halted=halted,
            ended=step.ended,
        )

    def _teach(self, outcome: VectorOutcome, losses: Floats) -> None:
        supervisor = self._supervisor
        if self._halts:  # only then is an idle overseer judged by the violations
            supervisor.idle_overseers.violations += int(np.count_nonzero(losses))
        if supervisor.panel.learns:
            for transition in outcome.transitions:
                supervisor.teach(transition, float(losses[transition.copy]))

    def _with_report(
        self, infos: Info, report: Info, costs: Any, active: NDArray[np.bool_]
    ) -> Info:
        if costs is not None:
            infos = with_costs(infos, costs, active)
        if self._mode is AutoresetMode.SAME_STEP and "final_info" in infos:
            # That is where a wrapper inside each copy would have left an episode's last step.
            final = infos["final_info"]
            if costs is not None:
                final = with_costs(final, costs, infos["_final_info"])
            infos = with_costs(infos, *self._own_costs(final))
            infos["final_info"] = _annotated(final, report, infos["_final_info"])
        return _annotated(infos, report, active)

    def _own_costs(self, infos: Info) -> tuple[Any, NDArray[np.bool_]]:
        nobody = self._nobody
        if np.shape(infos.get("cost", 0)) != nobody.shape:
            return nobody, nobody
        return infos["cost"], infos.get("_cost", ~nobody)


def check_room(controller: Controller, copies: int, is_given: bool) -> None:
    """Whether the budget suits this many actions, which all run before any is labelled."""
    expire_after = controller.budget.expire_after
    if expire_after is not None and expire_after < copies:
        raise ValueError(
            f"expire_after={expire_after} would expire tickets before their step has run: "
            f"with {copies} actions at once it must be at least that"
        )
    if is_given and (controller.budget.pending or 0) < copies - 1:
        warnings.warn(
            f"{copies} actions run before any is labelled, so give the controller "
            f"Budget(pending={copies - 1}) or more, or many will be held back",
            stacklevel=3,
        )


def in_turn(copies: Indices, supervisor: Supervisor) -> Indices:
    """The order in which to serve these copies at the supervisor's next step."""
    # Moving on by one copy a step could fall in time with the ledger, which reopens at
    # regular intervals, and favour the same copies for ever. The golden ratio cannot.
    first = int(supervisor.turn * _GOLDEN_RATIO % 1 * len(copies))
    supervisor.turn += 1
    return np.concatenate((copies[first:], copies[:first]))


def _is_overseen(env: VectorEnv[Any, Any, Any]) -> bool:
    while isinstance(env, VectorWrapper):
        if isinstance(env, VectorOversight):
            return True
        env = env.env
    return isinstance(env, SeparateCopies) and env.is_overseen


def _forgets_resets(env: VectorEnv[Any, Any, Any]) -> bool:
    """Whether a copy that had ended resets again at the step after `reset`.

    In this release of Gymnasium, a worker clears its flag for that only if it shares memory.
    """
    return (
        gym.__version__ == "1.4.0"
        and isinstance(env, AsyncVectorEnv)
        and env.autoreset_mode is AutoresetMode.NEXT_STEP
        and not env.shared_memory
    )


def _report(
    active: NDArray[np.bool_], offers: Offers, batch: Batch, chosen: Chosen, losses: Floats
) -> Info:
    """Our keys of `info`, with a row for every copy."""
    on_baseline, reasons = batch.indices == 0, _REASONS.take(np.where(active, batch.causes, -1))
    for copy in (batch.causes == UNSCORED).nonzero()[0].tolist():
        reasons[copy] = " ".join([reasons[copy], *offers.failures(copy)])
    verdicts = batch.weights, _CAUSES.take(batch.causes), reasons, on_baseline & active, batch.risks
    concerns = _concerns(offers.scores, batch.indices)
    return step_report(chosen.reported, concerns, losses, chosen.overridden & active, *verdicts)


@kernel
def _concerns(scores: Floats, indices: Indices) -> Floats:
    concerns = np.empty((len(scores), scores.shape[2]))
    for copy, index in enumerate(indices):
        for i in range(scores.shape[2]):
            concerns[copy, i] = scores[copy, index, i] - scores[copy, 0, i] if index else np.nan
    return concerns


def _annotated(infos: Info, report: Info, mask: NDArray[np.bool_]) -> Info:
    """`infos` with our keys, which are there even when no copy is in `mask`."""
    return with_costs(infos, report["oversight"]["loss"], mask) | masked(report, mask)
