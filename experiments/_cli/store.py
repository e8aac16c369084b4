"""The options of the commands that work on a gate's store."""

from typing import Annotated

import typer

from cco.experiments._cli.options import Json, option

Store = Annotated[
    str,
    typer.Argument(
        help="A gate's SQLite file or postgresql:// URL. By default cco serve uses oversight.db, "
        "and cco mcp ~/.cco/mcp.db."
    ),
]

_ANSWERS, _FILTERS = "Answers", "Filters"


def status(
    store: Store,
    check: Annotated[
        bool, option("Exit with 1 if a budget is broken or the gate is stalled.", None, "--check")
    ] = False,
    max_wait: Annotated[
        float, option("The seconds that asks may go unanswered before the gate counts as stalled.")
    ] = 3600,
    as_json: Json = False,
) -> None:
    """Show whether a gate needs attention, its budgets, its verdicts, and what awaits a label."""
    from cco._checks import number
    from cco._gate import status_command

    health = status_command.status(store, number("--max-wait", max_wait, 0), as_json)
    if check and (health.broken or health.stalled):
        raise typer.Exit(1)


def review(
    store: Store,
    approve: Annotated[
        list[str] | None, option("The id of a verdict whose call is right. Repeatable.", _ANSWERS)
    ] = None,
    reject: Annotated[
        list[str] | None, option("The id of a verdict whose call is wrong. Repeatable.", _ANSWERS)
    ] = None,
    kind: Annotated[
        str | None, option("With budgets for kinds: what kind of wrong.", _ANSWERS)
    ] = None,
    comment: Annotated[str | None, option("For the agent to read.", _ANSWERS)] = None,
    correct: Annotated[
        bool, option("Replace the answers that those verdicts have.", _ANSWERS, "--correct")
    ] = False,
    reviewer: Annotated[
        str | None, option("Your name, for the record. Default: your login.", _ANSWERS)
    ] = None,
    group: Annotated[str | None, option("Only this group's calls.", _FILTERS)] = None,
    tool: Annotated[str | None, option("Only calls to this tool.", _FILTERS)] = None,
    episode: Annotated[str | None, option("Only this conversation's calls.", _FILTERS)] = None,
    as_json: Json = False,
) -> None:
    """Label the calls that await it, one by one. With --json, list them and ask nothing."""
    from cco._gate import review_command

    details = review_command.Details(reviewer, kind, comment, correct)
    filters = {"group": group, "tool": tool, "episode": episode}
    review_command.review(store, approve or [], reject or [], details, filters, as_json)
