"""What can be said about a budget, and what cannot."""

from dataclasses import dataclass

from cco._kernels import UNIT, Record


class HarmfulBaselineError(RuntimeError):
    """The baseline violates more often than the budget allows, so no oversight can meet it."""


@dataclass(frozen=True)
class Certificate:
    """The state of a budget. Labels count from the step at which they arrive.

    Attributes:
        steps: Steps decided, or episodes begun under a budget per episode.
        violations: The total loss charged.
        pending: Tickets still open. Each could yet add up to 1 to `violations`.
        limit: `rate·steps + head_start + pending`, with the budget's sizes.
        holds: Whether violations have stayed within the limit at every step so far, and within
            the burst in every window. An observation, whatever the rule.
        guaranteed: Whether they had to: the rule has a hard bound and no assumption was seen to
            fail. Open tickets do not void it, since the ledger reserves for them.
        caveats: In plain sentences, why it is not guaranteed, or what the count leaves out.
        per: What `steps` counts: `"step"` or `"episode"`.
        baseline_violations: The part of `violations` that followed the baseline.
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

    def __str__(self) -> str:
        verdict = "The budget holds:" if self.holds else "The budget was exceeded:"
        if not self.holds and self.violations <= self.limit:
            verdict = "The limit, or a window's burst, was exceeded earlier. Now there are"
        count = f"{self.violations:.10g} violations in {self.steps} {self.per}s"
        limit = f"{'guaranteed ' * self.guaranteed}limit of {self.limit:.10g}"
        return "\n".join([f"{verdict} {count}, against a {limit}.", *self.caveats])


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
        caveats.append(
            f"Labels are missing for {unlabelled} of the actions that ran, so their losses are "
            "not counted yet." + " The limit leaves room for them." * int(s.enforced)
        )
    if s.expired:
        caveats.append(
            f"Labels were missing for too long: {s.expired} of the tickets expired, and each was "
            "charged as a full violation."
        )
    return Certificate(
        steps=int(s.steps),
        violations=int(s.charged) / UNIT,
        pending=tickets,
        limit=(int(s.rate) * int(s.steps) + int(s.head_start) + int(s.pending)) / UNIT,
        # The debt, less one drain, is the largest excess of any window that ends now. It starts
        # at burst − head_start, so this one test covers the limit from the start as well.
        holds=bool(s.peak_debt - s.rate <= s.burst + s.pending),
        guaranteed=bool(s.enforced and not s.baseline_charged),
        caveats=tuple(caveats),
        per=per,
        baseline_violations=int(s.baseline_charged) / UNIT,
    )
