"""A table's columns as numbers, truth values or names, however people typed them."""

import decimal
import math
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cco._checks import Floats, Indices, quote
from cco._tables import tidy

_TRUE = (
    "true t yes y success successful succeeded pass passed correct right resolved solved won win "
    "ok c wahr vrai verdadero vero waar ja oui sí sim ✓ ✔ ✅"  # Inspect writes C and I
)
_FALSE = (
    "false f no n failure fail failed wrong lost loss "
    "i falsch faux falso onwaar nein nee non não ✗ ✘ ❌"
)
_TRUTHS = dict.fromkeys(_TRUE.split(), 1.0) | dict.fromkeys(_FALSE.split(), 0.0)
_NEGATED = re.compile(r"(?:not[ _-]?|un|in)(\w{4,})")  # as in unresolved and incorrect
_BLANKS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—"])

# Exact, whatever context the user's program has set. It reads what is no number as NaN.
_EXACT = decimal.Context(prec=decimal.MAX_PREC, traps=[])
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", re.ASCII)
_TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)


@dataclass(frozen=True)
class Column:
    """The cells under one heading. Their index is what an error calls the line or the row."""

    cells: Any  # a pandas Series
    heading: str
    place: str  # as in "results.csv, line"

    def refuse(self, rows: NDArray[np.bool_], problem: str) -> None:
        """Raise if any row is marked, and name the first."""
        if count := int(rows.sum()):
            others = f" ({count:,} rows are like this)" if count > 1 else ""
            self.fail(int(rows.argmax()), problem + others)

    def fail(self, row: int, problem: str) -> NoReturn:
        cell = self.cells.iloc[row]
        value = "empty" if cell is None or str(cell) == "" else quote(cell)
        where = f"{self.place} {self.cells.index[row]}"
        raise ValueError(f"{where}: {quote(self.heading)} is {value}, {problem}")

    def only(self, rows: NDArray[np.bool_]) -> "Column":
        return self if rows.all() else replace(self, cells=self.cells[rows])

    def blanks(self) -> NDArray[np.bool_]:
        """The rows that are empty, or say so as R, pandas and spreadsheets do."""
        if pd.api.types.is_numeric_dtype(self.cells):
            return np.asarray(self.cells.isna())
        codes, texts = self._distinct
        return np.array([text.casefold() in _BLANKS for text in texts])[codes]

    def empty(self) -> NDArray[np.bool_]:
        codes, texts = self._distinct
        return np.array([not text for text in texts])[codes]

    def labels(self) -> NDArray[np.object_]:
        """Texts that are equal where the cells name the same class or answer."""
        self.refuse(self.empty(), "so the row has no outcome")
        codes, texts = self._distinct
        return np.array([_label(text) for text in texts], object)[codes]

    def names(self, notes: list[str]) -> Indices:
        """Equal numbers for equal names, from 0 and whatever the order of the rows.

        Adds to `notes` if two differ only in case or spacing, as a slip of the hand would.
        """
        codes, texts = self._distinct
        self.refuse(self.empty(), "but every row needs a name")
        order = {text: number for number, text in enumerate(sorted(set(texts[:-1])))}
        alike: dict[str, str] = {}
        for name in filterfalse(str.isdigit, order):
            if (other := alike.setdefault(" ".join(name.casefold().split()), name)) != name:
                notes.append(f"{quote(other)} and {quote(name)} are taken to be different.")
                break
        return np.array([order[text] for text in texts[:-1]], np.int64)[codes]

    def numbers(self, small: bool = False, percent: bool = False) -> Floats:
        """With `small`, 1,000 cannot be a thousand. With `percent`, 85 is read as 85% is."""
        if pd.api.types.is_numeric_dtype(self.cells) and self.cells.dtype.kind != "c":
            values = self.cells.to_numpy(np.float64, na_value=np.nan) / (100 if percent else 1)
        else:
            codes, texts = self._distinct
            texts = [_plain(text) for text in texts]
            if not small:
                self._refuse_two_readings(codes, texts)
            values = np.array([_number(text, percent) for text in texts])[codes]
        self.refuse(~(np.abs(values) < 1e150), "which is not a finite number")
        return np.asarray(values)

    def truths(self) -> NDArray[np.bool_]:
        codes, texts = self._distinct
        values = np.array([_truth(text) for text in texts])[codes]
        problem = "but must be 1 or 0, or a word such as true, no, correct or unresolved"
        self.refuse((values != 0) & (values != 1), problem)
        return np.asarray(values == 1)

    @cached_property
    def _distinct(self) -> tuple[Indices, list[str]]:
        """Each row's place in a list of tidied texts, where a missing value is empty."""
        try:
            codes, values = pd.factorize(self.cells)
        except TypeError:
            nested = self.cells.map(lambda cell: not pd.api.types.is_hashable(cell))
            self.fail(int(nested.to_numpy().argmax()), "but must be a single value")
        return codes, [*(tidy(str(value)) for value in values.tolist()), ""]

    def _refuse_two_readings(self, codes: Indices, texts: list[str]) -> None:
        marks = [found[1] if (found := _TWO_READINGS.fullmatch(text)) else "" for text in texts]
        for mark in sorted(set(marks) - {""}):
            clear = (text for text, doubt in zip(texts, marks, strict=True) if not doubt)
            if not any(mark in text and _decimal(text).is_finite() for text in clear):
                problem = f"where {mark!r} may mark decimals or thousands; write it without"
                typed = self.cells.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
                self.refuse((np.array(marks) == mark)[codes] & typed, problem)


def _truth(text: str) -> float:
    word = text.casefold()
    if negated := _NEGATED.fullmatch(word):
        return 0.0 if _TRUTHS.get(negated[1]) == 1 else math.nan
    return _TRUTHS.get(word, _number(_plain(text)))


def _label(text: str) -> str:
    """The same for 1, 1.0 and TRUE, and for a word in any letter case."""
    word = " ".join(text.casefold().split())
    value = _decimal(_plain({"true": "1", "false": "0"}.get(word, word)))
    return str(value.normalize(_EXACT)) if value.is_finite() and "%" not in word else word


def _plain(text: str) -> str:
    """A number in ASCII, and without the apostrophe that makes it text in a spreadsheet."""
    # A footnote's mark, as in 0.8¹, must not become one more digit.
    if not text.isascii() and "No" not in map(unicodedata.category, text):
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    return text.removeprefix("'")


def _decimal(text: str) -> decimal.Decimal:
    """With a point or a comma for decimals, and perhaps a percent sign, which is left out."""
    return _EXACT.create_decimal(text.removesuffix("%").rstrip().replace(",", "."))


def _number(text: str, percent: bool = False) -> float:
    if not percent and text.replace(".", "", 1).isdecimal():  # most are, and this is quicker
        return float(text)
    value = _decimal(text)
    if value.is_nan() and (grouped := _GROUPED.fullmatch(text)):
        value = _decimal(text.replace(grouped[1], ""))
    # Moving the exponent gives exactly what 0.57 does, and dividing 57 by 100 may not.
    return float(_EXACT.scaleb(value, -2 if percent or text.endswith("%") else 0))
