"""The options of the commands that work on a gate's store."""

from typing import Annotated

import typer

from cco.experiments._cli.options import Json, option

Store = Annotated[str, typer.Argument(help="A gate's SQLite file or postgresql:// URL.")]


def status(store: Store, as_json: Json = False) -> None:
    """Show a gate's budgets, its verdicts, and what awaits a label."""
    from cco._gate import commands

    commands.status(store, as_json)


def review(
    store: Store,
    approve: Annotated[
        list[str] | None, option("The id of a verdict whose call is right. Repeatable.")
    ] = None,
    reject: Annotated[
        list[str] | None, option("The id of a verdict whose call is wrong. Repeatable.")
    ] = None,
    kind: Annotated[str | None, option("With budgets for kinds: what kind of wrong.")] = None,
    as_json: Json = False,
) -> None:
    """Label the calls that await it, one by one. With --json, list them and ask nothing."""
    from cco._gate import commands

    commands.review(store, approve or [], reject or [], kind, as_json)
