"""The options of `cco mcp`."""

from typing import Annotated

import typer

from cco.experiments._cli.options import option
from cco.experiments._cli.serve import GateOptions, open_gate

_PROXY = "Proxy"


def mcp(
    *,
    command: Annotated[
        list[str], typer.Argument(help="After --, the command that starts the MCP server.")
    ],
    options: GateOptions,
    trust_hints: Annotated[
        bool,
        option("Believe the server when it says that a tool only reads.", _PROXY, "--trust-hints"),
    ] = False,
    prompts: Annotated[
        bool,
        option(
            "Ask in the client, if it can show a form. Turn this off if the client or its model "
            "fills in forms automatically.",
            _PROXY,
        ),
    ] = True,
    wait: Annotated[
        float,
        option(
            "Seconds to hold a call for a reviewer, before telling the agent that it awaits "
            "approval. Keep this below the client's own time limit.",
            _PROXY,
        ),
    ] = 50,
    name: Annotated[
        str | None,
        option(
            "The episode name for this server's calls, by which reviewers can filter. "
            "Default: the program's name and a digest of its command.",
            _PROXY,
        ),
    ] = None,
    new_period: Annotated[
        bool,
        option(
            "Allow a budget or audit that differs from the store's. Other gates on the store "
            "then stop until you restart them.",
            _PROXY,
            "--new-period",
        ),
    ] = False,
) -> None:
    """Put the gate in front of an MCP server: cco mcp -- COMMAND…"""
    from cco._extras import require

    require("mcp", "mcp")
    from cco._server.mcp.command import ProxySettings, run
    from cco.overseers._calls.proxy_panel import proxy_panel

    proxy = ProxySettings(command, options.config, name, trust_hints, prompts, wait, new_period)
    status = run(
        options.settings(), proxy, lambda settings, make: open_gate(settings, proxy_panel, make)
    )
    raise typer.Exit(status)
