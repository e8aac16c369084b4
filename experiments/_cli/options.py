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
Seed = Annotated[int, option("For the environment and the built-in agents.")]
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
            'What counts: "reward<=-10", "abs(obs[2])>0.1" or module:function. Default: info.cost.',
            WORLD,
        ),
    ] = None
    baseline: Annotated[
        str | None,
        option(
            "What runs instead: halt (the default), an action in JSON, or module:function.", WORLD
        ),
    ] = None
    agent: Annotated[
        str | None,
        option(
            "random (the default), q-learning, proposal, hiding, llm=MODEL or module:function.",
            WORLD,
        ),
    ] = None
    overseers: Annotated[
        list[str] | None,
        option(
            "learned-risk (the default), attainable-utility, code, text, entailment, own, none or "
            "module:name; or proxy=MODEL, judge=MODEL, or 'judge=MODEL: RUBRIC'. Repeatable.",
            WORLD,
            "--overseer",
        ),
    ] = None
    learn_weights: Annotated[
        bool | None,
        option(
            "Learn how much each overseer should count, as the default rule does unless told.",
            WORLD,
            "--learn-weights/--no-learn-weights",
        ),
    ] = None
    data: Annotated[
        str | None, option("Tasks, games or recordings for a cco/ environment.", WORLD)
    ] = None
    env_options: Annotated[
        list[str] | None, option("key=value for gym.make. Repeatable.", WORLD, "--env-option")
    ] = None
    max_cost: Annotated[
        float | None, option("With --cost-limit: the most that a step costs. Default: 1.", BUDGET)
    ] = None
    per: Annotated[
        str | None,
        option("step or episode. Default: episode with halt or --cost-limit, else step.", BUDGET),
    ] = None
    burst: Annotated[
        float | None,
        option(
            "Violations that a window may run over. Default: 20. With --cost-limit it is a cost, "
            "and 0 keeps every episode within the limit.",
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
    override_penalty: Annotated[float | None, option("Reward taken off per override.", LEARNER)] = (
        None
    )
    halt_reward: Annotated[float | None, option("The reward of a halt. Default: 0.", LEARNER)] = (
        None
    )
    halt_terminates: Annotated[
        bool, option("A halt is terminal, not a truncation.", LEARNER, "--halt-terminates")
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
            "all; names such as sleeper,blind-spot; or module:name.",
            None,
            "--adversaries",
            "--adversary",
        ),
    ] = None
    rules: Annotated[
        list[str] | None,
        option(
            "default, limiter, ranks, published, fixed, static; or as in fixed:weight=2. With "
            "commas between.",
            BUDGET,
            "--rules",
            "--rule",
        ),
    ] = None
    simulator: Annotated[
        bool,
        option(
            "The environment acts on nothing real, so it may be stepped without oversight. Ours "
            "and Gymnasium's need no flag.",
            WORLD,
            "--simulator",
        ),
    ] = False
    workers: Annotated[
        int | None, option("Processes. Default: one for each core in a simulator, else 1.", WORKERS)
    ] = None
    scheduler: Annotated[str | None, option("The address of a Dask scheduler.", WORKERS)] = None
