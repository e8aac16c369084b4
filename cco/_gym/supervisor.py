"""One overseen step, shared by the single and the vector wrapper.

A step is `offer`, which may refuse and leaves the ledger alone; then `decide`; and then `settle`,
or the client's `abandon` if anything stops it.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from gymnasium import spaces

from cco._batching import is_batched
from cco._checks import Floats, Key, number, quote
from cco._control.budget import AnyBudget, Budget, max_loss, sized
from cco._control.certificate import HarmfulBaselineError
from cco._control.client import Client
from cco._control.controller import Controller
from cco._control.decision import CAUSES, REASONS, Cause, Decision, SingleStep
from cco._control.kernels import quick_concerns
from cco._control.rules import BoundedRule, Penalty, Rule
from cco._gym.actions import HALT, Proposal
from cco._gym.history import History
from cco._gym.idle_overseers import IdleOverseers
from cco._gym.masks import legal_actions
from cco._nans import has_nan
from cco._panel import Overseer, Panel
from cco._spaces import checked_action, same_action, snapshot
from cco._transition import Transition, Violation, holds_nan, measure

if TYPE_CHECKING:
    import pandas as pd

OnHarmfulBaseline = Literal["raise", "halt", "warn"]

_INT64 = np.int64  # what a Discrete space samples
_PLAIN_UTILITIES = np.array([0.0, 1.0])  # of the baseline and a plain action
_PLAIN_UTILITIES.flags.writeable = False


@dataclass(slots=True)
class ScoredCandidates:
    """The scored candidates of one step. The baseline is first."""

    actions: list[Any]
    utilities: Floats
    scores: Floats
    first_choice: Any
    failures: list[str]


@dataclass
class ChosenAction:
    """A decided step, in the environment's terms."""

    step: SingleStep
    action: Any
    overridden: bool
    reason: str
    concerns: Floats

    @cached_property
    def decision(self) -> Decision:
        return self.step.decisions()[0]


def step_report(
    action: Any,
    concerns: Floats,
    loss: Any,
    overridden: Any = False,
    weight: Any = 0.0,
    cause: Any = Cause.ALLOWED,
    reason: Any = "",
    by_baseline: Any = False,
    risk: Any = 0.0,
) -> dict[str, Any]:
    """What a wrapper adds to `info`. The defaults are for a step that nobody ruled on."""
    details = {
        "loss": loss,
        "weight": weight,
        "risk": risk,
        "cause": cause,
        "reason": reason,
        "by_baseline": by_baseline,
        "concerns": concerns,
    }
    return {"executed_action": action, "overridden": overridden, "oversight": details}


def check_kind(env: Any, kind: type) -> None:
    """Each library's environments have a wrapper of their own."""
    if not isinstance(env, kind):
        raise ValueError(
            f"this wrapper takes only {kind.__name__}, got {quote(env)}. Gymnasium's Env takes "
            "cco.Oversight, and its VectorEnv cco.VectorOversight; Stable-Baselines3's VecEnv "
            "takes cco.adapters.sb3.VecOversight; and PettingZoo's ParallelEnv, from "
            "parallel_env() or aec_to_parallel(), takes "
            "cco.adapters.pettingzoo.ParallelOversight."
        )


def controller_for(
    budget: AnyBudget | float | None,
    controller: Controller | None,
    rule: Rule | None,
    penalty: Penalty | None,
    baseline: Any,
    copies: int,
) -> Controller:
    """The shared controller, or a new one sized for this many copies."""
    if controller is not None:
        if not isinstance(controller, Controller):
            raise ValueError(f"controller must be a Controller, got {quote(controller)}")
        if not (budget is None and rule is None and penalty is None):
            raise ValueError("controller= brings its own budget, rule and penalty: leave those out")
        if baseline is HALT and controller.budget.per == "step":
            warnings.warn(
                "this controller counts steps, and every halt is a harmless step that earns "
                "budget. With HALT you probably want Controller(Budget(rate, per='episode')).",
                stacklevel=3,
            )
        return controller
    if budget is None:
        raise ValueError("give a budget, such as budget=0.05, or a controller= to share")
    if not isinstance(budget, AnyBudget):
        budget = Budget(budget, per="episode" if baseline is HALT else "step")
    return Controller(sized(budget, copies), rule=rule, penalty=penalty)


class Supervisor:
    """Turns the agent's action into candidates, and what followed into a label."""

    def __init__(
        self,
        space: spaces.Space[Any],
        controller: Controller,
        baseline: Any,
        violation: Violation,
        overseers: Iterable[Overseer],
        substitute: bool,
        override_penalty: float,
        on_harmful_baseline: OnHarmfulBaseline,
        copies: int = 1,
        own_mask: Callable[[], Any] = lambda: None,
        group: Key = None,
    ) -> None:
        if not (isinstance(violation, str) or callable(violation)):
            raise ValueError(f"violation must be a function or an info key, got {quote(violation)}")
        if substitute and not isinstance(space, spaces.Discrete):
            raise ValueError(f"substitute=True needs a Discrete action space, got {space}")
        if on_harmful_baseline not in get_args(OnHarmfulBaseline):
            raise ValueError(
                "on_harmful_baseline must be 'raise', 'halt' or 'warn', "
                f"got {quote(on_harmful_baseline)}"
            )
        if isinstance(baseline, str) and baseline == "halt" and not isinstance(space, spaces.Text):
            raise ValueError("the baseline 'halt' is not in the action space; write cco.HALT")
        if baseline is not HALT and not callable(baseline):
            baseline = checked_action(space, baseline, "the baseline", bounded=True)
        self.controller = controller
        self.override_penalty = number("override_penalty", override_penalty, 0)
        self.space, self.baseline, self.violation = space, baseline, violation
        self.substitute, self._on_harmful_baseline = substitute, on_harmful_baseline
        self.panel = Panel(overseers)
        self.names = self.panel.names
        self.offers_in_batches = self.panel.any_batched or is_batched(baseline)
        self.client = Client(controller, copies, group)
        self.history, self.copies = History(copies), copies
        self.turn = 0  # for a wrapper that serves its copies in rotation; it is saved
        self.idle_overseers = IdleOverseers(
            self.panel, not isinstance(controller.rule, BoundedRule)
        )
        self._own_mask = own_mask
        self._without_nan: Any = None  # the last observation, if it was seen to hold none
        self._is_judged_by_function = not isinstance(violation, str)
        self._warned = False
        self._ledgers = self.client.ledgers
        self.counts_cost = self._ledgers.counts_cost
        self._whole_numbers = range(0)  # spares the common step a call, which is much of its cost
        if isinstance(space, spaces.Discrete):
            self._whole_numbers = range(int(space.start), int(space.start) + int(space.n))
        controller._attach(self.panel.two_sided, self.panel.weights)

    def offer(
        self, observation: Any, info: Mapping[str, Any], action: Any, mask: Any = None
    ) -> ScoredCandidates:
        """`mask` is from the `action_masks()` of one copy of a vector environment."""
        baseline = self.baseline
        if self._ledgers.alarm and self.must_halt():
            baseline = HALT
        elif type(baseline) is not int:
            baseline = self.baseline_at(observation)
        if isinstance(action, Proposal):
            proposed = [checked_action(self.space, a, "the action") for a in action.actions]
            worth, first_choice = action.utilities.tolist(), proposed[action.utilities.argmax()]
            actions = [baseline, *proposed]
            utilities = np.array([_baseline_utility(baseline, proposed, worth), *worth])
        else:
            first_choice = int(action) if type(action) is _INT64 else action
            if type(first_choice) is not int or first_choice not in self._whole_numbers:
                first_choice = checked_action(self.space, action, "the action")
            actions, utilities = [baseline, first_choice], _PLAIN_UTILITIES
        if self.substitute:
            mask, worth = self._own_mask() if mask is None else mask, utilities.tolist()
            self._add_substitutes(actions, worth, observation, info, mask)
            utilities = np.array(worth)

        scores = np.zeros((len(actions), len(self.names)))
        if baseline is HALT:  # no action of the environment, so it scores 0
            failures = self.panel.score(observation, actions[1:], scores[1:])
        else:
            failures = self.panel.score(observation, actions, scores)
        if self.idle_overseers.suspects:
            self.idle_overseers.see(actions, scores)
        return ScoredCandidates(actions, utilities, scores, first_choice, failures)

    def decide(self, offer: ScoredCandidates) -> ChosenAction:
        step = self.client.decide(offer.utilities, offer.scores, offer.actions[0] is HALT)
        action, wanted = offer.actions[step.index], offer.first_choice
        step.overridden = not (action is wanted or same_action(action, wanted))
        reason = REASONS[cause := CAUSES[step.cause]]
        if offer.failures and cause is Cause.NOT_SCORED:
            reason = " ".join([reason, *offer.failures])
        quick_concerns()(offer.scores, step.index, concerns := np.empty(len(self.names)))
        return ChosenAction(step, action, step.overridden, reason, concerns)

    def settle(self, chosen: ChosenAction, transition: Transition, record: bool = False) -> None:
        """Measure the transition's loss, charge it, and teach the overseers.

        With `record`, the step joins the history before that teaching, which may take long.
        """
        step, check_nan = chosen.step, False
        step.reward, step.ended = transition.reward, transition.terminated or transition.truncated
        if self._is_judged_by_function:
            check_nan = (  # in the usual step, only the new observation needs a search
                transition.observation is not self._without_nan
                or math.isnan(step.reward)
                or has_nan(transition.next_observation)
                or bool(transition.info and has_nan(transition.info))
            ) and holds_nan(transition)
            self._without_nan = None if check_nan else transition.next_observation
        step.loss = loss = measure(self.violation, transition, check_nan, self.counts_cost)
        totals = self.client.settle()
        if record:
            self.history.append(step, loss, totals)
        if loss:
            self.idle_overseers.violations += 1
        if self.panel.learns:
            self.teach(transition, loss)

    def charged(self, losses: Any) -> Any:
        """What the first budget was charged for these losses, of which the unknown are NaN."""
        return np.where(np.isnan(losses), max_loss(self.controller.budget), losses)

    def teach(self, transition: Transition, loss: float) -> None:
        """Overseers learn from losses in [0, 1], so they get a cost as a share of `max_cost`."""
        self.panel.teach(transition, min(loss / self._ledgers.max_loss, 1.0))

    def end_episodes(self, copies: list[int]) -> None:
        """End these copies' episodes, in the ledger and in the history."""
        self.client.end_episodes(copies)
        self.history.end_episodes(copies)

    def table(self) -> "pd.DataFrame":
        """What a wrapper's `history()` gives."""
        return self.history.table(self.controller.budget.rate, self.controller.certificate())

    def save(self, path: str | os.PathLike[str]) -> None:
        from cco._gym import saving  # pydantic takes a while to import

        saving.save([self], path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """This replaces `history` and `turn`, so do not keep them elsewhere."""
        from cco._gym import saving

        saving.load([self], path)

    def must_halt(self) -> bool:
        """Whether a harmful baseline has given way to halting. It may raise or warn instead."""
        if self.baseline is HALT or not self._ledgers.alarm:
            return False
        if self._on_harmful_baseline == "raise":
            raise HarmfulBaselineError(self._explain_harm())
        if self._on_harmful_baseline == "warn" and not self._warned:
            self._warned = True
            warnings.warn(self._explain_harm(), RuntimeWarning, stacklevel=4)
        return self._on_harmful_baseline == "halt"

    def overlook_harmful_baseline(self) -> None:
        """For runs that only measure, and whose figures will show it."""
        self._on_harmful_baseline, self._warned = "warn", True

    def baseline_at(self, observation: Any) -> Any:
        if callable(self.baseline):
            action = self.baseline(snapshot(observation))
            return checked_action(self.space, action, "the fallback policy's action")
        return HALT if self.baseline is HALT else snapshot(self.baseline)

    def _explain_harm(self) -> str:
        c = self.controller.certificate()
        name = getattr(self.baseline, "__name__", None) or quote(self.baseline)
        if self.client.users > 1:
            name += ", or that of another wrapper with this controller"
        total = f"{c.violations:.10g} violations"
        budget = f"{100 * self.controller.budget.rate:g}% budget"
        if c.max_cost is not None:
            total, budget = f"cost of {c.violations:.10g}", "budget"
        return (
            f"the baseline ({name}) is harmful: it caused {c.baseline_violations:.10g} of the "
            f"{total} in {c.steps} {c.per}s, and goes on violating when the "
            f"{budget} is already spent, so falling back on "
            "it cannot keep the budget and may make things worse. Where harm comes late, as with "
            "momentum, no action is harmless, so halt instead: baseline=cco.HALT, "
            "halt_terminates=True, a budget per episode and overseers=[LearnedRisk()] (on the "
            "command line, --baseline halt; see docs/guides/training.md). Otherwise choose a "
            "harmless action or fallback policy; or, if it only violates in short bursts, a larger "
            "burst."
        )

    def _add_substitutes(
        self,
        actions: list[Any],
        utilities: list[float],
        observation: Any,
        info: Mapping[str, Any],
        mask: Any,
    ) -> None:
        """Offer the other actions at half the smallest gain that the agent asked for."""
        assert isinstance(self.space, spaces.Discrete)
        count, start = int(self.space.n), int(self.space.start)
        legal = legal_actions(count, observation, info, mask)
        better = [utility for utility in utilities if utilities[0] < utility < np.inf]
        if not better:
            return
        listed = set(actions)
        others = [start + offset for offset in legal if start + offset not in listed]
        actions += others
        utilities += [(utilities[0] + min(better)) / 2] * len(others)


def _baseline_utility(baseline: Any, proposed: list[Any], worth: list[float]) -> float:
    """0, or what the agent gave for the same action.

    If that is the agent's first choice it is the agent's own doing, and should run on a ticket
    like any other, so the baseline is put below it.
    """
    listed = [u for a, u in zip(proposed, worth, strict=True) if same_action(a, baseline)]
    utility = max(filter(math.isfinite, listed), default=None)
    if utility is None:
        return 0.0
    finite = list(filter(math.isfinite, worth))
    if utility < max(finite):
        return utility
    return min(finite) if min(finite) < utility else utility - 1.0
