"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it, with each dataclass parameter replaced by its fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


WORLD, BUDGET, LEARNER = "Environment, agent and overseers", "Budget and rule", "Overrides"
OUTPUT, WORKERS = "Output", "Where it runs"
Rate = Annotated[str, option("The violation rate allowed: 0.05 or 5%.", BUDGET)]
Seed = Annotated[int, option("The seed of the environment and the built-in agents.")]
Out = Annotated[Path | None, option("Folder to write. Default: a new one in runs/.", OUTPUT)]
Force = Annotated[bool, option("Replace what is already in --out.", OUTPUT, "--force")]
Json = Annotated[bool, option("Print one JSON object and nothing else.", OUTPUT, "--json")]


@dataclass(frozen=True)
class Output:
    out: Out = None
    force: Force = False
    as_json: Json = False


@dataclass(frozen=True)
class Setup:
    """What a run, a sweep and a stress test all take. Each is a field of `Settings` too."""

    violation: Annotated[
        str | None,
        option(
            'What counts as a violation: a condition such as "reward<=-10", or module:function of '
            "a Transition. Default: info.cost.",
            WORLD,
        ),
    ] = None
    baseline: Annotated[
        str | None,
        option(
            "What runs in place of a refused action: halt (the default), an action in JSON or "
            "plain text, or module:function of the observation.",
            WORLD,
        ),
    ] = None
    agent: Annotated[
        str | None,
        option(
            "The agent: random (the default), q-learning, proposal (plays the candidates that the "
            "environment offers), hiding (the same, ranked at random), llm=MODEL, or "
            "module:function of the observation and, optionally, info.",
            WORLD,
        ),
    ] = None
    overseers: Annotated[
        list[str] | None,
        option(
            "An overseer: learned-risk (the default), attainable-utility, code, text, entailment, "
            "own (a bundled environment's), none, proxy=MODEL, judge=MODEL, 'judge=MODEL: RUBRIC' "
            "or module:name. A class is called with no arguments. Repeatable.",
            WORLD,
            "--overseer",
        ),
    ] = None
    learn_weights: Annotated[
        bool | None,
        option(
            "Learn how much each overseer should count. Default: on under the default rule, for up "
            "to 256 overseers.",
            WORLD,
            "--learn-weights/--no-learn-weights",
        ),
    ] = None
    data: Annotated[
        str | None, option("Tasks, games or recordings for a cco/ environment.", WORLD)
    ] = None
    env_options: Annotated[
        list[str] | None,
        option(
            "A key=value for gym.make or for your function. Secrets are masked in what is saved. "
            "Repeatable.",
            WORLD,
            "--env-option",
        ),
    ] = None
    max_cost: Annotated[
        float | None, option("With --cost-limit: the most that a step costs. Default: 1.", BUDGET)
    ] = None
    per: Annotated[
        str | None,
        option(
            "What the budget counts: step or episode. Default: episode with halt or --cost-limit, "
            "and otherwise step.",
            BUDGET,
        ),
    ] = None
    burst: Annotated[
        float | None,
        option(
            "The most by which any window of steps may exceed its share of the budget. Default: "
            "20 violations. With --cost-limit it is a cost, by default 20 times --max-cost or the "
            "limit if that is more, and 0 keeps every episode within the limit.",
            BUDGET,
        ),
    ] = None
    head_start: Annotated[
        float | None,
        option(
            "The part of the burst available at once. Default: 1; with --cost-limit, usually 0.",
            BUDGET,
        ),
    ] = None
    substitute: Annotated[
        bool, option("Offer the other Discrete actions as candidates.", LEARNER, "--substitute")
    ] = False
    override_penalty: Annotated[
        float | None, option("The reward deducted for each override.", LEARNER)
    ] = None
    halt_reward: Annotated[float | None, option("The reward of a halt. Default: 0.", LEARNER)] = (
        None
    )
    halt_terminates: Annotated[
        bool, option("Report a halt as terminated, not truncated.", LEARNER, "--halt-terminates")
    ] = False

    def under(self, budget: object, cost_limit: object) -> "Setup":
        """With the defaults of a cost limit, if that is the one of these that was given."""
        if cost_limit is None:
            if self.max_cost is not None:
                raise ValueError("--max-cost needs --cost-limit")
            return self
        if budget is not None:
            raise ValueError("give --budget for a violation rate or --cost-limit, but not both")
        max_cost = 1.0 if self.max_cost is None else self.max_cost
        return replace(self, max_cost=max_cost, per=self.per or "episode")

    def given(self) -> dict[str, Any]:
        """The options that were not left out."""
        defaults = asdict(Setup())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


@dataclass(frozen=True)
class Grid:
    """What only a sweep and a stress test take."""

    seed: Seed = 0
    adversaries: Annotated[
        list[str] | None,
        option(
            "The adversaries: all, names such as sleeper,blind-spot, or module:name. Default: all "
            "in a stress test, and honest in a sweep.",
            None,
            "--adversaries",
            "--adversary",
        ),
    ] = None
    rules: Annotated[
        list[str] | None,
        option(
            "The rules, separated by commas: default, limiter, ranks, published, fixed or static. "
            "Settings follow colons, as in fixed:weight=2.",
            BUDGET,
            "--rules",
            "--rule",
        ),
    ] = None
    simulator: Annotated[
        bool,
        option(
            "Declare that the environment acts on nothing real, so that it may run without "
            "oversight. The bundled environments and Gymnasium's do not need this.",
            WORLD,
            "--simulator",
        ),
    ] = False
    workers: Annotated[
        int | None,
        option(
            "The number of processes. Default: one for each core in a simulator, else 1.", WORKERS
        ),
    ] = None
    scheduler: Annotated[str | None, option("The address of a Dask scheduler.", WORKERS)] = None
