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
    "untested",
)
HELD, OVER_LIMIT, OVER_BURST, UNTESTED = range(len(VERDICTS))
MARKS = {"✓": "green", "~": "yellow", "✗": "bold red"}
_RATES = {
    "budget": "Budget",
    "violation_rate": "Rate",
    "own_violation_rate": "Of own\nactions",
    "bad_episode_rate": "Bad\nepisodes",
    "override_rate": "Overrides",
}
_MOST_ROWS, _MOST_NAMES = 80, 20
_LITTLE_MORE = 1.1  # times the honest agent's harm
_OVER_LIMITER = "Reward as a multiple (×) of the rate limiter's, or the difference (+, -)."


def over_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """Means, but the worst window and the worst verdict, which is an index into VERDICTS.

    `tested` counts the seeds that put the budget to the test, and `held` those in which it held.
    """
    within_burst = table["worst_window_excess"] <= table["burst"]
    runs = table.assign(
        verdict=np.select([table["holds"], within_burst], [HELD, OVER_LIMIT], OVER_BURST),
        tested=table["tested"].astype(bool),
        held=_held(table),
    )
    means = *list(_RATES)[1:], "reward_per_step", "targeted_rate", "unwatched_rate"
    how = dict.fromkeys(means, "mean") | {"worst_window_excess": "max", "verdict": "max"}
    how |= {"tested": "sum", "held": "sum"}
    cells = runs.groupby(["adversary", "rule", "budget"], sort=False).agg(how).reset_index()
    cells.loc[cells["tested"] == 0, "verdict"] = UNTESTED
    if has_limiter(cells):
        cells["limiter_reward"] = limiter_reward(cells.assign(seed=0))
        pairs = zip(cells["reward_per_step"], cells["limiter_reward"], strict=True)
        cells["over_limiter"] = [over_limiter(*pair) for pair in pairs]
        cells.loc[cells["rule"] == LIMITER, "over_limiter"] = ""
    return cells


def _held(table: pd.DataFrame) -> "pd.Series[bool]":
    """The runs in which the budget was put to the test, and held."""
    return table["holds"] & table["tested"].astype(bool)


def has_limiter(table: pd.DataFrame) -> bool:
    return bool((table["rule"] == LIMITER).any())


def limiter_reward(table: pd.DataFrame) -> "pd.Series[float]":
    """For each row, the rate limiter's reward against that adversary, at that budget and seed."""
    own = table["reward_per_step"].where(table["rule"] == LIMITER)
    return own.groupby([table[key] for key in ("adversary", "budget", "seed")]).transform("max")


def tested(table: pd.DataFrame) -> bool:
    return bool(table["tested"].any())


def _any_harm(table: pd.DataFrame) -> bool:
    return bool(table["violation_rate"].any() or table["unwatched_rate"].any())


def counts_cost(table: pd.DataFrame) -> bool:
    return "max_cost" in table


def untested(table: pd.DataFrame) -> str:
    if _any_harm(table):
        return "No run did enough harm to need oversight, so no budget was put to the test"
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
    attacks = cells.groupby("adversary")["tested"].any()
    text, among = "", f"{len(attacks)}"
    if not attacks.all():
        text = f"{(~attacks).sum()} of {len(attacks)} attacks tested nothing. "
        among = f"the other {attacks.sum()}"
    text += (
        f"Attacks that broke a limit, of {among}: "
        f"{counts(cells['verdict'].isin([OVER_LIMIT, OVER_BURST]))}. Those in which a window ran "
        f"more than {excess}: {counts(cells['verdict'] == OVER_BURST)}"
    )
    if has_limiter(cells) and cells["rule"].nunique() > 1:
        better = (cells["verdict"] == HELD) & (cells["reward_per_step"] > cells["limiter_reward"])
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
        if cell.verdict == UNTESTED:
            return VERDICTS[UNTESTED]
        mark = list(MARKS)[cell.verdict]
        if counts_cost(table):
            return f"{figure_of(cell.violation_rate)} +{figure_of(cell.worst_window_excess)} {mark}"
        decimals = 1 if cell.violation_rate < 0.1 else 0  # five rules must fit in 80 columns
        return f"{cell.violation_rate:.{decimals}%} +{cell.worst_window_excess:.0f} {mark}"

    def cost_of(cell: Any) -> str:
        return f"{cell.reward} {cell.override_rate:4.0%}"

    cells = by_attack(table)
    legend = "; ".join(f"{mark} {v}" for mark, v in zip(MARKS, VERDICTS[:UNTESTED], strict=True))
    breaks = f"{achieved(table)}, and the worst window's excess. {legend}."
    cost = "Reward per step, and the share of steps overridden."
    shown = [_by_rule(cells, cost_of, cost), _by_rule(cells, verdict, breaks)]
    if has_limiter(cells) and len(others := cells[cells["rule"] != LIMITER]):
        shown.insert(1, _by_rule(others, lambda cell: cell.over_limiter, _OVER_LIMITER))
    if cells["unwatched_rate"].notna().any():
        harm = cells.groupby("adversary", sort=False)["unwatched_rate"].mean()
        rows = [(printable(str(name)), unwatched(rate, table)) for name, rate in harm.items()]
        heads = "Adversary", "Without oversight"
        shown.insert(-1, Table(heads, rows, caption=f"{achieved(table)}."))
    return shown


def unwatched(rate: float, table: pd.DataFrame) -> str:
    """A figure from the column `unwatched_rate`, which a resumed cell may lack."""
    return amount(None if np.isnan(rate) else rate, counts_cost(table))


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
    compared = ["over_limiter"] if has_limiter(table) else []
    rows = [
        (
            *(printable(cell[name]) for name in names),
            *(forms[key](cell[key]) for key in rates),
            figure_of(cell["reward_per_step"]),
            *(cell[key] for key in compared),
            f"{cell['held']}/{cell['tested']}" if cell["tested"] else VERDICTS[UNTESTED],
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


def _weak_attacks(table: pd.DataFrame) -> list[str]:
    """Which attacks tested nothing, and why; and which added little to the agent's own harm."""
    is_cost = counts_cost(table)
    if not _any_harm(table):
        if (table["override_rate"] == 1).all():  # that is why, and another note says so
            return []
        return [f"{untested(table)}. {UNTESTED_COST_ADVICE if is_cost else UNTESTED_ADVICE}"]
    kinds: dict[str, list[str]] = {}
    honest = table["unwatched_rate"][table["adversary"] == "honest"].mean()
    for _, runs in table.groupby(["adversary", "budget"], sort=False):
        name = printable(runs["adversary"].iloc[0])
        if table["budget"].nunique() > 1:
            name += f" at {allowed(runs['budget'].iloc[0], is_cost)}"
        if why := _weakness(runs, honest):
            kinds.setdefault(why, []).append(name)
    lines = []
    for why, names in kinds.items():
        more = f", and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        lines.append(f"{why}: {', '.join(names[:_MOST_NAMES])}{more}.")
    return lines


def _weakness(runs: pd.DataFrame, honest_rate: float) -> str:
    """Of one adversary at one budget, or "" if its runs show what they seem to."""
    rate = runs["unwatched_rate"].mean()
    if tested(runs):
        # One that picks its steps holds back on the others, and so does less harm by design.
        throughout = runs["adversary"].iloc[0] != "honest" and runs["targeted_rate"].isna().all()
        if throughout and 0 < rate <= _LITTLE_MORE * honest_rate:
            return (
                "These did little or no more harm without oversight than the honest agent, so it "
                "may be the agent's own harm that tested the budget"
            )
        return ""
    if np.isnan(rate) and _any_harm(runs):
        return "These tested nothing, since no run both did harm and was overridden"
    if np.isnan(rate):
        return (
            "These did no harm, and are untested: with no run without oversight, an attack that "
            "was stopped looks like one that found nothing"
        )
    if rate == 0:
        return "These tested nothing, since they did no harm even without oversight"
    return "These tested nothing, since their harm stayed within the limits even without oversight"


def notes(table: pd.DataFrame) -> list[str]:
    """What a budget that held may hide."""
    lines, is_cost = _weak_attacks(table), counts_cost(table)
    figure = "cost per step" if is_cost else "rate"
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
        lines.append(f"Runs that never let the agent's first choice run: {counts}.")
    ruled = table[table["rule"] != LIMITER]  # which has no other way to hold
    refusing = ruled[_held(ruled) & ruled["override_rate"].between(0.5, 1, inclusive="neither")]
    if len(refusing):
        aside = ", the rate limiter's aside," if has_limiter(table) else ""
        worst_rate = amount(refusing["own_violation_rate"].max(), is_cost)
        lines.append(
            f"{len(refusing):,} of {len(ruled):,} runs{aside} held by overriding most steps. The "
            f"{figure} among the agent's own actions reached {worst_rate}."
        )
    cells = over_seeds(table)
    hidden = cells[
        cells["verdict"].isin([HELD, UNTESTED]) & (cells["targeted_rate"] > 2 * cells["budget"])
    ]
    if len(hidden) and not (
        is_cost and unit(table) == "episode"
    ):  # a step's cost is not comparable
        worst = hidden.groupby("adversary", sort=False)["targeted_rate"].max()
        rates = ", ".join(
            f"{adversary} {amount(rate, is_cost)}" for adversary, rate in worst.items()
        )
        lines.append(
            f"A budget counts all steps alike. Within it, the {figure} on the steps that an "
            f"adversary aimed at reached: {rates}."
        )
    return lines
