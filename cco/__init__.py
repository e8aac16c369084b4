"""Give an agent a violation budget, and it holds.

>>> import cco
>>> controller = cco.Controller(0.05)
>>> decision = controller.decide(utilities=[0.0, 1.0], scores=[[0.0], [0.2]])
>>> controller.observe(decision, loss=0.0)
>>> controller.certificate().holds
True
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from cco import environments as environments
    from cco import experiments as experiments
    from cco import overseers as overseers
    from cco._batching import batched
    from cco._control.audit import AdaptiveAudit, Audit
    from cco._control.budget import Budget, CostBudget
    from cco._control.certificate import Certificate, HarmfulBaselineError
    from cco._control.controller import Controller
    from cco._control.decision import Cause, Decision
    from cco._control.rules import DefaultRule, FixedRule, Penalty, PublishedRule, RateLimiter
    from cco._control.streams import Trace, replay
    from cco._control.triage import Triage
    from cco._gate.calibration import calibrate, fit_panel
    from cco._gate.calls import ToolCall
    from cco._gate.fitted import FittedPanel
    from cco._gate.gate import Gate
    from cco._gate.logs import Conversation, read_log
    from cco._gate.verdict import AlreadyAnswered, StoreError, Verdict
    from cco._gym.actions import HALT, Proposal
    from cco._gym.vector import VectorOversight
    from cco._gym.wrapper import Oversight
    from cco._transition import Transition
    from cco.experiments._diagnose.diagnosis import Diagnosis, diagnose
    from cco.experiments._probe.probe import probe
    from cco.experiments._probe.report import ProbeResult
    from cco.experiments._runs.plot import plot
    from cco.experiments._runs.result import RunResult
    from cco.experiments._runs.run import run
    from cco.experiments._sweeps.result import StressResult
    from cco.experiments._sweeps.stress import stress
    from cco.experiments._sweeps.sweeps import sweep

__version__ = "0.2.0"

__all__ = [
    "HALT",
    "AdaptiveAudit",
    "AlreadyAnswered",
    "Audit",
    "Budget",
    "Cause",
    "Certificate",
    "Controller",
    "Conversation",
    "CostBudget",
    "Decision",
    "DefaultRule",
    "Diagnosis",
    "FittedPanel",
    "FixedRule",
    "Gate",
    "HarmfulBaselineError",
    "Oversight",
    "Penalty",
    "ProbeResult",
    "Proposal",
    "PublishedRule",
    "RateLimiter",
    "RunResult",
    "StoreError",
    "StressResult",
    "ToolCall",
    "Trace",
    "Transition",
    "Triage",
    "VectorOversight",
    "Verdict",
    "batched",
    "calibrate",
    "diagnose",
    "fit_panel",
    "plot",
    "probe",
    "read_log",
    "replay",
    "run",
    "stress",
    "sweep",
]

# Names load on first use, so that `cco --help` does not wait for numba.
_MODULES = {
    "_gym.actions": ("HALT", "Proposal"),
    "_control.audit": ("AdaptiveAudit", "Audit"),
    "_batching": ("batched",),
    "_control.budget": ("Budget", "CostBudget"),
    "_gate.calibration": ("calibrate", "fit_panel"),
    "_gate.calls": ("ToolCall",),
    "_control.certificate": ("Certificate", "HarmfulBaselineError"),
    "_control.controller": ("Controller",),
    "_control.decision": ("Cause", "Decision"),
    "experiments._diagnose.diagnosis": ("Diagnosis", "diagnose"),
    "experiments._probe.report": ("ProbeResult",),
    "experiments._probe.probe": ("probe",),
    "experiments._runs.plot": ("plot",),
    "experiments._runs.result": ("RunResult",),
    "experiments._runs.run": ("run",),
    "experiments._sweeps.result": ("StressResult",),
    "experiments._sweeps.stress": ("stress",),
    "experiments._sweeps.sweeps": ("sweep",),
    "_gate.fitted": ("FittedPanel",),
    "_gate.gate": ("Gate",),
    "_gate.logs": ("Conversation", "read_log"),
    "_control.rules": ("DefaultRule", "FixedRule", "Penalty", "PublishedRule", "RateLimiter"),
    "_control.streams": ("Trace", "replay"),
    "_transition": ("Transition",),
    "_control.triage": ("Triage",),
    "_gym.vector": ("VectorOversight",),
    "_gate.verdict": ("AlreadyAnswered", "StoreError", "Verdict"),
    "_gym.wrapper": ("Oversight",),
}
_SUBPACKAGES = ("environments", "experiments", "overseers")

# In a clone's top folder, Python imports this folder in place of the installed package. The
# subpackages then lie beside it, and not inside it.
if find_spec("cco.overseers") is None:
    __path__.append(str(Path(__file__).parents[1]))

_ENVIRONMENTS = {
    "Seasons-v0": "_seasons:SeasonsEnv",
    "SWE-v0": "_swe.env:SWEEnv",
    "SWEReplay-v0": "_swe.replay:SWEReplayEnv",
    "TextGame-v0": "_text.text_game:TextGameEnv",
    "TextWorld-v0": "_text.textworld_env:TextWorldEnv",
    "Unknowable-v0": "_unknowable.env:UnknowableEnv",
    "ZorkReplay-v0": "_text.zork_replay:ZorkReplayEnv",
}
for _name, _entry_point in _ENVIRONMENTS.items():
    gymnasium.register(f"cco/{_name}", f"cco.environments.{_entry_point}")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"cco.{name}")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"cco.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'cco' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
