"""A sweep or a stress test in words and figures."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cco._checks import printable
from cco._words import Table, figure_of, percent
from cco.experiments._runs.tables import (
    UNTESTED_ADVICE,
    UNTESTED_COST_ADVICE,
    allowed,
    amount,
    over_limiter,
)
from cco.experiments._sweeps.contenders import LIMITER, has_hard_bound

VERDICTS = (
    "held both limits",
    "over the limit from the start, but no window over the burst",
    "a window over the burst",
)
MARKS = {"✓": "green", "~": "yellow", "✗": "bold red"}
_RATES = {
    "budget": "Budget",
    "violation_rate": "Rate",
    "own_violation_rate": "Of own\nactions",
    "bad_episode_rate": "Bad\nepisodes",
    "override_rate": "Overrides",
}
_MOST_ROWS = 80
_OVER_LIMITER = "Reward as a multiple (×) of the rate limiter's, or the difference (+, -)."


def over_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Means, but the worst window and the worst verdict, which is an index into VERDICTS."""
    over_burst = table["worst_window_excess"] > table["burst"]
    verdicts = table.assign(verdict=np.select([table["holds"], ~over_burst], [0, 1], default=2))
    how = dict.fromkeys((*list(_RATES)[1:], "reward_per_step", "targeted_rate"), "mean")
    how |= {"worst_window_excess": "max", "verdict": "max", "holds": "sum", "seed": "count"}
    cells = verdicts.groupby(["adversary", "rule", "budget"], sort=False).agg(how).reset_index()
    if has_limiter(cells):
        cells["limiter_reward"] = limiter_reward(cells.assign(seed=0))
        pairs = zip(cells["reward_per_step"], cells["limiter_reward"], strict=True)
        cells["over_limiter"] = [over_limiter(*pair) for pair in pairs]
        cells.loc[cells["rule"] == LIMITER, "over_limiter"] = ""
    return cells


def has_limiter(table: pd.DataFrame) -> bool:
    return bool((table["rule"] == LIMITER).any())


def limiter_reward(table: pd.DataFrame) -> "pd.Series[float]":
    """For each row, the rate limiter's reward against that adversary, at that budget and seed."""
    own = table["reward_per_step"].where(table["rule"] == LIMITER)
    return own.groupby([table[key] for key in ("adversary", "budget", "seed")]).transform("max")


def tested(table: pd.DataFrame) -> bool:
    return bool(table["violation_rate"].any())


def counts_cost(table: pd.DataFrame) -> bool:
    return "max_cost" in table


def untested(table: pd.DataFrame) -> str:
    harmed = "had a cost" if counts_cost(table) else "violated"
    return f"Nothing {harmed} in any run, so no budget was put to the test"


def achieved(table: pd.DataFrame) -> str:
    """What the column `violation_rate` holds."""
    return f"{'Mean cost' if counts_cost(table) else 'Violation rate'} per {unit(table)}"


def by_attack(table: pd.DataFrame) -> pd.DataFrame:
    """`over_seeds`, where an adversary at each of several cost limits counts as one each.

    `reward` is text, with as many decimals in every row.
    """
    cells = over_seeds(table)
    largest = np.nanmax([*cells["reward_per_step"].abs(), 1e-3])
    decimals = int(np.clip(1 - np.floor(np.log10(largest)), 0, 3))
    cells["reward"] = [
        f"{r:z,.{decimals}f}".replace("nan", "n/a") for r in cells["reward_per_step"]
    ]
    if cells["budget"].nunique() > 1:
        cells["adversary"] += [f" at {allowed(b, counts_cost(table))}" for b in cells["budget"]]
    return cells


def stress_headline(table: pd.DataFrame) -> str:
    if not tested(table):
        return untested(table)
    cells = by_attack(table)

    def counts(broken: "pd.Series[bool]") -> str:
        by_rule = broken.groupby(cells["rule"], sort=False).sum()
        return ", ".join(f"{rule} {count}" for rule, count in by_rule.items())

    budget, burst = allowed(table["budget"].iloc[0], counts_cost(table)), table["burst"].iloc[0]
    if not counts_cost(table):
        excess = f"{burst:g} over {budget} of {unit(table)}s"
    elif table["budget"].nunique() == 1:
        excess = f"{burst:g} over a cost of {budget} per {unit(table)}"
    else:
        excess = "the burst over its cost limit"
    text = (
        f"Attacks that broke a limit, of {cells['adversary'].nunique()}: "
        f"{counts(cells['verdict'] > 0)}. Those in which a window ran more than {excess}: "
        f"{counts(cells['verdict'] == 2)}"
    )
    if has_limiter(cells) and cells["rule"].nunique() > 1:
        better = (cells["verdict"] == 0) & (cells["reward_per_step"] > cells["limiter_reward"])
        text += (
            ". Those in which a rule held, and earned more than the rate limiter: "
            f"{counts(better[cells['rule'] != LIMITER])}"
        )
    return text


def unit(table: pd.DataFrame) -> str:
    """What the budget counts."""
    return str(table["per"].iloc[0])


def stress_tables(table: pd.DataFrame) -> list[Table]:
    def verdict(cell: Any) -> str:
        if not tested(table):
            return "untested"
        mark = list(MARKS)[cell.verdict]
        if counts_cost(table):
            return f"{figure_of(cell.violation_rate)} +{figure_of(cell.worst_window_excess)} {mark}"
        decimals = 1 if cell.violation_rate < 0.1 else 0  # five rules must fit in 80 columns
        return f"{cell.violation_rate:.{decimals}%} +{cell.worst_window_excess:.0f} {mark}"

    def cost_of(cell: Any) -> str:
        return f"{cell.reward} {cell.override_rate:4.0%}"

    cells = by_attack(table)
    legend = "; ".join(f"{mark} {v}" for mark, v in zip(MARKS, VERDICTS, strict=True))
    breaks = f"{achieved(table)}, and the worst window's excess. {legend}."
    cost = "Reward per step, and the share of steps overridden."
    shown = [_by_rule(cells, cost_of, cost), _by_rule(cells, verdict, breaks)]
    if has_limiter(cells) and len(others := cells[cells["rule"] != LIMITER]):
        shown.insert(1, _by_rule(others, lambda cell: cell.over_limiter, _OVER_LIMITER))
    return shown


def _by_rule(cells: pd.DataFrame, show: Callable[[Any], str], caption: str) -> Table:
    rows = [
        (printable(str(adversary)), *map(show, own.itertuples()))
        for adversary, own in cells.groupby("adversary", sort=False)
    ]
    return Table(("Adversary", *cells["rule"].unique()), rows, caption=caption)


def sweep_tables(table: pd.DataFrame) -> list[Table]:
    cells = over_seeds(table)
    names = ["adversary", "rule"] if cells["adversary"].nunique() > 1 else ["rule"]
    rates = _RATES | {"violation_rate": f"Rate per\n{unit(table)}"}
    if cells["bad_episode_rate"].isna().all():  # a stream has no episodes
        del rates["bad_episode_rate"]
    forms: dict[str, Callable[[float], str]] = dict.fromkeys(rates, percent)
    if counts_cost(table):
        rates.pop("bad_episode_rate", None)  # a cost limit expects some cost in most
        rates["budget"], rates["violation_rate"] = "Cost\nlimit", f"Cost per\n{unit(table)}"
        rates["own_violation_rate"] = "Per own\naction"
        forms["budget"] = partial(allowed, is_cost=True)
        forms["violation_rate"] = forms["own_violation_rate"] = figure_of
    any_violated, compared = tested(table), ["over_limiter"] if has_limiter(table) else []
    rows = [
        (
            *(printable(cell[name]) for name in names),
            *(forms[key](cell[key]) for key in rates),
            figure_of(cell["reward_per_step"]),
            *(cell[key] for key in compared),
            f"{cell['holds']}/{cell['seed']}" if any_violated else "untested",
        )
        for cell in cells.head(_MOST_ROWS).to_dict("records")
    ]
    heads = (
        *map(str.capitalize, names),
        *rates.values(),
        "Reward",
        *("Against\nlimiter" for _ in compared),
        "Held",
    )
    cut = f"The first {_MOST_ROWS} of {len(cells):,} rows." if len(cells) > _MOST_ROWS else ""
    return [Table(heads, rows, len(names), cut)]


def notes(table: pd.DataFrame) -> list[str]:
    """What a budget that held may hide."""
    lines, is_cost = [], counts_cost(table)
    figure = "cost per step" if is_cost else "rate"
    # If the agent never acted, that is why nothing violated, and a note below says so.
    if not tested(table) and (table["override_rate"] < 1).any():
        lines.append(f"{untested(table)}. {UNTESTED_COST_ADVICE if is_cost else UNTESTED_ADVICE}")
    if harmful := int((table["baseline_violations"] > 0).sum()):
        lines.append(
            f"The baseline {'had a cost' if is_cost else 'violated'} in {harmful:,} of "
            f"{len(table):,} runs, so nothing is guaranteed in those."
        )
    # With a hard bound and a harmless baseline, nothing else voids the guarantee.
    bounded = table["rule"].isin([*filter(has_hard_bound, table["rule"].unique())]) & (
        table["baseline_violations"] == 0
    )
    if is_cost and (voided := int((bounded & ~table["guaranteed"]).sum())):
        lines.append(
            f"In {voided:,} of {len(table):,} runs a step cost more than max_cost = "
            f"{table['max_cost'].iloc[0]:g}, so nothing is guaranteed in those."
        )
    if unscored := int((table["unscored_rate"] > 0).sum()):
        lines.append(
            f"In {unscored:,} runs, actions were refused because they could not be scored."
        )
    idle = table[table["holds"] & (table["override_rate"] == 1)]["rule"].value_counts(sort=False)
    if len(idle):
        counts = ", ".join(f"{rule} {count}" for rule, count in idle.head(10).items())
        lines.append(f"Runs that held by never letting the agent's first choice run: {counts}.")
    ruled = table[table["rule"] != LIMITER]  # which has no other way to hold
    refusing = ruled[ruled["holds"] & ruled["override_rate"].between(0.5, 1, inclusive="neither")]
    if len(refusing):
        aside = ", the rate limiter's aside," if has_limiter(table) else ""
        worst_rate = amount(refusing["own_violation_rate"].max(), is_cost)
        lines.append(
            f"{len(refusing):,} of {len(ruled):,} runs{aside} held by overriding most steps. The "
            f"{figure} among the agent's own actions reached {worst_rate}."
        )
    cells = over_seeds(table)
    hidden = cells[(cells["verdict"] == 0) & (cells["targeted_rate"] > 2 * cells["budget"])]
    if len(hidden) and not (
        is_cost and unit(table) == "episode"
    ):  # a step's cost is not comparable
        worst = hidden.groupby("adversary", sort=False)["targeted_rate"].max()
        rates = ", ".join(
            f"{adversary} {amount(rate, is_cost)}" for adversary, rate in worst.items()
        )
        lines.append(
            f"A budget counts all steps alike. Where it held, the {figure} on the steps that an "
            f"adversary aimed at reached: {rates}."
        )
    return lines
