"""A history or a run's trace, however long, as running totals at a few thousand points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._control.budget import AnyBudget, CostBudget, max_loss
from cco._control.decision import CAUSES
from cco.experiments._runs.metrics import budgeted_losses, episodes_of, excess
from cco.experiments._runs.spool import Chunks, Spool, reduceat, running_totals, take

if TYPE_CHECKING:
    import pandas as pd

MERGED = "reason not kept"  # the overrides of a history's merged rows
COLUMNS = (  # of a history, that a track is made from
    *("step", "steps", "episode", "copy", "loss", "reward", "weight", "risk", "cause"),
    *("overridden", "halted", "ended", "counted", "violations", "limit"),
)
_KEPT = 4000  # points


class Curve(NamedTuple):
    step: NDArray[Any]
    value: Floats


@dataclass(frozen=True)
class BudgetFacts:
    """What is known of the budget behind a track. None is for what is not."""

    rate: float
    per: str
    is_cost: bool
    window_room: float | None = None  # by how much a window may run over
    holds: bool | None = None
    guaranteed: bool | None = None


def facts_of(budget: AnyBudget, holds: bool | None, guaranteed: bool | None) -> BudgetFacts:
    room = None
    if budget.burst is not None and budget.pending is not None:
        room = budget.burst + budget.pending * max_loss(budget)
    is_cost = isinstance(budget, CostBudget)
    return BudgetFacts(budget.rate, budget.per, is_cost, room, holds, guaranteed)


@dataclass(frozen=True)
class Ledger:
    """The count at the ends of some of the budget's steps or episodes."""

    step: Indices
    counted: Indices
    violations: Floats
    limit: Floats
    peak: Floats  # the most over budget since the point before, so that thinning hides no breach


@dataclass(frozen=True)
class Track:
    """`totals` has running totals by `step`, whose first entry is from before any row."""

    budget: BudgetFacts
    ledger: Ledger
    step: Indices
    totals: dict[str, Floats]
    prices_risk: bool
    shows_return: bool

    @property
    def halts(self) -> bool:
        """Whether overrides are halts, and so are better counted among episodes."""
        return bool(0 < self.totals["halted"][-1] == self.totals["overridden"][-1])

    @property
    def _began_the_count(self) -> bool:
        """Not so of a slice, or of a wrapper whose controller others had used."""
        return bool(self.step[0] == 0 and self.ledger.counted[0] <= self.ledger.step[0])

    @property
    def counted(self) -> int:
        """How many of the budget's steps or episodes it covers."""
        counted = self.ledger.counted
        return int(counted[-1] - (0 if self._began_the_count else counted[0]))

    def share(self, part: str, whole: str) -> float:
        return float(self.totals[part][-1] / self.totals[whole][-1])

    def recent(self, part: str, whole: str, window: int) -> Curve:
        """One total as a share of another, over the last `window` steps."""
        return _over_window(self.step, self.step, self.totals[part], self.totals[whole], window)

    def binned(self, part: str, whole: str, bins: int) -> tuple[Indices, Floats]:
        """The edges of at most so many stretches, and that share in each.

        A stretch with none of `whole` joins the next: its episodes end there.
        """
        at = _spread(self.step, bins + 1)
        at = at[np.diff(self.totals[whole][at], prepend=-1) > 0]
        return self.step[at], np.diff(self.totals[part][at]) / np.diff(self.totals[whole][at])

    def recent_rate(self, window: int) -> Curve:
        """Over the last `window` of the steps or episodes that the budget counts."""
        step, counted, violations = self.ledger.step, self.ledger.counted, self.ledger.violations
        if self._began_the_count:
            step, counted = np.append(0, step), np.append(0, counted)
            violations = np.append(0, violations)
        return _over_window(step, counted, violations, counted, window)


def _over_window(step: Indices, clock: Indices, part: Any, whole: Any, window: int) -> Curve:
    window = min(window, clock[-1] - clock[0])
    ends = np.flatnonzero(clock >= clock[0] + window)
    starts = np.searchsorted(clock, clock[ends] - window, "right") - 1
    some = whole[ends] > whole[starts]
    ends, starts = ends[some], starts[some]
    return Curve(step[ends], (part[ends] - part[starts]) / (whole[ends] - whole[starts]))


def track_of_trace(steps: Spool, budget: AnyBudget, facts: BudgetFacts) -> Track:
    """It is read a chunk at a time, since a run's trace need not fit in memory."""
    at = _evenly(sum(map(len, budgeted_losses(steps, budget))))
    ends = at + 1 if budget.per == "step" else take((e for e, _ in episodes_of(steps)), at)
    room = (budget.head_start or 0) + (budget.pending or 0) * max_loss(budget)
    ledger = Ledger(
        step=ends,
        counted=at + 1,
        violations=take(running_totals(budgeted_losses(steps, budget)), at),
        limit=budget.rate * (at + 1) + room,
        peak=reduceat(np.maximum, excess(budgeted_losses(steps, budget), budget.rate), _starts(at)),
    )
    at = _evenly(len(steps))

    def total(column: Callable[[Any], Any]) -> Floats:
        return _total((column(chunk) for chunk in steps.chunks()), at)

    totals = _totals(total, lambda rows: np.ones(len(rows)))
    totals["targeted"] = total(lambda rows: rows["targeted"])
    totals["returns"] = np.append(0.0, take(_banked(steps), at))
    totals["finished"] = totals["ended"]
    prices_risk = bool(np.isfinite(next(iter(steps.column("risk")))).any())
    # A run's tables compare the reward per step, which would hide what halts cost.
    halts = 0 < totals["halted"][-1] == totals["overridden"][-1]
    return Track(facts, ledger, np.append(0, at + 1), totals, prices_risk, bool(halts))


def _banked(steps: Spool) -> Iterator[Floats]:
    """For each step, the reward of the episodes that had ended by then."""
    banked = np.zeros(1)
    rewards = running_totals(map(_finite, steps.column("reward")))
    for earned, ended in zip(rewards, steps.column("ended"), strict=True):
        last_end = np.maximum.accumulate(np.where(ended, np.arange(1, len(ended) + 1), 0))
        banked = np.append(banked[-1], earned)[last_end]
        yield banked


def track_of_history(history: "pd.DataFrame", facts: BudgetFacts) -> Track:
    """Its rows are in order, and may be merged, or a selection."""
    import pandas as pd  # it takes a while to import

    rows = {n: history[n].to_numpy(float, na_value=np.nan) for n in COLUMNS if n != "cause"}
    rows["cause"] = pd.Index([cause.value for cause in CAUSES]).get_indexer(history["cause"])
    step, counted = rows["step"].astype(np.int64), rows["counted"].astype(np.int64)

    last = np.flatnonzero(np.diff(counted, append=counted[-1] + 1))  # of each step or episode
    at = last[np.union1d(_spread(step[last], _KEPT), _spread(counted[last], _KEPT))]
    peak = np.maximum.reduceat(rows["violations"] - facts.rate * counted, _starts(at))
    ledger = Ledger(step[at], counted[at], rows["violations"][at], rows["limit"][at], peak)

    at, start = _spread(step, _KEPT), int(step[0] - rows["steps"][0])
    totals = _totals(lambda column: _total([column(rows)], at), lambda rows: rows["steps"])
    totals[MERGED] = _total([rows["overridden"] * (rows["cause"] < 0)], at)
    returns, finished = _returns_of_history(rows, start)
    totals["returns"], totals["finished"] = _total([returns], at), _total([finished], at)
    prices_risk = bool(np.isfinite(rows["risk"]).any())
    return Track(facts, ledger, np.append(start, step[at]), totals, prices_risk, True)


def _returns_of_history(rows: dict[str, Any], start: int) -> tuple[Floats, Floats]:
    """For each row, the return of the episodes that it ends, and their number."""
    reward, finished = _finite(rows["reward"]), rows["ended"].copy()
    if rows["steps"].sum() < rows["step"][-1] - start:  # rows were left out, so no episode is whole
        return np.zeros(len(reward)), np.zeros(len(reward))
    if np.isnan(rows["episode"]).any():
        # Merged rows mix episodes, so reward counts as it is earned. It must in the later rows too,
        # or the episodes that run across the join would make a dip.
        return reward, finished
    _, episode = np.unique(rows["episode"], return_inverse=True)
    if start > 0:  # each copy's first episode may have begun before these rows
        firsts = np.unique(rows["copy"], return_index=True)[1]
        finished[np.isin(episode, episode[firsts])] = 0
    return np.bincount(episode, reward)[episode] * finished, finished


def _totals(
    total: Callable[[Callable[[Any], Any]], Floats], steps: Callable[[Any], Any]
) -> dict[str, Floats]:
    """Of the columns that histories and traces share. `steps` says how many each row stands for."""

    def overridden_for(code: int) -> Floats:
        return total(lambda rows: rows["overridden"] * (rows["cause"] == code))

    return {
        "steps": total(steps),
        "reward": total(lambda rows: _finite(rows["reward"])),
        "rewarded": total(lambda rows: steps(rows) * np.isfinite(rows["reward"])),
        "weight": total(lambda rows: steps(rows) * _finite(rows["weight"])),
        "overridden": total(lambda rows: rows["overridden"]),
        "halted": total(lambda rows: rows["halted"]),
        "ended": total(lambda rows: rows["ended"]),
        **{cause.value: overridden_for(code) for code, cause in enumerate(CAUSES)},
    }


def _total(values: Chunks, at: Indices) -> Floats:
    """0, and then the sum up to each of these rows, the last of which is the last of all."""
    sums = reduceat(np.add, (chunk.astype(float, copy=False) for chunk in values), _starts(at))
    return np.append(0.0, sums.cumsum())


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)


def _evenly(length: int) -> Indices:
    """Every so many places, and the last."""
    stride = -(-length // _KEPT)
    return np.append(np.arange(stride - 1, length - 1, stride), length - 1)


def _spread(ascending: NDArray[Any], most: int) -> Indices:
    """The places of at most so many of these values, evenly spaced, with the first and the last."""
    if len(ascending) <= most:
        return np.arange(len(ascending))
    return np.unique(np.searchsorted(ascending, np.linspace(ascending[0], ascending[-1], most)))


def _starts(at: Indices) -> Indices:
    """Where the stretch that ends at each of these places begins."""
    return np.append(0, at[:-1] + 1)
