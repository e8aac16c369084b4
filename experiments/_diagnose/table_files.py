"""Reads named columns from CSV, TSV or JSON Lines, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from cco._checks import quote
from cco._records import MAX_BYTES, decode, read_bytes, records_in
from cco.experiments._diagnose.table_cells import Column, tidy

MAX_ROWS = 5_000_000
HEADER_LINES = 100  # how far down a header may stand

_SEPARATORS = ",;\t|"
_JSON = re.compile(r"[\s\ufeff]*(\[\s*)?\{")


@dataclass
class _Rows:
    """The wanted cells of each row, and the number of the line or record that it came from."""

    path: Path
    unit: str = "line"
    headings: Sequence[str] = ()
    cells: list[Any] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, number: int, cells: Any) -> None:
        if len(self.cells) == MAX_ROWS:
            raise ValueError(f"{self.path} is over the limit of {MAX_ROWS:,} rows")
        self.cells.append(cells)
        self.numbers.append(number)


def read_columns(
    path: Path, wanted: Mapping[str, str], encoding: str | None = None
) -> tuple[dict[str, Column], list[str]]:
    """For each role, the column with the name wanted; and notes on what was passed over."""
    rows = _Rows(path)
    text = _decoded(rows, encoding)
    if _JSON.match(text) or {".jsonl", ".ndjson", ".json"} & set(path.suffixes[-2:]):
        _read_json(rows, text, wanted)
    else:
        _read_delimited(rows, text, wanted)
    if not rows.cells:
        raise ValueError(f"{path} has no rows")
    index, place = pd.Index(rows.numbers), f"{path}, {rows.unit}"
    return {
        role: Column(pd.Series([row[i] for row in rows.cells], index, object), heading, place)
        for i, (role, heading) in enumerate(zip(wanted, rows.headings, strict=True))
    }, rows.notes


def find_columns(headings: Sequence[Any], wanted: Mapping[str, str], source: str) -> dict[str, int]:
    """Where each role's column is. The exact spelling wins over one in another case."""
    found = {}
    for role, name in wanted.items():
        places = [i for i, heading in enumerate(headings) if heading == name] or [
            i for i, heading in enumerate(headings) if _key(heading) == _key(name)
        ]
        if len(places) > 1:
            raise ValueError(f"{source} has {len(places)} columns called {quote(name)}")
        if places:
            found[role] = places[0]
    if missing := [role for role in wanted if role not in found]:
        present = ", ".join(quote(heading) for heading in headings[:20]) or "none"
        names = " or ".join(quote(wanted[role]) for role in missing)
        flags = ", ".join(f"--{role}" for role in missing)
        advice = f"Name the right one with {flags} (in Python, {missing[0]}=)"
        if "step" in missing:
            advice += ". With one row for each episode, give --step none"
        raise ValueError(f"{source} has no column {names}; it has {present}. {advice}")
    return found


def _key(heading: object) -> str:
    """What is left of a heading without its case, its spacing and a trailing (%)."""
    text = re.sub(r"[(\[]?%[)\]]?$", "", tidy(str(heading)).casefold())
    return re.sub(r"[\s_#-]+", "", text)


def _decoded(rows: _Rows, encoding: str | None) -> str:
    data = read_bytes(rows.path, MAX_BYTES)
    try:
        text = decode(data, rows.path, encoding)
    except LookupError:
        raise ValueError(f"--encoding {quote(encoding)} is no known text encoding") from None
    except ValueError:
        if encoding or json.detect_encoding(data) != "utf-8":
            raise
        # Excel's plain CSV. In the wrong code page names look odd, but they stay distinct.
        text = data.decode("cp1252", "surrogateescape").removesuffix("\x1a")
        rows.notes.append("The file is not UTF-8, and was read as Windows-1252; see --encoding.")
    if "\0" in text:
        raise ValueError(f"{rows.path} is not text; save it as CSV, TSV or JSON Lines")
    return text


def _read_json(rows: _Rows, text: str, wanted: Mapping[str, str]) -> None:
    keys: tuple[str, ...] = ()
    for where, record in records_in(text, rows.path):
        if not record:
            continue
        if keys != tuple(record):
            keys = tuple(record)
            headings = [keys[place] for place in find_columns(keys, wanted, where).values()]
            if rows.headings and ["%" in h for h in headings] != ["%" in h for h in rows.headings]:
                raise ValueError(f"{where} has the fields {quote(headings)}, unlike those before")
            rows.headings, pick = headings, itemgetter(*headings)
        _, rows.unit, number = where.rsplit(" ", 2)
        rows.add(int(number), pick(record))


def _read_delimited(rows: _Rows, text: str, wanted: Mapping[str, str]) -> None:
    # Files that were joined keep their byte-order marks, which would hide an opening quote.
    file = io.StringIO(text.replace("\ufeff", ""), newline=None)
    above, separator = _find_header(rows.path, list(islice(file, HEADER_LINES)), wanted)
    file.seek(0)
    titles = [line for line in islice(file, above) if re.search(r"\w", line)]
    if count := sum(not line.lower().lstrip('"').startswith("sep=") for line in titles):
        rows.notes.append(f"Lines of text above the header, passed over: {count}.")

    records = _records(rows, file, separator, above)
    line, header = next(records)
    places = list(find_columns(header, wanted, f"{rows.path}, line {line}").values())
    rows.headings, pick = [tidy(header[place]) for place in places], itemgetter(*places)
    width, needed, repeats = len(header), max(places) + 1, 0
    named = max(i for i, heading in enumerate(header) if heading.strip()) + 1

    def misfit(line: int, row: list[str]) -> ValueError:
        return ValueError(
            f"{rows.path}, line {line} has {len(row)} cells and the header {width}: "
            f"{quote(separator.join(row))}. Quote any cell that holds {separator!r}"
        )

    first = None
    for line, row in records:
        if len(row) < needed or (len(row) > width and "".join(row[width:]).strip()):
            raise misfit(line, row)
        if (cells := pick(row))[-1].strip() == rows.headings[-1] and _same(cells, rows.headings):
            repeats += 1
            continue
        first = first or (line, row)
        # A stray separator pushes cells to the right, where an empty last one would hide it.
        if named > needed and len(row) != len(first[1]) and max(len(row), len(first[1])) > width:
            raise misfit(line, row) if len(row) > len(first[1]) else misfit(*first)
        rows.add(line, cells)
    if repeats:
        rows.notes.append(f"Repeats of the header, passed over: {repeats:,}.")


def _same(cells: Sequence[str], headings: Sequence[str]) -> bool:
    return [_key(cell) for cell in cells] == [_key(heading) for heading in headings]


def _find_header(path: Path, lines: list[str], wanted: Mapping[str, str]) -> tuple[int, str]:
    """How many lines stand above it, and its separator: where most of the names are found."""
    if not any(line.strip() for line in lines):
        raise ValueError(f"{path} has nothing in its first {HEADER_LINES} lines")
    stated = re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)
    names = {_key(name) for name in wanted.values()}

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        start = lines[choice[0]][: csv.field_size_limit()]
        cells = next(csv.reader([start], delimiter=choice[1], skipinitialspace=True), [])
        found = len(names & {_key(cell) for cell in cells})
        return found, 0 if found else sum(bool(cell.strip()) for cell in cells)

    separators = stated[1] if stated and stated[1] != '"' else _SEPARATORS
    return max(((i, mark) for i in range(len(lines)) for mark in separators), key=fit)


def _records(
    rows: _Rows, lines: Iterator[str], separator: str, above: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, after the number of its first line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start, spanning = above + 1, []
    try:
        for row in reader:
            if "".join(row).strip():
                yield start, row
            if above + reader.line_num > start:
                spanning.append(start)
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{rows.path}, line {start}: {error}; check its quotes") from None
    if spanning:  # two stray quotes would swallow the rows between them
        rows.notes.append(
            f"Rows in which a quoted cell spans lines: {len(spanning):,}, from line {spanning[0]}."
        )
