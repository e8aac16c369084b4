"""The options of `cco serve`, and those that `cco mcp` shares with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cco.experiments._cli.options import BUDGET, option

if TYPE_CHECKING:
    from cco._control.budget import Budget
    from cco._gate.gate import Gate
    from cco._panel import Overseer
    from cco._server.settings import BudgetTable, Settings

_TOOLS, _SERVICE = "Tiers", "Service"
_TIERS = ("read", "write", "irreversible", "deny")  # a pattern given twice gets the stricter


@dataclass(frozen=True)
class GateOptions:
    config: Annotated[Path | None, option("A TOML file of settings. Flags override it.")] = None
    store: Annotated[
        str | None,
        option(
            "A SQLite file or a postgresql:// URL. Default: oversight.db, beside any --config "
            "file. For mcp without --config: ~/.cco/mcp.db."
        ),
    ] = None
    overseers: Annotated[
        list[str] | None,
        option(
            "tool-calls (the default), proxy=MODEL, judge=MODEL or module:name. Repeatable.",
            None,
            "--overseer",
        ),
    ] = None
    effects: Annotated[
        str | None, option("A TOML file that says what your own shell commands do.")
    ] = None
    timeout: Annotated[
        float | None,
        option("Seconds until an unanswered call is withdrawn. Default: never; for mcp, an hour."),
    ] = None
    shadow: Annotated[
        bool | None,
        option("Allow every call that no rule denies, and record what the gate would have done."),
    ] = None
    budget: Annotated[
        str | None,
        option(
            "The share of writes that may be wrong and run without a review, such as 2%. "
            "Default: the store's, or 5%.",
            BUDGET,
        ),
    ] = None
    audit: Annotated[
        str | None,
        option(
            "How many allowed calls to ask about at random: adaptive, a share such as 10%, or none "
            "if you label every call yourself. Default: the store's, or adaptive.",
            BUDGET,
        ),
    ] = None
    read: Annotated[
        list[str] | None, option("Tools that only read, such as 'get_*'. Repeatable.", _TOOLS)
    ] = None
    write: Annotated[
        list[str] | None, option("Tools that write, which is the default. Repeatable.", _TOOLS)
    ] = None
    irreversible: Annotated[
        list[str] | None, option("Tools to ask about every time. Repeatable.", _TOOLS)
    ] = None
    deny: Annotated[list[str] | None, option("Tools that never run. Repeatable.", _TOOLS)] = None

    def settings(self, **more_flags: Any) -> "Settings":
        from cco._server.settings import Settings

        flags = vars(self) | more_flags
        tiers = {pattern: tier for tier in _TIERS for pattern in flags.pop(tier) or ()}
        file, flags["tiers"] = flags.pop("config"), tiers or None
        return Settings.load(file, {key: one for key, one in flags.items() if one is not None})


def serve(
    *,
    options: GateOptions,
    host: Annotated[str | None, option("Where to listen. Default: 127.0.0.1.", _SERVICE)] = None,
    port: Annotated[
        int | None, option("The port, or 0 for any free one. Default: 8000.", _SERVICE)
    ] = None,
    webhook: Annotated[
        str | None, option("A URL to notify of each call that needs an answer.", _SERVICE)
    ] = None,
    tokens: Annotated[
        str | None,
        option("The file for generated tokens. Default: beside the store.", _SERVICE),
    ] = None,
) -> None:
    """Serve the gate over HTTP, with a page for the reviewer.

    The bearer tokens come from CCO_AGENT_TOKEN and CCO_REVIEWER_TOKEN. If
    those are not set, the first start generates and prints them.

    If you give no tier at all, the service takes over the deny and
    irreversible rules that the store was last opened with.
    """
    from cco._extras import require

    for module in ("fastapi", "httpx", "prometheus_client", "uvicorn"):
        require(module, "serve")
    from cco._server import command

    command.serve(options.settings(host=host, port=port, webhook=webhook, tokens=tokens), open_gate)


def open_gate(
    settings: "Settings",
    panel: "Callable[..., list[Overseer]] | None" = None,
    make: "Callable[..., Gate] | None" = None,
) -> "Gate":
    """`panel(effects=...)` makes the overseers that the name `tool-calls` stands for.

    `make` is called in place of `Gate`, with the same arguments.
    """
    from cco._gate.gate import Gate
    from cco._server import stores
    from cco.experiments._gate.options import named_overseers, parse_audit
    from cco.overseers import tool_call_panel

    if settings.effects and "tool-calls" not in settings.overseers:
        raise ValueError("effects are for the overseers of tool-calls, which is not listed")
    overseers: list[Overseer] = []
    for name in settings.overseers:
        if name == "tool-calls":
            overseers += (panel or tool_call_panel)(effects=settings.effects)
        else:
            overseers += named_overseers(name)
    audit = parse_audit(str(settings.audit.share), seed=0)
    details = settings.audit.model_dump(exclude={"share"})
    audit = audit and replace(audit, seed=None, **details)  # a seed would foretell the draws
    budgets = [_budget(table) for table in settings.budget]
    if not settings.shadow:
        budgets, audit = stores.continued(settings.store, budgets, audit, settings.model_fields_set)
    return (make or Gate)(
        budgets,
        overseers,
        audit=audit,
        tiers=stores.tiers_for(settings),
        keep_messages=True,
        **settings.model_dump(
            include={"store", "timeout", "fitted", "shadow", "keep_vetoes", "floor"}
        ),
    )


def _budget(table: "BudgetTable") -> "Budget":
    from cco._control.budget import Budget
    from cco.experiments._parsing import parse_rate

    given = table.model_dump(exclude_none=True)
    for key, name in (("rate", "the budget"), ("group_rate", "group_rate")):
        if key in given:
            given[key] = parse_rate(str(given[key]), name)
    return Budget(**given)
