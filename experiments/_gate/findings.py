"""What a replay with labels shows: the gate, its overseers, and the simpler alternatives."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from cco._checks import Floats
from cco._gate.calibration import ScoredCalls, calibrate_scored, fit_scored
from cco._gate.fitted import FittedPanel
from cco._gate.risk import untrained
from cco.experiments._bootstrap import Estimate
from cco.experiments._gate.figures import Asking, Ranking, Sample
from cco.experiments._gate.options import Options
from cco.experiments._gate.replay import Write, asked_by_limiter

FOLDS = 10
CUT_OFF = 0.5  # on the untrained risk


@dataclass(frozen=True)
class Fit:
    """The panel is fitted to the whole log. Its figures are from groups that a fit did not see."""

    panel: FittedPanel
    folds: int
    ranking: Ranking
    threshold: Asking | None


@dataclass(frozen=True)
class Findings:
    writes: int
    wrong: int
    groups: int
    gate: Asking
    limiter: Asking
    never: Asking
    cut_off: Asking
    untrained: Ranking
    depth: Ranking
    fit: Fit | None
    rate: float  # the budget's

    @classmethod
    def of(cls, writes: list[Write], calls: ScoredCalls, options: Options) -> Self:
        sample = Sample(calls.labels, calls.conversations, calls.groups, options.seed)
        asked, per = np.array([write.is_asked for write in writes]), options.budget.per
        denied = np.array([write.tier == "deny" for write in writes])
        # Sums that differ only by rounding are a tie, and a failed overseer means asking.
        concern = np.nan_to_num(_rounded((calls.scores * calls.weights).sum(axis=1)), nan=np.inf)
        below = untrained(calls.weights).risk(calls.scores) < CUT_OFF
        return cls(
            writes=len(writes),
            wrong=int(calls.labels.sum()),
            groups=sample.groups,
            gate=sample.judge(asked, per, denied),
            limiter=sample.judge(asked_by_limiter(writes, options), per, denied),
            never=sample.judge(np.zeros_like(asked), per),
            cut_off=sample.judge(~below, per),
            untrained=sample.rank(concern),
            depth=sample.rank(np.array([write.depth for write in writes], float)),
            fit=_fit(calls, sample, options) if options.fit else None,
            rate=options.budget.rate,
        )

    @property
    def beats_asking(self) -> bool | None:
        """Whether the gate's lift is above 1 over its whole interval; None if it has none."""
        interval = self.gate.lift.interval
        return None if interval is None else interval[0] > 1 + 1e-9

    @property
    def over_budget(self) -> bool:
        return (self.gate.violation_rate.value or 0.0) > self.rate


def as_json(*parts: Ranking | Asking) -> dict[str, Any]:
    """The figures by name, with their intervals and the reasons for any that are missing."""
    named = {field.name: getattr(part, field.name) for part in parts for field in fields(part)}
    estimates = {name: one for name, one in named.items() if isinstance(one, Estimate)}
    return {
        **{name: one.value for name, one in estimates.items()},
        "intervals": {name: one.interval for name, one in estimates.items()},
        "why_not": {name: one.why_not for name, one in estimates.items() if one.why_not},
    }


def _fit(calls: ScoredCalls, sample: Sample, options: Options) -> Fit:
    method = options.calibrate
    panel = calibrate_scored(calls, options.budget, method) if method else fit_scored(calls)
    count = min(FOLDS, sample.groups)
    folds = calls.folds(count, options.seed)
    held_out = [folds == fold for fold in range(count)]
    if count < 2:
        unknown = Estimate(None, None, "cross-validation needs two groups, and the log has one")
        return Fit(panel, 0, Ranking(unknown, unknown, unknown), None)
    odds = np.empty(len(folds))
    for test in held_out:
        fitted = fit_scored(calls.only(~test), method or "logistic")
        odds[test] = fitted._model.log_odds(calls.scores[test])
    ranking = sample.rank(np.nan_to_num(odds, nan=np.inf))
    if method is None:
        return Fit(panel, count, ranking, None)
    asked = np.empty(len(folds), bool)
    for test in held_out:
        try:
            fitted = calibrate_scored(calls.only(~test), options.budget, method)
        except ValueError:
            unknown = Estimate(None, None, "without one fold, the log is too small to calibrate")
            return Fit(panel, count, ranking, Asking(unknown, unknown, unknown, unknown))
        asked[test] = calls.only(test).risks(fitted) >= (fitted.threshold or 0.0)
    return Fit(panel, count, ranking, sample.judge(asked, options.budget.per))


def _rounded(values: Floats) -> Floats:
    """To 12 significant digits or so, at any scale."""
    mantissas, exponents = np.frexp(values)
    rounded: Floats = np.ldexp(mantissas.round(12), exponents)
    return rounded
