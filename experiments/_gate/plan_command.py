"""`cco plan`."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import loky
import numpy as np

from cco import _terminal
from cco._checks import whole_number
from cco._control.audit import Audit
from cco._control.records import saved_audit
from cco._words import Table, percent
from cco.experiments._gate.planning import Traffic, simulate

_DAYS = (1, 7, 30, 90, 365)
_MULTIPLES = (3, 2, 1.5, 1.25)  # of the budget


def plan(traffic: Traffic, runs: int, seed: int, as_json: bool) -> None:
    seeds = range(whole_number("--seed", seed), seed + whole_number("--runs", runs, 1, 100_000))
    result: dict[str, Any] = _certified(traffic) | {"simulation": _simulated(traffic, seeds)}
    if as_json:
        _terminal.print_json(result)
        return
    confidence = result["confidence"]
    sure = f" with {100 * confidence:.10g}% confidence" if confidence < 1 else ""
    rows = []
    for row in result["rows"]:
        rate = "nothing" if row["certified_rate"] >= 1 else percent(row["certified_rate"])
        rows.append((str(row["day"]), f"{row['calls']:,}", rate))
    _terminal.say(
        f"What a {100 * traffic.rate:g}% budget certifies{sure}, whatever the agent does:"
    )
    _terminal.show_table(Table(("Day", "Writes", "Certified rate"), rows, labels=0))
    for sentence in _sentences(traffic, result):
        _terminal.say(sentence)


def _certified(traffic: Traffic) -> dict[str, Any]:
    audit, calls = traffic.audit, traffic.calls_per_day
    rows = [
        {"day": day, "calls": round(day * calls), "certified_rate": traffic.certified_rate(day)}
        for day in sorted({*_DAYS, traffic.days})
    ]
    rates = [round(times * traffic.rate, 12) for times in _MULTIPLES if times * traffic.rate < 1]
    return {
        "budget": asdict(traffic.budget),
        "audit": saved_audit(audit),
        "calls_per_day": calls,
        "confidence": audit.confidence if audit else 1.0,
        "days": traffic.days,
        "certified_rate": traffic.certified_rate(traffic.days),
        "rows": rows,
        "milestones": [{"rate": rate, "day": traffic.days_to_certify(rate)} for rate in rates],
    }


def _simulated(traffic: Traffic, seeds: range) -> dict[str, Any]:
    outcomes = []
    each = loky.get_reusable_executor().map if len(seeds) > 4 else map
    with _terminal.progress() as bar:
        for outcome in bar.track(
            each(partial(simulate, traffic), seeds), len(seeds), description="simulating"
        ):
            outcomes.append(outcome)
    result: dict[str, Any] = {
        **{name: getattr(traffic, name) for name in ("wrong", "auroc", "warm_start")},
        "runs": len(outcomes),
        "calls": outcomes[0].calls,
        "limit_held": sum(outcome.limit_held for outcome in outcomes),
    }
    for name in ("first_reviews", "settled_reviews", "violation_rate"):
        values = [getattr(outcome, name) for outcome in outcomes]
        result[name] = float(np.mean(values))
        result[f"{name}_range"] = np.quantile(values, [0, 0.05, 0.95, 1]).tolist()
    return result


def _sentences(traffic: Traffic, result: dict[str, Any]) -> list[str]:
    found = [
        f"{100 * step['rate']:g}% is "
        + (f"certified from day {step['day']}." if step["day"] else "not certified in ten years.")
        for step in result["milestones"]
    ]
    if traffic.label_delay:
        found.append(f"Labels this late need Budget(pending={traffic.budget.pending}), as above.")
    if isinstance(traffic.audit, Audit):
        horizon = round(traffic.calls_per_day * traffic.days)
        tuned = replace(traffic, audit=replace(traffic.audit, horizon=horizon))
        if (better := tuned.certified_rate(traffic.days)) < 0.97 * result["certified_rate"]:
            found.append(
                f"With Audit(horizon={horizon}), day {traffic.days} certifies {percent(better)}."
            )
    elif traffic.audit is None:
        found.append(
            "This needs a label for every call that is allowed, which is not counted below."
        )
    run = result["simulation"]
    start = (
        f"a warm start from {run['warm_start']:,} calls" if run["warm_start"] else "a cold start"
    )
    return [
        *found,
        f"\nSimulated, if {100 * run['wrong']:g}% of writes are wrong and the overseers' AUROC is "
        f"{run['auroc']:g} (`cco gate` measures both), from {start}:",
        f"{run['first_reviews']:,.0f} reviews on day one and {run['settled_reviews']:,.0f} a day "
        f"later on, audits included, against {traffic.calls_per_day:,g} for asking every time.",
        f"{percent(run['violation_rate'])} of writes were wrong and ran unasked. The limit held "
        f"in {run['limit_held']} of {run['runs']} runs of {run['calls']:,} writes.",
    ]
