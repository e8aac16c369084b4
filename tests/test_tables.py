"""The shared table reader: workbooks, and the limits on every kind of file."""

import gzip
import io
import os
import re
import struct
import threading
import zipfile

import openpyxl
import pytest

from cco import _table_text, _tables, _workbooks
from cco._tables import read_table

NAMES = ["confidence", "success"]
ROWS = [NAMES, [0.9, True], [0.25, False]]
SHEET = "xl/worksheets/sheet1.xml"


def workbook(*, hidden=(), formats=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def archive(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in parts.items():
            packed.writestr(name, content)
    return file.getvalue()


def edited(content, pattern, new, part=SHEET):
    with zipfile.ZipFile(io.BytesIO(content)) as packed:
        parts = {name: packed.read(name).decode() for name in packed.namelist()}
    text, count = re.subn(pattern, new, parts[part])
    assert count
    return archive(parts | {part: text})


@pytest.fixture
def read(tmp_path):
    def call(content, name="t.xlsx", **options):
        (tmp_path / name).write_bytes(content)
        return read_table(tmp_path / name, NAMES, **options)

    return call


def test_a_sheet_with_a_title_a_margin_and_empty_rows(read):
    rows = [
        ["Results, May"],
        [],
        [None, " Confidence", "SUCCESS"],
        [None, 0.9, True],
        [],
        [None, 1],
    ]
    table = read(workbook(Data=rows))
    assert table.columns == {"confidence": [0.9, 1], "success": [True, ""]}
    assert (list(table.numbers), table.place.endswith("sheet 'Data', row")) == ([4, 6], True)
    assert table.notes == ["Lines of text above the header, passed over: 1."]


def test_a_workbook_is_known_by_its_content_and_not_cut_at_its_stated_size(read):
    content = edited(workbook(Data=ROWS), 'dimension ref="A1:B3"', 'dimension ref="A1:A1"')
    assert read(content, "t.csv").columns["success"] == [True, False]


def test_percent_cells_read_as_they_show(read):
    rows = [NAMES, [0.57, 1], [57, 1], [0.00001, 1], [0.57, 1]]
    formats = {"A2": "0%", "A3": '0"%"', "A4": "0.000%", "A5": "0.0"}
    table = read(workbook(Data=rows, formats=formats))
    assert table.columns["confidence"] == ["57%", "57%", "0.001%", 0.57]


def test_the_sheet_that_has_the_columns_is_read(read):
    table = read(workbook(Notes=[["About"]], Empty=[], Old=ROWS[:2], Data=ROWS, hidden=["Old"]))
    assert table.columns["confidence"] == [0.9, 0.25]
    assert table.notes == ["Of the workbook's 4 sheets, 'Data' was read."]


def test_two_such_sheets_need_a_choice(read):
    content = workbook(May=ROWS, June=ROWS[:2])
    with pytest.raises(ValueError, match="on the sheets 'May', 'June'"):
        read(content)
    assert read(content, sheet="june").columns["confidence"] == [0.9]
    with pytest.raises(ValueError, match=r"no sheet 'July'; it has \['May', 'June'\]"):
        read(content, sheet="July")


def test_a_missing_column_is_reported_for_the_likeliest_sheet(read):
    with pytest.raises(ValueError, match="sheet 'Data', row 1 has no column 'success'"):
        read(workbook(Notes=[["a", "b", "c"]], Data=[["confidence", "x"], [0.5, 1]]))


NO_VALUE = "<v( ?/|></v)>"  # with lxml or without
FORMULAS = [NAMES, ["=9/10", 1], ["=1/4", 0]]


def test_formulas_give_their_saved_values(read):
    content = edited(workbook(Data=FORMULAS), f"9/10</f>{NO_VALUE}", "9/10</f><v>0.9</v>")
    content = edited(content, '<c r="A3">', '<c r="A3" t="str">')  # as =IF(..., "") leaves it
    assert read(content).columns["confidence"] == [0.9, ""]


def test_a_formula_that_was_never_worked_out_is_no_blank_and_no_zero(read):
    with pytest.raises(ValueError, match="cell A2: 'confidence' is a formula with no saved value"):
        read(workbook(Data=FORMULAS))
    zeros = edited(workbook(Data=FORMULAS), NO_VALUE, "<v>0</v>")  # as XlsxWriter saves them
    with pytest.raises(ValueError, match="column 1: 'confidence' is a formula with no saved"):
        read(zeros)
    calculated = edited(zeros, ' fullCalcOnLoad="1"', "", "xl/workbook.xml")
    assert read(calculated).columns["confidence"] == [0, 0]


def test_formulas_in_other_columns_do_no_harm(read):
    assert read(workbook(Data=[[*NAMES, "x"], [0.9, 1, "=A2"]])).columns["confidence"] == [0.9]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"old Excel file \(.xls\).*save it as .xlsx"),
        (lambda: archive({"content.xml": ""}), r"OpenDocument file \(.ods\); save it as .xlsx"),
        (lambda: archive({"a.csv": "1"}), "zip archive, but no workbook"),
        (lambda: workbook(Data=ROWS)[:-40], "cannot be read as a workbook"),
        (lambda: edited(workbook(Data=ROWS), "</sheetData>", ""), "cannot be read as a workbook"),
        (lambda: edited(workbook(Data=ROWS), "0.25", "x"), "cannot be read as a workbook"),
        (lambda: workbook(Data=[NAMES]), "has no rows"),
    ],
)
def test_what_is_no_readable_workbook_is_named(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content())


def test_zip_bombs_are_refused_before_they_are_parsed(read, monkeypatch):
    content = workbook(Data=ROWS)
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: pytest.fail("it was parsed"))
    wide = edited(content, "</sheetData>", "<row>" + "<c/>" * 2 * _workbooks.MAX_TAGS)
    with pytest.raises(ValueError, match="XML tags in one row"):
        read(wide)

    long = edited(content, "</sheetData>", " " * 10**6 + "</sheetData>")
    monkeypatch.setattr(_table_text, "MAX_BYTES", 10**5)
    with pytest.raises(ValueError, match="100,000 bytes, once unpacked"):
        read(long)
    size = zipfile.ZipFile(io.BytesIO(long)).getinfo(SHEET).file_size
    with pytest.raises(ValueError, match="cannot be read as a workbook"):
        read(long.replace(struct.pack("<I", size), struct.pack("<I", 500)))

    monkeypatch.setattr(_table_text, "MAX_ROWS", 2)
    with pytest.raises(ValueError, match="limit of 2 rows"):
        read(content)


CSV = b"confidence,success\n0.9,1\n0.5,0\n0.1,0\n"
RECORD = b'{"confidence": 0.9, "success": 1}'


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace(b"\n", b"\r"),
        CSV.decode().encode("utf-16"),
        gzip.compress(CSV, mtime=0),
        b"\n".join([RECORD] * 3),
        b"[%b]" % b",".join([RECORD] * 3),
    ],
)
def test_too_many_rows_are_refused_before_any_is_kept(content, read, monkeypatch):
    monkeypatch.setattr(_table_text, "MAX_ROWS", 3)
    assert len(read(content, "t").numbers) == 3
    monkeypatch.setattr(_table_text, "MAX_ROWS", 2)
    for loader in ("_fill", "records_in"):
        monkeypatch.setattr(_tables, loader, lambda *_: pytest.fail("it was loaded"))
    with pytest.raises(ValueError, match="over the limit of 2 rows"):
        read(content, "t")


def test_empty_rows_and_cells_that_span_lines_are_not_counted_as_rows(read, monkeypatch):
    monkeypatch.setattr(_table_text, "MAX_ROWS", 2)
    assert len(read(b'confidence,success,x\n\n,,\n0.9,1,"a\nb\nc"\n0.1,0,\n', "t").numbers) == 2


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_too_many_bytes_and_too_long_a_line(pack, read, monkeypatch):
    monkeypatch.setattr(_table_text, "MAX_LINE", 100)
    with pytest.raises(ValueError, match="100 characters in a line"):
        read(pack(CSV + b"," * 200), "t")
    monkeypatch.setattr(_table_text, "MAX_BYTES", 200)
    with pytest.raises(ValueError, match="limit of 200 bytes"):
        read(pack(CSV * 10), "t")


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CSV)], daemon=True).start()
    assert read_table(pipe, NAMES).columns["success"] == ["1", "0", "0"]


def test_short_rows_are_padded_only_on_request(read):
    assert read(CSV + b"0.3\n", "t", pad=True).columns["success"] == ["1", "0", "0", ""]
    with pytest.raises(ValueError, match="line 5 has 1 cells"):
        read(CSV + b"0.3\n", "t")
