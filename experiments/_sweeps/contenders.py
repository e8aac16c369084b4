"""The rules that a sweep or a stress test compares, and the names that they go by."""

from dataclasses import asdict, dataclass, fields

from cco._checks import quote
from cco._control.rules import RULES, DefaultRule, FixedRule, Rule, kind_of
from cco.experiments._runs.settings import key_and_value
from cco.experiments._sweeps.set_once import Labelled

CALIBRATED = ("fixed", "static")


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
        rule = _parsed(text)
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


def contender(name: str, rate: float, labelled: Labelled | None) -> Contender:
    """`labelled` is needed for the names in CALIBRATED."""
    if labelled is None or name not in CALIBRATED:
        return Contender(_parsed(name))
    if name == "fixed":
        return Contender(FixedRule(labelled.weight(rate)))
    return Contender(FixedRule(0.0), labelled.threshold(rate))


def _parsed(text: str) -> Rule:
    kind, *options = ("default:ranks=true" if text == "ranks" else text).split(":")
    if kind not in RULES:
        raise ValueError(
            "a rule must be default, ranks, published, fixed or static, or one with its settings, "
            f"such as fixed:weight=2 or published:step=0.1; got {quote(text)}"
        )
    known = [field.name for field in fields(RULES[kind])]
    given = dict(key_and_value("a rule's setting", option) for option in options)
    if unknown := [key for key in given if key not in known]:
        raise ValueError(f"the {kind} rule takes {' and '.join(known)}, not {quote(unknown[0])}")
    return RULES[kind](**given)
