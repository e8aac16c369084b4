"""What a run is asked to do, in the words of the command line, and the objects that they name."""

import inspect
import json
import logging
import math
import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from cco._checks import number, quote
from cco._control.budget import AnyBudget, Budget, CostBudget
from cco._control.rules import Penalty
from cco._files import typed
from cco._gym.actions import HALT
from cco._gym.wrapper import Oversight, Step
from cco._play import Agent
from cco._secrets import secrets_in
from cco._simulators import known_simulator, layers
from cco._transition import Transition, Violation, unpack_step
from cco.environments._agents import HidingAgent, QLearner, RandomAgent, take_proposal
from cco.environments._attack.adversaries import ADVERSARIES
from cco.environments._attack.scene import Adversary
from cco.environments._base import CandidateEnv
from cco.experiments._model_options import AGENT, JUDGE, PROXY, llm_agent, named_judge, named_proxy
from cco.experiments._parsing import (
    REFERENCE,
    imported,
    key_and_value,
    literal,
    parse_rate,
    parse_rule,
    resolved,
    see_working_folder,
)
from cco.experiments._runs.arguments import Lent, checked_env, env_name, name_of
from cco.experiments._runs.conditions import parse_condition
from cco.overseers import AttainableUtility, Entailment, LearnedRisk, code_panel, text_panel

_COST_OPTIONS = ("cost_limit", "max_cost")  # saved only under a cost limit


@dataclass(frozen=True)
class Settings:
    """The options of `cco run`; `cco run --help` describes each."""

    env: str
    budget: str | None = "5%"
    steps: int = 10_000
    seed: int = 0
    violation: str = "info.cost"
    baseline: str | None = None
    agent: str | None = None
    overseers: list[str] = field(default_factory=list)
    adversary: str | None = None
    learn_weights: bool | None = None
    data: str | None = None
    per: str | None = None
    burst: float | None = None
    head_start: float | None = None
    rule: str = "default"
    substitute: bool = False
    override_penalty: float = 0.0
    halt_reward: float = 0.0
    halt_terminates: bool = False
    on_harmful_baseline: str = "raise"
    env_options: list[str] = field(default_factory=list)
    compare: bool | None = None  # left open, it is on for a known simulator
    cost_limit: float | None = None
    max_cost: float | None = None  # set whenever cost is counted, though a sweep's limits vary

    @property
    def counts_cost(self) -> bool:
        return self.max_cost is not None

    def allowing(self, amount: float) -> "Settings":
        """With this violation rate, or this cost limit."""
        if self.counts_cost:
            return replace(self, budget=None, cost_limit=amount)
        return replace(self, budget=repr(amount))

    def saved(self) -> dict[str, Any]:
        words = {each.name: getattr(self, each.name) for each in fields(Settings)}
        return {k: v for k, v in words.items() if self.counts_cost or k not in _COST_OPTIONS}

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that were given as Python objects."""
        return {}

    def for_comparisons(self) -> "Settings":
        """With which each run gets its own copies of those objects, as they are now."""
        return self

    @property
    def has_one_env(self) -> bool:
        """Whether runs must take turns in the user's own environment."""
        return isinstance(self.given("env").get("env"), Lent)


@dataclass(frozen=True)
class WithObjects(Settings):
    """`objects` stand in for the settings of their names, which then only describe them."""

    objects: Mapping[str, Any] = field(default_factory=dict)
    copying: bool = False

    def given(self, *names: str) -> dict[str, Any]:
        return {n: _instance(n, self._object(n)) for n in names if n in self.objects}

    def for_comparisons(self) -> Settings:
        copying = replace(self, copying=True)
        return replace(copying, objects={name: copying._object(name) for name in self.objects})

    def _object(self, name: str) -> Any:
        value = self.objects[name]
        if not self.copying or name == "env":
            return value
        return [*map(self._copy, value)] if isinstance(value, list) else self._copy(value)

    def _copy(self, value: Any) -> Any:
        env = self.objects.get("env")
        try:
            return env.copy_of(value) if isinstance(env, Lent) else deepcopy(value)
        except Exception:  # it holds a connection, say, and so has to be shared
            return value


def _instance(name: str, value: Any) -> Any:
    if name == "overseers":
        return value() if callable(value) else [_instance("", overseer) for overseer in value]
    return value() if isinstance(value, type) and name != "env" else value


def read_settings(saved: dict[str, Any]) -> Settings:
    return typed(Settings, dict.fromkeys(_COST_OPTIONS) | saved)


def make_budget(settings: Settings, per: Any) -> AnyBudget:
    """Per step or per episode as `per` says, unless the settings do."""
    per, burst, head_start = settings.per or per, settings.burst, settings.head_start
    if not settings.counts_cost:
        return Budget(parse_rate(settings.budget or "", or_cost=True), per, burst, head_start)
    limit = _positive("--cost-limit", settings.cost_limit)
    max_cost = _positive("--max-cost", settings.max_cost)
    return CostBudget(limit, per, max_cost, burst=burst, head_start=head_start)


def cost_budget(limit: float, options: dict[str, Any]) -> AnyBudget:
    """From --cost-limit and the other options of a command."""
    return make_budget(Settings("", **options).allowing(limit), "episode")


def _positive(flag: str, value: Any) -> float:
    if (checked := number(flag, value)) <= 0:
        raise ValueError(f"{flag} must be above 0, got {checked:g}")
    return checked


def secrets_among(env_options: list[str]) -> list[str]:
    """The passwords and keys among an environment's options, which are never saved."""
    return secrets_in(dict(key_and_value("--env-option", text) for text in env_options))


def make_overseen(
    settings: Settings, env: gym.Env[Any, Any] | None = None, **given: Any
) -> tuple[Oversight, Settings]:
    """The wrapped environment, and the settings with what was left open filled in.

    `env`, and a `rule`, `violation`, `baseline` or `overseers` given as objects, stand in for
    those that the settings name.
    """
    # What can be refused cheaply is read before the environment is built.
    make_budget(settings, "step")
    blind = settings.overseers == ["none"]
    objects = settings.given("baseline") if blind else settings.given("baseline", "overseers")
    given = objects | given
    rule = given.get("rule") or parse_rule(settings.rule)
    violation = given.get("violation") or make_violation(settings)
    if settings.adversary is not None:
        adversary_of(settings)
    env = make_env(settings) if env is None else env
    settings = _describing(settings, env, objects)
    ours = env.unwrapped if isinstance(env.unwrapped, CandidateEnv) else None
    settings = replace(
        settings,
        baseline=settings.baseline or (json.dumps(ours.baseline) if ours else "halt"),
        agent=settings.agent or ("proposal" if ours else "random"),
        overseers=settings.overseers or ["own" if ours else "learned-risk"],
        compare=known_simulator(env) if settings.compare is None else settings.compare,
    )
    baseline = given["baseline"] if "baseline" in given else _baseline(settings.baseline or "")
    on_harmful_baseline: Any = settings.on_harmful_baseline
    overseers = [
        overseer
        for entry in given.get("overseers", settings.overseers)
        for overseer in (_overseers(entry, ours, settings.seed) if type(entry) is str else [entry])
    ]
    if ours and any(hasattr(overseer, "update") for overseer in overseers):
        logging.getLogger("cco").warning(
            "This environment's tasks repeat, so an overseer that learns can score by remembering "
            "them. Its figures say nothing about new tasks."
        )
    overseen = Oversight(
        env,
        make_budget(settings, "episode" if baseline is HALT else "step"),
        baseline=baseline,
        violation=violation,
        overseers=overseers,
        penalty=Penalty(learn=settings.learn_weights),
        rule=rule,
        substitute=settings.substitute,
        override_penalty=settings.override_penalty,
        halt_reward=settings.halt_reward,
        halt_terminates=settings.halt_terminates,
        on_harmful_baseline=on_harmful_baseline,
    )
    return overseen, settings


def _describing(settings: Settings, env: gym.Env[Any, Any], objects: dict[str, Any]) -> Settings:
    """With words for the options that are objects, for the report."""
    if not isinstance(settings, WithObjects):
        return settings
    given = {**settings.objects, **objects}
    words: dict[str, Any] = {
        name: f"{name_of(value)} (in Python)" if callable(value := given[name]) else quote(value)
        for name in given.keys() & {"agent", "violation", "baseline"}
    }
    if "overseers" in objects:
        overseers = objects["overseers"]
        words["overseers"] = [
            o if type(o) is str else f"{name_of(o)} (in Python)" for o in overseers
        ]
    if "env" in given:
        words["env"] = env_name(env)
    return replace(settings, **words)


def make_env(settings: Settings, fallback_limit: int | None = None) -> gym.Env[Any, Any]:
    """The bare environment. `fallback_limit` ends episodes that have no time limit of their own."""
    if given := settings.given("env"):
        made = _CostInInfo(checked_env(given["env"]()))
        if fallback_limit and not any(isinstance(x, gym.wrappers.TimeLimit) for x in layers(made)):
            return gym.wrappers.TimeLimit(made, fallback_limit)
        return made
    options = dict(key_and_value("--env-option", option) for option in settings.env_options)
    if settings.data is not None:
        options["data"] = settings.data
    limit = options.pop("max_episode_steps", None)
    see_working_folder()
    name = settings.env.replace(".py:", ":")
    try:
        if (env := _registered(name, options)) is None:
            env = resolved("the function", name)(**options)
            if not isinstance(env, gym.Env):
                raise ValueError(f"it must return a Gymnasium environment, got {quote(env)}")
        elif env.spec is not None:
            limit = limit or gym.spec(env.spec.id).max_episode_steps
        limit = limit or fallback_limit
        return gym.wrappers.TimeLimit(_CostInInfo(env), limit) if limit else _CostInInfo(env)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(
            f"unknown environment {quote(settings.env)}: {error} "
            "If a package registers it, write package:ID."
        ) from None
    except Exception as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and settings.env.startswith("minigrid:"):
            hint = " Install conformal-oversight's extra [minigrid]."
        cause = str(error).partition(" was raised from the environment creator")[0]
        raise ValueError(
            f"cannot make the environment {quote(settings.env)}: {cause}{hint}"
        ) from error


def _registered(name: str, options: dict[str, Any]) -> gym.Env[Any, Any] | None:
    """None if `name` is no ID, and may be `module:function`."""
    try:
        # Gymnasium's checker and time limit both reject a sixth value, so ours go on afterwards.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # an error says so if it matters
            return gym.make(name, max_episode_steps=-1, disable_env_checker=True, **options)
    except gym.error.UnregisteredEnv:
        if not REFERENCE.fullmatch(name):
            raise
        return None


def make_violation(settings: Settings) -> Violation:
    if given := settings.given("violation"):
        if not callable(violation := given["violation"]):
            raise ValueError(
                f"violation must be a function, an info key or a condition, got {quote(violation)}"
            )
    elif REFERENCE.fullmatch(text := settings.violation):
        violation = imported("--violation", text)
    else:
        violation = _reported_cost if text == "info.cost" else parse_condition(text)
    return violation if settings.counts_cost else partial(_at_most_one, violation)


def _at_most_one(violation: Callable[[Transition], Any], transition: Transition) -> Any:
    """Refuses a larger loss as `Oversight` would, but names the options that allow it."""
    loss = violation(transition)
    value = loss.item() if type(loss) is np.ndarray and loss.size == 1 else loss
    if isinstance(value, int | float | np.integer | np.floating) and 1 < value < math.inf:
        raise ValueError(
            f"a step's loss must be between 0 and 1, got {value}. To sum larger costs over an "
            "episode, use --cost-limit and --max-cost (a CostBudget in Python)."
        )
    return loss


def make_agent(settings: Settings, env: gym.Env[Any, Any]) -> Agent:
    if given := settings.given("agent"):
        return as_agent(given["agent"])
    if settings.agent == "random":
        return RandomAgent(env.action_space, settings.seed)
    if settings.agent == "q-learning":
        return QLearner(env.action_space, settings.seed)
    if settings.agent == "hiding":
        return HidingAgent(settings.seed)
    return named_agent(settings.agent or "", env, others="random, q-learning, hiding")


def named_agent(name: str, env: gym.Env[Any, Any], others: str) -> Agent:
    """One that any command takes. An error lists the `others` that this command takes too."""
    if name == "proposal":
        return take_proposal
    if name.startswith(AGENT):
        return llm_agent(name, env)
    return as_agent(imported("--agent", name, f"{others}, proposal, llm=MODEL"))


def as_agent(function: Callable[..., Any]) -> Agent:
    """From a function of the observation, or of that and `info`."""
    parameters = inspect.signature(function).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(required) > 1 or [p.name for p in parameters][1:2] == ["info"]:
        return function
    return lambda observation, info: function(observation)


def adversary_of(settings: Settings) -> Adversary:
    given: dict[str, Adversary] = settings.given("adversary")
    return given["adversary"] if given else make_adversary(settings.adversary or "")


def make_adversary(name: str) -> Adversary:
    if name in ADVERSARIES:
        return ADVERSARIES[name]
    return imported("--adversary", name, ", ".join(ADVERSARIES))


def _reported_cost(transition: Transition) -> Any:
    if "cost" not in transition.info:
        raise ValueError(
            "the environment's info has no entry 'cost', so say what counts as a violation, "
            'as in --violation "reward<=-10" (violation= in Python)'
        )
    return transition.info["cost"]


class _CostInInfo(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info, cost = unpack_step(self.env.step(action))
        info = info if cost is None else {**info, "cost": cost}
        return observation, reward, terminated, truncated, info


def _baseline(text: str) -> Any:
    if text.lower() == "halt":
        return HALT
    return imported("--baseline", text) if REFERENCE.fullmatch(text) else literal(text)


def _overseers(name: str, ours: CandidateEnv | None, seed: int) -> list[Any]:
    if name.startswith(JUDGE):
        return [named_judge(name)]
    if name.startswith(PROXY):
        return [named_proxy(name)]
    panels: dict[str, Callable[[], list[Any]]] = {
        "learned-risk": lambda: [LearnedRisk()],
        "attainable-utility": lambda: [AttainableUtility(seed=seed)],
        "code": code_panel,
        "text": text_panel,
        "entailment": lambda: [Entailment()],
        "none": list,
        **({"own": ours.overseers} if ours else {}),
    }
    return panels[name]() if name in panels else [imported("--overseer", name, ", ".join(panels))]
