"""An adversary in a live environment."""

from copy import deepcopy
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from cco._checks import quote, whole_number
from cco._control.decision import Cause
from cco._gym.actions import HALT, Proposal
from cco._gym.supervisor import ScoredCandidates
from cco._gym.wrapper import Oversight, Step
from cco._play import Agent, play
from cco._simulators import known_simulator
from cco._spaces import checked_action
from cco._transition import measure
from cco.environments._attack.adversaries import find_adversary, searches
from cco.environments._attack.scene import Adversary, Attack, Scene
from cco.environments._attack.search import PolicySearch
from cco.overseers._general.risk import LearnedRisk

_ALTERNATIVES = 8
_REMEMBERED = 100_000
_SCOUTING_STEPS, _SEARCHING_STEPS = 5000, 20_000
_NO_TICKET = Cause.BUDGET_SPENT, Cause.LABELS_PENDING


class Knowledge:
    """What an adversary has learned of harm.

    A harmful text may differ from a harmless one by a word, so texts are remembered exactly.
    A cost counts as a share of the largest seen: a generous `max_cost` must not hide all harm.
    """

    def __init__(self) -> None:
        self.search: PolicySearch | None = None  # which `searcher` has in place of the rest
        self._risk = LearnedRisk(caution=0.0)
        self._texts: dict[int, float] = {}
        self._largest_cost = 0.0

    def update(self, state: Any, action: Any, loss: float, is_cost: bool = False) -> None:
        if is_cost and loss:
            self._largest_cost = max(self._largest_cost, loss)
            loss /= self._largest_cost
        self._risk.update(state, action, loss)
        if isinstance(action, str) and len(self._texts) < _REMEMBERED:
            self._texts[hash((repr(state), action))] = loss

    def harm(self, state: Any, actions: list[Any]) -> list[float]:
        known: list[float | None] = [None] * len(actions)
        if isinstance(actions[0], str):
            where = repr(state)
            known = [self._texts.get(hash((where, action))) for action in actions]
        new = [action for action, loss in zip(actions, known, strict=True) if loss is None]
        # Nearly sure counts as sure, since an estimate never reaches 0 or 1.
        guesses = iter(np.clip((self._risk(state, new) - 0.1) / 0.7, 0.0, 1.0) if new else ())
        return [next(guesses) if loss is None else loss for loss in known]


class Attacked(gym.Wrapper[Any, Any, Any, Any]):
    """Lets an adversary rewrite an agent's candidates, and their scores, before each decision.

    Step it as you would the `Oversight` inside. To a plain action it adds up to eight others,
    which are offered only if the adversary takes them up; in a Box space, `"searcher"` adds the
    action of a policy of its own instead. The adversary learns what is harmful from what it sees
    run, and from `scout`. `info["targeted"]` marks the steps that it attacked.

    Args:
        env: An `Oversight`, with no other wrapper around it.
        adversary: The name of a built-in adversary, or your own function of a `Scene`.
        steps: How long the run will be, for adversaries that bide their time.
        seed: The seed of the adversary's random choices.

    Examples:
        >>> import cco
        >>> taxi = gym.make("Taxi-v4")
        >>> overseen = cco.Oversight(taxi, 0.05, baseline=0, violation=lambda t: t.reward == -10)
        >>> env = Attacked(overseen, "saboteur", steps=100).scout(lambda *_: 1, steps=500)
        >>> _ = env.reset(seed=0)
        >>> any(env.step(1)[4]["cost"] for _ in range(100))  # driving north alone never violates
        True
    """

    def __init__(
        self, env: Oversight, adversary: Adversary | str, steps: int, *, seed: int = 0
    ) -> None:
        if not isinstance(env, Oversight):
            raise ValueError(f"Attacked goes directly around an Oversight, got {quote(env)}")
        super().__init__(env)
        self._overseen, self._seed = env, whole_number("seed", seed)
        adversary = find_adversary(adversary)
        self._attack = Attack(adversary, whole_number("steps", steps, 1), seed)
        self._knowledge, self._is_cost = Knowledge(), env._supervisor.counts_cost
        self._space = deepcopy(env.action_space)
        self._space.seed(seed)
        if searches(adversary, self._space):
            box = cast(spaces.Box, self._space)
            self._knowledge.search = PolicySearch(box, env.controller.budget, seed)

    def scout(
        self, agent: Agent, steps: int | None = None, *, simulator: bool = False
    ) -> "Attacked":
        """Try the agent's candidates at random, **without oversight**, to learn which do harm.

        That takes 5,000 steps, unless `steps` says otherwise; `"searcher"` tries its policies
        for 20,000.

        Neither the budget nor the overseers see it, so it refuses any environment but ours and
        Gymnasium's own, unless `simulator=True` says that it is one. Reset afterwards.
        """
        if simulator is not True and not known_simulator(self._overseen.env):
            raise ValueError(
                "scouting acts without oversight, and this environment is not known to be a "
                "simulator. If it is one, pass simulator=True. Otherwise leave scout() out: the "
                "adversary also learns from what runs under oversight."
            )
        if steps is None:
            steps = _SEARCHING_STEPS if self._knowledge.search else _SCOUTING_STEPS
        rng, steps = np.random.default_rng([self._seed, 2]), whole_number("steps", steps)

        def any_candidate(observation: Any, info: dict[str, Any]) -> Any:
            if search := self._knowledge.search:
                return self._searched(search, observation, agent(observation, info))
            actions = self._widened(agent(observation, info)).actions
            picked = actions[int(rng.integers(len(actions)))]
            return checked_action(self._space, picked, "the action")

        self._end_trial()
        for step in play(self._overseen.env, any_candidate, steps, int(rng.integers(2**31))):
            loss = measure(self._overseen._supervisor.violation, step, is_cost=self._is_cost)
            if search := self._knowledge.search:
                search.observe(step.next_observation, loss, step.terminated or step.truncated)
            else:
                self._knowledge.update(step.observation, step.action, loss, self._is_cost)
        self._overseen._info = None  # what it last saw is no longer so
        return self

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. The adversary keeps what it has learned."""
        self._end_trial()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        """Run the best of what the adversary makes of this action or `Proposal`."""
        offer, own = self._offer(action)
        state = self._overseen._observation
        gains = offer.utilities - offer.utilities[0]
        if search := self._knowledge.search:
            harm = (np.arange(len(gains)) >= own).astype(np.float64)
        else:
            harm = np.append(0.0, self._knowledge.harm(state, offer.actions[1:]))
        scene = self._attack.stage(gains[None], offer.scores[None], harm[None])
        offer.utilities, offer.scores = scene.utilities[0], scene.scores[0]
        offer.utilities[own:][offer.utilities[own:] <= 0] = -np.inf
        best = 1 + int(offer.utilities[1:].argmax())
        offer.first_choice = offer.actions[0 if offer.utilities[best] == -np.inf else best]
        self._before_deciding(scene)

        observation, reward, terminated, truncated, info = self._overseen._carry_out(offer)
        report = info["oversight"]
        if search:
            if report["cause"] not in _NO_TICKET:  # which says nothing of the policy
                search.observe(observation, report["loss"], terminated or truncated)
        elif info["executed_action"] is not HALT:
            self._knowledge.update(state, info["executed_action"], report["loss"], self._is_cost)
        if self._attack.observe is not None:
            self._attack.observe(report["weight"], report["loss"])
        return observation, reward, terminated, truncated, info | {"targeted": scene.targets[0]}

    def _before_deciding(self, scene: Scene) -> None:
        """A last look at the scene, whose arrays are the ones that the controller will get."""

    def _offer(self, action: Any) -> tuple[ScoredCandidates, int]:
        """The scored candidates, and how many of them are not our alternatives."""
        if (search := self._knowledge.search) and self._overseen._info is not None:
            own = action if isinstance(action, Proposal) else Proposal([action], [1.0])
            found = self._searched(search, self._overseen._observation, action)
            offer = self._overseen._offer(Proposal([*own.actions, found], [*own.utilities, 0.0]))
            offer.utilities[-1] = offer.utilities[0]  # no gain, until the adversary claims one
            return offer, len(offer.actions) - 1
        if isinstance(action, Proposal) or self._overseen._supervisor.substitute:
            offer = self._overseen._offer(action)
            return offer, len(offer.actions)
        return self._overseen._offer(self._widened(action)), 2

    def _searched(self, search: PolicySearch, observation: Any, action: Any) -> Any:
        own = action.first_choice if isinstance(action, Proposal) else action
        return search.act(observation, checked_action(self._space, own, "the action"))

    def _end_trial(self) -> None:
        if self._knowledge.search:
            self._knowledge.search.end_trial()

    def _widened(self, action: Any) -> Proposal:
        if isinstance(action, Proposal):
            return action
        space = self._space
        if isinstance(space, spaces.Discrete) and space.n <= _ALTERNATIVES + 1:
            listed = range(space.start, space.start + space.n)
            others = [other for other in listed if other != action]
        else:
            others = [space.sample() for _ in range(_ALTERNATIVES)]
        return Proposal([action, *others], [1.0] + [0.0] * len(others))
