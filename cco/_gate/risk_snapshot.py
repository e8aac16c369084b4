"""Where a gate spends its budget. No bound depends on this."""

import bisect
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, field_validator
from scipy.special import expit, ndtri

from cco._checks import Floats, number
from cco._gate.risk import RiskModel, fit

RECENT_CALLS, RECENT_LABELS = 1000, 2000  # how far it looks back
LEAST_LABELS = 20  # a few approvals must not teach it to ignore a warning
CLEAR_RISK = 0.33  # an untrained gate's, when weight × concern adds up to 0.55
RAREST_SHARE = 0.03
_SETTLED = 200  # labels, before they outweigh what a fitted panel says of the rate
_BY_RANK = RiskModel(-2.0, (1.0, 3.0))  # a first guess: overseers of middling skill


class Row(NamedTuple):
    scores: list[float]
    loss: float | None
    doubted: bool  # asked about for its risk


class RiskSnapshot(BaseModel):
    """A risk model, and what it makes of recent traffic."""

    model: RiskModel
    recent: list[FiniteFloat]  # log-odds, sorted
    losses: list[FiniteFloat]  # the chance that each of those is wrong
    unusual: float | None  # log-odds above this are the rarest among calls not known to be wrong
    wary: bool  # whether anything has been seen to go wrong

    @field_validator("model")
    @classmethod
    def _checked_model(cls, model: RiskModel) -> RiskModel:
        number("intercept", model.intercept)
        for slope in model.slopes:
            number("slopes", slope, 0)
        return model

    @cached_property
    def totals(self) -> list[float]:
        return [0.0, *accumulate(self.losses)]

    @classmethod
    def of(
        cls, start: RiskModel, earlier: Sequence[float], recent: list[Row], labelled: list[Row]
    ) -> Self:
        """`earlier` are log-odds from a fitted panel, which stand in until there is traffic."""
        model, losses = start, np.array([row.loss for row in labelled])
        taught = _scores(labelled, len(start.slopes))
        if len(labelled) >= LEAST_LABELS:
            model = fit(start, taught, losses)
        odds = model.log_odds(_scores(recent, len(start.slopes))).tolist()
        unusual = _unusual(odds, recent)
        if model is start and (room := RECENT_CALLS - len(odds)) > 0:
            odds += sorted(earlier)[:: max(1, len(earlier) // room)]
        usual = np.sort(odds)
        chances = expit(usual)
        if model is not start and len(usual) and not (start.trained and len(labelled) < _SETTLED):
            chances = _by_rank(usual, model.log_odds(taught), losses)
        wary = start.trained or bool(losses.any())
        return cls(
            model=model, recent=usual.tolist(), losses=chances.tolist(), unusual=unusual, wary=wary
        )

    def expected_loss(self, odds: float, risk: float) -> float:
        """For each call, if this one were allowed, and with it all that are no riskier."""
        rank = bisect.bisect_right(self.recent, odds)
        return (self.totals[rank] + risk) / (len(self.recent) + 1) if self.wary else 0.0

    def stands_out(self, odds: float) -> bool:
        return self.unusual is not None and odds > self.unusual


def _scores(rows: list[Row], width: int) -> Floats:
    """(N, width). A score that was not yet taken when a call was checked counts as 0."""
    padded = [(row.scores + [0.0] * (width - len(row.scores)))[:width] for row in rows]
    return np.array(padded).reshape(len(rows), width)


def _unusual(odds: list[float], recent: list[Row]) -> float | None:
    rows = sorted(
        (z, row.doubted and row.loss is None)
        for z, row in zip(odds, recent, strict=True)
        if not row.loss
    )
    if (level := _rarest([z for z, _ in rows])) is None:
        return None
    # Nor may a flood of warnings that nobody has answered come to pass for the ordinary.
    settled = [z for z, unanswered in rows if not unanswered]
    if (usual := _rarest(settled)) is None:
        return level
    return min(level, usual + (usual - settled[len(settled) // 2]) / 4)


def _rarest(ordered: list[float]) -> float | None:
    """Above this, the conformal p-value (1 + the number as high) / (n + 1) is within the share."""
    higher = math.floor(RAREST_SHARE * (len(ordered) + 1))
    return ordered[-higher] if higher else None


def _by_rank(usual: Floats, labelled: Floats, losses: Floats) -> Floats:
    """The chance of a loss at each of the `usual` log-odds, refitted with their rank as a term.

    A skewed score leaves the model too gloomy about the bulk of calls, which is what gets allowed.
    """

    def terms(odds: Floats) -> Floats:
        below = np.searchsorted(usual, odds, "left") + np.searchsorted(usual, odds, "right")
        return np.column_stack([odds, ndtri((below / 2 + 0.5) / (len(usual) + 1))])

    return fit(_BY_RANK, terms(labelled), losses).risk(terms(usual))


def is_stale(made: Sequence[int], now: Sequence[int]) -> bool:
    """By the counts of calls and of labels. It is made often at first, and then ever less."""
    return any(new - old > min(old // 8, 200) for old, new in zip(made, now, strict=True))


def allowance(rate: float, pressure: float) -> float:
    """The rate to aim at: the budget's at half pressure, none at the limit, any with no debt."""
    return rate * math.sqrt((1 - pressure) / pressure) if pressure > 0 else math.inf
