"""The sheets of an .xlsx workbook as rows of plain values. openpyxl loads only when one is read."""

import copy
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Context, Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any

from cco import _table_text
from cco._checks import quote
from cco._table_text import chunks, over_limit, start_of

MAX_TAGS = 2**20  # in one row, or in a part that has no rows: the parser holds them all at once

_ZIP = b"PK\3\4"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # a workbook with a password is wrapped in this format too
_OTHER_KINDS = {
    "content.xml": "an OpenDocument file (.ods)",
    "xl/workbook.bin": "a binary workbook (.xlsb)",
    "Index/Document.iwa": "a Numbers file",
}
_SAVE = "save it as .xlsx or CSV"
_NEVER_PARSED = re.compile(r"xl/(calcChain\.xml|pivotCache/|externalLinks/|media/)")
_FORMULA = re.compile(rb"</(\w+:)?f>")
_RECALCULATE = re.compile(rb'fullCalcOnLoad="(1|true)"')
_LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format


def is_workbook(path: Path, file: IO[bytes]) -> bool:
    if start_of(file).startswith(_OLD_OFFICE):
        raise ValueError(f"{path} is an old Excel file (.xls), or has a password; {_SAVE}")
    return start_of(file).startswith(_ZIP)


class Workbook:
    """Its size is checked first, a megabyte at a time."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file = path, file
        self._has_formulas = self._never_calculated = False
        with self._reading():
            archive = zipfile.ZipFile(file)
        names = archive.namelist()
        if kind := next((_OTHER_KINDS[name] for name in names if name in _OTHER_KINDS), None):
            raise ValueError(f"{path} is {kind}; {_SAVE}")
        if "[Content_Types].xml" not in names:
            raise ValueError(f"{path} is a zip archive, but no workbook; unpack it")
        if sum(part.file_size for part in archive.infolist()) > _table_text.MAX_BYTES:
            raise over_limit(path, _table_text.MAX_BYTES, "bytes, once unpacked")
        for part in archive.infolist():
            self._measure(archive, part)
        self._values = self._load(data_only=True)

    def sheets(self) -> dict[str, bool]:
        """Their names, and whether each is visible."""
        return {sheet.title: sheet.sheet_state == "visible" for sheet in self._values.worksheets}

    def rows(self, sheet: str) -> Iterator[list[Any]]:
        """Every row from the first. An empty cell is "", and a percentage is text, as in "85%"."""
        return ([_value(cell) for cell in row] for row in self._cells(self._values, sheet))

    def check_formulas(self, sheet: str, header: int, columns: Mapping[int, str]) -> None:
        """Refuse formulas under these headings that no spreadsheet program has worked out.

        Libraries store no value for a formula, which would pass for a blank, or else store 0.
        """
        if not self._has_formulas:
            return
        only_zeros: dict[int, bool] = {}
        both = zip(
            self._cells(self._formulas, sheet), self._cells(self._values, sheet), strict=True
        )
        for number, (formulas, values) in enumerate(both, 1):
            for place in columns if number > header else ():
                if place < len(formulas) and formulas[place].data_type == "f":
                    cell = values[place]
                    if cell.value is None and cell.data_type != "str":  # "str" is an empty text
                        raise self._not_calculated(sheet, f"cell {cell.coordinate}", columns[place])
                    is_zero = cell.value == 0 and cell.data_type == "n"
                    only_zeros[place] = only_zeros.get(place, True) and is_zero
        for place, zeros in only_zeros.items():
            if zeros and self._never_calculated:
                raise self._not_calculated(sheet, f"column {place + 1}", columns[place])

    def _not_calculated(self, sheet: str, where: str, heading: str) -> ValueError:
        return ValueError(
            f"{self._path}, sheet {quote(sheet)}, {where}: {quote(heading)} is a formula with no "
            "saved value. Open the file in a spreadsheet program and save it again"
        )

    def _measure(self, archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> None:
        rows = tags = 0
        for chunk in self._unpack(archive, part):
            if _NEVER_PARSED.match(part.filename):
                continue
            if (rows := rows + chunk.count(b"row>") - chunk.count(b"<row>")) > _table_text.MAX_ROWS:
                raise over_limit(self._path, _table_text.MAX_ROWS, "rows")
            # The parser lets go at the end of each row, and of each shared string.
            tags = chunk.count(b"<") + (0 if b"row>" in chunk or b"si>" in chunk else tags)
            if tags > MAX_TAGS:
                raise over_limit(self._path, MAX_TAGS, "XML tags in one row or outside the rows")
            self._has_formulas |= bool(_FORMULA.search(chunk))
            self._never_calculated |= bool(_RECALCULATE.search(chunk))

    def _unpack(self, archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
        """The part's real content, which must be no longer than the archive says."""
        unbounded = copy.copy(part)
        unbounded.file_size += 1
        with self._reading():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is packed by an unusual method")
            with archive.open(unbounded) as content:
                yield from chunks(content, self._path)
                if content.tell() > part.file_size:
                    raise ValueError("a part is longer than it says")

    @cached_property
    def _formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, data_only: bool) -> Any:
        import openpyxl

        with self._reading():
            return openpyxl.load_workbook(
                self._file, read_only=True, data_only=data_only, keep_links=False
            )

    def _cells(self, book: Any, name: str) -> Iterator[tuple[Any, ...]]:
        sheet = book[name]
        sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
        with self._reading():
            for number, row in enumerate(sheet.iter_rows(), 1):
                if number > _table_text.MAX_ROWS:
                    raise ValueError(f"it has a row beyond {_table_text.MAX_ROWS:,}")
                yield row

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # openpyxl and zipfile raise a dozen kinds for a damaged file
            cause = quote(str(error.__cause__ or error))
            raise ValueError(f"{self._path} cannot be read as a workbook: {cause}") from None


@contextmanager
def opened(path: Path, file: IO[bytes]) -> Iterator[Workbook]:
    with warnings.catch_warnings():
        # They are about styles and extensions that would be lost if we saved the file.
        warnings.filterwarnings("ignore", module="openpyxl")
        yield Workbook(path, file)


def _value(cell: Any) -> Any:
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else value
    try:
        shift = _percent_shift(cell.number_format)
    except IndexError:  # the file lacks the cell's style
        shift = None
    if shift is not None:
        return f"{Decimal(repr(value)).scaleb(shift, Context()):f}%"
    return int(value) if value % 1 == 0 else value


@lru_cache(maxsize=256)
def _percent_shift(number_format: str) -> int | None:
    """How far the format moves the point to show a percentage. A quoted % sign does not move it."""
    if "%" not in number_format:
        return None
    return 2 if "%" in _LITERAL.sub("", number_format) else 0
