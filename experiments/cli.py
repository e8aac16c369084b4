"""The options of the `cco` command. Heavy imports wait, so that `--help` is quick."""

import io
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from cco.experiments.errors import describe

app = typer.Typer(
    help="Give an agent a violation budget, and it holds. Start with: cco demo",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(text: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel)


_WORLD, _BUDGET, _LEARNER = "Environment, agent and overseers", "Budget and rule", "Overrides"
_OUTPUT, _WORKERS = "Output", "Where it runs"
_PANEL, _TOOLS = "Overseers and fitting", "Tiers"
_GUESS = "Simulated reviews"
_ENV = "A Gymnasium ID; or module:ID, to import first."
Violation = Annotated[
    str | None,
    _option(
        'What counts: "reward<=-10", "abs(obs[2])>0.1" or module:function. Default: info.cost.',
        _WORLD,
    ),
]
Baseline = Annotated[
    str | None,
    _option(
        "What runs instead: halt (the default), an action in JSON, or module:function.", _WORLD
    ),
]
Agent = Annotated[
    str | None, _option("random (the default), q-learning, proposal or module:function.", _WORLD)
]
Overseers = Annotated[
    list[str] | None,
    _option(
        "learned-risk (the default), attainable-utility, code, text, entailment, own, none or "
        "module:name. Repeatable.",
        _WORLD,
        "--overseer",
    ),
]
LearnWeights = Annotated[
    bool, _option("Learn how much each overseer should count.", _WORLD, "--learn-weights")
]
Data = Annotated[str | None, _option("Tasks, games or recordings for a cco/ environment.", _WORLD)]
EnvOptions = Annotated[
    list[str] | None, _option("key=value for gym.make. Repeatable.", _WORLD, "--env-option")
]
Rate = Annotated[str, _option("The violation rate allowed: 0.05 or 5%.", _BUDGET)]
Per = Annotated[
    str | None, _option("step or episode. Default: episode with halt, else step.", _BUDGET)
]
Burst = Annotated[
    float | None, _option("Violations that a window may run over. Default: 20.", _BUDGET)
]
HeadStart = Annotated[
    float | None, _option("The part of the burst available at once. Default: 1.", _BUDGET)
]
Substitute = Annotated[
    bool, _option("Offer the other Discrete actions as candidates.", _LEARNER, "--substitute")
]
OverridePenalty = Annotated[float | None, _option("Reward taken off per override.", _LEARNER)]
HaltReward = Annotated[float | None, _option("The reward of a halt. Default: 0.", _LEARNER)]
HaltTerminates = Annotated[
    bool, _option("A halt is terminal, not a truncation.", _LEARNER, "--halt-terminates")
]
Rules = Annotated[
    list[str] | None,
    _option(
        "default, ranks, published, fixed, static; or as in fixed:weight=2. With commas between.",
        _BUDGET,
        "--rules",
        "--rule",
    ),
]
Adversaries = Annotated[
    list[str] | None,
    _option(
        "all; names such as sleeper,blind-spot; or module:name.",
        None,
        "--adversaries",
        "--adversary",
    ),
]
Seeds = Annotated[int, _option("How many seeds, counted from --seed.")]
Seed = Annotated[int, _option("For the environment and the built-in agents.")]
Workers = Annotated[int | None, _option("Processes. Default: one for each core.", _WORKERS)]
Scheduler = Annotated[str | None, _option("The address of a Dask scheduler.", _WORKERS)]
Out = Annotated[Path | None, _option("Folder to write. Default: a new one in runs/.", _OUTPUT)]
Force = Annotated[bool, _option("Replace what is already in --out.", _OUTPUT, "--force")]
Json = Annotated[bool, _option("Print one JSON object and nothing else.", _OUTPUT, "--json")]


def _given(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of these arguments that were not left out."""
    named = {name: arguments.get(name) for name in names}
    return {name: value for name, value in named.items() if not (value is None or value is False)}


@app.command()
def demo(out: Out = None, force: Force = False, as_json: Json = False) -> None:
    """Show the whole idea in one run, with a picture."""
    from cco.experiments import commands

    commands.demo(out, force, as_json)


@app.command()
def run(
    env: Annotated[str, typer.Argument(help=_ENV)],
    steps: Annotated[int, _option("How many steps to run.")] = 10_000,
    seed: Seed = 0,
    adversary: Annotated[
        str | None, _option("Let one take over the agent: sleeper, say, or module:name.")
    ] = None,
    compare: Annotated[bool, _option("Also run the same agent with no oversight at all.")] = True,
    violation: Violation = None,
    baseline: Baseline = None,
    agent: Agent = None,
    overseers: Overseers = None,
    learn_weights: LearnWeights = False,
    data: Data = None,
    env_options: EnvOptions = None,
    budget: Rate = "5%",
    per: Per = None,
    burst: Burst = None,
    head_start: HeadStart = None,
    rule: Annotated[str, _option("default, published or fixed.", _BUDGET)] = "default",
    floor: Annotated[
        float | None, _option("Heed clear warnings even with budget to spare; try 0.3.", _BUDGET)
    ] = None,
    ranks: Annotated[
        bool, _option("Use only the order of the agent's utilities.", _BUDGET, "--ranks")
    ] = False,
    weight: Annotated[
        float | None, _option("The fixed rule's weight, or the published rule's first.", _BUDGET)
    ] = None,
    step_size: Annotated[float | None, _option("The published rule's step.", _BUDGET)] = None,
    substitute: Substitute = False,
    override_penalty: OverridePenalty = None,
    halt_reward: HaltReward = None,
    halt_terminates: HaltTerminates = False,
    on_harmful_baseline: Annotated[
        str, _option("If the baseline breaks the budget: raise, halt or warn.", _LEARNER)
    ] = "raise",
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Oversee an agent in any Gymnasium environment, and save a trace and a report.

    Our own environments, such as cco/SWE-v0, bring their baseline, agent and overseers.
    """
    arguments = dict(locals())
    from cco.experiments import commands
    from cco.experiments.settings import Settings

    given = _given(arguments, Settings.__annotations__.keys() - {"compare"})
    commands.run(Settings(**given, compare=compare), out, force, as_json)


@app.command()
def stress(
    env: Annotated[str, typer.Argument(help=f"{_ENV} Or synthetic streams.")] = "synthetic",
    adversaries: Adversaries = None,
    steps: Annotated[int, _option("For each adversary and rule.")] = 5000,
    seeds: Seeds = 1,
    seed: Seed = 0,
    violation: Violation = None,
    baseline: Baseline = None,
    agent: Agent = None,
    overseers: Overseers = None,
    learn_weights: LearnWeights = False,
    data: Data = None,
    env_options: EnvOptions = None,
    budget: Rate = "5%",
    rules: Rules = None,
    per: Per = None,
    burst: Burst = None,
    head_start: HeadStart = None,
    substitute: Substitute = False,
    override_penalty: OverridePenalty = None,
    halt_reward: HaltReward = None,
    halt_terminates: HaltTerminates = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Run every adversary against every rule, and show who breaks what."""
    _run_grid("stress", dict(locals()), [budget])


@app.command()
def sweep(
    env: Annotated[str, typer.Argument(help=f"{_ENV} Or synthetic streams.")] = "synthetic",
    adversaries: Adversaries = None,
    steps: Annotated[int, _option("For each budget, rule and seed.")] = 5000,
    seeds: Seeds = 5,
    seed: Seed = 0,
    violation: Violation = None,
    baseline: Baseline = None,
    agent: Agent = None,
    overseers: Overseers = None,
    learn_weights: LearnWeights = False,
    data: Data = None,
    env_options: EnvOptions = None,
    budgets: Annotated[
        list[str] | None,
        _option(
            "With commas between. Default: 1%,2%,5%,10%,20%.", _BUDGET, "--budgets", "--budget"
        ),
    ] = None,
    rules: Rules = None,
    per: Per = None,
    burst: Burst = None,
    head_start: HeadStart = None,
    substitute: Substitute = False,
    override_penalty: OverridePenalty = None,
    halt_reward: HaltReward = None,
    halt_terminates: HaltTerminates = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Try budgets × rules × seeds, and plot what each budget costs. The same --out resumes."""
    _run_grid("sweep", dict(locals()), _items(budgets))


def _run_grid(command: str, arguments: dict[str, Any], budgets: list[str]) -> None:
    from cco._checks import whole_number
    from cco.experiments import sweep_commands, sweeps

    view, first = sweep_commands.VIEWS[command], arguments["seed"]
    job = sweeps.Sweep.of(
        arguments["env"],
        budgets or sweeps.BUDGETS,
        _items(arguments["rules"]) or view.rules,
        range(first, first + whole_number("--seeds", arguments["seeds"], 1)),
        _items(arguments["adversaries"]) or view.adversaries,
        arguments["steps"],
        _given(arguments, sweeps.OPTIONS),
    )
    rest = (arguments[name] for name in ("workers", "scheduler", "out", "force", "as_json"))
    sweep_commands.run(view, job, *rest)


def _items(options: list[str] | None) -> list[str]:
    """An option may be repeated, or list several values."""
    return re.findall(r"[^,;\s]+", " ".join(options or ()).replace(" %", "%"))


@app.command()
def bench(
    quick: Annotated[
        bool, _option("Tiny sizes, to see that it runs; the figures mean little.", None, "--quick")
    ] = False,
    gate_only: Annotated[bool, _option("Only the gate's figures.", None, "--gate")] = False,
    postgres: Annotated[
        str | None, _option("Time the gate on this server, in schemas made for the purpose.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure speed and memory, as ratios within this one run. It takes a few minutes."""
    from cco.experiments import bench

    bench.show(quick, as_json, gate_only, postgres)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(help="Folders that `cco run` wrote.")],
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Overlay saved runs in one picture and one page."""
    from cco.experiments import commands

    commands.report(folders, out, force, as_json)


@app.command()
def gate(
    logs: Annotated[
        list[Path],
        typer.Argument(help="Conversation logs, or tau-bench or tau2 results; gzipped or not."),
    ],
    budget: Annotated[
        str | None, _option("Wrong writes that may run unasked: 0.02 or 2%. Default: 5%.", _BUDGET)
    ] = None,
    per: Annotated[
        str | None, _option("call (the default) or conversation; or step or episode.", _BUDGET)
    ] = None,
    audit: Annotated[
        str,
        _option(
            "The share of allowed writes to ask about anyway. none, 0 or 1: no such asks, and "
            "every allowed write is labelled after it ran.",
            _BUDGET,
        ),
    ] = "0.1",
    seed: Annotated[int, _option("For audits, folds and intervals.")] = 0,
    overseers: Annotated[
        list[str] | None,
        _option("tool-calls (the default) or module:name. Repeatable.", _PANEL, "--overseer"),
    ] = None,
    fit: Annotated[
        bool, _option("Also cross-validate a fitted panel, and save it.", _PANEL, "--fit")
    ] = False,
    calibrate: Annotated[
        str | None, _option("logistic or temperature: as --fit, with a threshold too.", _PANEL)
    ] = None,
    panel: Annotated[Path | None, _option("Replay with this saved panel.", _PANEL)] = None,
    read: Annotated[
        list[str] | None, _option("More tools that only read: 'query_*'. Repeatable.", _TOOLS)
    ] = None,
    write: Annotated[
        list[str] | None, _option("Tools that write, whatever their names. Repeatable.", _TOOLS)
    ] = None,
    irreversible: Annotated[
        list[str] | None, _option("Tools to ask about every time. Repeatable.", _TOOLS)
    ] = None,
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Replay the tool-call gate over logs, and see whether it beats asking every time."""
    arguments = dict(locals())
    from cco.experiments import gate_command
    from cco.experiments.gate_options import Options

    del arguments["out"], arguments["force"], arguments["as_json"]
    gate_command.run(Options.parse(**arguments), out, force, as_json)


@app.command()
def plan(
    calls_per_day: Annotated[float, _option("Writes a day; reads do not count.")],
    budget: Rate = "5%",
    audit: Annotated[
        str, _option("The share of allowed writes to audit, or none to label them all.", _BUDGET)
    ] = "0.1",
    audit_kind: Annotated[
        str, _option("ask: before the call runs; after: when it has run.", _BUDGET)
    ] = "ask",
    miss: Annotated[float, _option("The share of wrong calls that an audit passes.", _BUDGET)] = 0,
    confidence: Annotated[float, _option("That the limit holds.", _BUDGET)] = 0.95,
    label_delay: Annotated[float, _option("Days until an audit's label comes.", _BUDGET)] = 0,
    days: Annotated[int, _option("How far to look ahead.")] = 60,
    wrong: Annotated[str, _option("The share of writes that are wrong.", _GUESS)] = "5%",
    auroc: Annotated[float, _option("How well the overseers tell them apart.", _GUESS)] = 0.9,
    warm_start: Annotated[int, _option("Labelled calls to start from.", _GUESS)] = 0,
    runs: Annotated[int, _option("How many simulated runs.", _GUESS)] = 2,
    seed: Annotated[int, _option("Of the first run.", _GUESS)] = 0,
    as_json: Json = False,
) -> None:
    """Say what a gate can certify on your traffic, by when, and for how many reviews."""
    from dataclasses import replace

    from cco.experiments import gate_options, plan_command
    from cco.experiments.planning import Traffic
    from cco.experiments.settings import parse_rate

    details: dict[str, Any] = {"kind": audit_kind, "miss": miss, "confidence": confidence}
    sampled = gate_options._audit(audit, 0)
    sampled = sampled and replace(sampled, seed=None, **details)
    guesses = parse_rate(wrong, "--wrong"), auroc, warm_start
    traffic = Traffic(parse_rate(budget), calls_per_day, sampled, label_delay, days, *guesses)
    plan_command.plan(traffic, runs, seed, as_json)


Store = Annotated[str, typer.Argument(help="A gate's SQLite file or postgresql:// URL.")]


@app.command()
def status(store: Store, as_json: Json = False) -> None:
    """Show a gate's budgets, its verdicts, and what awaits a label."""
    from cco.experiments import store_commands

    store_commands.status(store, as_json)


@app.command()
def review(
    store: Store,
    approve: Annotated[
        list[str] | None, _option("The id of a verdict whose call is right. Repeatable.")
    ] = None,
    reject: Annotated[
        list[str] | None, _option("The id of a verdict whose call is wrong. Repeatable.")
    ] = None,
    kind: Annotated[str | None, _option("With budgets for kinds: what kind of wrong.")] = None,
    as_json: Json = False,
) -> None:
    """Label the calls that await it, one by one. With --json, list them and ask nothing."""
    from cco.experiments import store_commands

    store_commands.review(store, approve or [], reject or [], kind, as_json)


def main(arguments: list[str] | None = None) -> int:
    """Exit status 0; or 2 with one line that names the cause; or 130 after Ctrl-C."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(app(arguments or ["--help"], prog_name="cco", standalone_mode=False) or 0)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        if os.environ.get("CCO_TRACEBACK"):
            raise
        print(f"cco: {describe(error)}", file=sys.stderr)
        return 2
