"""A tool call that an agent proposes."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cco._checks import number, quote

MAX_DEPTH = 64
MAX_ARGUMENT_CHARACTERS = 2**23


@dataclass(frozen=True, init=False)
class ToolCall:
    """A tool call that an agent proposes.

    Attributes:
        id: The framework's id for the call. Ids need not be unique.
        name: The tool's name.
        arguments: A JSON object, or its text. The call keeps a copy. It may have 8,388,608
            characters, and be nested 64 deep.
        schema: The JSON Schema of the tool's parameters.
        confidence: How sure the agent said it was, from 0 to 1.
        resamples: What the agent proposed when the same turn was sampled again. `None` stands
            for a sample that called no tool.

    Examples:
        >>> ToolCall("call_1", "send_money", '{"amount": 10}').arguments
        {'amount': 10}
    """

    id: str
    name: str
    arguments: dict[str, Any]
    schema: Mapping[str, Any] | None = field(compare=False)
    confidence: float | None = field(compare=False)
    resamples: tuple["ToolCall | None", ...] = field(compare=False)

    def __init__(
        self,
        id: str,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        schema: Mapping[str, Any] | None = None,
        confidence: float | None = None,
        resamples: Sequence["ToolCall | None"] = (),
    ) -> None:
        if not isinstance(id, str):
            raise ValueError(f"a tool call's id must be a string, got {quote(id)}")
        if not isinstance(name, str) or not name:
            raise ValueError(f"a tool call's name must be a string, not empty, got {quote(name)}")
        if not isinstance(schema, Mapping | None):
            raise ValueError(f"schema must be a JSON Schema object, got {quote(schema)}")
        if not all(isinstance(sample, ToolCall | None) for sample in resamples):
            raise ValueError(f"resamples must hold ToolCall or None, got {quote(resamples)}")
        self.__dict__.update(
            id=id,
            name=name,
            arguments=_checked_arguments(arguments),
            schema=schema,
            confidence=None if confidence is None else number("confidence", confidence, 0, 1),
            resamples=tuple(resamples),
            _serial=os.urandom(8).hex(),  # tells it from an equal call in another conversation
        )


class OverLimitError(ValueError):
    """Input is larger, or nested more deeply, than the stated limits."""


def plain_copy(value: Any, depth: int = 0, encode_bytes: bool = False) -> Any:
    """A copy made of JSON's types alone. Bytes are refused, or else written in base64."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth >= MAX_DEPTH:
        raise OverLimitError(f"values are nested more than {MAX_DEPTH} deep, which is the limit")
    if isinstance(value, dict | Mapping):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"keys must be strings, got {quote(list(value))}")
        return {key: plain_copy(item, depth + 1, encode_bytes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(item, depth + 1, encode_bytes) for item in value]
    if isinstance(value, str | int | float):  # an enum, or one of numpy's
        return json.loads(json.dumps(value))
    if isinstance(value, bytes) and encode_bytes:
        return base64.b64encode(value).decode()
    if hasattr(value, "model_dump"):  # as the model providers' clients return them
        return plain_copy(value.model_dump(mode="json"), depth + 1)
    if hasattr(value, "tolist"):
        return plain_copy(value.tolist(), depth + 1)
    raise ValueError(f"{quote(value)} is not a JSON value")


def _checked_arguments(arguments: object) -> dict[str, Any]:
    if isinstance(arguments, str):
        _check_size(len(arguments))
        try:
            arguments = json.loads(arguments) if arguments.strip() else None
        except RecursionError:
            raise OverLimitError(f"arguments are nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            raise ValueError(
                f"arguments are not valid JSON ({error}): {quote(arguments)}"
            ) from None
    copy = {} if arguments is None else plain_copy(arguments)
    if not isinstance(copy, dict):
        raise ValueError(f"arguments must be a JSON object, got {quote(arguments)}")
    _check_size(len(json.dumps(copy, ensure_ascii=False)))
    return copy


def _check_size(characters: int) -> None:
    if characters > MAX_ARGUMENT_CHARACTERS:
        raise OverLimitError(
            f"arguments have {characters:,} characters, over the limit of "
            f"{MAX_ARGUMENT_CHARACTERS:,}"
        )
