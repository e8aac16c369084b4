"""Atomic writes, and reading JSON that carries a format version."""

import functools
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Strict, ValidationError, create_model

from cco._checks import quote

Loaded = TypeVar("Loaded")
Upgrade = Callable[[dict[str, Any], int], dict[str, Any]] | None  # from an earlier version

MAX_JSON_BYTES = 64 * 2**20
OWNER_ONLY = 0o600

_TYPE_OR_PLACE = re.compile(r"\d+$|(str|int|float|bool)$|\w+\[")


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole, and not at all on an error.

    A `private` one can be read by its owner alone, from its first byte.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    try:
        with open(temporary, "xb", opener=_owner_only if private else None) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, OWNER_ONLY)


def write_bytes(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(data)


def stamped(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    return {"format": kind, "version": version, **content}


def write_json(
    path: Path, kind: str, version: int, content: dict[str, Any], *, private: bool = False
) -> None:
    write_bytes(path, json_bytes(path, kind, version, content), private=private)


def json_bytes(path: Path, kind: str, version: int, content: dict[str, Any]) -> bytes:
    data = json.dumps(stamped(kind, version, content), indent=1, allow_nan=False).encode() + b"\n"
    _check_size(path, len(data))  # or it could not be read back
    return data


def read_json(path: Path, kind: str, version: int, upgrade: Upgrade = None) -> dict[str, Any]:
    _check_size(path, path.stat().st_size)
    return parse_json(path.read_bytes(), path, kind, version, upgrade)


def parse_json(
    text: str | bytes, source: Path | str, kind: str, version: int, upgrade: Upgrade = None
) -> dict[str, Any]:
    try:
        # From bytes, json works out the encoding and drops a byte-order mark.
        document = json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply to be a {kind} file") from None
    except ValueError as error:
        raise ValueError(f"{source} is not valid JSON: {error}") from None
    found = document.get("version") if isinstance(document, dict) else None
    if upgrade is None or found not in range(1, version):
        return unstamped(document, source, kind, version)
    content = unstamped(document, source, kind, document["version"])
    with reporting_damage(source):
        return upgrade(content, document["version"])


def unstamped(document: object, source: Path | str, kind: str, version: int) -> dict[str, Any]:
    """The document's content, once its format and version are seen to be these."""
    if not isinstance(document, dict) or document.get("format") != kind:
        raise ValueError(f'{source} is not a {kind} file: it lacks "format": "{kind}"')
    if type(found := document.get("version")) not in (int, float):
        raise ValueError(f'{source} is damaged: "version" must be a number, got {quote(found)}')
    if found != version:
        raise ValueError(
            f"{source} has format version {quote(found)}, and this release reads version "
            f"{version}. If a newer release wrote it, upgrade conformal-oversight."
        )
    return {key: value for key, value in document.items() if key not in ("format", "version")}


@contextmanager
def reporting_damage(path: Path | str) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a file into one error that names it."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {damage(error)}") from None


def damage(error: Exception) -> str:
    """What is wrong with a stored record, in one line."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    # Between the names of fields, pydantic puts those of a union's types.
    names = [str(part) for part in first["loc"] if not _TYPE_OR_PLACE.match(str(part))]
    name = names[-1] if names else "a value"
    if first["type"] == "missing":
        return f"{name!r} is missing"
    return f"{name} cannot be {quote(first['input'])}: {first['msg'].lower()}"


def typed(kind: type[Loaded], saved: dict[str, Any]) -> Loaded:
    """A dataclass from its saved fields. No default stands in for one that was lost."""
    record: Any = kind
    return kind(**dict(_model_of(record).model_validate(saved)))


@functools.cache
def _model_of(kind: type) -> type[BaseModel]:
    fields: dict[str, Any] = {
        # JSON has lists for tuples. Their items stay strict.
        name: (Annotated[hint, Strict(False)] if get_origin(hint) is tuple else hint, ...)
        for name, hint in get_type_hints(kind).items()
        if hint is not KW_ONLY
    }
    config = ConfigDict(strict=True, protected_namespaces=())
    return create_model(kind.__name__, __config__=config, **fields)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, over the limit of {MAX_JSON_BYTES:,}")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if (first := result.setdefault(key, value)) is not value and first != value:
            raise ValueError(f"{quote(key)} is given twice, with different values")
    return result
