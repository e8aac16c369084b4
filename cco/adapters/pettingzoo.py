"""A budget for the agents of a PettingZoo parallel environment. Needs the extra `pettingzoo`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from cco._batching import is_batched
from cco._checks import Indices, number, quote
from cco._control.budget import AnyBudget
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._control.decision import CAUSES, Decision
from cco._control.rules import Penalty, Rule
from cco._extras import require
from cco._gym.actions import HALT
from cco._gym.supervisor import (
    ChosenAction,
    OnHarmfulBaseline,
    Supervisor,
    check_kind,
    controller_for,
    step_report,
)
from cco._gym.vector import check_room, in_turn
from cco._panel import Overseer
from cco._spaces import snapshot
from cco._transition import Transition, Violation

require("pettingzoo", "pettingzoo")

from pettingzoo import ParallelEnv  # type: ignore[import-untyped]
from pettingzoo.utils import BaseParallelWrapper  # type: ignore[import-untyped]

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["ParallelOversight"]

ByAgent = dict[Any, Any]
Step = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]

_DID_NOT_ACT = "This agent did not act in this step."
_ANOTHER_HALTED = "Another agent was halted, which ends the episode for all."
_SUMMED = ("steps", "violations", "pending", "limit", "baseline_violations", "forgiven", "refused")


class ParallelOversight(BaseParallelWrapper[Any, Any, Any]):  # type: ignore[misc]
    """`Oversight` for a PettingZoo parallel environment, with one budget for all its agents.

    The budget counts each agent's steps, or each agent's episodes. Agents may join and leave, and
    an absent agent earns no budget. Each agent's `info` gets the keys of `Oversight.step`.

    `baseline`, `violation` and `overseers` see one agent at a time, and `Transition.copy` is that
    agent's place in `possible_agents`. Each can also be a dict with an entry for every agent. Under
    a shared budget, all agents need the same number of overseers. The arguments that are not
    listed here are those of `Oversight`.

    The environment needs an action from every agent, so halting one ends the episode for all. No
    action of that step runs, and every agent gets `halt_reward`. Only the agents that were refused
    pay `override_penalty`.

    Args:
        env: It must list its `possible_agents`. The budget is sized for that many, as
            `VectorOversight` sizes it for copies.
        budget: A `Budget`, a `CostBudget` or a rate. With a `group_rate`, each agent is a group,
            and so has a limit of its own as well.
        per_agent: Give each agent the budget for itself, so that none can spend another's. The
            wrapper then has no single `controller`.

    Examples:
        >>> env = ParallelOversight(game, 0.05, baseline=0, violation=lambda t: t.reward < 0)
    """

    def __init__(
        self,
        env: ParallelEnv[Any, Any, Any],
        budget: AnyBudget | float | None = None,
        *,
        per_agent: bool = False,
        baseline: Any = HALT,
        violation: Violation | Mapping[Any, Violation] = "cost",
        overseers: Iterable[Overseer] | Mapping[Any, Iterable[Overseer]] = (),
        controller: Controller | None = None,
        rule: Rule | None = None,
        penalty: Penalty | None = None,
        substitute: bool = False,
        override_penalty: float = 0.0,
        halt_reward: float = 0.0,
        halt_terminates: bool = False,
        on_harmful_baseline: OnHarmfulBaseline = "raise",
    ) -> None:
        check_kind(env, ParallelEnv)
        if not (names := list(getattr(env, "possible_agents", ()))):
            raise ValueError(f"{env} must list its possible_agents, which the budget is sized for")
        if per_agent and controller is not None:
            raise ValueError("controller= is one shared budget: with per_agent, give budget=")
        super().__init__(env)
        self._names, self._places = names, {name: place for place, name in enumerate(names)}
        self._halt_reward = number("halt_reward", halt_reward)
        self._halt_terminates = bool(halt_terminates)

        baselines = _each("baseline", baseline, names)
        violations = _each("violation", violation, names)
        if isinstance(overseers, Iterable) and not isinstance(overseers, Mapping | str):
            overseers = list(overseers)  # a generator would serve only the first agent
        panels = _each("overseers", overseers, names)
        halt = HALT if any(one is HALT for one in baselines) else None
        sharing, self._controllers = 1 if per_agent else len(names), []
        for _ in range(len(names) // sharing):
            own = controller_for(budget, controller, rule, penalty, halt, sharing)
            check_room(own, sharing, is_given=controller is not None)
            self._controllers.append(own)
        if not per_agent:
            self.controller = self._controllers[0]
        self._supervisors = [
            Supervisor(
                env.action_space(name),
                self._controllers[place // sharing],
                baselines[place],
                violations[place],
                panels[place],
                substitute,
                override_penalty,
                on_harmful_baseline,
                copies=1 if place else len(names),  # the first keeps the history of all
                group=name if isinstance(name, str) else place,
            )
            for place, name in enumerate(names)
        ]
        if any(one.offers_in_batches or is_batched(one.violation) for one in self._supervisors):
            raise ValueError("a batched function needs VectorOversight: agents are seen one by one")
        self._seen: dict[Any, tuple[Any, dict[str, Any]]] = {}  # the last observation and info
        self._halted = False

    @property
    def agents(self) -> list[Any]:
        """The agents that are to act. After a halt there are none."""
        return [] if self._halted else self.env.agents

    def certificate(self, agent: Any = None) -> Certificate:
        """The certificate of all agents together, or of `agent`'s own budget if it has one."""
        if agent is not None:
            return self._supervisors[self._place(agent)].client.certificate()
        each = [controller.certificate() for controller in self._controllers]
        if len(each) == 1:
            return each[0]
        sums: dict[str, Any] = {name: sum(getattr(c, name) for c in each) for name in _SUMMED}
        named = zip(self._names, each, strict=True)
        return replace(
            each[0],
            **sums,
            holds=all(one.holds for one in each),
            guaranteed=all(one.guaranteed for one in each),
            caveats=tuple(f"{name}: {caveat}" for name, one in named for caveat in one.caveats),
        )

    def history(self) -> "pd.DataFrame":
        """As `Oversight.history`, with a row for each agent's step, and a column `agent`.

        `counted`, `violations` and `limit` are those of `certificate()` after all have stepped.
        """
        import pandas as pd  # it takes a while to import

        table = self._supervisors[0].history.table(
            self._controllers[0].budget.rate, self.certificate()
        )
        places = table["copy"].to_numpy(np.int64, na_value=-1)  # a merged row has none
        names = pd.Index(self._names, dtype=object, tupleize_cols=False)
        table["agent"] = pd.Categorical.from_codes(places, names)
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controllers, the history and what the overseers have learned to one file."""
        from cco._gym import saving  # pydantic takes a while to import

        saving.save(self._supervisors, path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume, in new episodes, from a file that a wrapper with the same settings saved."""
        from cco._gym import saving

        saving.load(self._supervisors, path)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start an episode. The budget carries on."""
        self._end_episodes()
        observations, infos = self.env.reset(seed=seed, options=options)
        self._remember(observations, infos)
        self._halted = False
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> Step:
        """Run each agent's action, or the best of its `Proposal`, or its baseline."""
        places, supervisors = self._acting(actions), self._supervisors
        offers = {
            place: supervisors[place].offer(*self._seen[name], actions[name])
            for place, name in zip(places.tolist(), self.agents, strict=True)
        }
        decided: dict[int, ChosenAction] = {}
        try:
            for place in in_turn(places, supervisors[0]).tolist():
                decided[place] = supervisors[place].decide(offers[place])
            chosen = {place: decided[place] for place in offers}
            refused = [place for place, one in chosen.items() if one.overridden]
            halts = any(one.action is HALT for one in chosen.values())
            observations, rewards, *ends, infos = self._halt(chosen) if halts else self._run(chosen)
        except BaseException as error:
            for supervisor in supervisors:
                supervisor.client.abandon(error)
            self._record(decided)
            raise
        self._record(chosen)
        if penalty := supervisors[0].override_penalty:
            names = (self._names[place] for place in refused)
            rewards = rewards | {name: rewards.get(name, 0.0) - penalty for name in names}
        return observations, rewards, ends[0], ends[1], self._annotated(infos, chosen)

    def close(self) -> None:
        """Close the environment, and end the episodes that were running."""
        self._end_episodes()
        self.env.close()

    def _place(self, agent: Any) -> int:
        if agent not in self._places:
            raise ValueError(f"{quote(agent)} is not among possible_agents, {quote(self._names)}")
        return self._places[agent]

    def _acting(self, actions: Mapping[Any, Any]) -> Indices:
        """The places of the live agents. An action for one that has left is dropped."""
        if not (self._seen and self.agents):
            raise gym.error.ResetNeeded(
                "call reset() before the first step(), and once no agents are left"
            )
        if not isinstance(actions, Mapping):
            raise ValueError(f"step takes a dict of actions by agent, got {quote(actions)}")
        for known, what in ((actions, "action"), (self._seen, "observation")):
            if missing := [name for name in self.agents if name not in known]:
                raise ValueError(f"there is no {what} for the live agents {quote(missing)}")
        return np.array([self._place(name) for name in self.agents])

    def _run(self, chosen: dict[int, ChosenAction]) -> Step:
        before = self._seen
        actions = {self._names[place]: snapshot(one.action) for place, one in chosen.items()}
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._remember(observations, infos)
        failures, live = [], set(self.env.agents)
        for place, one in chosen.items():
            name, supervisor = self._names[place], self._supervisors[place]
            after, info = self._seen.get(name) or (before[name][0], dict(infos.get(name, {})))
            cut = bool(truncated.get(name))
            ends = bool(terminated.get(name)) or not (cut or name in live), cut
            reward = float(rewards.get(name, 0.0))
            try:
                supervisor.settle(
                    one, Transition(before[name][0], one.action, reward, after, *ends, info, place)
                )
            except Exception as error:  # the others' losses can still be had
                supervisor.client.abandon(error)
                failures.append(error)
        if failures:
            raise failures[0]
        return observations, rewards, terminated, truncated, infos

    def _halt(self, chosen: dict[int, ChosenAction]) -> Step:
        self._halted = True
        cause = next(one.decision.cause for one in chosen.values() if one.action is HALT)
        for place, one in chosen.items():
            if one.action is not HALT:  # it is held back too, for the same cause
                ticket, made = one.step.made, one.decision
                ticket.entries["cause"] = CAUSES.index(cause)
                ticket.features = None  # nothing ran, so there is nothing to learn
                one.decision = Decision(ticket, 0, made.weight, made.penalties, 0.0, cause)
                one.action, one.overridden, one.reason = HALT, True, _ANOTHER_HALTED
            one.step.loss = one.step.reward = 0.0
            one.step.overridden = one.step.ended = True
            self._supervisors[place].client.settle()
        names = [self._names[place] for place in chosen]
        return (
            {name: snapshot(self._seen[name][0]) for name in names},
            dict.fromkeys(names, self._halt_reward),
            dict.fromkeys(names, self._halt_terminates),
            dict.fromkeys(names, not self._halt_terminates),
            {name: {} for name in names},
        )

    def _remember(self, observations: ByAgent, infos: ByAgent) -> None:
        self._seen = {
            name: (snapshot(observation), dict(infos.get(name, {})))
            for name, observation in observations.items()
            if name in self._places
        }

    def _record(self, chosen: dict[int, ChosenAction]) -> None:
        names = ("loss", "reward", "weight", "risk", "cause", "overridden", "ended")
        rows = np.zeros((len(self._names), len(names)))
        for place, one in chosen.items():
            verdict = one.decision.weight, one.decision.risk, CAUSES.index(one.decision.cause)
            rows[place] = one.step.loss, one.step.reward, *verdict, one.overridden, one.step.ended
        budgets = (one.client.totals() for one in self._supervisors[: len(self._controllers)])
        counted, violations, limit = map(sum, zip(*budgets, strict=True))
        columns = dict(zip(names, rows.T, strict=True))
        columns["loss"] = self._supervisors[0].charged(columns["loss"])
        self._supervisors[0].history.extend(
            np.fromiter(chosen, int), (counted, violations, limit), halted=self._halted, **columns
        )

    def _annotated(self, infos: ByAgent, chosen: dict[int, ChosenAction]) -> ByAgent:
        annotated = dict(infos)
        for name, place in self._places.items():
            if one := chosen.get(place):
                made = one.decision
                verdict = made.weight, made.cause, one.reason, made.index == 0, made.risk
                ours = step_report(
                    one.action, one.concerns, one.step.loss, one.overridden, *verdict
                )
            elif name in infos:
                concerns = np.full(len(self._supervisors[place].names), np.nan)
                ours = step_report(None, concerns, 0.0, reason=_DID_NOT_ACT)
            else:
                continue
            annotated[name] = {"cost": ours["oversight"]["loss"], **infos.get(name, {}), **ours}
        return annotated

    def _end_episodes(self) -> None:
        for supervisor in self._supervisors:
            supervisor.end_episodes(list(range(supervisor.copies)))


def _each(argument: str, value: Any, agents: list[Any]) -> list[Any]:
    """A value for each agent. A dict that names no agent is one value: a Dict space's action."""
    if not (isinstance(value, Mapping) and any(agent in value for agent in agents)):
        return [value] * len(agents)
    if value.keys() != set(agents):
        raise ValueError(
            f"{argument} must have an entry for each of {quote(agents)}, got {quote(list(value))}"
        )
    return [value[agent] for agent in agents]
