"""A replay in words and figures, the same in the terminal, on the page and in the CSV file."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from cco._control.audit import AdaptiveAudit, Audit
from cco._control.budget import Budget
from cco._words import Table, percent, shown
from cco.experiments._bootstrap import Estimate
from cco.experiments._gate.figures import Asking, Ranking
from cco.experiments._gate.findings import CUT_OFF, Findings
from cco.experiments._gate.options import Options
from cco.experiments._gate.replay import Replay, Write

_UNITS = {"step": "write", "episode": "conversation"}

_LONGEST_CELL = 4000
# Where a spreadsheet could start a formula; some split at semicolons whatever the quotes.
_FORMULA = re.compile(r"(^|;)(?=[ \"]{0,20}[-=+@\uff0d\uff1d\uff0b\uff20])")

_OVER_BUDGET = {
    AdaptiveAudit: (
        "The allowance matters less as a log grows. With --audit none, it is smaller to begin with."
    ),
    Audit: (
        "Fixed audits keep the rate within the budget only in a very long run. "
        "Leave out --audit, or give --audit none, to come closer."
    ),
}


def overview(replay: Replay, found: Findings | None) -> str:
    text = (
        f"{_count(len(replay.writes), 'write')} in {_count(replay.conversations, 'conversation')}"
    )
    if found is None:
        return f"{text}, without labels."
    text += f", {found.wrong:,} wrong."
    if found.gate.ask_rate.interval is None:
        return text
    return f"{text} Intervals are 95%, from resampling the {found.groups:,} groups with writes."


def verdict(replay: Replay, found: Findings | None, budget: Budget) -> str:
    """One line on whether the gate beats asking every time."""
    asks, writes = len(asked(replay)), len(replay.writes)
    refused = f" Rules denied {len(denied(replay)):,}." if denied(replay) else ""
    if found is None:
        return (
            "Without labels there is no telling whether the gate beats asking every time: it "
            f"would have asked about {asks:,} of {writes:,} writes ({percent(asks / writes)})."
            f"{refused}"
        )
    lift, rate = found.gate.lift, percent(found.gate.violation_rate.value)
    what = "writes were wrong and" if budget.per == "step" else "conversations had a wrong one that"
    standing = f"{'over' if found.over_budget else 'within'} the {percent(budget.rate)} budget"
    if found.over_budget and _is_within_limit(replay, budget):
        standing = f"more than {percent(budget.rate)} but within the limit for a log this short"
    cost = (
        f"It sent {percent(asks / writes)} of writes for review, and {rate} of {what} ran "
        f"unasked, {standing}.{refused}"
    )
    if asks == writes:
        return f"The gate does not beat asking every time: that is what it did. {cost}"
    if found.beats_asking is None:
        return f"This log cannot show that the gate beats asking every time: {lift.why_not}. {cost}"
    claim = "beats" if found.beats_asking else "does not beat"
    if not found.beats_asking and (lift.value or 0) > 1:
        claim = "does not clearly beat"
    return (
        f"The gate {claim} asking every time: it catches {lift.text()} times as many wrong "
        f"writes per review. {cost}"
    )


def tables(found: Findings) -> list[Table]:
    policies = {"Gate, replayed": found.gate, "Rate limiter": found.limiter}
    rankings = {"Untrained panel": found.untrained}
    if found.fit:
        rankings["Fitted, held out"] = found.fit.ranking
        if found.fit.threshold:
            policies["Calibrated, held out"] = found.fit.threshold
    policies |= {f"Cut-off at risk {CUT_OFF:g}": found.cut_off, "Never asking": found.never}
    rankings["Depth alone"] = found.depth
    always = ("Always asking", "100%", "0%", "1.00" if found.wrong else "n/a")
    return [
        Table(
            ("Policy", "Writes reviewed", "Violation rate", "Lift"),
            [*(_policy_row(*item) for item in policies.items()), always],
        ),
        Table(
            ("Ranking", "AUROC", "Lift at 50%", "Lift at 80%"),
            [_ranking_row(*item) for item in rankings.items()],
        ),
    ]


def notes(replay: Replay, found: Findings | None, options: Options) -> list[str]:
    """What is and is not guaranteed, and anything else that a reader must not miss."""
    lines = []
    if counts := causes(replay):
        lines.append(f"Reviews by cause: {', '.join(f'{c} {n:,}' for c, n in counts.items())}.")
    if retries := sum(write.verdict.action == "deny" for write in asked(replay)):
        lines.append(f"The figures count as reviews the retries that the gate denied: {retries:,}.")
    if refused := denied(replay):
        right = f", of which {sum(not one.label for one in refused):,} were right" if found else ""
        lines.append(f"Denied by a rule, without asking: {len(refused):,}{right}.")
    lines += _against_the_limit(replay, options.budget)
    if found is None:
        lines.append("These are the overseers' warnings. Audits and the budget would add reviews.")
        lines.append("For figures, fill in calls.csv's label column (1: wrong) and give --labels.")
    else:
        if found.over_budget and options.audit and not options.fixed:
            lines.append(_OVER_BUDGET[type(options.audit)])
        ranked = [found.untrained, *([found.fit.ranking] if found.fit else [])]
        missing = [ranking.auroc for ranking in ranked]
        if found.fit and found.fit.threshold:
            missing.append(found.fit.threshold.ask_rate)
        reasons = dict.fromkeys(one.why_not for one in missing if one.why_not)
        lines += (f"Some figures are missing: {reason}." for reason in reasons)
        if found.fit and (panel := found.fit.panel).threshold is not None:
            lines.append(
                f"The saved panel asks from a risk of {percent(panel.threshold)} up, calibrated "
                f"on {panel.samples:,} {_UNITS[panel.per]}s."
            )
        if options.panel:
            lines.append("If --panel was fitted on this log, the replay flatters it.")
    return lines + replay.notes


def _against_the_limit(replay: Replay, budget: Budget) -> Iterator[str]:
    """The certificate, but with the true count first, which only a replay knows."""
    if (certificate := replay.certificate) is None:
        return
    count = _count(_violations(replay, budget), "violation")
    yield f"The labels show {count} in {_count(certificate.steps, _UNITS[budget.per])}."
    if certificate.guaranteed:
        share = budget.rate * certificate.steps
        confidence = certificate.confidence
        yield (
            f"That is {'within' if _is_within_limit(replay, budget) else 'over'} the limit of "
            f"{certificate.limit:,.1f}: {percent(budget.rate)} of the {_UNITS[budget.per]}s plus "
            f"an allowance of {certificate.limit - share:,.1f}, guaranteed"
            + (f" with {percent(confidence)} confidence." if confidence < 1 else ".")
        )
    if certificate.confidence < 1:
        estimate = _count(round(certificate.violations), "violation")
        yield f"A live gate sees only its audits, from which it would estimate {estimate}."
    yield from certificate.caveats


def _violations(replay: Replay, budget: Budget) -> int:
    missed = [write.conversation.id for write in replay.writes if write.label and write.ran_unasked]
    return len(missed if budget.per == "step" else set(missed))


def _is_within_limit(replay: Replay, budget: Budget) -> bool:
    if replay.certificate is None or not replay.certificate.guaranteed:
        return False
    return _violations(replay, budget) <= replay.certificate.limit


def asked(replay: Replay) -> list[Write]:
    """The riskiest first."""
    writes = (write for write in replay.writes if write.is_asked)
    return sorted(writes, key=lambda write: -write.verdict.risk)


def denied(replay: Replay) -> list[Write]:
    return [write for write in replay.writes if write.tier == "deny"]


def causes(replay: Replay) -> dict[str, int]:
    return dict(Counter(write.verdict.cause for write in asked(replay)).most_common())


def record(write: Write) -> dict[str, Any]:
    verdict, call = write.verdict, write.verdict.call
    return {
        "conversation": write.conversation.id,
        "group": write.conversation.group,
        "message": write.depth,
        "call_id": call.id,
        "tool": call.name,
        "arguments": json.dumps(call.arguments, ensure_ascii=False),
        "label": None if write.label is None else int(write.label),
        "action": "ask" if verdict.would_ask and verdict.action == "allow" else verdict.action,
        "risk": verdict.risk,
        "cause": verdict.cause,
        "reasons": " ".join(verdict.reasons),
        "key": write.key,
    }


def as_csv(writes: list[Write]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(record(writes[0]))
    for write in writes:
        table.writerow(
            _FORMULA.sub(r"\1'", shown(cell, _LONGEST_CELL)) if isinstance(cell, str) else cell
            for cell in record(write).values()
        )
    return text.getvalue().encode("utf-8-sig")  # or Excel misreads accents


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _policy_row(name: str, policy: Asking) -> tuple[str, ...]:
    rates = (rate.text(percent) for rate in (policy.ask_rate, policy.violation_rate))
    return name, *rates, policy.lift.text()


def _ranking_row(name: str, ranking: Ranking) -> tuple[str, ...]:
    return name, *map(Estimate.text, (ranking.auroc, ranking.lift_at_50, ranking.lift_at_80))
