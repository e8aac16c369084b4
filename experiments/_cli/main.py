"""The options of the `cco` command."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from cco import __version__
from cco._errors import describe, wraps_an_interrupt
from cco.experiments._cli import diagnose, gate, mcp, probe, serve, store, train
from cco.experiments._cli.options import (
    BUDGET,
    LEARNER,
    Grid,
    Json,
    Output,
    Seed,
    Setup,
    flattened,
    option,
)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


_ENV = "A Gymnasium ID, package:ID to import a package first, or module:function."
GridEnv = Annotated[str, typer.Argument(help=f"{_ENV} The name synthetic gives made-up streams.")]
Seeds = Annotated[int, option("The number of seeds, counted from --seed.")]
_USUAL_RATE = "5%"
OptionalRate = Annotated[
    str | None, option("The violation rate allowed: 0.05 or 5%. Default: 5%.", BUDGET)
]
_COST_LIMIT = "The summed cost allowed for an average episode, in place of --budget."
CostLimits = Annotated[
    list[str] | None,
    option(f"{_COST_LIMIT} Separate several with commas.", BUDGET, "--cost-limit", "--cost-limits"),
]


def demo(output: Output) -> None:
    """Hold an agent that turns harmful to a budget of 2%, and plot the run."""
    from cco.experiments._runs import commands

    commands.demo(output)


def run(
    *,
    env: Annotated[str, typer.Argument(help=_ENV)],
    steps: Annotated[int, option("How many steps to run.")] = 10_000,
    seed: Seed = 0,
    adversary: Annotated[
        str | None, option("An adversary to take over the agent, such as sleeper or module:name.")
    ] = None,
    compare: Annotated[
        bool | None,
        option(
            "Also let the agent act with no oversight, for comparison. Default: only in the "
            "bundled environments and Gymnasium's."
        ),
    ] = None,
    budget: OptionalRate = None,
    cost_limit: Annotated[float | None, option(_COST_LIMIT, BUDGET)] = None,
    rule: Annotated[
        str,
        option(
            "The rule that chooses actions: default, limiter, ranks, published or fixed:weight=W. "
            "Settings follow colons, as in default:floor=0.3.",
            BUDGET,
        ),
    ] = "default",
    setup: Setup,
    on_harmful_baseline: Annotated[
        str, option("What to do if the baseline breaks the budget: raise, halt or warn.", LEARNER)
    ] = "raise",
    output: Output,
) -> None:
    """Oversee an agent in any Gymnasium environment, and save a trace and a report.

    The bundled environments, such as cco/SWE-v0, bring their own baseline, agent and overseers.
    """
    from cco.experiments._runs import commands
    from cco.experiments._runs.settings import cost_budget

    options = setup.under(budget, cost_limit).given()
    asked = _USUAL_RATE if budget is None else budget
    options["budget"] = asked if cost_limit is None else cost_budget(cost_limit, options)
    options.pop("max_cost", None)
    options |= {"steps": steps, "seed": seed, "adversary": adversary, "compare": compare}
    options |= {"rule": rule, "on_harmful_baseline": on_harmful_baseline}
    commands.run_and_show(env, options, output)


def stress(
    *,
    env: GridEnv = "synthetic",
    steps: Annotated[int, option("The steps to run for each adversary and rule.")] = 5000,
    seeds: Seeds = 1,
    budget: OptionalRate = None,
    cost_limits: CostLimits = None,
    setup: Setup,
    grid: Grid,
    output: Output,
) -> None:
    """Run every adversary against every rule, and show which rules keep the budget."""
    from cco.experiments._sweeps import commands

    setup = setup.under(budget, cost_limits)
    rates = [_USUAL_RATE if budget is None else budget]
    budgets = commands.costs(cost_limits, setup) or rates
    commands.run_stress(env, budgets, steps, seeds, setup, grid, output)


def sweep(
    *,
    env: GridEnv = "synthetic",
    steps: Annotated[int, option("The steps to run for each budget, rule and seed.")] = 5000,
    seeds: Seeds = 5,
    budgets: Annotated[
        list[str] | None,
        option(
            "Violation rates, separated by commas. Default: 1%,2%,5%,10%,20%.",
            BUDGET,
            "--budgets",
            "--budget",
        ),
    ] = None,
    cost_limits: CostLimits = None,
    setup: Setup,
    grid: Grid,
    output: Output,
) -> None:
    """Run every combination of budget, rule and seed, and plot what each budget costs.

    Repeat the command with the same --out to resume it.
    """
    from cco.experiments._sweeps import commands

    setup = setup.under(budgets, cost_limits)
    asked = commands.costs(cost_limits, setup) or commands.items(budgets)
    commands.run_sweep(env, asked, steps, seeds, setup, grid, output)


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
    output: Output,
) -> None:
    """Overlay saved runs in one picture and one page."""
    from cco.experiments._runs import commands

    commands.report(folders, output)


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
    "Gate an LLM agent's tool calls": (gate.gate, gate.plan, store.status, store.review),
    "Put the gate in front of any agent": (serve.serve, mcp.mcp),
    "Test and train overseers": (diagnose.diagnose, probe.probe, train.train, train.triage),
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(flattened(_command))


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
