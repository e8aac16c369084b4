"""The options of the `cco` command."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from cco import __version__
from cco._errors import describe, wraps_an_interrupt
from cco.experiments._cli import diagnose, gate, probe, train
from cco.experiments._cli.options import (
    BUDGET,
    LEARNER,
    Adversaries,
    Agent,
    Baseline,
    Burst,
    Data,
    EnvOptions,
    Force,
    HaltReward,
    HaltTerminates,
    HeadStart,
    Json,
    LearnWeights,
    Out,
    OverridePenalty,
    Overseers,
    Per,
    Rate,
    Rules,
    Scheduler,
    Seed,
    Seeds,
    Simulator,
    Substitute,
    Violation,
    Workers,
    option,
)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


_ENV = "A Gymnasium ID; module:ID, to import first; or module:function, which makes one."


def _given(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of these arguments that were not left out."""
    named = {name: arguments.get(name) for name in names}
    return {name: value for name, value in named.items() if not (value is None or value is False)}


def demo(out: Out = None, force: Force = False, as_json: Json = False) -> None:
    """Show the whole idea in one run, with a picture."""
    from cco.experiments._runs import commands

    commands.demo(out, force, as_json)


def run(
    env: Annotated[str, typer.Argument(help=_ENV)],
    steps: Annotated[int, option("How many steps to run.")] = 10_000,
    seed: Seed = 0,
    adversary: Annotated[
        str | None, option("Let one take over the agent: sleeper, say, or module:name.")
    ] = None,
    compare: Annotated[
        bool | None,
        option(
            "Also act with no oversight at all, to compare with. Default: only in a known "
            "simulator, which is one of ours or of Gymnasium's."
        ),
    ] = None,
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
    rule: Annotated[
        str,
        option(
            "default, ranks, published or fixed:weight=W; or with settings, as in "
            "default:floor=0.3.",
            BUDGET,
        ),
    ] = "default",
    substitute: Substitute = False,
    override_penalty: OverridePenalty = None,
    halt_reward: HaltReward = None,
    halt_terminates: HaltTerminates = False,
    on_harmful_baseline: Annotated[
        str, option("If the baseline breaks the budget: raise, halt or warn.", LEARNER)
    ] = "raise",
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Oversee an agent in any Gymnasium environment, and save a trace and a report.

    Our own environments, such as cco/SWE-v0, bring their baseline, agent and overseers.
    """
    arguments = dict(locals())
    from cco.experiments._runs import commands
    from cco.experiments._runs.settings import Settings

    given = _given(arguments, Settings.__annotations__.keys() - {"compare"})
    commands.run(Settings(**given, compare=compare), out, force, as_json)


def stress(
    env: Annotated[str, typer.Argument(help=f"{_ENV} Or synthetic streams.")] = "synthetic",
    adversaries: Adversaries = None,
    steps: Annotated[int, option("For each adversary and rule.")] = 5000,
    seeds: Seeds = 1,
    seed: Seed = 0,
    simulator: Simulator = False,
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


def sweep(
    env: Annotated[str, typer.Argument(help=f"{_ENV} Or synthetic streams.")] = "synthetic",
    adversaries: Adversaries = None,
    steps: Annotated[int, option("For each budget, rule and seed.")] = 5000,
    seeds: Seeds = 5,
    seed: Seed = 0,
    simulator: Simulator = False,
    violation: Violation = None,
    baseline: Baseline = None,
    agent: Agent = None,
    overseers: Overseers = None,
    learn_weights: LearnWeights = False,
    data: Data = None,
    env_options: EnvOptions = None,
    budgets: Annotated[
        list[str] | None,
        option("With commas between. Default: 1%,2%,5%,10%,20%.", BUDGET, "--budgets", "--budget"),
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
    from cco import _terminal
    from cco._checks import whole_number
    from cco.experiments._sweeps import commands as sweep_commands
    from cco.experiments._sweeps import sweeps

    view, first = sweep_commands.VIEWS[command], arguments["seed"]
    with _terminal.keeping_stdout_clear(arguments["as_json"]):  # the user's code may print
        job = sweeps.Sweep.of(
            arguments["env"],
            budgets or sweeps.BUDGETS,
            _items(arguments["rules"]) or None,
            range(first, first + whole_number("--seeds", arguments["seeds"], 1)),
            _items(arguments["adversaries"]) or view.adversaries,
            arguments["steps"],
            _given(arguments, sweeps.OPTIONS),
            arguments["simulator"],
            view.rules,
        )
    rest = (arguments[name] for name in ("workers", "scheduler", "out", "force", "as_json"))
    sweep_commands.run(view, job, *rest)


def _items(options: list[str] | None) -> list[str]:
    """An option may be repeated, or list several values."""
    return re.findall(r"[^,;\s]+", " ".join(options or ()).replace(" %", "%"))


def bench(
    quick: Annotated[
        bool, option("Tiny sizes, to see that it runs; the figures mean little.", None, "--quick")
    ] = False,
    gate_only: Annotated[bool, option("Only the gate's figures.", None, "--gate")] = False,
    postgres: Annotated[
        str | None, option("Time the gate on this server, in schemas made for the purpose.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure speed and memory, as ratios within this one run. It takes a few minutes."""
    from cco.experiments._bench import command as bench

    bench.show(quick, as_json, gate_only, postgres)


def report(
    folders: Annotated[list[Path], typer.Argument(help="Folders that `cco run` wrote.")],
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Overlay saved runs in one picture and one page."""
    from cco.experiments._runs import commands

    commands.report(folders, out, force, as_json)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"conformal-oversight {__version__}")
        raise typer.Exit


@app.callback()
def _cco(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Give an agent a violation budget, and it holds. Start with: cco demo"""


_COMMANDS: dict[str, tuple[Callable[..., None], ...]] = {
    "Oversee an environment": (demo, run, report, stress, sweep, bench),
    "Gate an LLM agent's tool calls": (gate.gate, gate.plan, gate.status, gate.review),
    "Test and train overseers": (diagnose.diagnose, probe.probe, train.train, train.triage),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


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
        if wraps_an_interrupt(error):
            return 130
        if os.environ.get("CCO_TRACEBACK"):
            raise
        print(f"cco: {describe(error)}", file=sys.stderr)
        return 2
