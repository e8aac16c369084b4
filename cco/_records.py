"""Reads a file of JSON records, however it was saved."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cco._checks import quote
from cco._files import without_repeats

MAX_BYTES = 512 * 2**20  # once unpacked
MAX_MARKS = 2**24  # commas and opening brackets: a value takes far more memory than its text

_GAP = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks
_SPANS_LINES = re.compile(r"\[|\{[ \t\r]*\n")
_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)


def read_records(path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record of a JSON Lines file or a JSON array, gzipped or not, and where it stands."""
    text = _text(Path(path))
    position, line, counted = _skip(text, 0), 1, 0
    if position == len(text):
        raise ValueError(f"{path} is empty")
    while position < len(text):
        line, counted = line + text.count("\n", counted, position), position
        where = f"{path}, line {line}"
        try:
            value, end = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            # A line that was cut short is only found out on the next.
            line = error.lineno if _SPANS_LINES.match(text, position) else line
            raise ValueError(f"{path}, line {line} is not valid JSON: {error.msg}") from None
        except RecursionError:
            raise ValueError(f"{where} is nested too deeply") from None
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        listed = isinstance(value, list)
        for number, record in enumerate(value if listed else [value], 1):
            place = f"{path}, record {number}" if listed else where
            if not isinstance(record, dict):
                raise ValueError(f"{place} should be a JSON object, got {quote(record)}")
            yield place, record
        position = _skip(text, end)


def field(where: str, record: Any, name: str, kind: Any) -> Any:
    """The field of that name, in any letter case, which must be of that type."""
    if not isinstance(record, dict):
        raise ValueError(f"{where}: expected an object with {name!r}, got {quote(record)}")
    if name in record:
        value = record[name]
    elif matches := [key for key in record if key.strip().lower() == name.lower()]:
        value = record[matches[0]]
    else:
        raise ValueError(f"{where} has no {name!r}; its fields are {quote(list(record))}")
    if not isinstance(value, kind):
        raise ValueError(
            f"{where}: {name!r} must be {getattr(kind, '__name__', kind)}, got {quote(value)}"
        )
    return value


def lower_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in fields.items()}


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped, and within the limit."""
    too_large = ValueError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(path) as file:
                data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def _text(path: Path) -> str:
    data = read_bytes(path)
    if sum(map(data.count, b",[{")) > MAX_MARKS:
        raise ValueError(f"{path} is over the limit of {MAX_MARKS:,} commas and brackets; split it")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line} is not UTF-8 text; save it as that") from None


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
