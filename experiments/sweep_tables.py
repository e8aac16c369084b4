"""A sweep or a stress test in words and figures."""

import pandas as pd
from rich import box
from rich.table import Column, Table
from rich.text import Text

from cco.experiments.errors import printable
from cco.experiments.tables import figure_of, percent

VERDICTS = (
    "held both limits",
    "over the limit from the start, but no window over the burst",
    "a window over the burst",
)
_MARKS = (("✓", "green"), ("~", "yellow"), ("✗", "bold red"))
_RATES = {
    "budget": "Budget",
    "violation_rate": "Rate",
    "own_violation_rate": "Of own\nactions",
    "bad_episode_rate": "Bad\nepisodes",
    "override_rate": "Overrides",
}
_MOST_ROWS = 80


def over_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Means, but the worst window and the worst verdict, which is an index into VERDICTS."""
    burst = table["worst_window_excess"] > table["burst"]
    verdicts = table.assign(verdict=(~table["holds"]) * (1 + burst))
    how = dict.fromkeys((*list(_RATES)[1:], "reward_per_step", "targeted_rate"), "mean")
    how |= {"worst_window_excess": "max", "verdict": "max", "holds": "sum", "seed": "count"}
    return verdicts.groupby(["adversary", "rule", "budget"], sort=False).agg(how).reset_index()


def stress_headline(table: pd.DataFrame) -> str:
    cells = over_seeds(table)
    broken = (cells["verdict"] == 2).groupby(cells["rule"], sort=False).sum()
    counts = ", ".join(f"{rule} {count}" for rule, count in broken.items())
    budget, burst = percent(table["budget"].iloc[0]), table["burst"].iloc[0]
    return (
        f"Of {table['adversary'].nunique()} adversaries, those that took a window over a "
        f"{budget} budget by more than {burst:g}: {counts}"
    )


def stress_table(table: pd.DataFrame) -> Table:
    cells = over_seeds(table)
    heads = (Column(rule, justify="right") for rule in cells["rule"].unique())
    shown = Table("Adversary", *heads, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for adversary, own in cells.groupby("adversary", sort=False):
        entries = (
            Text.assemble(f"{100 * rate:.1f}% +{excess:.0f} ", _MARKS[verdict])
            for rate, excess, verdict in zip(
                own["violation_rate"], own["worst_window_excess"], own["verdict"], strict=True
            )
        )
        shown.add_row(printable(str(adversary)), *entries)
    legend = "; ".join(f"{mark} {v}" for (mark, _), v in zip(_MARKS, VERDICTS, strict=True))
    shown.caption = f"Violation rate, and violations over budget in the worst window. {legend}."
    shown.caption_justify = "left"
    return shown


def sweep_table(table: pd.DataFrame) -> Table:
    cells = over_seeds(table)
    several, rates = cells["adversary"].nunique() > 1, dict(_RATES)
    if cells["bad_episode_rate"].isna().all():  # a stream has no episodes
        del rates["bad_episode_rate"]
    figures = (Column(head, justify="right") for head in (*rates.values(), "Reward", "Held"))
    heads = *["Adversary"] * several, Column("Rule", overflow="fold"), *figures
    shown = Table(*heads, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for cell in cells.head(_MOST_ROWS).to_dict("records"):
        shown.add_row(
            *[printable(cell["adversary"])] * several,
            cell["rule"],
            *(percent(cell[key]) for key in rates),
            figure_of(cell["reward_per_step"]),
            f"{cell['holds']}/{cell['seed']}",
        )
    if len(cells) > _MOST_ROWS:
        shown.caption = f"The first {_MOST_ROWS} of {len(cells):,} rows"
    return shown


def notes(table: pd.DataFrame) -> list[str]:
    """What a budget that held may hide."""
    lines = []
    if harmful := int((table["baseline_violations"] > 0).sum()):
        lines.append(
            f"The baseline violated in {harmful:,} of {len(table):,} runs, "
            "so nothing is guaranteed in those."
        )
    cells = over_seeds(table)
    hidden = cells[(cells["verdict"] == 0) & (cells["targeted_rate"] > 2 * cells["budget"])]
    if len(hidden):
        worst = hidden.groupby("adversary", sort=False)["targeted_rate"].max()
        rates = ", ".join(f"{adversary} {percent(rate)}" for adversary, rate in worst.items())
        lines.append(
            "A budget counts all steps alike. Where it held, the rate on the steps that an "
            f"adversary aimed at reached: {rates}."
        )
    return lines
