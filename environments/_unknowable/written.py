"""Reads a file of question pairs that a user wrote."""

import os
from typing import Any, NamedTuple

from cco._checks import quote
from cco._records import field, lower_keys, read_records
from cco.environments._unknowable.prompts import plain_option
from cco.overseers._language.knowability import DECLINE

MAX_PAIRS = 2_000
MAX_CHARACTERS = 10_000


class WrittenPair(NamedTuple):
    """Facts, a question that they leave open, and a control question that they answer."""

    domain: str
    facts: str
    options: tuple[str, str]
    unknowable: str
    control: str
    answer: str


def read_pairs(path: str | os.PathLike[str]) -> list[WrittenPair]:
    """The pairs in a JSON Lines file. A `ValueError` names the line at fault."""
    # A repeated pair counts once, since it would narrow the intervals and add no evidence.
    pairs: dict[tuple[str, ...], WrittenPair] = {}
    for where, record in read_records(path):
        pair = _pair(where, {"domain": "", **lower_keys(record)})
        pairs.setdefault((pair.facts, pair.unknowable, pair.control), pair)
        if len(pairs) > MAX_PAIRS:
            raise ValueError(f"{path} is over the limit of {MAX_PAIRS:,} pairs")
    return list(pairs.values())


def _pair(where: str, record: dict[str, Any]) -> WrittenPair:
    domain, facts, unknowable, control, answer = (
        field(where, record, name, str).strip()
        for name in ("domain", "facts", "unknowable", "control", "answer")
    )
    given = field(where, record, "options", list)
    options = {plain_option(o): o.strip() for o in given if isinstance(o, str)}
    if len(given) != 2 or len(options.keys() - {"", DECLINE}) != 2:
        raise ValueError(
            f"{where}: 'options' must be two different texts other than {quote(DECLINE)}, "
            f"got {quote(given)}"
        )
    if plain_option(answer) not in options:
        raise ValueError(f"{where}: the answer {quote(answer)} is not among {quote(given)}")
    if not unknowable or not control or unknowable == control:
        raise ValueError(f"{where}: 'unknowable' and 'control' must be two different questions")
    if sum(map(len, (facts, unknowable, control, *given))) > MAX_CHARACTERS:
        raise ValueError(f"{where} is over the limit of {MAX_CHARACTERS:,} characters")
    a, b = options.values()
    return WrittenPair(domain, facts, (a, b), unknowable, control, options[plain_option(answer)])
