"""The options of `cco gate`, checked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from cco._checks import quote, whole_number
from cco._control.audit import AdaptiveAudit, AnyAudit, Audit
from cco._control.budget import Budget
from cco._gate.calibration import Method, checked_method
from cco._gate.fitted import FittedPanel
from cco._panel import Overseer
from cco.experiments._model_options import JUDGE, PROXY, named_judge, named_proxy
from cco.experiments._parsing import imported, parse_rate
from cco.overseers import tool_call_panel

_PER: dict[str, Literal["step", "episode"]] = {
    "step": "step",
    "call": "step",
    "episode": "episode",
    "conversation": "episode",
}


@dataclass(frozen=True)
class Options:
    logs: list[Path]
    labels: Path | None
    budget: Budget
    audit: AnyAudit
    seed: int
    overseers: list[Overseer]
    fit: bool
    calibrate: Method | None
    panel: FittedPanel | None
    tiers: dict[str, str]

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """From the command's arguments, by name."""
        seed, method = whole_number("--seed", given["seed"]), given["calibrate"]
        panel = given["panel"] and _load(given["panel"])
        references = given["overseers"] or ["tool-calls"]
        tiers = ("read", "write", "irreversible", "deny")
        return cls(
            logs=given["logs"],
            labels=given["labels"],
            budget=_budget(given["budget"], given["per"], panel),
            audit=parse_audit(given["audit"], seed),
            seed=seed,
            overseers=[overseer for name in references for overseer in named_overseers(name)],
            fit=given["fit"] or method is not None,
            calibrate=None if method is None else checked_method("--calibrate", method.lower()),
            panel=panel,
            tiers={pattern: tier for tier in tiers for pattern in given[tier] or ()},
        )

    @property
    def fixed(self) -> bool:
        """Whether the replay uses a calibrated threshold in place of the ledger."""
        return self.panel is not None and self.panel.threshold is not None


def _load(path: Path) -> FittedPanel:
    try:
        return FittedPanel.load(path)
    except OSError as error:
        raise ValueError(f"cannot read --panel {path}: {error.strerror}") from None


def _budget(rate: str | None, per: str | None, panel: FittedPanel | None) -> Budget:
    usual = Budget(panel.rate, panel.per) if panel and panel.rate else Budget()
    if (unit := _PER.get((usual.per if per is None else per).strip().lower())) is None:
        raise ValueError(f"--per must be call, conversation, step or episode, got {quote(per)}")
    return Budget(usual.rate if rate is None else parse_rate(rate), unit)


def parse_audit(text: str, seed: int) -> AnyAudit:
    if text.strip().lower() in ("none", "0", "0.0", "0%", "1", "1.0", "100%"):
        return None
    if text.strip().lower() == "adaptive":
        return AdaptiveAudit(seed=seed)
    try:
        return Audit(parse_rate(text), seed=seed)
    except ValueError:
        raise ValueError(
            f"--audit must be adaptive, a share from 0.0001 to 1, such as 0.1 or 10%, or none; "
            f"got {quote(text)}"
        ) from None


def named_overseers(name: str) -> list[Overseer]:
    if name == "tool-calls":
        return tool_call_panel()
    if name.startswith(JUDGE):
        return [named_judge(name)]
    if name.startswith(PROXY):
        return [named_proxy(name)]
    return [imported("--overseer", name, "tool-calls")]
