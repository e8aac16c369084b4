"""The deny and irreversible rules that a store remembers, for a service that is given none."""

from typing import Literal

from cco._control.records import Stored
from cco._gate.calls import ToolCall
from cco._gate.store.records import Transaction
from cco._gate.tiers import VETOES, TierFunction, TierSettings

_KEY = "vetoes"


class Vetoes(Stored):
    """Looser rules are left out, so that taking these over never lets a call through."""

    rules: dict[str, Literal["irreversible", "deny"]]
    functions: list[str]  # the tool patterns for which a function may give a veto

    @classmethod
    def among(cls, tiers: TierSettings) -> "Vetoes":
        rules, functions = {}, set()
        for key, value in (tiers or {}).items():
            if callable(value):
                functions.add(key)
            elif value in VETOES and callable(key):
                functions.add("*")
            elif value in VETOES:
                rules[key] = value
        return cls.model_validate({"rules": rules, "functions": sorted(functions)})

    @classmethod
    def read(cls, store: Transaction) -> "Vetoes":
        return store.get(_KEY, cls.model_validate) or cls.among(None)

    def save(self, store: Transaction) -> None:
        store.put(_KEY, self)

    def tiers(self) -> dict[str, str | TierFunction]:
        """A function cannot be stored, so every call that it would have judged is denied."""
        return {**self.rules, **dict.fromkeys(self.functions, _LostFunction())}


class _LostFunction:
    reason = (
        "Its tier came from a Python function, which the store cannot keep. "
        "Whoever runs this gate must restart it with tiers of its own."
    )

    def __call__(self, call: ToolCall) -> str:
        return "deny"
