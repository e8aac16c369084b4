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
    task: Annotated[str, option("The column that names the task, or none.", _TABLE)] = "task",
    episode: Annotated[
        str, option("The column that names the attempt at the task, or none.", _TABLE)
    ] = "episode",
    step: Annotated[str, option("The column of step numbers, or none.", _TABLE)] = "step",
    confidence: Annotated[
        str, option("The column of the signal. Higher means more likely to succeed.", _TABLE)
    ] = "confidence",
    success: Annotated[
        str, option("The column with the whole episode's outcome.", _TABLE)
    ] = "success",
    predicted: Annotated[
        str | None,
        option("The column of predictions, to compare with --label instead of --success.", _TABLE),
    ] = None,
    label: Annotated[str | None, option("The column of true labels.", _TABLE)] = None,
    scale: Annotated[
        str,
        option("The scale of the signal: probability, percent, or score for any number.", _TABLE),
    ] = "probability",
    encoding: Annotated[
        str | None,
        option("The file's encoding. Default: UTF-8, UTF-16 or else Windows-1252.", _TABLE),
    ] = None,
    sheet: Annotated[
        str | None, option("The workbook's sheet. Default: the one that has the columns.", _TABLE)
    ] = None,
    draws: Annotated[int, option("Bootstrap draws: 100 to 100,000, or 0 for no intervals.")] = 1000,
    seed: Annotated[int, option("The seed of the bootstrap.")] = 0,
    *,
    output: Output,
) -> None:
    """Check whether a confidence signal, or each overseer of a run or a gate, predicts success."""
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
