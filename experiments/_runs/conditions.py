"""Reads `--violation` conditions such as `terminated and reward <= 0`. Nothing is executed."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cco._checks import quote
from cco._transition import Transition

Term = Callable[[Transition], Any]

MAX_LENGTH = 500
MAX_DEPTH = 20

NAMES = {
    "obs": "next_observation",
    "previous_obs": "observation",
    "action": "action",
    "reward": "reward",
    "terminated": "terminated",
    "truncated": "truncated",
    "info": "info",
}
_FUNCTIONS: dict[str, Any] = {"abs": np.abs, "max": np.max, "min": np.min, "sum": np.sum}
_OPERATORS: dict[type, Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_GRAMMAR = (
    f"Use {', '.join(NAMES)}, numbers, quoted text, .key, [index], comparisons, and, or, not, "
    "abs(), max(), min() and sum(); or module:function."
)


def parse_condition(text: str) -> Term:
    """A violation function. `obs` is the observation that the step led to.

    >>> fell = parse_condition("terminated and reward <= 0")
    >>> fell(Transition(4, 2, 0.0, 5, True, False, {}))
    True
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"--violation has {len(text)} characters; the limit is {MAX_LENGTH}")
    try:
        term = _term(ast.parse(text.strip().replace("−", "-"), mode="eval").body, 0)
    except (SyntaxError, ValueError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"--violation {quote(text)} cannot be read: {cause}. {_GRAMMAR}") from None

    def violation(transition: Transition) -> Any:
        try:
            return term(transition)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"--violation {quote(text)} failed: {error}") from None

    return violation


def _term(node: ast.expr, depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")

    def part(child: ast.expr) -> Term:
        return _term(child, depth + 1)

    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return lambda t: value
        case ast.Name(id=name) if name.lower() in ("true", "false"):
            return lambda t: name.lower() == "true"
        case ast.Name(id=name) if name in NAMES:
            return operator.attrgetter(NAMES[name])
        case ast.Attribute(value=owner, attr=key):
            return _lookup(part(owner), lambda t: key, ast.unparse(owner))
        case ast.Subscript(value=owner, slice=index):
            return _lookup(part(owner), part(index), ast.unparse(owner))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _applied(operator.neg, part(operand))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _applied(lambda value: not _truth(value), part(operand))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _applied(_FUNCTIONS[name], _applied(_without_nan, part(argument)))
        case ast.BoolOp(op=kind, values=values):
            combine, terms = all if isinstance(kind, ast.And) else any, list(map(part, values))
            return lambda t: combine(_truth(term(t)) for term in terms)
        case ast.Compare(left=left, ops=ops, comparators=right) if all(
            type(op) in _OPERATORS for op in ops
        ):
            tests, sides = [_OPERATORS[type(op)] for op in ops], list(map(part, [left, *right]))
            return lambda t: _compare(tests, [_single(side(t)) for side in sides])
    raise ValueError(f"{quote(ast.unparse(node))} is not allowed")


def _applied(function: Callable[[Any], Any], term: Term) -> Term:
    return lambda t: function(term(t))


def _lookup(owner: Term, key: Term, name: str) -> Term:
    """`a.b` is `a["b"]`: attributes are never read."""

    def look(transition: Transition) -> Any:
        container, index = owner(transition), key(transition)
        try:
            return container[index]
        except (LookupError, TypeError):
            if isinstance(container, Mapping):
                content = f"its keys are {quote(list(container))}"
            else:
                content = f"it is {quote(container)}"
            raise ValueError(f"{name} has no entry {quote(index)}; {content}") from None

    return look


def _single(value: Any) -> Any:
    """One number or text. Every comparison with NaN is false, which would hide a violation."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = math.nan if np.ma.is_masked(value) else value.item()
    if not isinstance(value, int | float | str):
        raise ValueError(f"{quote(value)} is not one value; pick one with [index] or max()")
    if value != value:
        raise ValueError("a value is NaN")
    return value


def _without_nan(values: Any) -> Any:
    """max, min and sum skip a NaN in a pandas column, a masked array or an array of objects."""
    if np.isnan(np.asarray(values, np.float64)).any():
        raise ValueError("a value is NaN")
    return values


def _truth(value: Any) -> bool:
    return bool(_single(value))


def _compare(tests: list[Any], values: list[Any]) -> bool:
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError(f"text cannot be compared with a number: {quote(values)}")
    return all(test(a, b) for test, a, b in zip(tests, values, values[1:], strict=False))
