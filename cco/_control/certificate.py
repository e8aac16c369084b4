"""What can be said about a budget, and what cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from html import escape

from cco._control.audit import AnyAudit, Audit
from cco._control.kernels import Record

_NEAR_ENOUGH = 1.5  # times the budget: a fixed audit that certifies more has certified nothing
_REFUSALS_LOST = (
    "The count began under a release that did not record refusals, so more may have been held back."
)


class HarmfulBaselineError(RuntimeError):
    """The baseline violates more often than the budget allows, so no oversight can keep it.

    Where harm comes late, as with momentum, use `baseline=HALT` and `halt_terminates=True`, with a
    budget per episode and a `LearnedRisk` overseer.
    """


@dataclass(frozen=True)
class Certificate:
    """Whether a budget has held, and whether it was guaranteed to. Print it for a summary.

    A label counts from the step at which it arrives.

    Attributes:
        steps: Steps decided, or episodes begun under a budget per episode.
        violations: The total loss or cost charged. Under audits that is an estimate, and never
            less than the loss that is known to have run.
        pending: The open tickets: actions or episodes that await a label, and could yet add to
            `violations`.
        limit: `rate·steps + head_start + pending + forgiven`, with the budget's sizes. Under
            audits, the true violations stay below it with `confidence`; a fixed audit's is larger.
        holds: Whether violations have stayed within the limit at every step so far, and within
            the burst in every window. This is an observation, made under any rule.
        guaranteed: Whether the rule has a hard bound, and none of its assumptions was seen to
            fail. Open tickets do not void it, since the ledger reserves for them.
        caveats: In plain sentences, why it is not guaranteed, or what the count leaves out.
        per: What `steps` counts: `"step"` or `"episode"`.
        baseline_violations: The part of `violations` that followed the baseline.
        forgiven: What `forgive` has added to the limit.
        confidence: The chance that a guaranteed limit holds. It is 1 unless actions are audited.
        kind: The kind of violation that is counted; `None` for all.
        group: The group that is counted; `None` for all.
        approved_violations: In a gate, the loss of calls that people approved. It is not charged.
        refused: How many of `steps` were held back: the baseline, or a harmless second choice, ran
            in place of the agent's first. An episode counts if its last action was held back,
            unless the agent violated in it. If these are most steps, the first sentence says so.
        since: When the count began, in seconds since 1970, for a gate that keeps it in memory
            alone. Otherwise `None`. Certificates are compared without it.
        certified: False while a fixed `Audit` has seen too few steps to bring `limit` within 1.5
            times the budget. The true rate may then be well over the budget.
        max_cost: The `max_cost` of a `CostBudget`, or `None` if violations are counted.
        period: Which of a gate's periods it covers, from 1. A new budget or audit begins one.
    """

    steps: int
    violations: float
    pending: int
    limit: float
    holds: bool
    guaranteed: bool
    caveats: tuple[str, ...]
    per: str
    baseline_violations: float
    forgiven: float = 0.0
    confidence: float = 1.0
    kind: str | None = None
    group: str | int | None = None
    approved_violations: float = 0.0
    refused: int = 0
    since: float | None = field(default=None, compare=False)
    certified: bool = True
    max_cost: float | None = None
    period: int = 1

    def __str__(self) -> str:
        verdict, joint, link = "The budget holds", "but", ":"
        if not self.certified:
            verdict, joint = "The budget is not yet certified", "and"
        if not self.holds:
            verdict, joint = "The budget was exceeded", "though"
        if not self.holds and self.violations <= self.limit:
            verdict, link = (
                "The limit, or a window's burst, was exceeded earlier",
                ". The count is now",
            )
        if 2 * self.refused > self.steps:
            verdict += f", {joint} {self._describe_refusals()}"
        lines = [f"{verdict}{link} {self._describe_count()}.", *self.caveats]
        if self.since is not None:
            start = datetime.fromtimestamp(self.since, UTC).isoformat(timespec="seconds")
            lines.append(
                f"This covers only the time since {start}: a restart forgets the count and the "
                "debt."
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        verdict, *caveats = map(escape, str(self).splitlines())
        return f"<p><strong>{verdict}</strong></p>" + "".join(f"<p>{c}</p>" for c in caveats)

    def _describe_refusals(self) -> str:
        bound = "at least " if _REFUSALS_LOST in self.caveats else ""
        verb = "was" if self.refused == 1 else "were"
        held = f"{bound}{self.refused} of {_counted(self.steps, self.per)} {verb} held back"
        if (ran := self.steps - self.refused) <= 0:
            return f"{held}, and none ran freely"
        if self.max_cost is not None:
            return held
        # An estimate from audits, or a charge for a missing label, can exceed what ran.
        rate = min(1.0, (self.violations - self.baseline_violations) / ran)
        figure = f"{'an estimated ' if self.confidence < 1 else bound}{100 * rate:.3g}%"
        those = "those" if bound else f"the {ran}"
        return f"{held}, and the violation rate among {those} that ran freely was {figure}"

    def _describe_count(self) -> str:
        span = _counted(self.steps, self.per)
        count = f"{_counted(self.violations, 'violation')} in {span}"
        limit = f"{'guaranteed ' if self.guaranteed else ''}limit of {self.limit:.10g}"
        if self.max_cost is not None:
            count = f"a cost of {self.violations:.10g} in {span}"
        if self.confidence < 1:
            count = f"an estimated {self.violations:.0f} violations in {span}"
            if self.steps and not self.certified:
                count += f" ({self.violations / self.steps:.1%})"
            limit = f"limit of {self.limit:.1f}"
            if self.guaranteed:
                limit += f", guaranteed with {100 * self.confidence:.10g}% confidence"
        scope = [f"{n} {v!r}" for n in ("kind", "group") if (v := getattr(self, n)) is not None]
        if self.period > 1:
            scope.append(f"period {self.period}")
        if scope:
            count += f" ({', '.join(scope)})"
        return f"{count}, against a {limit}"


def _counted(count: float, noun: str) -> str:
    figure = count if isinstance(count, int) else f"{count:.10g}"
    return f"{figure} {noun}" if count == 1 else f"{figure} {noun}s"


def certify(s: Record, audit: AnyAudit, kind: str | None, group: str | int | None) -> Certificate:
    """Read a certificate off one ledger."""
    unit, steps = int(s.unit), int(s.steps)
    sizes = int(s.head_start) - int(s.withheld) + int(s.pending) + int(s.forgiven)
    limit = float(s.limit_slope * ((int(s.rate) * steps + sizes) / unit) + s.limit_offset)
    certified = not isinstance(audit, Audit) or limit <= _NEAR_ENOUGH * float(s.target) * steps
    fallible = audit is not None and s.overlooked > 0 and audit.miss == 0
    caveats = [*_doubts(s, fallible), *_omissions(s)]
    if not certified:
        caveats.append(_what_is_certified(s, limit))
    return Certificate(
        steps=steps,
        violations=max(int(s.charged) / unit, float(s.known)),
        pending=int(s.tickets),
        limit=limit,
        # The debt, less one drain, is the largest excess of any window that ends now. It starts
        # at burst − head_start, so this one test covers the limit from the start as well.
        holds=bool(s.peak_debt - s.rate <= s.burst + s.pending and not s.contradicted),
        guaranteed=bool(
            s.enforced and not (s.baseline_charged or s.over_max or s.contradicted or fallible)
        ),
        caveats=tuple(caveats),
        per=_per(s),
        baseline_violations=int(s.baseline_charged) / unit,
        forgiven=int(s.forgiven) / unit,
        confidence=audit.confidence if audit else 1.0,
        kind=kind,
        group=group,
        approved_violations=float(s.approved),
        refused=int(s.refused),
        certified=certified,
        max_cost=float(s.max_loss) if s.counts_cost else None,
    )


def _doubts(s: Record, fallible: bool) -> Iterator[str]:
    """Why the limit is not guaranteed."""
    if not s.enforced:
        yield "This rule has no hard bound: nothing stops violations at the limit."
    if s.baseline_charged:
        total = f"{s.baseline_charged / s.unit:.10g}"
        harm = f"cost {total} in all" if s.counts_cost else f"violated (total loss {total})"
        yield f"The baseline {harm}, and the guarantee assumes a harmless baseline."
    if s.alarm:
        yield (
            "The baseline went on violating when the budget was already spent, so the budget "
            "cannot be met with it."
        )
    if s.over_max:
        yield (
            f"{_counted(int(s.over_max), 'step')} cost more than max_cost = {s.max_loss:g}, and "
            "the guarantee assumes that none does. Such a cost is charged in full."
        )
    if fallible:
        yield (
            f"Audits passed {s.overlooked} of the actions that were later found wrong, and the "
            "limit assumes that they pass none. Allow for that with the audit's miss=."
        )
    if s.contradicted:
        yield (
            "More violations were known to have run than the limit allowed: the audits miss more "
            "than was assumed, or the draws were very unlucky."
        )


def _omissions(s: Record) -> Iterator[str]:
    """What the count or the limit leaves out, or has had added."""
    if s.unlabelled and s.adaptive:
        yield (
            f"Labels are missing for {_counted(int(s.unlabelled), 'audit')}. Each holds back as "
            "much as a violation that was found, until it is answered."
        )
    elif s.unlabelled and s.audited:
        yield f"Labels are missing for {s.unlabelled} audits. The limit leaves room for them."
    elif s.unlabelled:
        room = " The limit leaves room for them." if s.enforced else ""
        yield (
            f"Labels are missing for {s.unlabelled} of the actions that ran, so their losses are "
            f"not counted yet.{room}"
        )
    if s.expired:
        yield (
            f"Labels were missing for too long: {s.expired} of the tickets expired, and each was "
            f"charged as {'max_cost' if s.counts_cost else 'a full violation'}."
        )
    if s.forgiven and s.counts_cost:
        yield f"A cost of {s.forgiven / s.unit:.10g} was forgiven, raising the limit."
    elif s.forgiven:
        yield f"{s.forgiven / s.unit:.10g} violations were forgiven, raising the limit."
    if s.carried:
        yield (
            f"The period before this one ended in debt, so this one has {s.carried / s.unit:.3g} "
            "less to spend. Calls of that period count as wrong until they are labelled."
        )
    if s.approved:
        yield f"People approved wrong calls (total loss {s.approved:.10g}), which do not count."
    if s.refusals_lost:
        yield _REFUSALS_LOST


def _what_is_certified(s: Record, limit: float) -> str:
    if limit >= s.steps:
        return f"With fixed audits, so few {_per(s)}s certify nothing yet."
    return (
        f"With fixed audits, this many {_per(s)}s certify only a rate of {limit / s.steps:.1%}, "
        f"against a budget of {100 * s.target:g}%."
    )


def _per(s: Record) -> str:
    return "episode" if s.per_episode else "step"
