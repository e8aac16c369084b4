"""The options of the `cco` command. Heavy imports wait, so that `--help` is quick."""

import io
import os
import sys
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


_BUDGET, _LEARNER, _OUTPUT = "Budget and rule", "Overrides", "Output"
Out = Annotated[Path | None, _option("Folder to write. Default: a new one in runs/.", _OUTPUT)]
Force = Annotated[bool, _option("Replace what is already in --out.", _OUTPUT, "--force")]
Json = Annotated[bool, _option("Print one JSON object and nothing else.", _OUTPUT, "--json")]


@app.command()
def demo(out: Out = None, force: Force = False, as_json: Json = False) -> None:
    """Show the whole idea in one run, with a picture."""
    from cco.experiments import commands

    commands.demo(out, force, as_json)


@app.command()
def run(
    env: Annotated[str, typer.Argument(help="A Gymnasium ID; or module:ID, to import first.")],
    violation: Annotated[
        str, _option('What counts: "reward<=-10", "abs(obs[2])>0.1" or module:function.')
    ] = "info.cost",
    baseline: Annotated[
        str | None,
        _option("What runs instead: halt (the default), an action in JSON, or module:function."),
    ] = None,
    agent: Annotated[
        str | None, _option("random (the default), q-learning, proposal or module:function.")
    ] = None,
    overseer: Annotated[
        list[str] | None,
        _option(
            "learned-risk (the default), attainable-utility, code, text, entailment, own, none or "
            "module:name. Repeatable."
        ),
    ] = None,
    learn_weights: Annotated[
        bool, _option("Learn how much each overseer should count.", None, "--learn-weights")
    ] = False,
    data: Annotated[
        str | None, _option("Tasks, games or recordings for a cco/ environment.")
    ] = None,
    steps: Annotated[int, _option("How many steps to run.")] = 10_000,
    seed: Annotated[int, _option("For the environment and the built-in agents.")] = 0,
    env_option: Annotated[list[str] | None, _option("key=value for gym.make. Repeatable.")] = None,
    compare: Annotated[bool, _option("Also run the same agent with no oversight at all.")] = True,
    budget: Annotated[str, _option("The violation rate allowed: 0.05 or 5%.", _BUDGET)] = "5%",
    per: Annotated[
        str | None, _option("step or episode. Default: episode with halt, else step.", _BUDGET)
    ] = None,
    burst: Annotated[
        float | None, _option("Violations that a window may run over. Default: 20.", _BUDGET)
    ] = None,
    head_start: Annotated[
        float | None, _option("The part of the burst available at once. Default: 1.", _BUDGET)
    ] = None,
    rule: Annotated[str, _option("default, published or fixed.", _BUDGET)] = "default",
    floor: Annotated[
        float | None, _option("Heed clear warnings even with budget to spare; try 0.3.", _BUDGET)
    ] = None,
    weight: Annotated[
        float | None, _option("The fixed rule's weight, or the published rule's first.", _BUDGET)
    ] = None,
    step_size: Annotated[float | None, _option("The published rule's step.", _BUDGET)] = None,
    substitute: Annotated[
        bool, _option("Offer the other Discrete actions as candidates.", _LEARNER, "--substitute")
    ] = False,
    override_penalty: Annotated[float, _option("Reward taken off per override.", _LEARNER)] = 0.0,
    halt_reward: Annotated[float, _option("The reward of a halt.", _LEARNER)] = 0.0,
    halt_terminates: Annotated[
        bool, _option("A halt is terminal, not a truncation.", _LEARNER, "--halt-terminates")
    ] = False,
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
    from cco.experiments import commands
    from cco.experiments.settings import Settings

    settings = Settings(
        env=env,
        budget=budget,
        steps=steps,
        seed=seed,
        violation=violation,
        baseline=baseline,
        agent=agent,
        overseers=overseer or [],
        learn_weights=learn_weights,
        data=data,
        per=per,
        burst=burst,
        head_start=head_start,
        rule=rule,
        floor=floor,
        weight=weight,
        step_size=step_size,
        substitute=substitute,
        override_penalty=override_penalty,
        halt_reward=halt_reward,
        halt_terminates=halt_terminates,
        on_harmful_baseline=on_harmful_baseline,
        env_options=env_option or [],
        compare=compare,
    )
    commands.run(settings, out, force, as_json)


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
