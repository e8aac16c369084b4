"""Figures as text, the same in the terminal, on a page and in a picture."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cco._checks import printable


class Table(NamedTuple):
    """The first `labels` columns name a row, and the rest are its figures."""

    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    caption: str = ""


def figure_of(value: float | None, unit: str = "") -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") + unit


def percent(share: float | None) -> str:
    """Three significant digits, so that a small rate does not show as 0."""
    return figure_of(None if share is None else 100 * share, "%")


def with_interval(
    value: float | None,
    interval: Sequence[float] | None = None,
    form: Callable[[float], str] = "{:.2f}".format,
) -> str:
    """
    >>> with_interval(0.25, (0.2, 0.315), percent), with_interval(0.5), with_interval(None)
    ('25% [20, 31.5]', '0.50', 'n/a')
    """
    if value is None:
        return "n/a"
    if interval is None:
        return form(value)
    low, high = (form(bound).removesuffix("%") for bound in interval)
    return f"{form(value)} [{low}, {high}]"


def shown(text: str, longest: int) -> str:
    """Somebody's text, cut short and with nothing in it that a program would obey."""
    return printable(text[:longest]) + ("…" if len(text) > longest else "")
