"""Reads a user's file as text, or as JSON records."""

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

_GZIP = b"\x1f\x8b"  # how every gzipped file begins
_END_OF_FILE = "\x1a"  # Windows adds it when it joins files
_GAP = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks
_SPANS_LINES = re.compile(r"\[|\{[ \t\r]*\n")
_DECODER = json.JSONDecoder(object_pairs_hook=without_repeats)


class NoRecordsError(ValueError):
    """The file is empty, or is one plain value or a list of them."""


def read_records(path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record of a JSON Lines file or a JSON array, gzipped or not, and where it stands."""
    return records_in(decode(read_bytes(Path(path), MAX_BYTES), path), path)


def records_in(text: str, path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The same, from the text of that file."""
    if sum(map(text.count, ",[{")) > MAX_MARKS:
        raise ValueError(f"{path} is over the limit of {MAX_MARKS:,} commas and brackets; split it")
    position, line, counted = _skip(text, 0), 1, 0
    if position == len(text):
        raise NoRecordsError(f"{path} is empty")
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
                is_plain = not (listed and any(isinstance(one, dict | list) for one in value))
                is_whole = position == _skip(text, 0) and _skip(text, end) == len(text)
                kind = NoRecordsError if is_plain and is_whole else ValueError
                raise kind(f"{place} should be a JSON object, got {quote(record)}")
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


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content, unpacked if it is gzipped, and within the limit."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP) else file
            data = source.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    if len(data) > limit:
        raise ValueError(f"{path} is over the limit of {limit:,} bytes")
    return data


def decode(data: bytes, path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """A file's text. Unless an encoding is named, it is UTF-8, UTF-16 or UTF-32, as in JSON."""
    codec = encoding or json.detect_encoding(data)
    try:
        return data.decode(codec).rstrip(_END_OF_FILE)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(codec, "replace").count("\n") + 1
        name = encoding or error.encoding.upper()
        raise ValueError(f"{path}, line {line} is not {name} text; save it as UTF-8") from None


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position
