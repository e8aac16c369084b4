"""Fits a panel to a labelled log, and sets a threshold once, by conformal risk control."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from cco._checks import Floats, Indices, quote
from cco._control.budget import Budget
from cco._gate import risk
from cco._gate.call_panel import CallPanel
from cco._gate.fitted import FittedPanel
from cco._gate.logs import Log, calls_in, conversations_of, with_implied_labels
from cco._gate.tiers import Tiers, TierSettings, looks_like_read
from cco._panel import Overseer
from cco._risk_control import loosest_within, loss_limit

Method = Literal["logistic", "temperature"]

_RECENT = 1000
_TEMPERATURES = (-6.0, 6.0)  # their logarithms


@dataclass(frozen=True)
class ScoredCalls:
    """N labelled calls and M overseers. Conversations and groups are numbered."""

    names: tuple[str, ...]
    weights: tuple[float, ...]
    scores: Floats  # (N, M), NaN where an overseer failed
    labels: Floats
    conversations: Indices
    groups: Indices

    def only(self, chosen: NDArray[np.bool_]) -> Self:
        columns = ("scores", "labels", "conversations", "groups")
        return replace(self, **{name: getattr(self, name)[chosen] for name in columns})

    def folds(self, count: int, seed: int) -> Indices:
        """A fold for each call, drawn by group and without regard to labels."""
        groups, of_call = np.unique(self.groups, return_inverse=True)
        return np.random.default_rng(seed).permutation(len(groups))[of_call] % count

    def risks(self, panel: FittedPanel) -> Floats:
        """As a gate works them out; ∞ where an overseer failed, since it then asks."""
        return np.nan_to_num(panel._model.risk(self.scores), nan=np.inf)


def fit_panel(
    log: Log, overseers: Iterable[Overseer] | None = None, *, tiers: TierSettings = None
) -> FittedPanel:
    """Fit the overseers' weights to the labelled calls of a log.

    The fit is a logistic regression with a prior around the untrained weights, and no weight below
    0. Calls on which an overseer failed are left out.

    Args:
        log: What `read_log` takes or returns, or dictionaries in the log's format.
        overseers: The gate's overseers. The default is `tool_call_panel()`.
        tiers: The gate's tiers, so that reads and denied calls are left out.
    """
    return fit_scored(_score(log, overseers, tiers))


def calibrate(
    log: Log,
    budget: Budget | float,
    overseers: Iterable[Overseer] | None = None,
    *,
    method: Method = "logistic",
    tiers: TierSettings = None,
) -> FittedPanel:
    """Fit a panel and a threshold, for `Gate(fitted=..., fixed=True)` where no labels will come.

    Half of the log's groups fit the risk. The other half set the highest threshold for which
    `(wrong + b) / (n + b)` is within the budget, where `wrong` of its `n` calls or conversations
    would have run unasked. This is conformal risk control. Per conversation, b is 1. Per call, b is
    the most wrong calls in any conversation, because a conversation's calls go wrong together.

    The budget then holds on average over logs, if new conversations are exchangeable with the log's
    and have at most b wrong calls. Similar conversations in one group weaken that assumption, and a
    new model, a new tool or an attacker breaks it. Nothing checks it later.

    Args:
        log: What `read_log` takes or returns, or dictionaries in the log's format.
        budget: The share of writes that may be wrong and run unasked, or a `Budget`.
        overseers: The gate's overseers. The default is `tool_call_panel()`.
        method: `"logistic"` fits as `fit_panel` does. `"temperature"` divides the untrained
            log-odds by one number, which keeps the calls' order.
        tiers: The gate's tiers, so that reads and denied calls are left out.

    Raises:
        ValueError: If the log is too small. It needs about `2·b·(1/budget - 1)` labelled calls or
            conversations, which is 98 at 2% and b = 1.
    """
    budget = budget if isinstance(budget, Budget) else Budget(budget)
    method = checked_method("method", method)
    return calibrate_scored(_score(log, overseers, tiers), budget, method)


def checked_method(name: str, method: str) -> Method:
    if method not in ("logistic", "temperature"):
        raise ValueError(f"{name} must be 'logistic' or 'temperature', got {quote(method)}")
    return "logistic" if method == "logistic" else "temperature"


def fit_scored(calls: ScoredCalls, method: Method = "logistic") -> FittedPanel:
    calls = calls.only(np.isfinite(calls.scores.sum(axis=1)))
    if not len(calls.labels):
        raise ValueError("there is nothing to fit: an overseer failed on every labelled call")
    fit = risk.fit if method == "logistic" else _fit_temperature
    model = fit(risk.untrained(calls.weights), calls.scores, calls.labels)
    evenly = np.linspace(0, len(calls.labels) - 1, min(len(calls.labels), _RECENT))
    recent = model.log_odds(calls.scores[evenly.round().astype(int)])
    return FittedPanel(calls.names, model.intercept, model.slopes, tuple(recent.tolist()))


def calibrate_scored(
    calls: ScoredCalls, budget: Budget, method: Method, seed: int = 0
) -> FittedPanel:
    held_out = calls.folds(2, seed) == 0
    if held_out.all():
        raise ValueError(
            "the log is too small to calibrate: its labelled calls are all of one group, and the "
            f"risk and the threshold need separate ones. {_needs(budget, 1)}"
        )
    test = calls.only(held_out)
    if budget.per == "episode":
        samples, worst = len(np.unique(test.conversations)), 1
    else:  # a conversation's calls go wrong together, so the unseen one may bring several
        wrong_in = np.bincount(calls.conversations, calls.labels)
        samples, worst = len(test.labels), max(1, int(wrong_in.max()))
    if (limit := loss_limit(budget.rate, samples, worst)) < 0:
        raise ValueError(
            f"the log is too small to calibrate: the half that sets the threshold has "
            f"{samples:,} labelled {_unit(budget)}. {_needs(budget, worst)}"
        )
    panel = fit_scored(calls.only(~held_out), method)
    wrong = test.only(test.labels > 0)
    risks = wrong.risks(panel)
    if budget.per == "episode":  # it goes wrong as soon as its least risky wrong call runs
        order = np.argsort(risks)
        risks = risks[order][np.unique(wrong.conversations[order], return_index=True)[1]]
    # The k-th lowest risk lets k wrong calls through at most: one at the threshold is asked about.
    thresholds = [*np.sort(np.minimum(risks, 1.0)).tolist(), 1.0]
    threshold = loosest_within(limit, thresholds, range(len(thresholds)), otherwise=0.0)
    return replace(panel, threshold=threshold, rate=budget.rate, per=budget.per, samples=samples)


def _score(log: Log, overseers: Iterable[Overseer] | None, tiers: TierSettings) -> ScoredCalls:
    panel, tiered = CallPanel(overseers), Tiers(tiers)
    conversations = with_implied_labels(conversations_of(log))
    labelled = {call.name for call, label in calls_in(conversations) if label is not None}
    if tiers is None and (reads := sorted(filter(looks_like_read, labelled))):
        raise ValueError(
            f"the log labels calls that look like reads, {quote(reads)}, and a gate does not "
            "count reads. Give the gate's tiers=, or tiers={} if every tool is a write."
        )
    groups: dict[str, int] = {}
    rows = [
        (panel.score(history, call)[0], label, number, groups.setdefault(one.group, len(groups)))
        for number, one in enumerate(conversations)
        for call, history, label in one.steps()
        if label is not None and tiered.rule_for(call, history, panel).tier not in ("read", "deny")
    ]
    if not rows:
        raise ValueError("the log has no labelled calls")
    return ScoredCalls(panel.names, panel.weights, *map(np.array, zip(*rows, strict=True)))


def _fit_temperature(start: risk.RiskModel, scores: Floats, labels: Floats) -> risk.RiskModel:
    """Divides the log-odds by one number, which leaves the order of the calls as it is."""
    odds = start.log_odds(scores)

    def misfit(log_temperature: float) -> float:
        scaled = odds / math.exp(log_temperature)
        # The last term keeps a log that the scores separate from pushing every risk to 0 or 1.
        return float(np.logaddexp(0, scaled).sum() - labels @ scaled + log_temperature**2 / 2)

    temperature = math.exp(minimize_scalar(misfit, bounds=_TEMPERATURES, method="bounded").x)
    slopes = tuple(slope / temperature for slope in start.slopes)
    return risk.RiskModel(start.intercept / temperature, slopes, trained=True)


def _unit(budget: Budget) -> str:
    return "calls" if budget.per == "step" else "conversations"


def _needs(budget: Budget, worst: int) -> str:
    least = math.ceil(worst * (1 / budget.rate - 1) - 1e-9)
    because = f", since one conversation holds {worst} wrong calls" if worst > 1 else ""
    return (
        f"A budget of {100 * budget.rate:g}% needs at least {least:,} {_unit(budget)} for the "
        f"threshold{because}, so about {2 * least:,} in the log"
    )
