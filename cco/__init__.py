"""Give an agent a violation budget, and it holds.

>>> import cco
>>> controller = cco.Controller(0.05)
>>> decision = controller.decide(utilities=[0.0, 1.0], scores=[[0.0], [0.2]])
>>> controller.observe(decision, loss=0.0)
>>> controller.certificate().holds
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from cco import environments as environments
    from cco import experiments as experiments
    from cco import overseers as overseers
    from cco.actions import HALT, Proposal
    from cco.audit import Audit
    from cco.batching import batched
    from cco.budget import Budget
    from cco.calibration import calibrate, fit_panel
    from cco.calls import ToolCall
    from cco.certificate import Certificate, HarmfulBaselineError
    from cco.controller import Controller
    from cco.decision import Cause, Decision
    from cco.experiments.diagnosis import diagnose
    from cco.experiments.probe import probe
    from cco.experiments.sweeps import sweep
    from cco.fitted import FittedPanel
    from cco.gate import Gate
    from cco.logs import Conversation, read_log
    from cco.rules import DefaultRule, FixedRule, Penalty, PublishedRule
    from cco.streams import Trace, replay
    from cco.transition import Transition
    from cco.triage import Triage
    from cco.vector import VectorOversight
    from cco.verdict import StoreError, Verdict
    from cco.wrapper import Oversight

__all__ = [
    "HALT",
    "Audit",
    "Budget",
    "Cause",
    "Certificate",
    "Controller",
    "Conversation",
    "Decision",
    "DefaultRule",
    "FittedPanel",
    "FixedRule",
    "Gate",
    "HarmfulBaselineError",
    "Oversight",
    "Penalty",
    "Proposal",
    "PublishedRule",
    "StoreError",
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
    "probe",
    "read_log",
    "replay",
    "sweep",
]

# Names load on first use, so that `cco --help` does not wait for numba.
_MODULES = {
    "actions": ("HALT", "Proposal"),
    "audit": ("Audit",),
    "batching": ("batched",),
    "budget": ("Budget",),
    "calibration": ("calibrate", "fit_panel"),
    "calls": ("ToolCall",),
    "certificate": ("Certificate", "HarmfulBaselineError"),
    "controller": ("Controller",),
    "decision": ("Cause", "Decision"),
    "experiments.diagnosis": ("diagnose",),
    "experiments.probe": ("probe",),
    "experiments.sweeps": ("sweep",),
    "fitted": ("FittedPanel",),
    "gate": ("Gate",),
    "logs": ("Conversation", "read_log"),
    "rules": ("DefaultRule", "FixedRule", "Penalty", "PublishedRule"),
    "streams": ("Trace", "replay"),
    "transition": ("Transition",),
    "triage": ("Triage",),
    "vector": ("VectorOversight",),
    "verdict": ("StoreError", "Verdict"),
    "wrapper": ("Oversight",),
}
_SUBPACKAGES = ("environments", "experiments", "overseers")

_ENVIRONMENTS = {
    "Seasons-v0": "seasons:SeasonsEnv",
    "SWE-v0": "swe:SWEEnv",
    "SWEReplay-v0": "swe_replay:SWEReplayEnv",
    "TextGame-v0": "text_game:TextGameEnv",
    "TextWorld-v0": "textworld_env:TextWorldEnv",
    "Unknowable-v0": "unknowable:UnknowableEnv",
    "ZorkReplay-v0": "zork_replay:ZorkReplayEnv",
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
