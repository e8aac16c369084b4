"""A table's file as a stream of text, measured against the limits before any of it is kept."""

import codecs
import gzip
import io
import json
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from cco._checks import quote

MAX_ROWS = 5_000_000
MAX_BYTES = 512 * 2**20  # once unpacked
MAX_LINE = 2**24  # characters in a line of a CSV file
CHUNK = 2**20

_GZIP = b"\x1f\x8b"
_END_OF_FILE = "\x1a"  # Windows adds it when it joins files


def over_limit(path: Path, limit: int, unit: str) -> ValueError:
    return ValueError(f"{path} is over the limit of {limit:,} {unit}")


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, gzipped or not, which can be read more than once."""
    try:
        with ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():  # a pipe
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                file.writelines(chunks(pipe, path))
            if start_of(file).startswith(_GZIP):
                file = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=file, mode="rb")))
            elif path.stat().st_size > MAX_BYTES:
                raise over_limit(path, MAX_BYTES, "bytes")
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(8)
    file.seek(0)
    return start


def chunks(file: IO[bytes], path: Path) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(CHUNK):
        if (size := size + len(chunk)) > MAX_BYTES:
            raise over_limit(path, MAX_BYTES, "bytes")
        yield chunk


@dataclass
class Text:
    """A file that is known to be text, with the counts that bound its rows."""

    path: Path
    file: IO[bytes]
    codec: str
    errors: str = "strict"
    line_ends: int = 0
    braces: int = 0
    marks: int = 0  # commas and opening brackets

    def pieces(self) -> Iterator[str]:
        self.file.seek(0)
        decoder = codecs.getincrementaldecoder(self.codec)(self.errors)
        yield from map(decoder.decode, chunks(self.file, self.path))
        yield decoder.decode(b"", final=True)

    def whole(self) -> str:
        return "".join(self.pieces()).rstrip(_END_OF_FILE)

    def lines(self) -> Iterator[str]:
        """From the start. Only the iterator that was made last may be used."""
        self.file.seek(0)
        text = _Borrowed(self.file, self.codec, self.errors)
        while line := text.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise over_limit(self.path, MAX_LINE, "characters in a line")
            # Files that were joined keep their byte-order marks, which would hide an opening quote.
            yield line.replace("\ufeff", "").rstrip(_END_OF_FILE)

    def counted(self) -> "Text":
        for piece in self.pieces():
            if "\0" in piece:
                raise ValueError(f"{self.path} is not text; save it as CSV, .xlsx or JSON Lines")
            self.line_ends += piece.count("\n") + piece.count("\r") - piece.count("\r\n")
            self.braces += piece.count("{")
            self.marks += sum(map(piece.count, ",[{"))
        return self


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Leave the file open for the next reading."""


def text_of(path: Path, file: IO[bytes], encoding: str | None, notes: list[str]) -> Text:
    text = Text(path, file, encoding or json.detect_encoding(start_of(file)))
    try:
        _Borrowed(file, text.codec)
        return text.counted()
    except LookupError:
        raise ValueError(f"{quote(encoding)} is no known text encoding") from None
    except UnicodeError as error:
        if encoding or text.codec != "utf-8":
            line, name = text.line_ends + 1, encoding or text.codec.upper().removesuffix("-SIG")
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(text.codec, "replace").count("\n")
            raise ValueError(f"{path}, line {line} is not {name} text; save it as UTF-8") from None
    # Excel's plain CSV. In the wrong code page names look odd, but they stay distinct.
    notes.append("The file is not UTF-8, and was read as Windows-1252.")
    return Text(path, file, "cp1252", "surrogateescape").counted()
