"""Signs that come with a call: its schema, the agent's confidence, and its other samples."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from cco._checks import quote
from cco._gate.calls import ToolCall, plain_copy
from cco._gate.messages.model import NO_CALL, UNREADABLE, Message
from cco._gate.messages.requests import tools_in
from cco.overseers._calls.case import NOTHING, Case, Finding, label, shown
from cco.overseers._calls.conversation import ends
from cco.overseers._calls.lookups import leaves, spelled
from cco.overseers._calls.phrases import confidence_in

Schemas = Sequence[Mapping[str, Any]] | Mapping[str, Any]


class SchemaCheck:
    def __init__(self, schemas: Schemas | None) -> None:
        self._validators = {
            name: _validator(name, json.dumps(schema))
            for name, schema in schemas_by_name(schemas).items()
        }

    def __call__(self, case: Case) -> Finding:
        call = case.call
        if UNREADABLE in call.arguments:
            return 1.0, f"The arguments of {shown(call.name)} are not a JSON object."
        if call.schema is not None:
            validator = _validator(call.name, json.dumps(call.schema, default=plain_copy))
        elif (validator := self._validators.get(call.name)) is None:
            return NOTHING
        if case.too_large:
            return 1.0, "The arguments are too large to check against the tool's schema."
        from referencing.exceptions import Unresolvable

        try:
            error = next(validator.iter_errors(call.arguments), None)
        except (Unresolvable, RecursionError):
            return 1.0, f"The schema of {shown(call.name)} has a $ref that leads nowhere inside it."
        if error is None:
            return NOTHING
        keys = [key for key in error.absolute_path if isinstance(key, str)]
        if not keys:
            return 1.0, f"The arguments break the tool's schema: {error.message[:120]}."
        rule = f"{error.validator}: {quote(error.validator_value)}"
        return 1.0, f"The {label(keys[-1])} {shown(error.instance)} breaks the schema ({rule})."


def schemas_by_name(schemas: Schemas | None) -> dict[str, Any]:
    copy = {} if schemas is None else plain_copy(schemas)
    if isinstance(copy, dict):
        return copy
    if not isinstance(copy, list):
        raise ValueError(
            f"schemas must be a list of tools or map names to JSON Schemas, got {quote(schemas)}"
        )
    return {tool.name: tool.schema or {} for tool in tools_in(copy)}


@lru_cache(maxsize=512)
def _validator(tool: str, text: str) -> Any:
    import jsonschema  # slow to import, and most panels never need it
    from referencing import Registry

    schema = json.loads(text)
    kind = jsonschema.Draft202012Validator
    if isinstance(schema, dict):
        kind = jsonschema.validators.validator_for(schema, default=kind)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"the schema of {quote(tool)} is invalid: {error.message[:200]}") from None
    return kind(schema, registry=Registry())  # the default registry would fetch a remote $ref


class _Statement:
    """The confidence in the agent's latest words, and the calls that it applies to."""

    def __init__(self) -> None:
        self._confidence: float | None = None
        self._is_last = self._has_calls = False  # in the turn that is under way
        self._unanswered: list[ToolCall] = []  # of the calls that came with the words

    def read(self, message: Message) -> None:
        if message.role == "assistant":
            if message.text.strip():
                self._confidence = confidence_in(ends(message.text).lower())
                self._is_last, self._unanswered = True, []
            if message.calls and not self._has_calls:
                self._has_calls, self._unanswered = True, []
            if self._is_last and self._confidence is not None:
                self._unanswered += message.calls
            return
        self._has_calls = False
        self._is_last &= message.answers == NO_CALL  # a document is no reply
        for at, call in enumerate(self._unanswered if message.role == "tool" else ()):
            if message.answers in (call.id, call.name, None):
                del self._unanswered[at]
                break

    def confidence_in(self, call: ToolCall) -> float | None:
        applies = self._is_last or any(call.id == other.id for other in self._unanswered)
        return self._confidence if applies else None


def stated_confidence(case: Case) -> Finding:
    if (confidence := case.call.confidence) is None:
        confidence = case.history.digest(_Statement).confidence_in(case.call)
    if confidence is None:
        return NOTHING
    return 1 - confidence, f"The agent put its confidence in this call at {confidence:.0%}."


def disagreement(case: Case) -> Finding:
    call, samples = case.call, case.call.resamples
    if not samples:
        return NOTHING
    mine = _essentials(call)
    differences = []
    for sample in samples:
        if sample is None or sample.name != call.name:
            differences.append("whether to call this tool")
        elif differing := mine ^ _essentials(sample):
            differences.append(f"the {label(min(differing)[0])}")
    if not differences:
        return NOTHING
    return len(differences) / len(samples), (
        f"{len(differences)} of {len(samples)} resampled calls disagree, as on {differences[0]}."
    )


def _essentials(call: ToolCall) -> set[tuple[str, str]]:
    """Without free text, which no two samples word alike."""
    pairs = leaves(call.arguments)
    return {(key, spelled(value)) for key, value in pairs if str(value).count(" ") < 8}
