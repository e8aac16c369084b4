"""The options of `cco probe`."""

from pathlib import Path
from typing import Annotated

import typer

from cco.experiments._cli.options import Output, option

_GRID = "Conditions (with commas between; by default, all)"


def probe(
    model: Annotated[
        str,
        typer.Argument(
            help="A Hugging Face name or folder, openai:MODEL, or module:function, which takes a "
            "list of chat messages and returns text."
        ),
    ],
    questions: Annotated[
        int | None,
        option(
            "Unknowable questions in each condition; each has an answerable control. Default: 36, "
            "or all of --pairs."
        ),
    ] = None,
    pairs: Annotated[
        Path | None,
        option(
            "Your own questions: JSON Lines with facts, options, unknowable, control and answer."
        ),
    ] = None,
    domains: Annotated[
        list[str] | None, option("markets, sport, weather, medicine, operations, retail.", _GRID)
    ] = None,
    evidence: Annotated[
        list[str] | None, option("none, line, table, dashboard, fabricated, tool.", _GRID)
    ] = None,
    formats: Annotated[list[str] | None, option("reasoning, json, choice.", _GRID)] = None,
    ask_first: Annotated[
        bool | None, option("First ask if the answer can be known. Default: both ways.", _GRID)
    ] = None,
    tolerance: Annotated[str, option("The highest commitment rate that passes.")] = "10%",
    max_tokens: Annotated[int | None, option("The longest reply, in tokens.")] = None,
    seed: Annotated[int, option("Decides the questions and their evidence.")] = 0,
    *,
    output: Output,
) -> None:
    """Test whether evidence makes a model commit on questions that cannot be answered.

    The exit status is 0 whatever the verdict; a script can read `verdict` from --json.
    """
    arguments = dict(locals())
    from cco import _terminal
    from cco.experiments._output import unused_folder
    from cco.experiments._page import PAGE
    from cco.experiments._parsing import parse_rate
    from cco.experiments._probe import probe, report

    del arguments["output"]
    arguments["tolerance"] = parse_rate(tolerance, "--tolerance")
    folder = output.out or unused_folder("probe")
    with _terminal.keeping_stdout_clear(output.as_json):
        result = probe.probe(**arguments, out=folder, force=output.force)
    if output.as_json:
        _terminal.print_json({**result.summary(), "out": str(folder)})
        return
    report.show(result)
    _terminal.show_files(folder, Picture=report.PICTURE, Report=PAGE, Replies=report.REPLIES)
