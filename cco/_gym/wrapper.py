"""A violation budget around one Gymnasium environment."""

import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from cco._batching import is_batched
from cco._checks import float_array, number
from cco._control.budget import AnyBudget
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._control.decision import CAUSES, SingleStep
from cco._control.rules import Penalty, Rule
from cco._gym.actions import HALT, Proposal
from cco._gym.masks import own_mask
from cco._gym.supervisor import (
    ChosenAction,
    OnHarmfulBaseline,
    ScoredCandidates,
    Supervisor,
    check_kind,
    controller_for,
    step_report,
)
from cco._panel import Overseer
from cco._simulators import layers
from cco._spaces import snapshot
from cco._transition import Transition, Violation, unpack_step

if TYPE_CHECKING:
    import pandas as pd

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
StepWithCost = tuple[Any, Any, Any, Any, dict[str, Any], Any]  # the cost is None if there is none

_ONLY_RESET = "This step only reset the environment, so no action ran."
_RESET_NEEDED = (
    "call reset() before the first step(), and after an episode has ended or been halted. To have "
    "step() do that, put gymnasium.wrappers.Autoreset around this."
)


class Oversight(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Overrides the agent as far as needed to keep violations within a budget.

    Put it outside any wrapper that changes actions. The guarantee assumes a harmless baseline, and
    a `violation` that misses nothing. `reset` never refills the budget.

    Args:
        env: Its `step` returns the usual five values, or six with a cost after the reward. Such a
            cost moves to `info["cost"]`.
        budget: A `Budget`, a `CostBudget` or a rate. A rate counts episodes if the baseline is
            `HALT`, and steps otherwise.
        baseline: What replaces a refused action: an action, a function of the observation, or
            `HALT`, which ends the episode without stepping. One number fills a whole Box. A
            function is called on every step, so that the overseers can compare with its action.
        violation: A function of a `Transition` that returns a loss in [0, 1], or a key of `info`.
            Under a `CostBudget` it gives the step's cost, from 0 up. See `Transition` about NaN.
        overseers: Functions of `(state, action)` that return a score, or of `(state, actions)` that
            return a list. A function whose second parameter has another singular name is tried on
            one action first. Overseers get copies, so they cannot change what runs. An error in
            their `update` or `learn` is logged once, and refuses nothing. The budget holds even
            with no overseer.
        controller: A controller to share with other wrappers in this process. It takes the place
            of `budget`, `rule` and `penalty`.
        rule: How to choose among the candidates. By default `DefaultRule()`.
        penalty: The overseers' weights, and which of them are two-sided.
        substitute: Also offer a Discrete space's other actions. Each is worth half as much over the
            baseline as the agent's own action. Only actions that every mask allows are offered: the
            environment's `action_masks()`, and `action_mask` in `info` or the observation.
        override_penalty: Subtracted from the reward of each overridden step, halts included, so
            that a learner does not come to rely on the baseline.
        halt_reward: The reward of a halt. Where rewards are negative, 0 teaches a learner to
            provoke halts.
        halt_terminates: Report a halt as `terminated` instead of `truncated`.
        on_harmful_baseline: What to do once the baseline is seen to break the budget by itself:
            `"raise"` a `HarmfulBaselineError` from the next step, `"halt"` in its place, or
            `"warn"` and go on.

    Examples:
        >>> taxi = gym.make("Taxi-v4")
        >>> env = Oversight(taxi, 0.05, baseline=0, violation=lambda t: t.reward == -10)
        >>> _ = env.reset(seed=0)
        >>> [env.step(5)[4]["executed_action"] for _ in range(3)]  # three illegal drop-offs
        [5, 0, 0]
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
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
        check_kind(env, gym.Env)
        gym.Wrapper.__init__(self, env)
        self._saved_kwargs = _SharedArguments(
            budget=budget,
            baseline=baseline,
            violation=violation,
            overseers=overseers,
            controller=controller,
            rule=rule,
            penalty=penalty,
            substitute=substitute,
            override_penalty=override_penalty,
            halt_reward=halt_reward,
            halt_terminates=halt_terminates,
            on_harmful_baseline=on_harmful_baseline,
        )
        self._halt_reward = number("halt_reward", halt_reward)
        self._halt_terminates = bool(halt_terminates)
        self._supervisor = Supervisor(
            env.action_space,
            controller_for(budget, controller, rule, penalty, baseline, copies=1),
            baseline,
            violation,
            overseers,
            substitute,
            override_penalty,
            on_harmful_baseline,
            own_mask=partial(own_mask, env),
        )
        if self._supervisor.offers_in_batches or is_batched(violation):
            raise ValueError("a batched function needs VectorOversight: here there is one copy")
        self._observation: Any = None
        self._info: dict[str, Any] | None = None  # None between episodes
        self._autoreset = _autoreset_in(env)
        self._has_begun = False

    @property
    def controller(self) -> Controller:
        """The controller that keeps the budget."""
        return self._supervisor.controller

    @property
    def overseer_names(self) -> list[str]:
        """The overseers' names, in the order of `concerns` and `controller.overseer_weights`."""
        return list(self._supervisor.names)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The spec, marked as nondeterministic because the budget outlasts a seeded reset."""
        spec = super().spec or EnvSpec(
            "Oversight", self._around_a_copy, order_enforce=False, disable_env_checker=True
        )
        return replace(spec, nondeterministic=True)

    def certificate(self) -> Certificate:
        """Whether the budget has held so far, and whether it was guaranteed to."""
        return self.controller.certificate()

    def history(self) -> "pd.DataFrame":
        """A table with a row for each step, including halts and steps that failed.

        | Column | Meaning |
        |---|---|
        | `step` | The number of steps so far, from 1 |
        | `steps` | How many steps the row stands for: 1, unless it is merged |
        | `episode`, `copy` | Each counts from 0. `copy` is for vector environments. |
        | `loss`, `weight`, `risk`, `cause`, `overridden` | As in the `info` of `step` |
        | `reward` | The environment's own reward: 0 for a halt, NaN if the environment failed |
        | `halted`, `ended` | Whether the step was a halt, and whether it ended its episode |
        | `counted`, `violations`, `limit` | The certificate's `steps`, `violations` and `limit` |

        The last three are in the first budget's terms, so they may count episodes or cost. They
        include the steps of any wrapper that shares the controller. The table's `attrs` hold the
        `budget`, and the certificate's `per`, `max_cost`, `holds` and `guaranteed`.

        The latest 1,048,576 steps always have a row each. Older steps are merged into at most
        16,384 rows. A merged row has the sums of `loss` and `reward`, the means of `weight` and
        `risk`, the last `step`, `counted`, `violations` and `limit`, and no `episode`, `copy` or
        `cause`. Once any row is merged, the columns of truth values hold counts.
        """
        return self._supervisor.table()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller, the history and what the overseers have learned to one file.

        The file is replaced atomically, and holds no pickle. An overseer that learns needs
        `state_dict()`, which returns a dict of numpy arrays or PyTorch tensors, and
        `load_state_dict(state)`. The dict may be empty if the overseer can start afresh. A step
        that is running, as when a signal handler saves, is stored as if it had been interrupted.
        """
        self._supervisor.save(path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume, in a new episode, from a file that a wrapper with the same settings saved.

        Wrappers that share a controller each have a file. Load them all, in any order, before
        any of them steps.

        Raises:
            ValueError: The file is damaged, or its budget, audit, rule, penalty, overseers or
                action space differ. Nothing is changed.
        """
        self._supervisor.load(path)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. The budget carries on."""
        # First, or after an interrupt the new episode could pass for the one already charged.
        self._supervisor.end_episodes([0])
        observation, info = self.env.reset(seed=seed, options=options)
        self._observation, self._info, self._has_begun = snapshot(observation), dict(info), True
        return observation, info

    def step(self, action: Any) -> Step:
        """Run the action, the best candidate of a `Proposal`, or the baseline.

        It returns Gymnasium's five values, and adds these keys to `info`:

        - `executed_action`: what ran. After a halt it is `HALT`.
        - `overridden`: whether that differs from the agent's first choice.
        - `cost`: the loss, unless the environment reports a cost of its own.
        - `oversight`: a dict of the `loss`; the `weight`, `risk`, `cause` and `reason` of the
          `Decision`; `by_baseline`, which says whether the baseline ran; and `concerns`, which
          has each overseer's score for what ran less its score for the baseline, or NaN if the
          baseline ran.

        If `violation` or the environment fails, or Ctrl-C interrupts the step, the action is
        charged the largest loss and the error is raised. An interrupted baseline is charged and
        also forgiven, so that it does not void the guarantee.

        Raises:
            ValueError: The action is outside the action space. Nothing is charged. A Box's bounds,
                and a Text's length and characters, are left to the environment.
            gymnasium.error.ResetNeeded: The episode has ended or was halted. With Gymnasium's
                `Autoreset`, the step resets instead, and neither earns budget nor is charged.
            HarmfulBaselineError: The baseline breaks the budget by itself.
        """
        if self._info is None or (self._autoreset and self._autoreset.autoreset):
            return self._only_reset(action)
        return self._step(self._supervisor.offer(self._observation, self._info, action))

    def close(self) -> None:
        """Close the environment, and end the episode that was running."""
        self._supervisor.end_episodes([0])
        super().close()

    def _offer(self, action: Any) -> ScoredCandidates:
        """With `_carry_out`, a step in two halves, between which an attack can edit the offer."""
        if self._info is None:
            raise gym.error.ResetNeeded(_RESET_NEEDED)
        offer = self._supervisor.offer(self._observation, self._info, action)
        return replace(offer, utilities=offer.utilities.copy())

    def _carry_out(self, offer: ScoredCandidates) -> Step:
        utilities = float_array("utilities", offer.utilities)
        return self._step(
            replace(offer, utilities=utilities, scores=float_array("scores", offer.scores))
        )

    def _step(self, offer: ScoredCandidates) -> Step:
        supervisor = self._supervisor
        try:
            chosen = supervisor.decide(offer)
            observation, reward, terminated, truncated, info, cost = (
                self._halt(chosen) if chosen.action is HALT else self._run(chosen)
            )
        except BaseException as error:
            self._abandon(error)
            raise
        step = chosen.step
        if chosen.overridden and supervisor.override_penalty:
            reward = float(reward) - supervisor.override_penalty
        cost = step.loss if cost is None else float(np.asarray(cost).item())
        report = step_report(
            chosen.action,
            chosen.concerns,
            step.loss,
            chosen.overridden,
            step.weight,
            CAUSES[step.cause],
            chosen.reason,
            step.index == 0,
            step.risk,
        )
        return observation, reward, terminated, truncated, {"cost": cost, **info, **report}

    def _only_reset(self, action: Any) -> Step:
        """What `Autoreset` would do. Stepping it could let a wrapper in between repeat `action`."""
        if not (self._autoreset and self._has_begun):
            raise gym.error.ResetNeeded(_RESET_NEEDED)
        observation, info = self.reset()
        ignored = action.first_choice if isinstance(action, Proposal) else action
        concerns = np.full(len(self._supervisor.names), np.nan)
        report = step_report(ignored, concerns, 0.0, reason=_ONLY_RESET)
        return observation, 0.0, False, False, {"cost": 0.0, **info, **report}

    def _halt(self, chosen: ChosenAction) -> StepWithCost:
        self._info, chosen.step.reward = None, 0.0
        self._supervisor.history.append(chosen.step, 0.0, self._supervisor.client.settle())
        ends = self._halt_terminates, not self._halt_terminates
        return snapshot(self._observation), self._halt_reward, *ends, {}, None

    def _run(self, chosen: ChosenAction) -> StepWithCost:
        result = unpack_step(self.env.step(snapshot(chosen.action)))
        observation, reward, terminated, truncated, info, cost = result
        transition = Transition(
            self._observation,
            chosen.action,
            float(reward),
            snapshot(observation),
            bool(terminated),
            bool(truncated),
            dict(info) if cost is None else {**info, "cost": cost},
        )
        self._observation = transition.next_observation
        self._info = None if terminated or truncated else transition.info
        self._supervisor.settle(chosen, transition, record=True)
        return result

    def _abandon(self, error: BaseException) -> None:
        """Charge and record the step that `error` stopped."""
        client = self._supervisor.client
        if isinstance(step := client.abandon(error), SingleStep) and step.is_decided:
            charged = float(self._supervisor.charged(step.loss))
            self._supervisor.history.append(step, charged, client.totals())

    def _around_a_copy(self, **options: Any) -> "Oversight":
        """The entry point of an environment that was not made by `gym.make`."""
        env = deepcopy(self.env)
        env.unwrapped.render_mode = options.get("render_mode", env.render_mode)
        return Oversight(env, **self._saved_kwargs)


def _autoreset_in(env: gym.Env[Any, Any]) -> gym.wrappers.Autoreset[Any, Any] | None:
    return next((one for one in layers(env) if isinstance(one, gym.wrappers.Autoreset)), None)


class _SharedArguments(dict[str, Any]):
    """Outer wrappers deep-copy a spec, which must not duplicate a shared controller."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "_SharedArguments":
        return _SharedArguments(self)
