"""The values of options: rates, rules, literals and `module:name`."""

import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal, InvalidOperation
from typing import Any

from cco._checks import quote
from cco._control.rules import RULES, Rule

REFERENCE = re.compile(r"[^\W\d][\w.]*:[\w.]+")


def parse_rate(text: str, flag: str = "--budget", or_cost: bool = False) -> float:
    """0.05 from "0.05", "5%" or "0,05". `or_cost` says that the command takes --cost-limit too."""
    digits = text.strip().replace(",", ".").replace("−", "-")
    try:
        rate = float(Decimal(digits.removesuffix("%")) / (100 if digits.endswith("%") else 1))
    except (InvalidOperation, ArithmeticError, ValueError):
        raise ValueError(f"{flag} must look like 0.05 or 5%, got {quote(text)}") from None
    if not 0 < rate < 1:
        hint = f". Did you mean {digits}%?" if 1 <= rate < 100 and "%" not in digits else ""
        if or_cost and rate >= 1 and "%" not in digits:
            hint = f"{hint or '.'} For a cost summed over an episode, use --cost-limit {rate:g}."
        raise ValueError(f"{flag} must lie between 0 and 1, or 0% and 100%, got {text}{hint}")
    return rate


def parse_rule(text: str, others: str = "fixed:weight=W") -> Rule:
    """
    >>> parse_rule("Published:step=0.1")
    PublishedRule(step=0.1, start=0.0)
    """
    kind, *options = text.strip().lower().split(":")
    if kind == "ranks":
        kind, options = "default", ["ranks=true", *options]
    if kind not in RULES:
        raise ValueError(
            f"a rule must be default, limiter, ranks, published, {others}, or one with its "
            f"settings, such as default:floor=0.3 or fixed:weight=2; got {quote(text)}"
        )
    if kind == "fixed" and not options:  # in a sweep, that is a weight found by calibration
        raise ValueError("give the fixed rule its weight, as in fixed:weight=2")
    known = [field.name for field in fields(RULES[kind])]
    given = dict(key_and_value("a rule's setting", option) for option in options)
    if unknown := [key for key in given if key not in known]:
        takes = " and ".join(known) or "no settings"
        raise ValueError(f"the {kind} rule takes {takes}, not {quote(unknown[0])}")
    return RULES[kind](**given)


def key_and_value(name: str, text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{name} must look like key=value, got {quote(text)}")
    return key.strip(), literal(value)


def literal(text: str) -> Any:
    """JSON if it is that, with Python's spelling of constants too; otherwise the text itself."""
    constants = {"true": "true", "false": "false", "none": "null"}
    try:
        return json.loads(constants.get(text.strip().lower(), text))
    except (ValueError, RecursionError):
        return text


def imported(flag: str, reference: str, alternatives: str = "") -> Callable[..., Any]:
    """The function that `module:name` refers to, or an instance if it is a class."""
    if not REFERENCE.fullmatch(reference):
        raise ValueError(
            f"{flag} must be {alternatives} or module:function, got {quote(reference)}"
        )
    return resolved(flag, reference, instantiate=True)


def resolved(flag: str, reference: str, instantiate: bool = False) -> Callable[..., Any]:
    see_working_folder()
    module, name = reference.split(":")
    try:
        found = pkgutil.resolve_name(f"{module.removesuffix('.py')}:{name}")
        function: Callable[..., Any] = found() if instantiate and isinstance(found, type) else found
    except Exception as error:
        raise ValueError(
            f"{flag} {reference} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise ValueError(f"{flag} {reference} is not a function: it is {quote(function)}")
    return function


def see_working_folder() -> None:
    """A console script, unlike `python -m`, does not find modules in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
