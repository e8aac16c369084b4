"""Reads named columns from CSV, TSV, .xlsx or JSON, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from cco import _table_text, _workbooks
from cco._checks import quote
from cco._records import MAX_MARKS, records_in
from cco._table_text import Text, over_limit

HEADER_LINES = 100  # how far down a header may stand

# From the headings and where they stand, the place of each column to read, under a key of the
# caller's choice. It raises ValueError if a column that it needs is missing.
Choose = Callable[[Sequence[str], str], dict[str, int]]

_SEPARATORS = ",;\t|"
_JSON = re.compile(r"[\s\ufeff]*(\[\s*)?\{")
_NUMBER = re.compile(r"[\d.,]*\d%?")


class SeveralSheets(ValueError):
    """More than one sheet of a workbook has the columns."""


@dataclass
class Table:
    """The chosen columns. A cell is text, or in a workbook or JSON also a number or truth value."""

    place: str = ""  # with a row's number, where it stands: "results.csv, line"
    headings: dict[str, str] = field(default_factory=dict)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    notes: list[str] = field(default_factory=list)  # on what was passed over or assumed


def read_table(
    path: Path,
    names: Collection[str],
    choose: Choose | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    pad: bool = False,
) -> Table:
    """The header is the row with most of the `names`. Without `choose`, each is a needed column.

    With `pad`, a line of a CSV file may stop short of the last columns, which are then empty.
    """
    table, keys = Table(), {heading_key(name) for name in names}
    choose = choose or partial(_every, names)
    with _table_text.unpacked(path) as file:
        if _workbooks.is_workbook(path, file):
            with _workbooks.opened(path, file) as book:
                found = _find_sheet(table.notes, path, book, keys, choose, sheet)
                _read_sheet(table, path, book, found)
        elif sheet is not None:
            raise ValueError(f"{path} is no workbook, so it has no sheet {quote(sheet)}")
        else:
            text = _table_text.text_of(path, file, encoding, table.notes)
            named_json = {".jsonl", ".ndjson", ".json"} & set(path.suffixes[-2:])
            if named_json or _JSON.match(next(text.pieces())):
                _read_json(table, text, choose)
            else:
                _read_delimited(table, text, keys, choose, pad)
    if not table.numbers:
        raise ValueError(f"{path} has no rows")
    return table


def find_column(headings: Sequence[Any], name: str, source: str) -> int | None:
    """Where the column is. The exact spelling wins over one in another case."""
    places = [i for i, heading in enumerate(headings) if heading == name] or [
        i for i, heading in enumerate(headings) if heading_key(heading) == heading_key(name)
    ]
    if len(places) > 1:
        raise ValueError(f"{source} has {len(places)} columns called {quote(name)}")
    return places[0] if places else None


def no_column(headings: Sequence[Any], names: Iterable[str], source: str) -> str:
    present = ", ".join(quote(heading) for heading in headings[:20]) or "none"
    return f"{source} has no column {' or '.join(map(quote, names))}; it has {present}"


def heading_key(heading: object) -> str:
    """What is left of a heading without its case, its spacing and a trailing (%) or ?."""
    text = re.sub(r"([(\[]?%[)\]]?|\?)$", "", tidy(str(heading)).casefold())
    return re.sub(r"[\s_#-]+", "", text)


def tidy(text: str) -> str:
    """Without the padding, invisible marks and wide or composed forms that editors bring in."""
    if not text.isascii():
        text = re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", text))
        text = re.sub(r"\s", " ", text)
    return text.strip()


def _every(names: Collection[str], headings: Sequence[str], source: str) -> dict[str, int]:
    found = {name: find_column(headings, name, source) for name in names}
    if missing := [name for name, place in found.items() if place is None]:
        raise ValueError(no_column(headings, missing, source))
    return {name: place for name, place in found.items() if place is not None}


def _likeness(cells: Sequence[Any], keys: set[str]) -> tuple[int, int]:
    """How much a row looks like the header: by the names in it, or else by its width."""
    found = len(keys & {heading_key(cell) for cell in cells})
    if found == 1 and any(_NUMBER.fullmatch(str(cell)) for cell in cells):
        found = 0  # a word such as "correct" may be a value too
    return found, 0 if found else sum(bool(str(cell).strip()) for cell in cells)


def _note_titles(table: Table, titles: Iterable[str]) -> None:
    if count := sum(bool(re.search(r"\w", title)) for title in titles):
        table.notes.append(f"Lines of text above the header, passed over: {count}.")


def _fill(
    table: Table,
    header: Sequence[str],
    places: dict[str, int],
    rows: Iterable[tuple[int, Sequence[Any]]],
) -> None:
    table.headings = {key: tidy(header[place]) for key, place in places.items()}
    table.columns = {key: [] for key in places}
    targets = [(table.columns[key].append, place) for key, place in places.items()]
    last, repeats = max(places.values()), 0
    heading = tidy(header[last])
    for number, row in rows:
        if str(row[last]).strip() == heading and all(
            heading_key(row[place]) == heading_key(header[place]) for place in places.values()
        ):
            repeats += 1
            continue
        table.numbers.append(number)
        for append, place in targets:
            append(row[place])
    if repeats:
        table.notes.append(f"Repeats of the header, passed over: {repeats:,}.")


def _padded(row: list[Any], header: Sequence[str]) -> list[Any]:
    return row + [""] * (len(header) - len(row))


def _read_json(table: Table, text: Text, choose: Choose) -> None:
    if text.braces > _table_text.MAX_ROWS:
        raise over_limit(text.path, _table_text.MAX_ROWS, "rows, counting every JSON object")
    if text.marks > MAX_MARKS:
        raise over_limit(text.path, MAX_MARKS, "commas and brackets; split it")
    records = (pair for pair in records_in(text.whole(), text.path) if pair[1])
    if not (top := list(islice(records, HEADER_LINES))):
        return
    # A record may leave out a field that it has no value for, so the first is not the header.
    header = list(top[0][1])
    known = set(map(heading_key, header))
    header += {
        heading_key(name): name for _, one in top for name in one if heading_key(name) not in known
    }.values()
    table.headings = {key: header[place] for key, place in choose(header, top[0][0]).items()}
    table.columns = {key: [] for key in table.headings}
    fields: tuple[str, ...] = ()
    for where, record in chain(top, records):
        if fields != tuple(record):
            fields = tuple(record)
            names = [_field_for(heading, fields, where) for heading in table.headings.values()]
        table.place, number = where.rsplit(" ", 1)
        table.numbers.append(int(number))
        for column, name in zip(table.columns.values(), names, strict=True):
            column.append(None if name is None else record[name])


def _field_for(heading: str, fields: Sequence[str], where: str) -> str | None:
    if (place := find_column(fields, heading, where)) is None:
        return None
    if ("%" in fields[place]) != ("%" in heading):
        raise ValueError(f"{where} has the field {quote(fields[place])}, unlike those before")
    return fields[place]


class _Sheet(NamedTuple):
    name: str
    titles: list[list[str]]  # the rows above the header
    header: list[str]
    places: dict[str, int]


def _read_sheet(table: Table, path: Path, book: _workbooks.Workbook, sheet: _Sheet) -> None:
    name, titles, header, places = sheet
    _note_titles(table, map("".join, titles))
    book.check_formulas(name, len(titles) + 1, {place: header[place] for place in places.values()})
    table.place = f"{path}, sheet {quote(name)}, row"
    rows = (
        (number, _padded(row, header))
        for number, row in islice(enumerate(book.rows(name), 1), len(titles) + 1, None)
        if any(str(cell).strip() for cell in row)
    )
    _fill(table, header, places, rows)


def _find_sheet(
    notes: list[str],
    path: Path,
    book: _workbooks.Workbook,
    keys: set[str],
    choose: Choose,
    asked: str | None,
) -> _Sheet:
    """The one that has the columns."""
    sheets = book.sheets()
    names = [name for name in sheets if asked is None or name.casefold() == asked.casefold()]
    if not names:
        raise ValueError(f"{path} has no sheet {quote(asked or '')}; it has {quote(list(sheets))}")
    fitting, errors = {}, []
    for name in names:
        top = [list(map(str, row)) for row in islice(book.rows(name), HEADER_LINES)] or [[]]
        header = max(top, key=lambda row: _likeness(row, keys))
        above = top.index(header)
        try:
            places = choose(header, f"{path}, sheet {quote(name)}, row {above + 1}")
            fitting[name] = _Sheet(name, top[:above], header, places)
        except ValueError as error:
            errors.append((_likeness(header, keys), error))
    if not fitting:
        raise max(errors, key=lambda pair: pair[0])[1]
    name, *others = [name for name in fitting if sheets[name]] or fitting
    if others:
        shown = ", ".join(map(quote, [name, *others]))
        raise SeveralSheets(f"{path} has such a table on the sheets {shown}. Keep only one")
    if len(names) > 1:
        notes.append(f"Of the workbook's {len(names)} sheets, {quote(name)} was read.")
    return fitting[name]


def _read_delimited(table: Table, text: Text, keys: set[str], choose: Choose, pad: bool) -> None:
    path = text.path
    top = [line[: csv.field_size_limit()] for line in islice(text.lines(), HEADER_LINES)]
    above, separator = _find_header(path, top, keys)
    _note_titles(table, (line for line in top[:above] if not re.match('"?sep=', line, re.I)))
    line, header = next(_records(text, separator, above, []), (1, []))
    places = choose(header, f"{path}, line {line}")
    # Empty rows and cells that span lines make a file longer than its table, so count the rows.
    limit = _table_text.MAX_ROWS
    if text.line_ends > limit and any(
        islice(_records(text, separator, above, []), limit + 1, None)
    ):
        raise over_limit(path, limit, "rows")

    table.place = f"{path}, line"
    rows: Iterable[tuple[int, list[str]]]
    rows = islice(_records(text, separator, above, table.notes), 1, None)
    if pad:
        rows = ((line, _padded(row, header)) for line, row in rows)
    _fill(table, header, places, _aligned(path, rows, header, max(places.values()) + 1, separator))


def _aligned(
    path: Path, rows: Iterable[tuple[int, list[str]]], header: list[str], needed: int, mark: str
) -> Iterator[tuple[int, list[str]]]:
    """The same rows, unless the first `needed` cells of one may not be under their headings."""
    width = len(header)
    named = max(i for i, heading in enumerate(header) if heading.strip()) + 1

    def misfit(line: int, row: list[str]) -> ValueError:
        return ValueError(
            f"{path}, line {line} has {len(row)} cells and the header {width}: "
            f"{quote(mark.join(row))}. Quote any cell that holds {mark!r}"
        )

    first = None
    for line, row in rows:
        if len(row) < needed or (len(row) > width and "".join(row[width:]).strip()):
            raise misfit(line, row)
        # A stray separator pushes cells to the right, where an empty last one would hide it.
        if named > needed and row != header:
            first = first or (line, row)
            if len(row) != len(first[1]) and max(len(row), len(first[1])) > width:
                raise misfit(line, row) if len(row) > len(first[1]) else misfit(*first)
        yield line, row


def _find_header(path: Path, lines: list[str], keys: set[str]) -> tuple[int, str]:
    """How many lines stand above it, and its separator."""
    if not any(line.strip(f'{_SEPARATORS}" \n') for line in lines):
        raise ValueError(f"{path} has nothing in its first {HEADER_LINES} lines")
    stated = re.match(r'"?sep=(.)', lines[0], re.IGNORECASE)

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        reader = csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True)
        return _likeness(next(reader, []), keys)

    separators = stated[1] if stated and stated[1] != '"' else _SEPARATORS
    return max(((i, mark) for i in range(len(lines)) for mark in separators), key=fit)


def _records(
    text: Text, separator: str, above: int, notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, from the header on, after the number of its first line."""
    lines = islice(text.lines(), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start, spanning, first = above + 1, 0, 0
    try:
        for row in reader:
            if "".join(row).strip():
                yield start, row
            if above + reader.line_num > start:
                spanning, first = spanning + 1, first or start
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{text.path}, line {start}: {error}; check its quotes") from None
    if spanning:  # two stray quotes would swallow the rows between them
        notes.append(f"Rows in which a quoted cell spans lines: {spanning:,}, from line {first}.")
