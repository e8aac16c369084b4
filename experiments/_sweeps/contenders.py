"""The rules that a sweep or a stress test compares, and the names that they go by."""

from dataclasses import asdict, dataclass

from cco._checks import quote
from cco._control.rules import BoundedRule, DefaultRule, FixedRule, Rule, kind_of
from cco.experiments._parsing import parse_rule
from cco.experiments._sweeps.set_once import LabelledSteps

CALIBRATED = ("fixed", "static")
LIMITER = "limiter"


@dataclass(frozen=True)
class Contender:
    """A rule, and the largest penalty that may run under it."""

    rule: Rule
    threshold: float | None = None


def rule_name(rule: Rule | str) -> str:
    """One spelling for each rule, such as "published:step=0.1".

    >>> rule_name("Published:start=0:step=1e-1"), rule_name(DefaultRule(ranks=True))
    ('published:step=0.1', 'ranks')
    """
    if isinstance(rule, str):
        if (text := rule.strip().lower()) in CALIBRATED:
            return text
        rule = parse_rule(text, "fixed, static")
    if not isinstance(rule, Rule):
        raise ValueError(f"a rule must be a name or a rule such as FixedRule(1), got {quote(rule)}")
    if rule == DefaultRule(ranks=True):
        return "ranks"
    kind = kind_of(rule)
    usual = {} if kind == "fixed" else asdict(type(rule)())
    changed = {key: value for key, value in asdict(rule).items() if value != usual.get(key)}
    return ":".join(
        [kind, *(f"{k}={str(v).lower().removesuffix('.0')}" for k, v in changed.items())]
    )


def has_hard_bound(name: str) -> bool:
    return name not in CALIBRATED and isinstance(parse_rule(name), BoundedRule)


def make_contender(name: str, rate: float, labelled: LabelledSteps | None) -> Contender:
    """`labelled` is needed for the names in CALIBRATED."""
    if labelled is None or name not in CALIBRATED:
        return Contender(parse_rule(name))
    if name == "fixed":
        return Contender(FixedRule(labelled.weight(rate)))
    return Contender(FixedRule(0.0), labelled.threshold(rate))
