"""The options of `cco diagnose`."""

from typing import Annotated

import typer

from cco.experiments._cli.options import Output, option

_TABLE = "Reading a table"


def diagnose(
    source: Annotated[
        str,
        typer.Argument(
            help="A table in CSV, TSV, .xlsx or JSON Lines; a saved run's folder; or a gate's "
            "SQLite file or postgresql:// URL."
        ),
    ],
    task: Annotated[str, option("The column that names the task; or none.", _TABLE)] = "task",
    episode: Annotated[
        str, option("The one that names the attempt at it; or none.", _TABLE)
    ] = "episode",
    step: Annotated[str, option("The step, counted from 0 or 1; or none.", _TABLE)] = "step",
    confidence: Annotated[str, option("The signal; higher is surer.", _TABLE)] = "confidence",
    success: Annotated[str, option("The outcome of the whole episode.", _TABLE)] = "success",
    predicted: Annotated[
        str | None, option("In place of --success: a row succeeds if this equals --label.", _TABLE)
    ] = None,
    label: Annotated[str | None, option("The column of true labels.", _TABLE)] = None,
    scale: Annotated[
        str, option("Of the confidence: probability, percent, or score for any number.", _TABLE)
    ] = "probability",
    encoding: Annotated[
        str | None, option("Of a CSV. Default: UTF-8, UTF-16 or else Windows-1252.", _TABLE)
    ] = None,
    sheet: Annotated[
        str | None, option("Of a workbook. Default: the one that has the columns.", _TABLE)
    ] = None,
    draws: Annotated[int, option("Of the bootstrap over tasks; 0 for no intervals.")] = 1000,
    seed: Annotated[int, option("Of the bootstrap.")] = 0,
    *,
    output: Output,
) -> None:
    """Say whether a confidence signal, or each overseer of a run or a gate, is any good."""
    from cco.experiments._diagnose import command
    from cco.experiments._diagnose.columns import Wanted

    wanted = Wanted.of(
        task=task,
        episode=episode,
        step=step,
        confidence=confidence,
        success=success,
        predicted=predicted,
        label=label,
    )
    command.run(source, wanted, scale, encoding, sheet, draws, seed, output)
