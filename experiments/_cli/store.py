"""The options of the commands that work on a gate's store."""

from typing import Annotated

import typer

from cco.experiments._cli.options import Json, option

Store = Annotated[
    str,
    typer.Argument(
        help="A gate's SQLite file or postgresql:// URL. By default cco serve uses oversight.db, "
        "and cco mcp ~/.cco/mcp.db. Give PostgreSQL's password in PGPASSWORD or ~/.pgpass."
    ),
]

_ANSWERS, _FILTERS = "Answers", "Filters"


def status(
    store: Store,
    check: Annotated[
        bool, option("Exit with 1 if a budget is broken or the gate is stalled.", None, "--check")
    ] = False,
    max_wait: Annotated[
        float, option("Seconds without an answer after which the gate counts as stalled.")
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
        str | None, option("The kind of violation, if kinds have their own budgets.", _ANSWERS)
    ] = None,
    comment: Annotated[
        str | None, option("A comment, which the agent reads after a rejection.", _ANSWERS)
    ] = None,
    correct: Annotated[
        bool, option("Replace those verdicts' earlier answers.", _ANSWERS, "--correct")
    ] = False,
    reviewer: Annotated[
        str | None, option("Your name, for the record. Default: your login.", _ANSWERS)
    ] = None,
    group: Annotated[str | None, option("Only this group's calls.", _FILTERS)] = None,
    tool: Annotated[str | None, option("Only calls to this tool.", _FILTERS)] = None,
    episode: Annotated[str | None, option("Only this conversation's calls.", _FILTERS)] = None,
    as_json: Json = False,
) -> None:
    """Answer or label the calls that are waiting, one at a time.

    Type y to approve, n to reject, s to skip or q to quit. "n: COMMENT" adds a
    comment, and "n KIND: COMMENT" also names the kind of violation. Type u to
    show the call's secrets, m to show the conversation, or b to go back and
    correct your last answer.

    With --approve or --reject, nothing is asked, and one bad id stops all the
    answers. With --json, the first 1,000 waiting calls are only listed.
    """
    from cco._gate import review_command

    details = review_command.Details(reviewer, kind, comment, correct)
    filters = {"group": group, "tool": tool, "episode": episode}
    review_command.review(store, approve or [], reject or [], details, filters, as_json)
