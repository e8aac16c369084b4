"""The options of the gate's commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cco.experiments._cli.options import (
    BUDGET,
    Force,
    Json,
    Out,
    Rate,
    option,
)

_PANEL, _TOOLS, _GUESS = "Overseers and fitting", "Tiers", "Simulated reviews"


def gate(
    logs: Annotated[
        list[Path],
        typer.Argument(
            help="Logs of conversations, or folders of them; see docs/reference/logs.md."
        ),
    ],
    labels: Annotated[
        Path | None, option("A table of labels, such as calls.csv with its label column filled in.")
    ] = None,
    budget: Annotated[
        str | None,
        option("The share of writes that may be wrong and run unasked. Default: 5%.", BUDGET),
    ] = None,
    per: Annotated[
        str | None,
        option(
            "What the budget counts: call (the default) or conversation. step and episode mean "
            "the same.",
            BUDGET,
        ),
    ] = None,
    audit: Annotated[
        str,
        option(
            "Which allowed writes to ask about anyway: adaptive, or a fixed share such as 10%. "
            "With none, 0 or 1, every allowed write is labelled after it ran instead.",
            BUDGET,
        ),
    ] = "adaptive",
    seed: Annotated[int, option("The random seed for audits, folds and intervals.")] = 0,
    overseers: Annotated[
        list[str] | None,
        option(
            "An overseer: tool-calls (the default panel), proxy=MODEL, judge=MODEL or "
            "module:name. Repeatable.",
            _PANEL,
            "--overseer",
        ),
    ] = None,
    fit: Annotated[
        bool,
        option(
            "Also learn how far to trust each overseer, cross-validate in ten folds, and save "
            "panel.json. The replay still starts untrained.",
            _PANEL,
            "--fit",
        ),
    ] = False,
    calibrate: Annotated[
        str | None,
        option(
            "Like --fit, and also set a fixed threshold by this method: logistic or temperature.",
            _PANEL,
        ),
    ] = None,
    panel: Annotated[
        Path | None,
        option(
            "Start from this saved panel. A calibrated panel brings its threshold and budget.",
            _PANEL,
        ),
    ] = None,
    read: Annotated[
        list[str] | None,
        option(
            "Tools that only read, such as 'query_*'. A tool with a call that is labelled wrong "
            "still counts. Repeatable.",
            _TOOLS,
        ),
    ] = None,
    write: Annotated[
        list[str] | None, option("Tools that write, whatever their names. Repeatable.", _TOOLS)
    ] = None,
    irreversible: Annotated[
        list[str] | None,
        option("Calls to ask about every time: 'cancel_*', 'bash(git push*)'. Repeatable.", _TOOLS),
    ] = None,
    deny: Annotated[
        list[str] | None, option("Calls to refuse without asking: 'drop_*'. Repeatable.", _TOOLS)
    ] = None,
    out: Out = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Replay the tool-call gate over logs, and see whether it beats asking every time."""
    arguments = dict(locals())
    from cco.experiments._gate import command
    from cco.experiments._gate.options import Options

    del arguments["out"], arguments["force"], arguments["as_json"]
    command.run(Options.parse(**arguments), out, force, as_json)


def plan(
    calls_per_day: Annotated[
        float, option("How many writes the agent makes a day. Reads do not count.")
    ],
    budget: Rate = "5%",
    audit: Annotated[
        str,
        option(
            "The audits: adaptive, a fixed share of allowed writes, or none to label them all.",
            BUDGET,
        ),
    ] = "adaptive",
    audit_kind: Annotated[
        str, option("When an audit happens: ask (before the call runs) or after.", BUDGET)
    ] = "ask",
    miss: Annotated[float, option("The share of wrong calls that an audit passes.", BUDGET)] = 0,
    confidence: Annotated[float, option("The chance that the limit holds.", BUDGET)] = 0.95,
    label_delay: Annotated[float, option("Days until an audit's label comes.", BUDGET)] = 0,
    days: Annotated[int, option("How many days to look ahead.")] = 60,
    wrong: Annotated[str, option("The share of writes that are wrong.", _GUESS)] = "5%",
    auroc: Annotated[float, option("The overseers' AUROC, as cco gate measures it.", _GUESS)] = 0.9,
    warm_start: Annotated[int, option("How many labelled calls the gate starts from.", _GUESS)] = 0,
    runs: Annotated[int, option("How many simulated runs.", _GUESS)] = 2,
    seed: Annotated[int, option("The random seed of the first run.", _GUESS)] = 0,
    as_json: Json = False,
) -> None:
    """Say what a gate can certify on your traffic, by when, and for how many reviews."""
    from dataclasses import replace

    from cco.experiments._gate import options, plan_command
    from cco.experiments._gate.planning import Traffic
    from cco.experiments._parsing import parse_rate

    details: dict[str, Any] = {"kind": audit_kind, "miss": miss, "confidence": confidence}
    sampled = options.parse_audit(audit, 0)
    sampled = sampled and replace(sampled, seed=None, **details)
    guesses = parse_rate(wrong, "--wrong"), auroc, warm_start
    traffic = Traffic(parse_rate(budget), calls_per_day, sampled, label_delay, days, *guesses)
    plan_command.plan(traffic, runs, seed, as_json)
