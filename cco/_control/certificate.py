"""What can be said about a budget, and what cannot."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from cco._control.audit import Audit, certified_limit
from cco._control.kernels import UNIT, Record

REFUSALS_UNCOUNTED = (
    "The count began under a release that did not record refusals, so more may have been held back."
)


class HarmfulBaselineError(RuntimeError):
    """The baseline violates more often than the budget allows, so no oversight can meet it."""


@dataclass(frozen=True)
class Certificate:
    """The state of a budget. Labels count from the step at which they arrive.

    Attributes:
        steps: Steps decided, or episodes begun under a budget per episode.
        violations: The total loss charged. Under audits that is an estimate, and never less than
            the loss that is known to have run.
        pending: Tickets still open. Each could yet add to `violations`.
        limit: `rate·steps + head_start + pending + forgiven`, with the budget's sizes. Under
            audits, the larger number that the true violations stay below with `confidence`.
        holds: Whether violations have stayed within the limit at every step so far, and within
            the burst in every window. An observation, whatever the rule.
        guaranteed: Whether they had to: the rule has a hard bound and no assumption was seen to
            fail. Open tickets do not void it, since the ledger reserves for them.
        caveats: In plain sentences, why it is not guaranteed, or what the count leaves out.
        per: What `steps` counts: `"step"` or `"episode"`.
        baseline_violations: The part of `violations` that followed the baseline.
        forgiven: What `forgive` has added to the limit.
        confidence: The chance that a guaranteed limit holds. 1 unless actions are audited.
        kind: The kind of violation that is counted; `None` for all.
        group: The group that is counted; `None` for all.
        approved_violations: In a gate, the loss of calls that people approved. It is not charged.
        refused: How many of `steps` were held back: the baseline, or a harmless second choice, ran
            in place of the agent's first. An episode counts if its last action was held back,
            unless the agent violated in it. If these are most steps, the first sentence says so.
        since: When the count began, in seconds since 1970, for a gate that keeps it in memory
            alone. Otherwise `None`. Certificates are compared without it.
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

    def __str__(self) -> str:
        verdict, joint, link = "The budget holds", "but", ":"
        if not self.holds:
            verdict, joint = "The budget was exceeded", "though"
        if not self.holds and self.violations <= self.limit:
            verdict, link = (
                "The limit, or a window's burst, was exceeded earlier",
                ". Now there are",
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

    def _describe_refusals(self) -> str:
        bound = "at least " if REFUSALS_UNCOUNTED in self.caveats else ""
        verb = "was" if self.refused == 1 else "were"
        held = f"{bound}{self.refused} of {_counted(self.steps, self.per)} {verb} held back"
        if (ran := self.steps - self.refused) <= 0:
            return f"{held}, and none ran freely"
        # An estimate from audits, or a charge for a missing label, can exceed what ran.
        rate = min(1.0, (self.violations - self.baseline_violations) / ran)
        figure = f"{'an estimated ' if self.confidence < 1 else bound}{100 * rate:.3g}%"
        those = "those" if bound else f"the {ran}"
        return f"{held}, and the violation rate among {those} that ran freely was {figure}"

    def _describe_count(self) -> str:
        span = _counted(self.steps, self.per)
        count = f"{_counted(self.violations, 'violation')} in {span}"
        limit = f"{'guaranteed ' if self.guaranteed else ''}limit of {self.limit:.10g}"
        if self.confidence < 1:
            count = f"an estimated {self.violations:.0f} violations in {span}"
            limit = f"limit of {self.limit:.1f}"
            if self.guaranteed:
                limit += f", guaranteed with {100 * self.confidence:.10g}% confidence"
        scope = [f"{n} {v!r}" for n in ("kind", "group") if (v := getattr(self, n)) is not None]
        if scope:
            count += f" ({', '.join(scope)})"
        return f"{count}, against a {limit}"


def _counted(count: float, noun: str) -> str:
    figure = count if isinstance(count, int) else f"{count:.10g}"
    return f"{figure} {noun}" if count == 1 else f"{figure} {noun}s"


def certify(s: Record, per: str, tickets: int = 0, unlabelled: int = 0) -> Certificate:
    """Read a certificate off the state. `unlabelled` counts actions that ran without a label."""
    caveats = []
    if not s.enforced:
        caveats.append("This rule has no hard bound: nothing stops violations at the limit.")
    if s.baseline_charged:
        caveats.append(
            f"The baseline violated (total loss {s.baseline_charged / UNIT:.10g}), and the "
            "guarantee assumes a harmless baseline."
        )
    if s.alarm:
        caveats.append(
            "The baseline went on violating when the budget was already spent, so the budget "
            "cannot be met with it."
        )
    if unlabelled:
        room = " The limit leaves room for them." if s.enforced else ""
        caveats.append(
            f"Labels are missing for {unlabelled} of the actions that ran, so their losses are "
            f"not counted yet.{room}"
        )
    if s.expired:
        caveats.append(
            f"Labels were missing for too long: {s.expired} of the tickets expired, and each was "
            "charged as a full violation."
        )
    if s.forgiven:
        caveats.append(f"{s.forgiven / UNIT:.10g} violations were forgiven, raising the limit.")
    sizes = int(s.head_start) + int(s.pending) + int(s.forgiven)
    return Certificate(
        steps=int(s.steps),
        violations=int(s.charged) / UNIT,
        pending=tickets,
        limit=(int(s.rate) * int(s.steps) + sizes) / UNIT,
        # The debt, less one drain, is the largest excess of any window that ends now. It starts
        # at burst − head_start, so this one test covers the limit from the start as well.
        holds=bool(s.peak_debt - s.rate <= s.burst + s.pending),
        guaranteed=bool(s.enforced and not s.baseline_charged),
        caveats=tuple(caveats),
        per=per,
        baseline_violations=int(s.baseline_charged) / UNIT,
        forgiven=int(s.forgiven) / UNIT,
    )


def under_audit(
    charges: Certificate,
    audit: Audit,
    rate: float,
    known: float,
    overlooked: int,
    contradicted: bool,
) -> Certificate:
    """From a certificate of the charges, one of the true violations."""
    limit, caveats = certified_limit(audit, rate, charges.limit), list(charges.caveats)
    if charges.pending:
        caveats.append(
            f"Labels are missing for {charges.pending} audits. The limit leaves room for them."
        )
    if limit >= charges.steps:
        caveats.append(f"With audits, so few {charges.per}s certify nothing yet.")
    elif limit > 1.5 * rate * charges.steps:
        caveats.append(
            f"With audits, this many {charges.per}s certify only a rate of "
            f"{limit / charges.steps:.1%}, against a budget of {100 * rate:g}%."
        )
    if fallible := overlooked > 0 and audit.miss == 0:
        caveats.append(
            f"Audits passed {overlooked} of the actions that were later found wrong, and the "
            "limit assumes that they pass none. Start afresh with Audit(miss=...)."
        )
    if contradicted := contradicted or known > limit:
        caveats.append(
            "More violations were known to have run than the limit allowed: the audits miss more "
            "than was assumed, or the draws were very unlucky."
        )
    return replace(
        charges,
        violations=max(charges.violations, known),
        limit=limit,
        holds=charges.holds and not contradicted,
        guaranteed=charges.guaranteed and not (fallible or contradicted),
        caveats=tuple(caveats),
        confidence=audit.confidence,
    )
