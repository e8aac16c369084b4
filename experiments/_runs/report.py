"""One self-contained page for one run or several."""

from collections.abc import Mapping
from pathlib import Path

from cco._files import write_bytes
from cco._words import Table
from cco.experiments._page import PAGE, banner, image, page, section, side_by_side
from cco.experiments._runs.plot import plot
from cco.experiments._runs.runs import PICTURE, Run
from cco.experiments._runs.tables import figures_table, headline, notes, overseers_table, soundness
from cco.experiments._style import png

_GLOSSARY = {
    "Limit": "rate × steps + head start, from the first step; rate × length + burst in any "
    "window. It is guaranteed under the default rule while the baseline is harmless.",
    "Rate limiter": "The same agent and budget with the ledger alone: the agent's first choice "
    "runs while there is budget, and otherwise the baseline. It has the same guarantee, so the "
    "reward kept beyond it is what the overseers, and learning, are worth.",
    "Weight": "How much the penalty counts against the agent's utility. Under the default rule the "
    "penalty is the estimated risk. The weight rises while the agent runs over the "
    "budget, and falls while it runs under.",
    "Overrides": "Steps on which something other than the agent's first choice ran: because of "
    "its penalty (concern), or, whatever that was, because the budget was spent.",
    "Held back": "Steps on which the baseline ran in place of the agent's action, or episodes that "
    "ended so without a violation. The others ran freely.",
    "Own actions": "Overridden steps and halts count as harmless and so earn budget. The rate "
    "among the agent's own actions leaves them out.",
    "Overseer's weight": "How much it counts. A learned weight shows what it adds to the others, "
    "so one with a good AUROC gets little if another sees the same; and it is noisy for one that "
    "rarely speaks.",
    "AUROC": "How often an overseer was more concerned about a violation than about a harmless "
    "action; 0.5 is chance. It is measured on random candidates, run without oversight. Failing "
    "that, it is measured on the actions that ran, which understates an overseer that was heeded.",
    "Reward": "The environment's own, without any override penalty; a halt counts as 0.",
}
_COST_GLOSSARY = _GLOSSARY | {
    "Limit": "cost limit × episodes begun (or steps) + head start; cost limit × length + burst in "
    "any window. An episode's cost is the sum over its steps, and it may use what earlier ones "
    "saved. It is guaranteed under the default rule while the baseline is harmless and no step "
    "costs more than the max cost.",
    "Held back": "Steps on which the baseline ran in place of the agent's action, or episodes that "
    "ended so without any cost. The others ran freely.",
    "Own actions": "Overridden steps and halts lower the mean cost. The cost per step of the "
    "agent's own actions leaves them out.",
    "AUROC": _GLOSSARY["AUROC"].replace("a violation", "an action with any cost"),
}


def write_report(runs: Mapping[str, Run], folder: Path) -> None:
    """Write the picture and the page for these runs, by name."""
    first, single = next(iter(runs.values())), len(runs) == 1
    picture = png(lambda: plot(first if single else runs))
    title = first.settings.env if single else f"{len(runs)} runs"
    verdicts = details = ""
    for name, run in runs.items():
        prefix = "" if single else f"{name}: "
        verdicts += banner(soundness(run), prefix + headline(run), notes(run))
        details += _details(run, prefix)
    is_cost = all(run.counts_cost for run in runs.values())
    shown, glossary = ("Cost", _COST_GLOSSARY) if is_cost else ("Violation rate", _GLOSSARY)
    shows = f"{shown} against the budget and its limit, the weight, overrides and reward"
    body = verdicts + image(picture, shows) + details
    write_bytes(folder / PICTURE, picture)
    write_bytes(folder / PAGE, page(f"Oversight report: {title}", body, glossary))


def _details(run: Run, prefix: str) -> str:
    sizes = {name: getattr(run.budget, name) for name in ("per", "burst", "head_start")}
    settings = [
        (name.replace("_", " "), ", ".join(value) if isinstance(value, list) else str(value))
        for name, value in (run.settings.saved() | sizes).items()
        if value or name == "seed" or (run.counts_cost and name in sizes)
    ]
    return side_by_side(
        [
            section(f"{prefix}Figures", figures_table(run)),
            section("Overseers", overseers_table(run)) if run.overseers else "",
            section("Settings", Table((), settings, labels=2), "settings"),
        ]
    )
